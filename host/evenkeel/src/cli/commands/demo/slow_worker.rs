//! Four workers with one core each, of which one is slow, and how long their tasks take.

use std::time::{Duration, SystemTime};

use anyhow::Context;
use evenkeel::Host;
use evenkeel::engine::Builtin;
use evenkeel_wire::workflow::{ActivityTask, CompleteRequest, PollRequest, TaskQueue};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{Mutex, mpsc};
use tokio::time::sleep;
use tonic::Request;

use super::report::LatencyFigures;
use super::traffic::TrafficTasks;
use super::{Frontend, NAMESPACE, SAMPLE_EVERY};
use crate::support::output::Output;

pub(super) const INTRODUCTION: &str = "Four workers have one core each and the SDKs' default slots. The last is four times slower,\n\
     and tasks arrive at 75 % of what all four can do.";
pub(super) const QUEUE: &str = "reports";
pub(super) const TASKS_PER_SECOND: u32 = 24;
/// How many turns on its core a task takes, at each worker.
const TURNS: [u32; 4] = [5, 5, 5, 20];
const TURN: Duration = Duration::from_millis(20);
const POLLERS: usize = 5;
const POLL_DEADLINE: Duration = Duration::from_secs(70);
const SLOTS: usize = 100;
/// A phase lasts at least this many samples, and at most so many.
const MIN_SAMPLES: usize = 12;
const MAX_SAMPLES: usize = 60;
/// The results that nobody reads any longer are dropped past this.
const MAX_UNREAD_RESULTS: usize = 1000;
const MAX_BAR_WIDTH: usize = 40;

/// The workers' results, as they come.
pub(super) struct SlowFleet {
    results: mpsc::Receiver<Finished>,
    finished: Vec<Finished>,
}

struct Finished {
    scheduled: SystemTime,
    latency: Duration,
}

struct Worker {
    identity: String,
    frontend: Frontend,
    turns: u32,
    /// The lock is fair, so the tasks share the core evenly.
    core: Mutex<()>,
    results: mpsc::Sender<Finished>,
}

impl SlowFleet {
    pub(super) fn start(frontend: &Frontend, traffic: &TrafficTasks) -> Self {
        let (sender, results) = mpsc::channel(MAX_UNREAD_RESULTS);
        for (number, turns) in (1..).zip(TURNS) {
            let worker = Worker {
                identity: format!("reporter-{number}"),
                frontend: frontend.clone(),
                turns,
                core: Mutex::new(()),
                results: sender.clone(),
            };
            traffic.spawn("worker", worker.run());
        }
        Self { results, finished: Vec::new() }
    }

    /// Shows each worker's tasks in flight, until `is_done` accepts those of the slow one.
    pub(super) async fn watch(
        &mut self,
        host: &Host,
        is_done: fn(u32) -> bool,
        out: Output,
    ) -> anyhow::Result<()> {
        for sample in 1..=MAX_SAMPLES {
            sleep(SAMPLE_EVERY).await;
            let fleets = host.fleets().snapshot();
            self.finished.extend(std::iter::from_fn(|| self.results.try_recv().ok()));

            let pools = fleets.iter().filter(|fleet| fleet.id.queue == QUEUE).flat_map(|fleet| &fleet.pools);
            let in_flight = Vec::from_iter(pools.filter_map(|pool| Some(pool.load?.in_flight)));
            let slow = in_flight.last().copied().unwrap_or(0);
            let counts: String = in_flight.iter().map(|tasks| format!("{tasks:>5}")).collect();
            out.progress(&format!("{counts} {}", "█".repeat(MAX_BAR_WIDTH.min(slow as usize))))?;

            if sample >= MIN_SAMPLES && is_done(slow) {
                break;
            }
        }
        Ok(())
    }

    /// Returns the figures of the finished tasks that were scheduled at the times which `counts` accepts.
    pub(super) fn figures(&self, policy: Builtin, counts: impl Fn(SystemTime) -> bool) -> LatencyFigures {
        let counted = Vec::from_iter(self.finished.iter().filter(|task| counts(task.scheduled)));
        let total: Duration = counted.iter().map(|task| task.latency).sum();
        let mean = total.checked_div(counted.len() as u32).unwrap_or_default();
        LatencyFigures { dispatch_policy: policy.name(), mean_task_latency_ms: mean.as_millis() as u64 }
    }
}

impl Worker {
    async fn run(self) -> anyhow::Result<()> {
        let mut polls = FuturesUnordered::new();
        let mut tasks = FuturesUnordered::new();
        loop {
            while polls.len() < POLLERS && polls.len() + tasks.len() < SLOTS {
                polls.push(self.poll());
            }
            tokio::select! {
                Some(task) = polls.next() => tasks.extend(task?.map(|task| self.work(task))),
                Some(result) = tasks.next() => result?,
            }
        }
    }

    async fn poll(&self) -> anyhow::Result<Option<ActivityTask>> {
        let mut request = Request::new(PollRequest {
            namespace: NAMESPACE.into(),
            task_queue: Some(TaskQueue { name: QUEUE.into(), ..TaskQueue::default() }),
            identity: self.identity.clone(),
            ..PollRequest::default()
        });
        request.set_timeout(POLL_DEADLINE);
        let task = self.frontend.clone().poll_activity_task_queue(request).await?.into_inner();
        Ok(Some(task).filter(|task| !task.task_token.is_empty()))
    }

    async fn work(&self, task: ActivityTask) -> anyhow::Result<()> {
        for _ in 0..self.turns {
            let _core = self.core.lock().await;
            sleep(TURN).await;
        }
        let completion = CompleteRequest { task_token: task.task_token, result: None };
        self.frontend.clone().respond_activity_task_completed(completion).await?;

        let scheduled = SystemTime::try_from(task.scheduled_time.context("a task has no scheduled time")?)?;
        let _ =
            self.results.try_send(Finished { scheduled, latency: scheduled.elapsed().unwrap_or_default() });
        Ok(())
    }
}
