//! All that differs between hooks.

use std::time::{Duration, Instant};

use fastrand::Rng;

use super::exchange::{ExplainFilter, Finding, USUALLY_KEPT};
use super::with_kind;
use crate::live::{Figure, VitalsSample};
use crate::sandbox::{Bindings, Instance};
use crate::{Builtin, Exchange, Fault, Hook};

/// One hook, as a type. Its [`Bindings`] name its question and its answer, and carry them through the sandbox.
///
/// The call path is generic over this trait, so a decision pays for no dispatch. Code that holds a [`Hook`] or
/// an [`Exchange`] reaches it through `with_kind!` or `with_exchange!`.
pub(crate) trait HookKind: Bindings {
    const HOOK: Hook;
    const FACTS: HookFacts;

    /// Whether the caller still builds its question during a pause, because that has an effect of its own.
    const IS_ASKED_WHILE_PAUSED: bool = false;

    /// What a shadow keeps for one subject, apart from the memory of the version that rules it.
    type ShadowMemory: Default + Send + 'static;

    /// The answer during a pause. With `None`, as after any fault, the caller takes its own safe course.
    fn stock_answer() -> Option<Self::Answer>;

    /// Wraps a decision in this hook's variant.
    fn exchange(question: Self::Question, answer: Option<Self::Answer>) -> Exchange;

    /// The answer in an exchange, if it is of this hook and the policy did not fault.
    fn answer_in(exchange: &Exchange) -> Option<&Self::Answer>;

    /// Empties the policy's memory in a question.
    fn clear_memory(question: &mut Self::Question);

    /// Gives a question the memory that an earlier answer left.
    fn carry_memory(earlier: &Self::Answer, question: &mut Self::Question);

    /// The questions of the trial, with empty memory. They include the largest that a host can ask.
    fn trial_questions(rng: &mut Rng) -> Vec<Self::Question>;

    /// Whether two answers are the same in every bit, memory included.
    fn is_identical(one: &Self::Answer, other: &Self::Answer) -> bool;

    /// How the effect of `other` departs from that of `own`, if it does.
    fn disagreement(
        question: &Self::Question,
        own: &Self::Answer,
        other: &Self::Answer,
    ) -> Option<&'static str>;

    /// Puts a copy of a live question to a shadow, as it would have seen it if it had ruled all along.
    fn decide_as_shadow(
        memory: &mut Self::ShadowMemory,
        now: Instant,
        instance: &mut Instance,
        question: Self::Question,
    ) -> Result<Exchange, Fault>;

    /// The figures in a question that a canary's guards watch.
    fn vitals(question: &Self::Question) -> VitalsSample;

    /// A wait that counts towards the vitals whether or not its question is sampled.
    fn event_wait(_: &Self::Question) -> Option<Duration> {
        None
    }

    /// Whether a decision changes nothing. Those are only sampled, so this is asked on every call.
    fn is_uneventful(_: &Self::Question, _: &Self::Answer) -> bool {
        false
    }

    /// How much room a decision takes in the queue of a shadow or a recorder. A small one takes 1.
    fn weight(_: &Self::Question) -> usize {
        1
    }

    /// How many decisions like this one a subject keeps for explaining.
    fn decisions_kept(_: &Self::Question) -> usize {
        USUALLY_KEPT
    }

    /// The gist of a question.
    fn describe_question(question: &Self::Question) -> String;

    /// An answer in a few words.
    fn describe_answer(question: &Self::Question, answer: &Self::Answer) -> String;

    /// An answer in words that show how it departs from `other`.
    fn describe_answer_beside(
        question: &Self::Question,
        answer: &Self::Answer,
        other: &Self::Answer,
    ) -> String;

    /// A Rust statement which asserts that a variable named `answer` has the effect of this answer.
    fn test_assertion(answer: &Self::Answer) -> String;

    /// What a decision meant for each worker or namespace that the filter accepts.
    fn explain(
        question: &Self::Question,
        answer: Option<&Self::Answer>,
        filter: &ExplainFilter,
    ) -> Vec<Finding>;
}

/// What can be said of a hook without the types of its question and answer.
pub(crate) struct HookFacts {
    /// Its name in flags, JSON and metrics, which is also that of the WIT interface that a policy exports.
    pub(crate) name: &'static str,
    /// The WIT package of that interface, with no version. A policy may import its `host` and `types`.
    pub(crate) package: &'static str,
    /// The noun for one of the things that it decides about, each of which has one version at a time.
    pub(crate) subject: &'static str,
    /// The policy that it runs until something is uploaded.
    pub(crate) default_builtin: Builtin,
    /// The fuel of one call, unless an upload asks for another amount.
    pub(crate) default_fuel: u64,
    /// The setting that limits what an upload may ask for.
    pub(crate) max_fuel_setting: &'static str,
    /// Whether a version can be bound to some namespaces and queues only.
    pub(crate) can_be_bound: bool,
    /// The figures that [`HookKind::vitals`] gives.
    pub(crate) figures: &'static [Figure],
    /// The refusal of a guard on any other figure.
    pub(crate) wrong_guard: &'static str,
}

impl Hook {
    pub(crate) fn facts(self) -> &'static HookFacts {
        with_kind!(self, |Kind| &Kind::FACTS)
    }

    /// The name in WIT, flags, JSON and metrics.
    pub fn as_str(self) -> &'static str {
        self.facts().name
    }

    /// The WIT package that holds the hook, such as `evenkeel:policy`.
    #[doc(hidden)]
    pub fn wit_package(self) -> &'static str {
        self.facts().package
    }

    /// The noun for one of the things that the hook decides about, such as `fleet`.
    #[doc(hidden)]
    pub fn subject(self) -> &'static str {
        self.facts().subject
    }

    /// Whether a version can be bound to some namespaces and queues only.
    #[doc(hidden)]
    pub fn can_be_bound(self) -> bool {
        self.facts().can_be_bound
    }
}
