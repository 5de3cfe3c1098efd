//! A task log in memory.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::log::{FIRST_ID, admit};
use super::{Page, Read, ReceiverId, TaskLog};
use crate::shards::{self, shard_of};
use crate::{BoxError, Task};

const MAX_BYTES: usize = 1 << 30;

/// A [`TaskLog`] of up to 1 GiB that lasts as long as the process, for tests. Clones share it.
#[derive(Clone)]
pub struct MemoryLog {
    contents: Arc<Mutex<Contents>>,
    /// For each shard, the signal that wakes those who wait for an append.
    appended: Arc<[Notify]>,
}

#[derive(Default)]
struct Contents {
    shards: Vec<Shard>,
    cursors: HashMap<ReceiverId, Bytes>,
    bytes: usize,
}

#[derive(Clone)]
struct Shard {
    tasks: VecDeque<Arc<Task>>,
    end: i64,
}

impl MemoryLog {
    /// Makes an empty log. The error says what counts are possible.
    pub fn new(shards: u32) -> Result<Self, String> {
        shards::check(shards, 1)?;
        let empty = vec![Shard { tasks: VecDeque::new(), end: FIRST_ID }; shards as usize];
        Ok(Self {
            appended: empty.iter().map(|_| Notify::new()).collect(),
            contents: Arc::new(Mutex::new(Contents { shards: empty, ..Contents::default() })),
        })
    }
}

#[async_trait]
impl TaskLog for MemoryLog {
    fn shards(&self) -> u32 {
        self.appended.len() as u32
    }

    async fn append(&self, tasks: Vec<Task>) -> Result<Vec<(u32, i64)>, BoxError> {
        let tasks = admit(tasks)?;

        let mut contents = self.contents.lock();
        let bytes = contents.bytes + tasks.iter().map(Task::size_bytes).sum::<usize>();
        if bytes > MAX_BYTES {
            return Err("the task log in memory is full; wait for the receivers, or use SQLite".into());
        }
        contents.bytes = bytes;

        let mut places = Vec::with_capacity(tasks.len());
        for task in tasks {
            let number = shard_of(&task, self.shards());
            let shard = &mut contents.shards[number as usize - 1];
            let id = shard.end;
            shard.tasks.push_back(Arc::new(Task { id, ..task }));
            shard.end += 1;
            self.appended[number as usize - 1].notify_waiters();
            places.push((number, id));
        }
        Ok(places)
    }

    async fn end_above(&self, shard: u32, known: i64) -> Result<i64, BoxError> {
        loop {
            let appended = self.appended[shard as usize - 1].notified();
            let end = self.contents.lock().shards[shard as usize - 1].end;
            if end > known {
                return Ok(end);
            }
            appended.await;
        }
    }

    async fn read(&self, shard: u32, read: &Read) -> Result<Page, BoxError> {
        let Shard { tasks, end } = &self.contents.lock().shards[shard as usize - 1];
        let first = tasks.partition_point(|task| task.id < read.from);
        read.page(tasks.range(first..).cloned().map(Ok), *end)
    }

    async fn delete_below(&self, shard: u32, id: i64) -> Result<(), BoxError> {
        let Contents { shards, bytes, .. } = &mut *self.contents.lock();
        let tasks = &mut shards[shard as usize - 1].tasks;
        let count = tasks.partition_point(|task| task.id < id);
        for task in tasks.drain(..count) {
            *bytes -= task.size_bytes();
        }
        Ok(())
    }

    async fn cursors(&self, receiver: ReceiverId) -> Result<Option<Bytes>, BoxError> {
        Ok(self.contents.lock().cursors.get(&receiver).cloned())
    }

    async fn save_cursors(&self, receiver: ReceiverId, cursors: Bytes) -> Result<(), BoxError> {
        self.contents.lock().cursors.insert(receiver, cursors);
        Ok(())
    }
}
