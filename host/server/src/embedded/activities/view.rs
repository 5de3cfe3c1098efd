//! A run as workers and clients are shown it.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use evenkeel_wire::workflow::activity_info::{State as RunState, Status as RunStatus};
use evenkeel_wire::workflow::{ActivityInfo, ActivityTask, Outcome, outcome};

use super::progress::State;
use super::run::Run;

impl Run {
    /// Returns the current attempt, without its input.
    pub(super) fn task_for_worker(&self, scheduled_at: SystemTime, started_at: SystemTime) -> ActivityTask {
        ActivityTask {
            task_token: self.token().encode(),
            workflow_namespace: self.request.namespace.clone(),
            workflow_execution: Some(Bytes::new()),
            activity_type: self.request.activity_type.clone(),
            activity_id: self.request.activity_id.clone(),
            header: self.request.header.clone(),
            input: None,
            heartbeat_details: self.progress.heartbeat_details.clone(),
            scheduled_time: Some(self.progress.created.into()),
            current_attempt_scheduled_time: Some(scheduled_at.into()),
            started_time: Some(started_at.into()),
            attempt: self.progress.attempt,
            schedule_to_close_timeout: to_wire(self.options.schedule_to_close),
            start_to_close_timeout: to_wire(Some(self.options.start_to_close)),
            heartbeat_timeout: to_wire(self.options.heartbeat),
            retry_policy: Some(self.options.retry.to_wire()),
            poller_scaling_decision: None,
            priority: self.request.priority.clone(),
            activity_run_id: self.id.to_string(),
        }
    }

    pub(super) fn outcome(&self) -> Option<Outcome> {
        let State::Closed { outcome, .. } = &self.progress.state else { return None };
        let value = match self.status() {
            RunStatus::Completed => outcome::Value::Result(outcome.clone()),
            _ => outcome::Value::Failure(outcome.clone()),
        };
        Some(Outcome { value: Some(value) })
    }

    pub(super) fn info(&self) -> ActivityInfo {
        let run_state = match self.progress.state {
            State::Closed { .. } => RunState::Unspecified,
            _ if self.progress.cancel.is_some() => RunState::CancelRequested,
            State::Started { .. } => RunState::Started,
            State::Scheduled { .. } | State::BackingOff { .. } => RunState::Scheduled,
        };
        let next_attempt_at = match self.progress.state {
            State::BackingOff { until } => Some(until),
            _ => None,
        };
        let last_start = self.progress.last_start.as_ref();
        let cancel = self.progress.cancel.as_ref();

        ActivityInfo {
            activity_id: self.request.activity_id.clone(),
            run_id: self.id.to_string(),
            activity_type: self.request.activity_type.clone(),
            status: self.status().into(),
            run_state: run_state.into(),
            task_queue: self.queue_name().into(),
            retry_policy: Some(self.options.retry.to_wire()),
            heartbeat_details: self.progress.heartbeat_details.clone(),
            last_started_time: last_start.map(|start| start.at.into()),
            attempt: self.progress.attempt,
            schedule_time: Some(self.progress.created.into()),
            close_time: self.closed_at().map(Into::into),
            last_failure: self.progress.last_failure.clone(),
            last_worker_identity: last_start.map(|start| start.worker.clone()).unwrap_or_default(),
            schedule_to_close_timeout: to_wire(self.options.schedule_to_close),
            schedule_to_start_timeout: to_wire(self.options.schedule_to_start),
            start_to_close_timeout: to_wire(Some(self.options.start_to_close)),
            heartbeat_timeout: to_wire(self.options.heartbeat),
            last_heartbeat_time: self.progress.last_heartbeat.map(Into::into),
            next_attempt_schedule_time: next_attempt_at.map(Into::into),
            priority: self.request.priority.clone(),
            header: self.request.header.clone(),
            user_metadata: self.request.user_metadata.clone(),
            canceled_reason: cancel.map(|cancel| cancel.reason.clone()).unwrap_or_default(),
        }
    }
}

/// A timeout that is not set is sent as zero.
fn to_wire(timeout: Option<Duration>) -> Option<prost_types::Duration> {
    timeout.unwrap_or_default().try_into().ok()
}
