//! Four workers with one core each, of which one is slow, and how long their tasks take.

use std::time::{Duration, SystemTime};

use anyhow::Context;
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
/// A phase's figure is the mean of its last samples.
const WINDOW: usize = 6;
/// The latencies that nobody reads any longer are dropped past this.
const MAX_UNREAD_LATENCIES: usize = 1000;
const BAR_UNIT: Duration = Duration::from_millis(100);

/// The workers' results, as they come.
pub(super) struct SlowFleet {
    latencies: mpsc::Receiver<Duration>,
}

struct Worker {
    identity: String,
    frontend: Frontend,
    turns: u32,
    /// The lock is fair, so the tasks share the core evenly.
    core: Mutex<()>,
    latencies: mpsc::Sender<Duration>,
}

impl SlowFleet {
    pub(super) fn start(frontend: &Frontend, traffic: &TrafficTasks) -> Self {
        let (sender, latencies) = mpsc::channel(MAX_UNREAD_LATENCIES);
        for (number, turns) in (1..).zip(TURNS) {
            let worker = Worker {
                identity: format!("reporter-{number}"),
                frontend: frontend.clone(),
                turns,
                core: Mutex::new(()),
                latencies: sender.clone(),
            };
            traffic.spawn("worker", worker.run());
        }
        Self { latencies }
    }

    /// Shows the mean latency of the tasks that end, for this many samples.
    pub(super) async fn watch(
        &mut self,
        policy: Builtin,
        samples: usize,
        out: Output,
    ) -> anyhow::Result<LatencyFigures> {
        let mut history = Vec::new();
        for _ in 0..samples {
            sleep(SAMPLE_EVERY).await;
            let ended = Vec::from_iter(std::iter::from_fn(|| self.latencies.try_recv().ok()));
            let latency = mean(&ended);
            let bar = "█".repeat(latency.div_duration_f32(BAR_UNIT).round() as usize);
            out.progress(&format!("{:>6} ms  {bar}", latency.as_millis()))?;
            history.push(ended);
        }

        let latency = mean(&history[samples.saturating_sub(WINDOW)..].concat());
        Ok(LatencyFigures {
            dispatch_policy: policy.name(),
            mean_task_latency_ms: latency.as_millis() as u64,
        })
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
        let _ = self.latencies.try_send(scheduled.elapsed().unwrap_or_default());
        Ok(())
    }
}

fn mean(latencies: &[Duration]) -> Duration {
    latencies.iter().sum::<Duration>().checked_div(latencies.len() as u32).unwrap_or_default()
}
