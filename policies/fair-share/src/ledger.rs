//! The fleet's side of the policy: where a pool stands, and what may be moved to or from it.

use evenkeel_policy::poller::Observation;
use serde::{Deserialize, Serialize};

use crate::Moment;

/// The ledger holds at most this fraction of the fleet's total, so the total stays within 10 %.
const LIMIT_DIVISOR: u32 = 12;
/// The least that the ledger may hold, as a small fleet still needs room to move anything.
const MIN_LIMIT: u32 = 2;
/// The most pollers added to or taken from a pool with one task.
const MAX_STEP: i32 = 4;
/// A pool within this fraction of its share, or within one poller, is level.
const TOLERANCE: f32 = 0.04;
/// How long the sight of a large pool is trusted.
const LARGE_POOL_MS: u32 = 3000;

/// A pool's place in its fleet.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Standing {
    /// The pool's target minus its share.
    gap: f32,
    /// The pool counts as level while its gap is smaller than this.
    tolerance: f32,
    /// The most pollers that the fleet's ledger may hold, either way.
    ledger_limit: i32,
}

impl Standing {
    /// Returns where the pool stands at `weight`, even if it is outside the fleet's figures now, or `None` if
    /// it has no share or no peer.
    pub(crate) fn of(seen: &Observation, weight: f32) -> Option<Self> {
        let Observation { pool, fleet, .. } = seen;
        let is_counted = pool.weight > 0.0;
        let has_peer = fleet.size > u32::from(is_counted);
        if weight == 0.0 || !has_peer {
            return None;
        }

        let uncounted_target = if is_counted { 0 } else { pool.target() };
        let total = fleet.total_target.saturating_add(uncounted_target);
        let total_weight = fleet.total_weight - pool.weight + weight;
        let share = total as f32 * weight / total_weight;
        Some(Self {
            gap: pool.target() as f32 - share,
            tolerance: (share * TOLERANCE).max(1.0),
            ledger_limit: (total / LIMIT_DIVISOR).max(MIN_LIMIT) as i32,
        })
    }

    pub(crate) fn is_above(&self) -> bool {
        self.gap > 0.0
    }

    pub(crate) fn is_below(&self) -> bool {
        self.gap < 0.0
    }

    pub(crate) fn is_far_below(&self) -> bool {
        self.gap <= -self.tolerance
    }

    pub(crate) fn is_worsened_by(&self, delta: i32) -> bool {
        (delta > 0 && self.is_above()) || (delta < 0 && self.is_below())
    }

    /// The whole pollers between the pool and its share, within one step.
    fn step(&self) -> i32 {
        (self.gap.abs() as i32).clamp(1, MAX_STEP)
    }
}

/// What [`FairShare`](crate::FairShare) remembers about a fleet.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Ledger {
    /// The pollers that the fleet has beyond what the server asked for; negative when it is owed some.
    surplus: i32,
    /// When a pool was last left well above its share.
    large_pool_seen: Option<Moment>,
}

impl Ledger {
    /// Books pollers that a pool was lent and has taken.
    pub(crate) fn book_loan(&mut self, taken: i32) {
        self.surplus = self.surplus.saturating_add(taken);
    }

    /// Returns the suggestion, or 0 if it would push the pool further from its share and there is room to book it.
    pub(crate) fn withhold(&mut self, proposed: i32, pool: &Standing) -> i32 {
        let if_withheld = self.surplus.saturating_sub(proposed);
        let has_room = if_withheld.saturating_abs() <= pool.ledger_limit.max(self.surplus.saturating_abs());
        if !pool.is_worsened_by(proposed) || !has_room {
            return proposed;
        }
        self.surplus = if_withheld;
        0
    }

    /// Settles the ledger with this pool, on top of `delta`, and returns the sum.
    /// Nothing is handed to a pool that is doubted, where it would probably be lost.
    pub(crate) fn settle(&mut self, delta: i32, pool: &Standing, now: Moment, is_doubted: bool) -> i32 {
        let is_large = pool.gap >= pool.tolerance;
        // While a large pool is about, it pays. Otherwise a borrower would pay itself back.
        let may_pay = is_large || (!pool.is_below() && !self.has_large_pool(now));
        let may_receive = !pool.is_above() && !is_doubted;
        let moved = if self.surplus < 0 && delta >= 0 && may_receive {
            self.surplus.saturating_neg().min(pool.step())
        } else if self.surplus > 0 && delta <= 0 && may_pay {
            -self.surplus.min(pool.step())
        } else {
            0
        };
        self.surplus += moved;
        let settled = delta.saturating_add(moved);

        if is_large {
            let stays_large = pool.gap + settled as f32 >= pool.tolerance;
            self.large_pool_seen = stays_large.then_some(now);
        }
        settled
    }

    /// How many pollers to lend a pool on top of `delta`. They are booked once it has taken them.
    pub(crate) fn loan(&self, pool: &Standing, delta: i32, now: Moment) -> i32 {
        let after = Standing { gap: pool.gap + delta as f32, ..*pool };
        // One large pool among many leaves each of the others only just below its share.
        let is_needy = after.is_far_below() || (after.is_below() && self.has_large_pool(now));
        if !is_needy || delta < 0 {
            return 0;
        }

        let room = pool.ledger_limit.saturating_sub(self.surplus);
        after.step().min(room).max(0)
    }

    fn has_large_pool(&self, now: Moment) -> bool {
        self.large_pool_seen.is_some_and(|seen| now.millis_since(seen) < LARGE_POOL_MS)
    }
}
