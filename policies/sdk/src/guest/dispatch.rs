//! Converts between the WIT types of the dispatch hook and the SDK's own.

use std::sync::OnceLock;
use std::time::Duration;

pub(crate) use bindings::evenkeel::dispatch::host;
use bindings::exports::evenkeel::dispatch::dispatch as wit;

use super::{Component, duration};
use crate::dispatch::{
    Decision, EndedTask, Event, Fleet, Names, Observation, Outcome, Policy, StartedTask, Worker,
};
use crate::hook::{DispatchAnswer, DispatchMemory, DispatchQuestion, Native, call_dispatch};

pub mod bindings {
    wit_bindgen::generate!({ path: "wit/dispatch", world: "dispatch-policy", pub_export_macro: true });
}

/// Names the exported policy and the static that holds it. The export macro implements this.
pub trait Export {
    type Policy: Policy;
    fn configured() -> &'static OnceLock<Self::Policy>;
}

impl<E: Export> wit::Guest for Component<E> {
    fn describe() -> wit::Description {
        wit::Description { name: E::Policy::NAME.into(), memory_layout: E::Policy::MEMORY_LAYOUT.into() }
    }

    fn configure(settings: String) -> Result<(), String> {
        super::configure(E::configured(), || Native::dispatch(&settings).map(|native| native.0))
    }

    fn decide(seen: wit::Observation, wit::Memory { fleet, worker }: wit::Memory) -> wit::Answer {
        let question = DispatchQuestion { seen: observation(seen), memory: DispatchMemory { fleet, worker } };
        let DispatchAnswer { decision, memory } =
            super::decide(E::configured(), |policy, discarded| call_dispatch(policy, &question, discarded));

        let Decision { rank, rank_step, limit, fleet_limit, floor } = decision;
        wit::Answer {
            decision: wit::Decision { rank, rank_step, limit, fleet_limit, floor },
            memory: wit::Memory { fleet: memory.fleet, worker: memory.worker },
        }
    }
}

fn observation(seen: wit::Observation) -> Observation {
    let wit::Fleet { size, in_flight, held_polls, upstream_polls, least_in_flight, limit, floor } =
        seen.fleet;
    Observation {
        event: event(seen.event),
        worker: Worker {
            in_flight: seen.worker.in_flight,
            held_polls: seen.worker.held_polls,
            upstream_polls: seen.worker.upstream_polls,
            recent_failures: seen.worker.recent_failures,
            mean_task_time: duration(seen.worker.mean_task_ms),
            limit: seen.worker.limit,
        },
        fleet: Fleet { size, in_flight, held_polls, upstream_polls, least_in_flight, limit, floor },
        now: Duration::from_millis(seen.now_ms),
        on_demand: None,
    }
}

fn event(event: wit::Event) -> Event {
    match event {
        wit::Event::Poll => Event::Poll,
        wit::Event::Started(task) => Event::Started(StartedTask {
            task_wait: duration(task.task_wait_ms),
            poll_wait: duration(task.poll_wait_ms),
        }),
        wit::Event::Ended(task) => Event::Ended(EndedTask {
            outcome: match task.outcome {
                wit::Outcome::Completed => Outcome::Completed,
                wit::Outcome::Failed => Outcome::Failed,
                wit::Outcome::Cancelled => Outcome::Cancelled,
                wit::Outcome::TimedOut => Outcome::TimedOut,
            },
            duration: duration(task.duration_ms),
            concurrency: task.concurrency,
            concurrency_at_start: task.concurrency_at_start,
        }),
        wit::Event::Tick => Event::Tick,
        wit::Event::Left => Event::Left,
    }
}

pub(crate) fn current_names() -> Names {
    let host::WorkerNames { namespace, queue, deployment, identity } = host::current_names();
    Names { namespace, queue, deployment, identity }
}
