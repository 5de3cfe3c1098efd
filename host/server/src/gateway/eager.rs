//! Counts the tasks that a worker takes without a poll, and clears its request for them under a limit or a drain.

use std::sync::Arc;

use evenkeel_fleet::Fleets;
use evenkeel_runtime::now;

use super::RequestNotes;
use super::metrics::UnreadCounts;
use crate::proxy::{Interceptor, Message, Request, Unread, Verdict, Wants};
use crate::temporal::eager::{self, Completion, EagerWorker};
use crate::temporal::methods::workflow_method;
use crate::temporal::tasks;

pub(super) struct EagerTasks {
    fleets: Arc<Fleets>,
    unread: Arc<UnreadCounts>,
}

pub(super) enum EagerCall {
    Other,
    Completion,
    Start,
    /// The response may bring this worker eager activities.
    Expecting(Box<EagerWorker>),
}

impl EagerTasks {
    pub(super) fn new(fleets: Arc<Fleets>, unread: Arc<UnreadCounts>) -> Self {
        Self { fleets, unread }
    }

    /// Returns the worker, if it asks for eager activities and may have them.
    fn check_completion(&self, request: &mut Message<'_>) -> Result<Option<EagerWorker>, Unread> {
        let dispatcher = self.fleets.dispatcher();
        let original = request.read()?;
        let completion = Completion { message: &original.message };
        let room = |request: &Message<'_>| request.reserve(original.message.len()).ok_or(Unread::TooLarge);

        if dispatcher.has_drains() && dispatcher.is_drained(completion.identity()?) {
            request.replace(&original, room(request)?, |out| completion.write_as_last(out));
            return Ok(None);
        }

        let Some(eager) = completion.eager_worker()? else { return Ok(None) };
        if dispatcher.allows_eager_tasks(&eager.worker, eager.deployment.as_deref()) {
            return Ok(Some(eager).filter(|eager| eager.worker.has_valid_names()));
        }
        request.replace(&original, room(request)?, |out| completion.write_without_eager_activities(out));
        Ok(None)
    }

    fn check_start(&self, request: &mut Message<'_>) -> Result<(), Unread> {
        let original = request.read()?;
        let starter = eager::eager_starter(&original.message)?;
        if starter.is_some_and(|identity| self.fleets.dispatcher().is_drained(identity)) {
            let room = request.reserve(original.message.len()).ok_or(Unread::TooLarge)?;
            request.replace(&original, room, |out| eager::write_without_eager_start(&original.message, out));
        }
        Ok(())
    }
}

impl Interceptor for EagerTasks {
    type Notes = RequestNotes;
    type State = EagerCall;

    fn start(&self, path: &str) -> EagerCall {
        match workflow_method(path) {
            Some("RespondWorkflowTaskCompleted") => EagerCall::Completion,
            Some("StartWorkflowExecution") if self.fleets.dispatcher().has_drains() => EagerCall::Start,
            _ => EagerCall::Other,
        }
    }

    fn wants(&self, call: &EagerCall) -> Wants {
        Wants {
            large_request: matches!(call, EagerCall::Completion | EagerCall::Start),
            response: matches!(call, EagerCall::Expecting(_)),
            ..Wants::NOTHING
        }
    }

    async fn on_request(
        &self,
        call: &mut EagerCall,
        request: &mut Request<'_>,
        _: &mut RequestNotes,
    ) -> Verdict {
        let checked = match call {
            EagerCall::Start => self.check_start(&mut request.message).map(|()| None),
            _ => self.check_completion(&mut request.message),
        };
        match checked {
            Ok(Some(worker)) => *call = EagerCall::Expecting(Box::new(worker)),
            Ok(None) => {}
            Err(reason) => self.unread.counter(reason).increment(),
        }
        Verdict::Forward
    }

    fn on_response(&self, call: &mut EagerCall, response: &mut Message<'_>) {
        let EagerCall::Expecting(eager) = call else { return };
        let Ok(unframed) = response.read() else { return };
        for task in eager::eager_tasks(&unframed.message) {
            if let Some(task) = tasks::followed(&task) {
                self.fleets.dispatcher().start_eager_task(
                    now(),
                    &eager.worker,
                    eager.deployment.as_deref(),
                    &task,
                );
            }
        }
    }
}
