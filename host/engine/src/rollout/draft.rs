//! A change that is being prepared, on a copy of the state.

use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use evenkeel_policy::hook::MemoryEpoch;

use super::library::Library;
use super::live_versions::{BUILTIN_DEFAULT, LiveVersions};
use super::state::{Blame, Event, State};
use crate::live::{LiveBinding, LiveCandidate, LiveVersion, Routes};
use crate::{BindingScope, Change, Error, HistoryEntry, Hook, Refusal, Version};

pub(super) struct Draft {
    pub(super) state: State,
    pub(super) versions: LiveVersions,
    /// What has happened to `state` and is not yet in its history.
    pub(super) events: Vec<Event>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Urgency {
    /// The change happens whole and stored, or not at all.
    Deliberate,
    /// The change must happen, even if the store fails.
    Forced,
}

#[derive(Default)]
pub(super) struct EpochCounter {
    last: u64,
}

impl EpochCounter {
    /// An epoch that no version has had, so that its version starts with empty memory.
    pub(super) fn fresh(&mut self) -> MemoryEpoch {
        self.last += 1;
        MemoryEpoch(self.last)
    }
}

impl Draft {
    pub(super) fn new(state: State, versions: LiveVersions) -> Self {
        Self { state, versions, events: Vec::new() }
    }

    /// The version that is bound to exactly this scope, or else the default one.
    pub(super) fn active(&self, hook: Hook, scope: &BindingScope) -> &Arc<LiveVersion> {
        self.versions.active(&self.state, hook, scope)
    }

    /// Makes the live versions fit the state. One that will never load is withdrawn, and the one before it tried.
    pub(super) fn load_versions(
        &mut self,
        library: &mut Library,
        epochs: &mut EpochCounter,
        urgency: Urgency,
    ) -> Result<(), Error> {
        for hook in Hook::ALL {
            while let Some(version) = self.first_unloaded(hook) {
                match library.load(hook, &version) {
                    Ok(policy) => self.versions.insert(LiveVersion::new(policy, version, epochs.fresh())),
                    Err(error) if may_load_later(&error, urgency) => return Err(error),
                    Err(error) => self.withdraw_unloadable(hook, &version, &error),
                }
            }

            let state = &self.state.hooks[hook];
            let runs_builtin = state.active(&BindingScope::default()).is_none();
            self.versions.retain(hook, |number| {
                (runs_builtin && number == BUILTIN_DEFAULT)
                    || state.running().any(|version| version.number == number)
            });

            if runs_builtin && self.versions.get(hook, BUILTIN_DEFAULT).is_none() {
                let policy = library.load_default(hook)?;
                let version = policy.version(BUILTIN_DEFAULT, None);
                self.versions.insert(LiveVersion::new(policy, version, epochs.fresh()));
            }
        }
        Ok(())
    }

    /// Moves the events into the history, and returns their entries.
    pub(super) fn record_events(&mut self, by: Option<&str>) -> Vec<HistoryEntry> {
        let mut entries = Vec::new();
        for Event { hook, scope, change } in std::mem::take(&mut self.events) {
            // A withdrawal is the host's doing, whoever's change it came with.
            let by = if matches!(change, Change::Withdrawn { .. }) { None } else { by.map(String::from) };
            let active = self.active(hook, &scope).version.clone();
            let entry = HistoryEntry { at: SystemTime::now(), hook, scope, by, change, active };
            self.state.record(entry.clone());
            entries.push(entry);
        }
        entries
    }

    /// Holds the hook's candidate to its guard on faults, and frees every other version from one.
    pub(super) fn arm_fault_guard(&self, hook: Hook) {
        for live in self.versions.of(hook) {
            let max_faults = match &self.state.hooks[hook].candidate {
                Some(candidate) if candidate.version.number == live.version.number => {
                    candidate.guards.max_faults
                }
                _ => u64::MAX,
            };
            live.max_faults.store(max_faults, Relaxed);
        }
    }

    pub(super) fn routes(&self, hook: Hook) -> Routes {
        let state = &self.state.hooks[hook];
        let live = |version: &Version| self.versions.with_role(hook, version.number).clone();

        let bindings = state.bindings.iter().filter_map(|binding| {
            let active = binding.versions.back()?;
            Some(LiveBinding { scope: binding.scope.clone(), live: live(active) })
        });
        let candidate = state.candidate.as_ref().map(|candidate| LiveCandidate {
            scope: candidate.scope.clone(),
            stage: candidate.stage,
            guards: candidate.guards,
            live: live(&candidate.version),
        });
        Routes {
            generation: 1,
            is_paused: !self.state.paused_by.is_empty(),
            default: self.active(hook, &BindingScope::default()).clone(),
            bindings: bindings.collect(),
            candidate,
            recorder: None,
        }
    }

    fn first_unloaded(&self, hook: Hook) -> Option<Version> {
        let mut running = self.state.hooks[hook].running();
        running.find(|version| self.versions.get(hook, version.number).is_none()).cloned()
    }

    fn withdraw_unloadable(&mut self, hook: Hook, version: &Version, error: &Error) {
        let from = version.number;
        tracing::error!(%hook, digest = %version.digest, version = from, %error, "a stored version does not load");

        let change = Change::Withdrawn { from, reason: format!("it does not load: {error}") };
        let event = self.state.give_up(hook, from, change, Blame::StoredCopy);
        self.events.extend(event);
    }
}

/// Whether the fault is this host's, and not the version's.
fn may_load_later(error: &Error, urgency: Urgency) -> bool {
    match error {
        Error::Store(error) => !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::InvalidData),
        // A withdrawal cannot wait for one slow compile after another.
        Error::Refused(refusal) => urgency == Urgency::Deliberate && matches!(refusal, Refusal::TooCostly(_)),
        _ => true,
    }
}
