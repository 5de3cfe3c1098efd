//! Replication traffic with floods, and an applier that ticks each task off.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use evenkeel::policy::throttle::StreamId;
use evenkeel::replication::sender::TaskLog;
use evenkeel::replication::{Applier, ApplyError, Task};
use parking_lot::Mutex;
use tokio::time::{Instant, interval, sleep};

use crate::cluster::Cluster;

const APPEND_EVERY: Duration = Duration::from_millis(200);
const NAMESPACES: usize = 22;
const NOISY_NAMESPACES: usize = 2;
const FLOOD_EVERY: usize = 150;
const FLOOD_TASKS: usize = 5000;
/// Appends wait at this backlog, so that a slow stream is not taken for one that loses tasks.
const MAX_UNAPPLIED: usize = 10_000;

/// The workflow ids that have been appended and not yet applied.
#[derive(Clone, Default)]
pub(crate) struct Checklist(Arc<Mutex<BTreeSet<String>>>);

#[async_trait::async_trait]
impl Applier for Checklist {
    async fn apply(&self, _: StreamId, task: &Task) -> Result<(), ApplyError> {
        sleep(Duration::from_millis(2)).await;
        if fastrand::u32(..5000) == 0 {
            return Err(ApplyError::Retry("a passing failure".into()));
        }
        self.0.lock().remove(&task.workflow_id);
        Ok(())
    }
}

impl Checklist {
    fn len(&self) -> usize {
        self.0.lock().len()
    }
}

/// How many tasks the slower receiver has yet to apply.
fn unapplied(cluster: &Cluster) -> usize {
    cluster.relayed.checklist.len().max(cluster.direct.checklist.len())
}

pub(crate) async fn await_applied(cluster: &Cluster) {
    while unapplied(cluster) > 0 {
        sleep(APPEND_EVERY).await;
    }
}

/// Returns how many tasks it has appended.
pub(crate) async fn keep_appending(cluster: &Cluster, until: Instant) -> usize {
    let mut pace = interval(APPEND_EVERY);
    let mut appended = 0;
    for round in 0.. {
        if pace.tick().await >= until {
            break;
        }
        if unapplied(cluster) > MAX_UNAPPLIED {
            continue;
        }

        // Every namespace has a task in each round, so that the relay has the same series after a phase of any length.
        let steady = (0..NAMESPACES).map(namespace_of);
        let flood_size = if round % FLOOD_EVERY == 5 { FLOOD_TASKS } else { 0 };
        let flood = std::iter::repeat_n(namespace_of(round / FLOOD_EVERY % NOISY_NAMESPACES), flood_size);
        let task =
            |namespace| Task::new(0, namespace, fastrand::u128(..).to_string(), "run").carrying(vec![0; 100]);
        let tasks: Vec<_> = steady.chain(flood).map(task).collect();

        for target in cluster.targets() {
            target.checklist.0.lock().extend(tasks.iter().map(|task| task.workflow_id.clone()));
        }
        appended += cluster.log.append(tasks).await.unwrap().len();
    }
    appended
}

fn namespace_of(number: usize) -> String {
    format!("namespace-{number}")
}
