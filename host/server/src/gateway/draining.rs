//! Ends the polls that outlast a drain as Temporal ends any idle poll.

use bytes::Bytes;
use tonic::Status;

use super::RequestNotes;
use crate::proxy::{Answer, Interceptor, Wants};
use crate::temporal::methods::Method;

/// Answers a poll with no task, at which a worker polls again at once. After an error it would back off.
pub(super) struct EmptyPolls;

pub(super) struct EmptyPollsCall {
    is_poll: bool,
}

impl Interceptor for EmptyPolls {
    type Notes = RequestNotes;
    type State = EmptyPollsCall;

    fn start(&self, path: &str) -> EmptyPollsCall {
        EmptyPollsCall { is_poll: Method::of(path).and_then(Method::task_layout).is_some() }
    }

    fn wants(&self, _call: &EmptyPollsCall) -> Wants {
        Wants::NOTHING
    }

    fn on_drain_timeout(&self, call: &EmptyPollsCall) -> Option<Answer> {
        call.is_poll.then(empty_poll)
    }
}

/// The message has no field at all, as a scaling suggestion without a task would kill the worker.
pub(super) fn empty_poll() -> Answer {
    Answer { message: Some(Bytes::new()), status: Status::ok("") }
}
