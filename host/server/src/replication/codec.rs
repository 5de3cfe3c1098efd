//! Batches and acks to and from their protobuf form.

use std::time::SystemTime;

use bytes::Bytes;
use evenkeel_replication::logic::Outgoing;
use evenkeel_replication::{Ack, Batch, Priority, Task, TierAck, Tiers, Watermark};
use evenkeel_wire::admin::lane_state::Command;
use evenkeel_wire::admin::{self as wire, AckFrame, BatchFrame, Blob, LaneState, TaskHeader, TaskInfo};
use prost::Message;
use prost::encoding::int64;
use prost_types::Timestamp;

use crate::temporal::fields::Fields;

/// Temporal's unspecified task type, under which an embedder's own bytes travel.
const OWN_TYPE: i32 = 0;
/// An empty task is two bytes on the wire, and a hundred times that once decoded.
const MAX_BATCH_TASKS: usize = 100_000;
/// The number of a batch's field that holds its tasks.
const TASKS_FIELD: u32 = 1;
/// The number of a task's field that holds its id.
const TASK_ID_FIELD: u32 = 2;
/// The last second of the year 9999, counted from 1970.
const MAX_SECONDS: i64 = 253_402_300_799;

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
    /// Decodes the batch as [`decode_batch`] does, unless it has too many tasks.
    pub fn into_batch(self) -> Result<Batch, DecodeError> {
        decode_frame(self.counted()?, OwnPayloads::Unwrapped)
    }

    /// Does the same for a relay, which keeps the whole message of every task.
    pub fn into_relayed_batch(self) -> Result<Batch, DecodeError> {
        decode_frame(self.counted()?, OwnPayloads::Whole)
    }

    fn counted(self) -> Result<BatchFrame, DecodeError> {
        let batch = self.batch.ok_or(DecodeError::Empty)?;

        // `Fields` stops at a group, which prost would skip, so what cannot be counted is not decoded.
        let mut tasks = 0;
        for field in Fields(&batch) {
            let field = field.map_err(|_| DecodeError::Malformed)?;
            if field.number == TASKS_FIELD {
                tasks += 1;
            }
            if tasks > MAX_BATCH_TASKS {
                return Err(DecodeError::TooManyTasks);
            }
        }

        let batch = wire::Batch::decode(batch).map_err(|_| DecodeError::Malformed)?;
        Ok(BatchFrame { messages: Some(batch) })
    }
}

/// What the payload of a task of [`OWN_TYPE`] becomes.
#[derive(Clone, Copy, PartialEq)]
enum OwnPayloads {
    Unwrapped,
    Whole,
}

/// Decodes a batch. The payload of a task of one of Temporal's types is its whole message, byte for byte.
pub fn decode_batch(frame: BatchFrame) -> Result<Batch, DecodeError> {
    decode_frame(frame, OwnPayloads::Unwrapped)
}

fn decode_frame(frame: BatchFrame, own_payloads: OwnPayloads) -> Result<Batch, DecodeError> {
    let wire = frame.messages.ok_or(DecodeError::Empty)?;
    let mut batch = Batch::default();
    batch.priority = decode_priority(wire.priority)?;
    let tasks = wire.replication_tasks.into_iter().map(|task| decode_task(task, own_payloads));
    batch.tasks = tasks.collect::<Result<_, _>>()?;
    batch.watermark = Watermark {
        id: wire.exclusive_high_watermark,
        time: decode_time(wire.exclusive_high_watermark_time),
    };
    batch.lane = Some(wire.isolated_namespace_id).filter(|id| !id.is_empty());
    batch.retire = wire.retire_isolated_lane;
    Ok(batch)
}

fn decode_task(payload: Bytes, own_payloads: OwnPayloads) -> Result<Task, DecodeError> {
    let header = TaskHeader::decode(payload.clone())?;
    let id = header.source_task_id;
    let task_type = header.task_type;
    let created = decode_time(header.visibility_time);
    let priority = decode_priority(header.priority)?;

    let payload = match &header.data {
        Some(blob) if task_type == OWN_TYPE && own_payloads == OwnPayloads::Unwrapped => &blob.data,
        _ => &payload,
    };
    // A slice would keep its whole frame in memory, unseen by the receiver's bound.
    let payload = Bytes::copy_from_slice(payload);

    let run = workflow_run_of(header).unwrap_or_default();
    let mut task = Task::new(id, run.namespace_id, run.workflow_id, run.run_id);
    task.task_type = task_type;
    task.priority = priority;
    task.created = created;
    task.payload = payload;
    Ok(task)
}

#[derive(Default)]
struct WorkflowRun {
    namespace_id: String,
    workflow_id: String,
    run_id: String,
}

/// Finds the run that a task belongs to. With no raw task info, each type of task names it in its own
/// attributes.
fn workflow_run_of(header: TaskHeader) -> Option<WorkflowRun> {
    let run = |namespace_id, workflow_id, run_id| Some(WorkflowRun { namespace_id, workflow_id, run_id });

    if let Some(info) = header.raw_task_info
        && (!info.namespace_id.is_empty() || !info.workflow_id.is_empty())
    {
        return run(info.namespace_id, info.workflow_id, info.run_id);
    }

    // These four types of task have the ids in the same fields.
    let attributes = header
        .sync_activity
        .or(header.sync_hsm)
        .or(header.backfill_history)
        .or(header.verify_versioned_transition);
    if let Some(attributes) = attributes {
        return run(attributes.namespace_id, attributes.workflow_id, attributes.run_id);
    }
    if let Some(attributes) = header.history {
        return run(attributes.namespace_id, attributes.workflow_id, attributes.run_id);
    }
    if let Some(attributes) = header.sync_versioned_transition {
        return run(attributes.namespace_id, attributes.workflow_id, attributes.run_id);
    }

    let state = header.sync_workflow_state?.workflow_state?;
    let info = state.execution_info?;
    run(info.namespace_id, info.workflow_id, state.execution_state.unwrap_or_default().run_id)
}

fn decode_priority(number: i32) -> Result<Option<Priority>, DecodeError> {
    let priority = wire::Priority::try_from(number).map_err(|_| DecodeError::Priority(number))?;
    Ok(match priority {
        wire::Priority::Unspecified => None,
        wire::Priority::High => Some(Priority::High),
        wire::Priority::Low => Some(Priority::Low),
    })
}

/// A time outside the years 1970 to 9999 cannot be shown, and is no time.
fn decode_time(wire: Option<Timestamp>) -> Option<SystemTime> {
    let timestamp = wire?;
    let can_be_shown =
        (0..=MAX_SECONDS).contains(&timestamp.seconds) && (0..1_000_000_000).contains(&timestamp.nanos);
    if can_be_shown { timestamp.try_into().ok() } else { None }
}

/// Encodes an ack for the wire.
pub fn encode_ack(ack: Ack) -> AckFrame {
    let lanes =
        ack.lanes.into_iter().map(|(id, watermark)| (id, encode_lane(watermark, Command::Unspecified)));
    let state = wire::Ack {
        inclusive_low_watermark: ack.overall.id,
        inclusive_low_watermark_time: ack.overall.time.map(Into::into),
        high_priority_state: ack.tiers.map(|tiers| encode_tier(tiers.high)),
        low_priority_state: ack.tiers.map(|tiers| encode_tier(tiers.low)),
        throttle_high_namespace_ids: ack.throttled,
        isolated_lane_states: lanes.collect(),
        supports_namespace_isolation: ack.supports_isolation,
    };
    AckFrame { sync_replication_state: Some(state) }
}

fn encode_tier(tier: TierAck) -> LaneState {
    let command = if tier.pause { Command::Pause } else { Command::Resume };
    encode_lane(tier.watermark, command)
}

fn encode_lane(watermark: Watermark, command: Command) -> LaneState {
    LaneState {
        inclusive_low_watermark: watermark.id,
        inclusive_low_watermark_time: watermark.time.map(Into::into),
        flow_control_command: command.into(),
    }
}

/// The inverse of [`encode_ack`].
pub fn decode_ack(frame: AckFrame) -> Result<Ack, DecodeError> {
    let wire = frame.sync_replication_state.ok_or(DecodeError::NoAck)?;
    let mut ack = Ack::default();
    ack.overall =
        Watermark { id: wire.inclusive_low_watermark, time: decode_time(wire.inclusive_low_watermark_time) };
    if let (Some(high), Some(low)) = (&wire.high_priority_state, &wire.low_priority_state) {
        ack.tiers = Some(Tiers { high: decode_tier(high), low: decode_tier(low) });
    }
    ack.lanes =
        wire.isolated_lane_states.into_iter().map(|(id, lane)| (id, decode_watermark(&lane))).collect();
    ack.throttled = wire.throttle_high_namespace_ids;
    ack.supports_isolation = wire.supports_namespace_isolation;
    Ok(ack)
}

fn decode_tier(lane: &LaneState) -> TierAck {
    TierAck { watermark: decode_watermark(lane), pause: lane.flow_control_command() == Command::Pause }
}

fn decode_watermark(lane: &LaneState) -> Watermark {
    Watermark { id: lane.inclusive_low_watermark, time: decode_time(lane.inclusive_low_watermark_time) }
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
    let priority = encode_priority(task.priority);
    let visibility_time = task.created.map(Into::into);

    // A payload that is not one of Temporal's messages travels as data. As it is, it would end the stream
    // each time that it was sent.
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

    let original: &[u8] = if is_message { &payload } else { &[] };
    [original, &header.encode_to_vec()].concat().into()
}

/// Encodes a relay's message. Its task is the source's, byte for byte, except for the id.
pub fn encode_relayed(message: &Outgoing, wall: SystemTime) -> BatchFrame {
    let task = message.task.as_deref();
    let messages = wire::Batch {
        replication_tasks: task.iter().map(|task| with_id(&task.payload, message.id)).collect(),
        exclusive_high_watermark: message.id + 1,
        exclusive_high_watermark_time: Some(task.and_then(|task| task.created).unwrap_or(wall).into()),
        priority: encode_priority(message.priority),
        ..wire::Batch::default()
    };
    BatchFrame { messages: Some(messages) }
}

fn with_id(task: &[u8], id: i64) -> Bytes {
    let mut renumbered = Vec::with_capacity(task.len() + int64::encoded_len(TASK_ID_FIELD, &id));
    let mut rest = task;
    let mut has_id = false;
    for field in Fields(task).flatten() {
        rest = &rest[field.raw.len()..];
        if field.number == TASK_ID_FIELD {
            int64::encode(TASK_ID_FIELD, &id, &mut renumbered);
            has_id = true;
        } else {
            renumbered.extend_from_slice(field.raw);
        }
    }

    // What follows a group cannot be walked, and may hold another id. The last one counts.
    renumbered.extend_from_slice(rest);
    if !has_id || !rest.is_empty() {
        int64::encode(TASK_ID_FIELD, &id, &mut renumbered);
    }
    renumbered.into()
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
        let is_kept = |(seconds, nanos)| decode_time(Some(Timestamp { seconds, nanos })).is_some();
        assert!([(0, 0), (253_402_300_799, 999_999_999)].into_iter().all(is_kept));
        assert!(![(-1, 0), (0, -1), (253_402_300_799, 2_000_000_000)].into_iter().any(is_kept));
    }

    #[test]
    fn a_relayed_task_differs_only_in_its_id() {
        let group = [0x2b, 0x2c];
        assert_eq!(
            with_id(&[0x08, 3, 0x10, 0x80, 0x01, 0xf8, 0x07, 9], 5)[..],
            [0x08, 3, 0x10, 5, 0xf8, 0x07, 9]
        );
        assert_eq!(with_id(&[0x08, 3], 5)[..], [0x08, 3, 0x10, 5]);
        assert_eq!(with_id(&[group, [0x10, 9]].concat(), 5)[..], [0x2b, 0x2c, 0x10, 9, 0x10, 5]);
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
