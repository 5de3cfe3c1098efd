//! The engine at one moment, as plain data.

use std::collections::BTreeMap;
use std::ops::Index;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};

use crate::live::{LiveHook, Routes, Running, Subject};
use crate::rollout::state::Candidate;
use crate::{Guards, Hook, Pauser, Scope, Stage, Version};

const MAX_SUBJECTS_NAMED: usize = 100;

/// The state of both hooks.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Status {
    /// The poller hook.
    pub poller: HookStatus,
    /// The throttle hook.
    pub throttle: HookStatus,
    /// While there is any, both hooks behave as stock Temporal does.
    pub paused_by: Vec<Pauser>,
    /// Counts changes. See [`Origin::revision`](crate::Origin::revision).
    pub revision: u64,
}

impl Index<Hook> for Status {
    type Output = HookStatus;

    fn index(&self, hook: Hook) -> &HookStatus {
        if hook == Hook::Poller { &self.poller } else { &self.throttle }
    }
}

/// One hook's state. Counts run from the start of the engine, across versions.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HookStatus {
    /// The version of the default binding.
    pub active: Version,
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
    /// What the newest fault was.
    pub last_fault: Option<String>,
}

/// A poller version that rules some fleets only.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Binding {
    /// Which.
    pub scope: Scope,
    /// The version.
    pub active: Version,
}

/// A candidate, and how it has fared since it or the engine started.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CandidateStatus {
    /// The version.
    #[serde(flatten)]
    pub version: Version,
    /// The binding that a promotion gives it.
    pub scope: Scope,
    /// How it runs.
    pub stage: Stage,
    /// When it is withdrawn.
    pub guards: Guards,
    /// Its calls.
    pub decisions: u64,
    /// Those that trapped or went past a budget.
    pub faults: u64,
    /// Of a call.
    pub mean_fuel: u64,
    /// Of a call.
    pub most_fuel: u64,
    /// For a shadow.
    pub shadow: Option<ShadowStatus>,
    /// For a canary.
    pub canary: Option<CanaryStatus>,
}

/// A shadow's answers beside those of the active version.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ShadowStatus {
    /// Answers with the same effect.
    pub agreements: u64,
    /// The others, by what the shadow would have done.
    pub disagreements: BTreeMap<String, u64>,
    /// The newest of them.
    pub samples: Vec<String>,
    /// Observations that it was too slow to take.
    pub dropped: u64,
}

/// A canary's fleets or streams beside their past and the rest.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CanaryStatus {
    /// The first hundred that it rules, by name.
    pub selected: Vec<CanarySubject>,
    /// How many it rules.
    pub selected_count: usize,
    /// The others in its scope, together.
    pub rest: Vitals,
    /// How many those are.
    pub rest_count: usize,
}

/// One fleet or stream of a canary.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CanarySubject {
    /// Which.
    pub name: String,
    /// Just before the canary.
    pub before: Vitals,
    /// Under it.
    pub now: Vitals,
}

/// Means over the last 10 to 20 seconds with decisions. A figure that was not observed is `None`.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Vitals {
    /// In that time.
    pub faults: u64,
    /// A fleet's highest target over its lowest.
    pub imbalance: Option<f64>,
    /// The age of a fleet's backlog. A gateway does not see it.
    pub wait_ms: Option<f64>,
    /// The lag of a stream's median namespace.
    pub lag_ms: Option<f64>,
}

impl HookStatus {
    pub(crate) fn of(hook: &LiveHook, memory_discards: u64) -> Self {
        let routes = hook.routes.load();
        Self {
            active: routes.default.version.clone(),
            bindings: routes
                .bindings
                .iter()
                .map(|(scope, running)| Binding { scope: scope.clone(), active: running.version.clone() })
                .collect(),
            candidate: routes
                .candidate
                .as_ref()
                .map(|(candidate, running)| CandidateStatus::of(hook, &routes, candidate.clone(), running)),
            decisions: hook.decisions(),
            faults: hook.faults.load(Relaxed),
            fallbacks: hook.fallbacks.load(Relaxed),
            memory_discards,
            last_fault: hook.last_fault.lock().as_ref().map(ToString::to_string),
        }
    }

    /// The version that is bound to exactly this scope, or else the default one.
    pub fn active_in(&self, scope: &Scope) -> &Version {
        self.bindings
            .iter()
            .find(|binding| binding.scope == *scope)
            .map_or(&self.active, |binding| &binding.active)
    }
}

impl CandidateStatus {
    fn of(
        hook: &LiveHook,
        routes: &Routes,
        Candidate { version, scope, stage, guards }: Candidate,
        running: &Running,
    ) -> Self {
        let canary = if let Stage::Canary(percent) = stage {
            let in_scope =
                hook.subjects().into_iter().filter(|subject| subject.key.would_follow(&scope, routes));
            let (mut selected, rest): (Vec<_>, Vec<_>) =
                in_scope.partition(|subject| subject.key.percentile() < percent);
            selected.sort_by_cached_key(|subject| subject.key.to_string());
            let named = selected.iter().take(MAX_SUBJECTS_NAMED).map(|subject| {
                let (before, now) = subject.vitals_around(version.number);
                CanarySubject { name: subject.key.to_string(), before, now }
            });
            Some(CanaryStatus {
                selected: named.collect(),
                selected_count: selected.len(),
                rest: Subject::combined_vitals(rest.iter()),
                rest_count: rest.len(),
            })
        } else {
            None
        };
        let record = running.record.lock();
        let shadow = (stage == Stage::Shadow).then(|| ShadowStatus {
            agreements: record.agreements,
            disagreements: record.disagreements.iter().map(|(&kind, &count)| (kind.into(), count)).collect(),
            samples: record.samples.iter().cloned().collect(),
            dropped: record.dropped,
        });
        let (decisions, mean_fuel, most_fuel) =
            (record.decisions, record.total_fuel / record.decisions.max(1), record.most_fuel);
        Self {
            version,
            scope,
            stage,
            guards,
            decisions,
            faults: running.faults.load(Relaxed),
            mean_fuel,
            most_fuel,
            shadow,
            canary,
        }
    }
}
