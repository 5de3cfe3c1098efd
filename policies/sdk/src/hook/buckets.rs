//! How an admission policy's limits are enforced, by a host and by the test kit alike.

use std::time::Instant;

use crate::admission::{Admitted, BUCKETS, Kind, Limit, OverLimit, Refused};

/// The number of a tenant's buckets, for work and for reads together.
pub const TENANT_BUCKETS: usize = 2 * BUCKETS as usize;

/// Returns which of its tenant's buckets a call takes from. The usual ones come first, with that for work at 0.
pub fn bucket_index(kind: Kind, limit: Limit) -> usize {
    2 * usize::from(limit.bucket.min(BUCKETS - 1)) + usize::from(!kind.adds_work())
}

/// Demotes or refuses a call that its limit has no room for. A refusal's reason is whole, and names the tenant.
pub fn over_limit(kind: Kind, limit: Limit, terms: Admitted) -> Result<Admitted, Refused> {
    let tenant = terms.tenant;
    match terms.over_limit {
        OverLimit::Demote(priority) => {
            let limit = terms.limit.map(|limit| limit.with_cost(0.0));
            Ok(Admitted { tenant, limit, priority: Some(priority), ..terms })
        }
        OverLimit::RefuseWith(reason) => {
            let reason = format!("tenant \"{tenant}\" is over its rate limit: {reason}");
            Err(Refused { tenant, reason, is_final: false })
        }
        OverLimit::Refuse => {
            let Limit { rate, burst, cost, .. } = limit;
            let unit = match (cost == 1.0, kind.adds_work()) {
                (false, _) => "tokens",
                (true, true) => "calls",
                (true, false) => "reads",
            };
            let reason = format!(
                "tenant \"{tenant}\" is over its rate limit of {rate} {unit} a second, with a burst of {burst}"
            );
            Err(Refused { tenant, reason, is_final: false })
        }
    }
}

/// One tenant's buckets, for calls that are charged at once.
#[derive(Clone, Copy, Debug, Default)]
pub struct Buckets([Bucket; TENANT_BUCKETS]);

impl Buckets {
    /// Charges a call if it fits, and returns whether it did.
    pub fn try_take(&mut self, now: Instant, kind: Kind, limit: Limit) -> bool {
        let bucket = &mut self.0[bucket_index(kind, limit)];
        let has_room = bucket.has_room(now, limit, 0.0);
        if has_room {
            bucket.charge(now, limit.rate, limit.cost);
        }
        has_room
    }
}

/// A token bucket that counts what is spent, so that its limit may change at any call.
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
}
