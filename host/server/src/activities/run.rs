//! One activity, from its start through its attempts to its outcome.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use evenkeel_wire::workflow::activity_info::{State as RunState, Status as RunStatus};
use evenkeel_wire::workflow::failure::timeout::Type as Timeout;
use evenkeel_wire::workflow::{ActivityInfo, ActivityTask, Failure, Outcome, StartRequest, failure, outcome};
use prost::Message;
use tokio_util::sync::CancellationToken;
use tonic::Status;
use uuid::Uuid;

use super::Token;
use super::options::{MAX_PAYLOAD_BYTES, Options, duration};

/// How soon an attempt that the matcher refused is offered again.
const REQUEUE_DELAY: Duration = Duration::from_secs(1);

pub(crate) struct Run {
    pub(crate) id: Uuid,
    pub(crate) request: StartRequest,
    /// Cancelled when there is an outcome.
    pub(crate) closed: CancellationToken,
    options: Options,
    created: SystemTime,
    state: State,
    attempt: i32,
    is_cancel_requested: bool,
    heartbeat_details: Option<Bytes>,
    last_failure: Option<Bytes>,
    last_start: Option<(SystemTime, String)>,
}

enum State {
    Scheduled { since: SystemTime },
    Started { at: SystemTime, last_heartbeat: SystemTime },
    BackingOff { until: SystemTime },
    Closed { at: SystemTime, status: RunStatus, outcome: outcome::Value },
}

pub(super) fn attempt_is_over() -> Status {
    Status::not_found("this attempt has already completed, timed out or been cancelled")
}

impl Run {
    pub(super) fn new(now: SystemTime, id: Uuid, request: StartRequest, options: Options) -> Self {
        Self {
            id,
            request,
            closed: CancellationToken::new(),
            options,
            created: now,
            state: State::Scheduled { since: now },
            attempt: 1,
            is_cancel_requested: false,
            heartbeat_details: None,
            last_failure: None,
            last_start: None,
        }
    }

    /// Hands the attempt to a worker.
    pub(crate) fn start(
        &mut self,
        now: SystemTime,
        token: Token,
        worker: &str,
    ) -> Result<ActivityTask, Status> {
        let (State::Scheduled { since }, true) = (&self.state, token == self.token()) else {
            return Err(attempt_is_over());
        };
        let timeout = |timeout: Option<Duration>| timeout.unwrap_or_default().try_into().ok();
        let task = ActivityTask {
            task_token: token.encode(),
            workflow_namespace: self.request.namespace.clone(),
            workflow_execution: Some(Bytes::new()),
            activity_type: self.request.activity_type.clone(),
            activity_id: self.request.activity_id.clone(),
            header: self.request.header.clone(),
            input: self.request.input.clone(),
            heartbeat_details: self.heartbeat_details.clone(),
            scheduled_time: Some(self.created.into()),
            current_attempt_scheduled_time: Some((*since).into()),
            started_time: Some(now.into()),
            attempt: self.attempt,
            schedule_to_close_timeout: timeout(self.options.schedule_to_close),
            start_to_close_timeout: timeout(Some(self.options.start_to_close)),
            heartbeat_timeout: timeout(self.options.heartbeat),
            retry_policy: Some(self.options.retry.to_wire()),
            poller_scaling_decision: None,
            priority: self.request.priority.clone(),
            activity_run_id: self.id.to_string(),
        };
        self.state = State::Started { at: now, last_heartbeat: now };
        self.last_start = Some((now, worker.to_owned()));
        Ok(task)
    }

    /// Returns whether a cancel has been requested.
    pub(crate) fn heartbeat(
        &mut self,
        now: SystemTime,
        token: Token,
        details: Option<Bytes>,
    ) -> Result<bool, Status> {
        let at = self.started_at(token)?;
        (self.state, self.heartbeat_details) = (State::Started { at, last_heartbeat: now }, details);
        Ok(self.is_cancel_requested)
    }

    pub(crate) fn complete(&mut self, now: SystemTime, token: Token, result: Bytes) -> Result<(), Status> {
        self.started_at(token)?;
        if result.len() > MAX_PAYLOAD_BYTES {
            self.close_with(
                now,
                RunStatus::Failed,
                server_failure("the result is over 2 MiB; return a reference to it"),
            );
        } else {
            self.close(now, RunStatus::Completed, outcome::Value::Result(result));
        }
        Ok(())
    }

    pub(crate) fn fail(
        &mut self,
        now: SystemTime,
        token: Token,
        failure: Bytes,
        details: Option<Bytes>,
    ) -> Result<(), Status> {
        self.started_at(token)?;
        let read = Failure::decode(failure.clone())
            .map_err(|_| Status::invalid_argument("the failure does not decode"))?;
        let application = read.application_failure_info.unwrap_or_default();
        let delay = duration(application.next_retry_delay)?;
        self.heartbeat_details = details.or(self.heartbeat_details.take());
        let is_final =
            application.non_retryable || self.options.retry.non_retryable.contains(&application.r#type);
        self.end_attempt(now, RunStatus::Failed, failure, is_final, delay);
        Ok(())
    }

    pub(crate) fn request_cancel(&mut self, now: SystemTime) -> Result<(), Status> {
        match self.state {
            State::Closed { status: RunStatus::Canceled, .. } | State::Started { .. } => {}
            State::Closed { .. } => {
                return Err(Status::failed_precondition("the activity has already ended"));
            }
            State::Scheduled { .. } | State::BackingOff { .. } => self.close_cancelled(now, None),
        }
        self.is_cancel_requested = true;
        Ok(())
    }

    pub(crate) fn confirm_cancel(
        &mut self,
        now: SystemTime,
        token: Token,
        details: Option<Bytes>,
    ) -> Result<(), Status> {
        self.started_at(token)?;
        if !self.is_cancel_requested {
            return Err(Status::invalid_argument(
                "nobody has asked to cancel this activity; fail it instead",
            ));
        }
        self.close_cancelled(now, details);
        Ok(())
    }

    pub(super) fn postpone(&mut self, now: SystemTime) {
        if let State::Scheduled { .. } = self.state {
            self.state = State::BackingOff { until: now + REQUEUE_DELAY };
        }
    }

    /// The next timeout, or with no type, the end of a backoff.
    pub(super) fn deadline(&self) -> Option<(SystemTime, Option<Timeout>)> {
        let after = |from: SystemTime, timeout: Option<Duration>, kind| {
            timeout.map(|timeout| (from + timeout, Some(kind)))
        };
        let of_attempt = match self.state {
            State::Scheduled { since } => {
                [after(since, self.options.schedule_to_start, Timeout::ScheduleToStart), None]
            }
            State::Started { at, last_heartbeat } => [
                after(at, Some(self.options.start_to_close), Timeout::StartToClose),
                after(last_heartbeat, self.options.heartbeat, Timeout::Heartbeat),
            ],
            State::BackingOff { until } => [Some((until, None)), None],
            State::Closed { .. } => return None,
        };
        let overall = after(self.created, self.options.schedule_to_close, Timeout::ScheduleToClose);
        [overall].into_iter().chain(of_attempt).flatten().min_by_key(|&(at, _)| at)
    }

    /// Returns whether an attempt is now to be added to the matcher.
    pub(super) fn handle_deadline(&mut self, now: SystemTime) -> bool {
        let Some((_, Some(timeout))) = self.deadline() else {
            self.state = State::Scheduled { since: now };
            return true;
        };
        let (name, is_final) = match timeout {
            Timeout::StartToClose => ("StartToClose", false),
            Timeout::Heartbeat => ("Heartbeat", false),
            Timeout::ScheduleToStart => ("ScheduleToStart", true),
            Timeout::ScheduleToClose | Timeout::Unspecified => ("ScheduleToClose", true),
        };
        let info = failure::Timeout {
            timeout_type: timeout.into(),
            last_heartbeat_details: self.heartbeat_details.clone(),
        };
        let failure = Failure {
            timeout_failure_info: Some(info),
            // Only a final one has a cause, or the chain would grow with every attempt.
            cause: self.last_failure.clone().filter(|_| is_final),
            ..server_failure(&format!("activity {name} timeout"))
        };
        self.end_attempt(now, RunStatus::TimedOut, failure.encode_to_vec().into(), is_final, None);
        false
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
        let until = now + delay.unwrap_or_else(|| retry.delay_after(self.attempt));
        let is_too_late = schedule_to_close.is_some_and(|timeout| until >= self.created + timeout);
        self.last_failure = Some(failure.clone());
        if is_final
            || is_too_late
            || self.is_cancel_requested
            || [retry.attempts, i32::MAX].contains(&self.attempt)
        {
            self.close(now, status, outcome::Value::Failure(failure));
        } else {
            self.attempt += 1;
            self.state = State::BackingOff { until };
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
        self.close(now, status, outcome::Value::Failure(failure.encode_to_vec().into()));
    }

    fn close(&mut self, now: SystemTime, status: RunStatus, outcome: outcome::Value) {
        self.state = State::Closed { at: now, status, outcome };
        self.closed.cancel();
    }

    fn started_at(&self, token: Token) -> Result<SystemTime, Status> {
        match self.state {
            State::Started { at, .. } if token == self.token() => Ok(at),
            _ => Err(attempt_is_over()),
        }
    }

    pub(super) fn token(&self) -> Token {
        Token { run: self.id, attempt: self.attempt }
    }

    pub(super) fn queue_name(&self) -> &str {
        self.request.task_queue.as_ref().map_or("", |queue| &queue.name)
    }

    pub(super) fn status(&self) -> RunStatus {
        if let State::Closed { status, .. } = self.state { status } else { RunStatus::Running }
    }

    pub(super) fn closed_at(&self) -> Option<SystemTime> {
        if let State::Closed { at, .. } = self.state { Some(at) } else { None }
    }

    pub(crate) fn outcome(&self) -> Option<Outcome> {
        if let State::Closed { outcome, .. } = &self.state {
            Some(Outcome { value: Some(outcome.clone()) })
        } else {
            None
        }
    }

    pub(super) fn size_bytes(&self) -> usize {
        let payloads = [&self.heartbeat_details, &self.last_failure].into_iter().flatten().map(Bytes::len);
        size_of::<Self>()
            + self.request.encoded_len()
            + self.outcome().map_or(0, |o| o.encoded_len())
            + payloads.sum::<usize>()
    }

    pub(crate) fn info(&self) -> ActivityInfo {
        let run_state = match self.state {
            State::Closed { .. } => RunState::Unspecified,
            _ if self.is_cancel_requested => RunState::CancelRequested,
            State::Started { .. } => RunState::Started,
            State::Scheduled { .. } | State::BackingOff { .. } => RunState::Scheduled,
        };
        let (last_started, last_worker) = self.last_start.clone().unzip();
        ActivityInfo {
            activity_id: self.request.activity_id.clone(),
            run_id: self.id.to_string(),
            activity_type: self.request.activity_type.clone(),
            status: self.status().into(),
            run_state: run_state.into(),
            task_queue: self.queue_name().into(),
            retry_policy: Some(self.options.retry.to_wire()),
            heartbeat_details: self.heartbeat_details.clone(),
            last_started_time: last_started.map(Into::into),
            attempt: self.attempt,
            schedule_time: Some(self.created.into()),
            close_time: self.closed_at().map(Into::into),
            last_failure: self.last_failure.clone(),
            last_worker_identity: last_worker.unwrap_or_default(),
        }
    }
}

fn server_failure(message: &str) -> Failure {
    Failure { message: message.into(), source: "Server".into(), ..Failure::default() }
}
