//! Carries out a change of the state: loads what it needs, stores it, and publishes it. No call waits for that.

use std::sync::Arc;

use crossbeam_utils::sync::Unparker;

use super::draft::{Draft, EpochCounter, Urgency};
use super::library::Library;
use super::live_versions::LiveVersions;
use super::state::{Blame, Event, State};
use crate::live::{ConfiguredPolicy, LiveHook, LiveVersion, LossySender, ShadowJob};
use crate::{
    Action, BindingScope, Change, Error, HistoryEntry, Hook, Origin, PerHook, Refusal, Stage, Upload,
};

pub(crate) struct Control {
    pub(crate) hooks: PerHook<Arc<LiveHook>>,
    pub(crate) state: State,
    pub(crate) library: Library,
    versions: LiveVersions,
    epochs: EpochCounter,
    /// The memory discards of versions that no longer run.
    past_memory_discards: PerHook<u64>,
    /// Whether the store has failed to take a forced change.
    is_unsaved: bool,
}

impl Control {
    pub(crate) fn open(
        mut library: Library,
        state: State,
        supervisor: &Unparker,
        shadow_jobs: &LossySender<ShadowJob>,
    ) -> Result<Self, Error> {
        let mut epochs = EpochCounter::default();
        let mut draft = Draft::new(state, LiveVersions::default());
        draft.load_versions(&mut library, &mut epochs, Urgency::Deliberate)?;

        let withdrawals = draft.record_events(None);
        if !withdrawals.is_empty() {
            library.save(&draft.state)?;
        }

        let hooks = PerHook::from_fn(|hook| {
            draft.arm_fault_guard(hook);
            LiveHook::new(draft.routes(hook), supervisor.clone(), shadow_jobs.clone())
        });
        Ok(Self {
            hooks,
            state: draft.state,
            library,
            versions: draft.versions,
            epochs,
            past_memory_discards: PerHook::default(),
            is_unsaved: false,
        })
    }

    /// The version that is bound to exactly this scope, or else the default one.
    pub(crate) fn active(&self, hook: Hook, scope: &BindingScope) -> &Arc<LiveVersion> {
        self.versions.active(&self.state, hook, scope)
    }

    pub(crate) fn memory_discards(&self, hook: Hook) -> u64 {
        let present: u64 = self.versions.of(hook).map(|live| live.policy.log.memory_discards()).sum();
        self.past_memory_discards[hook] + present
    }

    /// Gives one component its role on all of these hooks, or on none.
    pub(crate) fn upload(
        &mut self,
        upload: &Upload,
        policies: Vec<ConfiguredPolicy>,
    ) -> Result<Vec<HistoryEntry>, Error> {
        let program = policies.first().map(|policy| policy.program.clone());
        let mut draft = self.draft();
        for policy in policies {
            self.add_version(&mut draft, upload, policy)?;
        }

        if let Some(program) = &program {
            self.library.add(program)?;
        }
        self.commit(draft, upload.origin.by.as_deref(), Urgency::Deliberate)
    }

    pub(crate) fn act(&mut self, action: &Action, origin: &Origin) -> Result<Vec<HistoryEntry>, Error> {
        if let Some(hook) = action.hook() {
            self.state.check_unchanged(hook, origin.revision)?;
        }

        let mut draft = self.draft();
        draft.events = draft.state.act(action)?;
        let urgency = if matches!(action, Action::Pause(_)) { Urgency::Forced } else { Urgency::Deliberate };
        self.commit(draft, origin.by.as_deref(), urgency)
    }

    /// Gives up each version that keeps failing or has broken a guard. A save that fails is tried again next time.
    pub(crate) fn withdraw_marked_versions(&mut self) {
        if self.is_unsaved {
            self.is_unsaved = self.library.save(&self.state).is_err();
        }

        for live in self.versions.marked_for_withdrawal() {
            let hook = live.policy.hook;
            let from = live.version.number;
            let reason = live.withdrawal_reason.get().cloned().unwrap_or_default();

            let mut draft = self.draft();
            let event = draft.state.give_up(hook, from, Change::Withdrawn { from, reason }, Blame::Version);
            draft.events.extend(event);
            if let Err(error) = self.commit(draft, None, Urgency::Forced) {
                tracing::error!(%hook, version = from, %error, "cannot complete a withdrawal");
            }
        }
    }

    fn add_version(
        &mut self,
        draft: &mut Draft,
        upload: &Upload,
        policy: ConfiguredPolicy,
    ) -> Result<(), Error> {
        let hook = policy.hook;
        let scope = &upload.scope;
        self.state.check_unchanged(hook, upload.origin.revision)?;
        if let Some(Stage::Canary(percent)) = upload.stage {
            self.check_canary(hook, scope, percent)?;
        }

        // Memory passes to the next version of the same binding, if it has the same layout.
        let old = self.active(hook, scope);
        let is_new_binding = !scope.is_default() && self.state.hooks[hook].active(scope).is_none();
        let has_same_layout = old.policy.description.memory_layout == policy.description.memory_layout;
        let epoch = if has_same_layout && !is_new_binding { old.epoch } else { self.epochs.fresh() };

        let version = policy.version(self.state.hooks[hook].next_number(), upload.source.clone());
        let events = draft.state.upload(hook, scope, version.clone(), upload.stage, upload.guards)?;
        draft.events.extend(events);
        draft.versions.insert(LiveVersion::new(policy, version, epoch));
        Ok(())
    }

    /// Refuses a canary that would rule nothing.
    fn check_canary(&self, hook: Hook, scope: &BindingScope, percent: f64) -> Result<(), Refusal> {
        let live_hook = &self.hooks[hook];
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
                "there is no {subject} for a {hook} canary to rule; wait for one, or name the other hook"
            ),
        };
        Err(Refusal::EmptyCanary(problem))
    }

    fn draft(&self) -> Draft {
        Draft::new(self.state.clone(), self.versions.clone())
    }

    fn commit(
        &mut self,
        mut draft: Draft,
        by: Option<&str>,
        urgency: Urgency,
    ) -> Result<Vec<HistoryEntry>, Error> {
        draft.load_versions(&mut self.library, &mut self.epochs, urgency)?;
        for event in &draft.events {
            self.log_event(event, &draft);
        }
        let entries = draft.record_events(by);

        match urgency {
            Urgency::Deliberate => {
                self.library.save(&draft.state)?;
                self.publish(draft);
                self.is_unsaved = false;
            }
            Urgency::Forced => {
                self.publish(draft);
                let saved = self.library.save(&self.state);
                self.is_unsaved = saved.is_err();
                saved?;
            }
        }
        self.library.prune(&self.state);
        Ok(entries)
    }

    fn publish(&mut self, draft: Draft) {
        for hook in Hook::ALL {
            let ended =
                self.versions.of(hook).filter(|live| draft.versions.get(hook, live.version.number).is_none());
            self.past_memory_discards[hook] +=
                ended.map(|live| live.policy.log.memory_discards()).sum::<u64>();

            draft.arm_fault_guard(hook);
            let routes = draft.routes(hook);
            self.hooks[hook].publish(|_| routes.clone());
        }
        self.state = draft.state;
        self.versions = draft.versions;
    }

    fn log_event(&self, event: &Event, draft: &Draft) {
        let hook = event.hook;
        let named = match &event.change {
            Change::Withdrawn { from, .. } => self.versions.get(hook, *from),
            Change::Staged { candidate, .. } => draft.versions.get(hook, candidate.number),
            _ => None,
        };
        let live = named.unwrap_or_else(|| draft.active(hook, &event.scope));

        let digest = live.version.digest;
        let version = live.version.number;
        let name = &live.version.name;
        let scope = event.scope.to_string();
        let change = event.change.to_string();
        let message = match event.change {
            Change::Withdrawn { .. } => {
                tracing::error!(%hook, %digest, version, name, scope, change, "policy withdrawn");
                return;
            }
            Change::Uploaded | Change::Promoted => "policy swapped",
            Change::RolledBack { .. } => "policy rolled back",
            _ => "rollout changed",
        };
        tracing::info!(%hook, %digest, version, name, scope, change, "{message}");
    }
}
