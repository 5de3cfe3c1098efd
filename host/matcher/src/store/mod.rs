//! Where backlogs and queue configurations are kept.
//!
//! A store holds opaque bytes, which carry their own format version. To bring your own, implement
//! [`Store`] and run [`testing::check_store`](crate::testing::check_store) on it.

mod memory;
mod pointers;
#[cfg(feature = "sqlite")]
mod sqlite;

use std::time::SystemTime;

use async_trait::async_trait;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::QueueId;
pub use memory::MemoryStore;
#[cfg(feature = "sqlite")]
pub use sqlite::SqliteStore;

/// Durable storage for a matcher. Each call is atomic, and durable when it returns `Ok`.
///
/// A call that fails or is dropped may take effect or not, even later: the matcher copes with both. A
/// call must end, as the queue that made it waits.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// Takes a backlog from its owner: raises its range id by one, and keeps it for good. A new backlog
    /// gets range id 1 and empty metadata.
    async fn acquire(&self, backlog: &BacklogId) -> Result<Lease, StoreError>;

    /// Applies the whole write if the backlog has the expected range id. Otherwise it is a conflict.
    async fn write(&self, backlog: &BacklogId, write: Write) -> Result<(), StoreError>;

    /// Returns the first tasks after a position, in order and at its level. The result is empty only if there
    /// is none.
    async fn read(&self, backlog: &BacklogId, read: Read) -> Result<Vec<(Position, Bytes)>, StoreError>;

    /// Returns a queue's backlogs with their metadata, in any order.
    async fn backlogs(&self, queue: &QueueId) -> Result<Vec<(BacklogId, Bytes)>, StoreError>;

    /// Deletes, with its tasks, each backlog whose [`Write::keep_until`] is before `now`.
    async fn delete_expired(&self, now: SystemTime) -> Result<(), StoreError>;

    /// Returns a queue's configuration, if it has one.
    async fn config(&self, queue: &QueueId) -> Result<Option<Bytes>, StoreError>;

    /// Stores a configuration if the stored one has the version before, or there is none and this is
    /// version 1. Otherwise it is a conflict.
    async fn set_config(&self, queue: &QueueId, version: u64, config: Bytes) -> Result<(), StoreError>;

    /// Says why writes fail, for as long as they do. The host is not ready meanwhile, so this must clear with
    /// no further call. It must not block.
    fn why_writes_fail(&self) -> Option<String> {
        None
    }
}

/// Why a call to a store failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// The range id or the version was not the expected one. Nothing was changed.
    #[error("another writer came first")]
    Conflict,
    /// The call failed for another reason. The message reaches whoever added the task, so name the cause and
    /// the remedy.
    #[error("{0}")]
    Failed(String),
}

/// How a backlog orders the tasks of one priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Format {
    /// The oldest task goes first.
    Priority,
    /// Fairness keys take turns.
    Fairness,
}

impl Format {
    pub(crate) const ALL: [Self; 2] = [Self::Priority, Self::Fairness];

    /// Returns the name in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Priority => "priority",
            Self::Fairness => "fairness",
        }
    }

    pub(crate) fn other(self) -> Self {
        match self {
            Self::Priority => Self::Fairness,
            Self::Fairness => Self::Priority,
        }
    }
}

/// The unit of storage and ownership. A partition has two during a migration.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BacklogId {
    /// The queue that the backlog belongs to. All four of its fields tell queues apart.
    pub queue: QueueId,
    /// The partition's number, from 0. Partition 1,000,000 holds the copies of the queue's damaged rows.
    pub partition: u32,
    /// Each format has its own tasks, metadata and range id.
    pub format: Format,
}

/// A task's key within its backlog, ordered field by field. No number is negative.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    /// The priority, from 0.
    pub level: u8,
    /// The fairness key's turn; 0 in the priority format.
    pub pass: i64,
    /// From the block of ids that the range id owns.
    pub id: i64,
}

/// The result of [`Store::acquire`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lease {
    /// The new range id.
    pub range: i64,
    /// The metadata, as it was last written.
    pub metadata: Bytes,
}

/// One atomic change to a backlog.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Write {
    /// The range id that the writer holds.
    pub expected_range: i64,
    /// The range id from now on: the same or the next.
    pub range: i64,
    /// The metadata that replaces what is stored.
    pub metadata: Bytes,
    /// When [`Store::delete_expired`] may delete the backlog; `None` is never.
    pub keep_until: Option<SystemTime>,
    /// New tasks, at positions that are not in use.
    pub tasks: Vec<(Position, Bytes)>,
    /// For each of these positions, the tasks of its level are deleted up to and including it.
    pub delete_through: Vec<Position>,
}

/// The bounds of a [`Store::read`].
#[derive(Clone, Copy, Debug)]
pub struct Read {
    /// The read starts after this position, and leaves it out.
    pub after: Position,
    /// The most tasks to return, which is at least 1.
    pub max_tasks: usize,
    /// The read ends with the task that brings it to this many bytes.
    pub max_bytes: usize,
}

impl Read {
    /// Takes from `tasks` what is within the bounds, for a store that has them in order.
    pub fn take<E>(
        &self,
        tasks: impl Iterator<Item = Result<(Position, Bytes), E>>,
    ) -> Result<Vec<(Position, Bytes)>, E> {
        let mut page = Vec::new();
        let mut page_bytes = 0;
        for task in tasks.take(self.max_tasks) {
            let (at, bytes) = task?;
            page_bytes += bytes.len();
            page.push((at, bytes));
            if page_bytes >= self.max_bytes {
                break;
            }
        }
        Ok(page)
    }
}
