//! The test kit of the dispatch hook.

use std::sync::Arc;
use std::time::Duration;

use crate::dispatch::{
    Decision, EndedTask, Event, Fleet, Names, Observation, Outcome, Policy, StartedTask, Worker,
};
use crate::hook::{DispatchAnswer, DispatchMemory, DispatchQuestion, Native, call_dispatch, read_bytes};

/// Puts a recorded question to a dispatch policy, as a test from `evenkeel replay --export` does. Both are JSON.
pub fn replay_dispatch<P: Policy>(settings: &str, question: &str) -> Result<DispatchAnswer, String> {
    let question = serde_json::from_str(question).map_err(|error| error.to_string())?;
    let Native(policy) = Native::<P>::dispatch(settings)?;
    Ok(call_dispatch(&policy, &question, &mut false))
}

/// Activity workers under a dispatch policy. The test says what happens to them, and gets each decision.
///
/// To see what the host makes of the decisions, use `evenkeel simulate`.
#[derive(Debug)]
pub struct TestWorkers<P> {
    /// The workers, which a test may change, add and remove.
    pub workers: Vec<TestWorker>,
    /// The time of the next decision, which is also the time of day from 1970 in UTC. Only the test moves it.
    pub now: Duration,
    /// The type of the tasks that start and end.
    pub activity_type: String,
    policy: P,
    last_decision: Decision,
    memory: Vec<u8>,
}

/// One of the [`TestWorkers`].
#[derive(Clone, Debug)]
pub struct TestWorker {
    /// What [`Observation::names`] returns.
    pub names: Names,
    /// What [`Observation::slots`] returns.
    pub slots: Option<u32>,
    /// What [`Observation::is_drained`] returns.
    pub is_drained: bool,
    /// When it joined, for [`Observation::worker_age`].
    pub joined: Duration,
    /// What the policy sees of the worker. Its `mean_task_time` is that of the last completed task.
    pub load: Worker,
    memory: Vec<u8>,
}

impl TestWorker {
    /// An idle worker on `default`/`queue`, with one poll held.
    pub fn new(identity: &str) -> Self {
        let names = Names {
            namespace: "default".into(),
            queue: "queue".into(),
            deployment: None,
            identity: identity.into(),
        };
        let load = Worker { held_polls: 1, ..Worker::default() };
        Self { names, slots: None, is_drained: false, joined: Duration::ZERO, load, memory: Vec::new() }
    }
}

impl<P: Policy> TestWorkers<P> {
    /// Makes `worker-0`, `worker-1` and so on. `settings` is JSON.
    pub fn new(settings: &str, count: usize) -> Result<Self, String> {
        Ok(Self {
            workers: (0..count).map(|index| TestWorker::new(&format!("worker-{index}"))).collect(),
            now: Duration::ZERO,
            activity_type: "activity".into(),
            policy: Native::dispatch(settings)?.0,
            last_decision: Decision::pass(),
            memory: Vec::new(),
        })
    }

    /// Replaces the settings and keeps the memory, as an upload of the same policy does.
    pub fn configure(&mut self, settings: &str) -> Result<(), String> {
        self.policy = Native::dispatch(settings)?.0;
        Ok(())
    }

    /// Asks about the worker at this index, as when its poll arrives.
    pub fn poll(&mut self, worker: usize) -> Decision {
        self.ask(worker, Event::Poll)
    }

    /// Hands a worker a task that has not had to wait.
    pub fn start(&mut self, worker: usize) -> Decision {
        self.start_after(worker, Duration::ZERO)
    }

    /// Hands a worker a task that has waited this long in the queue.
    pub fn start_after(&mut self, worker: usize, task_wait: Duration) -> Decision {
        self.workers[worker].load.in_flight += 1;
        self.ask(worker, Event::Started(StartedTask { task_wait, poll_wait: Duration::ZERO }))
    }

    /// Takes a worker out and tells the policy. The later workers move up by one index.
    pub fn leave(&mut self, worker: usize) {
        let worker = self.workers.remove(worker);
        self.memory = self.answer(&worker, Event::Left).memory.fleet;
    }

    /// Ends one of a worker's tasks, which ran for `duration` beside all that the worker has now.
    ///
    /// # Panics
    ///
    /// It panics if the worker has no task.
    pub fn end(&mut self, worker: usize, outcome: Outcome, duration: Duration) -> Decision {
        let load = &mut self.workers[worker].load;
        let concurrency_at_start = load.in_flight;
        load.in_flight = load.in_flight.checked_sub(1).expect("the worker has a task; call `start` first");
        load.recent_failures += u32::from(outcome.is_failure());
        if outcome == Outcome::Completed {
            load.recent_failures = 0;
            load.mean_task_time = duration;
        }
        let task =
            EndedTask { outcome, duration, concurrency: concurrency_at_start as f32, concurrency_at_start };
        self.ask(worker, Event::Ended(task))
    }

    /// Asks about any event, and leaves the worker's counts as they are.
    pub fn ask(&mut self, worker: usize, event: Event) -> Decision {
        let answer = self.answer(&self.workers[worker], event);
        let worker = &mut self.workers[worker];
        worker.load.limit = answer.decision.limit;
        worker.memory = answer.memory.worker;
        self.memory = answer.memory.fleet;
        self.last_decision = answer.decision;
        answer.decision
    }

    /// The memory that the policy has left for the fleet.
    pub fn fleet_memory(&self) -> P::FleetMemory {
        read_bytes(Some(&self.memory), &mut false)
    }

    /// The memory that the policy has left for the worker at this index.
    pub fn worker_memory(&self, worker: usize) -> P::WorkerMemory {
        read_bytes(Some(&self.workers[worker].memory), &mut false)
    }

    fn answer(&self, worker: &TestWorker, event: Event) -> DispatchAnswer {
        let has_task = matches!(event, Event::Started(_) | Event::Ended(_));
        let activity_type = has_task.then(|| Arc::from(self.activity_type.as_str()));
        let on_demand = Observation::new(worker.names.clone(), worker.slots, activity_type)
            .with_drained(worker.is_drained)
            .with_worker_age(self.now.saturating_sub(worker.joined))
            .with_time(self.now);
        let seen =
            Observation { event, worker: worker.load, fleet: self.fleet(), now: self.now, ..on_demand };

        let memory = DispatchMemory { fleet: self.memory.clone(), worker: worker.memory.clone() };
        call_dispatch(&self.policy, &DispatchQuestion { seen, memory }, &mut false)
    }

    fn fleet(&self) -> Fleet {
        let loads = || self.workers.iter().map(|worker| worker.load);
        Fleet {
            size: self.workers.len() as u32,
            in_flight: loads().map(|load| load.in_flight).sum(),
            held_polls: loads().map(|load| load.held_polls).sum(),
            upstream_polls: loads().map(|load| load.upstream_polls).sum(),
            least_in_flight: loads().map(|load| load.in_flight).min().unwrap_or(0),
            limit: self.last_decision.fleet_limit,
            floor: self.last_decision.floor,
        }
    }
}
