//! Each namespace's HIGH traffic on one stream, as the throttle policy sees it.

use std::collections::BTreeMap;
use std::mem::take;
use std::time::{Duration, Instant};

use evenkeel_policy::hook::whole_millis;
use evenkeel_policy::throttle::{MAX_NAME_BYTES, MAX_NAMESPACES, Namespace};

use super::runs::WorkId;

const FORGET_AFTER: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(crate) struct Tenants {
    by_id: BTreeMap<String, Tenant>,
}

pub(crate) struct Tenant {
    /// What the policy has chosen to remember of this namespace.
    pub(crate) memory: Vec<u8>,
    /// The unapplied tasks, in order of arrival.
    pending: BTreeMap<WorkId, Arrival>,
    last_arrival: Instant,
    last_applied_lag: Duration,
    interval: Interval,
}

#[derive(Clone, Copy)]
struct Arrival {
    at: Instant,
    /// How old the task was when it arrived.
    age: Duration,
}

impl Arrival {
    fn lag(self, now: Instant) -> Duration {
        self.age.saturating_add(now.duration_since(self.at))
    }
}

/// What has happened since the last observation.
#[derive(Default)]
struct Interval {
    arrivals: u32,
    applied: u32,
    failed: u32,
    apply_time: Duration,
}

/// Every tenant at the end of an interval, in order of id.
pub(crate) struct ObservedTenants {
    pub(crate) namespaces: Vec<Namespace>,
    /// The policy's memory of each of `namespaces`.
    pub(crate) memories: Vec<Vec<u8>>,
}

impl Tenants {
    /// Counts a task before repeats are filtered out. At the cap, the idlest tenant makes room.
    pub(crate) fn handle_arrival(&mut self, now: Instant, id: &str) {
        if !self.by_id.contains_key(id) && (1..=MAX_NAME_BYTES).contains(&id.len()) {
            self.make_room();
            self.by_id.insert(id.to_owned(), Tenant::new(now));
        }
        if let Some(tenant) = self.by_id.get_mut(id) {
            tenant.last_arrival = now;
            tenant.interval.arrivals = tenant.interval.arrivals.saturating_add(1);
        }
    }

    fn make_room(&mut self) {
        if self.by_id.len() < MAX_NAMESPACES {
            return;
        }
        let idlest = self.by_id.iter().min_by_key(|(_, tenant)| (tenant.pending.len(), tenant.last_arrival));
        if let Some(id) = idlest.map(|(id, _)| id.clone()) {
            self.by_id.remove(&id);
        }
    }

    pub(crate) fn handle_tracked(&mut self, now: Instant, id: &str, work: WorkId, age: Duration) {
        if let Some(tenant) = self.by_id.get_mut(id) {
            tenant.pending.insert(work, Arrival { at: now, age });
        }
    }

    pub(crate) fn handle_failure(&mut self, id: &str, work: WorkId, took: Duration) {
        if let Some(tenant) = self.by_id.get_mut(id)
            && tenant.pending.contains_key(&work)
        {
            tenant.interval.failed = tenant.interval.failed.saturating_add(1);
            tenant.interval.apply_time += took;
        }
    }

    pub(crate) fn handle_finished(
        &mut self,
        now: Instant,
        id: &str,
        work: WorkId,
        took: Duration,
        was_applied: bool,
    ) {
        if let Some(tenant) = self.by_id.get_mut(id)
            && let Some(arrival) = tenant.pending.remove(&work)
        {
            tenant.last_applied_lag = arrival.lag(now);
            tenant.interval.applied = tenant.interval.applied.saturating_add(was_applied.into());
            tenant.interval.apply_time += took;
        }
    }

    /// Forgets the unapplied tasks, which come again on the next connection.
    pub(crate) fn handle_disconnect(&mut self) {
        for tenant in self.by_id.values_mut() {
            tenant.pending.clear();
        }
    }

    /// Starts a new interval. Returns what each tenant did in the last one.
    /// `caught_up` says when a tenant's lane last showed that it had nothing left to send.
    pub(crate) fn observe(
        &mut self,
        now: Instant,
        caught_up: impl Fn(&str) -> Option<Instant>,
    ) -> ObservedTenants {
        self.by_id.retain(|_, tenant| {
            !tenant.pending.is_empty() || now.duration_since(tenant.last_arrival) < FORGET_AFTER
        });

        let count = self.by_id.len();
        let mut observed =
            ObservedTenants { namespaces: Vec::with_capacity(count), memories: Vec::with_capacity(count) };
        for (id, tenant) in &mut self.by_id {
            if caught_up(id).is_some_and(|at| at >= tenant.last_arrival) {
                tenant.last_applied_lag = Duration::ZERO;
            }
            observed.namespaces.push(tenant.end_interval(now, id));
            observed.memories.push(tenant.memory.clone());
        }
        observed
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = &str> {
        self.by_id.keys().map(String::as_str)
    }

    pub(crate) fn get_mut(&mut self, id: &str) -> Option<&mut Tenant> {
        self.by_id.get_mut(id)
    }

    pub(crate) fn forget_memory(&mut self) {
        for tenant in self.by_id.values_mut() {
            tenant.memory = Vec::new();
        }
    }
}

impl Tenant {
    fn new(now: Instant) -> Self {
        Self {
            memory: Vec::new(),
            pending: BTreeMap::new(),
            last_arrival: now,
            last_applied_lag: Duration::ZERO,
            interval: Interval::default(),
        }
    }

    /// Starts a new interval, and returns the tenant as the policy sees it.
    fn end_interval(&mut self, now: Instant, id: &str) -> Namespace {
        let interval = take(&mut self.interval);
        let oldest = self.pending.values().next();
        let oldest_wait = oldest.map_or(Duration::ZERO, |oldest| now.duration_since(oldest.at));
        let lag = oldest.map_or(self.last_applied_lag, |oldest| oldest.lag(now));

        let mut seen = Namespace::new(id);
        seen.arrivals = interval.arrivals;
        seen.applied = interval.applied;
        seen.failed = interval.failed;
        seen.pending = self.pending.len().try_into().unwrap_or(u32::MAX);
        seen.oldest_pending_age = whole_millis(oldest_wait);
        seen.lag = whole_millis(lag);
        seen.apply_time = whole_millis(interval.apply_time);
        seen.idle = whole_millis(now.duration_since(self.last_arrival));
        seen
    }
}
