//! The engine at one moment, as plain data.

use std::collections::BTreeMap;
use std::ops::Index;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};

use super::hook_state::HookState;
use crate::live::{BoundHook, LiveBinding, LiveCandidate, LiveHook, Routes};
use crate::{BindingScope, Budgets, Builtin, Digest, Guards, Hook, Pauser, Settings, Stage, Version};

const MAX_SUBJECTS_NAMED: usize = 100;

/// The state of every hook.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Status {
    /// The poller hook.
    pub poller: HookStatus,
    /// The throttle hook.
    pub throttle: HookStatus,
    /// The dispatch hook. A host that is too old to have one behaves as its default does.
    #[serde(default = "HookStatus::of_absent_dispatch")]
    pub dispatch: HookStatus,
    /// The admission hook, of which the same holds.
    #[serde(default = "HookStatus::of_absent_admission")]
    pub admission: HookStatus,
    /// Who has paused the policies. While anybody has, every hook behaves as stock Temporal does.
    pub paused_by: Vec<Pauser>,
    /// The number of changes so far. See [`Origin::revision`](crate::Origin::revision).
    pub revision: u64,
    /// The store's error, while a pause or a withdrawal is in force that a restart would undo.
    #[serde(default)]
    pub unsaved: Option<String>,
}

impl Index<Hook> for Status {
    type Output = HookStatus;

    fn index(&self, hook: Hook) -> &HookStatus {
        match hook {
            Hook::Poller => &self.poller,
            Hook::Throttle => &self.throttle,
            Hook::Dispatch => &self.dispatch,
            Hook::Admission => &self.admission,
        }
    }
}

/// One hook's state. Counts run from the start of the engine, across versions.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HookStatus {
    /// The version of the default binding.
    pub active: Version,
    /// The upload that a rollback makes active. With none, the built-in default is.
    #[serde(default)]
    pub previous: Option<Version>,
    /// The other bindings, most specific first.
    pub bindings: Vec<Binding>,
    /// A version on trial.
    pub candidate: Option<CandidateStatus>,
    /// Calls answered.
    pub decisions: u64,
    /// Calls that trapped or went past a budget.
    pub faults: u64,
    /// Calls that got the safe answer: the faults, and those during the backoff after one.
    pub fallbacks: u64,
    /// Calls in which the policy could not decode its memory.
    pub memory_discards: u64,
    /// Answers that the host overrode, as they took a fleet too far from the server's suggestions.
    #[serde(default)]
    pub guard_overrides: u64,
    /// What the newest fault was.
    pub last_fault: Option<String>,
    /// What was withdrawn or rolled back and not uploaded since, oldest first.
    #[serde(default)]
    pub barred: Vec<Barred>,
}

/// A component that a followed file cannot bring back, until [`Action::Unbar`](crate::Action::Unbar).
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Barred {
    /// The digest of the component.
    pub digest: Digest,
    /// The settings, if only those are barred and not the whole component.
    pub settings: Option<Settings>,
}

/// A version that rules some fleets only.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Binding {
    /// The fleets that this binding rules.
    pub scope: BindingScope,
    /// The version that rules them.
    pub active: Version,
    /// The upload that a rollback makes active. With none, the binding ends.
    #[serde(default)]
    pub previous: Option<Version>,
}

/// A candidate, and how it has fared since it or the engine started.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CandidateStatus {
    /// The candidate's version.
    #[serde(flatten)]
    pub version: Version,
    /// The binding that a promotion gives it.
    pub scope: BindingScope,
    /// How the candidate runs.
    pub stage: Stage,
    /// The limits past which it is withdrawn.
    pub guards: Guards,
    /// The number of calls that it has had.
    pub decisions: u64,
    /// The calls that trapped or went past a budget.
    pub faults: u64,
    /// The mean fuel of a call.
    pub mean_fuel: u64,
    /// The most fuel that a call has used.
    pub most_fuel: u64,
    /// How its answers compare, if it is a shadow.
    pub shadow: Option<ShadowStatus>,
    /// How what it rules has fared, if it is a canary.
    pub canary: Option<CanaryStatus>,
    /// Whom it refuses, if it is for the admission hook.
    #[serde(default)]
    pub refusals: Option<RefusalStatus>,
}

/// The calls that a shadow would have refused, or that a canary has refused, beside the active version.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RefusalStatus {
    /// The calls of all tenants.
    #[serde(flatten)]
    pub total: RefusalCounts,
    /// The hundred tenants that the candidate refuses most.
    pub tenants: Vec<TenantRefusals>,
}

/// One tenant, as the candidate names it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TenantRefusals {
    /// The tenant's name.
    pub tenant: String,
    /// Its calls.
    #[serde(flatten)]
    pub counts: RefusalCounts,
}

/// What two versions make of the same calls, outright or through their limits.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RefusalCounts {
    /// How many calls there were.
    pub calls: u64,
    /// How many of them the active version refuses.
    pub by_active: u64,
    /// How many of them the candidate refuses.
    pub by_candidate: u64,
}

/// A shadow's answers beside those of the active version.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ShadowStatus {
    /// The number of answers that had the same effect.
    pub agreements: u64,
    /// The other answers, counted by what the shadow would have done.
    pub disagreements: BTreeMap<String, u64>,
    /// The newest disagreements, in words.
    pub samples: Vec<String>,
    /// Observations that it was too slow to take.
    pub dropped: u64,
}

/// A canary's fleets or streams beside their past and the rest.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CanaryStatus {
    /// The first hundred fleets or streams that the canary rules, by name.
    pub selected: Vec<CanarySubject>,
    /// How many it rules.
    pub selected_count: usize,
    /// The vitals of the others in its scope, taken together.
    pub rest: Vitals,
    /// The number of those others.
    pub rest_count: usize,
}

/// One fleet or stream of a canary.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CanarySubject {
    /// The name of the fleet or stream.
    pub name: String,
    /// Its vitals just before the canary.
    pub before: Vitals,
    /// Its vitals under the canary.
    pub now: Vitals,
}

/// Means over the last 10 to 20 seconds with decisions. A figure that was not observed is `None`.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Vitals {
    /// The number of faults in that time.
    pub faults: u64,
    /// A fleet's highest target over its lowest.
    pub imbalance: Option<f64>,
    /// The age of a fleet's backlog. A gateway does not see that, and gives the wait of the fleet's tasks.
    pub wait_ms: Option<f64>,
    /// The lag of a stream's median namespace.
    pub lag_ms: Option<f64>,
}

impl HookStatus {
    fn of_absent_dispatch() -> Self {
        Self::of_absent(Hook::Dispatch)
    }

    fn of_absent_admission() -> Self {
        Self::of_absent(Hook::Admission)
    }

    fn of_absent(hook: Hook) -> Self {
        let builtin = Builtin::default_for(hook);
        let active = Version {
            number: 0,
            name: builtin.name().into(),
            digest: Digest::of(builtin.component()),
            settings: Settings::default(),
            budgets: Budgets::default_for(hook),
            source: None,
            builtin: true,
        };
        Self {
            active,
            previous: None,
            bindings: Vec::new(),
            candidate: None,
            decisions: 0,
            faults: 0,
            fallbacks: 0,
            memory_discards: 0,
            guard_overrides: 0,
            last_fault: None,
            barred: Vec::new(),
        }
    }

    pub(crate) fn of(hook: &LiveHook, state: &HookState, memory_discards: u64) -> Self {
        let routes = hook.routes.load();
        let binding = |LiveBinding { scope, live }: &LiveBinding| Binding {
            scope: scope.clone(),
            active: live.version.clone(),
            previous: state.previous(scope).cloned(),
        };
        Self {
            active: routes.default.version.clone(),
            previous: state.previous(&BindingScope::default()).cloned(),
            bindings: routes.bindings.iter().map(binding).collect(),
            candidate: routes
                .candidate
                .as_ref()
                .map(|candidate| CandidateStatus::of(hook, &routes, candidate)),
            decisions: hook.decisions(),
            faults: hook.faults.load(Relaxed),
            fallbacks: hook.fallbacks.load(Relaxed),
            memory_discards,
            guard_overrides: hook.guard_overrides.load(Relaxed),
            last_fault: hook.last_fault.lock().as_ref().map(ToString::to_string),
            barred: state.barred(),
        }
    }

    /// The version that is bound to exactly this scope, or else the default one.
    pub fn active_in(&self, scope: &BindingScope) -> &Version {
        self.bindings
            .iter()
            .find(|binding| binding.scope == *scope)
            .map_or(&self.active, |binding| &binding.active)
    }
}

impl CandidateStatus {
    fn of(hook: &LiveHook, routes: &Routes, candidate: &LiveCandidate) -> Self {
        let is_for_tenants = candidate.live.policy.hook == Hook::Admission;
        let canary = match candidate.stage {
            Stage::Canary(_) if is_for_tenants => Some(CanaryStatus::of_tenants(candidate)),
            Stage::Canary(percent) => Some(CanaryStatus::of(hook, routes, candidate, percent)),
            Stage::Shadow => None,
        };

        let record = candidate.live.record.lock();
        let shadow = (candidate.stage == Stage::Shadow).then(|| ShadowStatus {
            agreements: record.agreements,
            disagreements: record.disagreements.iter().map(|(&kind, &count)| (kind.into(), count)).collect(),
            samples: record.samples.iter().cloned().collect(),
            dropped: record.dropped,
        });
        Self {
            version: candidate.live.version.clone(),
            scope: candidate.scope.clone(),
            stage: candidate.stage,
            guards: candidate.guards,
            decisions: record.decisions,
            faults: candidate.live.faults.load(Relaxed),
            mean_fuel: record.total_fuel / record.decisions.max(1),
            most_fuel: record.most_fuel,
            shadow,
            canary,
            refusals: is_for_tenants.then(|| record.refusals.status()),
        }
    }
}

impl CanaryStatus {
    /// Tenants have no vitals. Their figures are in [`CandidateStatus::refusals`].
    fn of_tenants(canary: &LiveCandidate) -> Self {
        let refusals = &canary.live.record.lock().refusals;
        let (selected_count, rest_count) = refusals.tenant_counts();
        let subject = |named: TenantRefusals| CanarySubject {
            name: named.tenant,
            before: Vitals::default(),
            now: Vitals::default(),
        };
        let selected = refusals.status().tenants.into_iter().map(subject).collect();
        Self { selected, selected_count, rest: Vitals::default(), rest_count }
    }

    fn of(hook: &LiveHook, routes: &Routes, canary: &LiveCandidate, percent: f64) -> Self {
        let in_scope = hook.would_follow(&canary.scope, routes).into_iter();
        let (mut selected, rest): (Vec<_>, Vec<_>) =
            in_scope.partition(|bound| bound.key.percentile() < percent);
        selected.sort_by(|one, other| one.key.name.cmp(&other.key.name));

        let named = selected.iter().take(MAX_SUBJECTS_NAMED);
        Self {
            selected: named.map(|bound| bound.under_canary(canary.live.version.number)).collect(),
            selected_count: selected.len(),
            rest: BoundHook::combined_vitals(&rest),
            rest_count: rest.len(),
        }
    }
}
