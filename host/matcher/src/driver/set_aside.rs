//! Keeps a copy of each stored value that does not decode, so that its queue can go on without it.
//!
//! The copies go to a backlog of the queue that is never loaded and never expires. So any store can hold them.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use tokio::sync::Mutex;

use crate::QueueId;
use crate::store::{BacklogId, Format, Position, Read, Store, StoreError, Write};

/// The partition that holds the copies. No queue has so many partitions.
pub(super) const PARTITION: u32 = 1_000_000;

/// What a damaged value was. The number is the level at which its copy is stored.
#[derive(Clone, Copy, Debug)]
pub(super) enum Damaged {
    Task = 0,
    Metadata = 1,
    Config = 2,
}

pub(super) struct SetAside {
    store: Arc<dyn Store>,
    /// This lock is held from the search for a copy to its write, as a queue's managers share the backlog.
    turn: Mutex<()>,
    count: AtomicU64,
}

impl SetAside {
    pub(super) fn new(store: Arc<dyn Store>) -> Self {
        Self { store, turn: Mutex::new(()), count: AtomicU64::new(0) }
    }

    /// How many values this matcher has set aside.
    pub(super) fn count(&self) -> u64 {
        self.count.load(Relaxed)
    }

    /// Returns once the store has a copy of each of these values. `source` tells them from equal ones that
    /// are stored elsewhere in the queue.
    pub(super) async fn keep(
        &self,
        queue: &QueueId,
        kind: Damaged,
        source: impl Hash,
        values: &[(Position, Bytes)],
    ) -> Result<(), StoreError> {
        if values.is_empty() {
            return Ok(());
        }
        let backlog = BacklogId { queue: queue.clone(), partition: PARTITION, format: Format::Priority };
        let _turn = self.turn.lock().await;

        let mut copies = Vec::new();
        for value in values {
            let at = position_of_copy(kind, (&source, value.0.level, value.0.pass, value.0.id, &value.1));
            if !self.holds(&backlog, at).await? {
                copies.push((at, value.1.clone()));
            }
        }
        if copies.is_empty() {
            return Ok(());
        }

        let count = copies.len() as u64;
        self.write(&backlog, copies).await?;
        self.count.fetch_add(count, Relaxed);
        tracing::error!(namespace = ?queue.namespace, queue = ?queue.name, ?kind, count, "set damaged rows aside");
        Ok(())
    }

    async fn holds(&self, backlog: &BacklogId, at: Position) -> Result<bool, StoreError> {
        let read = Read { after: Position { id: 0, ..at }, max_tasks: 1, max_bytes: 1 };
        let rows = self.store.read(backlog, read).await?;
        Ok(rows.first().is_some_and(|(found, _)| *found == at))
    }

    async fn write(&self, backlog: &BacklogId, copies: Vec<(Position, Bytes)>) -> Result<(), StoreError> {
        let range = self.store.acquire(backlog).await?.range;
        let write = Write { expected_range: range, range, tasks: copies, ..Write::default() };
        // A conflict here does not mean that the queue's own backlogs are lost.
        let as_failure = |error| StoreError::Failed(format!("cannot set a damaged row aside: {error}"));
        self.store.write(backlog, write).await.map_err(as_failure)
    }
}

/// Places a copy by a hash of the original, so that one that is met again, as after a crash, is kept once.
fn position_of_copy(kind: Damaged, original: impl Hash) -> Position {
    let mut hasher = DefaultHasher::new();
    original.hash(&mut hasher);
    Position { level: kind as u8, pass: (hasher.finish() >> 1) as i64, id: 1 }
}
