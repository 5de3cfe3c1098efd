//! The rollout's state machine: which version has which role, as plain data.

use std::collections::{BTreeSet, VecDeque};

use super::hook_state::{Candidate, HookState, Removed};
use crate::bounded::push_bounded;
use crate::hook::wording::cannot_be_bound;
use crate::{
    Action, BindingScope, Change, Digest, Error, Guards, HistoryEntry, Hook, Pauser, PerHook, Refusal, Stage,
    Version, remedy,
};

pub(super) const MAX_HISTORY_ENTRIES: usize = 200;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct State {
    pub(crate) hooks: PerHook<HookState>,
    /// The number of changes so far.
    pub(crate) revision: u64,
    pub(crate) paused_by: BTreeSet<Pauser>,
    /// The newest changes, oldest first.
    pub(crate) history: VecDeque<HistoryEntry>,
}

/// A change of the state that is not yet in its history.
pub(super) struct Event {
    pub(super) hook: Hook,
    pub(super) scope: BindingScope,
    pub(super) change: Change,
}

/// What was wrong with a version that is given up.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Blame {
    /// The version itself was, so nothing may upload it again unasked.
    Version,
    /// Only its stored copy was.
    StoredCopy,
}

impl State {
    /// Refuses a change from somebody who has not seen the hook's last one.
    pub(super) fn check_unchanged(&self, hook: Hook, seen_revision: Option<u64>) -> Result<(), Error> {
        if seen_revision.is_none_or(|revision| self.hooks[hook].changed_at <= revision) {
            return Ok(());
        }
        let what = match self.history.iter().rfind(|entry| entry.hook == hook) {
            Some(HistoryEntry { by, change, scope, active, .. }) => {
                let who = by.as_deref().unwrap_or("the host");
                format!("{who} {change}, and {scope} runs version {}", active.number)
            }
            None => "it changed".into(),
        };
        Err(Error::Conflict(format!(
            "the {hook} hook has changed meanwhile ({what}); look at its status, and try again"
        )))
    }

    pub(super) fn upload(
        &mut self,
        hook: Hook,
        scope: &BindingScope,
        version: Version,
        stage: Option<Stage>,
        guards: Guards,
    ) -> Result<Vec<Event>, Error> {
        let state = &mut self.hooks[hook];
        state.last_number = version.number;
        state.given_up.retain(|given_up| !given_up.covers(version.digest, &version.settings));

        let mut events = Vec::new();
        let superseded = state.candidate.take_if(|candidate| stage.is_some() || candidate.scope == *scope);
        if let Some(old) = superseded {
            events.push(Event {
                hook,
                scope: old.scope,
                change: Change::Superseded { from: old.version.number },
            });
        }

        let change = if let Some(stage) = stage {
            state.candidate =
                Some(Candidate { version: version.clone(), scope: scope.clone(), stage, guards });
            Change::Staged { candidate: Box::new(version), stage }
        } else {
            state.activate(scope, version)?;
            Change::Uploaded
        };
        events.push(Event { hook, scope: scope.clone(), change });
        Ok(events)
    }

    pub(super) fn act(&mut self, action: &Action) -> Result<Vec<Event>, Error> {
        match action {
            Action::Promote(hook) => self.promote(*hook, &BindingScope::default()),
            Action::PromoteIn(hook, scope) => self.promote(*hook, scope),
            Action::Canary { hook, percent, guards } => self.make_canary(*hook, *percent, *guards),
            Action::Unbar(hook, digest) => self.unbar(*hook, *digest),
            Action::RollBack(hook, scope) => self.roll_back(*hook, scope),
            Action::Unbind(scope) => self.unbind(Hook::IMPLIED, scope),
            Action::UnbindFrom(hook, scope) => self.unbind(*hook, scope),
            Action::Pause(pauser) => {
                let has_changed = self.paused_by.insert(*pauser);
                Ok(if has_changed { on_every_hook(&Change::Paused) } else { Vec::new() })
            }
            Action::Resume(pauser) => {
                let has_changed = self.paused_by.remove(pauser);
                Ok(if has_changed { on_every_hook(&Change::Resumed) } else { Vec::new() })
            }
        }
    }

    /// Ends the role of the candidate or active version with this number. The built-in default has to stay.
    pub(super) fn give_up(&mut self, hook: Hook, number: u64, change: Change, blame: Blame) -> Option<Event> {
        let state = &mut self.hooks[hook];
        let Removed { scope, version } = state.remove(number)?;

        if blame == Blame::Version {
            let given_up = state.remember_given_up(version);
            if matches!(change, Change::Withdrawn { .. }) {
                state.forget_earlier_uploads(&given_up);
            }
        }
        Some(Event { hook, scope, change })
    }

    /// Gives up the version with this number, if a newer one has taken its place.
    pub(super) fn withdraw_replaced(&mut self, hook: Hook, number: u64, change: Change) -> Option<Event> {
        let state = &mut self.hooks[hook];
        let Removed { scope, version } = state.remove_earlier(number)?;

        let is_uploaded_again =
            state.running().any(|other| other.digest == version.digest && other.settings == version.settings);
        if !is_uploaded_again {
            let given_up = state.remember_given_up(version);
            state.forget_earlier_uploads(&given_up);
        }
        Some(Event { hook, scope, change })
    }

    pub(super) fn record(&mut self, entry: HistoryEntry) {
        self.revision += 1;
        // A pause overwrites nobody's work.
        if !matches!(entry.change, Change::Paused | Change::Resumed) {
            self.hooks[entry.hook].changed_at = self.revision;
        }
        push_bounded(&mut self.history, entry, MAX_HISTORY_ENTRIES);
    }

    /// The default scope stands for the candidate's own.
    fn promote(&mut self, hook: Hook, asked: &BindingScope) -> Result<Vec<Event>, Error> {
        let state = &mut self.hooks[hook];
        let candidate = state.candidate.take().ok_or_else(|| no_candidate(hook))?;
        let scope = if asked.is_default() { &candidate.scope } else { asked };

        scope.check()?;
        if !scope.is_default() && !hook.can_be_bound() {
            return Err(Refusal::BadRollout(cannot_be_bound()).into());
        }
        if !candidate.scope.contains(scope) {
            return Err(Error::Conflict(format!(
                "the {hook} candidate is on trial for {}, and {scope} is not within that; \
                 promote it with no scope, or upload it for {scope}",
                candidate.scope
            )));
        }
        state.activate(scope, candidate.version)?;
        Ok(vec![Event { hook, scope: scope.clone(), change: Change::Promoted }])
    }

    fn make_canary(&mut self, hook: Hook, percent: f64, guards: Option<Guards>) -> Result<Vec<Event>, Error> {
        let candidate = self.hooks[hook].candidate.as_mut().ok_or_else(|| no_candidate(hook))?;
        candidate.stage = Stage::Canary(percent);
        candidate.guards = guards.unwrap_or(candidate.guards);

        let change =
            Change::Staged { candidate: Box::new(candidate.version.clone()), stage: candidate.stage };
        Ok(vec![Event { hook, scope: candidate.scope.clone(), change }])
    }

    fn unbar(&mut self, hook: Hook, digest: Option<Digest>) -> Result<Vec<Event>, Error> {
        if self.hooks[hook].unbar(digest) {
            return Ok(vec![Event {
                hook,
                scope: BindingScope::default(),
                change: Change::Unbarred { digest },
            }]);
        }
        match digest {
            Some(digest) => Err(Error::Conflict(format!(
                "{digest} is not barred on the {hook} hook; the status lists what is"
            ))),
            None => Ok(Vec::new()),
        }
    }

    fn roll_back(&mut self, hook: Hook, scope: &BindingScope) -> Result<Vec<Event>, Error> {
        let state = &self.hooks[hook];
        let newest = match &state.candidate {
            Some(candidate) if scope.is_default() || candidate.scope == *scope => Some(&candidate.version),
            _ => state.active(scope),
        };
        let from = match newest {
            Some(version) => version.number,
            None if scope.is_default() => return Err(Error::NothingToRollBack(hook)),
            None => return Err(not_bound(scope)),
        };

        let event = self.give_up(hook, from, Change::RolledBack { from }, Blame::Version);
        Ok(Vec::from_iter(event))
    }

    fn unbind(&mut self, hook: Hook, scope: &BindingScope) -> Result<Vec<Event>, Error> {
        let bindings = &mut self.hooks[hook].bindings;
        let index =
            bindings.iter().position(|binding| binding.scope == *scope).ok_or_else(|| not_bound(scope))?;
        bindings.remove(index);
        Ok(vec![Event { hook, scope: scope.clone(), change: Change::Unbound }])
    }
}

fn on_every_hook(change: &Change) -> Vec<Event> {
    Hook::ALL.map(|hook| Event { hook, scope: BindingScope::default(), change: change.clone() }).into()
}

fn no_candidate(hook: Hook) -> Error {
    Error::Conflict(format!("the {hook} hook has no candidate; {}", remedy::NO_CANDIDATE))
}

fn not_bound(scope: &BindingScope) -> Error {
    Error::Conflict(format!("no version is bound to {scope}; {}", remedy::NOT_BOUND))
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use fastrand::Rng;

    use super::*;
    use crate::Budgets;
    use crate::rollout::hook_state::{MAX_BINDINGS, MAX_GIVEN_UP, MAX_KEPT_VERSIONS};

    const HOOK: Hook = Hook::Poller;

    fn next_version(state: &State) -> Version {
        let number = state.hooks.poller.next_number();
        Version {
            number,
            name: "a".into(),
            digest: Digest::of(&number.to_le_bytes()),
            settings: "x = 0.1\ny = 18446744073709".parse().unwrap(),
            budgets: Budgets::default_for(HOOK),
            source: None,
            builtin: false,
        }
    }

    /// Returns the state after a random change, unless that is refused.
    fn after_random_change(state: &State, rng: &mut Rng, namespaces: u8) -> Option<State> {
        let namespace = rng.bool().then(|| rng.u8(..namespaces).to_string());
        let scope = BindingScope::new(namespace, None);
        let version = next_version(state);
        let stage = [None, None, Some(Stage::Shadow), Some(Stage::Canary(12.5))][rng.usize(..4)];

        let mut next = state.clone();
        let events = match rng.u8(..12) {
            0 => next.act(&Action::Promote(HOOK)),
            1 | 2 => next.act(&Action::RollBack(HOOK, scope)),
            3 => next.act(&Action::Unbind(scope)),
            4 if rng.bool() => next.act(&Action::Pause(Pauser::File)),
            4 => next.act(&Action::Resume(Pauser::File)),
            _ => next.upload(HOOK, &scope, version.clone(), stage, Guards::default()),
        };
        for Event { hook, scope, change } in events.ok()? {
            let active = version.clone();
            next.record(HistoryEntry { at: SystemTime::now(), hook, scope, by: None, change, active });
        }
        Some(next)
    }

    #[test]
    fn under_any_sequence_no_version_has_two_roles_all_is_bounded_and_a_restart_changes_nothing() {
        let mut rng = Rng::with_seed(7);
        let mut state = State::default();
        for step in 0..3000 {
            let namespaces = if step < 1500 { 3 } else { 200 };
            let Some(next) = after_random_change(&state, &mut rng, namespaces) else { continue };
            state = next;

            let poller = &state.hooks.poller;
            let numbers = BTreeSet::from_iter(poller.running().map(|version| version.number));
            assert_eq!(numbers.len(), poller.running().count());
            assert!(poller.running().all(|version| !poller.has_given_up(version.digest, &version.settings)));
            assert!(poller.bindings.is_sorted_by_key(|binding| binding.scope.rank()));
            assert!(poller.bindings.len() <= MAX_BINDINGS);
            if step % 200 == 0 {
                assert_eq!(State::decode(&state.encode().unwrap()).unwrap(), state);
            }
        }
        let poller = &state.hooks.poller;
        assert_eq!((state.history.len(), poller.given_up.len()), (MAX_HISTORY_ENTRIES, MAX_GIVEN_UP));
        assert!(poller.uploads.len() <= MAX_KEPT_VERSIONS && poller.bindings.len() > MAX_BINDINGS - 5);
    }

    #[test]
    fn a_binding_ends_on_the_named_hook_only() {
        let scope = BindingScope::new(Some("shop".into()), None);
        let mut state = State::default();
        state.upload(HOOK, &scope, next_version(&state), None, Guards::default()).unwrap();

        assert!(state.act(&Action::UnbindFrom(Hook::Throttle, scope.clone())).is_err());
        assert!(state.hooks[HOOK].active(&scope).is_some());
        state.act(&Action::UnbindFrom(HOOK, scope.clone())).unwrap();
        assert!(state.hooks[HOOK].active(&scope).is_none());
    }
}
