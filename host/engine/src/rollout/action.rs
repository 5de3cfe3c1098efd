//! How a version is tried before it rules, and what an operator can ask for.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Hook, Scope, Vitals};

/// How a candidate runs beside the active version.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Stage {
    /// It sees what the active version sees, with its own memory and weights, and changes nothing.
    Shadow,
    /// It rules about this percentage of whole fleets or streams. A larger one adds to the same selection.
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
/// All but the faults apply to each fleet or stream of a canary, over ten seconds, and only where the figure
/// is also worse than it was before the canary.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Guards {
    /// Default 0.
    pub max_faults: u64,
    /// See [`Vitals::imbalance`].
    pub max_imbalance: Option<f64>,
    /// See [`Vitals::wait_ms`].
    #[serde(with = "humantime_serde")]
    pub max_wait: Option<Duration>,
    /// See [`Vitals::lag_ms`].
    #[serde(with = "humantime_serde")]
    pub max_lag: Option<Duration>,
}

impl Guards {
    /// What they find wrong, if anything.
    pub(crate) fn breach(&self, now: &Vitals, before: &Vitals) -> Option<String> {
        let millis = |limit: Option<Duration>| limit.map(|limit| limit.as_secs_f64() * 1000.0);
        let breach = |(what, limit, now, before): (&str, Option<f64>, Option<f64>, Option<f64>)| {
            let (limit, now) = limit.zip(now).filter(|&(limit, value)| value > limit && now > before)?;
            Some(format!("its {what} was {now:.1}, over the guard of {limit}"))
        };
        [
            ("imbalance", self.max_imbalance, now.imbalance, before.imbalance),
            ("wait in ms", millis(self.max_wait), now.wait_ms, before.wait_ms),
            ("lag in ms", millis(self.max_lag), now.lag_ms, before.lag_ms),
        ]
        .into_iter()
        .find_map(breach)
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
    RollBack(Hook, Scope),
    /// Ends a binding of the poller hook, with all of its versions.
    Unbind(Scope),
    /// Forces stock behaviour on both hooks, whatever their versions.
    Pause(Pauser),
    /// Lifts this pauser's pause.
    Resume(Pauser),
}

/// Each has its own pause, and either is enough.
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
    /// For the history.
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

    /// From somebody who saw this revision.
    #[must_use]
    pub fn revision(self, revision: impl Into<Option<u64>>) -> Self {
        Self { revision: revision.into(), ..self }
    }
}
