//! The unapplied tasks of one lane, and the watermark that they allow.

use std::collections::BTreeMap;
use std::time::{Instant, SystemTime};

use crate::{Task, Watermark};

#[derive(Default)]
pub(crate) struct Tracker {
    /// The creation time of each unapplied task, by task id.
    pending: BTreeMap<i64, SystemTime>,
    /// The highest watermark that a batch has brought.
    high_watermark: Option<Watermark>,
    /// When the lane last sent a batch with no tasks, as a sender does at the end of its queue.
    pub(crate) caught_up: Option<Instant>,
}

impl Tracker {
    /// Returns the tasks that are new. The batch has been checked: its ids ascend below its watermark.
    pub(crate) fn track(
        &mut self,
        now: Instant,
        mut tasks: Vec<Task>,
        high_watermark: Watermark,
        received: SystemTime,
    ) -> Vec<Task> {
        if tasks.is_empty() {
            self.caught_up = Some(now);
        }
        if self.high_watermark.is_some_and(|known| high_watermark.id <= known.id) {
            return Vec::new();
        }
        self.high_watermark = Some(high_watermark);

        if let Some((&newest, _)) = self.pending.last_key_value() {
            tasks.retain(|task| task.id > newest);
        }
        self.pending.extend(tasks.iter().map(|task| (task.id, task.created.unwrap_or(received))));
        tasks
    }

    pub(crate) fn finish(&mut self, id: i64) {
        self.pending.remove(&id);
    }

    /// Returns the watermark below which the lane's tasks are done, or `None` before the first batch.
    pub(crate) fn low_watermark(&self) -> Option<Watermark> {
        match self.pending.first_key_value() {
            Some((&id, &created)) => Some(Watermark { id, time: Some(created) }),
            None => self.high_watermark,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.pending.len()
    }
}
