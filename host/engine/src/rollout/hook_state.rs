//! The versions of one hook and their roles, as plain data.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::bounded::push_bounded;
use crate::{Barred, BindingScope, Digest, Error, Guards, Settings, Stage, Version};

/// How many uploads a rollback can step back through, in each scope.
pub(super) const MAX_KEPT_VERSIONS: usize = 16;
pub(super) const MAX_GIVEN_UP: usize = 200;
pub(super) const MAX_BINDINGS: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct HookState {
    pub(super) last_number: u64,
    /// The revision of the hook's last change.
    pub(super) changed_at: u64,
    /// The versions of the default binding. The active one comes last, and below the first lies the built-in.
    pub(super) uploads: VecDeque<Version>,
    /// The other bindings, most specific first. Each has at least one version.
    pub(super) bindings: Vec<BoundVersions>,
    pub(super) candidate: Option<Candidate>,
    /// What was rolled back or withdrawn and not uploaded since, oldest first.
    pub(super) given_up: VecDeque<GivenUp>,
}

// The order of these fields is part of stored format 1.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct BoundVersions {
    pub(super) scope: BindingScope,
    /// The active version comes last.
    pub(super) versions: VecDeque<Version>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Candidate {
    pub(super) version: Version,
    pub(super) scope: BindingScope,
    pub(super) stage: Stage,
    pub(super) guards: Guards,
}

// The order of these fields is part of stored format 1.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct GivenUp {
    digest: Digest,
    /// The settings, if only those were given up and not the whole component.
    settings: Option<Settings>,
}

/// A version that has just lost its role.
pub(super) struct Removed {
    pub(super) scope: BindingScope,
    pub(super) version: Version,
}

impl HookState {
    pub(super) fn next_number(&self) -> u64 {
        self.last_number + 1
    }

    /// The active version of a scope. There is none for the built-in default, or for a scope that is not bound.
    pub(super) fn active(&self, scope: &BindingScope) -> Option<&Version> {
        self.versions_of(scope)?.back()
    }

    /// The upload that takes the active version's place when that is given up.
    pub(super) fn previous(&self, scope: &BindingScope) -> Option<&Version> {
        self.versions_of(scope)?.iter().nth_back(1)
    }

    fn versions_of(&self, scope: &BindingScope) -> Option<&VecDeque<Version>> {
        if scope.is_default() {
            return Some(&self.uploads);
        }
        let binding = self.bindings.iter().find(|binding| binding.scope == *scope)?;
        Some(&binding.versions)
    }

    pub(super) fn runs_builtin_default(&self) -> bool {
        self.uploads.is_empty()
    }

    /// Every uploaded version that has a role.
    pub(super) fn running(&self) -> impl Iterator<Item = &Version> {
        self.newest_versions(1)
    }

    /// This many of the newest versions of each scope, and then the candidate.
    pub(super) fn newest_versions(&self, count: usize) -> impl Iterator<Item = &Version> {
        let bound = self.bindings.iter().map(|binding| &binding.versions);
        let of_each_scope = [&self.uploads].into_iter().chain(bound);
        let newest = of_each_scope.flat_map(move |versions| versions.iter().rev().take(count));
        newest.chain(self.candidate.iter().map(|candidate| &candidate.version))
    }

    pub(super) fn all_versions_mut(&mut self) -> impl Iterator<Item = &mut Version> {
        let bound = self.bindings.iter_mut().flat_map(|binding| &mut binding.versions);
        let candidate = self.candidate.iter_mut().map(|candidate| &mut candidate.version);
        self.uploads.iter_mut().chain(bound).chain(candidate)
    }

    pub(crate) fn has_given_up(&self, digest: Digest, settings: &Settings) -> bool {
        self.given_up.iter().any(|given_up| given_up.covers(digest, settings))
    }

    pub(super) fn barred(&self) -> Vec<Barred> {
        self.given_up
            .iter()
            .cloned()
            .map(|GivenUp { digest, settings }| Barred { digest, settings })
            .collect()
    }

    /// Forgets that this component was given up, or with `None` that any was. Returns whether one had been.
    pub(super) fn unbar(&mut self, digest: Option<Digest>) -> bool {
        let count_before = self.given_up.len();
        self.given_up.retain(|given_up| digest.is_some_and(|digest| given_up.digest != digest));
        self.given_up.len() < count_before
    }

    pub(super) fn activate(&mut self, scope: &BindingScope, version: Version) -> Result<(), Error> {
        if scope.is_default() {
            push_bounded(&mut self.uploads, version, MAX_KEPT_VERSIONS);
        } else if let Some(binding) = self.bindings.iter_mut().find(|binding| binding.scope == *scope) {
            push_bounded(&mut binding.versions, version, MAX_KEPT_VERSIONS);
        } else if self.bindings.len() < MAX_BINDINGS {
            self.bindings.push(BoundVersions { scope: scope.clone(), versions: [version].into() });
            self.bindings.sort_by_cached_key(|binding| binding.scope.rank());
        } else {
            return Err(Error::Conflict(format!(
                "there are {MAX_BINDINGS} bindings already; unbind one, or use a wider pattern"
            )));
        }
        Ok(())
    }

    /// Removes the candidate or active version with this number. A binding ends with its last version.
    pub(super) fn remove(&mut self, number: u64) -> Option<Removed> {
        if let Some(candidate) = self.candidate.take_if(|candidate| candidate.version.number == number) {
            return Some(Removed { scope: candidate.scope, version: candidate.version });
        }
        if let Some(version) = self.uploads.pop_back_if(|version| version.number == number) {
            return Some(Removed { scope: BindingScope::default(), version });
        }

        let removed = self.bindings.iter_mut().find_map(|binding| {
            let version = binding.versions.pop_back_if(|version| version.number == number)?;
            Some(Removed { scope: binding.scope.clone(), version })
        });
        self.bindings.retain(|binding| !binding.versions.is_empty());
        removed
    }

    /// Removes the version with this number, if it lies below the active one of its scope.
    pub(super) fn remove_earlier(&mut self, number: u64) -> Option<Removed> {
        let bound = self.bindings.iter_mut().map(|binding| (binding.scope.clone(), &mut binding.versions));
        for (scope, versions) in bound.chain([(BindingScope::default(), &mut self.uploads)]) {
            let index = versions.iter().position(|version| version.number == number);
            if let Some(index) = index.filter(|index| index + 1 < versions.len()) {
                return Some(Removed { scope, version: versions.remove(index)? });
            }
        }
        None
    }

    /// Remembers that a version was given up. If its component is a built-in or still runs, only its settings are.
    pub(super) fn remember_given_up(&mut self, version: Version) -> GivenUp {
        let is_component_in_use =
            version.builtin || self.running().any(|other| other.digest == version.digest);
        let given_up =
            GivenUp { digest: version.digest, settings: is_component_in_use.then_some(version.settings) };
        push_bounded(&mut self.given_up, given_up.clone(), MAX_GIVEN_UP);
        given_up
    }

    /// Drops the earlier uploads of what was given up, so that a later withdrawal cannot fall back to them.
    pub(super) fn forget_earlier_uploads(&mut self, given_up: &GivenUp) {
        let bound = self.bindings.iter_mut().map(|binding| &mut binding.versions);
        for versions in bound.chain([&mut self.uploads]) {
            let active = versions.back().map(|version| version.number);
            versions.retain(|version| {
                Some(version.number) == active || !given_up.covers(version.digest, &version.settings)
            });
        }
    }
}

impl GivenUp {
    pub(super) fn covers(&self, digest: Digest, settings: &Settings) -> bool {
        self.digest == digest && self.settings.as_ref().is_none_or(|given_up| given_up == settings)
    }
}
