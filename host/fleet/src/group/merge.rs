//! Adds up what the members show of their fleets, tenants and drains.

use std::collections::BTreeMap;

use crate::admission::TenantSnapshot;
use crate::dispatch::DrainStatus;
use crate::{Counts, FleetLoad, FleetSnapshot, Load, PoolSnapshot, Wait};

/// Returns each fleet once, with each worker once, in order of name.
pub fn merge_fleets(fleets: impl IntoIterator<Item = FleetSnapshot>) -> Vec<FleetSnapshot> {
    let mut fleets = merge_by(fleets, |fleet| fleet.id.clone(), add_fleet);
    for fleet in &mut fleets {
        let pools = std::mem::take(&mut fleet.pools);
        fleet.pools = merge_by(pools, |pool| (pool.identity.clone(), pool.instance_key.clone()), add_pool);
        fleet.workers = fleet.pools.iter().filter(|pool| !pool.silent).count() as u32;
    }
    fleets
}

/// Returns each tenant once, those with the most calls lately first.
pub fn merge_tenants(tenants: impl IntoIterator<Item = TenantSnapshot>) -> Vec<TenantSnapshot> {
    let mut tenants = merge_by(tenants, |tenant| tenant.tenant.clone(), add_tenant);
    TenantSnapshot::rank(&mut tenants);
    tenants
}

/// Adds another member's progress to each drain. A drain that it does not have yet is not done.
pub fn merge_drains(drains: &mut [DrainStatus], of_other: &[DrainStatus]) {
    let of_other = BTreeMap::from_iter(of_other.iter().map(|drain| (&drain.identity, drain)));
    for drain in drains {
        let other = of_other.get(&drain.identity);
        drain.done &= other.is_some_and(|other| other.done);
        if let Some(other) = other {
            // The same worker may be known to both.
            drain.workers = drain.workers.max(other.workers);
            drain.upstream_polls = drain.upstream_polls.saturating_add(other.upstream_polls);
            drain.in_flight = drain.in_flight.saturating_add(other.in_flight);
        }
    }
}

fn merge_by<T, K: Ord>(
    items: impl IntoIterator<Item = T>,
    key_of: impl Fn(&T) -> K,
    add: fn(&mut T, T),
) -> Vec<T> {
    let mut merged = BTreeMap::<K, T>::new();
    for item in items {
        let key = key_of(&item);
        match merged.get_mut(&key) {
            Some(known) => add(known, item),
            None => drop(merged.insert(key, item)),
        }
    }
    merged.into_values().collect()
}

/// Adds these counts of one value to those of another. They come from the store, and so must not overflow.
macro_rules! add_counts {
    ($sum:expr, $other:expr, $($count:ident),+) => {
        $($sum.$count = $sum.$count.saturating_add($other.$count);)+
    };
}

fn add_fleet(sum: &mut FleetSnapshot, other: FleetSnapshot) {
    let weights = [sum.tasks_per_second, other.tasks_per_second];
    sum.wait = combine(sum.wait, other.wait, |one, other| Wait {
        mean_ms: weighted_mean([one.mean_ms, other.mean_ms], weights),
        max_ms: one.max_ms.max(other.max_ms),
    });
    sum.load = combine(sum.load, other.load, |mut sum: FleetLoad, other| {
        add_counts!(sum, other, in_flight, held_polls, guard_overrides);
        FleetLoad { limit: sum.limit.or(other.limit), ..sum }
    });
    sum.tasks_per_second += other.tasks_per_second;
    add_suggestions(&mut sum.counts, other.counts);
    add_counts!(sum, other, guard_overrides, recent_guard_overrides, open_polls);
    sum.pools.extend(other.pools);
}

fn add_pool(sum: &mut PoolSnapshot, mut other: PoolSnapshot) {
    // The member that has heard from the pool lately knows its target best.
    if sum.silent && !other.silent {
        std::mem::swap(sum, &mut other);
    }
    add_suggestions(&mut sum.counts, other.counts);
    add_counts!(sum, other, open_polls);
    sum.load = combine(sum.load, other.load, add_load);
}

fn add_load(mut sum: Load, other: Load) -> Load {
    let weights = [sum.completed as f64, other.completed as f64];
    sum.mean_task_ms =
        combine(sum.mean_task_ms, other.mean_task_ms, |one, other| weighted_mean([one, other], weights));
    sum.limit = combine(sum.limit, other.limit, u32::min);
    sum.recent_failures = sum.recent_failures.max(other.recent_failures);
    sum.completed_seconds += other.completed_seconds;
    add_counts!(sum, other, in_flight, held_polls, upstream_polls, completed, failed, timed_out, cancelled);
    sum
}

fn add_suggestions(sum: &mut Counts, other: Counts) {
    add_counts!(sum, other, tasks, forwarded, withheld, replaced);
}

fn add_tenant(sum: &mut TenantSnapshot, other: TenantSnapshot) {
    let weights = [sum.tasks as f64, other.tasks as f64];
    sum.wait_ms = combine(sum.wait_ms, other.wait_ms, |one, other| weighted_mean([one, other], weights));
    sum.rate = sum.rate.or(other.rate);
    sum.calls_per_second += other.calls_per_second;
    sum.refused_per_second += other.refused_per_second;
    sum.wait_seconds += other.wait_seconds;
    add_counts!(sum, other, calls, refused, demoted, tasks);
}

fn combine<T>(one: Option<T>, other: Option<T>, both: impl FnMut(T, T) -> T) -> Option<T> {
    one.into_iter().chain(other).reduce(both)
}

fn weighted_mean(values: [f64; 2], weights: [f64; 2]) -> f64 {
    let total = weights[0] + weights[1];
    if total > 0.0 { (values[0] * weights[0] + values[1] * weights[1]) / total } else { values[0] }
}
