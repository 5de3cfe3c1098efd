//! The pool's side of the policy: does its target follow what it is sent?

use evenkeel_policy::poller::Pool;
use serde::{Deserialize, Serialize};

use crate::Moment;
use crate::ledger::Standing;

/// Ignored suggestions in a row after which a pool is handed no more of the ledger.
const DOUBTED_AFTER: i8 = 3;
/// Ignored suggestions in a row after which a pool counts as stuck.
const STUCK_AFTER: i8 = 5;
/// A burst of suggestions can outrun the report that answers it, so being stuck also takes time.
const STUCK_AFTER_MS: u32 = 1000;
/// How long a loan may go unanswered before the next.
const LOAN_PATIENCE_MS: u32 = 150;
/// The most that is lent again after a loan was ignored.
pub(crate) const RETRY_LOAN: i32 = 2;
/// How much longer a retry waits if the hash of the time picks no task for it.
const UNPICKED_DELAY_MS: u32 = 500;
/// A stuck pool is asked to grow ever more rarely, down to this.
const MAX_PROBE_INTERVAL_MS: u32 = 10_000;

/// One task in this many may carry the retry of a loan.
const LOAN_RETRY_ODDS: u32 = 2;
/// One task in this many may carry a probe of a stuck pool.
const PROBE_ODDS: u32 = 8;
/// A stuck pool is probed at this fraction of the time for which it has been stuck.
const PROBE_INTERVAL_DIVISOR: u32 = 16;

/// What has been sent to a pool since its reported target last moved.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Response {
    reported_target: u32,
    /// How many suggestions in a row went the same way. It is negative if they said to shrink.
    unanswered: i8,
    /// When the first of those suggestions was sent.
    first_sent: Moment,
    last_sent: Moment,
    /// The newest loan, not yet seen in a report.
    loan: i8,
    /// Whether a report has come in since the last suggestion.
    #[serde(skip)]
    has_reported: bool,
}

impl Response {
    /// Takes in the pool's newest report, and returns how much of its loan it has taken.
    pub(crate) fn observe(&mut self, pool: &Pool) -> i32 {
        let mut taken = 0;
        if pool.reported_target != self.reported_target {
            let growth = pool.reported_target.saturating_sub(self.reported_target);
            taken = i32::from(self.loan).min(growth.try_into().unwrap_or(i32::MAX));
            *self = Self { reported_target: pool.reported_target, ..Self::default() };
        }
        self.has_reported = pool.sent_since_report == 0;
        taken
    }

    /// Counts a delta as unanswered until the pool's reported target moves.
    pub(crate) fn record_sent(&mut self, delta: i32, now: Moment) {
        let direction = delta.signum() as i8;
        if direction == 0 {
            return;
        }
        if direction != self.unanswered.signum() {
            self.unanswered = 0;
            self.first_sent = now;
        }
        self.unanswered = self.unanswered.saturating_add(direction);
        self.last_sent = now;
    }

    /// Takes up as much of a loan as the pool's record allows, and returns that.
    pub(crate) fn borrow(&mut self, offered: i32, now: Moment) -> i32 {
        let may_retry = self.has_reported && self.is_retry_due(LOAN_PATIENCE_MS, LOAN_RETRY_ODDS, now);
        let pollers = if self.loan == 0 {
            offered
        } else if may_retry {
            // An ignored loan still counts against the host's bound on departures, so a retry is small.
            offered.min(RETRY_LOAN)
        } else {
            0
        };
        if pollers > 0 {
            self.loan = pollers as i8;
        }
        pollers
    }

    pub(crate) fn is_doubted(&self) -> bool {
        self.unanswered >= DOUBTED_AFTER
    }

    /// Whether the pool ignores what would bring it to its share.
    pub(crate) fn is_stuck(&self, standing: &Standing, now: Moment) -> bool {
        let cannot_grow = standing.is_below() && self.unanswered >= STUCK_AFTER;
        // A pool that was told to shrink opens no poll, so only a fresh report shows that it has not.
        let cannot_shrink = standing.is_above() && self.unanswered <= -STUCK_AFTER && self.has_reported;
        (cannot_grow || cannot_shrink) && now.millis_since(self.first_sent) >= STUCK_AFTER_MS
    }

    pub(crate) fn is_probe_due(&self, now: Moment) -> bool {
        let stuck_for = now.millis_since(self.first_sent);
        let interval_ms = (stuck_for / PROBE_INTERVAL_DIVISOR).min(MAX_PROBE_INTERVAL_MS);
        self.is_retry_due(interval_ms, PROBE_ODDS, now)
    }

    /// A pool's tasks come in runs, and under a steady load its gate can be shut at the start of each.
    /// So a retry goes with one task in `odds`, picked by a hash of the time, unless tasks are rare.
    fn is_retry_due(&self, interval_ms: u32, odds: u32, now: Moment) -> bool {
        let hash = now.0.wrapping_mul(0x9e37_79b9);
        let is_picked = hash <= u32::MAX / odds;
        let delay_ms = if is_picked { 0 } else { UNPICKED_DELAY_MS };
        now.millis_since(self.last_sent) >= interval_ms + delay_ms
    }
}
