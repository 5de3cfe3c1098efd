//! A policy with its settings and budgets, and its warm instances.

use std::cell::Cell;
use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;

use crate::sandbox::{Description, GuestLog, Instance, Program};
use crate::{Budgets, Builtin, Fault, Hook, Refusal, Settings, Version, trial};

/// A version has an instance for each core, within these bounds.
const MIN_INSTANCES: usize = 2;
pub(super) const MAX_INSTANCES: usize = 16;
/// A start within these takes about a millisecond, so the call that needs the instance can make it.
const CHEAP_START: Budgets = Budgets { fuel: 2_000_000, memory_bytes: 8 << 20 };

pub(crate) struct ConfiguredPolicy {
    pub(crate) program: Arc<Program>,
    pub(crate) description: Description,
    pub(crate) log: Arc<GuestLog>,
    pub(crate) hook: Hook,
    settings: Settings,
    budgets: Budgets,
    /// Whether an instance takes so long to start that no call may wait for it.
    pub(super) has_costly_start: bool,
    /// The number of slots is a power of two. A slot is empty after a fault.
    pub(super) slots: Box<[CachePadded<Mutex<Option<Instance>>>]>,
}

impl ConfiguredPolicy {
    pub(crate) fn start(
        program: Arc<Program>,
        hook: Hook,
        settings: Settings,
        budgets: Budgets,
    ) -> Result<Self, Refusal> {
        let json = settings.to_checked_json()?;
        let log = GuestLog::new(hook, program.digest);

        let mut instances = Vec::new();
        for _ in 0..instance_count() {
            instances.push(Instance::start(&program, hook, &json, budgets, log.clone())?);
        }
        let description = instances[0].description().clone();
        let has_costly_start = instances[0].start_up_fuel() > CHEAP_START.fuel
            || instances[0].memory_used() > CHEAP_START.memory_bytes;
        let slots =
            instances.into_iter().map(|instance| CachePadded::new(Mutex::new(Some(instance)))).collect();
        Ok(Self { program, description, log, hook, settings, budgets, has_costly_start, slots })
    }

    /// Puts the policy through its trial, and returns the most that a call used.
    pub(crate) fn trial(&self) -> Result<Budgets, Refusal> {
        let silent = GuestLog::silent(self.hook, self.program.digest);
        trial::run(self.hook, || self.new_instance(silent.clone()))
    }

    /// Starts an instance in place of one that has faulted.
    pub(crate) fn rebuild(&self) -> Result<Instance, Fault> {
        self.new_instance(self.log.clone()).map_err(|refusal| match refusal {
            Refusal::Faulted { fault, .. } => fault,
            refusal => Fault::Contract(refusal.to_string()),
        })
    }

    pub(crate) fn version(&self, number: u64, source: Option<String>) -> Version {
        Version {
            number,
            name: self.description.name.clone(),
            digest: self.program.digest,
            settings: self.settings.clone(),
            budgets: self.budgets,
            source,
            builtin: Builtin::is(&self.program.component),
        }
    }

    fn new_instance(&self, log: Arc<GuestLog>) -> Result<Instance, Refusal> {
        Instance::start(&self.program, self.hook, &self.settings.to_string(), self.budgets, log)
    }
}

fn instance_count() -> usize {
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
    cores.clamp(MIN_INSTANCES, MAX_INSTANCES).next_power_of_two()
}

static THREADS_SEEN: AtomicUsize = AtomicUsize::new(0);
thread_local!(static THREAD_INDEX: Cell<usize> = Cell::new(THREADS_SEEN.fetch_add(1, Relaxed)));

/// A small number that stays with the thread, so that it keeps returning to the same instance.
#[inline]
pub(super) fn thread_index() -> usize {
    THREAD_INDEX.get()
}

pub(super) fn change_thread_index() {
    THREAD_INDEX.set(THREAD_INDEX.get().wrapping_add(1));
}
