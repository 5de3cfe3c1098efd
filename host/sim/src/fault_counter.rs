//! A hook that counts the calls that its policy did not answer.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use evenkeel_policy::hook::{
    MemoryEpoch, PollerAnswer, PollerHook, PollerQuestion, ThrottleAnswer, ThrottleHook, ThrottleQuestion,
};

use crate::Policy;

/// Stock behaviour answers nothing, and that is not counted as a fault.
pub(crate) struct FaultCounter {
    policy: Policy,
    faults: AtomicU64,
}

impl FaultCounter {
    pub(crate) fn new(policy: Policy) -> Self {
        Self { policy, faults: AtomicU64::new(0) }
    }

    pub(crate) fn faults(&self) -> u64 {
        self.faults.load(Relaxed)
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
