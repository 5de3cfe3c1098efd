//! A fleet's tasks: how many there are, and how long they waited.

use std::time::Duration;

use crate::Wait;
use crate::window::Window;

/// The first tasks of a new fleet are spread over this long, so that they show no absurd rate.
const SHORTEST_PERIOD: Duration = Duration::from_secs(1);

/// The tasks of some period.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tally {
    tasks: u64,
    pub(crate) guard_overrides: u64,
    /// The tasks whose wait is known.
    pub(crate) timed_tasks: u64,
    pub(crate) total_wait: Duration,
    longest_wait: Duration,
}

impl Tally {
    fn plus(self, other: &Self) -> Self {
        Self {
            tasks: self.tasks + other.tasks,
            guard_overrides: self.guard_overrides + other.guard_overrides,
            timed_tasks: self.timed_tasks + other.timed_tasks,
            total_wait: self.total_wait.saturating_add(other.total_wait),
            longest_wait: self.longest_wait.max(other.longest_wait),
        }
    }

    pub(crate) fn wait(&self) -> Option<Wait> {
        let millis = |wait: Duration| wait.as_secs_f64() * 1000.0;
        (self.timed_tasks > 0).then(|| Wait {
            mean_ms: millis(self.total_wait) / self.timed_tasks as f64,
            max_ms: millis(self.longest_wait),
        })
    }
}

#[derive(Default)]
pub(crate) struct Traffic {
    /// Everything since the fleet was first seen.
    pub(crate) total: Tally,
    window: Window<Tally>,
}

impl Traffic {
    pub(crate) fn handle_task(&mut self, uptime: Duration, wait: Option<Duration>, is_overridden: bool) {
        let task = Tally {
            tasks: 1,
            guard_overrides: is_overridden.into(),
            timed_tasks: wait.is_some().into(),
            total_wait: wait.unwrap_or_default(),
            longest_wait: wait.unwrap_or_default(),
        };
        self.total = self.total.plus(&task);

        self.window.advance(uptime);
        let newest = self.window.newest();
        *newest = newest.plus(&task);
    }

    pub(crate) fn handle_tick(&mut self, uptime: Duration) {
        self.window.advance(uptime);
    }

    /// The tasks of about the last minute.
    pub(crate) fn recent(&self) -> Tally {
        self.window.buckets().fold(Tally::default(), Tally::plus)
    }

    pub(crate) fn tasks_per_second(&self) -> f64 {
        self.recent().tasks as f64 / self.window.length().max(SHORTEST_PERIOD).as_secs_f64()
    }
}
