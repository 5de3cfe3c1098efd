//! The throttle hook: list the namespaces that overwhelm a replication stream.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use evenkeel_policy::hook::{
    MemoryEpoch, ThrottleAnswer, ThrottleHook, ThrottleMemory, ThrottleQuestion, millis,
};
use evenkeel_policy::throttle::{MAX_NAME_BYTES, MAX_NAMESPACES, Namespace, Observation, StreamId};
use fastrand::Rng;

use super::exchange::{ExplainFilter, FAULT, Finding, MAX_KEPT_WEIGHT, USUALLY_KEPT};
use super::{HookFacts, HookKind};
use crate::live::{BoundHook, Figure, LiveHook, RouteKey, VitalsSample};
use crate::sandbox::Instance;
use crate::trial::{PLAUSIBLE_CALLS, random_millis};
use crate::{Builtin, Engine, Exchange, Fault, Hook, Sandboxed};

const MAX_NAMES_SHOWN: usize = 8;

pub(crate) struct Throttle;

impl HookKind for Throttle {
    const HOOK: Hook = Hook::Throttle;
    const FACTS: HookFacts = HookFacts {
        name: "throttle",
        package: "evenkeel:policy",
        subject: "stream",
        default_builtin: Builtin::NoisyNeighbor,
        // A call covers thousands of namespaces, and no request waits for it.
        default_fuel: 200_000_000,
        max_fuel_setting: "policies.max_throttle_fuel",
        can_be_bound: false,
        figures: &[Figure::Lag],
        wrong_guard: "a stream has no imbalance and no wait; guard its lag",
    };

    /// Asking is what ages the stream's figures.
    const IS_ASKED_WHILE_PAUSED: bool = true;

    type ShadowMemory = ShadowStream;

    fn stock_answer() -> Option<ThrottleAnswer> {
        Some(ThrottleAnswer::default())
    }

    fn exchange(question: ThrottleQuestion, answer: Option<ThrottleAnswer>) -> Exchange {
        Exchange::Throttle(question, answer)
    }

    fn answer_in(exchange: &Exchange) -> Option<&ThrottleAnswer> {
        let Exchange::Throttle(_, answer) = exchange else { return None };
        answer.as_ref()
    }

    fn clear_memory(question: &mut ThrottleQuestion) {
        question.memory = ThrottleMemory::default();
    }

    fn carry_memory(earlier: &ThrottleAnswer, question: &mut ThrottleQuestion) {
        question.memory = earlier.memory.clone();
    }

    fn trial_questions(rng: &mut Rng) -> Vec<ThrottleQuestion> {
        let mut observations: Vec<_> =
            (0..PLAUSIBLE_CALLS).map(|call| plausible_observation(rng, call)).collect();
        observations.push(largest_observation(rng));
        observations
            .into_iter()
            .map(|seen| ThrottleQuestion { seen, memory: ThrottleMemory::default() })
            .collect()
    }

    fn is_identical(one: &ThrottleAnswer, other: &ThrottleAnswer) -> bool {
        one == other
    }

    fn disagreement(
        _: &ThrottleQuestion,
        own: &ThrottleAnswer,
        other: &ThrottleAnswer,
    ) -> Option<&'static str> {
        let own_set = BTreeSet::from_iter(&own.listed);
        let other_set = BTreeSet::from_iter(&other.listed);
        if other_set == own_set {
            (own.listed != other.listed).then_some("another order")
        } else if other_set.is_superset(&own_set) {
            Some("lists more")
        } else if other_set.is_subset(&own_set) {
            Some("lists fewer")
        } else {
            Some("lists others")
        }
    }

    fn decide_as_shadow(
        stream: &mut ShadowStream,
        _: Instant,
        instance: &mut Instance,
        mut question: ThrottleQuestion,
    ) -> Result<Exchange, Fault> {
        stream.fill_in(&mut question);
        let answer = instance.decide::<Self>(question.clone())?;
        *stream = ShadowStream::after(&question, &answer);
        Ok(Exchange::Throttle(question, Some(answer)))
    }

    fn vitals(question: &ThrottleQuestion) -> VitalsSample {
        let is_busy = |namespace: &&Namespace| namespace.arrivals > 0 || namespace.pending > 0;
        let busy = question.seen.namespaces.iter().filter(is_busy);
        let mut lags: Vec<_> = busy.map(|namespace| namespace.lag).collect();
        lags.sort_unstable();

        let median = lags.get(lags.len().saturating_sub(1) / 2);
        VitalsSample { lag: median.copied(), ..VitalsSample::default() }
    }

    fn weight(question: &ThrottleQuestion) -> usize {
        1 + question.seen.namespaces.len()
    }

    /// A stream with many namespaces keeps fewer, as each decision is large.
    fn decisions_kept(question: &ThrottleQuestion) -> usize {
        (MAX_KEPT_WEIGHT / Self::weight(question)).clamp(1, USUALLY_KEPT)
    }

    fn describe_question(ThrottleQuestion { seen, .. }: &ThrottleQuestion) -> String {
        format!("stream {} with {} namespaces", seen.stream, seen.namespaces.len())
    }

    fn describe_answer(_: &ThrottleQuestion, ThrottleAnswer { listed, .. }: &ThrottleAnswer) -> String {
        if listed.is_empty() {
            return "list nobody".into();
        }
        format!("list {}", first_names(listed))
    }

    fn describe_answer_beside(
        question: &ThrottleQuestion,
        answer: &ThrottleAnswer,
        other: &ThrottleAnswer,
    ) -> String {
        let described = Self::describe_answer(question, answer);
        let count = answer.listed.len();
        let are_short = count.max(other.listed.len()) <= MAX_NAMES_SHOWN;
        if are_short && described != Self::describe_answer(question, other) {
            return described;
        }

        // Long lists are cut, so only the part in which they differ is given.
        let others = BTreeSet::from_iter(&other.listed);
        let only_here: Vec<_> = answer.listed.iter().filter(|id| !others.contains(id)).cloned().collect();
        let first_difference = answer.listed.iter().zip(&other.listed).position(|(own, other)| own != other);
        match first_difference {
            _ if !only_here.is_empty() => format!("list {count}, with {}", first_names(&only_here)),
            Some(index) if count == other.listed.len() => {
                format!("list {count}, from place {} on {}", index + 1, first_names(&answer.listed[index..]))
            }
            _ => format!("list {count}"),
        }
    }

    fn test_assertion(ThrottleAnswer { listed, .. }: &ThrottleAnswer) -> String {
        format!("assert_eq!(answer.listed, {listed:?} as [&str; {}]);", listed.len())
    }

    fn explain(
        question: &ThrottleQuestion,
        answer: Option<&ThrottleAnswer>,
        filter: &ExplainFilter,
    ) -> Vec<Finding> {
        let is_wanted = |namespace: &&Namespace| {
            let name_fits = namespace.name.as_ref().is_some_and(|name| filter.accepts(None, name));
            name_fits || filter.accepts(None, &namespace.id)
        };
        let finding = |namespace: &Namespace| {
            let answered = match answer {
                Some(answer) if answer.listed.contains(&namespace.id) => "listed",
                Some(_) => "not listed",
                None => FAULT,
            };
            Finding {
                about: namespace.name.as_ref().unwrap_or(&namespace.id).clone(),
                observed: shown_figures(namespace),
                answered: answered.into(),
            }
        };
        question.seen.namespaces.iter().filter(is_wanted).map(finding).collect()
    }
}

fn first_names(names: &[String]) -> String {
    let shown = names[..names.len().min(MAX_NAMES_SHOWN)].join(", ");
    let rest = if names.len() > MAX_NAMES_SHOWN { " and more" } else { "" };
    format!("{shown:.300}{rest}")
}

fn shown_figures(seen: &Namespace) -> BTreeMap<&'static str, f64> {
    BTreeMap::from([
        ("arrivals", seen.arrivals.into()),
        ("applied", seen.applied.into()),
        ("failed", seen.failed.into()),
        ("pending", seen.pending.into()),
        ("oldest_ms", millis(seen.oldest_pending_age).into()),
        ("lag_ms", millis(seen.lag).into()),
        ("isolated", u8::from(seen.isolated).into()),
    ])
}

// How a host calls the hook.

impl Engine {
    /// The throttle hook, for a receiver. It follows every change.
    pub fn throttle_hook(&self) -> Arc<dyn ThrottleHook> {
        self.live_hook(Hook::Throttle)
    }
}

impl ThrottleHook for LiveHook {
    fn decide(
        &self,
        now: Instant,
        ask: &mut dyn FnMut(MemoryEpoch) -> ThrottleQuestion,
    ) -> Option<ThrottleAnswer> {
        self.answer::<Throttle>(now, ask)
    }

    fn for_stream(&self, stream: StreamId) -> Option<Arc<dyn ThrottleHook>> {
        Some(self.bind(RouteKey::named(stream.to_string()))?)
    }

    fn digest(&self) -> String {
        self.routes.load().default.version.digest.to_string()
    }
}

impl ThrottleHook for BoundHook {
    fn decide(
        &self,
        now: Instant,
        ask: &mut dyn FnMut(MemoryEpoch) -> ThrottleQuestion,
    ) -> Option<ThrottleAnswer> {
        self.answer::<Throttle>(now, ask)
    }

    fn digest(&self) -> String {
        self.ruling_digest().map_or("paused".into(), |digest| digest.to_string())
    }
}

impl ThrottleHook for Sandboxed {
    fn decide(
        &self,
        _: Instant,
        ask: &mut dyn FnMut(MemoryEpoch) -> ThrottleQuestion,
    ) -> Option<ThrottleAnswer> {
        self.answer::<Throttle>(ask)
    }
}

// What a shadow keeps.

/// One stream as a shadow sees it, with the shadow's own memory and list.
#[derive(Default)]
pub(crate) struct ShadowStream {
    memory: Vec<u8>,
    memory_by_namespace: HashMap<String, Vec<u8>>,
    listed: BTreeSet<String>,
}

impl ShadowStream {
    fn after(question: &ThrottleQuestion, answer: &ThrottleAnswer) -> Self {
        let ids = question.seen.namespaces.iter().map(|namespace| namespace.id.clone());
        Self {
            memory: answer.memory.stream.clone(),
            memory_by_namespace: ids.zip(answer.memory.namespaces.clone()).collect(),
            listed: answer.listed.iter().cloned().collect(),
        }
    }

    /// Puts the shadow's memory and list in place of the live ones.
    fn fill_in(&self, question: &mut ThrottleQuestion) {
        let mut namespaces = Vec::new();
        for namespace in &mut question.seen.namespaces {
            namespace.listed = self.listed.contains(&namespace.id);
            namespaces.push(self.memory_by_namespace.get(&namespace.id).cloned().unwrap_or_default());
        }
        question.memory = ThrottleMemory { stream: self.memory.clone(), namespaces };
    }
}

// The observations of the trial.

/// A plausible observation for the `call`th tick of one stream.
pub fn plausible_observation(rng: &mut Rng, call: u32) -> Observation {
    // The first has no namespace at all, and each keeps its place, so that its memory stays its own.
    let namespaces = (0..call.min(8)).map(|index| plausible_namespace(rng, format!("namespace-{index}")));
    stream_observation(call, namespaces.collect())
}

fn largest_observation(rng: &mut Rng) -> Observation {
    let namespaces =
        (0..MAX_NAMESPACES).map(|index| plausible_namespace(rng, format!("{index:0MAX_NAME_BYTES$}")));
    stream_observation(PLAUSIBLE_CALLS, namespaces.collect())
}

fn stream_observation(call: u32, namespaces: Vec<Namespace>) -> Observation {
    let mut seen = Observation::default();
    seen.stream = StreamId { source_cluster: 1, source_shard: 1, local_shard: 1 };
    seen.max_lanes = 100;
    seen.interval = Duration::from_secs(1);
    seen.now = seen.interval * call;
    seen.namespaces = namespaces;
    seen
}

fn plausible_namespace(rng: &mut Rng, id: String) -> Namespace {
    let is_flooding = rng.u8(..6) == 0;
    let scale = if is_flooding { 5000 } else { 20 };

    let mut seen = Namespace::new(id);
    seen.name = rng.bool().then(|| seen.id.clone());
    seen.arrivals = rng.u32(..scale);
    seen.applied = rng.u32(..scale);
    seen.failed = rng.u32(..3);
    seen.pending = rng.u32(..scale);
    seen.oldest_pending_age = random_millis(rng, 1 + u64::from(seen.pending));
    seen.lag = seen.oldest_pending_age + random_millis(rng, 2 * u64::from(scale));
    seen.apply_time = Duration::from_millis(5) * seen.applied;
    seen.idle = random_millis(rng, 1000);
    seen.listed = rng.u8(..4) == 0;
    seen.isolated = seen.listed && rng.bool();
    seen
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_long_lists_are_described_by_what_differs() {
        let listing = |last: &[&str]| {
            let common = (0..10).map(|index| format!("common-{index}"));
            let listed = common.chain(last.iter().map(ToString::to_string)).collect();
            Throttle::exchange(
                ThrottleQuestion::default(),
                Some(ThrottleAnswer { listed, ..Default::default() }),
            )
        };
        let described = |one, other| listing(one).answer_beside(&listing(other));
        assert_eq!(described(&["a", "b"], &["a"]), "list 12, with b");
        assert_eq!(described(&["a"], &["a", "b"]), "list 11");
        assert_eq!(described(&["a", "b"], &["b", "a"]), "list 12, from place 11 on a, b");
    }
}
