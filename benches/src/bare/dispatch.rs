//! A bare call of `least-loaded`.

use std::sync::Arc;

use bindings::evenkeel::dispatch::host;
use bindings::exports::evenkeel::dispatch::dispatch as wit;
use evenkeel_engine::{Builtin, Hook};
use evenkeel_policy::dispatch::{Decision, Event, Fleet, Observation, Outcome};
use evenkeel_policy::hook::{DispatchAnswer, DispatchMemory, DispatchQuestion, millis};
use wasmtime::component::{HasSelf, Linker};

use super::Sandbox;

mod bindings {
    wasmtime::component::bindgen!({ path: "../wit/dispatch", world: "dispatch-policy" });
}

/// One instance of `least-loaded`.
pub struct BareDispatch {
    sandbox: Sandbox<Imports>,
    policy: bindings::DispatchPolicy,
}

#[derive(Default)]
struct Imports {
    activity_type: Option<Arc<str>>,
}

impl host::Host for Imports {
    fn current_activity_type(&mut self) -> Option<String> {
        self.activity_type.as_deref().map(str::to_owned)
    }

    fn current_names(&mut self) -> host::WorkerNames {
        unreachable!("`least-loaded` reads no names")
    }

    fn current_slots(&mut self) -> Option<u32> {
        None
    }

    fn current_drained(&mut self) -> bool {
        false
    }

    fn current_worker_age_ms(&mut self) -> u64 {
        unreachable!("`least-loaded` reads no age")
    }

    fn current_unix_seconds(&mut self) -> u64 {
        unreachable!("`least-loaded` reads no time of day")
    }

    fn log(&mut self, _: String) {}

    fn memory_discarded(&mut self) {}
}

impl BareDispatch {
    /// Starts an instance with the default settings.
    pub fn start() -> wasmtime::Result<Self> {
        let mut sandbox = Sandbox::new(Builtin::LeastLoaded, Hook::Dispatch, Imports::default())?;
        let Sandbox { component, store, .. } = &mut sandbox;
        let mut linker = Linker::new(store.engine());
        // The SDK logs through the poller hook's package, and no benchmark logs.
        linker.define_unknown_imports_as_traps(component)?;
        linker.allow_shadowing(true);
        bindings::DispatchPolicy::add_to_linker::<_, HasSelf<_>>(&mut linker, |imports| imports)?;

        let policy = bindings::DispatchPolicy::instantiate(&mut *store, component, &linker)?;
        policy.evenkeel_dispatch_dispatch().call_configure(store, "{}")?.map_err(wasmtime::Error::msg)?;
        Ok(Self { sandbox, policy })
    }

    /// Makes one decision.
    pub fn decide(&mut self, question: &DispatchQuestion) -> wasmtime::Result<DispatchAnswer> {
        let store = self.sandbox.refuel()?;
        store.data_mut().activity_type = question.seen.activity_type();
        let DispatchMemory { fleet, worker } = question.memory.clone();
        let wit::Answer { decision, memory } = self.policy.evenkeel_dispatch_dispatch().call_decide(
            store,
            lower(&question.seen),
            &wit::Memory { fleet, worker },
        )?;

        let wit::Decision { rank, rank_step, limit, fleet_limit, floor } = decision;
        Ok(DispatchAnswer {
            decision: Decision { rank, rank_step, limit, fleet_limit, floor },
            memory: DispatchMemory { fleet: memory.fleet, worker: memory.worker },
        })
    }
}

fn lower(seen: &Observation) -> wit::Observation {
    let event = match seen.event {
        Event::Poll => wit::Event::Poll,
        Event::Started(task) => wit::Event::Started(wit::StartedTask {
            task_wait_ms: millis(task.task_wait),
            poll_wait_ms: millis(task.poll_wait),
        }),
        Event::Ended(task) if task.outcome == Outcome::Completed => wit::Event::Ended(wit::EndedTask {
            outcome: wit::Outcome::Completed,
            duration_ms: millis(task.duration),
            concurrency: task.concurrency,
            concurrency_at_start: task.concurrency_at_start,
        }),
        other => unreachable!("the benchmark's workers only poll and complete tasks, but there is {other:?}"),
    };
    let worker = wit::Worker {
        in_flight: seen.worker.in_flight,
        held_polls: seen.worker.held_polls,
        upstream_polls: seen.worker.upstream_polls,
        recent_failures: seen.worker.recent_failures,
        mean_task_ms: millis(seen.worker.mean_task_time),
        limit: seen.worker.limit,
    };
    let Fleet { size, in_flight, held_polls, upstream_polls, least_in_flight, limit, floor } = seen.fleet;
    let fleet = wit::Fleet { size, in_flight, held_polls, upstream_polls, least_in_flight, limit, floor };
    wit::Observation { event, worker, fleet, now_ms: seen.now.as_millis() as u64 }
}
