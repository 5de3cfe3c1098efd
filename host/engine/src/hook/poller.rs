//! The poller hook: forward, withhold or replace a poller-scaling suggestion.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use evenkeel_policy::hook::{
    MemoryEpoch, PollerAnswer, PollerHook, PollerMemory, PollerQuestion, Words, millis,
};
use evenkeel_policy::poller::{
    Backlog, Details, Fleet, MAX_WEIGHT, Names, Observation, Pool, PoolKind, Verdict,
};
use fastrand::Rng;

use super::exchange::{ExplainFilter, FAULT, Finding, MAX_KEPT_WEIGHT, USUALLY_KEPT};
use super::{HookFacts, HookKind};
use crate::live::{BoundHook, Figure, LiveHook, RouteKey, VitalsSample};
use crate::sandbox::Instance;
use crate::trial::{PLAUSIBLE_CALLS, random_millis};
use crate::{Builtin, Engine, Exchange, Fault, Hook, Sandboxed};

/// Temporal's limit on names and ids.
const LONGEST_POOL_NAME: usize = 1000;
/// A pool with no task for this long may have left. The fleet view bounds how many come meanwhile.
const FORGET_POOL_AFTER: Duration = Duration::from_secs(30);

pub(crate) struct Poller;

impl HookKind for Poller {
    const HOOK: Hook = Hook::Poller;
    const FACTS: HookFacts = HookFacts {
        name: "poller",
        package: "evenkeel:policy",
        subject: "fleet",
        default_builtin: Builtin::FairShare,
        // Each call holds up one task.
        default_fuel: 2_000_000,
        max_fuel_setting: "policies.max_poller_fuel",
        can_be_bound: true,
        figures: &[Figure::Imbalance, Figure::Wait],
        wrong_guard: "a fleet has no lag; guard its imbalance or its wait",
    };

    type ShadowMemory = ShadowFleet;

    #[inline]
    fn stock_answer() -> Option<PollerAnswer> {
        None
    }

    fn exchange(question: PollerQuestion, answer: Option<PollerAnswer>) -> Exchange {
        Exchange::Poller(question, answer)
    }

    fn answer_in(exchange: &Exchange) -> Option<&PollerAnswer> {
        let Exchange::Poller(_, answer) = exchange else { return None };
        answer.as_ref()
    }

    fn clear_memory(question: &mut PollerQuestion) {
        question.memory = PollerMemory::default();
    }

    fn carry_memory(earlier: &PollerAnswer, question: &mut PollerQuestion) {
        question.memory = earlier.memory;
    }

    fn trial_questions(rng: &mut Rng) -> Vec<PollerQuestion> {
        let plausible = (0..PLAUSIBLE_CALLS).map(|call| plausible_observation(rng, call));
        let observations = plausible.chain([largest_observation()]);
        observations.map(|seen| PollerQuestion { seen, memory: PollerMemory::default() }).collect()
    }

    fn is_identical(one: &PollerAnswer, other: &PollerAnswer) -> bool {
        // By its bits, a weight of NaN equals itself.
        one.verdict == other.verdict
            && one.weight.to_bits() == other.weight.to_bits()
            && one.memory == other.memory
    }

    fn disagreement(
        question: &PollerQuestion,
        own: &PollerAnswer,
        other: &PollerAnswer,
    ) -> Option<&'static str> {
        let proposed = question.seen.proposed;
        match other.verdict.delta(proposed).cmp(&own.verdict.delta(proposed)) {
            Ordering::Greater => Some("more pollers"),
            Ordering::Less => Some("fewer pollers"),
            Ordering::Equal => (own.weight.to_bits() != other.weight.to_bits()).then_some("another weight"),
        }
    }

    fn decide_as_shadow(
        fleet: &mut ShadowFleet,
        now: Instant,
        instance: &mut Instance,
        question: PollerQuestion,
    ) -> Result<Exchange, Fault> {
        fleet.forget_idle_pools(now);
        fleet.decide(now, instance, question)
    }

    fn vitals(question: &PollerQuestion) -> VitalsSample {
        let Details { lowest_target, highest_target, backlog, .. } = question.seen.details();
        VitalsSample {
            imbalance: (lowest_target > 0).then(|| f64::from(highest_target) / f64::from(lowest_target)),
            wait: backlog.map(|backlog| backlog.age),
            ..VitalsSample::default()
        }
    }

    #[inline]
    fn is_uneventful(question: &PollerQuestion, answer: &PollerAnswer) -> bool {
        question.seen.proposed == 0 && matches!(answer.verdict, Verdict::Forward)
    }

    /// A larger fleet keeps more, so that each of its workers is likely to have some.
    fn decisions_kept(question: &PollerQuestion) -> usize {
        (4 * question.seen.fleet.size as usize).clamp(USUALLY_KEPT, MAX_KEPT_WEIGHT)
    }

    fn describe_question(PollerQuestion { seen, .. }: &PollerQuestion) -> String {
        let Names { identity, namespace, queue, .. } = &*seen.names();
        format!(
            "{identity} on {namespace}/{queue} at {} of {} pollers, offered {:+}",
            seen.pool.target(),
            seen.fleet.total_target,
            seen.proposed
        )
    }

    fn describe_answer(question: &PollerQuestion, answer: &PollerAnswer) -> String {
        let verdict = match answer.verdict {
            Verdict::Forward => "forward".into(),
            Verdict::Withhold => "withhold".into(),
            Verdict::Replace(delta) => format!("replace with {delta:+}"),
        };
        if answer.weight == question.seen.pool.weight {
            verdict
        } else {
            format!("{verdict} and set weight {}", answer.weight)
        }
    }

    fn describe_answer_beside(
        question: &PollerQuestion,
        answer: &PollerAnswer,
        other: &PollerAnswer,
    ) -> String {
        let described = Self::describe_answer(question, answer);
        let is_weight_unsaid = answer.weight == question.seen.pool.weight;
        if is_weight_unsaid && answer.weight != other.weight {
            format!("{described} with weight {}", answer.weight)
        } else {
            described
        }
    }

    fn test_assertion(answer: &PollerAnswer) -> String {
        let PollerAnswer { verdict, weight, .. } = answer;
        let of_verdict =
            format!("assert_eq!(answer.verdict, evenkeel_policy::poller::Verdict::{verdict:?});");
        // Rust has no literal for a number that is not finite.
        let of_weight = if weight.is_finite() {
            format!("assert_eq!(answer.weight, {weight:?});")
        } else {
            format!(
                "assert_eq!(answer.weight.to_bits(), {:#x}, \"the weight was {weight}\");",
                weight.to_bits()
            )
        };
        format!("{of_verdict}\n    {of_weight}")
    }

    fn explain(
        question: &PollerQuestion,
        answer: Option<&PollerAnswer>,
        filter: &ExplainFilter,
    ) -> Vec<Finding> {
        let names = question.seen.names();
        if !filter.accepts(Some(&names.identity), &names.namespace) {
            return Vec::new();
        }
        vec![Finding {
            about: names.identity.clone(),
            observed: shown_figures(&question.seen),
            answered: answer.map_or(FAULT.into(), |answer| Self::describe_answer(question, answer)),
        }]
    }
}

fn shown_figures(seen: &Observation) -> BTreeMap<&'static str, f64> {
    let details = seen.details();
    let mut figures = BTreeMap::from([
        ("proposed", seen.proposed.into()),
        ("target", seen.pool.target().into()),
        ("weight", seen.pool.weight.into()),
        ("fleet_size", seen.fleet.size.into()),
        ("fleet_target", seen.fleet.total_target.into()),
        ("poll_wait_ms", millis(details.poll_wait).into()),
    ]);
    if let Some(backlog) = details.backlog {
        figures.insert("backlog", backlog.size.into());
    }
    figures
}

// How a host calls the hook.

impl Engine {
    /// The poller hook, for a fleet view. It follows every change.
    pub fn poller_hook(&self) -> Arc<dyn PollerHook> {
        self.live_hook(Hook::Poller)
    }
}

impl PollerHook for LiveHook {
    fn decide(
        &self,
        now: Instant,
        ask: &mut dyn FnMut(MemoryEpoch) -> PollerQuestion,
    ) -> Option<PollerAnswer> {
        self.answer::<Poller>(now, ask)
    }

    fn for_fleet(&self, names: &Names) -> Option<Arc<dyn PollerHook>> {
        let Names { namespace, queue, kind, deployment, .. } = names;
        let name = match deployment {
            Some(version) => format!("{namespace}/{queue} {kind} {version}"),
            None => format!("{namespace}/{queue} {kind}"),
        };
        Some(self.bind(RouteKey::on_queue(name, namespace, queue))?)
    }
}

impl PollerHook for BoundHook {
    fn decide(
        &self,
        now: Instant,
        ask: &mut dyn FnMut(MemoryEpoch) -> PollerQuestion,
    ) -> Option<PollerAnswer> {
        self.answer::<Poller>(now, ask)
    }

    fn note_override(&self) {
        self.mark_last_overridden();
    }

    fn note_task_wait(&self, wait: Duration) {
        self.add_wait(wait);
    }
}

impl PollerHook for Sandboxed {
    fn decide(&self, _: Instant, ask: &mut dyn FnMut(MemoryEpoch) -> PollerQuestion) -> Option<PollerAnswer> {
        self.answer::<Poller>(ask)
    }
}

// What a shadow keeps.

/// One fleet as a shadow sees it, with the shadow's own memory and weights.
#[derive(Default)]
pub(crate) struct ShadowFleet {
    memory: Words,
    /// The pools, by the address of their names, as identities can repeat.
    pools: HashMap<usize, ShadowPool>,
    /// The sum of the pools' corrections.
    correction: Correction,
    last_sweep: Option<Instant>,
}

struct ShadowPool {
    /// Holding the names keeps their address from being used again.
    _names: Arc<Names>,
    memory: Words,
    weight: f32,
    correction: Correction,
    last_seen: Instant,
}

/// What the shadow's weights change in the totals of the live fleet.
#[derive(Clone, Copy, Default)]
struct Correction {
    size: f64,
    total_weight: f64,
    total_target: f64,
}

impl ShadowFleet {
    fn forget_idle_pools(&mut self, now: Instant) {
        let last_sweep = *self.last_sweep.get_or_insert(now);
        if now < last_sweep + FORGET_POOL_AFTER {
            return;
        }
        self.last_sweep = Some(now);
        self.pools.retain(|_, pool| now < pool.last_seen + FORGET_POOL_AFTER);

        self.correction = Correction::default();
        for pool in self.pools.values() {
            self.correction.replace_part(Correction::default(), pool.correction);
        }
    }

    fn decide(
        &mut self,
        now: Instant,
        instance: &mut Instance,
        mut question: PollerQuestion,
    ) -> Result<Exchange, Fault> {
        let live = question.seen.pool;
        let names = question.seen.names();
        let pool = self.pools.entry(Arc::as_ptr(&names).addr()).or_insert(ShadowPool {
            _names: names,
            memory: Words::default(),
            weight: 1.0,
            correction: Correction::default(),
            last_seen: now,
        });

        pool.update_correction(live, &mut self.correction);
        self.correction.apply_to(&mut question.seen.fleet);
        question.seen.pool.weight = pool.weight;
        question.memory = PollerMemory { fleet: self.memory, pool: pool.memory };
        let answer = instance.decide::<Poller>(question.clone())?;

        self.memory = answer.memory.fleet;
        pool.memory = answer.memory.pool;
        pool.last_seen = now;
        if !answer.weight.is_nan() {
            pool.weight = answer.weight.clamp(0.0, MAX_WEIGHT);
        }
        pool.update_correction(live, &mut self.correction);
        Ok(Exchange::Poller(question, Some(answer)))
    }
}

impl ShadowPool {
    fn update_correction(&mut self, live: Pool, fleet_correction: &mut Correction) {
        // A pool counts towards its fleet only while it has some weight.
        let size = f64::from(i8::from(self.weight > 0.0) - i8::from(live.weight > 0.0));
        let correction = Correction {
            size,
            total_weight: f64::from(self.weight - live.weight),
            total_target: size * f64::from(live.target()),
        };
        fleet_correction.replace_part(self.correction, correction);
        self.correction = correction;
    }
}

impl Correction {
    fn replace_part(&mut self, old: Self, new: Self) {
        self.size = self.size + new.size - old.size;
        self.total_weight = self.total_weight + new.total_weight - old.total_weight;
        self.total_target = self.total_target + new.total_target - old.total_target;
    }

    fn apply_to(self, fleet: &mut Fleet) {
        fleet.size = (f64::from(fleet.size) + self.size) as u32;
        fleet.total_weight = (fleet.total_weight + self.total_weight as f32).max(0.0);
        fleet.total_target = (f64::from(fleet.total_target) + self.total_target) as u32;
    }
}

// The observations of the trial.

/// A plausible observation for the `call`th decision about one pool.
pub fn plausible_observation(rng: &mut Rng, call: u32) -> Observation {
    let names = Names {
        namespace: "default".into(),
        queue: "orders".into(),
        kind: PoolKind::ALL[rng.usize(..PoolKind::ALL.len())],
        deployment: rng.bool().then(|| "shop.v2".into()),
        identity: format!("{}@worker", rng.u8(..4)),
    };
    let pool = Pool { reported_target: rng.u32(1..40), sent_since_report: rng.i32(-2..=2), weight: 1.0 };

    let mut targets: Vec<_> = (0..rng.u8(..6)).map(|_| rng.u32(1..40)).collect();
    targets.push(pool.target());
    targets.sort_unstable();
    let details = Details {
        report_age: random_millis(rng, 2000),
        open_polls: rng.u32(..40),
        slots: rng.bool().then(|| rng.u32(1..100)),
        lowest_target: targets[0],
        highest_target: targets[targets.len() - 1],
        poll_wait: random_millis(rng, 3000),
        backlog: rng.bool().then(|| Backlog { size: rng.u32(..500), age: random_millis(rng, 5000) }),
    };

    let mut seen = Observation::new(names, details);
    seen.proposed = rng.i32(-1..=1);
    seen.pool = pool;
    seen.now = Duration::from_millis(400) * call;
    seen.fleet = Fleet {
        size: targets.len() as u32,
        total_weight: targets.len() as f32,
        total_target: targets.iter().sum(),
    };
    seen
}

fn largest_observation() -> Observation {
    let long = || "x".repeat(LONGEST_POOL_NAME);
    let names = Names {
        namespace: long(),
        queue: long(),
        deployment: Some(long()),
        identity: long(),
        ..Names::default()
    };
    let details =
        Details { open_polls: 10_000, lowest_target: 1, highest_target: 10_000, ..Details::default() };

    let mut seen = Observation::new(names, details);
    seen.proposed = 1;
    seen.pool.reported_target = 10_000;
    seen.now = Duration::from_secs(365 * 86_400);
    seen.fleet = Fleet { size: 100_000, total_weight: 100_000.0, total_target: 500_000_000 };
    seen
}
