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
#[async_trait]
pub trait TaskLog: Send + Sync + 'static {
    /// How many shards there are. They count from 1.
    fn shards(&self) -> u32;

    /// Appends all of the tasks or none, and returns the shard and the id that each was given, once they
    /// are durable. A task's shard follows from its namespace and workflow ids, as in Temporal.
    async fn append(&self, tasks: Vec<Task>) -> Result<Vec<(u32, i64)>, BoxError>;

    /// Waits until the shard's end, the id just above all that it has ever held, is above `known`.
    async fn end_above(&self, shard: u32, known: i64) -> Result<i64, BoxError>;

    /// Reads from an id below the end.
    async fn read(&self, shard: u32, read: &Read) -> Result<Page, BoxError>;

    /// Deletes the tasks below this id, which every receiver has.
    async fn delete_below(&self, shard: u32, id: i64) -> Result<(), BoxError>;

    /// What was last saved for this receiver.
    async fn cursors(&self, receiver: ReceiverId) -> Result<Option<Bytes>, BoxError>;

    /// Replaces it, atomically. The bytes hold their own format number.
    async fn save_cursors(&self, receiver: ReceiverId, cursors: Bytes) -> Result<(), BoxError>;
}

/// What to read from a [`TaskLog`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Read {
    /// The lowest id.
    pub from: i64,
    /// The tasks of other namespaces may be left out.
    pub namespace_id: Option<Arc<str>>,
    /// At least 1.
    pub max_tasks: usize,
    /// Stop after the task whose payload takes the total past this.
    pub max_bytes: usize,
}

/// The result of a [`Read`].
#[derive(Clone, Debug, Default)]
pub struct Page {
    /// Every task asked for that is below `end`, in order of id.
    pub tasks: Vec<Arc<Task>>,
    /// Above [`Read::from`]. It is the shard's end unless the read stopped early.
    pub end: i64,
}

impl Read {
    pub(crate) fn wants(&self, task: &Task) -> bool {
        self.namespace_id.as_deref().is_none_or(|wanted| wanted == task.namespace_id)
    }

    /// Makes a page of the tasks from [`Read::from`] up to `end`, which are in order.
    pub(crate) fn page<E>(
        &self,
        tasks: impl IntoIterator<Item = Result<Arc<Task>, E>>,
        end: i64,
    ) -> Result<Page, E> {
        let (mut page, mut bytes) = (Page { tasks: Vec::new(), end }, 0);
        for task in tasks {
            let task = task?;
            if !self.wants(&task) {
                continue;
            } else if page.tasks.len() >= self.max_tasks || bytes > self.max_bytes {
                page.end = task.id;
                break;
            }
            bytes += task.size_bytes();
            page.tasks.push(task);
        }
        Ok(page)
    }

    /// A page that broke the log's contract could lose tasks, for every lane that shares it.
    pub(crate) fn check(&self, page: &Page) -> Result<(), BoxError> {
        let ids = [self.from - 1].into_iter().chain(page.tasks.iter().map(|task| task.id)).chain([page.end]);
        if page.end > self.from && ids.is_sorted_by(|earlier, later| earlier < later) {
            return Ok(());
        }
        Err(format!("the task log's page from id {} is out of order, or covers no id", self.from).into())
    }
}

/// Checks a task for a log, and fills in its priority and its time.
pub(crate) fn admit(task: Task, now: SystemTime) -> Result<Task, BoxError> {
    task.check()?;
    Ok(Task { priority: task.priority.or(Some(Priority::High)), created: task.created.or(Some(now)), ..task })
}
