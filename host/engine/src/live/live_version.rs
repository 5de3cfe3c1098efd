//! A version that has a role, and how it fares in it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use crossbeam_utils::sync::Unparker;
use evenkeel_policy::hook::MemoryEpoch;
use parking_lot::{Mutex, MutexGuard};

use super::Runnable;
use super::configured_policy::change_thread_index;
use super::health::{Health, MAX_FAULTS};
use crate::sandbox::Instance;
use crate::{Fault, Version};

pub(crate) struct Running {
    pub(crate) policy: Runnable,
    pub(crate) version: Version,
    pub(crate) epoch: MemoryEpoch,
    /// Why it must be given up, once it must.
    pub(crate) condemned: OnceLock<String>,
    pub(crate) faults: AtomicU64,
    /// A candidate's guard on its faults. For any other it is never reached.
    pub(crate) max_faults: AtomicU64,
    /// While it is the candidate.
    pub(crate) record: Mutex<Record>,
    has_answered: AtomicBool,
    health: Mutex<Health>,
}

#[derive(Default)]
pub(crate) struct Record {
    pub(crate) decisions: u64,
    pub(crate) total_fuel: u64,
    pub(crate) most_fuel: u64,
    pub(crate) agreements: u64,
    pub(crate) disagreements: BTreeMap<&'static str, u64>,
    pub(crate) samples: VecDeque<String>,
    /// Observations that the shadow was too slow to take.
    pub(crate) dropped: u64,
}

impl Running {
    pub(crate) fn new(policy: Runnable, version: Version, epoch: MemoryEpoch) -> Self {
        let (condemned, faults, record, has_answered, health) = Default::default();
        Self {
            policy,
            version,
            epoch,
            condemned,
            faults,
            max_faults: u64::MAX.into(),
            record,
            has_answered,
            health,
        }
    }

    /// `None` during the backoff after a fault.
    #[inline(always)]
    pub(super) fn call<A>(
        &self,
        now: Instant,
        thread: usize,
        supervisor: &Unparker,
        decide: impl FnOnce(&mut Instance) -> Result<A, Fault>,
    ) -> Option<Result<A, Fault>> {
        let mut slot = self.claim(thread, now)?;
        let instance = match &mut *slot {
            Some(instance) => Ok(instance),
            empty => self.policy.rebuild().map(|instance| empty.insert(instance)),
        };
        let result = instance.and_then(decide);
        match &result {
            // Only read, as long as all goes well, so that cores do not fight over it.
            Ok(_) if self.has_answered.load(Relaxed) => {}
            Ok(_) => self.has_answered.store(true, Relaxed),
            Err(fault) => {
                *slot = None;
                self.handle_fault(now, fault, supervisor);
            }
        }
        Some(result)
    }

    pub(super) fn note_trial_call(&self, instance: &Instance) {
        let (mut record, fuel) = (self.record.lock(), instance.fuel_used());
        (record.decisions, record.total_fuel, record.most_fuel) =
            (record.decisions + 1, record.total_fuel.saturating_add(fuel), record.most_fuel.max(fuel));
    }

    /// A withdrawal compiles and writes to disk, which is not for the calling thread to do.
    pub(super) fn condemn(&self, reason: String, supervisor: &Unparker) {
        if self.condemned.set(reason).is_ok() {
            supervisor.unpark();
        }
    }

    #[cold]
    fn handle_fault(&self, now: Instant, fault: &Fault, supervisor: &Unparker) {
        tracing::warn!(hook = %self.policy.hook, digest = %self.version.digest, version = self.version.number, %fault, "policy faulted");
        let (faults, max_faults) = (self.faults.fetch_add(1, Relaxed) + 1, self.max_faults.load(Relaxed));
        let keeps_failing = self.health.lock().handle_fault(now, self.has_answered.swap(false, Relaxed));
        if faults > max_faults {
            self.condemn(format!("it {fault}, and a candidate may fault {max_faults} times"), supervisor);
        } else if keeps_failing {
            self.condemn(format!("it faulted {MAX_FAULTS} times; the last time it {fault}"), supervisor);
        }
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
        if from_own[0].is_locked() {
            // Or two busy threads would share this instance's cache lines for good.
            change_thread_index();
        }
        let in_turn = || from_own.iter().chain(before);
        let is_usable =
            |slot: &MutexGuard<'_, Option<Instance>>| slot.is_some() || self.health.lock().may_rebuild(now);
        (in_turn().filter_map(|slot| slot.try_lock()).find(is_usable))
            // Another call is all that can hold a slot, and fuel bounds it.
            .or_else(|| in_turn().map(|slot| slot.lock()).find(is_usable))
    }
}
