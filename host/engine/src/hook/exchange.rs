//! One decision, and how it is put into words.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::time::Duration;

use evenkeel_policy::hook::{PollerAnswer, PollerQuestion, ThrottleAnswer, ThrottleQuestion, millis};
use evenkeel_policy::poller::Verdict;
use evenkeel_policy::throttle::Namespace;
use serde::{Deserialize, Serialize};

use crate::Hook;

/// A stream keeps fewer recent decisions, and a fleet more, as it has more members.
const MAX_KEPT_WEIGHT: usize = 2048;
const USUALLY_KEPT: usize = 16;
const MAX_NAMES_SHOWN: usize = 8;

/// A question, and its answer unless the policy faulted.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(clippy::large_enum_variant, reason = "the large one is the common one")]
#[non_exhaustive]
pub enum Exchange {
    /// Of the poller hook.
    Poller(PollerQuestion, Option<PollerAnswer>),
    /// Of the throttle hook.
    Throttle(ThrottleQuestion, Option<ThrottleAnswer>),
}

/// A recent decision about one worker or namespace.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Explanation {
    /// The hook that was asked.
    pub hook: Hook,
    /// How long ago.
    pub age_ms: u64,
    /// The fleet or the stream.
    pub subject: String,
    /// The worker's identity, or the namespace.
    pub about: String,
    /// The number of the version that answered.
    pub version: u64,
    /// Its name.
    pub policy: String,
    /// The figures that it was shown. A flag is 0 or 1.
    pub observed: BTreeMap<String, f64>,
    /// What it said.
    pub answered: String,
}

impl Exchange {
    /// The gist of the question.
    #[doc(hidden)]
    pub fn situation(&self) -> String {
        match self {
            Self::Poller(PollerQuestion { seen, .. }, _) => {
                let (names, fleet) = (seen.names(), seen.fleet);
                format!(
                    "{} on {}/{} at {} of {} pollers, offered {:+}",
                    names.identity,
                    names.namespace,
                    names.queue,
                    seen.pool.target(),
                    fleet.total_target,
                    seen.proposed
                )
            }
            Self::Throttle(ThrottleQuestion { seen, .. }, _) => {
                format!("stream {} with {} namespaces", seen.stream, seen.namespaces.len())
            }
        }
    }

    /// The answer, in a few words.
    #[doc(hidden)]
    pub fn answer(&self) -> String {
        match self {
            Self::Poller(question, Some(PollerAnswer { verdict, weight, .. })) => {
                let verdict = match verdict {
                    Verdict::Forward => "forward".into(),
                    Verdict::Withhold => "withhold".into(),
                    Verdict::Replace(delta) => format!("replace with {delta:+}"),
                };
                if *weight == question.seen.pool.weight {
                    verdict
                } else {
                    format!("{verdict} and set weight {weight}")
                }
            }
            Self::Throttle(_, Some(answer)) => match &answer.listed[..] {
                [] => "list nobody".into(),
                listed => format!(
                    "list {:.300}{}",
                    listed[..listed.len().min(MAX_NAMES_SHOWN)].join(", "),
                    if listed.len() > MAX_NAMES_SHOWN { " and more" } else { "" }
                ),
            },
            _ => "fault".into(),
        }
    }

    /// How `other`'s answer to the same observation departs from this one, if it has another effect.
    #[doc(hidden)]
    pub fn disagreement(&self, other: &Self) -> Option<&'static str> {
        match (self, other) {
            (Self::Poller(question, Some(own)), Self::Poller(_, Some(other))) => {
                match [own, other].map(|answer| answer.verdict.delta(question.seen.proposed)) {
                    [own_delta, delta] if delta > own_delta => Some("more pollers"),
                    [own_delta, delta] if delta < own_delta => Some("fewer pollers"),
                    _ => (own.weight.to_bits() != other.weight.to_bits()).then_some("another weight"),
                }
            }
            (Self::Throttle(_, Some(own)), Self::Throttle(_, Some(other))) => {
                let [own_set, set] = [own, other].map(|answer| BTreeSet::from_iter(&answer.listed));
                match (set.is_superset(&own_set), set.is_subset(&own_set)) {
                    (true, true) => (own.listed != other.listed).then_some("another order"),
                    (true, false) => Some("lists more"),
                    (false, true) => Some("lists fewer"),
                    (false, false) => Some("lists others"),
                }
            }
            _ => (self.is_fault() != other.is_fault()).then_some("only one faults"),
        }
    }

    /// Whether the policy gave no answer.
    pub fn is_fault(&self) -> bool {
        matches!(self, Self::Poller(_, None) | Self::Throttle(_, None))
    }

    pub(crate) fn is_uneventful(&self) -> bool {
        matches!(self, Self::Poller(question, Some(answer)) if question.seen.proposed == 0 && answer.verdict == Verdict::Forward)
    }

    pub(crate) fn weight(&self) -> usize {
        if let Self::Throttle(question, _) = self { 1 + question.seen.namespaces.len() } else { 1 }
    }

    /// How many like it to keep for explaining.
    pub(crate) fn worth_keeping(&self) -> usize {
        match self {
            Self::Poller(question, _) => {
                (4 * question.seen.fleet.size as usize).clamp(USUALLY_KEPT, MAX_KEPT_WEIGHT)
            }
            Self::Throttle(..) => (MAX_KEPT_WEIGHT / self.weight()).clamp(1, USUALLY_KEPT),
        }
    }

    pub(crate) fn explain(
        &self,
        wanted: &dyn Fn(Option<&str>, &str) -> bool,
        subject: &dyn Display,
        age: Duration,
        version: u64,
        policy: &str,
    ) -> Vec<Explanation> {
        let explanation = |hook, about: &str, observed: Vec<(&str, f64)>, answered| Explanation {
            hook,
            age_ms: age.as_millis() as u64,
            subject: subject.to_string(),
            about: about.into(),
            version,
            policy: policy.into(),
            observed: observed.into_iter().map(|(name, value)| (name.into(), value)).collect(),
            answered,
        };
        match self {
            Self::Poller(question, _) => {
                let names = Some(question.seen.names())
                    .filter(|names| wanted(Some(&names.identity), &names.namespace));
                Vec::from_iter(names.map(|names| {
                    explanation(Hook::Poller, &names.identity, pool_figures(question), self.answer())
                }))
            }
            Self::Throttle(question, answer) => {
                let is_wanted = |namespace: &&Namespace| {
                    wanted(None, &namespace.id)
                        || namespace.name.as_ref().is_some_and(|name| wanted(None, name))
                };
                let explain = |namespace: &Namespace| {
                    let answered = answer.as_ref().map_or("fault", |answer| {
                        if answer.listed.contains(&namespace.id) { "listed" } else { "not listed" }
                    });
                    explanation(
                        Hook::Throttle,
                        namespace.name.as_ref().unwrap_or(&namespace.id),
                        namespace_figures(namespace),
                        answered.into(),
                    )
                };
                question.seen.namespaces.iter().filter(is_wanted).map(explain).collect()
            }
        }
    }
}

fn pool_figures(PollerQuestion { seen, .. }: &PollerQuestion) -> Vec<(&'static str, f64)> {
    let details = seen.details();
    let figures = [
        ("proposed", seen.proposed.into()),
        ("target", seen.pool.target().into()),
        ("weight", seen.pool.weight.into()),
        ("fleet_size", seen.fleet.size.into()),
        ("fleet_target", seen.fleet.total_target.into()),
        ("poll_wait_ms", millis(details.poll_wait).into()),
    ];
    figures.into_iter().chain(details.backlog.map(|backlog| ("backlog", backlog.size.into()))).collect()
}

fn namespace_figures(seen: &Namespace) -> Vec<(&'static str, f64)> {
    let figures = [
        ("arrivals", seen.arrivals),
        ("applied", seen.applied),
        ("failed", seen.failed),
        ("pending", seen.pending),
        ("oldest_ms", millis(seen.oldest_pending_age)),
        ("lag_ms", millis(seen.lag)),
        ("isolated", seen.isolated.into()),
    ];
    figures.map(|(name, value)| (name, value.into())).into()
}
