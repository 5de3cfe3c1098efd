use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::SystemTime;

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
    state: Arc<Mutex<State>>,
    /// By shard.
    appended: Arc<[Notify]>,
}

#[derive(Default)]
struct State {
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
    /// An empty log. The error says what counts are possible.
    pub fn new(shards: u32) -> Result<Self, String> {
        shards::check(shards, 1)?;
        let empty = vec![Shard { tasks: VecDeque::new(), end: FIRST_ID }; shards as usize];
        Ok(Self {
            appended: empty.iter().map(|_| Notify::new()).collect(),
            state: Arc::new(Mutex::new(State { shards: empty, ..State::default() })),
        })
    }
}

#[async_trait]
impl TaskLog for MemoryLog {
    fn shards(&self) -> u32 {
        self.appended.len() as u32
    }

    async fn append(&self, tasks: Vec<Task>) -> Result<Vec<(u32, i64)>, BoxError> {
        let tasks: Vec<_> =
            tasks.into_iter().map(|task| admit(task, SystemTime::now())).collect::<Result<_, _>>()?;
        let mut state = self.state.lock();
        let bytes = state.bytes + tasks.iter().map(Task::size_bytes).sum::<usize>();
        if bytes > MAX_BYTES {
            return Err("the task log in memory is full; wait for the receivers, or use SQLite".into());
        }
        state.bytes = bytes;
        let append = |task: Task| {
            let number = shard_of(&task, self.shards());
            let shard = &mut state.shards[number as usize - 1];
            shard.tasks.push_back(Arc::new(Task { id: shard.end, ..task }));
            shard.end += 1;
            self.appended[number as usize - 1].notify_waiters();
            (number, shard.end - 1)
        };
        Ok(tasks.into_iter().map(append).collect())
    }

    async fn end_above(&self, shard: u32, known: i64) -> Result<i64, BoxError> {
        loop {
            let appended = self.appended[shard as usize - 1].notified();
            let end = self.state.lock().shards[shard as usize - 1].end;
            if end > known {
                return Ok(end);
            }
            appended.await;
        }
    }

    async fn read(&self, shard: u32, read: &Read) -> Result<Page, BoxError> {
        let Shard { tasks, end } = &self.state.lock().shards[shard as usize - 1];
        read.page(tasks.range(tasks.partition_point(|task| task.id < read.from)..).cloned().map(Ok), *end)
    }

    async fn delete_below(&self, shard: u32, id: i64) -> Result<(), BoxError> {
        let State { shards, bytes, .. } = &mut *self.state.lock();
        let tasks = &mut shards[shard as usize - 1].tasks;
        *bytes -= tasks
            .drain(..tasks.partition_point(|task| task.id < id))
            .map(|task| task.size_bytes())
            .sum::<usize>();
        Ok(())
    }

    async fn cursors(&self, receiver: ReceiverId) -> Result<Option<Bytes>, BoxError> {
        Ok(self.state.lock().cursors.get(&receiver).cloned())
    }

    async fn save_cursors(&self, receiver: ReceiverId, cursors: Bytes) -> Result<(), BoxError> {
        self.state.lock().cursors.insert(receiver, cursors);
        Ok(())
    }
}
