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
use response::Response;
pub use settings::{Settings, WeightRule};

/// A loan opens polls at once, while a shrinking pool's stay until they are answered. Past this wait, large loans
/// would take it over the second at which the server tells every pool to shrink.
const LONG_POLL_WAIT: Duration = Duration::from_millis(400);

/// Polls that were already on their way hide a move for a round trip. Moving again by then would overshoot.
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
    response: Response,
    /// When it was last given or told to give up pollers, if that was recent.
    last_moved: Option<Moment>,
    /// The configured weight, so that the identity is fetched once and not for every task.
    weight: f32,
    /// Which rules gave that weight. Memory outlives a change of settings.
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
        ledger.book_loan(pool.response.observe(&seen.pool));

        let weight = self.configured_weight(seen, pool);
        let Some(standing) = Standing::of(seen, weight) else {
            if seen.fleet.size < 2 {
                *ledger = Ledger::default();
            }
            return Decision::forward().with_weight(weight);
        };

        let out_of_slots =
            standing.is_far_below() && seen.details().slots.is_some_and(|slots| seen.pool.target() >= slots);
        let (delta, weight) = if out_of_slots {
            (seen.proposed, 0.0)
        } else if pool.response.is_stuck(&standing, now) {
            // The SDKs' scale-up gate can look like a cap for a while, so try again now and then.
            let probe = seen.proposed == 0 && !self.settings.withhold_only && pool.response.is_probe_due(now);
            (if probe && standing.is_below() { response::RETRY_LOAN } else { seen.proposed }, 0.0)
        } else if self.settings.withhold_only {
            (if standing.is_worsened_by(seen.proposed) { 0 } else { seen.proposed }, weight)
        } else if pool.last_moved.is_some_and(|at| now.millis_since(at) < REST_MS) {
            (ledger.withhold(seen.proposed, &standing), weight)
        } else {
            let kept = ledger.withhold(seen.proposed, &standing);
            let moved = ledger.settle(kept, &standing, now, pool.response.is_doubted());
            let mut offered = ledger.loan(&standing, moved, now);
            if offered > 1 && seen.details().poll_wait > LONG_POLL_WAIT {
                offered = 1;
            }
            let loan = pool.response.borrow(offered, now);
            pool.last_moved = (moved != kept || loan != 0).then_some(now);
            (moved.saturating_add(loan), weight)
        };
        pool.response.sent(delta, now);

        match delta {
            _ if delta == seen.proposed => Decision::forward(),
            0 => Decision::withhold(),
            _ => Decision::replace(delta),
        }
        .with_weight(weight)
    }
}

impl FairShare {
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

/// Milliseconds on a clock that wraps after 49 days: half the memory of a full timestamp.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Moment(#[serde(with = "evenkeel_policy::fixed")] u32);

impl Moment {
    fn millis_since(self, earlier: Self) -> u32 {
        self.0.wrapping_sub(earlier.0)
    }
}

evenkeel_policy::export_poller!(FairShare);
