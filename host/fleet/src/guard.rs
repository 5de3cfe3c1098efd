//! Stops a policy that never faults from steering a fleet into the ground.

use std::time::Duration;

const BUCKET_LENGTH: Duration = Duration::from_secs(10);
/// The buckets make a window of a minute.
const BUCKETS: usize = 6;
/// Within the window, a fleet may fall short of the server's suggestions by this fraction of its total.
const SHORTFALL_DIVISOR: u64 = 2;
/// It may exceed them by this many times as much: SDKs ignore many a +1, and spare pollers stall nothing.
const EXCESS_FACTOR: i64 = 8;
/// A small fleet still needs room to level itself.
const MIN_SHORTFALL: u64 = 10;

/// A fleet's net departure from the server's suggestions, over a sliding window.
#[derive(Default)]
pub(crate) struct DepartureGuard {
    /// The net departure in each part of the window, as a ring.
    buckets: [i64; BUCKETS],
    /// The number of the newest bucket, counted from the fleet's creation.
    newest_bucket: u64,
}

impl DepartureGuard {
    /// Empties the buckets that have left the window.
    fn advance_window(&mut self, uptime: Duration) {
        let current = (uptime.as_secs() / BUCKET_LENGTH.as_secs()).max(self.newest_bucket);
        for expired in (self.newest_bucket + 1..=current).take(BUCKETS) {
            self.buckets[expired as usize % BUCKETS] = 0;
        }
        self.newest_bucket = current;
    }

    /// Books a departure if it stays within the bound, or leads back towards the server's wishes.
    pub(crate) fn admit(&mut self, uptime: Duration, departure: i64, total_target: u64) -> bool {
        self.advance_window(uptime);

        let net: i64 = self.buckets.iter().sum();
        let max_shortfall = (total_target / SHORTFALL_DIVISOR).max(MIN_SHORTFALL) as i64;
        let max_excess = max_shortfall * EXCESS_FACTOR;
        let allowed = net.min(-max_shortfall)..=net.max(max_excess);

        let is_admitted = allowed.contains(&(net + departure));
        if is_admitted {
            self.buckets[self.newest_bucket as usize % BUCKETS] += departure;
        }
        is_admitted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bounds_the_net_departure_until_the_window_moves_on() {
        let mut guard = DepartureGuard::default();
        let mut admitted = |seconds, departure, total| {
            (0..100).filter(|_| guard.admit(Duration::from_secs(seconds), departure, total)).count()
        };
        assert_eq!(admitted(0, -1, 40), 20);
        assert_eq!(admitted(59, -1, 40), 0);
        assert_eq!(admitted(60, -1, 4), 10);
        assert_eq!(admitted(61, 1, 4), 90, "back to zero, then to the bound on the other side");
        assert_eq!(admitted(100_000, 1, 4), 80);
    }
}
