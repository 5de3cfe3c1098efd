//! The WIT package `evenkeel:dispatch`: the hook's values to and from their WIT form, and its host functions.

use evenkeel_policy::dispatch::{Decision, Event, Fleet, MEMORY_BYTES, Names, Observation, Outcome};
use evenkeel_policy::hook::{DispatchAnswer, DispatchMemory, DispatchQuestion, millis};
use wasmtime::component::{HasSelf, Instance, InstancePre, Linker};
use wasmtime::{Store, format_err};

use self::evenkeel::dispatch::host;
use self::exports::evenkeel::dispatch::dispatch as wit;
use super::{Bindings, Exports, LastQuestions};
use crate::Fault;
use crate::hook::dispatch::Dispatch;
use crate::sandbox::Description;
use crate::sandbox::host_state::HostState;

wasmtime::component::bindgen!({
    path: "wit/dispatch",
    world: "dispatch-policy",
    imports: { default: trappable },
});

pub(crate) type Functions = wit::Guest;

pub(super) fn add_host_functions(linker: &mut Linker<HostState>) -> wasmtime::Result<()> {
    DispatchPolicy::add_to_linker::<_, HasSelf<_>>(linker, |state| state)
}

impl Bindings for Dispatch {
    type Question = DispatchQuestion;
    type Answer = DispatchAnswer;

    fn load(
        linked: &InstancePre<HostState>,
        store: &mut Store<HostState>,
        instance: &Instance,
    ) -> wasmtime::Result<Exports> {
        wit::GuestIndices::new(linked)?.load(store, instance).map(Exports::Dispatch)
    }

    fn describe(exports: &Exports, store: &mut Store<HostState>) -> wasmtime::Result<Description> {
        let wit::Description { name, memory_layout } = functions(exports).call_describe(store)?;
        Ok(Description { name, memory_layout })
    }

    fn configure(
        exports: &Exports,
        store: &mut Store<HostState>,
        settings: &str,
    ) -> wasmtime::Result<Result<(), String>> {
        functions(exports).call_configure(store, settings)
    }

    fn decide(
        exports: &Exports,
        store: &mut Store<HostState>,
        mut question: DispatchQuestion,
    ) -> wasmtime::Result<DispatchAnswer> {
        let seen = lower_observation(&question.seen);
        // No host function reads the memory, so the call borrows it from the question, which saves a copy.
        let DispatchMemory { fleet, worker } = std::mem::take(&mut question.memory);
        let lent = wit::Memory { fleet, worker };
        store.data_mut().questions.dispatch = Some(question);
        let answer = functions(exports).call_decide(&mut *store, seen, &lent);
        if let Some(question) = &mut store.data_mut().questions.dispatch {
            question.memory = DispatchMemory { fleet: lent.fleet, worker: lent.worker };
        }

        let answer = lift_answer(answer?);
        if !answer.memory.fits() {
            return Err(Fault::Contract(format!(
                "it kept over {MEMORY_BYTES} bytes for a fleet or a worker"
            ))
            .into());
        }
        Ok(answer)
    }

    fn last_question(questions: &mut LastQuestions) -> &mut Option<DispatchQuestion> {
        &mut questions.dispatch
    }
}

fn functions(exports: &Exports) -> &Functions {
    let Exports::Dispatch(functions) = exports else {
        unreachable!("a hook holds instances of its own kind")
    };
    functions
}

fn lower_observation(seen: &Observation) -> wit::Observation {
    let Fleet { size, in_flight, held_polls, upstream_polls, least_in_flight, limit, floor } = seen.fleet;
    wit::Observation {
        event: lower_event(seen.event),
        worker: wit::Worker {
            in_flight: seen.worker.in_flight,
            held_polls: seen.worker.held_polls,
            upstream_polls: seen.worker.upstream_polls,
            recent_failures: seen.worker.recent_failures,
            mean_task_ms: millis(seen.worker.mean_task_time),
            limit: seen.worker.limit,
        },
        fleet: wit::Fleet { size, in_flight, held_polls, upstream_polls, least_in_flight, limit, floor },
        now_ms: seen.now.as_millis() as u64,
    }
}

fn lower_event(event: Event) -> wit::Event {
    match event {
        Event::Poll => wit::Event::Poll,
        Event::Started(task) => wit::Event::Started(wit::StartedTask {
            task_wait_ms: millis(task.task_wait),
            poll_wait_ms: millis(task.poll_wait),
        }),
        Event::Ended(task) => wit::Event::Ended(wit::EndedTask {
            outcome: match task.outcome {
                Outcome::Completed => wit::Outcome::Completed,
                Outcome::Failed => wit::Outcome::Failed,
                Outcome::Cancelled => wit::Outcome::Cancelled,
                Outcome::TimedOut => wit::Outcome::TimedOut,
            },
            duration_ms: millis(task.duration),
            concurrency: task.concurrency,
            concurrency_at_start: task.concurrency_at_start,
        }),
        Event::Tick => wit::Event::Tick,
        Event::Left => wit::Event::Left,
    }
}

fn lift_answer(wit::Answer { decision, memory }: wit::Answer) -> DispatchAnswer {
    let wit::Decision { rank, rank_step, limit, fleet_limit, floor } = decision;
    DispatchAnswer {
        decision: Decision { rank, rank_step, limit, fleet_limit, floor },
        memory: DispatchMemory { fleet: memory.fleet, worker: memory.worker },
    }
}

impl host::Host for HostState {
    fn current_names(&mut self) -> wasmtime::Result<host::WorkerNames> {
        let Names { namespace, queue, deployment, identity } = (*current_worker(self)?.names()).clone();
        Ok(host::WorkerNames { namespace, queue, deployment, identity })
    }

    fn current_slots(&mut self) -> wasmtime::Result<Option<u32>> {
        Ok(current_worker(self)?.slots())
    }

    fn current_activity_type(&mut self) -> wasmtime::Result<Option<String>> {
        Ok(current_worker(self)?.activity_type().map(|name| name.to_string()))
    }

    fn current_drained(&mut self) -> wasmtime::Result<bool> {
        Ok(current_worker(self)?.is_drained())
    }

    fn current_worker_age_ms(&mut self) -> wasmtime::Result<u64> {
        Ok(current_worker(self)?.worker_age().as_millis() as u64)
    }

    fn current_unix_seconds(&mut self) -> wasmtime::Result<u64> {
        Ok(current_worker(self)?.time().as_secs())
    }

    fn log(&mut self, message: String) -> wasmtime::Result<()> {
        self.count_import_call()?;
        self.write_log_line(&message);
        Ok(())
    }

    fn memory_discarded(&mut self) -> wasmtime::Result<()> {
        self.count_memory_discard();
        self.count_import_call()
    }
}

/// Counts a call to the host, and returns the observation that it is about.
fn current_worker(state: &mut HostState) -> wasmtime::Result<&Observation> {
    state.count_import_call()?;
    match &state.questions.dispatch {
        Some(question) => Ok(&question.seen),
        None => Err(format_err!("it asked about a worker outside a dispatch decision")),
    }
}
