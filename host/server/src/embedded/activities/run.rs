//! One activity, from its start through its attempts to its outcome.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use evenkeel_matcher::{QueueId, Task, TaskKind};
use evenkeel_wire::workflow::activity_info::Status as RunStatus;
use evenkeel_wire::workflow::failure::timeout::Type as TimeoutKind;
use evenkeel_wire::workflow::start_request::{Conflict, Reuse};
use evenkeel_wire::workflow::{ActivityTask, Failure, StartRequest, failure};
use prost::Message;
use tonic::Status;
use uuid::Uuid;

use super::options::{self, MAX_PAYLOAD_BYTES, RunOptions, duration};
use super::progress::{Cancel, Progress, Start, State};
use super::token::TaskToken;

pub(super) struct Run {
    /// The run's key in the database.
    pub(super) row: i64,
    pub(super) id: Uuid,
    /// The request that started the run, without its input, which is stored apart.
    pub(super) request: StartRequest,
    pub(super) progress: Progress,
    pub(super) options: RunOptions,
}

/// An attempt to add to the matcher.
pub(super) struct Attempt {
    pub(super) queue: QueueId,
    pub(super) task: Task,
    pub(super) token: TaskToken,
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

#[derive(Clone, Copy)]
struct Timeout {
    at: SystemTime,
    kind: TimeoutKind,
}

/// What may follow an attempt that has failed.
enum Retry {
    Never,
    AfterBackoff,
    /// The worker has asked for this delay in place of the backoff.
    After(Duration),
}

impl Run {
    pub(super) fn new(row: i64, id: Uuid, request: StartRequest, progress: Progress) -> Result<Self, Status> {
        Ok(Self { row, id, options: RunOptions::of(&request)?, request, progress })
    }

    pub(super) fn reused_by(&self, start: &StartRequest) -> Reused {
        let is_repeated_request = !start.request_id.is_empty() && start.request_id == self.request.request_id;
        if is_repeated_request {
            return Reused::SameRun;
        }

        let status = self.status();
        if status == RunStatus::Running {
            return match start.id_conflict_policy() {
                Conflict::UseExisting => Reused::SameRun,
                _ => Reused::Refused,
            };
        }
        match start.id_reuse_policy() {
            Reuse::RejectDuplicate => Reused::Refused,
            Reuse::AllowDuplicateFailedOnly if status == RunStatus::Completed => Reused::Refused,
            _ => Reused::NewRun,
        }
    }

    /// Returns the scheduled attempt. It expires in the matcher when the run would time out.
    pub(super) fn attempt(&self, now: SystemTime) -> Attempt {
        let expiry = self.next_timeout().map(|timeout| timeout.at.duration_since(now).unwrap_or_default());
        Attempt {
            queue: QueueId::new(&self.request.namespace, self.queue_name(), TaskKind::Activity),
            task: options::task(self.token().encode(), self.request.priority.as_ref()).expires_after(expiry),
            token: self.token(),
        }
    }

    pub(super) fn confirm_stored(&mut self, token: TaskToken) -> Result<(), Status> {
        self.check_current(token)?;
        let State::Scheduled { offer_again, .. } = &mut self.progress.state else {
            return Err(attempt_is_over());
        };
        *offer_again = None;
        Ok(())
    }

    /// Hands the attempt to a worker. The caller adds the input.
    pub(super) fn start(
        &mut self,
        now: SystemTime,
        token: TaskToken,
        worker: &str,
    ) -> Result<ActivityTask, Status> {
        self.check_current(token)?;
        let State::Scheduled { since, .. } = self.progress.state else {
            return Err(attempt_is_over());
        };

        self.progress.state = State::Started { at: now };
        self.progress.last_start = Some(Start { at: now, worker: worker.to_owned() });
        Ok(self.task_for_worker(since, now))
    }

    /// Returns whether a cancel has been requested.
    pub(super) fn heartbeat(
        &mut self,
        now: SystemTime,
        token: TaskToken,
        details: Option<Bytes>,
    ) -> Result<bool, Status> {
        self.check_started(token)?;
        self.progress.last_heartbeat = Some(now);
        self.progress.heartbeat_details = details;
        Ok(self.progress.cancel.is_some())
    }

    pub(super) fn complete(
        &mut self,
        now: SystemTime,
        token: TaskToken,
        result: Bytes,
    ) -> Result<(), Status> {
        self.check_started(token)?;
        if result.len() > MAX_PAYLOAD_BYTES {
            let failure = server_failure("the result is over 2 MiB; return a reference to it");
            self.close_with_failure(now, RunStatus::Failed, failure);
        } else {
            self.close(now, RunStatus::Completed, result);
        }
        Ok(())
    }

    pub(super) fn fail(
        &mut self,
        now: SystemTime,
        token: TaskToken,
        failure: Bytes,
        details: Option<Bytes>,
    ) -> Result<(), Status> {
        self.check_started(token)?;
        let decoded = Failure::decode(failure.clone())
            .map_err(|_| Status::invalid_argument("the failure does not decode"))?;
        let application = decoded.application_failure_info.unwrap_or_default();
        let requested_delay = duration(application.next_retry_delay)?;

        let is_final =
            application.non_retryable || self.options.retry.non_retryable_types.contains(&application.r#type);
        let retry = match requested_delay {
            _ if is_final => Retry::Never,
            Some(delay) => Retry::After(delay),
            None => Retry::AfterBackoff,
        };
        if details.is_some() {
            self.progress.heartbeat_details = details;
        }
        self.end_attempt(now, RunStatus::Failed, failure, retry);
        Ok(())
    }

    pub(super) fn request_cancel(
        &mut self,
        now: SystemTime,
        request_id: String,
        reason: String,
    ) -> Result<(), Status> {
        let is_repeated_request =
            self.progress.cancel.as_ref().is_some_and(|cancel| cancel.request_id == request_id);
        if is_repeated_request {
            return Ok(());
        }
        if self.closed_at().is_some() {
            return Err(Status::failed_precondition("the activity has already ended"));
        }
        if self.progress.cancel.is_some() {
            return Err(Status::failed_precondition("a cancel has already been requested"));
        }

        // A worker that has the attempt learns of the cancel from its next heartbeat.
        if !matches!(self.progress.state, State::Started { .. }) {
            self.close_cancelled(now, None);
        }
        self.progress.cancel = Some(Cancel { request_id, reason });
        Ok(())
    }

    pub(super) fn confirm_cancel(
        &mut self,
        now: SystemTime,
        token: TaskToken,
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

    /// Returns when [`Run::handle_deadline`] has work, unless the run is closed or can wait for good.
    pub(super) fn deadline(&self) -> Option<SystemTime> {
        let times_out_at = self.next_timeout().map(|timeout| timeout.at);
        times_out_at.into_iter().chain(self.offer_at()).min()
    }

    fn offer_at(&self) -> Option<SystemTime> {
        match self.progress.state {
            State::Scheduled { offer_again, .. } => offer_again,
            State::BackingOff { until } => Some(until),
            State::Started { .. } | State::Closed { .. } => None,
        }
    }

    fn next_timeout(&self) -> Option<Timeout> {
        let timeout = |kind, from: SystemTime, limit: Option<Duration>| {
            limit.map(|limit| Timeout { at: from + limit, kind })
        };
        let of_attempt = match self.progress.state {
            State::Scheduled { since, .. } => {
                timeout(TimeoutKind::ScheduleToStart, since, self.options.schedule_to_start)
            }
            State::Started { at } => {
                // The last heartbeat may be that of an earlier attempt.
                let last_heard = self.progress.last_heartbeat.unwrap_or(at).max(at);
                earlier(
                    timeout(TimeoutKind::StartToClose, at, Some(self.options.start_to_close)),
                    timeout(TimeoutKind::Heartbeat, last_heard, self.options.heartbeat),
                )
            }
            State::BackingOff { .. } => None,
            State::Closed { .. } => return None,
        };
        let of_run =
            timeout(TimeoutKind::ScheduleToClose, self.progress.created, self.options.schedule_to_close);
        // A tie goes to the attempt's timeout, as on Temporal.
        earlier(of_attempt, of_run)
    }

    /// Times the run out, or returns an attempt that is due to be offered.
    pub(super) fn handle_deadline(&mut self, now: SystemTime) -> Option<Attempt> {
        if let Some(timeout) = self.next_timeout()
            && timeout.at <= now
        {
            self.time_out(now, timeout.kind);
        }
        if self.offer_at()? > now {
            return None;
        }

        let since = match self.progress.state {
            State::Scheduled { since, .. } => since,
            _ => now,
        };
        self.progress.state = State::offered(since, now);
        Some(self.attempt(now))
    }

    fn time_out(&mut self, now: SystemTime, kind: TimeoutKind) {
        let name = match kind {
            TimeoutKind::StartToClose => "StartToClose",
            TimeoutKind::Heartbeat => "Heartbeat",
            TimeoutKind::ScheduleToStart => "ScheduleToStart",
            TimeoutKind::ScheduleToClose | TimeoutKind::Unspecified => "ScheduleToClose",
        };
        let is_final = !matches!(kind, TimeoutKind::StartToClose | TimeoutKind::Heartbeat);

        let info = failure::Timeout {
            timeout_type: kind.into(),
            last_heartbeat_details: self.progress.heartbeat_details.clone(),
        };
        let failure = Failure {
            timeout_failure_info: Some(info),
            // Only a final timeout has a cause, or the chain would grow with every attempt.
            cause: if is_final { self.progress.last_failure.clone() } else { None },
            ..server_failure(&format!("activity {name} timeout"))
        };
        let retry = if is_final { Retry::Never } else { Retry::AfterBackoff };
        self.end_attempt(now, RunStatus::TimedOut, failure.encode_to_vec().into(), retry);
    }

    /// Schedules the next attempt, or closes the run with `status` if there is to be none.
    fn end_attempt(&mut self, now: SystemTime, status: RunStatus, failure: Bytes, retry: Retry) {
        self.progress.last_failure = Some(failure.clone());
        match self.next_attempt_at(now, retry) {
            Some(until) => {
                self.progress.attempt += 1;
                self.progress.state = State::BackingOff { until };
            }
            None => self.close(now, status, failure),
        }
    }

    fn next_attempt_at(&self, now: SystemTime, retry: Retry) -> Option<SystemTime> {
        let attempt = self.progress.attempt;
        let was_last_attempt = attempt == self.options.retry.max_attempts || attempt == i32::MAX;
        if was_last_attempt || self.progress.cancel.is_some() {
            return None;
        }

        let at = match retry {
            Retry::Never => return None,
            Retry::AfterBackoff => now + self.options.retry.delay_after(attempt),
            Retry::After(delay) => now + delay,
        };
        let is_too_late =
            self.options.schedule_to_close.is_some_and(|limit| at >= self.progress.created + limit);
        (!is_too_late).then_some(at)
    }

    fn close_cancelled(&mut self, now: SystemTime, details: Option<Bytes>) {
        let failure = Failure {
            canceled_failure_info: Some(failure::Canceled { details }),
            ..server_failure("activity canceled")
        };
        self.close_with_failure(now, RunStatus::Canceled, failure);
    }

    fn close_with_failure(&mut self, now: SystemTime, status: RunStatus, failure: Failure) {
        self.close(now, status, failure.encode_to_vec().into());
    }

    fn close(&mut self, now: SystemTime, status: RunStatus, outcome: Bytes) {
        self.progress.state = State::Closed { at: now, status: status.into(), outcome };
    }

    fn check_started(&self, token: TaskToken) -> Result<(), Status> {
        self.check_current(token)?;
        match self.progress.state {
            State::Started { .. } => Ok(()),
            _ => Err(attempt_is_over()),
        }
    }

    fn check_current(&self, token: TaskToken) -> Result<(), Status> {
        if token == self.token() { Ok(()) } else { Err(attempt_is_over()) }
    }

    pub(super) fn token(&self) -> TaskToken {
        TaskToken { row: self.row, run: self.id, attempt: self.progress.attempt }
    }

    pub(super) fn queue_name(&self) -> &str {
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
}

/// Returns the earlier of the timeouts that are set. A tie goes to `first`.
fn earlier(first: Option<Timeout>, second: Option<Timeout>) -> Option<Timeout> {
    first.into_iter().chain(second).min_by_key(|timeout| timeout.at)
}

fn server_failure(message: &str) -> Failure {
    Failure { message: message.into(), source: "Server".into(), ..Failure::default() }
}
