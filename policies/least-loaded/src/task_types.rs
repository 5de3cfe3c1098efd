//! The usual time of each type of activity, so that a mix of short and long types hides no slow worker.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Types share these by their hash. Two that collide only add noise.
const BUCKETS: usize = 16;
/// A usual time follows this many tasks.
const TASKS_IN_MEAN: u8 = 200;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct TaskTypes {
    buckets: [Bucket; BUCKETS],
    all: Bucket,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Bucket {
    tasks: u8,
    mean_log_time: f32,
}

impl TaskTypes {
    /// The geometric mean of all task times, in seconds, once a task has been completed.
    pub(crate) fn usual_seconds(&self) -> Option<f32> {
        (self.all.tasks > 0).then(|| self.all.mean_log_time.exp())
    }

    /// Adds a task, and returns the logarithm of its time, less what its type usually differs by from all types.
    /// That is not known for the first of a type.
    pub(crate) fn comparable_log_time(&mut self, activity_type: &str, time: Duration) -> Option<f32> {
        let hash =
            activity_type.bytes().fold(0usize, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
        let bucket = &mut self.buckets[hash % BUCKETS];

        // The millisecond keeps the logarithm of an instant task finite.
        let log_time = (time.as_secs_f32() + 0.001).ln();
        let comparable =
            (bucket.tasks > 0).then_some(log_time - (bucket.mean_log_time - self.all.mean_log_time));
        bucket.add(log_time);
        self.all.add(log_time);
        comparable
    }
}

impl Bucket {
    fn add(&mut self, log_time: f32) {
        self.tasks = (self.tasks + 1).min(TASKS_IN_MEAN);
        self.mean_log_time += (log_time - self.mean_log_time) / f32::from(self.tasks);
    }
}
