//! The throttle hook's values to and from their WIT form.

use evenkeel_policy::hook::{ThrottleAnswer, ThrottleMemory, ThrottleQuestion, millis};
use evenkeel_policy::throttle::{
    MAX_NAME_BYTES, MAX_NAMESPACES, NAMESPACE_MEMORY_BYTES, Namespace, Observation, STREAM_MEMORY_BYTES,
    StreamId,
};
use wasmtime::Store;
use wasmtime::component::{Instance, InstancePre};

use super::policy_package::exports::evenkeel::policy::throttle as wit;
use super::{Bindings, Exports, LastQuestions};
use crate::Fault;
use crate::hook::throttle::Throttle;
use crate::sandbox::Description;
use crate::sandbox::host_state::HostState;

pub(crate) type Functions = wit::Guest;

impl Bindings for Throttle {
    type Question = ThrottleQuestion;
    type Answer = ThrottleAnswer;

    /// The largest answer lists every namespace and fills every memory. The headers of those lists count too.
    const MAX_ANSWER_BYTES: usize = STREAM_MEMORY_BYTES
        + MAX_NAMESPACES * (MAX_NAME_BYTES + NAMESPACE_MEMORY_BYTES + 2 * size_of::<Vec<u8>>());

    fn load(
        linked: &InstancePre<HostState>,
        store: &mut Store<HostState>,
        instance: &Instance,
    ) -> wasmtime::Result<Exports> {
        wit::GuestIndices::new(linked)?.load(store, instance).map(Exports::Throttle)
    }

    fn describe(exports: &Exports, store: &mut Store<HostState>) -> wasmtime::Result<Description> {
        functions(exports).call_describe(store).map(Description::from)
    }

    fn configure(
        exports: &Exports,
        store: &mut Store<HostState>,
        settings: &str,
    ) -> wasmtime::Result<Result<(), String>> {
        functions(exports).call_configure(store, settings)
    }

    #[inline(always)]
    fn decide(
        exports: &Exports,
        store: &mut Store<HostState>,
        question: ThrottleQuestion,
    ) -> wasmtime::Result<ThrottleAnswer> {
        let seen = lower_observation(&question.seen);
        let memory = lower_memory(&question);
        store.data_mut().questions.throttle = Some(question);
        let answer = functions(exports).call_decide(store, &seen, &memory)?;
        Ok(lift_answer(answer)?)
    }

    #[inline(always)]
    fn last_question(questions: &mut LastQuestions) -> &mut Option<ThrottleQuestion> {
        &mut questions.throttle
    }
}

#[inline(always)]
fn functions(exports: &Exports) -> &Functions {
    let Exports::Throttle(functions) = exports else {
        unreachable!("a hook holds instances of its own kind")
    };
    functions
}

fn lower_observation(seen: &Observation) -> wit::Observation {
    let StreamId { source_cluster, source_shard, local_shard } = seen.stream;
    wit::Observation {
        id: wit::StreamId { source_cluster, source_shard, local_shard },
        max_lanes: seen.max_lanes,
        now_ms: seen.now.as_millis() as u64,
        interval_ms: millis(seen.interval),
        namespaces: seen.namespaces.iter().map(lower_namespace).collect(),
    }
}

/// The policy gets exactly one memory for each namespace that it sees.
fn lower_memory(ThrottleQuestion { seen, memory }: &ThrottleQuestion) -> wit::Memory {
    let mut namespaces = memory.namespaces.clone();
    namespaces.resize(seen.namespaces.len(), Vec::new());
    wit::Memory { shared: memory.stream.clone(), namespaces }
}

fn lower_namespace(seen: &Namespace) -> wit::Namespace {
    wit::Namespace {
        id: seen.id.clone(),
        name: seen.name.clone(),
        arrivals: seen.arrivals,
        applied: seen.applied,
        failed: seen.failed,
        pending: seen.pending,
        oldest_pending_age_ms: millis(seen.oldest_pending_age),
        lag_ms: millis(seen.lag),
        apply_time_ms: millis(seen.apply_time),
        idle_ms: millis(seen.idle),
        listed: seen.listed,
        isolated: seen.isolated,
    }
}

fn lift_answer(wit::Answer { listed, memory }: wit::Answer) -> Result<ThrottleAnswer, Fault> {
    if memory.shared.len() > STREAM_MEMORY_BYTES
        || memory.namespaces.iter().any(|bytes| bytes.len() > NAMESPACE_MEMORY_BYTES)
    {
        return Err(Fault::Contract(format!(
            "memory is limited to {STREAM_MEMORY_BYTES} bytes for a stream and {NAMESPACE_MEMORY_BYTES} for a namespace"
        )));
    }
    Ok(ThrottleAnswer {
        listed,
        memory: ThrottleMemory { stream: memory.shared, namespaces: memory.namespaces },
    })
}
