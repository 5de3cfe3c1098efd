//! When a faulting version may be rebuilt, and when it has failed too often to stay.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// This many faults within [`FAULT_WINDOW`], or in a row at any pace, withdraw a version.
pub(crate) const MAX_FAULTS: usize = 5;
const FAULT_WINDOW: Duration = Duration::from_secs(60);
const FIRST_BACKOFF: Duration = Duration::from_millis(10);
const MAX_BACKOFF: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Health {
    /// The newest faults, at most [`MAX_FAULTS`].
    faults: VecDeque<Instant>,
    backoff: Duration,
}

impl Health {
    /// Counts a fault, and returns whether the version keeps failing.
    ///
    /// `has_answered` says whether a call has gone well since the last fault.
    pub(crate) fn handle_fault(&mut self, now: Instant, has_answered: bool) -> bool {
        if has_answered {
            self.faults.retain(|&at| now.duration_since(at) < FAULT_WINDOW);
        }
        self.backoff = if self.faults.is_empty() { FIRST_BACKOFF } else { MAX_BACKOFF.min(self.backoff * 2) };

        if self.faults.len() == MAX_FAULTS {
            self.faults.pop_front();
        }
        self.faults.push_back(now);
        self.faults.len() == MAX_FAULTS
    }

    pub(crate) fn may_rebuild(&self, now: Instant) -> bool {
        self.faults.back().is_none_or(|&last| now >= last + self.backoff)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The fault that withdraws the version, if one of twenty does.
    fn withdrawing_fault(seconds_apart: u64, answers_between: u64) -> Option<u64> {
        let mut health = Health::default();
        let start = Instant::now();
        (1..=20).find(|fault| {
            health.handle_fault(start + Duration::from_secs(fault * seconds_apart), answers_between > 0)
        })
    }

    #[test]
    fn frequent_or_unbroken_faults_withdraw_and_rare_ones_do_not() {
        assert_eq!(withdrawing_fault(10, 1000), Some(5));
        assert_eq!(withdrawing_fault(3600, 0), Some(5));
        assert_eq!(withdrawing_fault(20, 1), None);
    }

    #[test]
    fn backoff_doubles_to_its_cap() {
        let mut health = Health::default();
        let now = Instant::now();
        for millis in [10, 20, 40, 80, 160, 320, 640, 1280, 2560, 5000, 5000] {
            health.handle_fault(now, false);
            assert!(!health.may_rebuild(now + Duration::from_millis(millis - 1)));
            assert!(health.may_rebuild(now + Duration::from_millis(millis)));
        }
        assert_eq!(health.faults.len(), MAX_FAULTS);
    }
}
