//! Converts between the WIT types of the throttle hook and the SDK's own.

use std::sync::OnceLock;
use std::time::Duration;

use bindings::exports::evenkeel::policy::throttle as wit;

use super::{Component, duration};
use crate::hook::{Native, ThrottleMemory, ThrottleQuestion, call_throttle};
use crate::throttle::{Namespace, Observation, Policy, StreamId};

pub mod bindings {
    wit_bindgen::generate!({ world: "throttle-policy", pub_export_macro: true });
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
        super::configure(E::configured(), || Native::throttle(&settings).map(|native| native.0))
    }

    fn decide(seen: wit::Observation, memory: wit::Memory) -> wit::Answer {
        let memory = ThrottleMemory { stream: memory.shared, namespaces: memory.namespaces };
        let question = ThrottleQuestion { seen: observation(seen), memory };
        let answer =
            super::decide(E::configured(), |policy, discarded| call_throttle(policy, &question, discarded));

        wit::Answer {
            listed: answer.listed,
            memory: wit::Memory { shared: answer.memory.stream, namespaces: answer.memory.namespaces },
        }
    }
}

fn observation(seen: wit::Observation) -> Observation {
    let wit::StreamId { source_cluster, source_shard, local_shard } = seen.id;
    Observation {
        stream: StreamId { source_cluster, source_shard, local_shard },
        max_lanes: seen.max_lanes,
        now: Duration::from_millis(seen.now_ms),
        interval: duration(seen.interval_ms),
        namespaces: seen.namespaces.into_iter().map(namespace).collect(),
    }
}

fn namespace(seen: wit::Namespace) -> Namespace {
    Namespace {
        id: seen.id,
        name: seen.name,
        arrivals: seen.arrivals,
        applied: seen.applied,
        failed: seen.failed,
        pending: seen.pending,
        oldest_pending_age: duration(seen.oldest_pending_age_ms),
        lag: duration(seen.lag_ms),
        apply_time: duration(seen.apply_time_ms),
        idle: duration(seen.idle_ms),
        listed: seen.listed,
        isolated: seen.isolated,
    }
}
