//! The rollout's state as it passes between the members of a group. It comes from a store, and so is checked as input.

use std::collections::BTreeSet;
use std::io;

use super::hook_state::{HookState, MAX_BINDINGS, MAX_GIVEN_UP, MAX_KEPT_VERSIONS};
use super::library::newest_digests;
use super::state::{MAX_HISTORY_ENTRIES, State};
use crate::{Builtin, Change, Digest, Error, HistoryEntry, Hook, Options, Pauser, Upload};

/// No count that a host has made comes near this, and none that is below it can overflow.
const MAX_COUNT: u64 = 1 << 53;

/// Which version has which role, the pauses and the history.
pub struct SharedState(pub(crate) State);

impl SharedState {
    /// Reads a state, and refuses one that no host would have made.
    pub fn decode(bytes: &[u8]) -> Result<Self, Error> {
        let state = State::decode(bytes)?;
        let is_bounded = state.revision < MAX_COUNT && state.history.len() <= MAX_HISTORY_ENTRIES;
        if !is_bounded || !Hook::ALL.into_iter().all(|hook| is_sound(hook, &state.hooks[hook])) {
            return Err(Error::DamagedState("its versions or their roles are impossible".into()));
        }
        Ok(Self(state))
    }

    /// Writes it in the stored format.
    pub fn encode(&self) -> io::Result<Vec<u8>> {
        self.0.encode()
    }

    /// The number of changes so far.
    pub fn revision(&self) -> u64 {
        self.0.revision
    }

    /// The components that run, or that a rollback could reach.
    pub fn components(&self) -> Vec<Digest> {
        let mut digests = Vec::from_iter(newest_digests(&self.0, usize::MAX));
        digests.sort_by_cached_key(ToString::to_string);
        digests.dedup();
        digests
    }

    /// Holds each version that is new to this host to the host's own limits and keys.
    pub(super) fn fit_to_host(self, own: &State, options: &Options) -> Result<State, Error> {
        let Self(mut state) = self;
        let builtins = Builtin::ALL.iter().map(|builtin| Digest::of(builtin.component())).collect::<Vec<_>>();

        for hook in Hook::ALL {
            let known = Vec::from_iter(own.hooks[hook].newest_versions(usize::MAX));
            for version in state.hooks[hook].running().filter(|version| !known.contains(version)) {
                let upload = Upload::of_active(hook)
                    .fuel(version.budgets.fuel)
                    .memory_bytes(version.budgets.memory_bytes);
                upload.budgets(hook, options)?;
            }

            for version in state.hooks[hook].all_versions_mut().filter(|version| !known.contains(&&**version))
            {
                version.budgets.fuel = version.budgets.fuel.min(options.max_fuel[hook]);
                version.budgets.memory_bytes = version.budgets.memory_bytes.min(options.max_memory_bytes);
                // A built-in needs no signature, so the store's word is not enough to make it one.
                let is_known_builtin = builtins.contains(&version.digest)
                    || known.iter().any(|other| other.builtin && other.digest == version.digest);
                version.builtin &= is_known_builtin || options.trusted_keys.is_empty();
            }
        }
        Ok(state)
    }
}

impl State {
    /// Returns the operator's pause that is in force here, if `other` has never had it.
    pub(super) fn pause_unknown_to(&self, other: &Self) -> Option<&HistoryEntry> {
        let pause = self.history.iter().rfind(|entry| entry.change == Change::Paused)?;
        let may_have_forgotten =
            other.history.len() == MAX_HISTORY_ENTRIES && other.history[0].at >= pause.at;
        let is_unknown = !other.history.contains(pause) && !may_have_forgotten;
        (self.paused_by.contains(&Pauser::Operator) && is_unknown).then_some(pause)
    }
}

fn is_sound(hook: Hook, state: &HookState) -> bool {
    let mut numbers = BTreeSet::new();
    let has_own_numbers = state
        .newest_versions(usize::MAX)
        .all(|version| (1..=state.last_number).contains(&version.number) && numbers.insert(version.number));

    let upload_for = |scope: &crate::BindingScope| Upload::of_active(hook).scope(scope.clone());
    let has_valid_bindings = state.bindings.iter().all(|binding| {
        (1..=MAX_KEPT_VERSIONS).contains(&binding.versions.len())
            && !binding.scope.is_default()
            && upload_for(&binding.scope).check().is_ok()
    });
    let has_valid_candidate = state.candidate.as_ref().is_none_or(|candidate| {
        upload_for(&candidate.scope).stage(candidate.stage).guards(candidate.guards).check().is_ok()
    });

    let is_bounded = state.last_number < MAX_COUNT
        && state.uploads.len() <= MAX_KEPT_VERSIONS
        && state.bindings.len() <= MAX_BINDINGS
        && state.given_up.len() <= MAX_GIVEN_UP;
    is_bounded && has_own_numbers && has_valid_bindings && has_valid_candidate
}
