//! The receiver's messages to and from their protobuf form.

use std::time::SystemTime;

use bytes::Bytes;
use evenkeel_replication::{Ack, Batch, Priority, Task, TierAck, Watermark};
use evenkeel_wire::admin::lane_state::Command;
use evenkeel_wire::admin::{self as wire, AckFrame, BatchFrame, LaneState, TaskHeader};
use prost::Message;
use prost_types::Timestamp;

/// A frame that is no batch. The stream must be closed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum DecodeError {
    #[error("the sender sent a frame with no batch")]
    Empty,
    #[error("the sender used the unknown priority {0}")]
    Priority(i32),
    #[error("the sender sent a malformed task: {0}")]
    Task(#[from] prost::DecodeError),
}

/// Each task's payload is its whole message, byte for byte.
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
    let raw = raw_task_info.filter(|info| !info.namespace_id.is_empty());
    let at_1 = raw.or(sync_activity).or(sync_hsm).or(backfill_history).or(verify_versioned_transition);
    (at_1.map(|run| (run.namespace_id, run.workflow_id, run.run_id)))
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

/// A time outside protobuf's own range of years 1 to 9999 is no time.
fn time(wire: Option<Timestamp>) -> Option<SystemTime> {
    wire.filter(|time| (-62_135_596_800..=253_402_300_799).contains(&time.seconds))?.try_into().ok()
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
