//! Temporal's rule for suggesting one poller more or fewer.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use evenkeel_policy::poller::Backlog;

use super::rates::{Rates, WINDOW};

/// A poll that waited this long for a fresh task was one too many.
const IDLE_WAIT: Duration = Duration::from_secs(1);
/// A backlog older than this needs more pollers.
const STALE_BACKLOG: Duration = Duration::from_millis(200);
/// A queue that takes in this many times the tasks that it hands out needs more pollers.
const ADD_TO_DISPATCH_RATIO: f64 = 1.2;
const DECISIONS_PER_SECOND_PER_IDENTITY: f64 = 10.0;
const MAX_IDENTITIES: usize = 1000;
const IDENTITY_TTL: Duration = Duration::from_secs(300);

pub(super) struct SuggestionRule {
    /// The newest poll of each identity.
    identities: HashMap<String, LastPoll>,
    /// The tokens missing from the bucket that limits how often more pollers are suggested.
    tokens_spent: f64,
    refilled_at: Instant,
    rates: Rates,
    rate_limited_at: Option<Instant>,
}

pub(super) struct LastPoll {
    pub(super) at: Instant,
    /// The rate limit that the poll asked for.
    pub(super) rate_limit: Option<f64>,
}

impl SuggestionRule {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            identities: HashMap::new(),
            tokens_spent: 0.0,
            refilled_at: now,
            rates: Rates::new(now),
            rate_limited_at: None,
        }
    }

    pub(super) fn handle_poll(&mut self, now: Instant, identity: &str, rate_limit: Option<f64>) {
        let poll = LastPoll { at: now, rate_limit };
        if let Some(seen) = self.identities.get_mut(identity) {
            *seen = poll;
        } else if self.identities.len() < MAX_IDENTITIES {
            self.identities.insert(identity.to_owned(), poll);
        }
    }

    pub(super) fn handle_add(&mut self, now: Instant) {
        self.rates.handle_add(now);
    }

    pub(super) fn handle_rate_limited(&mut self, now: Instant) {
        self.rate_limited_at = Some(now);
    }

    pub(super) fn handle_tick(&mut self, now: Instant) {
        self.identities.retain(|_, poll| now.duration_since(poll.at) < IDENTITY_TTL);
    }

    pub(super) fn identities(&self) -> impl Iterator<Item = (&String, &LastPoll)> {
        self.identities.iter()
    }

    /// Whether a rate limit has lately held a task back. More pollers would not help such a queue.
    pub(super) fn is_rate_limited(&self, now: Instant) -> bool {
        self.rate_limited_at.is_some_and(|at| now.duration_since(at) < WINDOW)
    }

    /// Returns the suggestion for a task going out: +1, -1, or 0 for none. `backlog` is what it leaves
    /// behind.
    pub(super) fn handle_dispatch(
        &mut self,
        now: Instant,
        poll_wait: Duration,
        was_stored: bool,
        backlog: Backlog,
    ) -> i32 {
        self.rates.handle_dispatch(now);
        if poll_wait >= IDLE_WAIT && !was_stored {
            return -1;
        }

        let traffic = self.rates.counts(now);
        let needs_more =
            backlog.age > STALE_BACKLOG || traffic.added > ADD_TO_DISPATCH_RATIO * traffic.dispatched;
        // As in Temporal, the token is spent even if nothing is suggested.
        let has_token = self.take_token(now);
        if has_token && needs_more && !self.is_rate_limited(now) { 1 } else { 0 }
    }

    fn take_token(&mut self, now: Instant) -> bool {
        let per_second = DECISIONS_PER_SECOND_PER_IDENTITY * self.identities.len().max(1) as f64;
        let refill = now.duration_since(self.refilled_at).as_secs_f64() * per_second;
        self.tokens_spent = (self.tokens_spent.min(per_second) - refill).max(0.0);
        self.refilled_at = now;

        let has_token = self.tokens_spent + 1.0 <= per_second;
        if has_token {
            self.tokens_spent += 1.0;
        }
        has_token
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STALE: Backlog = Backlog { size: 1, age: Duration::from_millis(201) };

    #[test]
    fn the_first_row_that_fits_wins() {
        // A row has the poll's wait in ms, whether the task was stored, the backlog's age in ms, the adds
        // before ten dispatches, and the suggestion.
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

        (0..1500).for_each(|identity| rule.handle_poll(start, &identity.to_string(), None));
        assert_eq!(burst(&mut rule, start + Duration::from_secs(2)), 10_000);
        rule.handle_tick(start + IDENTITY_TTL);
        assert_eq!(burst(&mut rule, start + IDENTITY_TTL), 10);
    }

    #[test]
    fn a_queue_that_a_rate_limit_holds_back_asks_for_no_more_pollers() {
        let start = Instant::now();
        let mut rule = SuggestionRule::new(start);
        rule.handle_rate_limited(start);
        assert_eq!([29, 30].map(|seconds| burst(&mut rule, start + Duration::from_secs(seconds))), [0, 10]);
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
