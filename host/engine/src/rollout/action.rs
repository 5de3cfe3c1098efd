//! How a version is tried before it rules, and what an operator can ask for.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::live::Figure;
use crate::{BindingScope, Digest, Hook, Vitals};

/// How a candidate runs beside the active version.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Stage {
    /// It sees what the active version sees, with its own memory and weights, and changes nothing.
    Shadow,
    /// It rules about this percentage of whole fleets, streams or tenants. A larger one adds to the same selection.
    Canary(f64),
}

impl fmt::Display for Stage {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Shadow => out.write_str("a shadow"),
            Self::Canary(percent) => write!(out, "a canary at {percent} %"),
        }
    }
}

/// A candidate that goes past one of these is withdrawn.
///
/// All but the faults and the refusals apply to each fleet or stream of a canary, over ten seconds, and only where the figure
/// is also worse than it was before the canary.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Guards {
    /// The number of faults that a candidate may have. The default is 0.
    pub max_faults: u64,
    /// The limit on [`Vitals::imbalance`].
    pub max_imbalance: Option<f64>,
    /// The limit on [`Vitals::wait_ms`].
    #[serde(with = "humantime_serde")]
    pub max_wait: Option<Duration>,
    /// The limit on [`Vitals::lag_ms`].
    #[serde(with = "humantime_serde")]
    pub max_lag: Option<Duration>,
    /// The share of its calls, from 0 to 1, that an admission canary may refuse beyond those that the active version
    /// would. The default is 0.5.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_refusals: Option<f64>,
}

impl Guards {
    /// The limit on a figure, in the unit that [`Vitals`] has for it.
    pub(crate) fn limit(&self, figure: Figure) -> Option<f64> {
        let millis = |limit: Duration| limit.as_secs_f64() * 1000.0;
        match figure {
            Figure::Imbalance => self.max_imbalance,
            Figure::Wait => self.max_wait.map(millis),
            Figure::Lag => self.max_lag.map(millis),
            Figure::Refusals => self.max_refusals,
        }
    }

    /// Describes the first figure that is over its limit and worse than before, if there is one.
    pub(crate) fn breach(&self, now: &Vitals, before: &Vitals) -> Option<String> {
        Figure::ALL.into_iter().find_map(|figure| {
            let limit = self.limit(figure)?;
            let value = figure.value_in(now)?;
            let is_worse = figure.value_in(before).is_none_or(|before| value > before);
            let is_breach = value > limit && is_worse;
            is_breach.then(|| format!("its {} was {value:.1}, over the guard of {limit}", figure.label()))
        })
    }
}

/// A change that needs no upload. Each takes effect at once.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Action {
    /// Makes the hook's candidate the active version of its scope.
    Promote(Hook),
    /// Gives up the candidate, if the scope is its own or the default. Otherwise returns the scope to its
    /// previous version, with empty memory; a binding that has none ends.
    RollBack(Hook, BindingScope),
    /// Ends a binding of the poller hook, with all of its versions.
    Unbind(BindingScope),
    /// Forces stock behaviour on every hook, whatever its versions.
    Pause(Pauser),
    /// Lifts this pauser's pause.
    Resume(Pauser),
    /// Ends a binding of this hook, with all of its versions.
    UnbindFrom(Hook, BindingScope),
    /// Makes the hook's candidate the active version of this scope, which must lie within the candidate's own.
    /// The default scope stands for the candidate's own.
    PromoteIn(Hook, BindingScope),
    /// Turns a shadow into a canary, or changes a canary's share. It keeps its settings, budgets and scope.
    Canary {
        /// The hook whose candidate changes.
        hook: Hook,
        /// The share, as in [`Stage::Canary`].
        percent: f64,
        /// With `None`, the candidate keeps its guards.
        guards: Option<Guards>,
    },
    /// Lets a followed file take up a component that was withdrawn or rolled back, or with `None` all of them.
    Unbar(Hook, Option<Digest>),
}

impl Action {
    /// The one hook that the action changes. A pause and its end are for all of them.
    pub(crate) fn hook(&self) -> Option<Hook> {
        match self {
            Self::Promote(hook)
            | Self::RollBack(hook, _)
            | Self::UnbindFrom(hook, _)
            | Self::PromoteIn(hook, _)
            | Self::Canary { hook, .. }
            | Self::Unbar(hook, _) => Some(*hook),
            Self::Unbind(_) => Some(Hook::IMPLIED),
            Self::Pause(_) | Self::Resume(_) => None,
        }
    }
}

/// Who has paused the policies. Each has a pause of its own, and either is enough.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Pauser {
    /// A person.
    Operator,
    /// The file that the host follows.
    File,
}

/// Who asks for a change, and what they knew.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Origin {
    /// The name that the history gives for the change.
    pub by: Option<String>,
    /// The [`Status::revision`](crate::Status::revision) that they saw. If the hook has changed since, the
    /// change is refused.
    pub revision: Option<u64>,
}

impl Origin {
    /// A change that is to be made whatever has happened meanwhile.
    pub fn by(name: impl Into<String>) -> Self {
        Self { by: Some(name.into()), revision: None }
    }

    /// Says that whoever asks has seen this revision.
    #[must_use]
    pub fn revision(self, revision: impl Into<Option<u64>>) -> Self {
        Self { revision: revision.into(), ..self }
    }
}
