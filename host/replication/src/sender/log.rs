//! Where a sender's tasks and cursors are kept.

use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use bytes::Bytes;

use super::ReceiverId;
use crate::{BoxError, Priority, Task};

pub(crate) const FIRST_ID: i64 = 1;

/// The tasks to replicate, by shard, and each receiver's place in them.
///
/// A shard's ids are positive and rise in the order of commit, so no task ever appears below an end that
/// has been returned. They may have gaps, and are never used again.
///
/// To bring your own, implement this and run [`testing::check_log`](crate::testing::check_log) on it.
#[async_trait]
pub trait TaskLog: Send + Sync + 'static {
    /// Returns how many shards there are. They count from 1.
    fn shards(&self) -> u32;

    /// Appends all of the tasks or none, and returns the shard and the id that each was given, once they
    /// are durable. Each goes to the shard that [`shard_of`](super::shard_of) gives it, and must pass
    /// [`Task::check`].
    async fn append(&self, tasks: Vec<Task>) -> Result<Vec<(u32, i64)>, BoxError>;

    /// Waits until the shard's end, the id just above all that it has ever held, is above `known`.
    async fn end_above(&self, shard: u32, known: i64) -> Result<i64, BoxError>;

    /// Reads from an id below the end.
    async fn read(&self, shard: u32, read: &Read) -> Result<Page, BoxError>;

    /// Deletes the tasks below this id, which every receiver has.
    async fn delete_below(&self, shard: u32, id: i64) -> Result<(), BoxError>;

    /// Returns the cursors that were last saved for this receiver.
    async fn cursors(&self, receiver: ReceiverId) -> Result<Option<Bytes>, BoxError>;

    /// Replaces the receiver's cursors, atomically. The bytes hold their own format number.
    async fn save_cursors(&self, receiver: ReceiverId, cursors: Bytes) -> Result<(), BoxError>;

    /// Returns how many rows that did not decode the log has set aside since it was opened, for a metric.
    fn damaged_rows(&self) -> u64 {
        0
    }

    /// Says why writes fail, for as long as they do. The host is not ready meanwhile, so this must clear with
    /// no further call. It must not block.
    fn why_writes_fail(&self) -> Option<String> {
        None
    }
}

/// What to read from a [`TaskLog`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Read {
    /// The lowest id to read.
    pub from: i64,
    /// The one namespace that is wanted, if any. The tasks of other namespaces may then be left out.
    pub namespace_id: Option<Arc<str>>,
    /// The most tasks to read, which is at least 1.
    pub max_tasks: usize,
    /// The read stops after the task whose payload takes the total past this many bytes.
    pub max_bytes: usize,
}

/// The result of a [`Read`].
#[derive(Clone, Debug, Default)]
pub struct Page {
    /// Every task asked for that is below `end`, in order of id.
    pub tasks: Vec<Arc<Task>>,
    /// The id at which the page ends, which is above [`Read::from`]. It is the shard's end unless the
    /// read stopped early.
    pub end: i64,
}

impl Read {
    /// A read of every namespace. The arguments are the fields of the same names.
    pub fn new(from: i64, max_tasks: usize, max_bytes: usize) -> Self {
        Self { from, namespace_id: None, max_tasks, max_bytes }
    }

    pub(crate) fn wants(&self, task: &Task) -> bool {
        self.namespace_id.as_deref().is_none_or(|wanted| wanted == task.namespace_id)
    }

    /// Makes a page of the tasks from [`Read::from`] up to the shard's `end`, which are in order. It takes
    /// only as many as the read allows, so give it all of them, lazily.
    pub fn page<E>(
        &self,
        tasks: impl IntoIterator<Item = Result<Arc<Task>, E>>,
        end: i64,
    ) -> Result<Page, E> {
        let mut page = Page { tasks: Vec::new(), end };
        let mut bytes = 0;
        for task in tasks {
            let task = task?;
            if !self.wants(&task) {
                continue;
            }
            if page.tasks.len() >= self.max_tasks || bytes > self.max_bytes {
                page.end = task.id;
                break;
            }
            bytes += task.size_bytes();
            page.tasks.push(task);
        }
        Ok(page)
    }

    /// Refuses a page that breaks the log's contract, as it could lose tasks for every lane that shares it.
    pub(crate) fn check(&self, page: &Page) -> Result<(), BoxError> {
        let task_ids = page.tasks.iter().map(|task| task.id);
        let ids = [self.from - 1].into_iter().chain(task_ids).chain([page.end]);
        if page.end > self.from && ids.is_sorted_by(|earlier, later| earlier < later) {
            return Ok(());
        }
        Err(format!("the task log's page from id {} is out of order, or covers no id", self.from).into())
    }
}

/// Checks tasks for a log, and fills in each priority and time that is missing.
pub(crate) fn admit(mut tasks: Vec<Task>) -> Result<Vec<Task>, BoxError> {
    for task in &mut tasks {
        task.check()?;
        task.priority.get_or_insert(Priority::High);
        task.created.get_or_insert_with(SystemTime::now);
    }
    Ok(tasks)
}
