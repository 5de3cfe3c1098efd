//! What workers send and are handed, and the edits that clear their eager requests, against prost's decoder.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use evenkeel_fleet::dispatch::{Caller, PollEnd, Task};
use evenkeel_fleet::{FleetConfig, FleetSnapshot, Fleets, Poll, Worker};
use evenkeel_least_loaded::LeastLoaded;
use evenkeel_pass_through::PassThrough;
use evenkeel_policy::dispatch::Outcome;
use evenkeel_policy::hook::Native;
use evenkeel_wire::workflow::{ActivityTask, WorkerHeartbeat};
use prost::Message;

use crate::temporal::client_calls::bytes_at;
use crate::temporal::eager::{self, Completion};
use crate::temporal::fields::Fields;
use crate::temporal::methods::{Method, WorkerRequest};
use crate::temporal::{ACTIVITY, tasks, workers};

const METHODS: [Method; 5] =
    [Method::PollWorkflow, Method::PollActivity, Method::PollNexus, Method::Heartbeat, Method::Shutdown];
// The fields that the edits may change.
const COMMANDS: u32 = 2;
const STICKY_ATTRIBUTES: u32 = 4;
const RETURN_NEW_WORKFLOW_TASK: u32 = 5;
const REQUEST_EAGER_START: u32 = 17;
/// A walk to a command's activity id goes through every command and all of its attributes.
const PATH_TO_ACTIVITY_ID: &[u32] = &[COMMANDS, 2, 1];

/// The parts of `RespondWorkflowTaskCompletedRequest` that the edits touch, and some that they must not.
#[derive(Clone, PartialEq, Message)]
struct CompletionRequest {
    #[prost(message, repeated, tag = 2)]
    commands: Vec<Command>,
    #[prost(string, tag = 3)]
    identity: String,
    #[prost(bytes = "vec", optional, tag = 4)]
    sticky_attributes: Option<Vec<u8>>,
    #[prost(bool, tag = 5)]
    returns_new_task: bool,
    #[prost(bool, tag = 6)]
    forces_new_task: bool,
    #[prost(string, tag = 9)]
    namespace: String,
}

#[derive(Clone, PartialEq, Message)]
struct Command {
    #[prost(int32, tag = 1)]
    command_type: i32,
    /// An SDK writes at most one. Of several, the gateway goes by the last.
    #[prost(message, repeated, tag = 2)]
    activities: Vec<ScheduledActivity>,
}

#[derive(Clone, PartialEq, Message)]
struct ScheduledActivity {
    #[prost(bytes = "vec", tag = 1)]
    activity_id: Vec<u8>,
    #[prost(bytes = "vec", tag = 4)]
    task_queue: Vec<u8>,
    #[prost(bool, tag = 12)]
    is_eager: bool,
}

#[derive(Clone, PartialEq, Message)]
struct CompletionResponse {
    #[prost(message, repeated, tag = 2)]
    activity_tasks: Vec<ActivityTask>,
}

#[derive(Clone, PartialEq, Message)]
struct WorkflowStart {
    #[prost(string, tag = 9)]
    identity: String,
    #[prost(bool, tag = 17)]
    is_eager: bool,
}

impl Command {
    fn is_eager(&self) -> bool {
        self.activities.last().is_some_and(|activity| activity.is_eager)
    }
}

/// The input is tried as each kind of message.
pub fn check(input: &[u8]) {
    let message = Bytes::copy_from_slice(input);
    for method in METHODS {
        check_request(method, &message);
    }
    check_completion(input);
    check_start(input);
    check_eager_tasks(&message);
    if let Ok(task) = ActivityTask::decode(input) {
        check_task(&task, input);
    }
}

/// A request pays for the memory that it takes, and leaves a view that the rest of a group can read.
fn check_request(method: Method, message: &Bytes) {
    let Ok(request) = WorkerRequest::decode(method, message.clone()) else { return };
    assert!(request.report.heartbeats.len() * size_of::<WorkerHeartbeat>() <= request.memory_bytes);

    let now = Instant::now();
    let fleets = new_fleets();
    if let Some(poll) = &request.poll {
        assert_eq!(poll.worker.namespace, request.namespace);
        drop(fleets.open_poll(now, poll));
    }
    for heartbeat in &request.report.heartbeats {
        workers::record_heartbeat(&fleets, now, &request.namespace, heartbeat);
    }
    if let Some(shutdown) = request.report.shutdown {
        workers::record_shutdown(&fleets, now, *shutdown);
    }

    let view = serde_json::to_vec(&fleets.snapshot()).unwrap();
    for fleet in serde_json::from_slice::<Vec<FleetSnapshot>>(&view).unwrap() {
        assert_eq!(fleet.id.namespace, request.namespace);
    }
}

fn check_completion(message: &[u8]) {
    let completion = Completion { message };
    // The gateway edits no request whose worker it cannot name.
    let Ok(identity) = completion.identity() else { return };
    let eager_worker = completion.eager_worker();

    let mut without_eager = Vec::new();
    completion.write_without_eager_activities(&mut without_eager);
    assert_changes_only(&[COMMANDS], message, &without_eager);
    let mut as_last = Vec::new();
    completion.write_as_last(&mut as_last);
    assert_changes_only(&[COMMANDS, STICKY_ATTRIBUTES, RETURN_NEW_WORKFLOW_TASK], message, &as_last);

    // A command with a group in it, which prost would skip, goes on as it came.
    if bytes_at(message, PATH_TO_ACTIVITY_ID).is_err() {
        return;
    }
    let Ok(mut expected) = CompletionRequest::decode(message) else { return };
    assert_eq!(identity, expected.identity);
    if let Ok(found) = eager_worker {
        assert_eq!(found.is_some(), expected.commands.iter().any(Command::is_eager));
        assert!(found.is_none_or(|eager| eager.worker.namespace == expected.namespace));
    }

    for command in expected.commands.iter_mut().filter(|command| command.is_eager()) {
        command.activities.iter_mut().for_each(|activity| activity.is_eager = false);
    }
    assert_eq!(CompletionRequest::decode(&without_eager[..]).unwrap(), expected);

    if !expected.forces_new_task {
        expected.sticky_attributes = None;
        expected.returns_new_task = false;
    }
    assert_eq!(CompletionRequest::decode(&as_last[..]).unwrap(), expected);
}

fn check_start(message: &[u8]) {
    let Ok(starter) = eager::eager_starter(message) else { return };
    let mut edited = Vec::new();
    eager::write_without_eager_start(message, &mut edited);
    assert_changes_only(&[REQUEST_EAGER_START], message, &edited);
    assert_eq!(eager::eager_starter(&edited), Ok(None));

    if let Ok(start) = WorkflowStart::decode(message) {
        assert_eq!(starter, start.is_eager.then_some(start.identity.as_str()));
        assert_eq!(WorkflowStart::decode(&edited[..]).unwrap(), WorkflowStart { is_eager: false, ..start });
    }
}

/// These edits must not grow a message, as the gateway reserves only its old size for them.
fn assert_changes_only(numbers: &[u32], message: &[u8], edited: &[u8]) {
    assert!(edited.len() <= message.len());
    assert_eq!(other_fields(edited, numbers), other_fields(message, numbers));
}

fn other_fields<'a>(message: &'a [u8], numbers: &[u32]) -> Vec<&'a [u8]> {
    let fields = Fields(message).map(Result::unwrap);
    fields.filter(|field| !numbers.contains(&field.number)).map(|field| field.raw).collect()
}

fn check_eager_tasks(message: &Bytes) {
    // Tasks are compared as bytes, as a NaN in one would not equal itself.
    let found = Vec::from_iter(eager::eager_tasks(message).map(|task| task.encode_to_vec()));
    if Fields(message).all(|field| field.is_ok())
        && let Ok(response) = CompletionResponse::decode(message.clone())
    {
        assert_eq!(found, Vec::from_iter(response.activity_tasks.iter().map(|task| task.encode_to_vec())));
    }
}

fn check_task(task: &ActivityTask, message: &[u8]) {
    if let Ok(key) = bytes_at(message, ACTIVITY.fairness_key) {
        let expected = task.priority.as_ref().map_or("", |priority| priority.fairness_key.as_str());
        assert_eq!(key, expected.as_bytes());
    }

    let followed = tasks::followed(task);
    assert_eq!(followed.is_none(), task.task_token.is_empty());
    let Some(followed) = followed else { return };
    assert_ne!(followed.heartbeat_timeout, Some(Duration::ZERO));
    for timeout in [task.start_to_close_timeout, task.schedule_to_close_timeout].into_iter().flatten() {
        if timeout.seconds > 0 && timeout.nanos == 0 {
            assert!(followed.timeout.unwrap() <= Duration::from_secs(timeout.seconds as u64));
        }
    }
    check_result_ends(&followed);
}

/// Whatever its times and names are, a task no longer counts once its result has come.
fn check_result_ends(task: &Task<'_>) {
    let now = Instant::now();
    let fleets = new_fleets();
    let dispatcher = fleets.dispatcher();
    let poll = Poll::activity(Worker::new("shop", "orders", "worker"));
    dispatcher.open_poll(now, &poll, Caller::Known).end(now, PollEnd::Unanswered);

    dispatcher.start_eager_task(now, &poll.worker, None, task);
    dispatcher.handle_task_heartbeat(now, dispatcher.key_of_token(task.token));
    dispatcher.end_task(now, dispatcher.key_of_token(task.token), Outcome::Completed);

    dispatcher.set_drained(now, "worker", true);
    assert_eq!(dispatcher.drains(now)[0].in_flight, 0);
}

pub(crate) fn new_fleets() -> Fleets {
    Fleets::new(Arc::new(Native::<PassThrough>::poller("{}").unwrap()), FleetConfig::default())
        .with_dispatch_hook(Arc::new(Native::<LeastLoaded>::dispatch("{}").unwrap()))
}
