//! A configured policy, and its warm instances.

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

pub(crate) struct Runnable {
    pub(crate) program: Arc<Program>,
    pub(crate) description: Description,
    pub(crate) log: Arc<GuestLog>,
    pub(crate) hook: Hook,
    settings: Settings,
    budgets: Budgets,
    /// A power of two of them. A slot is empty after a fault.
    pub(super) slots: Box<[CachePadded<Mutex<Option<Instance>>>]>,
}

impl Runnable {
    pub(crate) fn start(
        program: Arc<Program>,
        hook: Hook,
        settings: Settings,
        budgets: Budgets,
    ) -> Result<Self, Refusal> {
        let (json, log) = (settings.to_checked_json()?, GuestLog::new(hook, program.digest));
        let start = || Instance::start(&program, hook, &json, budgets, log.clone());
        let ((first, description), cores) =
            (start()?, std::thread::available_parallelism().map_or(1, NonZero::get));
        let others =
            (1..cores.clamp(MIN_INSTANCES, MAX_INSTANCES).next_power_of_two()).map(|_| Ok(start()?.0));
        let slots = [Ok(first)]
            .into_iter()
            .chain(others)
            .map(|instance| Ok(Mutex::new(Some(instance?)).into()))
            .collect::<Result<_, Refusal>>()?;
        Ok(Self { program, description, log, hook, settings, budgets, slots })
    }

    /// Returns the most that a call used.
    pub(crate) fn trial(&self) -> Result<Budgets, Refusal> {
        let silent = GuestLog::silent(self.hook, self.program.digest);
        trial::run(self.hook, || self.instance(silent.clone()))
    }

    pub(crate) fn rebuild(&self) -> Result<Instance, Fault> {
        self.instance(self.log.clone()).map_err(|refusal| match refusal {
            Refusal::Faulted { fault, .. } => fault,
            refusal => Fault::Contract(refusal.to_string()),
        })
    }

    pub(crate) fn version(&self, number: u64, source: Option<String>) -> Version {
        let Self { program, description, settings, budgets, .. } = self;
        Version {
            number,
            name: description.name.clone(),
            digest: program.digest,
            settings: settings.clone(),
            budgets: *budgets,
            source,
            builtin: Builtin::is(&program.component),
        }
    }

    fn instance(&self, log: Arc<GuestLog>) -> Result<Instance, Refusal> {
        Ok(Instance::start(&self.program, self.hook, &self.settings.to_string(), self.budgets, log)?.0)
    }
}

static THREADS: AtomicUsize = AtomicUsize::new(0);
thread_local!(static INDEX: Cell<usize> = Cell::new(THREADS.fetch_add(1, Relaxed)));

/// A small number that stays with the thread, so that it keeps returning to the same instance.
#[inline]
pub(super) fn thread_index() -> usize {
    INDEX.get()
}

pub(super) fn change_thread_index() {
    INDEX.set(INDEX.get().wrapping_add(1));
}
