//! Changes of version. Each is prepared, then stored, then published; no call waits for any of it.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use crossbeam_utils::sync::Unparker;
use evenkeel_policy::hook::MemoryEpoch;

use crate::health::MAX_FAULTS;
use crate::lineage::Lineages;
use crate::live::{Active, LiveHook, Runnable};
use crate::sandbox::{Program, Sandbox};
use crate::{
    Budgets, Builtin, Change, Digest, Error, HistoryEntry, Hook, PerHook, PolicyStore, Settings, Version,
};

pub(crate) struct Control {
    pub(crate) hooks: PerHook<Arc<LiveHook>>,
    pub(crate) lineages: Lineages,
    /// Of versions that are no longer active.
    past_memory_discards: PerHook<u64>,
    library: Library,
}

impl Control {
    pub(crate) fn open(
        sandbox: Arc<Sandbox>,
        mut store: Box<dyn PolicyStore>,
        waker: &Unparker,
    ) -> Result<Self, Error> {
        let state = store.load_state().map_err(Error::Store)?;
        let stored = state.map_or_else(|| Ok(Lineages::default()), |bytes| Lineages::decode(&bytes))?;
        let mut library = Library { sandbox, store, compiled: HashMap::new() };
        let mut lineages = stored.clone();
        let mut resume = |hook| {
            let (policy, number) = library.newest_that_loads(&mut lineages, hook, None)?;
            Ok::<_, Error>(Arc::new(LiveHook::new(
                Active::new(policy, number, MemoryEpoch(1)),
                waker.clone(),
            )))
        };
        let hooks = PerHook { poller: resume(Hook::Poller)?, throttle: resume(Hook::Throttle)? };
        if lineages != stored {
            library.save(&lineages)?;
        }
        Ok(Self { hooks, lineages, past_memory_discards: PerHook::default(), library })
    }

    pub(crate) fn compiled(&self, digest: Digest) -> Option<Arc<Program>> {
        self.library.compiled.get(&digest).cloned()
    }

    pub(crate) fn active(&self, hook: Hook) -> Version {
        let active = self.hooks[hook].active.load();
        version(&active.policy, active.number)
    }

    pub(crate) fn memory_discards(&self, hook: Hook) -> u64 {
        self.past_memory_discards[hook]
            + self.hooks[hook].active.load().policy.log.memory_discards.load(Relaxed)
    }

    /// Activates one component on all these hooks, or on none.
    pub(crate) fn activate(
        &mut self,
        component: &[u8],
        policies: Vec<(Hook, Runnable)>,
    ) -> Result<Vec<HistoryEntry>, Error> {
        let mut lineages = self.lineages.clone();
        let mut entries = Vec::new();
        for (hook, policy) in &policies {
            let active = version(policy, lineages.next_number(*hook));
            lineages.push(*hook, active.clone());
            entries.push(record(&mut lineages, *hook, Change::Uploaded, active));
        }
        self.library.store.save_component(Digest::of(component), component).map_err(Error::Store)?;
        self.library.save(&lineages)?;

        self.lineages = lineages;
        for ((hook, policy), entry) in policies.into_iter().zip(&entries) {
            let old = self.hooks[hook].active.load_full();
            let keeps_memory = old.policy.description.memory_layout == policy.description.memory_layout;
            self.publish(hook, policy, entry.active.number, keeps_memory);
            let Version { number, name, digest, .. } = &entry.active;
            tracing::info!(%hook, %digest, version = number, name, keeps_memory, "policy swapped");
        }
        self.library.prune(&self.lineages);
        Ok(entries)
    }

    pub(crate) fn roll_back(&mut self, hook: Hook) -> Result<Version, Error> {
        let mut lineages = self.lineages.clone();
        let from = lineages.pop(hook).ok_or(Error::NothingToRollBack(hook))?;
        let change = Change::RolledBack { from: from.number };
        let (policy, number) = self.library.newest_that_loads(&mut lineages, hook, Some(change))?;
        self.library.save(&lineages)?;

        self.lineages = lineages;
        tracing::info!(%hook, digest = %policy.program.digest, version = number, from = from.number, "policy rolled back");
        self.publish(hook, policy, number, false);
        self.library.prune(&self.lineages);
        Ok(self.active(hook))
    }

    /// Gives up each active version that keeps failing. The built-in default has to stay.
    pub(crate) fn withdraw_condemned(&mut self) {
        for hook in Hook::ALL {
            let Some(fault) = self.hooks[hook].active.load().condemned.get().cloned() else { continue };
            let Some(from) = self.lineages.pop(hook) else { continue };
            let change =
                withdrawal(hook, &from, format!("it faulted {MAX_FAULTS} times; the last time it {fault}"));
            // Unlike an operator's change, this one must happen even if it cannot be stored.
            let result = self.library.newest_that_loads(&mut self.lineages, hook, Some(change)).and_then(
                |(policy, number)| {
                    self.publish(hook, policy, number, false);
                    self.library.save(&self.lineages)
                },
            );
            match result {
                Ok(()) => self.library.prune(&self.lineages),
                Err(error) => {
                    tracing::error!(%hook, digest = %from.digest, %error, "cannot complete a withdrawal")
                }
            }
        }
    }

    fn publish(&mut self, hook: Hook, policy: Runnable, number: u64, keeps_memory: bool) {
        self.past_memory_discards[hook] = self.memory_discards(hook);
        self.library.compiled.insert(policy.program.digest, policy.program.clone());
        let live = &self.hooks[hook].active;
        let epoch = MemoryEpoch(live.load().epoch.0 + u64::from(!keeps_memory));
        live.store(Arc::new(Active::new(policy, number, epoch)));
    }
}

fn version(policy: &Runnable, number: u64) -> Version {
    Version {
        number,
        name: policy.description.name.clone(),
        digest: policy.program.digest,
        settings: policy.settings.clone(),
        budgets: policy.budgets,
    }
}

fn record(lineages: &mut Lineages, hook: Hook, change: Change, active: Version) -> HistoryEntry {
    let entry = HistoryEntry { at: SystemTime::now(), hook, change, active };
    lineages.record(entry.clone());
    entry
}

fn withdrawal(hook: Hook, from: &Version, reason: String) -> Change {
    tracing::error!(%hook, digest = %from.digest, version = from.number, reason, "policy withdrawn");
    Change::Withdrawn { from: from.number, reason }
}

/// Stored components, and the compiled code of those that may be needed at once.
struct Library {
    sandbox: Arc<Sandbox>,
    store: Box<dyn PolicyStore>,
    /// For each hook: the default, the active version and the one before it.
    compiled: HashMap<Digest, Arc<Program>>,
}

impl Library {
    /// Steps back until a version loads. Records `change`, and a withdrawal for each that does not.
    fn newest_that_loads(
        &mut self,
        lineages: &mut Lineages,
        hook: Hook,
        change: Option<Change>,
    ) -> Result<(Runnable, u64), Error> {
        let may_refuse = !matches!(change, Some(Change::Withdrawn { .. }));
        let mut changes = Vec::from_iter(change);
        let (policy, number) = loop {
            let Some(stored) = lineages.active(hook) else { break (self.load_default(hook)?, 0) };
            match self.load(hook, stored) {
                Ok(policy) => break (policy, stored.number),
                // It may be readable later, so it is given up only if a withdrawal cannot wait.
                Err(Error::Store(error))
                    if may_refuse
                        && !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::InvalidData) =>
                {
                    return Err(Error::Store(error));
                }
                Err(error) => changes.push(withdrawal(hook, stored, format!("it does not load: {error}"))),
            }
            lineages.pop(hook);
        };
        for change in changes {
            record(lineages, hook, change, version(&policy, number));
        }
        Ok((policy, number))
    }

    fn load_default(&mut self, hook: Hook) -> Result<Runnable, Error> {
        let component = Builtin::default_for(hook).component();
        let program = self.compile(Digest::of(component), |_| Ok(component.to_vec()))?;
        Ok(Runnable::prepare(program, hook, Settings::default(), Budgets::default_for(hook))?)
    }

    fn load(&mut self, hook: Hook, version: &Version) -> Result<Runnable, Error> {
        let program = self.compile(version.digest, |store| store.load_component(version.digest))?;
        Ok(Runnable::prepare(program, hook, version.settings.clone(), version.budgets)?)
    }

    fn compile(
        &mut self,
        digest: Digest,
        read: impl FnOnce(&mut dyn PolicyStore) -> std::io::Result<Vec<u8>>,
    ) -> Result<Arc<Program>, Error> {
        if let Some(program) = self.compiled.get(&digest) {
            return Ok(program.clone());
        }
        let component = read(&mut *self.store).map_err(Error::Store)?;
        if Digest::of(&component) != digest {
            return Err(Error::Store(std::io::Error::new(
                ErrorKind::InvalidData,
                format!("the component {digest} has been altered"),
            )));
        }
        let program = Arc::new(self.sandbox.compile(&component)?);
        self.compiled.insert(digest, program.clone());
        Ok(program)
    }

    fn save(&mut self, lineages: &Lineages) -> Result<(), Error> {
        lineages.encode().and_then(|state| self.store.save_state(&state)).map_err(Error::Store)
    }

    fn prune(&mut self, lineages: &Lineages) {
        let newest = |count| {
            Hook::ALL.into_iter().flat_map(move |hook| lineages.kept(hook).take(count).map(|v| v.digest))
        };
        let defaults = Hook::ALL.map(|hook| Digest::of(Builtin::default_for(hook).component()));
        self.compiled.retain(|digest, _| defaults.into_iter().chain(newest(2)).any(|kept| kept == *digest));
        if let Err(error) = self.store.retain_components(&newest(usize::MAX).collect::<Vec<_>>()) {
            tracing::warn!(%error, "cannot delete an old component");
        }
    }
}
