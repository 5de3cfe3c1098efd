//! One decision of any hook, and how it is put into words.

use std::collections::BTreeMap;

use evenkeel_policy::Pattern;
use serde::{Deserialize, Serialize};

use super::{HookKind, with_exchange};
use crate::sandbox::Bindings;
use crate::{Exchange, Hook};

/// How many recent decisions a subject keeps, unless its hook has a reason for more or fewer.
pub(super) const USUALLY_KEPT: usize = 16;
/// The most that a subject's recent decisions may [weigh](HookKind::weight) together.
pub(super) const MAX_KEPT_WEIGHT: usize = 2048;
/// The word that stands for the answer of a policy that gave none.
pub(super) const FAULT: &str = "fault";

impl Exchange {
    /// The hook that was asked.
    #[doc(hidden)]
    pub fn hook(&self) -> Hook {
        with_exchange!(self, |Kind, _, _| Kind::HOOK)
    }

    /// Whether the policy gave no answer.
    pub fn is_fault(&self) -> bool {
        with_exchange!(self, |Kind, _, _| Kind::answer_in(self).is_none())
    }

    /// The gist of the question.
    #[doc(hidden)]
    pub fn situation(&self) -> String {
        with_exchange!(self, |Kind, question, _| Kind::describe_question(question))
    }

    /// The answer, in a few words.
    #[doc(hidden)]
    pub fn answer(&self) -> String {
        with_exchange!(self, |Kind, question, answer| match answer {
            Some(answer) => Kind::describe_answer(question, answer),
            None => FAULT.into(),
        })
    }

    /// The answer, in words that show how it departs from `other`'s.
    #[doc(hidden)]
    pub fn answer_beside(&self, other: &Self) -> String {
        with_exchange!(self, |Kind, question, answer| match (answer, Kind::answer_in(other)) {
            (Some(own), Some(other)) => Kind::describe_answer_beside(question, own, other),
            _ => self.answer(),
        })
    }

    /// How `other`'s answer to the same observation departs from this one, if it has another effect.
    #[doc(hidden)]
    pub fn disagreement(&self, other: &Self) -> Option<&'static str> {
        with_exchange!(self, |Kind, question, answer| match (answer, Kind::answer_in(other)) {
            (Some(own), Some(other)) => Kind::disagreement(question, own, other),
            _ => (self.is_fault() != other.is_fault()).then_some("only one faults"),
        })
    }

    /// The question, as the test kit's `replay_` function for this hook reads it.
    #[doc(hidden)]
    pub fn question_json(&self) -> serde_json::Result<String> {
        with_exchange!(self, |Kind, question, _| serde_json::to_string::<<Kind as Bindings>::Question>(
            question
        ))
    }

    /// A Rust statement which asserts that a variable named `answer` has the effect of this answer.
    /// There is none for a fault.
    #[doc(hidden)]
    pub fn test_assertion(&self) -> Option<String> {
        with_exchange!(self, |Kind, _, answer| answer.as_ref().map(Kind::test_assertion))
    }

    pub(crate) fn explain(&self, filter: &ExplainFilter) -> Vec<Finding> {
        with_exchange!(self, |Kind, question, answer| Kind::explain(question, answer.as_ref(), filter))
    }
}

/// A recent decision about one worker or namespace.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Explanation {
    /// The hook that was asked.
    pub hook: Hook,
    /// How long ago it was asked.
    pub age_ms: u64,
    /// The fleet or the stream.
    pub subject: String,
    /// The worker's identity, or the namespace.
    pub about: String,
    /// The number of the version that answered.
    pub version: u64,
    /// The name of that version's policy.
    pub policy: String,
    /// The figures that the policy was shown. A flag is 0 or 1.
    pub observed: BTreeMap<String, f64>,
    /// What the policy said.
    pub answered: String,
    /// Whether the host's guard sent the server's suggestion instead.
    #[serde(default)]
    pub overridden: bool,
}

/// The part of an [`Explanation`] that only the hook can give.
pub(crate) struct Finding {
    pub(crate) about: String,
    pub(crate) observed: BTreeMap<&'static str, f64>,
    pub(crate) answered: String,
}

/// The workers and namespaces that an operator asks about.
pub(crate) struct ExplainFilter<'a> {
    pub(crate) worker: Option<&'a Pattern>,
    pub(crate) namespace: Option<&'a Pattern>,
}

impl ExplainFilter<'_> {
    /// A decision that is about no worker fits only a filter that names none.
    pub(super) fn accepts(&self, worker: Option<&str>, namespace: &str) -> bool {
        let worker_fits = self.worker.is_none_or(|pattern| worker.is_some_and(|name| pattern.matches(name)));
        worker_fits && self.namespace.is_none_or(|pattern| pattern.matches(namespace))
    }
}
