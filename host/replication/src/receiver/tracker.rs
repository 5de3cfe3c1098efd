//! The unapplied tasks of one lane, and the watermark that they allow.

use std::collections::BTreeMap;
use std::time::{Instant, SystemTime};

use crate::{Task, Watermark};

#[derive(Default)]
pub(crate) struct Tracker {
    /// Creation times, by task id.
    pending: BTreeMap<i64, SystemTime>,
    high: Option<Watermark>,
    /// When the lane last sent a batch with no tasks, as a sender does at the end of its queue.
    pub(crate) caught_up: Option<Instant>,
}

impl Tracker {
    /// Returns the tasks that are new. The batch has been checked: its ids ascend below its watermark.
    pub(crate) fn track(
        &mut self,
        now: Instant,
        mut tasks: Vec<Task>,
        high: Watermark,
        received: SystemTime,
    ) -> Vec<Task> {
        if tasks.is_empty() {
            self.caught_up = Some(now);
        }
        if self.high.is_some_and(|known| high.id <= known.id) {
            return Vec::new();
        }
        self.high = Some(high);
        if let Some((&newest, _)) = self.pending.last_key_value() {
            tasks.retain(|task| task.id > newest);
        }
        self.pending.extend(tasks.iter().map(|task| (task.id, task.created.unwrap_or(received))));
        tasks
    }

    pub(crate) fn finish(&mut self, id: i64) {
        self.pending.remove(&id);
    }

    /// `None` before the first batch.
    pub(crate) fn low_watermark(&self) -> Option<Watermark> {
        let oldest = self.pending.first_key_value();
        oldest.map(|(&id, &created)| Watermark { id, time: Some(created) }).or(self.high)
    }

    pub(crate) fn len(&self) -> usize {
        self.pending.len()
    }
}
