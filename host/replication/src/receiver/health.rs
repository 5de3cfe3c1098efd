//! Tells a task that cannot be applied from an applier that is down.

/// What a failure is judged by.
#[derive(Clone, Copy, Debug, Default)]
pub struct Evidence {
    /// How many tasks have been applied so far, on any stream.
    pub successes: u64,
    /// Whether most applies are failing.
    pub is_outage: bool,
}

#[derive(Default)]
pub(super) struct Health {
    successes: u64,
    /// A bit for each of the last verdicts, set for a failure. A task's repeated failures are one verdict,
    /// or a single bad task would look like an outage.
    recent_failures: u16,
}

impl Health {
    pub(super) fn handle_verdict(&mut self, was_applied: bool) {
        self.successes += u64::from(was_applied);
        self.recent_failures = self.recent_failures << 1 | u16::from(!was_applied);
    }

    pub(super) fn evidence(&self) -> Evidence {
        let is_outage = self.recent_failures.count_ones() > u16::BITS / 2;
        Evidence { successes: self.successes, is_outage }
    }
}
