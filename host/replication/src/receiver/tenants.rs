//! Each namespace's HIGH traffic on one stream, as the throttle policy sees it.

use std::collections::BTreeMap;
use std::mem::take;
use std::time::{Duration, Instant};

use evenkeel_policy::hook::whole_millis;
use evenkeel_policy::throttle::{MAX_NAME_BYTES, MAX_NAMESPACES, Namespace};

use super::runs::WorkId;

const FORGET_AFTER: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(crate) struct Tenants(BTreeMap<String, Tenant>);

pub(crate) struct Tenant {
    pub(crate) memory: Vec<u8>,
    /// In order of arrival.
    pending: BTreeMap<WorkId, Arrival>,
    last_arrival: Instant,
    last_applied_lag: Duration,
    interval: Interval,
}

#[derive(Clone, Copy)]
struct Arrival {
    at: Instant,
    /// How old the task was by then.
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

impl Tenants {
    /// Counts a task before repeats are filtered out. At the cap, the idlest tenant makes room.
    pub(crate) fn handle_arrival(&mut self, now: Instant, id: &str) {
        if !self.0.contains_key(id) && (1..=MAX_NAME_BYTES).contains(&id.len()) {
            self.make_room();
            let tenant = Tenant {
                memory: Vec::new(),
                pending: BTreeMap::new(),
                last_arrival: now,
                last_applied_lag: Duration::ZERO,
                interval: Interval::default(),
            };
            self.0.insert(id.to_owned(), tenant);
        }
        if let Some(tenant) = self.0.get_mut(id) {
            tenant.last_arrival = now;
            tenant.interval.arrivals = tenant.interval.arrivals.saturating_add(1);
        }
    }

    fn make_room(&mut self) {
        if self.0.len() >= MAX_NAMESPACES
            && let Some((idlest, _)) =
                self.0.iter().min_by_key(|(_, tenant)| (tenant.pending.len(), tenant.last_arrival))
        {
            self.0.remove(&idlest.clone());
        }
    }

    pub(crate) fn handle_tracked(&mut self, now: Instant, id: &str, work: WorkId, age: Duration) {
        if let Some(tenant) = self.0.get_mut(id) {
            tenant.pending.insert(work, Arrival { at: now, age });
        }
    }

    pub(crate) fn handle_failure(&mut self, id: &str, work: WorkId, took: Duration) {
        if let Some(Tenant { interval, .. }) =
            self.0.get_mut(id).filter(|tenant| tenant.pending.contains_key(&work))
        {
            interval.failed = interval.failed.saturating_add(1);
            interval.apply_time += took;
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
        if let Some(tenant) = self.0.get_mut(id)
            && let Some(arrival) = tenant.pending.remove(&work)
        {
            tenant.last_applied_lag = arrival.lag(now);
            tenant.interval.applied = tenant.interval.applied.saturating_add(was_applied.into());
            tenant.interval.apply_time += took;
        }
    }

    /// Unapplied tasks come again on the next connection.
    pub(crate) fn handle_disconnect(&mut self) {
        self.0.values_mut().for_each(|tenant| tenant.pending.clear());
    }

    /// Starts a new interval. Returns each tenant in order of id, with its memory.
    /// `caught_up` says when a tenant's lane last showed that it had nothing left to send.
    pub(crate) fn observe(
        &mut self,
        now: Instant,
        caught_up: impl Fn(&str) -> Option<Instant>,
    ) -> (Vec<Namespace>, Vec<Vec<u8>>) {
        self.0.retain(|_, tenant| {
            !tenant.pending.is_empty() || now.duration_since(tenant.last_arrival) < FORGET_AFTER
        });
        let observe = |(id, tenant): (&String, &mut Tenant)| {
            let Interval { arrivals, applied, failed, apply_time } = take(&mut tenant.interval);
            let oldest = tenant.pending.first_key_value().map(|(_, &arrival)| arrival);
            if caught_up(id).is_some_and(|at| at >= tenant.last_arrival) {
                tenant.last_applied_lag = Duration::ZERO;
            }
            let mut seen = Namespace::new(id);
            (seen.arrivals, seen.applied, seen.failed) = (arrivals, applied, failed);
            seen.pending = tenant.pending.len().try_into().unwrap_or(u32::MAX);
            seen.oldest_pending_age =
                whole_millis(oldest.map_or(Duration::ZERO, |oldest| now.duration_since(oldest.at)));
            seen.lag = whole_millis(oldest.map_or(tenant.last_applied_lag, |oldest| oldest.lag(now)));
            seen.apply_time = whole_millis(apply_time);
            seen.idle = whole_millis(now.duration_since(tenant.last_arrival));
            (seen, tenant.memory.clone())
        };
        self.0.iter_mut().map(observe).unzip()
    }

    pub(crate) fn get_mut(&mut self, id: &str) -> Option<&mut Tenant> {
        self.0.get_mut(id)
    }

    pub(crate) fn forget_memory(&mut self) {
        self.0.values_mut().for_each(|tenant| tenant.memory = Vec::new());
    }
}
