//! The request path: the active version of a hook and its warm instances.

use std::num::NonZero;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Instant;

use arc_swap::ArcSwap;
use crossbeam_utils::CachePadded;
use crossbeam_utils::sync::Unparker;
use evenkeel_policy::hook::{
    MemoryEpoch, PollerAnswer, PollerHook, PollerQuestion, ThrottleAnswer, ThrottleHook, ThrottleQuestion,
};
use parking_lot::{Mutex, MutexGuard};

use crate::health::Health;
use crate::sandbox::{Description, GuestLog, Instance, Program};
use crate::{Budgets, Fault, Hook, Refusal, Settings, trial};

/// A version has an instance for each core, within these bounds.
const MIN_INSTANCES: usize = 2;
const MAX_INSTANCES: usize = 16;

/// A policy that has passed its trial, with its instances started.
pub(crate) struct Runnable {
    pub(crate) program: Arc<Program>,
    pub(crate) description: Description,
    pub(crate) settings: Settings,
    pub(crate) budgets: Budgets,
    pub(crate) trial_fuel: u64,
    pub(crate) log: Arc<GuestLog>,
    hook: Hook,
    /// A power of two of them. A slot is empty after a fault.
    slots: Box<[CachePadded<Mutex<Option<Instance>>>]>,
}

impl Runnable {
    pub(crate) fn prepare(
        program: Arc<Program>,
        hook: Hook,
        settings: Settings,
        budgets: Budgets,
    ) -> Result<Self, Refusal> {
        let json = settings.to_checked_json()?;
        let start = |log: &Arc<GuestLog>| Instance::start(&program, hook, &json, budgets, log.clone());
        let silent = GuestLog::silent(hook, program.digest);
        let (_, description) = start(&silent)?;
        let trial_fuel = trial::run(hook, || Ok(start(&silent)?.0))?;

        let log = GuestLog::new(hook, program.digest);
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        let slots = (0..cores.clamp(MIN_INSTANCES, MAX_INSTANCES).next_power_of_two())
            .map(|_| Ok(Mutex::new(Some(start(&log)?.0)).into()))
            .collect::<Result<_, Refusal>>()?;
        Ok(Self { program, description, settings, budgets, trial_fuel, log, hook, slots })
    }

    fn rebuild(&self) -> Result<Instance, Fault> {
        match Instance::start(
            &self.program,
            self.hook,
            &self.settings.to_string(),
            self.budgets,
            self.log.clone(),
        ) {
            Ok((instance, _)) => Ok(instance),
            Err(Refusal::Faulted { fault, .. }) => Err(fault),
            Err(refusal) => Err(Fault::Contract(refusal.to_string())),
        }
    }
}

/// A published version.
pub(crate) struct Active {
    pub(crate) policy: Runnable,
    pub(crate) number: u64,
    pub(crate) epoch: MemoryEpoch,
    /// The last straw, once the version has failed too often.
    pub(crate) condemned: OnceLock<Fault>,
    health: Mutex<Health>,
}

impl Active {
    pub(crate) fn new(policy: Runnable, number: u64, epoch: MemoryEpoch) -> Self {
        Self { policy, number, epoch, condemned: OnceLock::new(), health: Mutex::default() }
    }

    /// A slot that has an instance or may get one; the thread's own if it is free.
    #[inline]
    fn claim(&self, thread: usize, now: Instant) -> Option<MutexGuard<'_, Option<Instance>>> {
        let slots = &self.policy.slots;
        let own = thread & (slots.len() - 1);
        slots[own].try_lock().filter(|slot| slot.is_some()).or_else(|| self.claim_any(own, now))
    }

    #[cold]
    fn claim_any(&self, own: usize, now: Instant) -> Option<MutexGuard<'_, Option<Instance>>> {
        let (before, from_own) = self.policy.slots.split_at(own);
        let in_turn = || from_own.iter().chain(before);
        let is_usable =
            |slot: &MutexGuard<'_, Option<Instance>>| slot.is_some() || self.health.lock().may_rebuild(now);
        (in_turn().filter_map(|slot| slot.try_lock()).find(is_usable))
            // Another call is all that can hold a slot, and fuel bounds it.
            .or_else(|| in_turn().map(|slot| slot.lock()).find(is_usable))
    }
}

/// One hook, as the matcher or the receiver calls it.
pub(crate) struct LiveHook {
    pub(crate) active: ArcSwap<Active>,
    pub(crate) faults: AtomicU64,
    /// Calls that got the safe answer: faults, and calls during the backoff after one.
    pub(crate) fallbacks: AtomicU64,
    pub(crate) last_fault: Mutex<Option<Fault>>,
    /// By thread, so that two cores do not fight over one counter.
    decisions: [CachePadded<AtomicU64>; MAX_INSTANCES],
    supervisor: Unparker,
}

impl LiveHook {
    pub(crate) fn new(active: Active, supervisor: Unparker) -> Self {
        Self {
            active: ArcSwap::from_pointee(active),
            faults: AtomicU64::new(0),
            fallbacks: AtomicU64::new(0),
            last_fault: Mutex::new(None),
            decisions: Default::default(),
            supervisor,
        }
    }

    pub(crate) fn decisions(&self) -> u64 {
        self.decisions.iter().map(|count| count.load(Relaxed)).sum()
    }

    #[inline]
    fn call<A>(
        &self,
        now: Instant,
        decide: impl FnOnce(&mut Instance, MemoryEpoch) -> Result<A, Fault>,
    ) -> Option<A> {
        let (active, thread) = (self.active.load(), thread_index());
        if let Some(mut slot) = active.claim(thread, now) {
            let instance = match &mut *slot {
                Some(instance) => Ok(instance),
                empty => active.policy.rebuild().map(|instance| empty.insert(instance)),
            };
            match instance.and_then(|instance| decide(instance, active.epoch)) {
                Ok(answer) => {
                    self.decisions[thread % MAX_INSTANCES].fetch_add(1, Relaxed);
                    return Some(answer);
                }
                Err(fault) => {
                    *slot = None;
                    self.handle_fault(now, &active, fault);
                }
            }
        }
        self.fallbacks.fetch_add(1, Relaxed);
        None
    }

    #[cold]
    fn handle_fault(&self, now: Instant, active: &Active, fault: Fault) {
        let Runnable { hook, program, .. } = &active.policy;
        tracing::warn!(%hook, digest = %program.digest, version = active.number, %fault, "policy faulted");
        self.faults.fetch_add(1, Relaxed);
        *self.last_fault.lock() = Some(fault.clone());
        // A rollback compiles and writes to disk, which is not for this thread to do.
        if active.health.lock().handle_fault(now, self.decisions()) && active.condemned.set(fault).is_ok() {
            self.supervisor.unpark();
        }
    }
}

impl PollerHook for LiveHook {
    fn decide(
        &self,
        now: Instant,
        ask: &mut dyn FnMut(MemoryEpoch) -> PollerQuestion,
    ) -> Option<PollerAnswer> {
        self.call(now, |instance, epoch| instance.decide_poller(ask(epoch)))
    }
}

impl ThrottleHook for LiveHook {
    fn decide(
        &self,
        now: Instant,
        ask: &mut dyn FnMut(MemoryEpoch) -> ThrottleQuestion,
    ) -> Option<ThrottleAnswer> {
        self.call(now, |instance, epoch| instance.decide_throttle(&ask(epoch)))
    }

    fn digest(&self) -> String {
        self.active.load().policy.program.digest.to_string()
    }
}

/// A small number that stays with the thread, so that it keeps returning to the same instance.
#[inline]
fn thread_index() -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static INDEX: usize = THREADS.fetch_add(1, Relaxed));
    INDEX.with(|index| *index)
}
