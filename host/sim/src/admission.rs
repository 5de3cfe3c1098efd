//! Modelled tenants that start work on one queue, through the real admitter.
//!
//! The queue orders its backlog as Temporal does with fairness on: by priority, and then by turns that each fairness
//! key gets in proportion to its weight. A start that is refused is not tried again.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use evenkeel_fleet::admission::{Admitter, Caller, Verdict};
use evenkeel_policy::admission::{Admitted, Details, Kind, Observation};
use evenkeel_policy::hook::AdmissionHook;
use fastrand::Rng;

use crate::figures::Measure;
use crate::scenario::{AdmissionModel, Tenant};
use crate::tracer::Tracer;
use crate::{Options, Outcome, quantile};

const SECOND: Duration = Duration::from_secs(1);
const DEFAULT_PRIORITY: u32 = 3;
const DEFAULT_SIZE_BYTES: u32 = 500;
/// A key of weight 1 moves this far for each of its tasks.
const STRIDE: f32 = 1000.0;

/// One start. These are ordered by time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Start {
    at: Duration,
    tenant: usize,
}

/// A task's place in the backlog.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    priority: u32,
    turn: u64,
    number: usize,
}

#[derive(Clone, Copy, Default)]
struct Account {
    offered: u32,
    refused: u32,
    waiting: u32,
}

struct Run<'a> {
    model: &'a AdmissionModel,
    admitter: Admitter,
    origin: Instant,
    rng: Rng,
    backlog: BTreeMap<Place, Start>,
    /// The turn of the task that started last, and that of each key's newest task.
    current_turn: u64,
    last_turns: BTreeMap<String, u64>,
    /// When each slot is next free.
    slots: BinaryHeap<Reverse<Duration>>,
    accounts: Vec<Account>,
    quiet_waits: Vec<Duration>,
    started: u64,
}

pub(crate) fn run(
    model: &AdmissionModel,
    duration: Duration,
    hook: Arc<dyn AdmissionHook>,
    seed: u64,
    options: &Options,
) -> Outcome {
    let mut rng = Rng::with_seed(seed);
    let mut starts = starts(&model.tenants, duration, &mut rng).into_iter().enumerate().peekable();
    let mut run = Run {
        model,
        admitter: Admitter::new(Some(hook)),
        origin: Instant::now(),
        rng,
        backlog: BTreeMap::new(),
        current_turn: 0,
        last_turns: BTreeMap::new(),
        slots: (0..model.workers.slots.0).map(|_| Reverse(Duration::ZERO)).collect(),
        accounts: vec![Account::default(); model.tenants.len()],
        quiet_waits: Vec::new(),
        started: 0,
    };

    let names = || model.tenants.iter().map(|tenant| &tenant.name);
    let mut waiting = Tracer::new("waiting tasks per tenant", names(), duration);
    let mut refused = Tracer::new("refused starts per tenant, in all", names(), duration);
    for second in 1..=duration.as_secs() as u32 {
        let now = second * SECOND;
        while let Some((number, start)) = starts.next_if(|(_, start)| start.at < now) {
            run.work_until(start.at);
            run.offer(number, start);
        }
        run.work_until(now);
        waiting.add(now, run.accounts.iter().map(|account| Some(account.waiting.into())));
        refused.add(now, run.accounts.iter().map(|account| Some(account.refused.into())));
        (options.progress)(SECOND);
    }
    Outcome {
        measures: run.measures(duration),
        charts: vec![waiting.finish(), refused.finish()],
        settled_targets: Vec::new(),
    }
}

fn starts(tenants: &[Tenant], duration: Duration, rng: &mut Rng) -> Vec<Start> {
    let mut starts = Vec::new();
    for (index, tenant) in tenants.iter().enumerate() {
        for arrival in tenant.loads().flat_map(|load| load.arrivals(duration, rng.fork())) {
            starts
                .extend(std::iter::repeat_n(Start { at: arrival.at, tenant: index }, arrival.count as usize));
        }
    }
    starts.sort();
    starts
}

/// A tenant's name is in every part of its calls, so that a policy finds it wherever it looks.
fn call_of(caller: &Tenant, number: usize, time: Duration) -> Observation {
    let tenant = caller.name.as_str();
    let mut details = Details::default();
    details.queue = "queue".into();
    details.type_name = tenant.into();
    details.id = format!("{tenant}/{number}");
    details.identity = tenant.into();
    details.subject = tenant.into();
    details.add_header("x-team", tenant);

    let mut seen = Observation::new(Kind::Start, "StartWorkflowExecution", tenant, details);
    seen.size_bytes = caller.size_bytes.map_or(DEFAULT_SIZE_BYTES, |size| size.0);
    seen.time = Duration::from_secs(time.as_secs());
    seen
}

impl Run<'_> {
    fn offer(&mut self, number: usize, start: Start) {
        let seen =
            Arc::new(call_of(&self.model.tenants[start.tenant], number, self.model.starts_at + start.at));
        let account = &mut self.accounts[start.tenant];
        account.offered += 1;
        let terms = match self.admitter.ask(self.origin + start.at, &seen, &[], Caller::Known) {
            Verdict::Pass => Admitted::default(),
            Verdict::Admit(ticket) => ticket.terms,
            Verdict::Refuse(_) => return account.refused += 1,
        };

        account.waiting += 1;
        let stride = (STRIDE / terms.fairness_weight.unwrap_or(1.0)).max(1.0) as u64;
        let turn = self.last_turns.entry(terms.fairness_key.unwrap_or_default()).or_default();
        *turn = self.current_turn.max(*turn + stride);
        let priority = terms.priority.filter(|&priority| priority > 0).unwrap_or(DEFAULT_PRIORITY);
        self.backlog.insert(Place { priority, turn: *turn, number }, start);
    }

    /// Gives out the tasks that a slot is free for by then.
    fn work_until(&mut self, now: Duration) {
        while let Some(mut slot) = self.slots.peek_mut().filter(|slot| slot.0 <= now)
            && let Some((place, start)) = self.backlog.pop_first()
        {
            let tenant = &self.model.tenants[start.tenant];
            let begins = slot.0.max(start.at);
            let usual = tenant.task_time.unwrap_or(self.model.workers.task_time).0;
            slot.0 = begins + usual.mul_f64(0.8 + 0.4 * self.rng.f64());

            self.current_turn = self.current_turn.max(place.turn);
            self.accounts[start.tenant].waiting -= 1;
            self.started += 1;
            if !tenant.floods {
                self.quiet_waits.push(begins - start.at);
            }
        }
    }

    fn measures(mut self, duration: Duration) -> BTreeMap<Measure, f64> {
        let is_quiet = |index: usize| !self.model.tenants[index].floods;
        // A task that is still waiting has waited at least this long.
        let still_waiting = self.backlog.values().filter(|start| is_quiet(start.tenant));
        self.quiet_waits.extend(still_waiting.map(|start| duration - start.at));

        let mut measures =
            BTreeMap::from([(Measure::Throughput, self.started as f64 / duration.as_secs_f64())]);
        if let Some(wait) = quantile(&mut self.quiet_waits, 0.99) {
            measures.insert(Measure::QuietWait, wait.as_secs_f64());
        }
        for (measure, wants_quiet) in [(Measure::QuietRefused, true), (Measure::FloodRefused, false)] {
            let accounts =
                || self.accounts.iter().enumerate().filter(|(index, _)| is_quiet(*index) == wants_quiet);
            let offered: u32 = accounts().map(|(_, account)| account.offered).sum();
            let refused: u32 = accounts().map(|(_, account)| account.refused).sum();
            if offered > 0 {
                measures.insert(measure, f64::from(refused) / f64::from(offered));
            }
        }
        measures
    }
}
