//! Adds and dispatches over the last half minute.

use std::time::{Duration, Instant};

pub(super) const WINDOW: Duration = Duration::from_secs(30);
const BUCKET_SECONDS: u64 = 5;
/// The buckets cover the window, with one more that is being filled.
const BUCKETS: usize = (WINDOW.as_secs() / BUCKET_SECONDS) as usize + 1;

pub(super) struct Rates {
    created: Instant,
    buckets: [TimeBucket; BUCKETS],
}

#[derive(Clone, Copy, Default)]
struct TimeBucket {
    /// The bucket's number, counted from the queue's creation.
    number: u64,
    added: u32,
    dispatched: u32,
}

/// How many tasks came in and went out.
#[derive(Clone, Copy, Default)]
pub(super) struct Traffic {
    pub(super) added: f64,
    pub(super) dispatched: f64,
}

impl Rates {
    pub(super) fn new(now: Instant) -> Self {
        Self { created: now, buckets: Default::default() }
    }

    pub(super) fn handle_add(&mut self, now: Instant) {
        self.current_bucket(now).added += 1;
    }

    pub(super) fn handle_dispatch(&mut self, now: Instant) {
        self.current_bucket(now).dispatched += 1;
    }

    /// Returns all the traffic in the window.
    pub(super) fn counts(&self, now: Instant) -> Traffic {
        let newest = self.bucket_number(now);
        let recent = self.buckets.iter().filter(|bucket| bucket.number + BUCKETS as u64 > newest);

        let mut total = Traffic::default();
        for bucket in recent {
            total.added += f64::from(bucket.added);
            total.dispatched += f64::from(bucket.dispatched);
        }
        total
    }

    /// Returns the traffic of an average second in the window.
    pub(super) fn per_second(&self, now: Instant) -> Traffic {
        let age = now.duration_since(self.created).as_secs_f64();
        let covered = WINDOW.as_secs_f64() + age % BUCKET_SECONDS as f64;
        let seconds = age.min(covered).max(1.0);

        let total = self.counts(now);
        Traffic { added: total.added / seconds, dispatched: total.dispatched / seconds }
    }

    fn bucket_number(&self, now: Instant) -> u64 {
        now.duration_since(self.created).as_secs() / BUCKET_SECONDS
    }

    fn current_bucket(&mut self, now: Instant) -> &mut TimeBucket {
        let number = self.bucket_number(now);
        let bucket = &mut self.buckets[number as usize % BUCKETS];
        if bucket.number != number {
            *bucket = TimeBucket { number, ..TimeBucket::default() };
        }
        bucket
    }
}
