//! Carries out a change of the state: loads what it needs, stores it, and publishes it. No call waits for any of that.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use crossbeam_utils::sync::Unparker;
use evenkeel_policy::hook::MemoryEpoch;

use crate::live::{LiveHook, Outlet, Routes, Runnable, Running, ShadowJob};
use crate::rollout::library::Library;
use crate::rollout::state::{Event, State};
use crate::{Action, Change, Error, HistoryEntry, Hook, Origin, PerHook, Refusal, Scope, Stage, Upload};

/// By hook and version number.
type Cast = HashMap<(Hook, u64), Arc<Running>>;

pub(crate) struct Control {
    pub(crate) hooks: PerHook<Arc<LiveHook>>,
    pub(crate) state: State,
    pub(crate) library: Library,
    cast: Cast,
    epochs: u64,
    /// Of versions that no longer run.
    past_memory_discards: PerHook<u64>,
    /// After a forced change that the store has failed to take.
    is_unsaved: bool,
}

/// A change that is ready to publish.
struct Draft {
    state: State,
    cast: Cast,
    events: Vec<Event>,
}

#[derive(Clone, Copy, PartialEq)]
enum Urgency {
    /// It happens whole and stored, or not at all.
    Deliberate,
    /// It must happen, even if the store fails.
    Forced,
}

impl Control {
    pub(crate) fn open(
        mut library: Library,
        state: State,
        supervisor: &Unparker,
        shadows: &Outlet<ShadowJob>,
    ) -> Result<Self, Error> {
        let (mut draft, mut epochs) = (Draft { state, cast: Cast::new(), events: Vec::new() }, 0);
        draft.load(&mut library, &mut epochs, Urgency::Deliberate)?;
        if !draft.record(None).is_empty() {
            library.save(&draft.state)?;
        }
        let hooks =
            PerHook::from_fn(|hook| LiveHook::new(draft.routes(hook), supervisor.clone(), shadows.clone()));
        Ok(Self {
            hooks,
            state: draft.state,
            library,
            cast: draft.cast,
            epochs,
            past_memory_discards: PerHook::default(),
            is_unsaved: false,
        })
    }

    /// The version that is bound to exactly this scope, or else the default one.
    pub(crate) fn active(&self, hook: Hook, scope: &Scope) -> &Arc<Running> {
        active(&self.state, &self.cast, hook, scope)
    }

    pub(crate) fn memory_discards(&self, hook: Hook) -> u64 {
        self.past_memory_discards[hook] + memory_discards(self.cast.iter(), hook)
    }

    /// Gives one component its role on all of these hooks, or on none.
    pub(crate) fn upload(
        &mut self,
        upload: &Upload,
        policies: Vec<Runnable>,
    ) -> Result<Vec<HistoryEntry>, Error> {
        let (mut draft, scope) = (self.draft(), &upload.scope);
        let program = policies.first().map(|policy| policy.program.clone());
        for policy in policies {
            let hook = policy.hook;
            self.state.check_unchanged(hook, upload.origin.revision)?;
            self.check_canary(hook, upload)?;
            let version = policy.version(self.state.hooks[hook].next_number(), upload.source.clone());
            let (old, is_new_binding) = (
                self.active(hook, scope),
                !scope.is_default() && self.state.hooks[hook].active(scope).is_none(),
            );
            let inherited = (!is_new_binding
                && old.policy.description.memory_layout == policy.description.memory_layout)
                .then_some(old.epoch);
            let epoch = inherited.unwrap_or_else(|| next_epoch(&mut self.epochs));
            draft.events.extend(draft.state.upload(
                hook,
                scope,
                version.clone(),
                upload.stage,
                upload.guards,
            )?);
            draft.cast.insert((hook, version.number), Arc::new(Running::new(policy, version, epoch)));
        }
        program.iter().try_for_each(|program| self.library.add(program))?;
        self.commit(draft, upload.origin.by.as_deref(), Urgency::Deliberate)
    }

    pub(crate) fn act(&mut self, action: &Action, origin: &Origin) -> Result<Vec<HistoryEntry>, Error> {
        match *action {
            Action::Promote(hook) | Action::RollBack(hook, _) => {
                self.state.check_unchanged(hook, origin.revision)?
            }
            Action::Unbind(_) => self.state.check_unchanged(Hook::Poller, origin.revision)?,
            Action::Pause(_) | Action::Resume(_) => {}
        }
        let mut draft = self.draft();
        draft.events = draft.state.act(action)?;
        let urgency = if matches!(action, Action::Pause(_)) { Urgency::Forced } else { Urgency::Deliberate };
        self.commit(draft, origin.by.as_deref(), urgency)
    }

    /// Gives up each version that keeps failing or has broken a guard. What the store fails is tried again next time.
    pub(crate) fn withdraw_condemned(&mut self) {
        self.is_unsaved = self.is_unsaved && self.library.save(&self.state).is_err();
        let condemned = self
            .cast
            .iter()
            .filter(|((_, number), _)| *number > 0)
            .filter_map(|(&key, running)| Some((key, running.condemned.get()?.clone())));
        for ((hook, from), reason) in Vec::from_iter(condemned) {
            let mut draft = self.draft();
            draft.events.extend(draft.state.give_up(hook, from, Change::Withdrawn { from, reason }, true));
            if let Err(error) = self.commit(draft, None, Urgency::Forced) {
                tracing::error!(%hook, version = from, %error, "cannot complete a withdrawal");
            }
        }
    }

    fn check_canary(&self, hook: Hook, upload: &Upload) -> Result<(), Error> {
        let (Some(Stage::Canary(percent)), live) = (upload.stage, &self.hooks[hook]) else { return Ok(()) };
        let (routes, kind) = (live.routes.load(), if hook == Hook::Poller { "fleet" } else { "stream" });
        let in_scope =
            live.subjects().into_iter().filter(|subject| subject.key.would_follow(&upload.scope, &routes));
        match in_scope.map(|subject| subject.key.percentile()).reduce(f64::min) {
            Some(least) if least < percent => Ok(()),
            Some(least) => Err(Refusal::EmptyCanary(format!(
                "{percent} % selects no {kind}; the least that selects one is {} %",
                least.floor() + 1.0
            ))
            .into()),
            None => Err(Refusal::EmptyCanary(format!(
                "there is no {kind} for a {hook} canary to rule; wait for one, or name the other hook"
            ))
            .into()),
        }
    }

    fn draft(&self) -> Draft {
        Draft { state: self.state.clone(), cast: self.cast.clone(), events: Vec::new() }
    }

    fn commit(
        &mut self,
        mut draft: Draft,
        by: Option<&str>,
        urgency: Urgency,
    ) -> Result<Vec<HistoryEntry>, Error> {
        draft.load(&mut self.library, &mut self.epochs, urgency)?;
        self.log(&draft);
        let entries = draft.record(by);
        if urgency == Urgency::Deliberate {
            self.library.save(&draft.state)?;
        }
        for hook in Hook::ALL {
            self.past_memory_discards[hook] +=
                memory_discards(self.cast.iter().filter(|(key, _)| !draft.cast.contains_key(key)), hook);
            let routes = draft.routes(hook);
            self.hooks[hook].publish(|_| routes.clone());
        }
        (self.state, self.cast) = (draft.state, draft.cast);
        if urgency == Urgency::Forced {
            self.library.save(&self.state).inspect_err(|_| self.is_unsaved = true)?;
        }
        self.is_unsaved = false;
        self.library.prune(&self.state);
        Ok(entries)
    }

    fn log(&self, draft: &Draft) {
        for (hook, scope, change) in &draft.events {
            let running = match change {
                Change::Withdrawn { from, .. } => self.cast.get(&(*hook, *from)),
                Change::Staged { candidate, .. } => draft.cast.get(&(*hook, candidate.number)),
                _ => None,
            };
            let version = &running.unwrap_or_else(|| active(&draft.state, &draft.cast, *hook, scope)).version;
            let (digest, name, scope, change_text) =
                (version.digest, &version.name, scope.to_string(), change.to_string());
            let event = match change {
                Change::Withdrawn { .. } => {
                    tracing::error!(%hook, %digest, version = version.number, name, scope, change = change_text, "policy withdrawn");
                    continue;
                }
                Change::Uploaded | Change::Promoted => "policy swapped",
                Change::RolledBack { .. } => "policy rolled back",
                _ => "rollout changed",
            };
            tracing::info!(%hook, %digest, version = version.number, name, scope, change = change_text, "{event}");
        }
    }
}

impl Draft {
    /// Makes the cast fit the state. A version that will never load is withdrawn, and the one before it tried.
    fn load(&mut self, library: &mut Library, epochs: &mut u64, urgency: Urgency) -> Result<(), Error> {
        for hook in Hook::ALL {
            let missing = |draft: &Self| {
                draft.state.hooks[hook]
                    .roles()
                    .map(|(_, version)| version)
                    .find(|version| !draft.cast.contains_key(&(hook, version.number)))
                    .cloned()
            };
            while let Some(version) = missing(self) {
                let from = version.number;
                match library.load(hook, &version) {
                    Ok(policy) => {
                        drop(self.cast.insert(
                            (hook, from),
                            Arc::new(Running::new(policy, version, next_epoch(epochs))),
                        ))
                    }
                    Err(error) if may_load_later(&error, urgency) => return Err(error),
                    Err(error) => {
                        tracing::error!(%hook, digest = %version.digest, version = from, %error, "a stored version does not load");
                        self.events.extend(self.state.give_up(
                            hook,
                            from,
                            Change::Withdrawn { from, reason: format!("it does not load: {error}") },
                            false,
                        ));
                    }
                }
            }
            let state = &self.state.hooks[hook];
            let runs_default = state.active(&Scope::default()).is_none();
            self.cast.retain(|&(of, number), _| {
                of != hook
                    || (runs_default && number == 0)
                    || state.roles().any(|(_, version)| version.number == number)
            });
            if runs_default && !self.cast.contains_key(&(hook, 0)) {
                let policy = library.load_default(hook)?;
                let version = policy.version(0, None);
                self.cast.insert((hook, 0), Arc::new(Running::new(policy, version, next_epoch(epochs))));
            }
        }
        Ok(())
    }

    fn record(&mut self, by: Option<&str>) -> Vec<HistoryEntry> {
        let entry = |(hook, scope, change): Event| {
            let active = active(&self.state, &self.cast, hook, &scope).version.clone();
            let by = by.filter(|_| !matches!(change, Change::Withdrawn { .. })).map(Into::into);
            HistoryEntry { at: SystemTime::now(), hook, scope, by, change, active }
        };
        let entries: Vec<_> = self.events.drain(..).map(entry).collect();
        entries.iter().for_each(|entry| self.state.record(entry.clone()));
        entries
    }

    fn routes(&self, hook: Hook) -> Routes {
        let (state, running) = (&self.state.hooks[hook], |number| self.cast[&(hook, number)].clone());
        for (&(_, number), running) in self.cast.iter().filter(|((of, _), _)| *of == hook) {
            let candidate = state.candidate.as_ref().filter(|candidate| candidate.version.number == number);
            running
                .max_faults
                .store(candidate.map_or(u64::MAX, |candidate| candidate.guards.max_faults), Relaxed);
        }
        Routes {
            generation: 1,
            is_paused: !self.state.paused_by.is_empty(),
            default: active(&self.state, &self.cast, hook, &Scope::default()).clone(),
            bindings: state
                .bindings()
                .map(|(scope, version)| (scope.clone(), running(version.number)))
                .collect(),
            candidate: state
                .candidate
                .as_ref()
                .map(|candidate| (candidate.clone(), running(candidate.version.number))),
            recorder: None,
        }
    }
}

fn active<'a>(state: &State, cast: &'a Cast, hook: Hook, scope: &Scope) -> &'a Arc<Running> {
    let version = [scope, &Scope::default()].into_iter().find_map(|scope| state.hooks[hook].active(scope));
    &cast[&(hook, version.map_or(0, |version| version.number))]
}

fn memory_discards<'a>(cast: impl Iterator<Item = (&'a (Hook, u64), &'a Arc<Running>)>, hook: Hook) -> u64 {
    cast.filter(|((of, _), _)| *of == hook)
        .map(|(_, running)| running.policy.log.memory_discards.load(Relaxed))
        .sum()
}

fn next_epoch(epochs: &mut u64) -> MemoryEpoch {
    *epochs += 1;
    MemoryEpoch(*epochs)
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
