//! Keeps the workers of a queue level, and their total where the server wants it.
//!
//! A pool's share is the fleet's total target, divided by weight. The policy moves pollers from pools
//! above their share to pools below it, and books every departure from the server's suggestions in a
//! small ledger:
//!
//! - A suggestion that would push a pool further from its share is withheld and handed to another pool.
//! - With no suggestion to move, a small pool is lent pollers. Once its reports show that it took them,
//!   a large pool is told to shrink. SDKs may ignore a +1 but never a -1, so paying first would
//!   bleed the fleet dry.
//! - When the ledger is full, suggestions pass unchanged.
//! - A pool that keeps ignoring suggestions is at its maximum or minimum. It gets weight 0 while that
//!   limit keeps it from its share, so that it holds nobody else back.

mod ledger;
mod response;
mod settings;

use std::time::Duration;

use evenkeel_policy::poller::{Decision, Observation, Policy};
use serde::{Deserialize, Serialize};

pub use ledger::Ledger;
use ledger::Standing;
use response::{RETRY_LOAN, Response};
pub use settings::{Settings, WeightRule};

/// A loan opens polls at once, while a shrinking pool's stay until they are answered. Past this wait, large loans
/// would take it over the second at which the server tells every pool to shrink.
const LONG_POLL_WAIT: Duration = Duration::from_millis(400);

/// How long a pool is left alone after a move. Polls that were already on their way hide the move for a round trip,
/// and moving again by then would overshoot.
const REST_MS: u32 = 60;

/// The `fair-share` poller policy.
#[derive(Clone, Debug)]
pub struct FairShare {
    settings: Settings,
    weights_fingerprint: u32,
}

/// What [`FairShare`] remembers about a pool.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PoolMemory {
    /// How the pool has responded to what it was sent.
    response: Response,
    /// When it was last given or told to give up pollers, if that was recent.
    last_moved: Option<Moment>,
    /// The configured weight, so that the identity is fetched once and not for every task.
    weight: f32,
    /// Identifies the rules that gave that weight, as memory outlives a change of settings.
    #[serde(with = "evenkeel_policy::fixed")]
    weights_fingerprint: u32,
}

impl Policy for FairShare {
    const NAME: &str = "fair-share";
    const MEMORY_LAYOUT: &str = "fair-share/1";
    type Settings = Settings;
    type FleetMemory = Ledger;
    type PoolMemory = PoolMemory;

    fn new(settings: Settings) -> Result<Self, String> {
        settings.check()?;
        Ok(Self { weights_fingerprint: settings.weights_fingerprint(), settings })
    }

    fn decide(&self, seen: &Observation, ledger: &mut Ledger, pool: &mut PoolMemory) -> Decision {
        let now = Moment(seen.now.as_millis() as u32);
        let taken = pool.response.observe(&seen.pool);
        ledger.book_loan(taken);

        let weight = self.configured_weight(seen, pool);
        let Some(standing) = Standing::of(seen, weight) else {
            if seen.fleet.size < 2 {
                *ledger = Ledger::default();
            }
            return Decision::forward().with_weight(weight);
        };

        let is_out_of_slots =
            standing.is_far_below() && seen.details().slots.is_some_and(|slots| seen.pool.target() >= slots);
        let is_stuck = pool.response.is_stuck(&standing, now);
        let delta = if is_out_of_slots {
            seen.proposed
        } else if is_stuck {
            self.delta_for_stuck_pool(seen.proposed, &standing, pool, now)
        } else if self.settings.withhold_only {
            if standing.is_worsened_by(seen.proposed) { 0 } else { seen.proposed }
        } else if pool.is_resting(now) {
            ledger.withhold(seen.proposed, &standing)
        } else {
            move_towards_share(seen, &standing, ledger, pool, now)
        };
        pool.response.record_sent(delta, now);

        let decision = match delta {
            _ if delta == seen.proposed => Decision::forward(),
            0 => Decision::withhold(),
            _ => Decision::replace(delta),
        };
        // A pool that cannot reach its share is left out of the fleet's figures.
        decision.with_weight(if is_out_of_slots || is_stuck { 0.0 } else { weight })
    }
}

impl FairShare {
    /// Returns the suggestion, or now and then a small loan, as the SDKs' scale-up gate can look like a cap for a while.
    fn delta_for_stuck_pool(
        &self,
        proposed: i32,
        standing: &Standing,
        pool: &PoolMemory,
        now: Moment,
    ) -> i32 {
        let may_probe = proposed == 0 && !self.settings.withhold_only && pool.response.is_probe_due(now);
        if may_probe && standing.is_below() { RETRY_LOAN } else { proposed }
    }

    /// Returns the weight that the settings give the pool, and remembers it.
    fn configured_weight(&self, seen: &Observation, pool: &mut PoolMemory) -> f32 {
        if self.settings.weights.is_empty() {
            return 1.0;
        }
        if pool.weights_fingerprint != self.weights_fingerprint {
            pool.weight = self.settings.weight_of(&seen.names().identity);
            pool.weights_fingerprint = self.weights_fingerprint;
        }
        pool.weight
    }
}

/// Withholds, settles and lends as the ledger allows, and returns the delta to send.
fn move_towards_share(
    seen: &Observation,
    standing: &Standing,
    ledger: &mut Ledger,
    pool: &mut PoolMemory,
    now: Moment,
) -> i32 {
    let kept = ledger.withhold(seen.proposed, standing);
    let settled = ledger.settle(kept, standing, now, pool.response.is_doubted());

    let mut offered = ledger.loan(standing, settled, now);
    if offered > 1 && seen.details().poll_wait > LONG_POLL_WAIT {
        offered = 1;
    }
    let loan = pool.response.borrow(offered, now);

    let has_moved = settled != kept || loan != 0;
    pool.last_moved = has_moved.then_some(now);
    settled.saturating_add(loan)
}

impl PoolMemory {
    fn is_resting(&self, now: Moment) -> bool {
        self.last_moved.is_some_and(|moved| now.millis_since(moved) < REST_MS)
    }
}

/// Milliseconds on a clock that wraps after 49 days. It takes half the memory of a full timestamp.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Moment(#[serde(with = "evenkeel_policy::fixed")] u32);

impl Moment {
    fn millis_since(self, earlier: Self) -> u32 {
        self.0.wrapping_sub(earlier.0)
    }
}

evenkeel_policy::export_poller!(FairShare);
