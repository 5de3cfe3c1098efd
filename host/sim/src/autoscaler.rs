//! How a Temporal SDK sizes one pool of pollers.

use std::time::{Duration, Instant};

const GATE_PERIOD: Duration = Duration::from_millis(100);
const USUAL_DEADLINE: Duration = Duration::from_secs(70);
const BUSY_DEADLINE: Duration = Duration::from_secs(11);

/// A pool's configuration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PollerBehavior {
    /// The pool has this many pollers, and ignores every suggestion.
    Fixed(u32),
    /// The pool follows suggestions within a range.
    Autoscaling {
        /// The least target.
        minimum: u32,
        /// The first target.
        initial: u32,
        /// The greatest target.
        maximum: u32,
    },
}

impl PollerBehavior {
    /// Returns autoscaling within the SDKs' default range of 1 to 100.
    pub fn starting_at(initial: u32) -> Self {
        Self::Autoscaling { minimum: 1, initial, maximum: 100 }
    }
}

/// An SDK takes a +1 only if its throughput grew by 10 % over the last 100 ms. The SDKs round that differently.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Gate {
    /// Python, TypeScript, .NET and Ruby round down, so a flat rate under 100 tasks/s passes.
    #[default]
    Core,
    /// Go and Java do not round, so any flat rate closes the gate.
    GoJava,
}

/// One pool's target, in a namespace that has the `poller_autoscaling` capability.
#[derive(Clone, Debug)]
pub struct Autoscaler {
    behavior: PollerBehavior,
    gate: Gate,
    target: u32,
    is_gate_open: bool,
    period_end: Instant,
    tasks_this_period: u32,
    tasks_last_period: u32,
}

impl Autoscaler {
    /// Makes a pool that has just started.
    pub fn new(now: Instant, behavior: PollerBehavior, gate: Gate) -> Self {
        let (PollerBehavior::Fixed(target) | PollerBehavior::Autoscaling { initial: target, .. }) = behavior;
        let period_end = now + GATE_PERIOD;
        Self {
            behavior,
            gate,
            target,
            is_gate_open: true,
            period_end,
            tasks_this_period: 0,
            tasks_last_period: 0,
        }
    }

    /// How many polls the pool wants open.
    pub fn target(&self) -> u32 {
        self.target
    }

    /// Whether the pool follows suggestions.
    pub fn is_autoscaling(&self) -> bool {
        matches!(self.behavior, PollerBehavior::Autoscaling { .. })
    }

    /// The deadline for the next poll. A busy pool uses a short one, to shrink soon after a burst.
    pub fn poll_deadline(&mut self, now: Instant) -> Duration {
        self.advance(now);
        if self.is_autoscaling() && self.tasks_this_period >= 2 { BUSY_DEADLINE } else { USUAL_DEADLINE }
    }

    /// Notes that a poll has brought a task.
    pub fn handle_task(&mut self, now: Instant, suggestion: Option<i32>) {
        self.advance(now);
        self.tasks_this_period += 1;

        let delta = suggestion.unwrap_or(0);
        let is_taken = delta < 0 || self.is_gate_open;
        self.adjust(if is_taken { delta } else { 0 });
    }

    /// Notes that a poll has come back empty.
    pub fn handle_timeout(&mut self) {
        self.adjust(-1);
    }

    fn adjust(&mut self, delta: i32) {
        if let PollerBehavior::Autoscaling { minimum, maximum, .. } = self.behavior {
            self.target = self.target.saturating_add_signed(delta).min(maximum).max(minimum);
        }
    }

    /// Closes each period that has ended, and sets the gate by its throughput.
    fn advance(&mut self, now: Instant) {
        while now >= self.period_end {
            let needed_tenths = 11 * self.tasks_last_period;
            self.is_gate_open = match self.gate {
                Gate::Core => self.tasks_this_period >= needed_tenths / 10,
                Gate::GoJava => 10 * self.tasks_this_period >= needed_tenths,
            };
            self.tasks_last_period = std::mem::take(&mut self.tasks_this_period);
            self.period_end += GATE_PERIOD;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the growth over the third period, at a flat rate with +1 on every task.
    fn growth(gate: Gate, tasks_per_period: u32) -> u32 {
        let start = Instant::now();
        let mut pool = Autoscaler::new(start, PollerBehavior::starting_at(1), gate);
        let targets = [0, 1, 2].map(|period| {
            (0..tasks_per_period).for_each(|_| pool.handle_task(start + GATE_PERIOD * period, Some(1)));
            pool.target()
        });
        targets[2] - targets[1]
    }

    #[test]
    fn the_gates_differ_at_low_flat_rates() {
        assert_eq!([growth(Gate::Core, 9), growth(Gate::Core, 10), growth(Gate::GoJava, 1)], [9, 0, 0]);
    }

    #[test]
    fn the_range_holds_and_a_fixed_pool_never_moves() {
        let now = Instant::now();
        for (behavior, expected) in
            [(PollerBehavior::starting_at(5), [100, 99, 1]), (PollerBehavior::Fixed(5), [5; 3])]
        {
            let mut pool = Autoscaler::new(now, behavior, Gate::Core);
            let targets = [Some(200), None, Some(-500)].map(|suggestion| {
                match suggestion {
                    Some(_) => pool.handle_task(now, suggestion),
                    None => pool.handle_timeout(),
                }
                pool.target()
            });
            assert_eq!(targets, expected);
        }
    }
}
