//! The three kinds of call that the gateway reads: polls, heartbeats and shutdowns.

use std::time::Instant;

use bytes::Bytes;
use evenkeel_fleet::{OpenPoll, Poll};
use evenkeel_wire::workflow::{
    HeartbeatRequest, NexusPollRequest, PollRequest, ShutdownRequest, WorkerHeartbeat,
};
use http::HeaderMap;
use prost::{DecodeError, Message};
use tonic::Code;

use super::Gateway;
use super::trust::Caller;
use crate::proxy::budget::Reservation;
use crate::proxy::connection::Client;
use crate::proxy::message::{self, MAX_REQUEST_BYTES, MAX_RESPONSE_BYTES, Unread};
use crate::proxy::pump::Body;
use crate::temporal::fields::Fields;
use crate::temporal::scaling::{MAX_GROWTH_BYTES, TaskResponse};
use crate::temporal::workers;

/// An empty heartbeat is two bytes on the wire, and a hundred times that once decoded.
const MAX_REQUEST_FIELDS: usize = 1000;

#[derive(Clone, Copy)]
pub(crate) enum Method {
    PollWorkflow,
    PollActivity,
    PollNexus,
    Heartbeat,
    Shutdown,
}

/// What a request says.
#[derive(Default)]
struct Content {
    namespace: String,
    poll: Option<Poll>,
    heartbeats: Vec<WorkerHeartbeat>,
    shutdown: Option<Box<ShutdownRequest>>,
}

impl Method {
    pub(crate) fn of(path: &str) -> Option<Self> {
        match path.strip_prefix("/temporal.api.workflowservice.v1.WorkflowService/")? {
            "PollWorkflowTaskQueue" => Some(Self::PollWorkflow),
            "PollActivityTaskQueue" => Some(Self::PollActivity),
            "PollNexusTaskQueue" => Some(Self::PollNexus),
            "RecordWorkerHeartbeat" => Some(Self::Heartbeat),
            "ShutdownWorker" => Some(Self::Shutdown),
            _ => None,
        }
    }

    /// The number of `poller_scaling_decision` in the response.
    fn decision_field(self) -> Option<u32> {
        match self {
            Self::PollWorkflow => Some(16),
            Self::PollActivity => Some(18),
            Self::PollNexus => Some(3),
            Self::Heartbeat | Self::Shutdown => None,
        }
    }

    fn decode(self, message: Bytes) -> Result<Content, DecodeError> {
        let poll = |request: PollRequest, read: fn(PollRequest) -> Option<Poll>| Content {
            namespace: request.namespace.clone(),
            poll: read(request),
            ..Content::default()
        };
        Ok(match self {
            Self::PollWorkflow => poll(PollRequest::decode(message)?, workers::workflow_poll),
            Self::PollActivity => {
                poll(PollRequest::decode(message)?, |request| Some(workers::activity_poll(request)))
            }
            Self::PollNexus => {
                let (request, heartbeats) = workers::split_nexus_poll(NexusPollRequest::decode(message)?);
                Content { heartbeats, ..poll(request, workers::nexus_poll) }
            }
            Self::Heartbeat => {
                let HeartbeatRequest { namespace, worker_heartbeat } = Message::decode(message)?;
                let heartbeats =
                    worker_heartbeat.into_iter().map(Message::decode).collect::<Result<_, _>>()?;
                Content { namespace, heartbeats, ..Content::default() }
            }
            Self::Shutdown => {
                let request = Box::new(ShutdownRequest::decode(message)?);
                Content {
                    namespace: request.namespace.clone(),
                    shutdown: Some(request),
                    ..Content::default()
                }
            }
        })
    }
}

/// A call whose request has been read.
pub(crate) struct Observed<'a> {
    gateway: &'a Gateway,
    method: Method,
    caller: Caller,
    /// With the number of the decision's field.
    poll: Option<(OpenPoll, u32)>,
    /// What must wait for upstream to vouch for the caller.
    unconfirmed: Option<Box<(Content, Reservation)>>,
}

impl<'a> Observed<'a> {
    pub(crate) fn begin(
        client: &'a Client,
        method: Method,
        headers: &HeaderMap,
        request: &Body<'_>,
    ) -> Option<Self> {
        let gateway = &*client.gateway;
        let (mut content, size) = read(method, headers, request)
            .inspect_err(|&why| gateway.counters.unread(why).increment())
            .ok()?;

        let (caller, now) = (
            Caller::new(&client.certificate, headers, &gateway.credential_headers, &content.namespace),
            Instant::now(),
        );
        let mut observed = Self { gateway, method, caller, poll: None, unconfirmed: None };
        if gateway.trust.lock().is_trusted(now, caller) {
            observed.poll = content
                .poll
                .take()
                .map(|poll| gateway.fleets.open_poll(now, &poll))
                .zip(method.decision_field());
            observed.record(now, content);
        } else if content.poll.is_none() {
            observed.unconfirmed = request.reserve(size).map(|room| Box::new((content, room)));
        }
        Some(observed)
    }

    pub(crate) fn awaits_task(&self) -> bool {
        self.poll.is_some()
    }

    /// Ends the poll. If the response has a task, puts the policy's suggestion on it.
    pub(crate) fn handle_response(&mut self, headers: &mut HeaderMap, response: &mut Body<'_>) {
        // An error has no message.
        if let Some((poll, field)) = self.poll.take().filter(|_| !response.held().is_empty())
            && let Err(why) = steer(poll, field, headers, response)
        {
            self.gateway.counters.unread(why).increment();
        }
    }

    /// Takes upstream's verdict on the caller from the call's status.
    pub(crate) fn finish(mut self, trailers: &HeaderMap) {
        let now = Instant::now();
        match trailers.get("grpc-status").map(|status| Code::from_bytes(status.as_bytes())) {
            Some(Code::Ok) => {
                self.gateway.trust.lock().grant(now, self.caller);
                if let Some(unconfirmed) = self.unconfirmed.take() {
                    self.record(now, unconfirmed.0);
                }
            }
            // An authorizer may forbid these and still let the same caller take its tasks.
            Some(Code::PermissionDenied)
                if !matches!(self.method, Method::PollWorkflow | Method::PollActivity) => {}
            Some(Code::Unauthenticated | Code::PermissionDenied) => {
                self.gateway.trust.lock().revoke(self.caller)
            }
            _ => {}
        }
    }

    fn record(&self, now: Instant, Content { namespace, heartbeats, shutdown, .. }: Content) {
        for beat in &heartbeats {
            workers::record_heartbeat(&self.gateway.fleets, now, &namespace, beat);
        }
        if let Some(request) = shutdown {
            workers::record_shutdown(&self.gateway.fleets, now, *request);
        }
    }
}

/// Also returns about how much memory the content takes.
fn read(method: Method, headers: &HeaderMap, request: &Body<'_>) -> Result<(Content, usize), Unread> {
    let (message, _) = message::unframe(request.held(), headers, MAX_REQUEST_BYTES)?;
    let fields = Fields(&message).take(MAX_REQUEST_FIELDS + 1).count();
    if fields > MAX_REQUEST_FIELDS {
        return Err(Unread::TooLarge);
    }
    let size = message.len() + fields * size_of::<WorkerHeartbeat>();
    Ok((method.decode(message).map_err(|_| Unread::Malformed)?, size))
}

fn steer(
    poll: OpenPoll,
    decision_field: u32,
    headers: &mut HeaderMap,
    response: &mut Body<'_>,
) -> Result<(), Unread> {
    let (message, rest) = message::unframe(response.held(), headers, MAX_RESPONSE_BYTES)?;
    let Some(task) = TaskResponse::parse(&message, decision_field).map_err(|_| Unread::Malformed)? else {
        return Ok(());
    };
    // Before the policy is asked, so that what it decides is what is sent.
    let room = response.reserve(message.len() + MAX_GROWTH_BYTES).ok_or(Unread::TooLarge)?;
    let suggestion = poll.answer(Instant::now(), task.proposed, None);
    if suggestion.unwrap_or(0) != task.proposed {
        response.replace_held(
            message::frame(message.len() + MAX_GROWTH_BYTES, |out| task.write_with(suggestion, out), &rest),
            room,
        );
        headers.remove(http::header::CONTENT_LENGTH);
    }
    Ok(())
}
