//! A start request, checked and with its defaults filled in.

use std::time::Duration;

use bytes::Bytes;
use evenkeel_fleet::MAX_NAME_BYTES;
use evenkeel_matcher::Task;
use evenkeel_wire::workflow::start_request::{Conflict, Reuse};
use evenkeel_wire::workflow::task_queue::Kind;
use evenkeel_wire::workflow::{Priority, RetryPolicy, StartRequest};
use tonic::Status;

pub(super) const MAX_PAYLOAD_BYTES: usize = 2 << 20;
/// Every duration is cut to this, which is longer than anything runs,
/// and short enough to add to any time.
const MAX_DURATION: Duration = Duration::from_secs(100 * 365 * 86_400);

pub(super) struct RunOptions {
    pub(super) schedule_to_close: Option<Duration>,
    pub(super) schedule_to_start: Option<Duration>,
    pub(super) start_to_close: Duration,
    pub(super) heartbeat: Option<Duration>,
    pub(super) retry: RetryOptions,
}

pub(super) struct RetryOptions {
    initial: Duration,
    coefficient: f64,
    maximum: Duration,
    /// Zero means no limit.
    pub(super) max_attempts: i32,
    pub(super) non_retryable_types: Vec<String>,
}

/// Refuses what is malformed, and every option that would have no effect here.
pub(super) fn check(request: &StartRequest) -> Result<(), Status> {
    let queue = request.task_queue.clone().unwrap_or_default();
    check_queue(&request.namespace, &queue.name)?;
    check_name("the activity id", &request.activity_id)?;
    check_name("the activity type", request.activity_type.as_ref().map_or("", |kind| &kind.name))?;
    refuse_if(request.request_id.len() > MAX_NAME_BYTES, "the request id is over 1000 bytes; use a UUID")?;

    let is_too_large = request.input.as_ref().is_some_and(|input| input.len() > MAX_PAYLOAD_BYTES);
    refuse_if(is_too_large, "the input is over 2 MiB; pass a reference to it")?;
    let empty_task = task(Bytes::new(), request.priority.as_ref());
    empty_task.check().map_err(|error| Status::invalid_argument(error.to_string()))?;

    refuse_unsupported(request, queue.kind)
}

fn refuse_unsupported(request: &StartRequest, queue_kind: i32) -> Result<(), Status> {
    // SDKs send some of these options as empty messages.
    let is_set = |message: &Option<Bytes>| message.as_ref().is_some_and(|bytes| !bytes.is_empty());
    let has_start_delay = duration(request.start_delay)?.is_some();
    let refuse = |is_used: bool, what: &str, remedy: &str| {
        if is_used {
            return Err(Status::invalid_argument(format!("{what} are not supported; {remedy}")));
        }
        Ok(())
    };

    refuse(!request.completion_callbacks.is_empty(), "completion callbacks", "poll for the outcome")?;
    refuse(has_start_delay, "start delays", "start the activity when it is due")?;
    refuse(is_set(&request.search_attributes), "search attributes", "leave them out")?;
    refuse(!request.links.is_empty(), "links", "leave them out")?;
    refuse(is_set(&request.on_conflict_options), "on-conflict options", "leave them out")?;
    refuse(is_set(&request.propagated_nexus_serialization_context), "Nexus contexts", "leave it out")?;
    refuse(request.request_eager_execution, "eager starts", "let a worker poll for the activity")?;
    refuse(queue_kind > Kind::Normal.into(), "special task queues", "use a normal one")?;
    refuse(Reuse::try_from(request.id_reuse_policy).is_err(), "such id reuse policies", "choose another")?;
    refuse(
        Conflict::try_from(request.id_conflict_policy).is_err(),
        "such id conflict policies",
        "fail or use the existing run",
    )
}

pub(super) fn task(payload: Bytes, priority: Option<&Priority>) -> Task {
    let Priority { priority_key, fairness_key, fairness_weight } = priority.cloned().unwrap_or_default();
    Task::new(payload).priority(priority_key).fairness(fairness_key, fairness_weight)
}

impl RunOptions {
    pub(super) fn of(request: &StartRequest) -> Result<Self, Status> {
        let schedule_to_close = duration(request.schedule_to_close_timeout)?;
        let start_to_close = shorter(duration(request.start_to_close_timeout)?, schedule_to_close)
            .ok_or_else(|| Status::invalid_argument("set a start-to-close or a schedule-to-close timeout"))?;
        let schedule_to_start = shorter(duration(request.schedule_to_start_timeout)?, schedule_to_close);
        let heartbeat = duration(request.heartbeat_timeout)?.map(|timeout| timeout.min(start_to_close));
        let retry = RetryOptions::of(request.retry_policy.clone().unwrap_or_default())?;
        Ok(Self { schedule_to_close, schedule_to_start, start_to_close, heartbeat, retry })
    }
}

/// Returns the shorter of the timeouts that are set.
fn shorter(first: Option<Duration>, second: Option<Duration>) -> Option<Duration> {
    first.into_iter().chain(second).min()
}

impl RetryOptions {
    fn of(policy: RetryPolicy) -> Result<Self, Status> {
        let initial = duration(policy.initial_interval)?.unwrap_or(Duration::from_secs(1));
        let maximum = duration(policy.maximum_interval)?.unwrap_or(MAX_DURATION.min(100 * initial));
        let coefficient = if policy.backoff_coefficient == 0.0 { 2.0 } else { policy.backoff_coefficient };

        refuse_if(!(1.0..).contains(&coefficient), "the backoff coefficient must be at least 1")?;
        refuse_if(maximum < initial, "the maximum retry interval must be at least the initial one")?;
        refuse_if(policy.maximum_attempts < 0, "the maximum attempts must be 0, for no limit, or more")?;
        Ok(Self {
            initial,
            coefficient,
            maximum,
            max_attempts: policy.maximum_attempts,
            non_retryable_types: policy.non_retryable_error_types,
        })
    }

    pub(super) fn delay_after(&self, attempt: i32) -> Duration {
        let seconds = self.initial.as_secs_f64() * self.coefficient.powi(attempt - 1);
        Duration::try_from_secs_f64(seconds).map_or(self.maximum, |delay| delay.min(self.maximum))
    }

    pub(super) fn to_wire(&self) -> RetryPolicy {
        RetryPolicy {
            initial_interval: self.initial.try_into().ok(),
            backoff_coefficient: self.coefficient,
            maximum_interval: self.maximum.try_into().ok(),
            maximum_attempts: self.max_attempts,
            non_retryable_error_types: self.non_retryable_types.clone(),
        }
    }
}

/// Reads a duration from the wire, where zero means that it is not set.
pub(super) fn duration(wire: Option<prost_types::Duration>) -> Result<Option<Duration>, Status> {
    let wire = wire.unwrap_or_default();
    refuse_if(wire.seconds < 0 || wire.nanos < 0, "a timeout or an interval is negative")?;
    let duration =
        Duration::from_secs(wire.seconds as u64).saturating_add(Duration::from_nanos(wire.nanos as u64));
    Ok((!duration.is_zero()).then_some(duration.min(MAX_DURATION)))
}

pub(crate) fn check_queue(namespace: &str, queue: &str) -> Result<(), Status> {
    check_name("the namespace", namespace)?;
    check_name("the task queue", queue)?;
    refuse_if(queue.starts_with("/_sys/"), "a task queue's name may not start with `/_sys/`")
}

fn check_name(what: &str, name: &str) -> Result<(), Status> {
    if (1..=MAX_NAME_BYTES).contains(&name.len()) {
        return Ok(());
    }
    Err(Status::invalid_argument(format!("{what} must be 1 to {MAX_NAME_BYTES} bytes long")))
}

pub(crate) fn refuse_if(is_bad: bool, message: &str) -> Result<(), Status> {
    if is_bad { Err(Status::invalid_argument(message)) } else { Ok(()) }
}
