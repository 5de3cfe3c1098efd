//! Holds each poll until the dispatcher lets it through, and shows the dispatcher the activity task that it brings.

use std::sync::Arc;

use evenkeel_fleet::Fleets;
use evenkeel_fleet::dispatch::{Caller, GatedPoll, PollEnd, Turn};
use evenkeel_runtime::now;
use evenkeel_wire::workflow::ActivityTask;
use prost::Message as _;
use tokio_util::sync::CancellationToken;
use tonic::Code;

use super::RequestNotes;
use super::draining::empty_poll;
use crate::net::grpc_timeout;
use crate::proxy::{Ending, Interceptor, Message, Request, Verdict, Wants};
use crate::temporal::methods::Method;
use crate::temporal::{tasks, turn};

pub(super) struct Dispatch {
    fleets: Arc<Fleets>,
    /// This sends the held polls to another gateway, as it is cancelled once clients have been told to leave.
    port_closed: CancellationToken,
}

pub(super) struct DispatchCall {
    /// The method, if it is a poll.
    method: Option<Method>,
    gated: Option<GatedPoll>,
}

impl Dispatch {
    pub(super) fn new(fleets: Arc<Fleets>) -> Self {
        Self { fleets, port_closed: CancellationToken::new() }
    }
}

impl DispatchCall {
    fn is_for_activities(&self) -> bool {
        matches!(self.method, Some(Method::PollActivity))
    }
}

impl Interceptor for Dispatch {
    type Notes = RequestNotes;
    type State = DispatchCall;

    fn start(&self, path: &str) -> DispatchCall {
        DispatchCall { method: Method::of(path).filter(|method| method.task_layout().is_some()), gated: None }
    }

    fn wants(&self, call: &DispatchCall) -> Wants {
        let is_open = call.gated.is_some();
        Wants {
            request: call.method.is_some(),
            response: is_open && call.is_for_activities(),
            ending: is_open,
            ..Wants::NOTHING
        }
    }

    async fn on_request(
        &self,
        call: &mut DispatchCall,
        request: &mut Request<'_>,
        notes: &mut RequestNotes,
    ) -> Verdict {
        let Some(poll) = notes.request.as_ref().and_then(|request| request.poll.as_ref()) else {
            return Verdict::Forward;
        };
        let caller = if notes.is_trusted { Caller::Known } else { Caller::Unknown };
        let gated = call.gated.insert(self.fleets.dispatcher().open_poll(now(), poll, caller));

        *request.decision = Some("forwarded");
        let turn = match turn::turn_at_once(gated).await {
            Some(turn) => turn,
            // The wait is boxed, so that the polls that are never held do not carry its timers.
            None => {
                *request.decision = Some("held");
                Box::pin(turn::hold(gated, grpc_timeout::read(request.message.headers), &self.port_closed))
                    .await
            }
        };
        match turn {
            Turn::Forward => Verdict::Forward,
            Turn::Empty => Verdict::Answer(empty_poll()),
        }
    }

    fn on_response(&self, call: &mut DispatchCall, response: &mut Message<'_>) {
        let Ok(unframed) = response.read() else { return };
        let Ok(response) = ActivityTask::decode(unframed.message) else { return };
        if let Some(task) = tasks::followed(&response)
            && let Some(gated) = call.gated.take()
        {
            self.fleets.dispatcher().start_task(now(), gated, &task);
        }
    }

    fn on_port_closed(&self) {
        self.port_closed.cancel();
    }

    fn on_end(&self, call: &mut DispatchCall, ending: Ending<'_>) {
        let how = match ending.upstream_code() {
            Some(Code::Ok) if call.is_for_activities() => PollEnd::Empty,
            Some(Code::Ok) => PollEnd::Unread,
            Some(Code::Unauthenticated | Code::PermissionDenied | Code::NotFound | Code::InvalidArgument) => {
                PollEnd::Refused
            }
            _ if matches!(ending, Ending::Reset) => PollEnd::Cancelled,
            _ => PollEnd::Unanswered,
        };
        if let Some(gated) = call.gated.take() {
            gated.end(now(), how);
        }
    }
}
