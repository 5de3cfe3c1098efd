//! Activity tasks and the calls that report on them, in the dispatcher's terms.

use std::time::{Duration, SystemTime};

use evenkeel_fleet::dispatch::{Dispatcher, Task, TaskKey, TaskName};
use evenkeel_policy::dispatch::Outcome;
use evenkeel_wire::workflow::ActivityTask;
use tonic::Code;

use super::fields::bytes_field;
use super::methods::workflow_method;
use super::subject::SubjectReader;

/// The field of the workflow's id, in a `WorkflowExecution`.
const EXECUTION_WORKFLOW_ID: u32 = 1;
// The fields of a report by token, and of one by id.
const TOKEN: u32 = 1;
const NAMESPACE: u32 = 1;
const WORKFLOW_ID: u32 = 2;
const ACTIVITY_ID: u32 = 4;

/// Returns what the dispatcher needs of a poll's response, unless that is empty.
pub(crate) fn followed(task: &ActivityTask) -> Option<Task<'_>> {
    if task.task_token.is_empty() {
        return None;
    }

    let execution = task.workflow_execution.as_deref().unwrap_or_default();
    let name = TaskName {
        namespace: task.workflow_namespace.as_bytes(),
        workflow_id: bytes_field(execution, EXECUTION_WORKFLOW_ID).unwrap_or_default(),
        activity_id: task.activity_id.as_bytes(),
    };

    // The cluster's times are only compared with each other, as its clock is not ours.
    let since = |earlier| elapsed(earlier, task.started_time).unwrap_or_default();
    let left_overall =
        timeout(task.schedule_to_close_timeout).map(|all| all.saturating_sub(since(task.scheduled_time)));
    Some(Task {
        token: &task.task_token,
        name,
        activity_type: task.activity_type.as_ref().map_or("", |activity_type| &activity_type.name),
        wait: since(task.current_attempt_scheduled_time),
        timeout: timeout(task.start_to_close_timeout).into_iter().chain(left_overall).min(),
        heartbeat_timeout: timeout(task.heartbeat_timeout),
    })
}

/// Temporal writes "no timeout" as 0.
fn timeout(timeout: Option<prost_types::Duration>) -> Option<Duration> {
    // prost negates a negative one for its error, which overflows at the lowest.
    let timeout = timeout.filter(|timeout| timeout.seconds >= 0)?;
    Duration::try_from(timeout).ok().filter(|timeout| !timeout.is_zero())
}

fn elapsed(from: Option<prost_types::Timestamp>, to: Option<prost_types::Timestamp>) -> Option<Duration> {
    let from = SystemTime::try_from(from?).ok().filter(|&from| from > SystemTime::UNIX_EPOCH)?;
    SystemTime::try_from(to?).ok()?.duration_since(from).ok()
}

/// What a call says of a task.
#[derive(Clone, Copy)]
pub(crate) enum Report {
    Ended(Outcome),
    Heartbeat,
}

impl Report {
    /// Tells the dispatcher, unless the answer shows that the call will be sent again or was not the worker's.
    pub(crate) fn apply(self, dispatcher: &Dispatcher, key: TaskKey, answer: Code) {
        let now = evenkeel_runtime::now();
        match (self, answer) {
            (Self::Heartbeat, Code::Ok) => dispatcher.handle_task_heartbeat(now, key),
            (Self::Ended(outcome), Code::Ok) => dispatcher.end_task(now, key, outcome),
            // Temporal would not take the result, as one that is too large. The worker has finished all the same.
            (Self::Ended(_), Code::InvalidArgument) | (_, Code::NotFound) => {
                dispatcher.end_task(now, key, Outcome::Cancelled);
            }
            _ => {}
        }
    }
}

/// A method that reports on one task.
#[derive(Clone, Copy)]
pub(crate) struct ReportMethod {
    pub(crate) report: Report,
    is_by_id: bool,
}

impl ReportMethod {
    pub(crate) fn of(path: &str) -> Option<Self> {
        let name = workflow_method(path)?;
        let by_id = name.strip_suffix("ById");
        let report = match by_id.unwrap_or(name) {
            "RespondActivityTaskCompleted" => Report::Ended(Outcome::Completed),
            "RespondActivityTaskFailed" => Report::Ended(Outcome::Failed),
            "RespondActivityTaskCanceled" => Report::Ended(Outcome::Cancelled),
            "RecordActivityTaskHeartbeat" => Report::Heartbeat,
            _ => return None,
        };
        Some(Self { report, is_by_id: by_id.is_some() })
    }

    /// Makes a reader of the fields that name the task.
    pub(crate) fn reader(self) -> SubjectReader {
        SubjectReader::keeping(if self.is_by_id { &[NAMESPACE, WORKFLOW_ID, ACTIVITY_ID] } else { &[TOKEN] })
    }

    pub(crate) fn key(self, reader: &SubjectReader, dispatcher: &Dispatcher) -> TaskKey {
        if !self.is_by_id {
            return dispatcher.key_of_token(reader.kept(TOKEN));
        }
        dispatcher.key_of_name(TaskName {
            namespace: reader.kept(NAMESPACE),
            workflow_id: reader.kept(WORKFLOW_ID),
            activity_id: reader.kept(ACTIVITY_ID),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_ends_at_the_earlier_of_its_timeouts_and_zero_is_none() {
        let time = |seconds| Some(prost_types::Timestamp { seconds, nanos: 0 });
        let span = |seconds| Some(prost_types::Duration { seconds, nanos: 0 });
        let timeout = |start_to_close, schedule_to_close| {
            let task = ActivityTask {
                task_token: "token".into(),
                scheduled_time: time(100),
                started_time: time(130),
                start_to_close_timeout: span(start_to_close),
                schedule_to_close_timeout: span(schedule_to_close),
                ..Default::default()
            };
            followed(&task).unwrap().timeout.map(|timeout| timeout.as_secs())
        };
        assert_eq!(
            [timeout(10, 60), timeout(50, 60), timeout(10, 0), timeout(0, 0)],
            [Some(10), Some(30), Some(10), None]
        );
    }

    #[test]
    fn a_negative_timeout_is_none() {
        for seconds in [-1, i64::MIN] {
            assert_eq!(timeout(Some(prost_types::Duration { seconds, nanos: 0 })), None);
        }
    }
}
