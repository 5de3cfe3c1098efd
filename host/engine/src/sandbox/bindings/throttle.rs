//! The throttle hook's values to and from their WIT form.

use evenkeel_policy::hook::{ThrottleAnswer, ThrottleMemory, ThrottleQuestion, millis};
use evenkeel_policy::throttle::{
    MAX_NAME_BYTES, MAX_NAMESPACES, NAMESPACE_MEMORY_BYTES, Namespace, STREAM_MEMORY_BYTES, StreamId,
};

use super::exports::evenkeel::policy::throttle as wit;
use crate::Fault;

/// Every namespace listed and every memory full, with the headers of their lists.
pub(crate) const MAX_ANSWER_BYTES: usize = STREAM_MEMORY_BYTES
    + MAX_NAMESPACES * (MAX_NAME_BYTES + NAMESPACE_MEMORY_BYTES + 2 * size_of::<Vec<u8>>());

pub(crate) fn lower(ThrottleQuestion { seen, memory }: &ThrottleQuestion) -> (wit::Observation, wit::Memory) {
    let StreamId { source_cluster, source_shard, local_shard } = seen.stream;
    let mut namespace_memory = memory.namespaces.clone();
    namespace_memory.resize(seen.namespaces.len(), Vec::new());
    let seen = wit::Observation {
        id: wit::StreamId { source_cluster, source_shard, local_shard },
        max_lanes: seen.max_lanes,
        now_ms: seen.now.as_millis() as u64,
        interval_ms: millis(seen.interval),
        namespaces: seen.namespaces.iter().map(lower_namespace).collect(),
    };
    (seen, wit::Memory { shared: memory.stream.clone(), namespaces: namespace_memory })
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

pub(crate) fn lift(wit::Answer { listed, memory }: wit::Answer) -> Result<ThrottleAnswer, Fault> {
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
