//! What is added, and where.

use std::time::Duration;

use bytes::Bytes;
use evenkeel_fleet::{MAX_NAME_BYTES, Poll};
use evenkeel_policy::poller::PoolKind;
use serde::{Deserialize, Serialize};

use crate::{Error, refuse_if};

/// Priorities run from 1, the most urgent, to this.
pub const PRIORITY_LEVELS: usize = 5;
pub(crate) const MAX_FAIRNESS_KEY_BYTES: usize = 64;
const MAX_PAYLOAD_BYTES: usize = 4 << 20;

/// The three types of task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TaskKind {
    /// A workflow task, from a normal or a sticky queue.
    Workflow,
    /// An activity.
    Activity,
    /// A Nexus operation. It is never stored: its add waits for a poll.
    Nexus,
}

impl TaskKind {
    /// Returns the name in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Workflow => "workflow",
            Self::Activity => "activity",
            Self::Nexus => "nexus",
        }
    }
}

/// A task queue. It is created on first use.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub struct QueueId {
    /// The Temporal namespace.
    pub namespace: String,
    /// The queue's name. For a sticky queue it is the private name.
    pub name: String,
    /// The type of task that the queue holds.
    pub kind: TaskKind,
    /// Whether it is one worker's own queue of workflow tasks, with one partition and no fairness.
    pub is_sticky: bool,
}

impl QueueId {
    /// Names a normal queue.
    pub fn new(namespace: impl Into<String>, name: impl Into<String>, kind: TaskKind) -> Self {
        Self { namespace: namespace.into(), name: name.into(), kind, is_sticky: false }
    }

    /// Names a sticky queue. It takes tasks only while its worker polls it.
    pub fn sticky(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { is_sticky: true, ..Self::new(namespace, name, TaskKind::Workflow) }
    }

    /// Returns `workflow`, `sticky`, `activity` or `nexus`.
    pub fn type_name(&self) -> &'static str {
        if self.is_sticky { "sticky" } else { self.kind.as_str() }
    }

    pub(crate) fn polled_by(poll: &Poll) -> Self {
        let namespace = &poll.worker.namespace;
        let name = &poll.worker.queue;
        match poll.kind {
            PoolKind::Sticky => Self::sticky(namespace, poll.sticky_queue.as_ref().unwrap_or(name)),
            PoolKind::Workflow => Self::new(namespace, name, TaskKind::Workflow),
            PoolKind::Activity => Self::new(namespace, name, TaskKind::Activity),
            PoolKind::Nexus => Self::new(namespace, name, TaskKind::Nexus),
        }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        check_names(self.namespace.len().max(self.name.len()) <= MAX_NAME_BYTES)
    }
}

pub(crate) fn check_names(are_short: bool) -> Result<(), Error> {
    refuse_if(
        !are_short,
        format_args!("a namespace, queue or worker name is over {MAX_NAME_BYTES} bytes; shorten it"),
    )
}

/// Opaque bytes, and how to schedule them. Anything that converts to [`Bytes`] is a task with the defaults.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Task {
    pub(crate) payload: Bytes,
    priority: i32,
    pub(crate) fairness_key: String,
    pub(crate) fairness_weight: f32,
    pub(crate) expires_after: Option<Duration>,
}

impl Task {
    /// Creates a task of up to 4 MiB at the middle priority, under the empty fairness key, that never
    /// expires.
    pub fn new(payload: impl Into<Bytes>) -> Self {
        Self { payload: payload.into(), ..Self::default() }
    }

    /// Sets Temporal's priority key: 1 goes first, 0 means 3, and anything above 5 means 5.
    pub fn priority(self, priority: i32) -> Self {
        Self { priority, ..self }
    }

    /// Sets the fairness key. Within a priority, keys take turns in proportion to their weights.
    /// Weight 0 means 1.
    pub fn fairness(self, key: impl Into<String>, weight: f32) -> Self {
        Self { fairness_key: key.into(), fairness_weight: weight, ..self }
    }

    /// Sets a timeout. The task is dropped if no poll has taken it by then.
    pub fn expires_after(self, timeout: impl Into<Option<Duration>>) -> Self {
        Self { expires_after: timeout.into(), ..self }
    }

    /// Says why an add would refuse this task, if it would.
    pub fn check(&self) -> Result<(), Error> {
        refuse_if(self.payload.len() > MAX_PAYLOAD_BYTES, "the task is over 4 MiB; pass a reference to it")?;
        refuse_if(self.priority < 0, "the priority key is negative; use 1 to 5, or 0 for the default")?;
        let is_weight = (0.0..f32::INFINITY).contains(&self.fairness_weight);
        refuse_if(!is_weight, "the fairness weight must be a positive number, or 0 for the default")?;
        check_fairness_key(&self.fairness_key)
    }

    /// Returns the index of the task's priority, from 0.
    pub(crate) fn level(&self) -> usize {
        match self.priority {
            ..=0 => PRIORITY_LEVELS / 2,
            key => (key as usize).min(PRIORITY_LEVELS) - 1,
        }
    }
}

impl<T: Into<Bytes>> From<T> for Task {
    fn from(payload: T) -> Self {
        Self::new(payload)
    }
}

pub(crate) fn check_fairness_key(key: &str) -> Result<(), Error> {
    let is_long = key.len() > MAX_FAIRNESS_KEY_BYTES;
    refuse_if(is_long, format_args!("a fairness key is over {MAX_FAIRNESS_KEY_BYTES} bytes; shorten it"))
}
