//! Carries out a change of the state: stores it and publishes it. No call and no read waits for that.

use std::io;
use std::sync::Arc;

use crossbeam_utils::sync::Unparker;

use super::draft::{Draft, Urgency, fresh_epoch};
use super::library::Library;
use super::live_versions::{BUILTIN_DEFAULT, LiveVersions};
use super::loader::{Halt, Loader, Wanted};
use super::published::{Published, Snapshot};
use super::state::{Blame, Event, State};
use crate::live::{ConfiguredPolicy, LiveHook, LiveVersion, LossySender, ShadowJob};
use crate::sandbox::Sandbox;
use crate::{
    Action, BindingScope, Change, Error, Guards, HistoryEntry, Hook, Origin, PerHook, PolicyStore, Refusal,
    Stage, Upload,
};

/// The only writer of the store and of the published state.
pub(super) struct Control {
    pub(super) published: Arc<Published>,
    pub(super) library: Library,
}

impl Control {
    pub(super) fn open(
        sandbox: &Sandbox,
        store: Box<dyn PolicyStore>,
        supervisor: &Unparker,
        shadow_jobs: &LossySender<ShadowJob>,
    ) -> Result<Self, Error> {
        let (mut library, state) = Library::open(store)?;
        let mut draft = Draft::new(state, LiveVersions::default());
        let mut loader = Loader::new(sandbox, Urgency::Deliberate);
        while let Err(wanted) = draft.fit_versions(&loader) {
            loader.load(&wanted, library.code(&wanted))?;
        }

        let withdrawals = draft.record_events(None);
        log_changes(&withdrawals, &LiveVersions::default());

        let hooks = PerHook::from_fn(|hook| {
            draft.arm_fault_guard(hook);
            LiveHook::new(draft.routes(hook), supervisor.clone(), shadow_jobs.clone())
        });
        let snapshot = snapshot_of(draft, &mut library, PerHook::default());
        let mut control = Self { published: Arc::new(Published::new(hooks, snapshot)), library };
        if !withdrawals.is_empty() {
            control.save_withdrawal();
        }
        Ok(control)
    }

    /// Gives one component its role on all of these hooks, or on none.
    pub(super) fn upload(
        &mut self,
        upload: &Upload,
        policies: Vec<ConfiguredPolicy>,
    ) -> Result<Vec<HistoryEntry>, Error> {
        let Some(program) = policies.first().map(|policy| policy.program.clone()) else {
            return Ok(Vec::new());
        };
        let mut draft = self.draft();
        for policy in policies {
            self.add_version(&mut draft, upload, policy)?;
        }
        draft.drop_ended_versions();

        let saved = self.library.save_component(&program);
        let committed = saved.and_then(|()| self.commit(draft, upload.origin.by.as_deref()));
        if committed.is_err() {
            self.library.delete_unnamed_components();
        }
        committed
    }

    pub(super) fn act(
        &mut self,
        action: &Action,
        origin: &Origin,
        loader: &Loader<'_>,
    ) -> Result<Vec<HistoryEntry>, Halt> {
        let mut draft = self.draft();
        if let Some(hook) = action.hook() {
            draft.state.check_unchanged(hook, origin.revision)?;
        }
        draft.events = draft.state.act(action)?;
        if draft.events.is_empty() && !self.published.is_unsaved() {
            return Ok(Vec::new());
        }

        if let Action::Canary { hook, percent, guards } = *action {
            self.check_restaging(&draft, hook, percent, guards).map_err(Error::from)?;
        }
        draft.fit_versions(loader).map_err(Halt::Needs)?;

        let by = origin.by.as_deref();
        if !matches!(action, Action::Pause(_)) {
            return Ok(self.commit(draft, by)?);
        }
        let entries = self.force(draft, by);
        self.save().map_err(Error::PauseNotSaved)?;
        Ok(entries)
    }

    /// Replaces the state at revision `replacing` with that of a group, whole or not at all.
    pub(super) fn adopt(
        &mut self,
        state: &State,
        replacing: u64,
        loader: &Loader<'_>,
    ) -> Result<Vec<HistoryEntry>, Halt> {
        let before = self.published.snapshot();
        if before.state.revision != replacing {
            return Err(Error::Conflict("this host's policies have changed meanwhile".into()).into());
        }

        // Two members can give one number to different versions.
        let mut draft = Draft::new(state.clone(), before.versions.clone());
        for hook in Hook::ALL {
            let is_unchanged = |number| {
                let live = before.versions.with_role(hook, number);
                state.hooks[hook].running().any(|version| *version == live.version)
            };
            draft.versions.retain(hook, |number| number == BUILTIN_DEFAULT || is_unchanged(number));
        }
        draft.fit_versions(loader).map_err(Halt::Needs)?;
        if let Some(Event { hook, change: Change::Withdrawn { from, reason }, .. }) = draft.events.first() {
            return Err(Error::Conflict(format!(
                "version {from} of the {hook} hook cannot run here, as {reason}"
            ))
            .into());
        }

        self.library.save_state(state).map_err(Error::Store)?;
        self.publish(draft);
        self.published.set_unsaved(None);
        self.library.delete_unnamed_components();

        let known = &before.state.history;
        if let Some(lost) =
            known.back().filter(|last| last.change != Change::Paused && !state.history.contains(last))
        {
            let change = lost.change.to_string();
            tracing::warn!(hook = %lost.hook, change, "a change at another member has overruled this one; make it again if it is still wanted");
        }
        let news = Vec::from_iter(state.history.iter().filter(|entry| !known.contains(entry)).cloned());
        log_changes(&news, &before.versions);
        Ok(news)
    }

    /// Gives up a marked version, if it still has its role. The error names a version that must be loaded first.
    pub(super) fn withdraw(
        &mut self,
        live: &Arc<LiveVersion>,
        loader: &Loader<'_>,
    ) -> Result<(), Box<Wanted>> {
        let hook = live.policy.hook;
        let from = live.version.number;
        let mut draft = self.draft();
        if draft.versions.get(hook, from).is_none_or(|running| !Arc::ptr_eq(running, live)) {
            return Ok(());
        }

        let event = draft.state.give_up(hook, from, withdrawal_of(live), Blame::Version);
        draft.events.extend(event);
        draft.fit_versions(loader)?;
        self.force(draft, None);
        self.save_withdrawal();
        Ok(())
    }

    /// Saves the published state. If that fails, the status says so until a later save succeeds.
    pub(super) fn save(&mut self) -> io::Result<()> {
        let saved = self.library.save_state(&self.published.snapshot().state);
        self.published.set_unsaved(saved.as_ref().err().map(ToString::to_string));
        saved?;
        self.library.delete_unnamed_components();
        Ok(())
    }

    fn save_withdrawal(&mut self) {
        if let Err(error) = self.save() {
            tracing::error!(%error, "cannot save a withdrawal; it stands, and the save is tried again");
        }
    }

    fn add_version(&self, draft: &mut Draft, upload: &Upload, policy: ConfiguredPolicy) -> Result<(), Error> {
        let hook = policy.hook;
        let scope = &upload.scope;
        let before = self.published.snapshot();
        before.state.check_unchanged(hook, upload.origin.revision)?;
        if let Some(Stage::Canary(percent)) = upload.stage {
            self.check_canary(hook, scope, percent)?;
        }

        // Memory passes to the next version of the same binding, if it has the same layout.
        let old = before.active(hook, scope);
        let is_new_binding = !scope.is_default() && before.state.hooks[hook].active(scope).is_none();
        let has_same_layout = old.policy.description.memory_layout == policy.description.memory_layout;
        let epoch = if has_same_layout && !is_new_binding { old.epoch } else { fresh_epoch() };

        let version = policy.version(before.state.hooks[hook].next_number(), upload.source.clone());
        let events = draft.state.upload(hook, scope, version.clone(), upload.stage, upload.guards)?;
        draft.events.extend(events);
        draft.versions.insert(Arc::new(LiveVersion::new(policy, version, epoch)));
        Ok(())
    }

    /// Makes the checks that the draft's candidate would have had if it had been uploaded as this canary.
    fn check_restaging(
        &self,
        draft: &Draft,
        hook: Hook,
        percent: f64,
        guards: Option<Guards>,
    ) -> Result<(), Refusal> {
        let upload = Upload::of_active(hook).stage(Stage::Canary(percent)).guards(guards.unwrap_or_default());
        upload.check()?;
        upload.check_guards(&[hook])?;
        match &draft.state.hooks[hook].candidate {
            Some(candidate) => self.check_canary(hook, &candidate.scope, percent),
            None => Ok(()),
        }
    }

    /// Refuses a canary that would rule nothing.
    fn check_canary(&self, hook: Hook, scope: &BindingScope, percent: f64) -> Result<(), Refusal> {
        // Tenants come and go, so nothing says now whom a share will select.
        if hook == Hook::Admission {
            return Ok(());
        }
        let live_hook = &self.published.hooks[hook];
        let in_scope = live_hook.would_follow(scope, &live_hook.routes.load());
        let least_percentile = in_scope.iter().map(|bound| bound.key.percentile()).reduce(f64::min);

        let subject = hook.subject();
        let problem = match least_percentile {
            Some(least) if least < percent => return Ok(()),
            Some(least) => {
                let enough = least.floor() + 1.0;
                format!("{percent} % selects no {subject}; the least that selects one is {enough} %")
            }
            None => format!(
                "there is no {subject} for a {hook} canary to rule; wait for one, or name another hook"
            ),
        };
        Err(Refusal::EmptyCanary(problem))
    }

    fn draft(&self) -> Draft {
        let snapshot = self.published.snapshot();
        Draft::new(snapshot.state.clone(), snapshot.versions.clone())
    }

    /// Stores a change, and only then publishes and logs it.
    fn commit(&mut self, mut draft: Draft, by: Option<&str>) -> Result<Vec<HistoryEntry>, Error> {
        let before = self.published.snapshot();
        // A marked version that the change replaces must not stay behind for a rollback to find.
        for live in before.versions.marked_for_withdrawal() {
            let hook = live.policy.hook;
            let event = draft.state.withdraw_replaced(hook, live.version.number, withdrawal_of(&live));
            draft.events.extend(event);
        }

        let entries = draft.record_events(by);
        self.library.save_state(&draft.state).map_err(Error::Store)?;
        self.publish(draft);
        self.published.set_unsaved(None);
        log_changes(&entries, &before.versions);
        self.library.delete_unnamed_components();
        Ok(entries)
    }

    /// Logs and publishes a change that stands whether or not it can then be saved.
    fn force(&mut self, mut draft: Draft, by: Option<&str>) -> Vec<HistoryEntry> {
        let entries = draft.record_events(by);
        log_changes(&entries, &self.published.snapshot().versions);
        self.publish(draft);
        entries
    }

    fn publish(&mut self, draft: Draft) {
        let before = self.published.snapshot();
        let past_memory_discards = PerHook::from_fn(|hook| {
            let ended = before
                .versions
                .of(hook)
                .filter(|live| draft.versions.get(hook, live.version.number).is_none());
            before.past_memory_discards[hook]
                + ended.map(|live| live.policy.log.memory_discards()).sum::<u64>()
        });

        let routes = PerHook::from_fn(|hook| {
            draft.arm_fault_guard(hook);
            draft.routes(hook)
        });
        self.published.replace(snapshot_of(draft, &mut self.library, past_memory_discards), &routes);
    }
}

fn snapshot_of(draft: Draft, library: &mut Library, past_memory_discards: PerHook<u64>) -> Snapshot {
    let Draft { state, versions, .. } = draft;
    library.keep_at_hand(&state, &versions);
    Snapshot { state, versions, compiled: library.compiled.clone(), past_memory_discards }
}

fn withdrawal_of(live: &LiveVersion) -> Change {
    let reason = live.withdrawal_reason.get().cloned().unwrap_or_default();
    Change::Withdrawn { from: live.version.number, reason }
}

/// `ran_before` has the versions that were running before these changes.
fn log_changes(entries: &[HistoryEntry], ran_before: &LiveVersions) {
    for entry in entries {
        let hook = entry.hook;
        let scope = entry.scope.to_string();
        let change = entry.change.to_string();
        let named = match &entry.change {
            Change::Withdrawn { from, .. } => match ran_before.get(hook, *from) {
                Some(live) => &live.version,
                // A stored version that did not load is known only by its number.
                None => {
                    tracing::error!(%hook, version = from, scope, change, "policy withdrawn");
                    continue;
                }
            },
            Change::Staged { candidate, .. } => &**candidate,
            _ => &entry.active,
        };

        let digest = named.digest;
        let version = named.number;
        let name = &named.name;
        let message = match entry.change {
            Change::Withdrawn { .. } => {
                tracing::error!(%hook, %digest, version, name, scope, change, "policy withdrawn");
                continue;
            }
            Change::Uploaded | Change::Promoted => "policy swapped",
            Change::RolledBack { .. } => "policy rolled back",
            _ => "rollout changed",
        };
        tracing::info!(%hook, %digest, version, name, scope, change, "{message}");
    }
}
