//! The calls that a policy must get through before it goes live.
//!
//! The made-up observations are public so that tests can put the same ones to a native policy.

use std::time::Duration;

use evenkeel_policy::hook::{PollerAnswer, PollerQuestion, ThrottleAnswer, ThrottleQuestion};
use evenkeel_policy::poller::{self, Backlog, Details, Fleet, Names, Pool, PoolKind};
use evenkeel_policy::throttle::{self, MAX_NAME_BYTES, MAX_NAMESPACES, Namespace, StreamId};
use fastrand::Rng;

use crate::sandbox::Instance;
use crate::{Budgets, Fault, Hook, Refusal};

const CALLS: u32 = 24;
/// Fixed, so that a refusal can be reproduced.
const SEED: u64 = 1;
/// Temporal's limit on names and ids.
const LONGEST_POOL_NAME: usize = 1000;

/// Returns the most that a call used.
pub(crate) fn run(hook: Hook, start: impl Fn() -> Result<Instance, Refusal>) -> Result<Budgets, Refusal> {
    let mut rng = Rng::with_seed(SEED);
    // Memory is carried from answer to question: made-up bytes could hold a state that cannot arise.
    match hook {
        Hook::Poller => {
            let mut seen: Vec<_> = (0..CALLS).map(|call| poller_observation(&mut rng, call)).collect();
            seen.push(largest_poller_observation());
            let ask = |seen, last: Option<&(_, u32, _)>| PollerQuestion {
                seen,
                memory: last.map(|&(_, _, memory)| memory).unwrap_or_default(),
            };
            // By its bits, a weight of NaN equals itself.
            let comparable = |answer: PollerAnswer| (answer.verdict, answer.weight.to_bits(), answer.memory);
            compare(hook, start, seen, ask, |instance, question| {
                instance.decide_poller(question.clone()).map(comparable)
            })
        }
        Hook::Throttle => {
            let mut seen: Vec<_> = (0..CALLS).map(|call| throttle_observation(&mut rng, call)).collect();
            seen.push(largest_throttle_observation(&mut rng));
            let ask = |seen, last: Option<&ThrottleAnswer>| ThrottleQuestion {
                seen,
                memory: last.map(|answer| answer.memory.clone()).unwrap_or_default(),
            };
            compare(hook, start, seen, ask, Instance::decide_throttle)
        }
    }
}

/// Puts each question to a fresh instance, then all of them, shuffled, to one that grows warm.
fn compare<O, Q, A: PartialEq>(
    hook: Hook,
    start: impl Fn() -> Result<Instance, Refusal>,
    observations: Vec<O>,
    ask: impl Fn(O, Option<&A>) -> Q,
    decide: impl Fn(&mut Instance, &Q) -> Result<A, Fault>,
) -> Result<Budgets, Refusal> {
    let mut most = Budgets { fuel: 0, memory_bytes: 0 };
    let mut call = |instance: &mut Instance, question: &Q| {
        let answer = decide(instance, question);
        most = Budgets {
            fuel: most.fuel.max(instance.fuel_used()),
            memory_bytes: most.memory_bytes.max(instance.memory_used()),
        };
        answer.map_err(|fault| Refusal::Faulted { hook, stage: "a trial call", fault })
    };

    let mut calls: Vec<(Q, A)> = Vec::new();
    for seen in observations {
        let question = ask(seen, calls.last().map(|(_, answer)| answer));
        let answer = call(&mut start()?, &question)?;
        calls.push((question, answer));
    }
    Rng::with_seed(SEED).shuffle(&mut calls);
    let mut warm = start()?;
    for (question, answer) in &calls {
        if call(&mut warm, question)? != *answer {
            return Err(Refusal::Impure(hook));
        }
    }
    Ok(most)
}

fn millis(rng: &mut Rng, below: u64) -> Duration {
    Duration::from_millis(rng.u64(..below))
}

/// A plausible observation for the `call`th decision about one pool.
pub fn poller_observation(rng: &mut Rng, call: u32) -> poller::Observation {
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
        report_age: millis(rng, 2000),
        open_polls: rng.u32(..40),
        slots: rng.bool().then(|| rng.u32(1..100)),
        lowest_target: targets[0],
        highest_target: targets[targets.len() - 1],
        poll_wait: millis(rng, 3000),
        backlog: rng.bool().then(|| Backlog { size: rng.u32(..500), age: millis(rng, 5000) }),
    };
    let mut seen = poller::Observation::new(names, details);
    (seen.proposed, seen.pool, seen.now) = (rng.i32(-1..=1), pool, Duration::from_millis(400) * call);
    seen.fleet = Fleet {
        size: targets.len() as u32,
        total_weight: targets.len() as f32,
        total_target: targets.iter().sum(),
    };
    seen
}

fn largest_poller_observation() -> poller::Observation {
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
    let mut seen = poller::Observation::new(names, details);
    (seen.proposed, seen.pool.reported_target, seen.now) = (1, 10_000, Duration::from_secs(365 * 86_400));
    seen.fleet = Fleet { size: 100_000, total_weight: 100_000.0, total_target: 500_000_000 };
    seen
}

/// A plausible observation for the `call`th tick of one stream.
pub fn throttle_observation(rng: &mut Rng, call: u32) -> throttle::Observation {
    // The first has no namespace at all, and each keeps its place, so that its memory stays its own.
    let count = call.min(8);
    stream_observation(call, (0..count).map(|index| namespace(rng, format!("namespace-{index}"))).collect())
}

fn largest_throttle_observation(rng: &mut Rng) -> throttle::Observation {
    let namespaces = (0..MAX_NAMESPACES).map(|index| namespace(rng, format!("{index:0MAX_NAME_BYTES$}")));
    stream_observation(CALLS, namespaces.collect())
}

fn stream_observation(call: u32, namespaces: Vec<Namespace>) -> throttle::Observation {
    let mut seen = throttle::Observation::default();
    seen.stream = StreamId { source_cluster: 1, source_shard: 1, local_shard: 1 };
    seen.max_lanes = 100;
    seen.interval = Duration::from_secs(1);
    seen.now = seen.interval * call;
    seen.namespaces = namespaces;
    seen
}

fn namespace(rng: &mut Rng, id: String) -> Namespace {
    let scale = if rng.u8(..6) == 0 { 5000 } else { 20 };
    let mut seen = Namespace::new(id);
    seen.name = rng.bool().then(|| seen.id.clone());
    (seen.arrivals, seen.applied, seen.failed) = (rng.u32(..scale), rng.u32(..scale), rng.u32(..3));
    seen.pending = rng.u32(..scale);
    seen.oldest_pending_age = millis(rng, 1 + u64::from(seen.pending));
    seen.lag = seen.oldest_pending_age + millis(rng, 2 * u64::from(scale));
    seen.apply_time = Duration::from_millis(5) * seen.applied;
    seen.idle = millis(rng, 1000);
    seen.listed = rng.u8(..4) == 0;
    seen.isolated = seen.listed && rng.bool();
    seen
}
