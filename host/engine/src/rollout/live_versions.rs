//! The versions that are loaded and have a role.

use std::collections::HashMap;
use std::sync::Arc;

use super::state::State;
use crate::live::LiveVersion;
use crate::{BindingScope, Hook, PerHook};

/// The number of a hook's built-in default.
pub(super) const BUILTIN_DEFAULT: u64 = 0;

#[derive(Clone, Default)]
pub(super) struct LiveVersions {
    by_number: PerHook<HashMap<u64, Arc<LiveVersion>>>,
}

impl LiveVersions {
    pub(super) fn insert(&mut self, live: Arc<LiveVersion>) {
        self.by_number[live.policy.hook].insert(live.version.number, live);
    }

    pub(super) fn get(&self, hook: Hook, number: u64) -> Option<&Arc<LiveVersion>> {
        self.by_number[hook].get(&number)
    }

    /// A version that has a role in the state which these versions were loaded for.
    pub(super) fn with_role(&self, hook: Hook, number: u64) -> &Arc<LiveVersion> {
        &self.by_number[hook][&number]
    }

    /// The version that is bound to exactly this scope, or else the default one.
    pub(super) fn active(&self, state: &State, hook: Hook, scope: &BindingScope) -> &Arc<LiveVersion> {
        let state = &state.hooks[hook];
        let uploaded = state.active(scope).or_else(|| state.active(&BindingScope::default()));
        self.with_role(hook, uploaded.map_or(BUILTIN_DEFAULT, |version| version.number))
    }

    pub(super) fn of(&self, hook: Hook) -> impl Iterator<Item = &Arc<LiveVersion>> {
        self.by_number[hook].values()
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Arc<LiveVersion>> {
        Hook::ALL.into_iter().flat_map(|hook| self.of(hook))
    }

    pub(super) fn retain(&mut self, hook: Hook, is_needed: impl Fn(u64) -> bool) {
        self.by_number[hook].retain(|&number, _| is_needed(number));
    }

    /// A built-in default is left out, as there is nothing to take its place.
    pub(super) fn marked_for_withdrawal(&self) -> Vec<Arc<LiveVersion>> {
        let uploaded = self.all().filter(|live| live.version.number != BUILTIN_DEFAULT);
        uploaded.filter(|live| live.withdrawal_reason.get().is_some()).cloned().collect()
    }
}
