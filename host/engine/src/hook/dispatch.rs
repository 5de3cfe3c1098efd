//! The dispatch hook: which worker should get the next activity task?

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use evenkeel_policy::dispatch::{
    Decision, EndedTask, Event, Fleet, Names, Observation, Outcome, StartedTask, Worker,
};
use evenkeel_policy::hook::{
    DispatchAnswer, DispatchHook, DispatchMemory, DispatchQuestion, MemoryEpoch, millis,
};
use fastrand::Rng;

use super::exchange::{ExplainFilter, FAULT, Finding, MAX_KEPT_WEIGHT, USUALLY_KEPT};
use super::{HookFacts, HookKind};
use crate::live::{BoundHook, Figure, LiveHook, RouteKey, VitalsSample};
use crate::sandbox::Instance;
use crate::trial::{PLAUSIBLE_CALLS, random_millis};
use crate::{Builtin, Engine, Exchange, Fault, Hook, Sandboxed};

/// Temporal's limit on names and ids.
const LONGEST_NAME: usize = 1000;
/// A worker polls at least each minute, so one that is not asked about for this long has left.
const FORGET_WORKER_AFTER: Duration = Duration::from_secs(180);

pub(crate) struct Dispatch;

impl HookKind for Dispatch {
    const HOOK: Hook = Hook::Dispatch;
    const FACTS: HookFacts = HookFacts {
        name: "dispatch",
        package: "evenkeel:dispatch",
        subject: "fleet",
        default_builtin: Builtin::PassThrough,
        // Each call holds up one poll or one result.
        default_fuel: 2_000_000,
        max_fuel_setting: "policies.max_dispatch_fuel",
        can_be_bound: true,
        figures: &[Figure::Wait],
        wrong_guard: "a dispatch policy has no imbalance and no lag; guard its wait",
    };

    type ShadowMemory = ShadowFleet;

    fn stock_answer() -> Option<DispatchAnswer> {
        None
    }

    fn exchange(question: DispatchQuestion, answer: Option<DispatchAnswer>) -> Exchange {
        Exchange::Dispatch(question, answer)
    }

    fn answer_in(exchange: &Exchange) -> Option<&DispatchAnswer> {
        let Exchange::Dispatch(_, answer) = exchange else { return None };
        answer.as_ref()
    }

    fn clear_memory(question: &mut DispatchQuestion) {
        question.memory = DispatchMemory::default();
    }

    fn carry_memory(earlier: &DispatchAnswer, question: &mut DispatchQuestion) {
        question.memory = earlier.memory.clone();
    }

    fn trial_questions(rng: &mut Rng) -> Vec<DispatchQuestion> {
        let plausible = (0..PLAUSIBLE_CALLS).map(|call| plausible_observation(rng, call));
        let observations = plausible.chain([largest_observation()]);
        observations.map(|seen| DispatchQuestion { seen, memory: DispatchMemory::default() }).collect()
    }

    fn is_identical(one: &DispatchAnswer, other: &DispatchAnswer) -> bool {
        // A rank of NaN would not equal itself.
        one.decision.clamped() == other.decision.clamped() && one.memory == other.memory
    }

    fn disagreement(
        question: &DispatchQuestion,
        own: &DispatchAnswer,
        other: &DispatchAnswer,
    ) -> Option<&'static str> {
        if question.seen.event == Event::Left {
            return None;
        }
        let own = own.decision.clamped();
        let other = other.decision.clamped();
        let room = |decision: Decision| {
            [decision.limit, decision.fleet_limit].map(|limit| limit.unwrap_or(u32::MAX))
        };
        match room(other).cmp(&room(own)) {
            Ordering::Less => Some("a lower limit"),
            Ordering::Greater => Some("a higher limit"),
            Ordering::Equal if own == other => None,
            Ordering::Equal if own.with_floor(0) == other.with_floor(0) => Some("another floor"),
            Ordering::Equal => Some("another rank"),
        }
    }

    fn decide_as_shadow(
        fleet: &mut ShadowFleet,
        now: Instant,
        instance: &mut Instance,
        question: DispatchQuestion,
    ) -> Result<Exchange, Fault> {
        fleet.forget_idle_workers(now);
        fleet.decide(now, instance, question)
    }

    /// The waits come with [`Self::event_wait`] instead, as few samples would fall on the start of a task.
    fn vitals(_: &DispatchQuestion) -> VitalsSample {
        VitalsSample::default()
    }

    fn event_wait(question: &DispatchQuestion) -> Option<Duration> {
        let Event::Started(task) = question.seen.event else { return None };
        Some(task.task_wait)
    }

    /// A rank changes with every task, so only a change of a limit is always kept.
    fn is_uneventful(question: &DispatchQuestion, answer: &DispatchAnswer) -> bool {
        answer.decision.limit == question.seen.worker.limit
            && answer.decision.fleet_limit == question.seen.fleet.limit
    }

    /// A larger fleet keeps more, so that each of its workers is likely to have some.
    fn decisions_kept(question: &DispatchQuestion) -> usize {
        (4 * question.seen.fleet.size as usize).clamp(USUALLY_KEPT, MAX_KEPT_WEIGHT)
    }

    fn describe_question(DispatchQuestion { seen, .. }: &DispatchQuestion) -> String {
        let Names { identity, namespace, queue, .. } = &*seen.names();
        format!(
            "{identity} on {namespace}/{queue} with {} of {} tasks, {}",
            seen.worker.in_flight,
            seen.fleet.in_flight,
            describe_event(seen.event)
        )
    }

    fn describe_answer(_: &DispatchQuestion, answer: &DispatchAnswer) -> String {
        let decision = answer.decision.clamped();
        if decision == Decision::pass() {
            return "pass".into();
        }

        let mut parts = vec![format!("rank {:.2} + {:.2} a poll", decision.rank, decision.rank_step)];
        parts.extend(decision.limit.map(|limit| format!("limit {limit}")));
        parts.extend(decision.fleet_limit.map(|limit| format!("fleet limit {limit}")));
        parts.extend((decision.floor > 0).then(|| format!("floor {}", decision.floor)));
        parts.join(", ")
    }

    fn describe_answer_beside(
        question: &DispatchQuestion,
        answer: &DispatchAnswer,
        _: &DispatchAnswer,
    ) -> String {
        Self::describe_answer(question, answer)
    }

    fn test_assertion(answer: &DispatchAnswer) -> String {
        format!(
            "assert_eq!(answer.decision.clamped(), evenkeel_policy::dispatch::{:?});",
            answer.decision.clamped()
        )
    }

    fn explain(
        question: &DispatchQuestion,
        answer: Option<&DispatchAnswer>,
        filter: &ExplainFilter,
    ) -> Vec<Finding> {
        let names = question.seen.names();
        // The default policy answers nothing else, and would crowd out the decisions of the other hooks.
        let is_stock = answer.is_some_and(|answer| answer.decision == Decision::pass());
        let has_no_effect = question.seen.event == Event::Left && answer.is_some();
        if is_stock || has_no_effect || !filter.accepts(Some(&names.identity), &names.namespace) {
            return Vec::new();
        }
        let answered = answer.map_or(FAULT.into(), |answer| Self::describe_answer(question, answer));
        vec![Finding {
            about: names.identity.clone(),
            observed: shown_figures(&question.seen),
            answered: format!("{answered} ({})", describe_event(question.seen.event)),
        }]
    }
}

fn describe_event(event: Event) -> &'static str {
    match event {
        Event::Poll => "at a poll",
        Event::Started(_) => "as one starts",
        Event::Ended(task) if task.outcome.is_failure() => "as one fails",
        Event::Ended(_) => "as one ends",
        Event::Tick => "at a tick",
        Event::Left => "as it leaves",
    }
}

fn shown_figures(seen: &Observation) -> BTreeMap<&'static str, f64> {
    BTreeMap::from([
        ("in_flight", seen.worker.in_flight.into()),
        ("held_polls", seen.worker.held_polls.into()),
        ("upstream_polls", seen.worker.upstream_polls.into()),
        ("recent_failures", seen.worker.recent_failures.into()),
        ("mean_task_ms", millis(seen.worker.mean_task_time).into()),
        ("fleet_size", seen.fleet.size.into()),
        ("fleet_in_flight", seen.fleet.in_flight.into()),
    ])
}

// How a host calls the hook.

impl Engine {
    /// The dispatch hook, for a fleet view. It follows every change.
    pub fn dispatch_hook(&self) -> Arc<dyn DispatchHook> {
        self.live_hook(Hook::Dispatch)
    }
}

impl DispatchHook for LiveHook {
    fn decide(
        &self,
        now: Instant,
        ask: &mut dyn FnMut(MemoryEpoch) -> DispatchQuestion,
    ) -> Option<DispatchAnswer> {
        self.answer::<Dispatch>(now, ask)
    }

    fn for_fleet(&self, Names { namespace, queue, deployment, .. }: &Names) -> Option<Arc<dyn DispatchHook>> {
        let name = match deployment {
            Some(version) => format!("{namespace}/{queue} activity {version}"),
            None => format!("{namespace}/{queue} activity"),
        };
        Some(self.bind(RouteKey::on_queue(name, namespace, queue))?)
    }
}

impl DispatchHook for BoundHook {
    fn decide(
        &self,
        now: Instant,
        ask: &mut dyn FnMut(MemoryEpoch) -> DispatchQuestion,
    ) -> Option<DispatchAnswer> {
        self.answer::<Dispatch>(now, ask)
    }

    fn note_override(&self) {
        self.count_override();
    }
}

impl DispatchHook for Sandboxed {
    fn decide(
        &self,
        _: Instant,
        ask: &mut dyn FnMut(MemoryEpoch) -> DispatchQuestion,
    ) -> Option<DispatchAnswer> {
        self.answer::<Dispatch>(ask)
    }
}

// What a shadow keeps.

/// One fleet as a shadow sees it, with the shadow's own memory and limits. The loads are the live ones.
#[derive(Default)]
pub(crate) struct ShadowFleet {
    memory: Vec<u8>,
    last_decision: Decision,
    /// The workers, by the address of their names, as identities can repeat.
    workers: HashMap<usize, ShadowWorker>,
    last_sweep: Option<Instant>,
}

struct ShadowWorker {
    /// Holding the names keeps their address from being used again.
    _names: Arc<Names>,
    memory: Vec<u8>,
    limit: Option<u32>,
    last_seen: Instant,
}

impl ShadowFleet {
    fn forget_idle_workers(&mut self, now: Instant) {
        let last_sweep = *self.last_sweep.get_or_insert(now);
        if now >= last_sweep + FORGET_WORKER_AFTER {
            self.last_sweep = Some(now);
            self.workers.retain(|_, worker| now < worker.last_seen + FORGET_WORKER_AFTER);
        }
    }

    fn decide(
        &mut self,
        now: Instant,
        instance: &mut Instance,
        mut question: DispatchQuestion,
    ) -> Result<Exchange, Fault> {
        let names = question.seen.names();
        let worker = self.workers.entry(Arc::as_ptr(&names).addr()).or_insert(ShadowWorker {
            _names: names,
            memory: Vec::new(),
            limit: None,
            last_seen: now,
        });

        question.seen.worker.limit = worker.limit;
        question.seen.fleet.limit = self.last_decision.fleet_limit;
        question.seen.fleet.floor = self.last_decision.floor;
        question.memory = DispatchMemory { fleet: self.memory.clone(), worker: worker.memory.clone() };
        let answer = instance.decide::<Dispatch>(question.clone())?;

        self.memory.clone_from(&answer.memory.fleet);
        if question.seen.event != Event::Left {
            self.last_decision = answer.decision;
        }
        worker.memory.clone_from(&answer.memory.worker);
        worker.limit = answer.decision.limit;
        worker.last_seen = now;
        Ok(Exchange::Dispatch(question, Some(answer)))
    }
}

// The observations of the trial.

/// A plausible observation for the `call`th decision about one worker.
pub fn plausible_observation(rng: &mut Rng, call: u32) -> Observation {
    let names = Names {
        namespace: "default".into(),
        queue: "orders".into(),
        deployment: rng.bool().then(|| "shop.v2".into()),
        identity: format!("{}@worker", rng.u8(..4)),
    };
    let event = plausible_event(rng, call);
    let has_task = matches!(event, Event::Started(_) | Event::Ended(_));
    let activity_type = has_task.then(|| ["charge", "ship"][rng.usize(..2)].into());

    let now = Duration::from_millis(400) * call;
    let time = Duration::from_secs(1_800_000_000 + 3600 * u64::from(call));
    let mut seen = Observation::new(names, rng.bool().then(|| rng.u32(1..200)), activity_type)
        .with_drained(call % 7 == 6)
        .with_worker_age(now)
        .with_time(time);
    seen.event = event;
    seen.now = now;
    seen.worker = Worker {
        in_flight: rng.u32(..8) + u32::from(matches!(event, Event::Started(_))),
        held_polls: rng.u32(..5) + u32::from(event == Event::Poll),
        upstream_polls: rng.u32(..3),
        recent_failures: if rng.bool() { 0 } else { rng.u32(..10) },
        mean_task_time: random_millis(rng, 3000) * rng.u32(..2),
        limit: rng.bool().then(|| rng.u32(..10)),
    };

    let others = rng.u32(..4);
    seen.fleet = Fleet {
        size: others + 1,
        in_flight: seen.worker.in_flight * (others + 1),
        held_polls: seen.worker.held_polls + others,
        upstream_polls: seen.worker.upstream_polls + others,
        least_in_flight: seen.worker.in_flight,
        limit: rng.bool().then(|| rng.u32(1..40)),
        floor: rng.u32(..5),
    };
    seen
}

/// The calls go through every kind of event, and every outcome.
fn plausible_event(rng: &mut Rng, call: u32) -> Event {
    const OUTCOMES: [Outcome; 4] =
        [Outcome::Completed, Outcome::Failed, Outcome::Cancelled, Outcome::TimedOut];
    match call % 4 {
        0 => Event::Poll,
        1 => Event::Started(StartedTask {
            task_wait: random_millis(rng, 3000),
            poll_wait: random_millis(rng, 3000),
        }),
        2 => Event::Ended(EndedTask {
            outcome: OUTCOMES[call as usize / 4 % OUTCOMES.len()],
            // The first is 0, as a task can take under a millisecond.
            duration: random_millis(rng, 1000) * (call / 4),
            concurrency: 1.0 + 7.0 * rng.f32(),
            concurrency_at_start: rng.u32(1..=8),
        }),
        _ if call % 8 == 3 => Event::Tick,
        _ => Event::Left,
    }
}

fn largest_observation() -> Observation {
    const YEAR: Duration = Duration::from_secs(365 * 86_400);
    let long = || "x".repeat(LONGEST_NAME);
    let names = Names { namespace: long(), queue: long(), deployment: Some(long()), identity: long() };
    let duration = Duration::from_millis(u32::MAX.into());

    let mut seen = Observation::new(names, Some(u32::MAX), Some(long().into()))
        .with_worker_age(YEAR)
        .with_time(Duration::from_secs(4_000_000_000));
    seen.event = Event::Ended(EndedTask {
        outcome: Outcome::Completed,
        duration,
        concurrency: 100_000.0,
        concurrency_at_start: 100_000,
    });
    seen.now = YEAR;
    seen.worker =
        Worker { in_flight: 100_000, held_polls: 10_000, mean_task_time: duration, ..Worker::default() };
    seen.fleet = Fleet { size: 100_000, in_flight: 100_000, held_polls: 1_000_000, ..Fleet::default() };
    seen
}
