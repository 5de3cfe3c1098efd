//! Temporal's rule for suggesting one poller more or fewer.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use evenkeel_policy::poller::Backlog;

/// A poll that waited this long for a fresh task was one too many.
const IDLE_WAIT: Duration = Duration::from_secs(1);
/// A backlog older than this needs more pollers.
const STALE_BACKLOG: Duration = Duration::from_millis(200);
/// So does a queue that takes in this many times the tasks that it hands out.
const ADD_TO_DISPATCH_RATIO: f64 = 1.2;
const DECISIONS_PER_SECOND_PER_IDENTITY: f64 = 10.0;
const MAX_IDENTITIES: usize = 1000;
const IDENTITY_TTL: Duration = Duration::from_secs(300);
const RATE_BUCKET: Duration = Duration::from_secs(5);
/// Thirty seconds, and the bucket being filled.
const RATE_BUCKETS: usize = 7;

pub(crate) struct SuggestionRule {
    created: Instant,
    identities: HashMap<String, Instant>,
    /// The limiter, as the tokens missing from a full bucket.
    tokens_spent: f64,
    refilled: Instant,
    buckets: [Bucket; RATE_BUCKETS],
}

#[derive(Clone, Copy, Default)]
struct Bucket {
    number: u64,
    added: u64,
    dispatched: u64,
}

impl SuggestionRule {
    pub(crate) fn new(now: Instant) -> Self {
        Self {
            created: now,
            identities: HashMap::new(),
            tokens_spent: 0.0,
            refilled: now,
            buckets: Default::default(),
        }
    }

    pub(crate) fn handle_poll(&mut self, now: Instant, identity: &str) {
        if let Some(seen) = self.identities.get_mut(identity) {
            *seen = now;
        } else if self.identities.len() < MAX_IDENTITIES {
            self.identities.insert(identity.to_owned(), now);
        }
    }

    pub(crate) fn handle_add(&mut self, now: Instant) {
        self.bucket(now).added += 1;
    }

    pub(crate) fn handle_tick(&mut self, now: Instant) {
        self.identities.retain(|_, seen| now.duration_since(*seen) < IDENTITY_TTL);
    }

    /// The suggestion for a task going out: +1, -1, or 0 for none. `backlog` is what it leaves behind.
    pub(crate) fn handle_dispatch(
        &mut self,
        now: Instant,
        poll_wait: Duration,
        was_stored: bool,
        backlog: Backlog,
    ) -> i32 {
        self.bucket(now).dispatched += 1;
        if poll_wait >= IDLE_WAIT && !was_stored {
            return -1;
        }
        // As upstream, the token is spent even if nothing is suggested.
        i32::from(self.take_token(now) && (backlog.age > STALE_BACKLOG || self.is_falling_behind(now)))
    }

    fn take_token(&mut self, now: Instant) -> bool {
        let per_second = DECISIONS_PER_SECOND_PER_IDENTITY * self.identities.len().max(1) as f64;
        let refill = now.duration_since(self.refilled).as_secs_f64() * per_second;
        (self.tokens_spent, self.refilled) = ((self.tokens_spent.min(per_second) - refill).max(0.0), now);
        let has_token = self.tokens_spent + 1.0 <= per_second;
        self.tokens_spent += f64::from(u8::from(has_token));
        has_token
    }

    fn is_falling_behind(&mut self, now: Instant) -> bool {
        let newest = self.bucket(now).number;
        let recent = self.buckets.iter().filter(|bucket| bucket.number + RATE_BUCKETS as u64 > newest);
        let (added, dispatched) =
            recent.fold((0, 0), |sum, bucket| (sum.0 + bucket.added, sum.1 + bucket.dispatched));
        added as f64 > ADD_TO_DISPATCH_RATIO * dispatched as f64
    }

    fn bucket(&mut self, now: Instant) -> &mut Bucket {
        let number = now.duration_since(self.created).as_secs() / RATE_BUCKET.as_secs();
        let bucket = &mut self.buckets[number as usize % RATE_BUCKETS];
        if bucket.number != number {
            *bucket = Bucket { number, ..Bucket::default() };
        }
        bucket
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STALE: Backlog = Backlog { size: 1, age: Duration::from_millis(201) };

    #[test]
    fn the_first_row_that_fits_wins() {
        // Poll wait in ms, from the backlog, backlog age in ms, adds before ten dispatches, suggestion.
        for (wait, was_stored, age, adds, expected) in [
            (1000, false, 201, 10, -1),
            (999, false, 0, 10, 0),
            (1000, true, 201, 10, 1),
            (0, true, 200, 10, 0),
            (0, true, 0, 12, 0),
            (0, true, 0, 13, 1),
        ] {
            let now = Instant::now();
            let mut rule = SuggestionRule::new(now);
            (0..adds).for_each(|_| rule.handle_add(now));
            let backlog = Backlog { size: 1, age: Duration::from_millis(age) };
            let tenth = (0..10)
                .map(|_| rule.handle_dispatch(now, Duration::from_millis(wait), was_stored, backlog))
                .fold(None, |_, suggestion| Some(suggestion));
            assert_eq!(tenth, Some(expected), "{:?}", (wait, was_stored, age, adds));
        }
    }

    fn burst(rule: &mut SuggestionRule, now: Instant) -> i32 {
        (0..20_000).map(|_| rule.handle_dispatch(now, Duration::ZERO, true, STALE)).sum()
    }

    #[test]
    fn each_recent_identity_earns_ten_suggestions_a_second_up_to_a_cap() {
        let start = Instant::now();
        let mut rule = SuggestionRule::new(start);
        assert_eq!(burst(&mut rule, start), 10);
        assert_eq!(burst(&mut rule, start + Duration::from_millis(500)), 5);

        (0..1500).for_each(|identity| rule.handle_poll(start, &identity.to_string()));
        assert_eq!(burst(&mut rule, start + Duration::from_secs(2)), 10_000);
        rule.handle_tick(start + IDENTITY_TTL);
        assert_eq!(burst(&mut rule, start + IDENTITY_TTL), 10);
    }

    #[test]
    fn old_adds_leave_the_window() {
        let start = Instant::now();
        let mut rule = SuggestionRule::new(start);
        (0..100).for_each(|_| rule.handle_add(start));
        let mut after = |seconds| {
            rule.handle_dispatch(
                start + Duration::from_secs(seconds),
                Duration::ZERO,
                true,
                Backlog::default(),
            )
        };
        assert_eq!([after(34), after(36)], [1, 0]);
    }
}
