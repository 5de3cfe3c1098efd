//! Whom a candidate of the admission hook refuses, beside the active version.
//!
//! A limit refuses nothing until a bucket is empty. So each of the two versions has buckets here, which its answers to
//! the same calls fill and empty.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use evenkeel_policy::admission::{Admitted, Decision, Observation, OverLimit};
use evenkeel_policy::hook::buckets::Buckets;

use crate::{RefusalCounts, RefusalStatus, TenantRefusals};

/// Further tenants count only in the totals, and only with outright refusals.
const MAX_TENANTS: usize = 2000;
const MAX_TENANTS_NAMED: usize = 100;
/// The share of its calls that a canary may refuse beyond the active version's, unless its guards say otherwise.
const DEFAULT_MAX_REFUSALS: f64 = 0.5;
/// The guard looks at a period that is at least this long, and has at least this many calls.
const PERIOD: Duration = Duration::from_secs(10);
const MIN_CALLS: u64 = 20;

#[derive(Default)]
pub(crate) struct Refusals {
    total: RefusalCounts,
    period: RefusalCounts,
    period_start: Option<Instant>,
    tenants: HashMap<String, RefusalCounts>,
    /// The tenants that a canary does not rule.
    other_tenants: HashSet<String>,
    active_buckets: TenantBuckets,
    candidate_buckets: TenantBuckets,
}

#[derive(Default)]
struct TenantBuckets(HashMap<String, Buckets>);

impl TenantBuckets {
    fn refuses(&mut self, now: Instant, seen: &Observation, decision: &Decision) -> bool {
        match decision {
            Decision::Refuse(_) => true,
            Decision::Admit(Admitted { tenant, limit: Some(limit), over_limit, .. }) => {
                let buckets = bounded_entry(&mut self.0, tenant);
                let is_over = buckets.is_some_and(|buckets| !buckets.try_take(now, seen.kind, *limit));
                is_over && !matches!(over_limit, OverLimit::Demote(_))
            }
            _ => false,
        }
    }
}

fn bounded_entry<'a, T: Default>(map: &'a mut HashMap<String, T>, tenant: &str) -> Option<&'a mut T> {
    if map.len() < MAX_TENANTS && !map.contains_key(tenant) {
        map.insert(tenant.into(), T::default());
    }
    map.get_mut(tenant)
}

impl Refusals {
    pub(crate) fn compare(
        &mut self,
        now: Instant,
        seen: &Observation,
        active: &Decision,
        candidate: &Decision,
    ) {
        let period_start = *self.period_start.get_or_insert(now);
        if now >= period_start + PERIOD && self.period.calls >= MIN_CALLS {
            self.period = RefusalCounts::default();
            self.period_start = Some(now);
        }

        let by_active = self.active_buckets.refuses(now, seen, active);
        let by_candidate = self.candidate_buckets.refuses(now, seen, candidate);
        let tenant = bounded_entry(&mut self.tenants, candidate.tenant().unwrap_or(&seen.namespace));
        for counts in [&mut self.total, &mut self.period].into_iter().chain(tenant) {
            counts.calls += 1;
            counts.by_active += u64::from(by_active);
            counts.by_candidate += u64::from(by_candidate);
        }
    }

    pub(crate) fn note_other_tenant(&mut self, tenant: &str) {
        if self.other_tenants.len() < MAX_TENANTS && !self.other_tenants.contains(tenant) {
            self.other_tenants.insert(tenant.into());
        }
    }

    /// Says how the candidate has passed its guard, if it has.
    pub(crate) fn breach(&self, max_refusals: Option<f64>) -> Option<String> {
        let RefusalCounts { calls, by_active, by_candidate } = self.period;
        let limit = max_refusals.unwrap_or(DEFAULT_MAX_REFUSALS);
        let is_breach =
            calls >= MIN_CALLS && by_candidate.saturating_sub(by_active) as f64 > limit * calls as f64;
        is_breach.then(|| {
            format!(
                "it refused {by_candidate} of {calls} calls and the active version would have refused {by_active}, \
                 which is over the guard of {limit} on refusals"
            )
        })
    }

    pub(crate) fn tenant_counts(&self) -> (usize, usize) {
        (self.tenants.len(), self.other_tenants.len())
    }

    pub(crate) fn status(&self) -> RefusalStatus {
        let mut tenants: Vec<_> = self.tenants.iter().collect();
        tenants.sort_by_key(|&(name, counts)| (Reverse((counts.by_candidate, counts.calls)), name));
        let named = tenants.into_iter().take(MAX_TENANTS_NAMED);
        let tenants = named.map(|(name, &counts)| TenantRefusals { tenant: name.clone(), counts }).collect();
        RefusalStatus { total: self.total, tenants }
    }
}

#[cfg(test)]
mod tests {
    use evenkeel_policy::admission::{Details, Kind, Limit};

    use super::*;

    #[test]
    fn a_demoted_call_is_no_refusal() {
        let now = Instant::now();
        let seen = Observation::new(Kind::Start, "", "", Details::default());
        let limit = Some(Limit::calls(1.0, 1.0));
        let [active, candidate] = [OverLimit::Refuse, OverLimit::Demote(5)]
            .map(|over_limit| Decision::Admit(Admitted { limit, over_limit, ..Admitted::default() }));

        let mut refusals = Refusals::default();
        for _ in 0..3 {
            refusals.compare(now, &seen, &active, &candidate);
        }
        assert_eq!((refusals.total.by_active, refusals.total.by_candidate), (2, 0));
    }

    #[test]
    fn the_tenants_are_bounded_and_the_totals_count_them_all() {
        let now = Instant::now();
        let seen = Observation::new(Kind::Start, "", "", Details::default());
        let mut refusals = Refusals::default();
        for number in 0..2 * MAX_TENANTS {
            let limit = Some(Limit::calls(1.0, 1.0));
            let decision =
                Decision::Admit(Admitted { tenant: number.to_string(), limit, ..Admitted::default() });
            refusals.compare(now, &seen, &Decision::Pass, &decision);
            refusals.note_other_tenant(&number.to_string());
        }
        assert_eq!(refusals.tenant_counts(), (MAX_TENANTS, MAX_TENANTS));
        assert_eq!(refusals.candidate_buckets.0.len(), MAX_TENANTS);
        assert_eq!(refusals.status().total.calls, 2 * MAX_TENANTS as u64);
    }
}
