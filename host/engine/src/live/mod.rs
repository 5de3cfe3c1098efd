//! The request path: which version answers for which fleet or stream.
//!
//! A change publishes new [`Routes`] in one step. Calls in flight finish on the old ones.

mod bound_hook;
mod configured_policy;
mod health;
mod live_version;
mod lossy_channel;
mod route;
mod shadow;
mod vitals;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Instant;

use arc_swap::ArcSwap;
use crossbeam_utils::CachePadded;
use crossbeam_utils::sync::Unparker;
use evenkeel_policy::hook::{
    MemoryEpoch, PollerAnswer, PollerHook, PollerQuestion, ThrottleAnswer, ThrottleHook, ThrottleQuestion,
};
use evenkeel_policy::poller::Names;
use evenkeel_policy::throttle::StreamId;
use parking_lot::Mutex;

use crate::rollout::state::Candidate;
use crate::sandbox::Instance;
use crate::{Exchange, Fault, Scope};
pub(crate) use bound_hook::Subject;
pub(crate) use configured_policy::Runnable;
use configured_policy::{MAX_INSTANCES, thread_index};
pub(crate) use live_version::Running;
pub(crate) use lossy_channel::{Inlet, Outlet};
use route::Key;
pub(crate) use shadow::Job as ShadowJob;

#[derive(Clone)]
pub(crate) struct Routes {
    /// Rises with each publish.
    pub(crate) generation: u64,
    pub(crate) is_paused: bool,
    pub(crate) default: Arc<Running>,
    /// The most specific first.
    pub(crate) bindings: Vec<(Scope, Arc<Running>)>,
    pub(crate) candidate: Option<(Candidate, Arc<Running>)>,
    pub(crate) recorder: Option<Outlet<(Arc<Running>, Exchange)>>,
}

/// One hook. Asked directly, it answers with the default binding; fleets and streams each get a [`Subject`].
pub(crate) struct LiveHook {
    pub(crate) routes: ArcSwap<Routes>,
    pub(crate) faults: AtomicU64,
    /// Calls that got the safe answer: faults, and calls during the backoff after one.
    pub(crate) fallbacks: AtomicU64,
    pub(crate) last_fault: Mutex<Option<Fault>>,
    shadows: Outlet<ShadowJob>,
    /// By thread, so that two cores do not fight over one counter.
    decisions: [CachePadded<AtomicU64>; MAX_INSTANCES],
    subjects: Mutex<Vec<Weak<Subject>>>,
    supervisor: Unparker,
    this: Weak<Self>,
}

impl LiveHook {
    pub(crate) fn new(routes: Routes, supervisor: Unparker, shadows: Outlet<ShadowJob>) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            routes: ArcSwap::from_pointee(routes),
            faults: AtomicU64::new(0),
            fallbacks: AtomicU64::new(0),
            last_fault: Mutex::new(None),
            shadows,
            decisions: Default::default(),
            subjects: Mutex::default(),
            supervisor,
            this: this.clone(),
        })
    }

    /// A recording goes on.
    pub(crate) fn publish(&self, routes: impl Fn(&Routes) -> Routes) {
        self.routes.rcu(|old| Routes {
            generation: old.generation + 1,
            recorder: old.recorder.clone(),
            ..routes(old)
        });
    }

    pub(crate) fn decisions(&self) -> u64 {
        self.decisions.iter().map(|count| count.load(Relaxed)).sum()
    }

    /// The fleets or streams that exist now.
    pub(crate) fn subjects(&self) -> Vec<Arc<Subject>> {
        self.subjects.lock().iter().filter_map(Weak::upgrade).collect()
    }

    fn new_subject(&self, key: Key) -> Option<Arc<Subject>> {
        let (subject, mut subjects) =
            (Arc::new(Subject::new(self.this.upgrade()?, key)), self.subjects.lock());
        if subjects.len() == subjects.capacity() {
            subjects.retain(|subject| subject.strong_count() > 0);
            let live = subjects.len();
            subjects.shrink_to(2 * live);
            subjects.reserve(live);
        }
        subjects.push(Arc::downgrade(&subject));
        Some(subject)
    }

    /// A call that rules, and so counts.
    #[inline(always)]
    fn call<A>(
        &self,
        now: Instant,
        running: &Running,
        decide: impl FnOnce(&mut Instance) -> Result<A, Fault>,
    ) -> Option<A> {
        let thread = thread_index();
        match running.call(now, thread, &self.supervisor, decide) {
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

impl PollerHook for LiveHook {
    fn decide(
        &self,
        now: Instant,
        ask: &mut dyn FnMut(MemoryEpoch) -> PollerQuestion,
    ) -> Option<PollerAnswer> {
        let routes = self.routes.load();
        let running = (!routes.is_paused).then_some(&routes.default)?;
        self.call(now, running, |instance| instance.decide_poller(ask(running.epoch)))
    }

    fn for_fleet(&self, names: &Names) -> Option<Arc<dyn PollerHook>> {
        Some(self.new_subject(Key::Fleet(Names { identity: String::new(), ..names.clone() }))?)
    }
}

impl ThrottleHook for LiveHook {
    fn decide(
        &self,
        now: Instant,
        ask: &mut dyn FnMut(MemoryEpoch) -> ThrottleQuestion,
    ) -> Option<ThrottleAnswer> {
        let routes = self.routes.load();
        if routes.is_paused {
            return Some(ThrottleAnswer::default());
        }
        self.call(now, &routes.default, |instance| instance.decide_throttle(&ask(routes.default.epoch)))
    }

    fn for_stream(&self, stream: StreamId) -> Option<Arc<dyn ThrottleHook>> {
        Some(self.new_subject(Key::Stream(stream))?)
    }

    fn digest(&self) -> String {
        self.routes.load().default.version.digest.to_string()
    }
}
