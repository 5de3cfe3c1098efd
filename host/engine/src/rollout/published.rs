//! What calls and reads see of the rollout. Nothing here waits for a compile or for the store.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;

use super::live_versions::LiveVersions;
use super::state::State;
use crate::live::{LiveHook, LiveVersion, Routes};
use crate::sandbox::Program;
use crate::{BindingScope, Digest, Hook, HookStatus, Pauser, PerHook, Status};

pub(crate) struct Published {
    pub(crate) hooks: PerHook<Arc<LiveHook>>,
    /// Routes are published only under this lock, so that no change can overwrite a pause that it has not seen.
    latest: Mutex<Latest>,
}

/// The rollout after one change.
pub(crate) struct Snapshot {
    pub(crate) state: State,
    pub(crate) compiled: HashMap<Digest, Arc<Program>>,
    pub(super) versions: LiveVersions,
    /// The memory discards of versions that no longer run.
    pub(super) past_memory_discards: PerHook<u64>,
}

struct Latest {
    snapshot: Arc<Snapshot>,
    pauses: BTreeMap<Pauser, Pauses>,
    /// The store's error, for as long as it lacks a forced change.
    unsaved: Option<String>,
}

#[derive(Default)]
struct Pauses {
    begun: u64,
    /// The pauses that are in force, and may not be in the state yet.
    under_way: usize,
}

/// Holds every hook paused for as long as it lives, whatever is published meanwhile.
pub(super) struct PauseUnderWay<'a> {
    published: &'a Published,
    pauser: Pauser,
}

impl Published {
    pub(super) fn new(hooks: PerHook<Arc<LiveHook>>, snapshot: Snapshot) -> Self {
        let latest = Latest { snapshot: Arc::new(snapshot), pauses: BTreeMap::new(), unsaved: None };
        Self { hooks, latest: Mutex::new(latest) }
    }

    pub(crate) fn snapshot(&self) -> Arc<Snapshot> {
        self.latest.lock().snapshot.clone()
    }

    pub(crate) fn status(&self) -> Status {
        let latest = self.latest.lock();
        let snapshot = latest.snapshot.clone();
        let unsaved = latest.unsaved.clone();
        let mut paused_by = snapshot.state.paused_by.clone();
        paused_by.extend(latest.pausers_under_way());
        drop(latest);

        let PerHook { poller, throttle, dispatch, admission } = PerHook::from_fn(|hook| {
            HookStatus::of(&self.hooks[hook], &snapshot.state.hooks[hook], snapshot.memory_discards(hook))
        });
        let paused_by = paused_by.into_iter().collect();
        Status {
            poller,
            throttle,
            dispatch,
            admission,
            paused_by,
            revision: snapshot.state.revision,
            unsaved,
        }
    }

    pub(super) fn replace(&self, snapshot: Snapshot, routes: &PerHook<Routes>) {
        let mut latest = self.latest.lock();
        let is_pause_under_way = latest.pausers_under_way().next().is_some();
        for hook in Hook::ALL {
            let is_paused = routes[hook].is_paused || is_pause_under_way;
            self.hooks[hook].publish(|_| Routes { is_paused, ..routes[hook].clone() });
        }
        latest.snapshot = Arc::new(snapshot);
    }

    pub(super) fn begin_pause(&self, pauser: Pauser) -> PauseUnderWay<'_> {
        let mut latest = self.latest.lock();
        let pauses = latest.pauses.entry(pauser).or_default();
        pauses.begun += 1;
        pauses.under_way += 1;
        for hook in Hook::ALL {
            self.hooks[hook].publish(|old| Routes { is_paused: true, ..old.clone() });
        }
        PauseUnderWay { published: self, pauser }
    }

    pub(super) fn pauses_begun(&self, pauser: Pauser) -> u64 {
        self.latest.lock().pauses.get(&pauser).map_or(0, |pauses| pauses.begun)
    }

    pub(super) fn is_unsaved(&self) -> bool {
        self.latest.lock().unsaved.is_some()
    }

    pub(super) fn set_unsaved(&self, error: Option<String>) {
        self.latest.lock().unsaved = error;
    }
}

impl Latest {
    fn pausers_under_way(&self) -> impl Iterator<Item = Pauser> {
        self.pauses.iter().filter(|(_, pauses)| pauses.under_way > 0).map(|(&pauser, _)| pauser)
    }
}

impl Drop for PauseUnderWay<'_> {
    fn drop(&mut self) {
        self.published.latest.lock().pauses.entry(self.pauser).or_default().under_way -= 1;
    }
}

impl Snapshot {
    /// The version that is bound to exactly this scope, or else the default one.
    pub(crate) fn active(&self, hook: Hook, scope: &BindingScope) -> &Arc<LiveVersion> {
        self.versions.active(&self.state, hook, scope)
    }

    fn memory_discards(&self, hook: Hook) -> u64 {
        let present: u64 = self.versions.of(hook).map(|live| live.policy.log.memory_discards()).sum();
        self.past_memory_discards[hook] + present
    }
}
