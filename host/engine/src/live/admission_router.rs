//! Chooses the version for each call to the admission hook.
//!
//! Bindings go by namespace and queue, as for a fleet. A canary goes by tenant, and only a policy can name the tenant.
//! So while there is a canary, it is asked about every call, and its answer counts for its share of the tenants.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Instant;

use evenkeel_policy::admission::{Decision, Observation};
use evenkeel_policy::hook::AdmissionHook;
use parking_lot::Mutex;

use super::configured_policy::thread_index;
use super::route::{Route, percentile_of};
use super::{BoundHook, LiveCandidate, LiveHook, LiveVersion, RouteKey, Routes};
use crate::hook::admission::Admission;
use crate::sandbox::Instance;
use crate::{Builtin, Stage};

/// Any caller can name a namespace. Past this many subjects, all are made anew, which loses only their recent decisions.
const MAX_SUBJECTS: usize = 512;

pub(crate) struct AdmissionRouter {
    hook: Arc<LiveHook>,
    /// The subjects, by a keyed hash of their names, so that finding one allocates nothing.
    subjects: Mutex<HashMap<u64, Arc<BoundHook>>>,
    hasher: RandomState,
}

impl AdmissionRouter {
    pub(crate) fn new(hook: Arc<LiveHook>) -> Self {
        Self { hook, subjects: Mutex::default(), hasher: RandomState::new() }
    }

    fn subject(&self, seen: &Observation, is_in_canary: bool) -> Option<Arc<BoundHook>> {
        let queue = seen.queue().unwrap_or_default();
        let key = self.hasher.hash_one((&seen.namespace, &queue, is_in_canary));
        let mut subjects = self.subjects.lock();
        if let Some(known) = subjects.get(&key) {
            return Some(known.clone());
        }

        if subjects.len() >= MAX_SUBJECTS {
            subjects.clear();
        }
        let name =
            if queue.is_empty() { seen.namespace.clone() } else { format!("{}/{queue}", seen.namespace) };
        let bound = self.hook.bind(RouteKey::on_queue(name, &seen.namespace, &queue).placed(is_in_canary))?;
        subjects.insert(key, bound.clone());
        Some(bound)
    }

    /// Returns whether the canary rules this call. If it does, its refusals are weighed against the active version's.
    fn is_ruled_by(
        &self,
        now: Instant,
        canary: &LiveCandidate,
        key: &RouteKey,
        routes: &Routes,
        seen: &Arc<Observation>,
    ) -> bool {
        let Stage::Canary(percent) = canary.stage else { return false };
        let Some(answer) = self.preview(now, &canary.live, seen) else { return false };
        let tenant = answer.tenant().unwrap_or(&seen.namespace);
        if percentile_of(tenant) >= percent {
            canary.live.record.lock().refusals.note_other_tenant(tenant);
            return false;
        }

        let active =
            Route::choose(key, routes).resolve(routes).and_then(|live| self.preview(now, live, seen));
        let mut record = canary.live.record.lock();
        record.refusals.compare(now, seen, &active.unwrap_or(Decision::Pass), &answer);
        if let Some(breach) = record.refusals.breach(canary.guards.max_refusals) {
            canary.live.mark_for_withdrawal(breach, &self.hook.supervisor);
        }
        true
    }

    /// Asks a version for an answer that has no effect.
    fn preview(&self, now: Instant, live: &LiveVersion, seen: &Arc<Observation>) -> Option<Decision> {
        let decide = |instance: &mut Instance| instance.decide::<Admission>(seen.clone());
        live.call(now, thread_index(), &self.hook.supervisor, decide)?.ok()
    }
}

impl AdmissionHook for AdmissionRouter {
    fn decide(&self, now: Instant, seen: &Arc<Observation>) -> Option<Decision> {
        let mut subject = self.subject(seen, false)?;
        let routes = self.hook.routes.load();
        if !routes.is_paused
            && let Some(candidate) = subject.key.candidate(&routes)
            && self.is_ruled_by(now, candidate, &subject.key, &routes, seen)
        {
            subject = self.subject(seen, true)?;
        }
        subject.answer::<Admission>(now, &mut |_| seen.clone())
    }

    fn is_idle(&self) -> bool {
        let routes = self.hook.routes.load();
        let version = &routes.default.version;
        let is_stock = version.builtin && version.name == Builtin::PassThrough.name();
        let is_watched = routes.candidate.is_some() || routes.recorder.is_some();
        routes.is_paused || (is_stock && routes.bindings.is_empty() && !is_watched)
    }
}
