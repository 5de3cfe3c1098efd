//! One activity, from its start through its attempts to its outcome.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use evenkeel_matcher::{QueueId, Task, TaskKind};
use evenkeel_wire::workflow::activity_info::{State as RunState, Status as RunStatus};
use evenkeel_wire::workflow::failure::timeout::Type as Timeout;
use evenkeel_wire::workflow::start_request::{Conflict, Reuse};
use evenkeel_wire::workflow::{ActivityInfo, ActivityTask, Failure, Outcome, StartRequest, failure, outcome};
use prost::Message;
use serde::{Deserialize, Serialize};
use tonic::Status;
use uuid::Uuid;

use super::options::{self, MAX_PAYLOAD_BYTES, Options, duration};
use super::token::Token;

/// An attempt that the matcher has not confirmed, as after a crash or a refusal, is offered again after this.
const OFFER_AGAIN_AFTER: Duration = Duration::from_secs(2);

pub(super) struct Run {
    /// Its key in the database.
    pub(super) row: i64,
    pub(super) id: Uuid,
    /// Without its input, which is stored apart.
    pub(super) request: StartRequest,
    pub(super) progress: Progress,
    options: Options,
}

/// What changes in a run. It is stored as postcard, so any change here is a new format of the database.
#[derive(Serialize, Deserialize)]
pub(super) struct Progress {
    created: SystemTime,
    state: State,
    attempt: i32,
    /// The request's id and its reason.
    cancel: Option<(String, String)>,
    last_heartbeat: Option<SystemTime>,
    heartbeat_details: Option<Bytes>,
    last_failure: Option<Bytes>,
    last_start: Option<(SystemTime, String)>,
}

#[derive(Serialize, Deserialize)]
enum State {
    /// `offer_again` is `None` once the matcher has stored the attempt.
    Scheduled {
        since: SystemTime,
        offer_again: Option<SystemTime>,
    },
    Started {
        at: SystemTime,
    },
    BackingOff {
        until: SystemTime,
    },
    /// The outcome is a result if the status is "completed", and otherwise a failure.
    Closed {
        at: SystemTime,
        status: i32,
        outcome: Bytes,
    },
}

/// An attempt to add to the matcher.
pub(super) struct Attempt {
    pub(super) queue: QueueId,
    pub(super) task: Task,
    pub(super) token: Token,
}

/// What a start does when its activity id has been used.
#[derive(Debug, PartialEq)]
pub(super) enum Reused {
    SameRun,
    Refused,
    NewRun,
}

pub(super) fn attempt_is_over() -> Status {
    Status::not_found("this attempt has already completed, timed out or been cancelled")
}

impl Progress {
    pub(super) fn new(now: SystemTime) -> Self {
        Self {
            created: now,
            state: State::Scheduled { since: now, offer_again: Some(now + OFFER_AGAIN_AFTER) },
            attempt: 1,
            cancel: None,
            last_heartbeat: None,
            heartbeat_details: None,
            last_failure: None,
            last_start: None,
        }
    }
}

impl Run {
    pub(super) fn new(row: i64, id: Uuid, request: StartRequest, progress: Progress) -> Result<Self, Status> {
        Ok(Self { row, id, options: Options::of(&request)?, request, progress })
    }

    pub(super) fn reused_by(&self, start: &StartRequest) -> Reused {
        match (self.status(), start.id_conflict_policy(), start.id_reuse_policy()) {
            _ if !start.request_id.is_empty() && start.request_id == self.request.request_id => {
                Reused::SameRun
            }
            (RunStatus::Running, Conflict::UseExisting, _) => Reused::SameRun,
            (RunStatus::Running, ..)
            | (_, _, Reuse::RejectDuplicate)
            | (RunStatus::Completed, _, Reuse::AllowDuplicateFailedOnly) => Reused::Refused,
            _ => Reused::NewRun,
        }
    }

    /// The scheduled attempt. It expires in the matcher when the run would time out.
    pub(super) fn attempt(&self, now: SystemTime) -> Attempt {
        let expiry = self.timeout().map(|(at, _)| at.duration_since(now).unwrap_or_default());
        Attempt {
            queue: QueueId::new(&self.request.namespace, self.queue_name(), TaskKind::Activity),
            task: options::task(self.token().encode(), self.request.priority.as_ref()).expires_after(expiry),
            token: self.token(),
        }
    }

    pub(super) fn confirm_stored(&mut self, token: Token) -> Result<(), Status> {
        let (true, State::Scheduled { offer_again, .. }) = (token == self.token(), &mut self.progress.state)
        else {
            return Err(attempt_is_over());
        };
        *offer_again = None;
        Ok(())
    }

    /// Hands the attempt to a worker. The caller adds the input.
    pub(super) fn start(
        &mut self,
        now: SystemTime,
        token: Token,
        worker: &str,
    ) -> Result<ActivityTask, Status> {
        let (State::Scheduled { since, .. }, true) = (&self.progress.state, token == self.token()) else {
            return Err(attempt_is_over());
        };
        let task = ActivityTask {
            task_token: token.encode(),
            workflow_namespace: self.request.namespace.clone(),
            workflow_execution: Some(Bytes::new()),
            activity_type: self.request.activity_type.clone(),
            activity_id: self.request.activity_id.clone(),
            header: self.request.header.clone(),
            input: None,
            heartbeat_details: self.progress.heartbeat_details.clone(),
            scheduled_time: Some(self.progress.created.into()),
            current_attempt_scheduled_time: Some((*since).into()),
            started_time: Some(now.into()),
            attempt: self.progress.attempt,
            schedule_to_close_timeout: to_wire(self.options.schedule_to_close),
            start_to_close_timeout: to_wire(Some(self.options.start_to_close)),
            heartbeat_timeout: to_wire(self.options.heartbeat),
            retry_policy: Some(self.options.retry.to_wire()),
            poller_scaling_decision: None,
            priority: self.request.priority.clone(),
            activity_run_id: self.id.to_string(),
        };
        self.progress.state = State::Started { at: now };
        self.progress.last_start = Some((now, worker.to_owned()));
        Ok(task)
    }

    /// Returns whether a cancel has been requested.
    pub(super) fn heartbeat(
        &mut self,
        now: SystemTime,
        token: Token,
        details: Option<Bytes>,
    ) -> Result<bool, Status> {
        self.check_started(token)?;
        (self.progress.last_heartbeat, self.progress.heartbeat_details) = (Some(now), details);
        Ok(self.progress.cancel.is_some())
    }

    pub(super) fn complete(&mut self, now: SystemTime, token: Token, result: Bytes) -> Result<(), Status> {
        self.check_started(token)?;
        if result.len() > MAX_PAYLOAD_BYTES {
            self.close_with(
                now,
                RunStatus::Failed,
                server_failure("the result is over 2 MiB; return a reference to it"),
            );
        } else {
            self.close(now, RunStatus::Completed, result);
        }
        Ok(())
    }

    pub(super) fn fail(
        &mut self,
        now: SystemTime,
        token: Token,
        failure: Bytes,
        details: Option<Bytes>,
    ) -> Result<(), Status> {
        self.check_started(token)?;
        let read = Failure::decode(failure.clone())
            .map_err(|_| Status::invalid_argument("the failure does not decode"))?;
        let application = read.application_failure_info.unwrap_or_default();
        let delay = duration(application.next_retry_delay)?;
        self.progress.heartbeat_details = details.or(self.progress.heartbeat_details.take());
        let is_final =
            application.non_retryable || self.options.retry.non_retryable.contains(&application.r#type);
        self.end_attempt(now, RunStatus::Failed, failure, is_final, delay);
        Ok(())
    }

    pub(super) fn request_cancel(
        &mut self,
        now: SystemTime,
        request_id: String,
        reason: String,
    ) -> Result<(), Status> {
        match (&self.progress.cancel, &self.progress.state) {
            (Some((first, _)), _) if *first == request_id => return Ok(()),
            (_, State::Closed { .. }) => {
                return Err(Status::failed_precondition("the activity has already ended"));
            }
            (Some(_), _) => return Err(Status::failed_precondition("a cancel has already been requested")),
            (None, State::Started { .. }) => {}
            (None, State::Scheduled { .. } | State::BackingOff { .. }) => self.close_cancelled(now, None),
        }
        self.progress.cancel = Some((request_id, reason));
        Ok(())
    }

    pub(super) fn confirm_cancel(
        &mut self,
        now: SystemTime,
        token: Token,
        details: Option<Bytes>,
    ) -> Result<(), Status> {
        self.check_started(token)?;
        if self.progress.cancel.is_none() {
            return Err(Status::invalid_argument(
                "nobody has asked to cancel this activity; fail it instead",
            ));
        }
        self.close_cancelled(now, details);
        Ok(())
    }

    /// When [`Run::handle_deadline`] has work. `None` once the run is closed, or if it can wait for good.
    pub(super) fn deadline(&self) -> Option<SystemTime> {
        self.timeout().map(|(at, _)| at).into_iter().chain(self.offer_at()).min()
    }

    fn offer_at(&self) -> Option<SystemTime> {
        match self.progress.state {
            State::Scheduled { offer_again, .. } => offer_again,
            State::BackingOff { until } => Some(until),
            State::Started { .. } | State::Closed { .. } => None,
        }
    }

    fn timeout(&self) -> Option<(SystemTime, Timeout)> {
        let after =
            |from: SystemTime, timeout: Option<Duration>, kind| timeout.map(|timeout| (from + timeout, kind));
        let of_attempt = match self.progress.state {
            State::Scheduled { since, .. } => {
                [after(since, self.options.schedule_to_start, Timeout::ScheduleToStart), None]
            }
            State::Started { at } => [
                after(at, Some(self.options.start_to_close), Timeout::StartToClose),
                after(
                    self.progress.last_heartbeat.unwrap_or(at).max(at),
                    self.options.heartbeat,
                    Timeout::Heartbeat,
                ),
            ],
            State::BackingOff { .. } => [None, None],
            State::Closed { .. } => return None,
        };
        let overall = after(self.progress.created, self.options.schedule_to_close, Timeout::ScheduleToClose);
        // A tie goes to the attempt's timeout, as on Temporal.
        of_attempt.into_iter().chain([overall]).flatten().min_by_key(|&(at, _)| at)
    }

    /// Times the run out, or returns an attempt that is due to be offered.
    pub(super) fn handle_deadline(&mut self, now: SystemTime) -> Option<Attempt> {
        if let Some((_, timeout)) = self.timeout().filter(|(at, _)| *at <= now) {
            self.time_out(now, timeout);
        }
        self.offer_at().filter(|at| *at <= now)?;
        let since = if let State::Scheduled { since, .. } = self.progress.state { since } else { now };
        self.progress.state = State::Scheduled { since, offer_again: Some(now + OFFER_AGAIN_AFTER) };
        Some(self.attempt(now))
    }

    fn time_out(&mut self, now: SystemTime, timeout: Timeout) {
        let (name, is_final) = match timeout {
            Timeout::StartToClose => ("StartToClose", false),
            Timeout::Heartbeat => ("Heartbeat", false),
            Timeout::ScheduleToStart => ("ScheduleToStart", true),
            Timeout::ScheduleToClose | Timeout::Unspecified => ("ScheduleToClose", true),
        };
        let info = failure::Timeout {
            timeout_type: timeout.into(),
            last_heartbeat_details: self.progress.heartbeat_details.clone(),
        };
        let failure = Failure {
            timeout_failure_info: Some(info),
            // Only a final one has a cause, or the chain would grow with every attempt.
            cause: self.progress.last_failure.clone().filter(|_| is_final),
            ..server_failure(&format!("activity {name} timeout"))
        };
        self.end_attempt(now, RunStatus::TimedOut, failure.encode_to_vec().into(), is_final, None);
    }

    fn end_attempt(
        &mut self,
        now: SystemTime,
        status: RunStatus,
        failure: Bytes,
        is_final: bool,
        delay: Option<Duration>,
    ) {
        let Options { retry, schedule_to_close, .. } = &self.options;
        let until = now + delay.unwrap_or_else(|| retry.delay_after(self.progress.attempt));
        let is_too_late = schedule_to_close.is_some_and(|timeout| until >= self.progress.created + timeout);
        self.progress.last_failure = Some(failure.clone());
        if is_final
            || is_too_late
            || self.progress.cancel.is_some()
            || [retry.attempts, i32::MAX].contains(&self.progress.attempt)
        {
            self.close(now, status, failure);
        } else {
            self.progress.attempt += 1;
            self.progress.state = State::BackingOff { until };
        }
    }

    fn close_cancelled(&mut self, now: SystemTime, details: Option<Bytes>) {
        let failure = Failure {
            canceled_failure_info: Some(failure::Canceled { details }),
            ..server_failure("activity canceled")
        };
        self.close_with(now, RunStatus::Canceled, failure);
    }

    fn close_with(&mut self, now: SystemTime, status: RunStatus, failure: Failure) {
        self.close(now, status, failure.encode_to_vec().into());
    }

    fn close(&mut self, now: SystemTime, status: RunStatus, outcome: Bytes) {
        self.progress.state = State::Closed { at: now, status: status.into(), outcome };
    }

    fn check_started(&self, token: Token) -> Result<(), Status> {
        match self.progress.state {
            State::Started { .. } if token == self.token() => Ok(()),
            _ => Err(attempt_is_over()),
        }
    }

    pub(super) fn token(&self) -> Token {
        Token { row: self.row, run: self.id, attempt: self.progress.attempt }
    }

    fn queue_name(&self) -> &str {
        self.request.task_queue.as_ref().map_or("", |queue| &queue.name)
    }

    pub(super) fn status(&self) -> RunStatus {
        if let State::Closed { status, .. } = self.progress.state {
            status.try_into().unwrap_or_default()
        } else {
            RunStatus::Running
        }
    }

    pub(super) fn closed_at(&self) -> Option<SystemTime> {
        if let State::Closed { at, .. } = self.progress.state { Some(at) } else { None }
    }

    pub(super) fn outcome(&self) -> Option<Outcome> {
        let State::Closed { outcome, .. } = &self.progress.state else { return None };
        let value = if self.status() == RunStatus::Completed {
            outcome::Value::Result
        } else {
            outcome::Value::Failure
        };
        Some(Outcome { value: Some(value(outcome.clone())) })
    }

    pub(super) fn info(&self) -> ActivityInfo {
        let run_state = match self.progress.state {
            State::Closed { .. } => RunState::Unspecified,
            _ if self.progress.cancel.is_some() => RunState::CancelRequested,
            State::Started { .. } => RunState::Started,
            State::Scheduled { .. } | State::BackingOff { .. } => RunState::Scheduled,
        };
        let (last_started, last_worker) = self.progress.last_start.clone().unzip();
        ActivityInfo {
            activity_id: self.request.activity_id.clone(),
            run_id: self.id.to_string(),
            activity_type: self.request.activity_type.clone(),
            status: self.status().into(),
            run_state: run_state.into(),
            task_queue: self.queue_name().into(),
            retry_policy: Some(self.options.retry.to_wire()),
            heartbeat_details: self.progress.heartbeat_details.clone(),
            last_started_time: last_started.map(Into::into),
            attempt: self.progress.attempt,
            schedule_time: Some(self.progress.created.into()),
            close_time: self.closed_at().map(Into::into),
            last_failure: self.progress.last_failure.clone(),
            last_worker_identity: last_worker.unwrap_or_default(),
            schedule_to_close_timeout: to_wire(self.options.schedule_to_close),
            schedule_to_start_timeout: to_wire(self.options.schedule_to_start),
            start_to_close_timeout: to_wire(Some(self.options.start_to_close)),
            heartbeat_timeout: to_wire(self.options.heartbeat),
            last_heartbeat_time: self.progress.last_heartbeat.map(Into::into),
            next_attempt_schedule_time: if let State::BackingOff { until } = self.progress.state {
                Some(until.into())
            } else {
                None
            },
            priority: self.request.priority.clone(),
            header: self.request.header.clone(),
            user_metadata: self.request.user_metadata.clone(),
            canceled_reason: self.progress.cancel.clone().unwrap_or_default().1,
        }
    }
}

/// Unset is sent as zero.
fn to_wire(timeout: Option<Duration>) -> Option<prost_types::Duration> {
    timeout.unwrap_or_default().try_into().ok()
}

fn server_failure(message: &str) -> Failure {
    Failure { message: message.into(), source: "Server".into(), ..Failure::default() }
}
