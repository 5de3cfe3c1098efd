//! The admission hook as a host calls it, and the bucket with which a host enforces its limits.

use std::sync::Arc;
use std::time::Instant;

use super::Native;
use crate::admission::{Decision, Limit, Observation, Policy};
use crate::settings;

/// Answers admission questions.
pub trait AdmissionHook: Send + Sync {
    /// Returns a decision that is not yet checked. `None` means that there is no answer and the call must pass.
    fn decide(&self, now: Instant, seen: &Arc<Observation>) -> Option<Decision>;

    /// Whether every call would pass, so that none needs to be read.
    fn is_idle(&self) -> bool {
        false
    }
}

impl<P: Policy> Native<P> {
    /// Builds an admission policy from settings in JSON.
    pub fn admission(settings: &str) -> Result<Self, String> {
        let settings = settings::parse(settings)?;
        P::new(settings).map(Self)
    }
}

impl<P: Policy> AdmissionHook for Native<P> {
    fn decide(&self, _: Instant, seen: &Arc<Observation>) -> Option<Decision> {
        Some(self.0.decide(seen))
    }
}

/// A token bucket that counts what is spent, so that its limit may change at any call.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Bucket {
    spent: f64,
    /// When `spent` was last brought up to date, and the rate since then.
    refill: Option<(Instant, f32)>,
}

impl Bucket {
    /// The tokens that have not come back yet.
    pub fn spent(&self, now: Instant) -> f64 {
        let Some((since, rate)) = self.refill else { return 0.0 };
        (self.spent - now.saturating_duration_since(since).as_secs_f64() * f64::from(rate)).max(0.0)
    }

    /// Whether a call fits, beside this many tokens that are promised to others.
    pub fn has_room(&mut self, now: Instant, limit: Limit, promised: f64) -> bool {
        self.charge(now, limit.rate, 0.0);
        self.spent + promised + f64::from(limit.cost) <= f64::from(limit.burst.max(limit.cost)) + 1e-9
    }

    /// Takes tokens, even ones that the bucket does not have. A negative cost gives them back.
    pub fn charge(&mut self, now: Instant, rate: f32, cost: f32) {
        self.spent = (self.spent(now) + f64::from(cost)).max(0.0);
        let latest = self.refill.map_or(now, |(since, _)| since.max(now));
        self.refill = Some((latest, rate));
    }

    /// Charges a call if it fits, and returns whether it did.
    pub fn try_take(&mut self, now: Instant, limit: Limit) -> bool {
        let has_room = self.has_room(now, limit, 0.0);
        if has_room {
            self.charge(now, limit.rate, limit.cost);
        }
        has_room
    }
}
