//! A store in the process's memory.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;

use super::{BacklogId, Format, Lease, Position, Read, Store, StoreError, Write};
use crate::QueueId;

/// A [`Store`] that lasts as long as the process. Clones share their contents.
#[derive(Clone)]
pub struct MemoryStore {
    contents: Arc<Mutex<Contents>>,
    max_bytes: usize,
}

#[derive(Default)]
struct Contents {
    backlogs: BTreeMap<BacklogId, StoredBacklog>,
    configs: BTreeMap<QueueId, StoredConfig>,
    task_bytes: usize,
}

#[derive(Default)]
struct StoredBacklog {
    lease: Lease,
    keep_until: Option<SystemTime>,
    tasks: BTreeMap<Position, Bytes>,
}

struct StoredConfig {
    version: u64,
    bytes: Bytes,
}

impl MemoryStore {
    /// Creates a store that refuses new tasks beyond this size.
    pub fn with_capacity(max_bytes: usize) -> Self {
        Self { contents: Arc::default(), max_bytes }
    }
}

/// The default store has room for 512 MiB of tasks.
impl Default for MemoryStore {
    fn default() -> Self {
        Self::with_capacity(512 << 20)
    }
}

fn stored_size(task: &Bytes) -> usize {
    size_of::<(Position, Bytes)>() + task.len()
}

/// Returns the positions of one level, up to and including `through`.
fn level_through(through: Position) -> RangeInclusive<Position> {
    Position { level: through.level, ..Position::default() }..=through
}

#[async_trait]
impl Store for MemoryStore {
    async fn acquire(&self, backlog: &BacklogId) -> Result<Lease, StoreError> {
        let mut contents = self.contents.lock();
        let backlog = contents.backlogs.entry(backlog.clone()).or_default();
        backlog.lease.range += 1;
        backlog.keep_until = None;
        Ok(backlog.lease.clone())
    }

    async fn write(&self, backlog: &BacklogId, write: Write) -> Result<(), StoreError> {
        let Contents { backlogs, task_bytes, .. } = &mut *self.contents.lock();
        let is_owned = |backlog: &&mut StoredBacklog| backlog.lease.range == write.expected_range;
        let backlog = backlogs.get_mut(backlog).filter(is_owned).ok_or(StoreError::Conflict)?;

        let added: usize = write.tasks.iter().map(|(_, task)| stored_size(task)).sum();
        let finished =
            write.delete_through.iter().flat_map(|&through| backlog.tasks.range(level_through(through)));
        let freed: usize = finished.map(|(_, task)| stored_size(task)).sum();
        // What the write frees counts as room, or steady adds would keep a full store from ever deleting.
        if *task_bytes + added > self.max_bytes.saturating_add(freed) {
            return Err(StoreError::Failed(
                "the in-memory store is full; add workers, or use one on disk".into(),
            ));
        }

        *task_bytes += added;
        backlog.lease = Lease { range: write.range, metadata: write.metadata };
        backlog.keep_until = write.keep_until;
        backlog.tasks.extend(write.tasks);
        for through in write.delete_through {
            for (_, task) in backlog.tasks.extract_if(level_through(through), |_, _| true) {
                *task_bytes -= stored_size(&task);
            }
        }
        Ok(())
    }

    async fn read(&self, backlog: &BacklogId, read: Read) -> Result<Vec<(Position, Bytes)>, StoreError> {
        let contents = self.contents.lock();
        let Some(backlog) = contents.backlogs.get(backlog) else { return Ok(Vec::new()) };

        let later = backlog.tasks.range((Excluded(read.after), Unbounded));
        let same_level = later.take_while(|(at, _)| at.level == read.after.level);
        read.take(same_level.map(|(at, task)| Ok((*at, task.clone()))))
    }

    async fn backlogs(&self, queue: &QueueId) -> Result<Vec<(BacklogId, Bytes)>, StoreError> {
        let contents = self.contents.lock();
        let first = BacklogId { queue: queue.clone(), partition: 0, format: Format::Priority };
        let backlogs = contents.backlogs.range(first..).take_while(|(id, _)| id.queue == *queue);
        Ok(backlogs.map(|(id, backlog)| (id.clone(), backlog.lease.metadata.clone())).collect())
    }

    async fn delete_expired(&self, now: SystemTime) -> Result<(), StoreError> {
        let Contents { backlogs, task_bytes, .. } = &mut *self.contents.lock();
        let expired =
            backlogs.extract_if(.., |_, backlog| backlog.keep_until.is_some_and(|until| until < now));
        for (_, backlog) in expired {
            *task_bytes -= backlog.tasks.values().map(stored_size).sum::<usize>();
        }
        Ok(())
    }

    async fn config(&self, queue: &QueueId) -> Result<Option<Bytes>, StoreError> {
        Ok(self.contents.lock().configs.get(queue).map(|config| config.bytes.clone()))
    }

    async fn set_config(&self, queue: &QueueId, version: u64, config: Bytes) -> Result<(), StoreError> {
        let configs = &mut self.contents.lock().configs;
        let stored_version = configs.get(queue).map_or(0, |stored| stored.version);
        if stored_version + 1 != version {
            return Err(StoreError::Conflict);
        }
        configs.insert(queue.clone(), StoredConfig { version, bytes: config });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::TaskKind;

    #[tokio::test]
    async fn a_full_store_takes_a_write_that_frees_as_much_as_it_adds() {
        let task = Bytes::from("task");
        let at = |id| Position { id, ..Position::default() };
        let store = MemoryStore::with_capacity(stored_size(&task));
        let queue = QueueId::new("default", "orders", TaskKind::Activity);
        let backlog = BacklogId { queue, partition: 0, format: Format::Priority };
        let range = store.acquire(&backlog).await.unwrap().range;
        let add = |id, delete_through| {
            store.write(
                &backlog,
                Write {
                    expected_range: range,
                    range,
                    tasks: vec![(at(id), task.clone())],
                    delete_through,
                    ..Write::default()
                },
            )
        };
        add(1, Vec::new()).await.unwrap();
        assert!(add(2, Vec::new()).await.is_err());
        add(2, vec![at(1)]).await.unwrap();
    }
}
