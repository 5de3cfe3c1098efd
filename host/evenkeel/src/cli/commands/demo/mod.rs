//! `evenkeel demo`: the real server, real gRPC, and a policy swapped through the admin API.

mod flood;
mod load;
mod worker;

use std::io::IsTerminal;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::Context;
use evenkeel::engine::{Builtin, HistoryEntry, Hook};
use evenkeel::fleet::{FleetSnapshot, PoolSnapshot};
use evenkeel_server::admin::UploadRequest;
use evenkeel_sim::PollerBehavior;
use evenkeel_wire::workflow::workflow_service_client::WorkflowServiceClient;
use serde::Serialize;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{Instant, sleep};
use tonic::transport::{Channel, Endpoint};

use crate::args::Demo;
use crate::commands::serve::{Server, stop_signal};
use crate::config::Config;
use crate::support::client::Client;
use crate::support::output::{Output, table};
use flood::Flood;

const NAMESPACE: &str = "default";
const QUEUE: &str = "demo";
const WORKERS: usize = 3;
const INITIAL_POLLERS: u32 = 5;
const BACKLOG: u32 = 300;
const TASKS_PER_SECOND: u32 = 100;
const HEAD_START: Duration = Duration::from_secs(3);
const SAMPLE_EVERY: Duration = Duration::from_millis(500);
/// Shares are averaged over this many samples.
const WINDOW: usize = 6;
/// A phase ends after this many samples even if the fleet is not yet skewed, or not yet level.
const MAX_SAMPLES: usize = 24;
const SKEWED_RATIO: f64 = 2.0;
const LEVEL_RATIO: f64 = 1.25;

type Frontend = WorkflowServiceClient<Channel>;

#[derive(Serialize)]
struct Report {
    start: String,
    before: Phase,
    after: Phase,
}

#[derive(Default, Serialize)]
struct Phase {
    policy: &'static str,
    /// Each worker's target, in percent of their sum.
    poller_shares: Vec<f64>,
    pollers: f64,
    max_over_min: f64,
    tasks_per_second: f64,
    throttle_policy: &'static str,
    /// From append to applied, of the quiet tenants' tasks during a flood.
    quiet_lag_p99_ms: u64,
}

pub(crate) async fn run(args: Demo, out: Output) -> anyhow::Result<()> {
    let (stopped, directory) = (stop_signal()?, tempfile::tempdir()?);
    let flood = Flood::prepare(directory.path()).await?;
    let server = Server::start(config(directory.path()), |builder| flood.receive(builder)).await?;
    let admin = Client::new(&server.places.admin.to_string(), Some(server.token.clone()), None)?;
    let mut stage =
        Stage { server: &server, flood: &flood, admin, out, began: Instant::now(), actors: JoinSet::new() };
    let result = tokio::select! {
        result = stage.play(args.stay) => result,
        () = stopped => Ok(()),
    };
    stage.actors.shutdown().await;
    server.stop().await;
    flood.stop().await;
    result
}

fn config(directory: &Path) -> Config {
    let any_port = || Some("127.0.0.1:0".into());
    let mut config = Config {
        listen: any_port(),
        admin: any_port(),
        data_dir: Some(directory.into()),
        ..Config::default()
    };
    // A call that meets a reconnect is cancelled. The SDKs repeat it, but here any failure ends the demo.
    config.listener.max_connection_age = Some(Duration::ZERO);
    config
}

struct Stage<'a> {
    server: &'a Server,
    flood: &'a Flood,
    admin: Client,
    out: Output,
    began: Instant,
    /// The loads and the workers. They end only by failing.
    actors: JoinSet<anyhow::Result<()>>,
}

struct Sample {
    at: Instant,
    targets: Vec<f64>,
    tasks: u64,
}

impl Stage<'_> {
    async fn play(&mut self, stay: bool) -> anyhow::Result<()> {
        let start = format!(
            "{WORKERS} identical autoscaling workers start with {INITIAL_POLLERS} pollers each. As in a rolling deploy, the first\n\
             is {} s early and meets a backlog of {BACKLOG} tasks alone. Then {TASKS_PER_SECOND} tasks arrive each second.",
            HEAD_START.as_secs()
        );
        self.out.progress(&format!("Evenkeel is serving on {}.\n{start}", self.server.places.listen))?;
        let dashboard = format!("{}#token={}", self.server.places.dashboard, self.server.token);
        if stay {
            self.out.progress(&format!("Watch it at {dashboard}"))?;
            self.actors.spawn(open_in_browser(dashboard.clone()));
        }

        self.upload(
            Hook::Poller,
            Builtin::PassThrough,
            "which is what stock Temporal does. Each worker's pollers:",
        )
        .await?;
        let mut frontend = self.connect().await?;
        for _ in 0..BACKLOG {
            load::start_activity(&mut frontend).await?;
        }
        self.actors.spawn(load::run(frontend, TASKS_PER_SECOND));
        for index in 0..WORKERS {
            let worker = worker::Worker::new(
                format!("worker-{}", index + 1),
                PollerBehavior::starting_at(INITIAL_POLLERS),
            );
            self.actors.spawn(
                worker.run(self.connect().await?, if index == 0 { Duration::ZERO } else { HEAD_START }),
            );
        }
        let mut before = self.watch(Builtin::PassThrough, |ratio| ratio >= SKEWED_RATIO).await?;

        self.upload(
            Hook::Poller,
            Builtin::FairShare,
            "while the workers keep running. Each worker's pollers:",
        )
        .await?;
        let mut after = self.watch(Builtin::FairShare, |ratio| ratio <= LEVEL_RATIO).await?;

        self.out.progress(flood::INTRODUCTION)?;
        self.upload(Hook::Throttle, Builtin::PassThrough, "which throttles nobody. The quiet tenants' lag:")
            .await?;
        self.actors.spawn(self.flood.traffic());
        (before.throttle_policy, before.quiet_lag_p99_ms) =
            (Builtin::PassThrough.name(), self.flood.watch(&self.server.host, false, self.out).await?);
        self.upload(
            Hook::Throttle,
            Builtin::NoisyNeighbor,
            "in the midst of the flood. The quiet tenants' lag:",
        )
        .await?;
        (after.throttle_policy, after.quiet_lag_p99_ms) =
            (Builtin::NoisyNeighbor.name(), self.flood.watch(&self.server.host, true, self.out).await?);
        self.out.result(&Report { start: start.replace('\n', " "), before, after }, show_report)?;

        if stay {
            let places = &self.server.places;
            let flags = format!("--admin {} --data-dir {}", places.admin, places.data_dir.display());
            self.out.progress(&format!(
                "\nStill running; Ctrl-C stops it. The dashboard is at {dashboard}\nOr try:\n  evenkeel policy status {flags}"
            ))?;
            self.actors.join_next().await.transpose()?.transpose()?;
        }
        Ok(())
    }

    async fn connect(&self) -> anyhow::Result<Frontend> {
        Ok(Frontend::new(
            Endpoint::from_shared(format!("http://{}", self.server.places.listen))?.connect().await?,
        ))
    }

    async fn upload(&self, hook: Hook, policy: Builtin, remark: &str) -> anyhow::Result<()> {
        let request = UploadRequest { hook: Some(hook), ..UploadRequest::of(policy.component()) };
        let (admin, began) = (self.admin.clone(), Instant::now());
        spawn_blocking(move || admin.post::<Vec<HistoryEntry>>("/v1/policies", &request)).await??;
        self.out.progress(&format!(
            "\nUploaded {}.wasm in {} ms, {remark}",
            policy.name(),
            began.elapsed().as_millis()
        ))
    }

    /// Shows the fleet until every sample of a window has settled as `is_settled` says of its max/min.
    async fn watch(&mut self, policy: Builtin, is_settled: impl Fn(f64) -> bool) -> anyhow::Result<Phase> {
        let (mut samples, mut settled) = (Vec::new(), 0);
        while settled < WINDOW && samples.len() < MAX_SAMPLES {
            sleep(SAMPLE_EVERY).await;
            if let Some(ended) = self.actors.try_join_next() {
                ended?.context("the demo's load or one of its workers failed")?;
            }
            let sample = self.sample().await?;
            let ratio = max_over_min(&sample.targets);
            settled = if ratio.is_finite() && is_settled(ratio) { settled + 1 } else { 0 };
            self.out.progress(&show_sample(sample.at - self.began, &sample.targets))?;
            samples.push(sample);
        }

        let window = &samples[samples.len() - WINDOW..];
        let (first, last) = (&window[0], &window[WINDOW - 1]);
        let mean =
            |worker: usize| window.iter().map(|sample| sample.targets[worker]).sum::<f64>() / WINDOW as f64;
        let means: Vec<_> = (0..WORKERS).map(mean).collect();
        let pollers: f64 = means.iter().sum();
        let round = |value: f64| (value * 100.0).round() / 100.0;
        Ok(Phase {
            policy: policy.name(),
            poller_shares: means.iter().map(|mean| round(100.0 * mean / pollers)).collect(),
            pollers: round(pollers),
            max_over_min: round(max_over_min(&means)),
            tasks_per_second: round((last.tasks - first.tasks) as f64 / (last.at - first.at).as_secs_f64()),
            ..Phase::default()
        })
    }

    async fn sample(&self) -> anyhow::Result<Sample> {
        let admin = self.admin.clone();
        let fleets: Vec<FleetSnapshot> = spawn_blocking(move || admin.get("/v1/fleets")).await??;
        let fleet = fleets.iter().find(|fleet| fleet.id.queue == QUEUE);
        let target = |worker| {
            fleet
                .and_then(|fleet| fleet.pools.get(worker))
                .map_or(0.0, |pool: &PoolSnapshot| pool.target.into())
        };
        Ok(Sample {
            at: Instant::now(),
            targets: (0..WORKERS).map(target).collect(),
            tasks: fleet.map_or(0, |fleet| fleet.counts.tasks),
        })
    }
}

/// Only for a person at a terminal. Without a browser, the address has been printed.
async fn open_in_browser(address: String) -> anyhow::Result<()> {
    if std::io::stdout().is_terminal() {
        let opener = if cfg!(target_os = "macos") {
            "open"
        } else if cfg!(windows) {
            "explorer"
        } else {
            "xdg-open"
        };
        let _ = spawn_blocking(move || {
            Command::new(opener)
                .arg(address)
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .status()
        })
        .await;
    }
    std::future::pending().await
}

fn max_over_min(values: &[f64]) -> f64 {
    values.iter().copied().fold(0.0, f64::max) / values.iter().copied().fold(f64::MAX, f64::min)
}

fn show_sample(at: Duration, targets: &[f64]) -> String {
    const BAR_WIDTH: usize = 12;
    let total = targets.iter().sum::<f64>().max(1.0);
    let column = |&target: &f64| {
        let bar = "█".repeat((target / total * BAR_WIDTH as f64).round() as usize);
        format!("  {target:>3} {:>3.0}% {bar:BAR_WIDTH$}", 100.0 * target / total)
    };
    format!("{:>5.1} s{}", at.as_secs_f64(), targets.iter().map(column).collect::<String>().trim_end())
}

fn show_report(report: &Report) -> String {
    let row = |(when, phase): (&str, &Phase)| {
        let shares: Vec<_> = phase.poller_shares.iter().map(|share| format!("{share:.0}")).collect();
        [
            when.into(),
            phase.policy.into(),
            format!("{} %", shares.join(" / ")),
            format!("{:.2}", phase.max_over_min),
            format!("{:.0}", phase.pollers),
            format!("{:.0}", phase.tasks_per_second),
            phase.throttle_policy.into(),
            format!("{} ms", phase.quiet_lag_p99_ms),
        ]
    };
    let rows = [("before", &report.before), ("after", &report.after)].map(row);
    format!(
        "\n{}",
        table(
            [
                "",
                "POLLER POLICY",
                "SHARES",
                "MAX/MIN",
                "POLLERS",
                "TASKS/S",
                "THROTTLE POLICY",
                "QUIET LAG P99"
            ],
            rows
        )
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_demo_that_stays_never_asks_its_workers_to_reconnect() {
        assert_eq!(config(Path::new("unused")).listener.resolve().unwrap().max_connection_age, None);
    }
}
