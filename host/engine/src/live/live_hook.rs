//! One hook of a running engine: its routes, its counters and its subjects.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Instant;

use arc_swap::ArcSwap;
use crossbeam_utils::CachePadded;
use crossbeam_utils::sync::Unparker;
use evenkeel_policy::hook::MemoryEpoch;
use parking_lot::Mutex;

use super::configured_policy::{MAX_INSTANCES, thread_index};
use super::{BoundHook, LiveVersion, LossySender, RouteKey, Routes, ShadowJob};
use crate::hook::HookKind;
use crate::sandbox::Instance;
use crate::{BindingScope, Fault};

/// Asked directly, a hook answers with its default binding. Each subject gets a [`BoundHook`] of its own.
pub(crate) struct LiveHook {
    pub(crate) routes: ArcSwap<Routes>,
    pub(crate) faults: AtomicU64,
    /// The calls that got the safe answer: faults, and calls during the backoff after one.
    pub(crate) fallbacks: AtomicU64,
    /// The answers that the host's guard overrode.
    pub(crate) guard_overrides: AtomicU64,
    pub(crate) last_fault: Mutex<Option<Fault>>,
    pub(super) shadow_jobs: LossySender<ShadowJob>,
    /// Wakes the thread that withdraws failing versions.
    pub(super) supervisor: Unparker,
    /// The calls answered, counted by thread so that two cores do not fight over one counter.
    decisions: [CachePadded<AtomicU64>; MAX_INSTANCES],
    bound_hooks: Mutex<Vec<Weak<BoundHook>>>,
    /// This is told of each change of the routes.
    pub(crate) watcher: Mutex<Option<Box<dyn Fn() + Send>>>,
    this: Weak<Self>,
}

impl LiveHook {
    pub(crate) fn new(
        routes: Routes,
        supervisor: Unparker,
        shadow_jobs: LossySender<ShadowJob>,
    ) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            routes: ArcSwap::from_pointee(routes),
            faults: AtomicU64::new(0),
            fallbacks: AtomicU64::new(0),
            guard_overrides: AtomicU64::new(0),
            last_fault: Mutex::new(None),
            shadow_jobs,
            supervisor,
            decisions: Default::default(),
            bound_hooks: Mutex::default(),
            watcher: Mutex::default(),
            this: this.clone(),
        })
    }

    /// Answers with the default binding.
    #[inline(always)]
    pub(crate) fn answer<K: HookKind>(
        &self,
        now: Instant,
        ask: &mut dyn FnMut(MemoryEpoch) -> K::Question,
    ) -> Option<K::Answer> {
        let routes = self.routes.load();
        if routes.is_paused {
            return K::stock_answer();
        }
        let live = &routes.default;
        self.call(now, live, |instance| instance.decide::<K>(ask(live.epoch)))
    }

    /// Makes the hook of one subject.
    pub(crate) fn bind(&self, key: RouteKey) -> Option<Arc<BoundHook>> {
        let bound = Arc::new(BoundHook::new(self.this.upgrade()?, key));

        let mut bound_hooks = self.bound_hooks.lock();
        if bound_hooks.len() == bound_hooks.capacity() {
            // Sweeping only when the list is full, and leaving it half empty, spreads the cost thin.
            bound_hooks.retain(|bound| bound.strong_count() > 0);
            let alive = bound_hooks.len();
            bound_hooks.shrink_to(2 * alive);
            bound_hooks.reserve(alive);
        }
        bound_hooks.push(Arc::downgrade(&bound));
        Some(bound)
    }

    /// Replaces the routes in one step. Calls in flight finish on the old ones, and a recording goes on.
    pub(crate) fn publish(&self, make_routes: impl Fn(&Routes) -> Routes) {
        self.routes.rcu(|old| Routes {
            generation: old.generation + 1,
            recorder: old.recorder.clone(),
            ..make_routes(old)
        });
        if let Some(watcher) = &*self.watcher.lock() {
            watcher();
        }
    }

    pub(crate) fn decisions(&self) -> u64 {
        self.decisions.iter().map(|count| count.load(Relaxed)).sum()
    }

    /// The hooks of the subjects that exist now.
    pub(crate) fn bound_hooks(&self) -> Vec<Arc<BoundHook>> {
        self.bound_hooks.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// The hooks of the subjects that a candidate for this scope would rule once it is promoted.
    pub(crate) fn would_follow(&self, scope: &BindingScope, routes: &Routes) -> Vec<Arc<BoundHook>> {
        let mut bound_hooks = self.bound_hooks();
        bound_hooks.retain(|bound| bound.key.would_follow(scope, routes));
        bound_hooks
    }

    /// Makes a call whose answer takes effect, and counts it. A shadow's calls do not come through here.
    #[inline(always)]
    pub(super) fn call<A>(
        &self,
        now: Instant,
        live: &LiveVersion,
        decide: impl FnOnce(&mut Instance) -> Result<A, Fault>,
    ) -> Option<A> {
        let thread = thread_index();
        match live.call(now, thread, &self.supervisor, decide) {
            Some(Ok(answer)) => {
                self.decisions[thread % MAX_INSTANCES].fetch_add(1, Relaxed);
                return Some(answer);
            }
            Some(Err(fault)) => {
                self.faults.fetch_add(1, Relaxed);
                *self.last_fault.lock() = Some(fault);
            }
            None => {}
        }
        self.fallbacks.fetch_add(1, Relaxed);
        None
    }
}
