//! Stops a policy that never faults from steering a fleet into the ground.

use std::time::Duration;

use serde::{Deserialize, Deserializer, de};

use crate::window::Window;

/// A smaller fleet counts as one with this many pollers, as it still needs room to level itself.
const LEAST_TOTAL: u64 = 20;

/// How far a policy may take a fleet from the server's suggestions, net over the last minute.
///
/// Each limit is a multiple of the fleet's total target, which counts as at least 20. Infinity lifts it.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct GuardLimits {
    /// How many pollers fewer than the server suggested. Default 0.5.
    #[serde(deserialize_with = "multiple")]
    pub max_shortfall: f64,
    /// How many more. Default 4: SDKs ignore many a +1, and spare pollers stall nothing.
    #[serde(deserialize_with = "multiple")]
    pub max_excess: f64,
}

impl Default for GuardLimits {
    fn default() -> Self {
        Self { max_shortfall: 0.5, max_excess: 4.0 }
    }
}

fn multiple<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    let value = f64::deserialize(deserializer)?;
    if value >= 0.0 {
        return Ok(value);
    }
    Err(de::Error::custom(format!(
        "{value} is no multiple of a fleet's pollers; give a number from 0 up, or `inf` for no limit"
    )))
}

/// A fleet's net departure from the server's suggestions, over a sliding window.
pub(crate) struct DepartureGuard {
    limits: GuardLimits,
    departures: Window<i64>,
}

impl DepartureGuard {
    pub(crate) fn new(limits: GuardLimits) -> Self {
        Self { limits, departures: Window::default() }
    }

    /// Books a departure if it stays within the limits, or leads back towards the server's wishes.
    pub(crate) fn admit(&mut self, uptime: Duration, departure: i64, total_target: u64) -> bool {
        self.departures.advance(uptime);

        let net: i64 = self.departures.buckets().sum();
        // The cast saturates, so an infinite limit is never reached.
        let pollers = |multiple: f64| (multiple.max(0.0) * total_target.max(LEAST_TOTAL) as f64) as i64;
        let max_shortfall = pollers(self.limits.max_shortfall);
        let max_excess = pollers(self.limits.max_excess);
        let allowed = net.min(-max_shortfall)..=net.max(max_excess);

        let is_admitted = allowed.contains(&(net + departure));
        if is_admitted {
            *self.departures.newest() += departure;
        }
        is_admitted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bounds_the_net_departure_until_the_window_moves_on() {
        let mut guard = DepartureGuard::new(GuardLimits::default());
        let mut admitted = |seconds, departure, total| {
            (0..100).filter(|_| guard.admit(Duration::from_secs(seconds), departure, total)).count()
        };
        assert_eq!(admitted(0, -1, 40), 20);
        assert_eq!(admitted(59, -1, 40), 0);
        assert_eq!(admitted(60, -1, 4), 10);
        assert_eq!(admitted(61, 1, 4), 90, "back to zero, then to the bound on the other side");
        assert_eq!(admitted(100_000, 1, 4), 80);
    }

    #[test]
    fn each_limit_moves_by_itself() {
        let admitted = |limits, departure| {
            let mut guard = DepartureGuard::new(limits);
            (0..1000).filter(|_| guard.admit(Duration::ZERO, departure, 40)).count()
        };
        let may_hold_back = GuardLimits { max_shortfall: f64::INFINITY, ..GuardLimits::default() };
        assert_eq!([admitted(may_hold_back, -1), admitted(may_hold_back, 1)], [1000, 160]);

        let may_not_add = GuardLimits { max_excess: 0.0, ..GuardLimits::default() };
        assert_eq!([admitted(may_not_add, -1), admitted(may_not_add, 1)], [20, 0]);
    }
}
