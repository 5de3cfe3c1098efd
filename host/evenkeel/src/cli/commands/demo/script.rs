//! The demo's steps, in order, and what it says at each.

use std::time::{Duration, SystemTime};

use evenkeel::engine::{Builtin, HistoryEntry, Hook, Scope};
use evenkeel_server::admin::UploadRequest;
use evenkeel_sim::PollerBehavior;
use tokio::task::spawn_blocking;
use tokio::time::Instant;
use tonic::transport::Endpoint;

use super::flood::{self, Flood, FloodLane};
use super::pollers::PollerWatcher;
use super::report::{FleetFigures, FloodFigures, LatencyFigures, Phase, Report};
use super::slow_worker::{self, SlowFleet};
use super::traffic::TrafficTasks;
use super::worker::Worker;
use super::{Frontend, QUEUE, WORKERS, browser, load};
use crate::args::Demo;
use crate::commands::serve::Server;
use crate::support::client::Client;
use crate::support::output::Output;

const INITIAL_POLLERS: u32 = 5;
const BACKLOG: u32 = 300;
const TASKS_PER_SECOND: u32 = 100;
/// The first worker starts this long before the others.
const HEAD_START: Duration = Duration::from_secs(3);
const SKEWED_RATIO: f64 = 2.0;
const LEVEL_RATIO: f64 = 1.25;

pub(super) struct Script<'a> {
    server: &'a Server,
    flood: &'a Flood,
    traffic: &'a TrafficTasks,
    admin: Client,
    out: Output,
}

/// The figures under `pass-through`, and under the policy that is swapped in for it.
struct Comparison<T> {
    before: T,
    after: T,
}

impl<'a> Script<'a> {
    pub(super) fn new(
        server: &'a Server,
        flood: &'a Flood,
        traffic: &'a TrafficTasks,
        out: Output,
    ) -> anyhow::Result<Self> {
        let admin = Client::new(&server.locations.admin.to_string(), Some(server.admin_token.clone()), None)?;
        Ok(Self { server, flood, traffic, admin, out })
    }

    /// Runs the demo. With `--stay` it ends only by failing.
    pub(super) async fn run(&self, args: &Demo) -> anyhow::Result<()> {
        let locations = &self.server.locations;
        let start = format!(
            "{WORKERS} identical autoscaling workers start with {INITIAL_POLLERS} pollers each. As in a rolling deploy, the first\n\
             is {} s early and meets a backlog of {BACKLOG} tasks alone. Then {TASKS_PER_SECOND} tasks arrive each second.",
            HEAD_START.as_secs()
        );
        self.out.progress(&format!("Evenkeel is serving on {}.", locations.listen))?;

        let dashboard = format!("{}#token={}", locations.dashboard, self.server.admin_token);
        if args.stay {
            self.out.progress(&format!("Watch it at {dashboard}"))?;
            let opening = browser::open(dashboard.clone());
            self.traffic.spawn("browser", async {
                opening.await;
                Ok(())
            });
        }

        let latency = self.avoid_the_slow_worker().await?;
        self.out.progress(&format!("\n{start}"))?;
        let fleet = self.level_the_workers().await?;
        let flood = self.isolate_the_flood().await?;
        let report = Report {
            start: start.replace('\n', " "),
            before: Phase { latency: latency.before, fleet: fleet.before, flood: flood.before },
            after: Phase { latency: latency.after, fleet: fleet.after, flood: flood.after },
        };
        self.out.result(&report, Report::show)?;

        if args.stay {
            let flags = format!("--admin {} --data-dir {}", locations.admin, locations.data_dir.display());
            self.out.progress(&format!(
                "\nStill running; Ctrl-C stops it. The dashboard is at {dashboard}\nOr try:\n  evenkeel policy status {flags}"
            ))?;
            std::future::pending::<()>().await;
        }
        Ok(())
    }

    async fn avoid_the_slow_worker(&self) -> anyhow::Result<Comparison<LatencyFigures>> {
        self.out.progress(slow_worker::INTRODUCTION)?;
        self.out
            .progress("\nStock Temporal gives each worker the same share. Each worker's tasks in flight:")?;
        let frontend = self.connect().await?;
        let mut fleet = SlowFleet::start(&frontend, self.traffic);
        self.traffic.spawn("load", load::run(frontend, slow_worker::QUEUE, slow_worker::TASKS_PER_SECOND));
        fleet.watch(&self.server.host, |_| true, self.out).await?;

        // The other queue is left alone, so that its figures show the poller policy alone.
        let scope = Scope::new(None, Some(slow_worker::QUEUE.into()));
        let remark = "with no change to a worker. The slow one works off its tasks:";
        self.upload_for(scope, Hook::Dispatch, Builtin::LeastLoaded, remark).await?;
        let swapped = SystemTime::now();
        fleet.watch(&self.server.host, |in_flight| in_flight == 0, self.out).await?;

        // A task counts for the policy that gave it to its worker, whenever it ends.
        Ok(Comparison {
            before: fleet.figures(Builtin::PassThrough, |scheduled| scheduled < swapped),
            after: fleet.figures(Builtin::LeastLoaded, |scheduled| scheduled >= swapped),
        })
    }

    async fn level_the_workers(&self) -> anyhow::Result<Comparison<FleetFigures>> {
        let watcher = PollerWatcher { admin: self.admin.clone(), out: self.out, began: Instant::now() };

        let remark = "which is what stock Temporal does. Each worker's pollers:";
        self.upload(Hook::Poller, Builtin::PassThrough, remark).await?;
        self.start_load().await?;
        self.start_workers().await?;
        let before = watcher.watch(Builtin::PassThrough, |ratio| ratio >= SKEWED_RATIO).await?;

        let remark = "while the workers keep running. Each worker's pollers:";
        self.upload(Hook::Poller, Builtin::FairShare, remark).await?;
        let after = watcher.watch(Builtin::FairShare, |ratio| ratio <= LEVEL_RATIO).await?;

        Ok(Comparison { before, after })
    }

    async fn isolate_the_flood(&self) -> anyhow::Result<Comparison<FloodFigures>> {
        self.out.progress(flood::INTRODUCTION)?;

        let remark = "which throttles nobody. The quiet tenants' lag:";
        self.upload(Hook::Throttle, Builtin::PassThrough, remark).await?;
        self.traffic.spawn("tenants", self.flood.traffic());
        let before = self.watch_flood(Builtin::PassThrough, FloodLane::Shared).await?;

        let remark = "in the midst of the flood. The quiet tenants' lag:";
        self.upload(Hook::Throttle, Builtin::NoisyNeighbor, remark).await?;
        let after = self.watch_flood(Builtin::NoisyNeighbor, FloodLane::Isolated).await?;

        Ok(Comparison { before, after })
    }

    async fn watch_flood(&self, policy: Builtin, expected: FloodLane) -> anyhow::Result<FloodFigures> {
        let quiet_lag_p99_ms = self.flood.watch(&self.server.host, expected, self.out).await?;
        Ok(FloodFigures { throttle_policy: policy.name(), quiet_lag_p99_ms })
    }

    async fn start_load(&self) -> anyhow::Result<()> {
        let mut frontend = self.connect().await?;
        for _ in 0..BACKLOG {
            load::start_activity(&mut frontend, QUEUE).await?;
        }

        self.traffic.spawn("load", load::run(frontend, QUEUE, TASKS_PER_SECOND));
        Ok(())
    }

    async fn start_workers(&self) -> anyhow::Result<()> {
        for number in 1..=WORKERS {
            let worker =
                Worker::new(format!("worker-{number}"), PollerBehavior::starting_at(INITIAL_POLLERS));
            let delay = if number == 1 { Duration::ZERO } else { HEAD_START };
            let frontend = self.connect().await?;
            self.traffic.spawn("worker", worker.run(frontend, delay));
        }
        Ok(())
    }

    async fn connect(&self) -> anyhow::Result<Frontend> {
        let endpoint = Endpoint::from_shared(format!("http://{}", self.server.locations.listen))?;
        Ok(Frontend::new(endpoint.connect().await?))
    }

    async fn upload(&self, hook: Hook, policy: Builtin, remark: &str) -> anyhow::Result<()> {
        self.upload_for(Scope::default(), hook, policy, remark).await
    }

    async fn upload_for(
        &self,
        scope: Scope,
        hook: Hook,
        policy: Builtin,
        remark: &str,
    ) -> anyhow::Result<()> {
        let request = UploadRequest { hook: Some(hook), scope, ..UploadRequest::of(policy.component()) };
        let admin = self.admin.clone();
        let began = Instant::now();
        spawn_blocking(move || admin.post::<Vec<HistoryEntry>>("/v1/policies", &request)).await??;

        let took_ms = began.elapsed().as_millis();
        self.out.progress(&format!("\nUploaded {}.wasm in {took_ms} ms, {remark}", policy.name()))
    }
}
