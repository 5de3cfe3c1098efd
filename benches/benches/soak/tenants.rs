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

const APPEND_EVERY: Duration = Duration::from_millis(100);
const QUIET_NAMESPACES: usize = 20;
const FLOOD_EVERY: usize = 300;
const FLOOD_TASKS: usize = 15_000;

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
    pub(crate) async fn drained(&self) {
        while !self.0.lock().is_empty() {
            sleep(APPEND_EVERY).await;
        }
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

        let quiet = (0..QUIET_NAMESPACES).map(|number| format!("quiet-{number}"));
        let flood_size = if round % FLOOD_EVERY == 10 { FLOOD_TASKS } else { 0 };
        let flood = std::iter::repeat_n(format!("noisy-{}", round / FLOOD_EVERY % 2), flood_size);
        let task =
            |namespace| Task::new(0, namespace, fastrand::u128(..).to_string(), "run").carrying(vec![0; 100]);
        let tasks: Vec<_> = quiet.chain(flood).map(task).collect();

        cluster.applier.0.lock().extend(tasks.iter().map(|task| task.workflow_id.clone()));
        appended += cluster.log.append(tasks).await.unwrap().len();
    }
    appended
}
