//! Batches and acks to and from their protobuf form.

use std::time::SystemTime;

use bytes::Bytes;
use evenkeel_replication::{Ack, Batch, Priority, Task, TierAck, Tiers, Watermark};
use evenkeel_wire::admin::lane_state::Command;
use evenkeel_wire::admin::{self as wire, AckFrame, BatchFrame, Blob, LaneState, TaskHeader, TaskInfo};
use prost::Message;
use prost_types::Timestamp;

use crate::temporal::fields::Fields;

/// Temporal's unspecified task type, under which an embedder's own bytes travel.
const OWN_TYPE: i32 = 0;
/// An empty task is two bytes on the wire, and a hundred times that once decoded.
const MAX_BATCH_TASKS: usize = 100_000;
const TASKS_FIELD: u32 = 1;

/// A frame that is no batch, or no ack. The stream must be closed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum DecodeError {
    #[error("the sender sent a frame with no batch")]
    Empty,
    #[error("the receiver sent a frame with no ack")]
    NoAck,
    #[error("the sender sent a malformed batch")]
    Malformed,
    #[error("the sender sent over {MAX_BATCH_TASKS} tasks in one batch")]
    TooManyTasks,
    #[error("the sender used the unknown priority {0}")]
    Priority(i32),
    #[error("the sender sent a malformed task: {0}")]
    Task(#[from] prost::DecodeError),
}

/// A [`BatchFrame`] whose batch is still bytes, so that its tasks can be counted before any takes memory.
#[derive(Message)]
pub struct RawFrame {
    #[prost(bytes = "bytes", optional, tag = 1)]
    batch: Option<Bytes>,
}

impl RawFrame {
    /// As [`decode_batch`], unless it has too many tasks.
    pub fn into_batch(self) -> Result<Batch, DecodeError> {
        let batch = self.batch.ok_or(DecodeError::Empty)?;
        // `Fields` stops at a group, which prost would skip, so what cannot be counted is not decoded.
        let mut tasks = 0;
        for field in Fields(&batch) {
            tasks += usize::from(field.map_err(|_| DecodeError::Malformed)?.number == TASKS_FIELD);
            if tasks > MAX_BATCH_TASKS {
                return Err(DecodeError::TooManyTasks);
            }
        }
        let batch = wire::Batch::decode(batch).map_err(|_| DecodeError::Malformed)?;
        decode_batch(BatchFrame { messages: Some(batch) })
    }
}

/// The payload of a task of one of Temporal's types is its whole message, byte for byte.
pub fn decode_batch(frame: BatchFrame) -> Result<Batch, DecodeError> {
    let wire = frame.messages.ok_or(DecodeError::Empty)?;
    let mut batch = Batch::default();
    batch.priority = priority(wire.priority)?;
    batch.tasks = wire.replication_tasks.into_iter().map(decode_task).collect::<Result<_, _>>()?;
    batch.watermark =
        Watermark { id: wire.exclusive_high_watermark, time: time(wire.exclusive_high_watermark_time) };
    batch.lane = Some(wire.isolated_namespace_id).filter(|id| !id.is_empty());
    batch.retire = wire.retire_isolated_lane;
    Ok(batch)
}

fn decode_task(payload: Bytes) -> Result<Task, DecodeError> {
    let header = TaskHeader::decode(payload.clone())?;
    let (id, task_type, created) = (header.source_task_id, header.task_type, time(header.visibility_time));
    let priority = priority(header.priority)?;
    let own = header.data.as_ref().filter(|_| task_type == OWN_TYPE).map(|blob| &blob.data);
    // A slice would keep its whole frame in memory, unseen by the receiver's bound.
    let payload = Bytes::copy_from_slice(own.unwrap_or(&payload));
    let (namespace_id, workflow_id, run_id) = run_of(header).unwrap_or_default();
    let mut task = Task::new(id, namespace_id, workflow_id, run_id);
    (task.task_type, task.priority, task.created, task.payload) = (task_type, priority, created, payload);
    Ok(task)
}

fn run_of(header: TaskHeader) -> Option<(String, String, String)> {
    let TaskHeader {
        raw_task_info,
        sync_activity,
        sync_hsm,
        backfill_history,
        verify_versioned_transition,
        ..
    } = header;
    let raw = raw_task_info.filter(|info| !info.namespace_id.is_empty() || !info.workflow_id.is_empty());
    let at_1 = sync_activity.or(sync_hsm).or(backfill_history).or(verify_versioned_transition);
    (raw.map(|run| (run.namespace_id, run.workflow_id, run.run_id)))
        .or(at_1.map(|run| (run.namespace_id, run.workflow_id, run.run_id)))
        .or(header.history.map(|run| (run.namespace_id, run.workflow_id, run.run_id)))
        .or(header.sync_versioned_transition.map(|run| (run.namespace_id, run.workflow_id, run.run_id)))
        .or_else(|| {
            let state = header.sync_workflow_state?.workflow_state?;
            let info = state.execution_info?;
            Some((info.namespace_id, info.workflow_id, state.execution_state.unwrap_or_default().run_id))
        })
}

fn priority(number: i32) -> Result<Option<Priority>, DecodeError> {
    Ok(match wire::Priority::try_from(number).map_err(|_| DecodeError::Priority(number))? {
        wire::Priority::Unspecified => None,
        wire::Priority::High => Some(Priority::High),
        wire::Priority::Low => Some(Priority::Low),
    })
}

/// A time outside the years 1970 to 9999 cannot be shown, and is no time.
fn time(wire: Option<Timestamp>) -> Option<SystemTime> {
    wire.filter(|time| {
        (0..=253_402_300_799).contains(&time.seconds) && (0..1_000_000_000).contains(&time.nanos)
    })?
    .try_into()
    .ok()
}

/// An ack for the wire.
pub fn encode_ack(ack: Ack) -> AckFrame {
    let lane = |watermark: Watermark, command: Command| LaneState {
        inclusive_low_watermark: watermark.id,
        inclusive_low_watermark_time: watermark.time.map(Into::into),
        flow_control_command: command.into(),
    };
    let tier =
        |tier: TierAck| lane(tier.watermark, if tier.pause { Command::Pause } else { Command::Resume });
    let state = wire::Ack {
        inclusive_low_watermark: ack.overall.id,
        inclusive_low_watermark_time: ack.overall.time.map(Into::into),
        high_priority_state: ack.tiers.map(|tiers| tier(tiers.high)),
        low_priority_state: ack.tiers.map(|tiers| tier(tiers.low)),
        throttle_high_namespace_ids: ack.throttled,
        isolated_lane_states: ack
            .lanes
            .into_iter()
            .map(|(id, at)| (id, lane(at, Command::Unspecified)))
            .collect(),
        supports_namespace_isolation: ack.supports_isolation,
    };
    AckFrame { sync_replication_state: Some(state) }
}

/// The inverse of [`encode_ack`].
pub fn decode_ack(frame: AckFrame) -> Result<Ack, DecodeError> {
    let wire = frame.sync_replication_state.ok_or(DecodeError::NoAck)?;
    let watermark = |lane: &LaneState| Watermark {
        id: lane.inclusive_low_watermark,
        time: time(lane.inclusive_low_watermark_time),
    };
    let tier = |lane: LaneState| TierAck {
        watermark: watermark(&lane),
        pause: lane.flow_control_command() == Command::Pause,
    };
    let mut ack = Ack::default();
    ack.overall =
        Watermark { id: wire.inclusive_low_watermark, time: time(wire.inclusive_low_watermark_time) };
    ack.tiers = wire
        .high_priority_state
        .zip(wire.low_priority_state)
        .map(|(high, low)| Tiers { high: tier(high), low: tier(low) });
    ack.lanes = wire.isolated_lane_states.into_iter().map(|(id, lane)| (id, watermark(&lane))).collect();
    (ack.throttled, ack.supports_isolation) =
        (wire.throttle_high_namespace_ids, wire.supports_namespace_isolation);
    Ok(ack)
}

/// The inverse of [`decode_batch`].
pub fn encode_batch(batch: Batch) -> BatchFrame {
    let messages = wire::Batch {
        replication_tasks: batch.tasks.into_iter().map(encode_task).collect(),
        exclusive_high_watermark: batch.watermark.id,
        exclusive_high_watermark_time: batch.watermark.time.map(Into::into),
        priority: encode_priority(batch.priority),
        isolated_namespace_id: batch.lane.unwrap_or_default(),
        retire_isolated_lane: batch.retire,
    };
    BatchFrame { messages: Some(messages) }
}

/// In protobuf the last value of a field wins, so the log's id and time are appended to Temporal's message.
fn encode_task(task: Task) -> Bytes {
    let Task { id, task_type, namespace_id, workflow_id, run_id, payload, .. } = task;
    let (priority, visibility_time) = (encode_priority(task.priority), task.created.map(Into::into));
    // What is not such a message would end the stream each time that it was sent.
    let is_message = task_type != OWN_TYPE && TaskHeader::decode(payload.clone()).is_ok();
    let header = TaskHeader {
        task_type,
        source_task_id: id,
        visibility_time,
        priority,
        raw_task_info: Some(TaskInfo {
            namespace_id,
            workflow_id,
            run_id,
            task_id: id,
            visibility_time,
            priority,
        }),
        data: (!is_message).then(|| Blob { data: payload.clone() }),
        ..TaskHeader::default()
    };
    [if is_message { &payload[..] } else { &[] }, &header.encode_to_vec()].concat().into()
}

fn encode_priority(priority: Option<Priority>) -> i32 {
    i32::from(match priority {
        None => wire::Priority::Unspecified,
        Some(Priority::High) => wire::Priority::High,
        Some(Priority::Low) => wire::Priority::Low,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_that_cannot_be_shown_is_no_time() {
        let is_kept = |(seconds, nanos)| time(Some(Timestamp { seconds, nanos })).is_some();
        assert!([(0, 0), (253_402_300_799, 999_999_999)].into_iter().all(is_kept));
        assert!(![(-1, 0), (0, -1), (253_402_300_799, 2_000_000_000)].into_iter().any(is_kept));
    }

    #[test]
    fn a_batch_of_too_many_tasks_is_refused() {
        let decode = |count| {
            let batch = wire::Batch { replication_tasks: vec![Bytes::new(); count], ..Default::default() };
            let frame = BatchFrame { messages: Some(batch) }.encode_to_vec();
            RawFrame::decode(&frame[..]).unwrap().into_batch()
        };
        assert_eq!(decode(MAX_BATCH_TASKS).unwrap().tasks.len(), MAX_BATCH_TASKS);
        assert!(matches!(decode(MAX_BATCH_TASKS + 1), Err(DecodeError::TooManyTasks)));
    }
}
