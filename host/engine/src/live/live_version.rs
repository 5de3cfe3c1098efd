//! A version that has a role, and how it fares in it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use crossbeam_utils::sync::Unparker;
use evenkeel_policy::hook::MemoryEpoch;
use parking_lot::{Mutex, MutexGuard};

use super::ConfiguredPolicy;
use super::configured_policy::change_thread_index;
use super::health::{Health, MAX_FAULTS};
use super::refusals::Refusals;
use crate::sandbox::Instance;
use crate::{Fault, Version};

type ClaimedSlot<'a> = MutexGuard<'a, Option<Instance>>;

pub(crate) struct LiveVersion {
    pub(crate) policy: ConfiguredPolicy,
    pub(crate) version: Version,
    pub(crate) epoch: MemoryEpoch,
    /// This is set once the version must be withdrawn.
    pub(crate) withdrawal_reason: OnceLock<String>,
    pub(crate) faults: AtomicU64,
    /// A candidate's guard on its faults. Any other version has a limit that is never reached.
    pub(crate) max_faults: AtomicU64,
    pub(crate) record: Mutex<CandidateRecord>,
    /// Whether a call has gone well since the last fault.
    has_answered: AtomicBool,
    /// Whether the version answers no more calls, while it waits for its withdrawal.
    is_silenced: AtomicBool,
    health: Mutex<Health>,
}

/// What a version has done as a shadow or a canary.
#[derive(Default)]
pub(crate) struct CandidateRecord {
    pub(crate) decisions: u64,
    pub(crate) total_fuel: u64,
    pub(crate) most_fuel: u64,
    pub(crate) agreements: u64,
    pub(crate) disagreements: BTreeMap<&'static str, u64>,
    /// The newest disagreements, in words.
    pub(crate) samples: VecDeque<String>,
    /// The observations that the shadow was too slow to take.
    pub(crate) dropped: u64,
    /// Only a candidate of the admission hook has any.
    pub(crate) refusals: Refusals,
}

impl LiveVersion {
    pub(crate) fn new(policy: ConfiguredPolicy, version: Version, epoch: MemoryEpoch) -> Self {
        Self {
            policy,
            version,
            epoch,
            withdrawal_reason: OnceLock::new(),
            faults: AtomicU64::new(0),
            max_faults: AtomicU64::new(u64::MAX),
            record: Mutex::default(),
            has_answered: AtomicBool::new(false),
            is_silenced: AtomicBool::new(false),
            health: Mutex::default(),
        }
    }

    /// Runs `decide` on one of the version's instances. Returns `None` if faults have left it with none.
    #[inline(always)]
    pub(super) fn call<A>(
        &self,
        now: Instant,
        thread: usize,
        supervisor: &Unparker,
        decide: impl FnOnce(&mut Instance) -> Result<A, Fault>,
    ) -> Option<Result<A, Fault>> {
        let mut slot = self.claim_slot(thread, now)?;
        let instance = match &mut *slot {
            Some(instance) => Ok(instance),
            empty => self.policy.rebuild().map(|instance| empty.insert(instance)),
        };

        let result = instance.and_then(decide);
        match &result {
            // The flag is only read as long as all goes well, so that cores do not fight over it.
            Ok(_) if self.has_answered.load(Relaxed) => {}
            Ok(_) => self.has_answered.store(true, Relaxed),
            Err(fault) => {
                *slot = None;
                self.handle_fault(now, fault, supervisor);
            }
        }
        Some(result)
    }

    /// Adds the instance's last call to the candidate's record.
    pub(super) fn count_candidate_call(&self, instance: &Instance) {
        let fuel = instance.fuel_used();
        let mut record = self.record.lock();
        record.decisions += 1;
        record.total_fuel = record.total_fuel.saturating_add(fuel);
        record.most_fuel = record.most_fuel.max(fuel);
    }

    /// Leaves the withdrawal to the supervisor: it compiles and writes to disk, which a caller must not wait for.
    pub(super) fn mark_for_withdrawal(&self, reason: String, supervisor: &Unparker) {
        let is_first_reason = self.withdrawal_reason.set(reason).is_ok();
        if is_first_reason {
            supervisor.unpark();
        }
    }

    /// Drops every instance for good, so that each call gets the safe answer with no check on the usual path.
    pub(crate) fn silence(&self) {
        // The slots' locks order this with any rebuild.
        self.is_silenced.store(true, Relaxed);
        for slot in &self.policy.slots {
            *slot.lock() = None;
        }
    }

    pub(crate) fn is_silenced(&self) -> bool {
        self.is_silenced.load(Relaxed)
    }

    /// Fills one empty slot of a version with a costly start, and returns whether it did.
    pub(crate) fn rebuild_one_instance(&self, supervisor: &Unparker) -> bool {
        if !self.policy.has_costly_start || self.is_silenced() {
            return false;
        }
        let Some(slot) = self.policy.slots.iter().find(|slot| slot.lock().is_none()) else { return false };

        // The slot is not locked during the start, as a call would wait for it.
        match self.policy.rebuild() {
            Ok(instance) => {
                let mut slot = slot.lock();
                *slot = (!self.is_silenced()).then_some(instance);
                true
            }
            Err(fault) => {
                self.handle_fault(Instant::now(), &fault, supervisor);
                false
            }
        }
    }

    #[cold]
    fn handle_fault(&self, now: Instant, fault: &Fault, supervisor: &Unparker) {
        let Version { digest, number, .. } = self.version;
        tracing::warn!(hook = %self.policy.hook, %digest, version = number, %fault, "policy faulted");

        let faults = self.faults.fetch_add(1, Relaxed) + 1;
        let max_faults = self.max_faults.load(Relaxed);
        let keeps_failing = {
            let mut health = self.health.lock();
            let has_answered = self.has_answered.swap(false, Relaxed);
            health.handle_fault(now, has_answered)
        };

        if self.policy.has_costly_start && !keeps_failing {
            supervisor.unpark();
        }
        if faults > max_faults {
            let reason = format!("it {fault}, and a candidate may fault {max_faults} times");
            self.mark_for_withdrawal(reason, supervisor);
        } else if keeps_failing {
            let reason = format!("it faulted {MAX_FAULTS} times; the last time it {fault}");
            self.mark_for_withdrawal(reason, supervisor);
        }
    }

    /// Locks a slot that has an instance or may get one. That is the thread's own slot, if it is free.
    #[inline]
    fn claim_slot(&self, thread: usize, now: Instant) -> Option<ClaimedSlot<'_>> {
        let slots = &self.policy.slots;
        let own = thread & (slots.len() - 1);
        slots[own].try_lock().filter(|slot| slot.is_some()).or_else(|| self.claim_any_slot(own, now))
    }

    #[cold]
    fn claim_any_slot(&self, own: usize, now: Instant) -> Option<ClaimedSlot<'_>> {
        let (before_own, from_own) = self.policy.slots.split_at(own);
        if from_own[0].is_locked() {
            // Otherwise two busy threads would share this instance's cache lines for good.
            change_thread_index();
        }

        let in_turn = || from_own.iter().chain(before_own);
        let is_usable = |slot: &ClaimedSlot<'_>| slot.is_some() || self.may_rebuild_in_call(now);
        let free = in_turn().filter_map(|slot| slot.try_lock()).find(is_usable);
        // The wait is short: only another call can hold a slot, and fuel bounds it.
        free.or_else(|| in_turn().map(|slot| slot.lock()).find(is_usable))
    }

    fn may_rebuild_in_call(&self, now: Instant) -> bool {
        !self.policy.has_costly_start && !self.is_silenced() && self.health.lock().may_rebuild(now)
    }
}
