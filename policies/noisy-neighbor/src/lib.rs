//! Lists the namespaces whose flood makes other tenants wait, and releases them once it has drained.
//!
//! A namespace is listed when its backlog is large, old, and several times that of the other tenants.
//! At most half of the tenants, rounded up, can be outsized, so an evenly loaded shard lists nobody.
//! Listing takes one tick and release several calm ones, so the list does not flap.

mod settings;

use std::cmp::Reverse;
use std::time::Duration;

use evenkeel_policy::throttle::{Namespace, Observation, Policy};
use serde::{Deserialize, Serialize};

pub use settings::Settings;

/// A lag beyond this is a queue at the source. Less could be distance, or skew between two clocks.
const SOURCE_QUEUE_LAG: Duration = Duration::from_secs(5);
/// A flood has drained when this fraction of `min_backlog` is left.
const DRAINED_DIVISOR: u64 = 4;
/// A namespace listed again this soon after its release must then stay calm for as long.
const RELAPSE_WINDOW: Duration = Duration::from_secs(60);

/// The `noisy-neighbor` throttle policy.
#[derive(Clone, Debug)]
pub struct NoisyNeighbor {
    settings: Settings,
}

/// What [`NoisyNeighbor`] remembers about a namespace.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct History {
    /// When the listed namespace's flood was first seen to have drained.
    calm_since: Option<Duration>,
    /// When it was last taken off the list.
    released_at: Option<Duration>,
    /// Whether it was listed again soon after that.
    relapsed: bool,
}

impl Policy for NoisyNeighbor {
    const NAME: &str = "noisy-neighbor";
    const MEMORY_LAYOUT: &str = "noisy-neighbor/1";
    type Settings = Settings;
    type StreamMemory = ();
    type NamespaceMemory = History;

    fn new(settings: Settings) -> Result<Self, String> {
        settings.check()?;
        Ok(Self { settings })
    }

    fn decide(&self, seen: &Observation, _: &mut (), histories: &mut [History]) -> Vec<String> {
        let mut tenants = self.tenants(seen, histories);
        if tenants.len() < 2 {
            return Vec::new();
        }
        tenants.sort_by_key(|tenant| Reverse(tenant.backlog));

        let outsized = self.count_outsized(&tenants);
        let mut listed = Vec::new();
        for (rank, mut tenant) in tenants.into_iter().enumerate() {
            let is_flooding = if tenant.namespace.listed {
                self.stays_listed(&mut tenant, seen.now)
            } else {
                rank < outsized && self.gets_listed(&mut tenant, seen.now)
            };
            if is_flooding && !tenant.namespace.matches_any(&self.settings.never) {
                listed.push(tenant.namespace);
            }
        }

        // The sort is stable, so each of the two groups stays worst first.
        listed.sort_by_cached_key(|namespace| !namespace.matches_any(&self.settings.first));
        listed.into_iter().map(|namespace| namespace.id.clone()).collect()
    }
}

/// A namespace that has tasks waiting, or has sent some lately.
struct Tenant<'a> {
    namespace: &'a Namespace,
    history: &'a mut History,
    /// The tasks that wait here and at the source.
    backlog: u64,
}

impl NoisyNeighbor {
    fn tenants<'a>(&self, seen: &'a Observation, histories: &'a mut [History]) -> Vec<Tenant<'a>> {
        // The source's queue counts for all tenants or for none. Otherwise, in an even overload, the first
        // tenant to cross the line would stand out.
        let is_source_behind = seen.namespaces.iter().any(is_queued_at_source);

        let mut tenants = Vec::new();
        for (namespace, history) in seen.namespaces.iter().zip(histories) {
            let is_tenant = namespace.pending > 0 || namespace.idle < self.settings.tenant_window;
            if !is_tenant {
                continue;
            }
            let at_source = if is_source_behind { tasks_at_source(namespace, seen.interval) } else { 0 };
            tenants.push(Tenant { namespace, history, backlog: u64::from(namespace.pending) + at_source });
        }
        tenants
    }

    /// How many of the leading tenants stand out from all that follow them.
    fn count_outsized(&self, worst_first: &[Tenant<'_>]) -> usize {
        let mut rest: u64 = worst_first.iter().map(|tenant| tenant.backlog).sum();
        let mut outsized = 0;
        for (rank, tenant) in worst_first.iter().enumerate().take(worst_first.len().div_ceil(2)) {
            rest -= tenant.backlog;
            let mean_of_rest = rest as f64 / (worst_first.len() - rank - 1) as f64;
            // A majority stands out only from tenants that are waiting too.
            let may_stand_out = rank < worst_first.len() / 2 || rest > 0;
            let is_large = tenant.backlog >= self.settings.min_backlog.into();
            let stands_out = tenant.backlog as f64 >= self.settings.outsized_ratio * mean_of_rest;
            if may_stand_out && is_large && stands_out {
                outsized = rank + 1;
            }
        }
        outsized
    }

    /// Decides whether an outsized tenant goes on the list, and notes that in its history.
    fn gets_listed(&self, tenant: &mut Tenant<'_>, now: Duration) -> bool {
        let Tenant { namespace, history, .. } = tenant;
        // A large burst that clears at once has kept nobody waiting.
        let is_in_the_way =
            namespace.oldest_pending_age >= self.settings.min_wait || is_queued_at_source(namespace);
        if is_in_the_way {
            history.relapsed = history.released_at.is_some_and(|at| now.saturating_sub(at) < RELAPSE_WINDOW);
            history.calm_since = None;
        }
        is_in_the_way
    }

    /// Decides whether a listed tenant stays on the list, and notes that in its history.
    fn stays_listed(&self, tenant: &mut Tenant<'_>, now: Duration) -> bool {
        let Tenant { namespace, history, backlog } = tenant;
        // A throttled namespace sends little. Only its lag shows what is left at the source.
        let is_starved = namespace.isolated && is_queued_at_source(namespace);
        let backlog = if is_queued_at_source(namespace) { *backlog } else { namespace.pending.into() };
        if is_starved || backlog > u64::from(self.settings.min_backlog) / DRAINED_DIVISOR {
            history.calm_since = None;
            return true;
        }

        let calm_since = *history.calm_since.get_or_insert(now);
        let calm_for = now.saturating_sub(calm_since);
        let stays = calm_for < self.settings.release_after || (history.relapsed && calm_for < RELAPSE_WINDOW);
        if !stays {
            history.released_at = Some(now);
        }
        stays
    }
}

fn is_queued_at_source(namespace: &Namespace) -> bool {
    namespace.lag >= SOURCE_QUEUE_LAG
}

/// Estimates the tasks queued at the source, as the arrival rate times the lag.
fn tasks_at_source(namespace: &Namespace, interval: Duration) -> u64 {
    let waited_there = namespace.lag.saturating_sub(namespace.oldest_pending_age);
    let tasks = u128::from(namespace.arrivals) * waited_there.as_millis() / interval.as_millis().max(1);
    tasks.min(u32::MAX.into()) as u64
}

evenkeel_policy::export_throttle!(NoisyNeighbor);
