//! A candidate that answers copies of live questions, on its own thread and with its own memory.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_utils::sync::Unparker;
use evenkeel_policy::hook::{PollerMemory, PollerQuestion, ThrottleMemory, ThrottleQuestion, Words};
use evenkeel_policy::poller::{MAX_WEIGHT, Names};
use parking_lot::Mutex;

use super::Running;
use super::configured_policy::thread_index;
use crate::Exchange;
use crate::rollout::state::push_bounded;
use crate::sandbox::Instance;

const MAX_SAMPLES: usize = 10;
/// A pool with no task for this long may have left. The fleet view bounds how many come meanwhile.
const FORGET_POOL_AFTER: Duration = Duration::from_secs(30);

/// What the shadow keeps for one fleet or stream.
pub(super) struct Memory {
    pub(super) version: u64,
    kept: Mutex<(FleetMemory, StreamMemory)>,
}

impl Memory {
    pub(super) fn new(version: u64) -> Arc<Self> {
        Arc::new(Self { version, kept: Mutex::default() })
    }
}

pub(crate) struct Job {
    pub(super) now: Instant,
    pub(super) candidate: Arc<Running>,
    pub(super) memory: Arc<Memory>,
    /// What the active version was asked, and answered.
    pub(super) exchange: Exchange,
    pub(super) supervisor: Unparker,
}

impl Job {
    pub(crate) fn run(self) {
        let Self { now, candidate, memory, exchange, supervisor } = self;
        let (fleet, stream) = &mut *memory.kept.lock();
        let decide = |instance: &mut Instance| {
            let own = match &exchange {
                Exchange::Poller(question, _) => fleet.decide(now, instance, question.clone()),
                Exchange::Throttle(question, _) => stream.decide(instance, question.clone()),
            };
            candidate.note_trial_call(instance);
            own
        };
        let Some(Ok(own)) = candidate.call(now, thread_index(), &supervisor, decide) else { return };
        let mut record = candidate.record.lock();
        if let Some(kind) = exchange.disagreement(&own) {
            *record.disagreements.entry(kind).or_default() += 1;
            push_bounded(
                &mut record.samples,
                format!("{}: active {}, shadow {}", exchange.situation(), exchange.answer(), own.answer()),
                MAX_SAMPLES,
            );
        } else {
            record.agreements += 1;
        }
    }
}

#[derive(Default)]
struct FleetMemory {
    words: Words,
    /// By the address of a pool's names, as identities can repeat.
    pools: HashMap<usize, Pool>,
    /// The sum of the pools' corrections.
    correction: [f64; 3],
    swept: Option<Instant>,
}

struct Pool {
    /// Keeps the address from being used again.
    _names: Arc<Names>,
    words: Words,
    weight: f32,
    /// What the shadow's weight changes in the fleet's size, total weight and total target.
    correction: [f64; 3],
    seen: Instant,
}

impl FleetMemory {
    fn decide(
        &mut self,
        now: Instant,
        instance: &mut Instance,
        mut question: PollerQuestion,
    ) -> Result<Exchange, crate::Fault> {
        if now >= *self.swept.get_or_insert(now) + FORGET_POOL_AFTER {
            self.pools.retain(|_, pool| now < pool.seen + FORGET_POOL_AFTER);
            self.correction =
                std::array::from_fn(|figure| self.pools.values().map(|pool| pool.correction[figure]).sum());
            self.swept = Some(now);
        }
        let (names, seen) = (question.seen.names(), &mut question.seen);
        let pool = self.pools.entry(Arc::as_ptr(&names).addr()).or_insert(Pool {
            _names: names,
            words: Words::default(),
            weight: 1.0,
            correction: [0.0; 3],
            seen: now,
        });
        let (live_weight, target) = (seen.pool.weight, seen.pool.target());
        let mut correct = |pool: &mut Pool| {
            let counted = f64::from(i8::from(pool.weight > 0.0) - i8::from(live_weight > 0.0));
            let old = std::mem::replace(
                &mut pool.correction,
                [counted, (pool.weight - live_weight).into(), counted * f64::from(target)],
            );
            self.correction =
                std::array::from_fn(|figure| self.correction[figure] + pool.correction[figure] - old[figure]);
            self.correction
        };
        let ([size, weight, total], fleet) = (correct(pool), &mut seen.fleet);
        (fleet.size, fleet.total_target) =
            ((f64::from(fleet.size) + size) as u32, (f64::from(fleet.total_target) + total) as u32);
        (fleet.total_weight, seen.pool.weight) = ((fleet.total_weight + weight as f32).max(0.0), pool.weight);
        question.memory = PollerMemory { fleet: self.words, pool: pool.words };

        let answer = instance.decide_poller(question.clone())?;
        (self.words, pool.words, pool.seen) = (answer.memory.fleet, answer.memory.pool, now);
        pool.weight = if answer.weight.is_nan() { pool.weight } else { answer.weight.clamp(0.0, MAX_WEIGHT) };
        correct(pool);
        Ok(Exchange::Poller(question, Some(answer)))
    }
}

#[derive(Default)]
struct StreamMemory {
    shared: Vec<u8>,
    namespaces: HashMap<String, Vec<u8>>,
    listed: BTreeSet<String>,
}

impl StreamMemory {
    fn decide(
        &mut self,
        instance: &mut Instance,
        mut question: ThrottleQuestion,
    ) -> Result<Exchange, crate::Fault> {
        question
            .seen
            .namespaces
            .iter_mut()
            .for_each(|namespace| namespace.listed = self.listed.contains(&namespace.id));
        let ids = || question.seen.namespaces.iter().map(|namespace| &namespace.id);
        let namespaces = ids().map(|id| self.namespaces.get(id).cloned().unwrap_or_default()).collect();
        question.memory = ThrottleMemory { stream: self.shared.clone(), namespaces };

        let answer = instance.decide_throttle(&question)?;
        let ids = question.seen.namespaces.iter().map(|namespace| namespace.id.clone());
        *self = Self {
            shared: answer.memory.stream.clone(),
            namespaces: ids.zip(answer.memory.namespaces.clone()).collect(),
            listed: answer.listed.iter().cloned().collect(),
        };
        Ok(Exchange::Throttle(question, Some(answer)))
    }
}
