//! A hook that counts the calls that its policy did not answer, and the answers that the guard overrode.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use evenkeel_policy::admission::{Decision, Observation};
use evenkeel_policy::hook::{
    AdmissionHook, DispatchAnswer, DispatchHook, DispatchQuestion, MemoryEpoch, PollerAnswer, PollerHook,
    PollerQuestion, ThrottleAnswer, ThrottleHook, ThrottleQuestion,
};

use crate::Policy;

/// Stock behaviour answers nothing, and that is not counted as a fault.
pub(crate) struct FaultCounter {
    policy: Policy,
    faults: AtomicU64,
    guard_overrides: AtomicU64,
}

impl FaultCounter {
    pub(crate) fn new(policy: Policy) -> Self {
        Self { policy, faults: AtomicU64::new(0), guard_overrides: AtomicU64::new(0) }
    }

    pub(crate) fn faults(&self) -> u64 {
        self.faults.load(Relaxed)
    }

    pub(crate) fn guard_overrides(&self) -> u64 {
        self.guard_overrides.load(Relaxed)
    }

    fn count<A>(&self, answer: Option<A>) -> Option<A> {
        if answer.is_none() {
            self.faults.fetch_add(1, Relaxed);
        }
        answer
    }
}

impl PollerHook for FaultCounter {
    fn decide(
        &self,
        now: Instant,
        ask: &mut dyn FnMut(MemoryEpoch) -> PollerQuestion,
    ) -> Option<PollerAnswer> {
        let Policy::Poller(hook) = &self.policy else { return None };
        self.count(hook.decide(now, ask))
    }

    fn note_override(&self) {
        self.guard_overrides.fetch_add(1, Relaxed);
    }
}

impl ThrottleHook for FaultCounter {
    fn decide(
        &self,
        now: Instant,
        ask: &mut dyn FnMut(MemoryEpoch) -> ThrottleQuestion,
    ) -> Option<ThrottleAnswer> {
        let Policy::Throttle(hook) = &self.policy else { return None };
        self.count(hook.decide(now, ask))
    }
}

impl DispatchHook for FaultCounter {
    fn decide(
        &self,
        now: Instant,
        ask: &mut dyn FnMut(MemoryEpoch) -> DispatchQuestion,
    ) -> Option<DispatchAnswer> {
        let Policy::Dispatch(hook) = &self.policy else { return None };
        self.count(hook.decide(now, ask))
    }
}

impl AdmissionHook for FaultCounter {
    fn decide(&self, now: Instant, seen: &Arc<Observation>) -> Option<Decision> {
        let Policy::Admission(hook) = &self.policy else { return None };
        self.count(hook.decide(now, seen))
    }
}
