//! What travels on a replication stream, free of any encoding. A transport may use any format of serde's.

use std::collections::BTreeMap;
use std::time::SystemTime;

use bytes::Bytes;
use evenkeel_policy::throttle::MAX_NAME_BYTES;
use serde::{Deserialize, Serialize};

const MAX_TASK_BYTES: usize = 32 << 20;

/// The two tiers of a tiered stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Priority {
    /// Live traffic.
    High,
    /// Forced replication of old runs.
    Low,
}

/// One replication task.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Task {
    /// The task's id. Ids rise within a source shard, with gaps.
    pub id: i64,
    /// Temporal's `ReplicationTaskType`. Unknown types are kept like any other. 0 is for your own tasks.
    pub task_type: i32,
    /// The task's tier, or `None` on a single-stack stream. A sender takes `None` as HIGH.
    pub priority: Option<Priority>,
    /// The id of the task's namespace, which is empty if it has none.
    pub namespace_id: String,
    /// The id of the task's workflow, which is empty if it has none.
    pub workflow_id: String,
    /// The id of the task's run, which is empty if it has none.
    pub run_id: String,
    /// The time at which the source created the task.
    pub created: Option<SystemTime>,
    /// For a Temporal type, the whole `ReplicationTask` message. For type 0, any bytes.
    pub payload: Bytes,
}

impl Task {
    /// A task with no payload, for a single-stack stream.
    pub fn new(
        id: i64,
        namespace_id: impl Into<String>,
        workflow_id: impl Into<String>,
        run_id: impl Into<String>,
    ) -> Self {
        Self {
            id,
            namespace_id: namespace_id.into(),
            workflow_id: workflow_id.into(),
            run_id: run_id.into(),
            ..Self::default()
        }
    }

    /// Returns the task with this payload.
    #[must_use]
    pub fn carrying(self, payload: impl Into<Bytes>) -> Self {
        Self { payload: payload.into(), ..self }
    }

    /// Says why a log would refuse this task, if it would.
    pub fn check(&self) -> Result<(), String> {
        if self.size_bytes() > MAX_TASK_BYTES {
            Err("a replication task is over 32 MiB; pass a reference to it".into())
        } else if self.namespace_id.len() > MAX_NAME_BYTES {
            Err(format!("a namespace id is over {MAX_NAME_BYTES} bytes; shorten it"))
        } else {
            Ok(())
        }
    }

    pub(crate) fn size_bytes(&self) -> usize {
        size_of::<Self>()
            + self.namespace_id.len()
            + self.workflow_id.len()
            + self.run_id.len()
            + self.payload.len()
    }
}

/// A position in a shard's tasks: everything below `id` has been sent, or in an ack, applied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Watermark {
    /// A task id.
    pub id: i64,
    /// The time that goes with that id.
    pub time: Option<SystemTime>,
}

/// One message from a sender.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Batch {
    /// The tasks, in ascending order of id. There may be none.
    pub tasks: Vec<Task>,
    /// The batch's lane has sent every task that it owns below this watermark.
    pub watermark: Watermark,
    /// The batch's tier, or `None` on a single-stack stream.
    pub priority: Option<Priority>,
    /// The namespace whose isolated lane this is; `None` for the shared lane.
    pub lane: Option<String>,
    /// Whether this is the lane's last message.
    pub retire: bool,
}

impl Batch {
    /// A batch on the shared lane. Its tasks are given its priority.
    pub fn new(priority: Option<Priority>, tasks: impl IntoIterator<Item = Task>, watermark: i64) -> Self {
        let tasks = tasks.into_iter().map(|task| Task { priority, ..task }).collect();
        Self {
            tasks,
            watermark: Watermark { id: watermark, time: None },
            priority,
            lane: None,
            retire: false,
        }
    }

    /// Puts the batch on a namespace's isolated lane.
    #[must_use]
    pub fn on_lane(self, namespace_id: impl Into<String>) -> Self {
        Self { lane: Some(namespace_id.into()), ..self }
    }

    /// Marks the batch as its lane's last message.
    #[must_use]
    pub fn retiring(self) -> Self {
        Self { retire: true, ..self }
    }
}

/// One message from a receiver.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Ack {
    /// The lowest of all the watermarks. The sender may delete what is below it.
    pub overall: Watermark,
    /// The state of the two shared lanes, or `None` on a single-stack stream.
    pub tiers: Option<Tiers>,
    /// The namespaces to isolate, worst first.
    pub throttled: Vec<String>,
    /// The watermark of each isolated lane, by namespace id.
    pub lanes: BTreeMap<String, Watermark>,
    /// Whether the sender may use isolated lanes.
    pub supports_isolation: bool,
}

/// The two shared lanes in an [`Ack`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tiers {
    /// The shared HIGH lane. Its pause also covers the isolated lanes.
    pub high: TierAck,
    /// The LOW lane.
    pub low: TierAck,
}

/// One shared lane in an [`Ack`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TierAck {
    /// The watermark of this lane alone.
    pub watermark: Watermark,
    /// Whether the sender is asked to stop sending this priority.
    pub pause: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_and_an_ack_come_back_from_serde_as_they_were() {
        let mut task = Task::new(7, "shop", "order", "run").carrying(&b"\0\xff"[..]);
        task.created = Some(SystemTime::now());
        let batch = Batch::new(Some(Priority::Low), [task], 8).on_lane("shop").retiring();
        let tier = TierAck { watermark: batch.watermark, pause: true };
        let ack = Ack {
            tiers: Some(Tiers { high: tier, low: tier }),
            throttled: vec!["shop".into()],
            lanes: [("shop".into(), batch.watermark)].into(),
            ..Ack::default()
        };

        let json = serde_json::to_string(&(&batch, &ack)).unwrap();
        assert_eq!(serde_json::from_str::<(Batch, Ack)>(&json).unwrap(), (batch, ack));
    }
}
