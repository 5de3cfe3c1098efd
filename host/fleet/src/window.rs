//! What happened in about the last minute.

use std::time::Duration;

const BUCKET_SECONDS: u64 = 10;
/// The buckets make a window of a minute.
const BUCKETS: usize = 6;

/// A ring of buckets. Times are counted from the fleet's creation.
#[derive(Default)]
pub(crate) struct Window<T> {
    buckets: [T; BUCKETS],
    /// The latest time that the window has been told.
    uptime: Duration,
}

impl<T: Default> Window<T> {
    /// Empties the buckets that have left the window.
    pub(crate) fn advance(&mut self, uptime: Duration) {
        let previous = self.newest_number();
        self.uptime = self.uptime.max(uptime);
        for expired in (previous + 1..=self.newest_number()).take(BUCKETS) {
            self.buckets[expired as usize % BUCKETS] = T::default();
        }
    }

    pub(crate) fn newest(&mut self) -> &mut T {
        &mut self.buckets[self.newest_number() as usize % BUCKETS]
    }

    pub(crate) fn buckets(&self) -> impl Iterator<Item = &T> {
        self.buckets.iter()
    }

    /// The time that the buckets cover, which is from 50 to 60 seconds once the fleet is that old.
    pub(crate) fn length(&self) -> Duration {
        let oldest_number = self.newest_number().saturating_sub(BUCKETS as u64 - 1);
        self.uptime - Duration::from_secs(oldest_number * BUCKET_SECONDS)
    }

    fn newest_number(&self) -> u64 {
        self.uptime.as_secs() / BUCKET_SECONDS
    }
}
