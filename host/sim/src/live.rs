//! Replication traffic and an applier on the real clock, for the demo and the benchmarks.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use evenkeel_policy::throttle::StreamId;
use evenkeel_replication::sender::TaskLog;
use evenkeel_replication::{Applier, ApplyError, BoxError, Task};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

/// The namespace that floods.
pub const NOISY: &str = "noisy";
const QUIET_NAMESPACES: u64 = 20;
const APPEND_EVERY: Duration = Duration::from_millis(5);
/// Further lags are not kept until some are taken.
const MAX_LAGS: usize = 1 << 20;

/// Takes a fixed time over each task, and notes the lags. Clones share the notes.
#[derive(Clone)]
pub struct TimedApplier {
    per_task: Duration,
    notes: Arc<Mutex<Notes>>,
}

/// How long one task of a quiet namespace took.
#[derive(Clone, Copy)]
pub struct QuietLag {
    /// When the task was appended.
    pub appended: SystemTime,
    /// The time from then until it was applied.
    pub lag: Duration,
}

#[derive(Default)]
struct Notes {
    noisy_applied: u64,
    quiet: Vec<QuietLag>,
}

impl TimedApplier {
    /// Makes an applier that takes this long over each task.
    pub fn new(per_task: Duration) -> Self {
        Self { per_task, notes: Arc::default() }
    }

    /// How many of the flood's tasks it has applied.
    pub fn noisy_applied(&self) -> u64 {
        self.notes.lock().noisy_applied
    }

    /// Takes the lags of the quiet tasks that were applied since the last call.
    pub fn take_quiet_lags(&self) -> Vec<QuietLag> {
        std::mem::take(&mut self.notes.lock().quiet)
    }
}

#[async_trait::async_trait]
impl Applier for TimedApplier {
    async fn apply(&self, _: StreamId, task: &Task) -> Result<(), ApplyError> {
        sleep(self.per_task).await;
        let mut notes = self.notes.lock();
        if task.namespace_id == NOISY {
            notes.noisy_applied += 1;
        } else if let Some(created) = task.created
            && notes.quiet.len() < MAX_LAGS
        {
            notes.quiet.push(QuietLag { appended: created, lag: created.elapsed().unwrap_or_default() });
        }
        Ok(())
    }
}

/// Appends tasks of twenty quiet namespaces at this rate, for good.
pub async fn offer_quiet(log: &dyn TaskLog, per_second: f64) -> Result<(), BoxError> {
    offer(log, per_second, u64::MAX, |number| format!("quiet-{}", number % QUIET_NAMESPACES)).await
}

/// Appends this many of the flood's tasks at this rate, which may be infinite.
pub async fn offer_flood(log: &dyn TaskLog, per_second: f64, count: u64) -> Result<(), BoxError> {
    offer(log, per_second, count, |_| NOISY.into()).await
}

async fn offer(
    log: &dyn TaskLog,
    per_second: f64,
    count: u64,
    namespace: impl Fn(u64) -> String,
) -> Result<(), BoxError> {
    let began = Instant::now();
    let mut appended = 0;
    while appended < count {
        sleep(APPEND_EVERY).await;
        let due = count.min((began.elapsed().as_secs_f64() * per_second) as u64);
        let task =
            |number: u64| Task::new(0, namespace(number), number.to_string(), "run").carrying(vec![0; 100]);
        log.append((appended..due).map(task).collect()).await?;
        appended = due;
    }
    Ok(())
}
