//! A change that is being prepared, on a copy of the state.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use evenkeel_policy::hook::MemoryEpoch;

use super::live_versions::{BUILTIN_DEFAULT, LiveVersions};
use super::loader::{Loader, Wanted};
use super::state::{Blame, Event, State};
use crate::live::{LiveBinding, LiveCandidate, LiveVersion, Routes};
use crate::{BindingScope, Change, HistoryEntry, Hook, Version};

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

/// An epoch that no version has had, so that its version starts with empty memory.
pub(super) fn fresh_epoch() -> MemoryEpoch {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    MemoryEpoch(NEXT.fetch_add(1, Relaxed))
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
    /// The error names a version that the loader has not tried yet.
    pub(super) fn fit_versions(&mut self, loader: &Loader<'_>) -> Result<(), Box<Wanted>> {
        for hook in Hook::ALL {
            while let Some(wanted) = self.first_unloaded(hook) {
                match loader.outcome(&wanted) {
                    Some(Ok(live)) => self.versions.insert(live.clone()),
                    Some(Err(reason)) => {
                        let from = wanted.number();
                        let change = Change::Withdrawn { from, reason: reason.clone() };
                        let event = self.state.give_up(hook, from, change, Blame::StoredCopy);
                        self.events.extend(event);
                    }
                    None => return Err(Box::new(wanted)),
                }
            }
        }
        self.drop_ended_versions();
        Ok(())
    }

    pub(super) fn drop_ended_versions(&mut self) {
        for hook in Hook::ALL {
            let state = &self.state.hooks[hook];
            self.versions.retain(hook, |number| {
                (state.runs_builtin_default() && number == BUILTIN_DEFAULT)
                    || state.running().any(|version| version.number == number)
            });
        }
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

    fn first_unloaded(&self, hook: Hook) -> Option<Wanted> {
        let state = &self.state.hooks[hook];
        let is_unloaded = |number| self.versions.get(hook, number).is_none();
        let version = state.running().find(|version| is_unloaded(version.number)).cloned();
        let lacks_default = state.runs_builtin_default() && is_unloaded(BUILTIN_DEFAULT);

        // What the stored state runs is no fallback, even if another of the hook's versions is withdrawn.
        let is_fallback = self.events.iter().any(|event| {
            let is_withdrawal = event.hook == hook && matches!(event.change, Change::Withdrawn { .. });
            is_withdrawal && state.active(&event.scope) == version.as_ref()
        });
        (version.is_some() || lacks_default).then_some(Wanted { hook, version, is_fallback })
    }
}
