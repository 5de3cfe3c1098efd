//! Finds and clears the requests with which a worker asks for tasks without a poll. Every other byte stays.

use evenkeel_fleet::Worker;
use evenkeel_wire::workflow::{ActivityTask, DeploymentOptions};
use prost::Message;
use prost::bytes::Bytes;
use prost::encoding::{WireType, encode_key, encode_varint};

use super::fields::{Fields, Malformed, Value, bytes_field, flag_field, text_field, write_without};
use super::workers::version_of;

// The fields of `RespondWorkflowTaskCompletedRequest`.
const COMMANDS: u32 = 2;
const IDENTITY: u32 = 3;
const STICKY_ATTRIBUTES: u32 = 4;
const RETURN_NEW_WORKFLOW_TASK: u32 = 5;
const FORCE_NEW_WORKFLOW_TASK: u32 = 6;
const NAMESPACE: u32 = 9;
const DEPLOYMENT_OPTIONS: u32 = 17;
const INSTANCE_KEY: u32 = 19;
/// The field of a command that schedules an activity.
const SCHEDULE_ACTIVITY: u32 = 2;
// The fields of that command's attributes.
const TASK_QUEUE: u32 = 4;
const REQUEST_EAGER_EXECUTION: u32 = 12;
const QUEUE_NAME: u32 = 1;
/// The field of the response that has the eager tasks.
const ACTIVITY_TASKS: u32 = 2;
// The fields of `StartWorkflowExecutionRequest`.
const STARTER_IDENTITY: u32 = 9;
const REQUEST_EAGER_START: u32 = 17;

/// The request with which a worker completes a workflow task.
pub(crate) struct Completion<'a> {
    pub(crate) message: &'a [u8],
}

/// The worker that asks for eager activities, which are always of its own queue.
pub(crate) struct EagerWorker {
    pub(crate) worker: Worker,
    pub(crate) deployment: Option<String>,
}

impl Completion<'_> {
    pub(crate) fn identity(&self) -> Result<&str, Malformed> {
        text_field(self.message, IDENTITY)
    }

    /// Returns the worker, if any of its commands asks for an eager activity.
    pub(crate) fn eager_worker(&self) -> Result<Option<EagerWorker>, Malformed> {
        let Some(queue) = self.eager_queue()? else { return Ok(None) };
        let worker = Worker::new(text_field(self.message, NAMESPACE)?, queue, self.identity()?)
            .instance_key(text_field(self.message, INSTANCE_KEY)?);
        let options = DeploymentOptions::decode(bytes_field(self.message, DEPLOYMENT_OPTIONS)?)
            .map_err(|_| Malformed)?;
        Ok(Some(EagerWorker { worker, deployment: version_of(Some(options)) }))
    }

    /// Appends the request with no eager activity in it.
    pub(crate) fn write_without_eager_activities(&self, out: &mut Vec<u8>) {
        self.write_without(&[], out);
    }

    /// Appends the request so that it leads to no further task for its worker, by any way.
    pub(crate) fn write_as_last(&self, out: &mut Vec<u8>) {
        // A worker forces a new workflow task while a local activity runs, and only it can finish that.
        let must_go_on = flag_field(self.message, FORCE_NEW_WORKFLOW_TASK).unwrap_or(false);
        self.write_without(
            if must_go_on { &[] } else { &[STICKY_ATTRIBUTES, RETURN_NEW_WORKFLOW_TASK] },
            out,
        );
    }

    fn eager_queue(&self) -> Result<Option<&str>, Malformed> {
        for field in Fields(self.message) {
            let field = field?;
            if field.number == COMMANDS
                && let Some(attributes) = eager_attributes(field.value)?
            {
                return text_field(bytes_field(attributes, TASK_QUEUE)?, QUEUE_NAME).map(Some);
            }
        }
        Ok(None)
    }

    fn write_without(&self, dropped: &[u32], out: &mut Vec<u8>) {
        for field in Fields(self.message).flatten().filter(|field| !dropped.contains(&field.number)) {
            match field.value {
                Value::Bytes(command)
                    if field.number == COMMANDS && matches!(eager_attributes(field.value), Ok(Some(_))) =>
                {
                    write_nested(COMMANDS, &without_eager_request(command), out);
                }
                _ => out.extend_from_slice(field.raw),
            }
        }
    }
}

/// Returns the attributes of a command that asks for an eager activity.
fn eager_attributes(command: Value<'_>) -> Result<Option<&[u8]>, Malformed> {
    let attributes = bytes_field(command.bytes()?, SCHEDULE_ACTIVITY)?;
    Ok(flag_field(attributes, REQUEST_EAGER_EXECUTION)?.then_some(attributes))
}

fn without_eager_request(command: &[u8]) -> Vec<u8> {
    let mut edited = Vec::with_capacity(command.len());
    for field in Fields(command).flatten() {
        match field.value {
            Value::Bytes(attributes) if field.number == SCHEDULE_ACTIVITY => {
                let mut kept = Vec::with_capacity(attributes.len());
                write_without(attributes, &[REQUEST_EAGER_EXECUTION], &mut kept);
                write_nested(SCHEDULE_ACTIVITY, &kept, &mut edited);
            }
            _ => edited.extend_from_slice(field.raw),
        }
    }
    edited
}

pub(crate) fn write_nested(number: u32, message: &[u8], out: &mut Vec<u8>) {
    encode_key(number, WireType::LengthDelimited, out);
    encode_varint(message.len() as u64, out);
    out.extend_from_slice(message);
}

/// Returns the eager tasks in the response to a [`Completion`].
pub(crate) fn eager_tasks(response: &Bytes) -> impl Iterator<Item = ActivityTask> {
    let fields = Fields(response).flatten().filter(|field| field.number == ACTIVITY_TASKS);
    fields.filter_map(|field| ActivityTask::decode(response.slice_ref(field.value.bytes().ok()?)).ok())
}

/// Returns the identity of a workflow's starter, if it asks for the first workflow task.
pub(crate) fn eager_starter(start: &[u8]) -> Result<Option<&str>, Malformed> {
    flag_field(start, REQUEST_EAGER_START)?.then(|| text_field(start, STARTER_IDENTITY)).transpose()
}

/// Appends a workflow's start with no request for its first task.
pub(crate) fn write_without_eager_start(start: &[u8], out: &mut Vec<u8>) {
    write_without(start, &[REQUEST_EAGER_START], out);
}
