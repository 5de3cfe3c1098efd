//! The rollout's state machine: which version has which role, as plain data. It is stored as JSON.

use std::collections::{BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

use crate::{
    Action, Change, Digest, Error, Guards, HistoryEntry, Hook, Pauser, PerHook, Scope, Settings, Stage,
    Version,
};

const FORMAT: u32 = 1;
/// How many uploads a rollback can step back through, in each scope.
const MAX_KEPT_VERSIONS: usize = 16;
const MAX_HISTORY_ENTRIES: usize = 200;
const MAX_GIVEN_UP: usize = 200;
const MAX_BINDINGS: usize = 64;

pub(crate) type Event = (Hook, Scope, Change);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct State {
    pub(crate) hooks: PerHook<HookState>,
    /// Counts changes.
    #[serde(default)]
    pub(crate) revision: u64,
    #[serde(default)]
    pub(crate) paused_by: BTreeSet<Pauser>,
    /// Oldest first.
    pub(crate) history: VecDeque<HistoryEntry>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct HookState {
    last_number: u64,
    /// The revision of its last change.
    changed_at: u64,
    /// Of the default binding. The active version comes last, and below the first lies the built-in.
    uploads: VecDeque<Version>,
    /// The most specific first. None is empty.
    bindings: Vec<(Scope, VecDeque<Version>)>,
    pub(crate) candidate: Option<Candidate>,
    /// With the settings, if only those were given up.
    given_up: VecDeque<(Digest, Option<Settings>)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Candidate {
    pub(crate) version: Version,
    pub(crate) scope: Scope,
    pub(crate) stage: Stage,
    pub(crate) guards: Guards,
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    format: u32,
    #[serde(flatten)]
    content: T,
}

impl State {
    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, Error> {
        let damaged = |error: serde_json::Error| Error::DamagedState(error.to_string());
        match serde_json::from_slice::<Stored<serde::de::IgnoredAny>>(bytes).map_err(damaged)?.format {
            found if found > FORMAT => Err(Error::NewerFormat { found, supported: FORMAT }),
            _ => Ok(serde_json::from_slice::<Stored<Self>>(bytes).map_err(damaged)?.content),
        }
    }

    pub(crate) fn encode(&self) -> std::io::Result<Vec<u8>> {
        Ok(serde_json::to_vec_pretty(&Stored { format: FORMAT, content: self })?)
    }

    pub(crate) fn check_unchanged(&self, hook: Hook, since: Option<u64>) -> Result<(), Error> {
        if since.is_none_or(|revision| self.hooks[hook].changed_at <= revision) {
            return Ok(());
        }
        let last = self.history.iter().rfind(|entry| entry.hook == hook);
        let what = last.map_or("it changed".into(), |last| {
            let HistoryEntry { by, change, scope, active, .. } = last;
            format!(
                "{} {change}, and {scope} runs version {}",
                by.as_deref().unwrap_or("the host"),
                active.number
            )
        });
        Err(Error::Conflict(format!(
            "the {hook} hook has changed meanwhile ({what}); look at its status, and try again"
        )))
    }

    pub(crate) fn upload(
        &mut self,
        hook: Hook,
        scope: &Scope,
        version: Version,
        stage: Option<Stage>,
        guards: Guards,
    ) -> Result<Vec<Event>, Error> {
        let state = &mut self.hooks[hook];
        state.last_number = version.number;
        state.given_up.retain(|given_up| !fits(given_up, version.digest, &version.settings));
        let superseded = state.candidate.take_if(|candidate| stage.is_some() || candidate.scope == *scope);
        let superseded =
            superseded.map(|old| (hook, old.scope, Change::Superseded { from: old.version.number }));
        let change = if let Some(stage) = stage {
            state.candidate =
                Some(Candidate { version: version.clone(), scope: scope.clone(), stage, guards });
            Change::Staged { candidate: Box::new(version), stage }
        } else {
            state.activate(scope, version)?;
            Change::Uploaded
        };
        Ok(superseded.into_iter().chain([(hook, scope.clone(), change)]).collect())
    }

    pub(crate) fn act(&mut self, action: &Action) -> Result<Vec<Event>, Error> {
        let on_both = |has_changed, change: Change| {
            Hook::ALL
                .into_iter()
                .filter(|_| has_changed)
                .map(|hook| (hook, Scope::default(), change.clone()))
                .collect()
        };
        Ok(match *action {
            Action::Promote(hook) => {
                let no_candidate = || {
                    Error::Conflict(format!(
                        "the {hook} hook has no candidate; upload one with --shadow or --canary"
                    ))
                };
                let Candidate { version, scope, .. } =
                    self.hooks[hook].candidate.take().ok_or_else(no_candidate)?;
                self.hooks[hook].activate(&scope, version)?;
                vec![(hook, scope, Change::Promoted)]
            }
            Action::RollBack(hook, ref scope) => {
                let state = &self.hooks[hook];
                let candidate = state
                    .candidate
                    .as_ref()
                    .filter(|candidate| scope.is_default() || candidate.scope == *scope);
                let nothing =
                    || if scope.is_default() { Error::NothingToRollBack(hook) } else { not_bound(scope) };
                let from = candidate
                    .map(|candidate| &candidate.version)
                    .or(state.active(scope))
                    .ok_or_else(nothing)?
                    .number;
                Vec::from_iter(self.give_up(hook, from, Change::RolledBack { from }, true))
            }
            Action::Unbind(ref scope) => {
                let bindings = &mut self.hooks.poller.bindings;
                bindings.remove(
                    bindings.iter().position(|(bound, _)| bound == scope).ok_or_else(|| not_bound(scope))?,
                );
                vec![(Hook::Poller, scope.clone(), Change::Unbound)]
            }
            Action::Pause(pauser) => on_both(self.paused_by.insert(pauser), Change::Paused),
            Action::Resume(pauser) => on_both(self.paused_by.remove(&pauser), Change::Resumed),
        })
    }

    /// Ends the role of the candidate or active version with this number. The built-in default has to stay.
    pub(crate) fn give_up(
        &mut self,
        hook: Hook,
        number: u64,
        change: Change,
        is_at_fault: bool,
    ) -> Option<Event> {
        let state = &mut self.hooks[hook];
        let (scope, version) = match state.candidate.take_if(|candidate| candidate.version.number == number) {
            Some(Candidate { scope, version, .. }) => (scope, version),
            None => {
                let bound = state.bindings.iter_mut().map(|(scope, versions)| (scope.clone(), versions));
                let mut all = bound.chain([(Scope::default(), &mut state.uploads)]);
                all.find_map(|(scope, versions)| {
                    Some((scope, versions.pop_back_if(|version| version.number == number)?))
                })?
            }
        };
        state.bindings.retain(|(_, versions)| !versions.is_empty());
        if is_at_fault {
            let is_component_in_use =
                version.builtin || state.roles().any(|(_, other)| other.digest == version.digest);
            push_bounded(
                &mut state.given_up,
                (version.digest, is_component_in_use.then_some(version.settings)),
                MAX_GIVEN_UP,
            );
        }
        if is_at_fault && matches!(change, Change::Withdrawn { .. }) {
            state.forget_earlier_uploads_of_the_last_given_up();
        }
        Some((hook, scope, change))
    }

    pub(crate) fn record(&mut self, entry: HistoryEntry) {
        self.revision += 1;
        // A pause overwrites nobody's work.
        if !matches!(entry.change, Change::Paused | Change::Resumed) {
            self.hooks[entry.hook].changed_at = self.revision;
        }
        push_bounded(&mut self.history, entry, MAX_HISTORY_ENTRIES);
    }
}

impl HookState {
    /// Or a later withdrawal would fall back to it.
    fn forget_earlier_uploads_of_the_last_given_up(&mut self) {
        let Some(given_up) = self.given_up.back() else { return };
        for versions in self.bindings.iter_mut().map(|(_, versions)| versions).chain([&mut self.uploads]) {
            let active = versions.back().map(|version| version.number);
            versions.retain(|version| {
                Some(version.number) == active || !fits(given_up, version.digest, &version.settings)
            });
        }
    }

    pub(crate) fn next_number(&self) -> u64 {
        self.last_number + 1
    }

    /// `None` for the built-in default, and for a scope that is not bound.
    pub(crate) fn active(&self, scope: &Scope) -> Option<&Version> {
        if scope.is_default() {
            self.uploads.back()
        } else {
            self.bindings.iter().find(|(bound, _)| bound == scope)?.1.back()
        }
    }

    /// The bindings other than the default, most specific first.
    pub(crate) fn bindings(&self) -> impl Iterator<Item = (&Scope, &Version)> {
        self.bindings.iter().filter_map(|(scope, versions)| Some((scope, versions.back()?)))
    }

    /// Every uploaded version that runs, and its scope.
    pub(crate) fn roles(&self) -> impl Iterator<Item = (Scope, &Version)> {
        let candidate = self.candidate.iter().map(|candidate| (&candidate.scope, &candidate.version));
        let default = self.uploads.back().map(|version| (Scope::default(), version));
        default
            .into_iter()
            .chain(self.bindings().chain(candidate).map(|(scope, version)| (scope.clone(), version)))
    }

    /// The components of the candidate, and of this many versions of each scope.
    pub(crate) fn digests(&self, newest: usize) -> impl Iterator<Item = Digest> {
        let lineages = self.bindings.iter().map(|(_, versions)| versions).chain([&self.uploads]);
        let kept = lineages.flat_map(move |versions| versions.iter().rev().take(newest));
        kept.chain(self.candidate.iter().map(|candidate| &candidate.version)).map(|version| version.digest)
    }

    pub(crate) fn has_given_up(&self, digest: Digest, settings: &Settings) -> bool {
        self.given_up.iter().any(|given_up| fits(given_up, digest, settings))
    }

    fn activate(&mut self, scope: &Scope, version: Version) -> Result<(), Error> {
        if scope.is_default() {
            push_bounded(&mut self.uploads, version, MAX_KEPT_VERSIONS);
        } else if let Some((_, versions)) = self.bindings.iter_mut().find(|(bound, _)| bound == scope) {
            push_bounded(versions, version, MAX_KEPT_VERSIONS);
        } else if self.bindings.len() < MAX_BINDINGS {
            self.bindings.push((scope.clone(), [version].into()));
            self.bindings.sort_by_cached_key(|(scope, _)| scope.rank());
        } else {
            return Err(Error::Conflict(format!(
                "there are {MAX_BINDINGS} bindings already; unbind one, or use a wider pattern"
            )));
        }
        Ok(())
    }
}

fn fits((given_up, only_with): &(Digest, Option<Settings>), digest: Digest, settings: &Settings) -> bool {
    *given_up == digest && only_with.as_ref().is_none_or(|only_with| only_with == settings)
}

fn not_bound(scope: &Scope) -> Error {
    Error::Conflict(format!(
        "no version is bound to {scope}; give the patterns as `policy status` shows them"
    ))
}

pub(crate) fn push_bounded<T>(queue: &mut VecDeque<T>, item: T, limit: usize) {
    queue.drain(..(queue.len() + 1).saturating_sub(limit));
    queue.push_back(item);
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;
    use crate::Budgets;

    const HOOK: Hook = Hook::Poller;

    fn version(state: &State) -> Version {
        let (number, settings) =
            (state.hooks.poller.next_number(), "x = 0.1\ny = 18446744073709".parse().unwrap());
        let digest = Digest::of(&number.to_le_bytes());
        Version {
            number,
            name: "a".into(),
            digest,
            settings,
            budgets: Budgets::default_for(HOOK),
            source: None,
            builtin: false,
        }
    }

    #[test]
    fn under_any_sequence_no_version_has_two_roles_all_is_bounded_and_a_restart_changes_nothing() {
        let (mut rng, mut state) = (fastrand::Rng::with_seed(7), State::default());
        for step in 0..3000 {
            let scope =
                Scope::new(rng.bool().then(|| rng.u8(..if step < 1500 { 3 } else { 200 }).to_string()), None);
            let (active, mut next) = (version(&state), state.clone());
            let stage = [None, None, Some(Stage::Shadow), Some(Stage::Canary(12.5))][rng.usize(..4)];
            let events = match rng.u8(..12) {
                0 => next.act(&Action::Promote(HOOK)),
                1 | 2 => next.act(&Action::RollBack(HOOK, scope)),
                3 => next.act(&Action::Unbind(scope)),
                4 => next.act(&if rng.bool() {
                    Action::Pause(Pauser::File)
                } else {
                    Action::Resume(Pauser::File)
                }),
                _ => next.upload(HOOK, &scope, active.clone(), stage, Guards::default()),
            };
            let Ok(events) = events else { continue };
            for (hook, scope, change) in events {
                next.record(HistoryEntry {
                    at: SystemTime::now(),
                    hook,
                    scope,
                    by: None,
                    change,
                    active: active.clone(),
                });
            }
            let poller = &next.hooks.poller;
            assert_eq!(
                BTreeSet::from_iter(poller.roles().map(|(_, version)| version.number)).len(),
                poller.roles().count()
            );
            assert!(
                poller.roles().all(|(_, version)| !poller.has_given_up(version.digest, &version.settings))
            );
            assert!(
                poller.bindings.is_sorted_by_key(|(scope, _)| scope.rank())
                    && poller.bindings.len() <= MAX_BINDINGS
            );
            state = next;
            if step % 200 == 0 {
                assert_eq!(State::decode(&state.encode().unwrap()).unwrap(), state);
            }
        }
        let poller = &state.hooks.poller;
        assert_eq!((state.history.len(), poller.given_up.len()), (MAX_HISTORY_ENTRIES, MAX_GIVEN_UP));
        assert!(poller.uploads.len() <= MAX_KEPT_VERSIONS && poller.bindings.len() > MAX_BINDINGS - 5);
    }

    #[test]
    fn a_newer_or_damaged_file_is_refused() {
        assert!(matches!(
            State::decode(br#"{"format": 2, "x": 1}"#),
            Err(Error::NewerFormat { found: 2, .. })
        ));
        assert!(matches!(State::decode(br#"{"format": 1"#), Err(Error::DamagedState(_))));
    }
}
