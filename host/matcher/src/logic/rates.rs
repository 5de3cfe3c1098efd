//! Adds and dispatches over the last half minute.

use std::time::{Duration, Instant};

pub(super) const WINDOW: Duration = Duration::from_secs(30);
const BUCKET_SECONDS: u64 = 5;
/// The window, and the bucket being filled.
const BUCKETS: usize = (WINDOW.as_secs() / BUCKET_SECONDS) as usize + 1;

pub(super) struct Rates {
    created: Instant,
    buckets: [Bucket; BUCKETS],
}

#[derive(Clone, Copy, Default)]
struct Bucket {
    number: u64,
    added: u32,
    dispatched: u32,
}

impl Rates {
    pub(super) fn new(now: Instant) -> Self {
        Self { created: now, buckets: Default::default() }
    }

    pub(super) fn handle_add(&mut self, now: Instant) {
        self.bucket(now).added += 1;
    }

    pub(super) fn handle_dispatch(&mut self, now: Instant) {
        self.bucket(now).dispatched += 1;
    }

    /// Added, and dispatched.
    pub(super) fn counts(&self, now: Instant) -> (f64, f64) {
        let newest = self.number(now);
        let recent = self.buckets.iter().filter(|bucket| bucket.number + BUCKETS as u64 > newest);
        recent.fold((0.0, 0.0), |sum, bucket| {
            (sum.0 + f64::from(bucket.added), sum.1 + f64::from(bucket.dispatched))
        })
    }

    /// The same, for each second.
    pub(super) fn per_second(&self, now: Instant) -> (f64, f64) {
        let age = now.duration_since(self.created).as_secs_f64();
        let seconds = age.min(WINDOW.as_secs_f64() + age % BUCKET_SECONDS as f64).max(1.0);
        let (added, dispatched) = self.counts(now);
        (added / seconds, dispatched / seconds)
    }

    fn number(&self, now: Instant) -> u64 {
        now.duration_since(self.created).as_secs() / BUCKET_SECONDS
    }

    fn bucket(&mut self, now: Instant) -> &mut Bucket {
        let number = self.number(now);
        let bucket = &mut self.buckets[number as usize % BUCKETS];
        if bucket.number != number {
            *bucket = Bucket { number, ..Bucket::default() };
        }
        bucket
    }
}
