//! The cores of one worker, which its running tasks share equally.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::Attempt;
use crate::scenario::ActivityWorker;

pub(super) struct Machine {
    cores: f64,
    speed: f64,
    /// The work that a task would have got if it had run from the beginning, up to `progress_at`.
    progress: Duration,
    progress_at: Instant,
    running: BTreeMap<Finish, Attempt>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Finish {
    /// The progress at which the task is done.
    progress: Duration,
    attempt: u64,
}

impl Machine {
    pub(super) fn new(now: Instant, model: &ActivityWorker) -> Self {
        Self {
            cores: model.cores.map_or(f64::INFINITY, |cores| cores.0.into()),
            speed: model.speed.0,
            progress: Duration::ZERO,
            progress_at: now,
            running: BTreeMap::new(),
        }
    }

    pub(super) fn running(&self) -> u32 {
        self.running.len() as u32
    }

    pub(super) fn start(&mut self, now: Instant, attempt: Attempt) {
        self.advance(now);
        self.running
            .insert(Finish { progress: self.progress + attempt.job.work, attempt: attempt.number }, attempt);
    }

    /// Takes a task that is done, if there is one.
    pub(super) fn take_finished(&mut self, now: Instant) -> Option<Attempt> {
        self.advance(now);
        let first = self.running.first_entry().filter(|first| first.key().progress <= self.progress)?;
        Some(first.remove())
    }

    /// When the next task is done, unless another starts first.
    pub(super) fn next_finish(&self) -> Option<Instant> {
        let left = self.running.keys().next()?.progress.saturating_sub(self.progress);
        // The microsecond makes up for rounding, so that the task is done by then.
        Some(self.progress_at + (left + Duration::from_micros(1)).div_f64(self.pace()))
    }

    pub(super) fn crash(&mut self) {
        self.running.clear();
    }

    fn advance(&mut self, now: Instant) {
        self.progress += (now - self.progress_at).mul_f64(self.pace());
        self.progress_at = now;
    }

    /// The work that each task gets in a second.
    fn pace(&self) -> f64 {
        self.speed * (self.cores / f64::from(self.running())).min(1.0)
    }
}
