//! One call, from the client to upstream and back.
//!
//! A poll spends its life waiting for upstream's answer. So the steps before and after that wait are boxed, and hold
//! their memory only while they run.

use std::future::pending;
use std::pin::pin;

use bytes::Bytes;
use h2::client::ResponseFuture;
use h2::server::SendResponse;
use h2::{Reason, RecvStream, SendStream};
use http::{HeaderMap, Request, Response};
use tonic::Status;

use super::connection::Client;
use super::interception::Interception;
use super::pump::{Body, PumpError};
use super::reply::{Reply, refuse_if_over};
use super::upstream::{Attempt, UpstreamCall};
use super::window::StreamWindow;
use super::{Ending, EndpointCall, Interceptor, Verdict, health};
use crate::health::grpc::Method as HealthMethod;

/// Why a call ended without an answer.
pub(super) enum Failure {
    /// The client has cancelled the call, or has gone.
    Cancelled,
    /// Upstream has cancelled the call, as it does at the deadline.
    CancelledUpstream,
    /// The call crossed upstream's GOAWAY. A gRPC client that is told so repeats it by itself.
    Unprocessed,
    /// The proxy cannot carry the call through. This is never RESOURCE_EXHAUSTED, at which a worker would halve
    /// its pool.
    Unavailable(&'static str),
}

const SHUTTING_DOWN: Failure = Failure::Unavailable("the gateway is shutting down");
const UPSTREAM_UNREACHABLE: Failure = Failure::Unavailable("the gateway cannot reach Temporal");
const UPSTREAM_LOST: Failure = Failure::Unavailable("the gateway lost its connection to Temporal");
const UPSTREAM_RESET: Failure =
    Failure::Unavailable("Temporal reset the call, as it does if an answer has over 16 MiB of metadata");
const UPSTREAM_REFUSED: Failure = Failure::Unavailable(
    "the gateway refused an answer from Temporal that is not valid HTTP/2, or has over 16 MiB of metadata",
);
const STALLED: Failure =
    Failure::Unavailable("the gateway holds too much for this connection, as its peer is not reading");

/// Carries a call through, or tells the client why that failed.
pub(super) async fn serve<I: Interceptor>(
    client: &Client<I>,
    request: Request<RecvStream>,
    respond: SendResponse<Bytes>,
) {
    let mut reply = Reply::new(respond);
    let mut interception =
        Interception::start(&client.proxy.interceptor, request.uri().path(), client.address);

    let outcome = {
        let call = pin!(forward(client, request, &mut interception, &mut reply));
        client.end_calls.run_until_cancelled(call).await
    };
    match outcome.unwrap_or_else(|| end_for_drain(&mut interception, &mut reply)) {
        // The call has had its ending already, unless upstream sent no trailers.
        Ok(()) => interception.end(Ending::Upstream(&HeaderMap::new())),
        Err(Failure::Cancelled) => interception.end(Ending::Reset),
        Err(Failure::CancelledUpstream) => {
            interception.end(Ending::Reset);
            reply.reset(Reason::CANCEL);
        }
        Err(Failure::Unprocessed) => {
            interception.end(Ending::Reset);
            reply.reset(Reason::REFUSED_STREAM);
        }
        Err(Failure::Unavailable(message)) => {
            interception.end(Ending::Unavailable);
            reply.end_with(Status::unavailable(message));
        }
    }
}

/// Ends a call that has outlasted a drain. Upstream's end of it has been dropped.
fn end_for_drain<I: Interceptor>(
    interception: &mut Interception<'_, I>,
    reply: &mut Reply,
) -> Result<(), Failure> {
    if reply.has_begun() {
        return Err(SHUTTING_DOWN);
    }
    let answer = interception.drain_answer().ok_or(SHUTTING_DOWN)?;
    interception.end(Ending::Answered(answer.status.code()));
    reply.answer(answer)
}

/// Returning drops upstream's end of the stream, which cancels the call there if it is still open.
async fn forward<I: Interceptor>(
    client: &Client<I>,
    request: Request<RecvStream>,
    interception: &mut Interception<'_, I>,
    reply: &mut Reply,
) -> Result<(), Failure> {
    let Some(Opened { call, body }) = Box::pin(open(client, request, interception, reply)).await? else {
        return Ok(());
    };
    let UpstreamCall { lease, response, mut request_sink } = call;
    interception.sent_to(lease.address());
    let mut attempt = Attempt::new(&lease, &client.misses);

    tokio::select! {
        biased;
        failure = send_request_body(body, &mut request_sink) => Err(failure),
        outcome = await_response(client, response, lease.window(), &mut attempt, interception, reply) => outcome,
    }
}

/// A call whose headers have gone upstream.
struct Opened<'a> {
    call: UpstreamCall,
    body: Option<Box<Body<'a>>>,
}

/// Returns `None` if the call has been answered here.
async fn open<'a, I: Interceptor>(
    client: &'a Client<I>,
    request: Request<RecvStream>,
    interception: &mut Interception<'_, I>,
    reply: &mut Reply,
) -> Result<Option<Opened<'a>>, Failure> {
    let (mut head, stream) = request.into_parts();
    if let Some(endpoint) =
        client.proxy.endpoint.as_ref().filter(|endpoint| endpoint.path() == head.uri.path())
    {
        let call =
            EndpointCall::new(&head.headers, &client.certificate.der, stream, reply.begin_own_response()?);
        let status = endpoint.serve(call).await;
        interception.end(Ending::Answered(status.code()));
        reply.end_with(status);
        return Ok(None);
    }

    let mut body = Body::new(stream, &client.window, &client.budget);

    if let Some(method) = HealthMethod::at(head.uri.path()) {
        let answered = health::answer(method, &client.proxy.health, &mut head.headers, &mut body, reply);
        let status = Box::pin(answered).await?;
        interception.end(Ending::Answered(status.code()));
        reply.end_with(status);
        return Ok(None);
    }

    if let Verdict::Answer(answer) =
        interception.request(&client.certificate, &mut head.headers, &mut body, reply).await?
    {
        interception.end(Ending::Answered(answer.status.code()));
        return reply.answer(answer).map(|()| None);
    }

    let has_body = !body.is_empty();
    let request = Request::from_parts(head, ());
    let opened =
        reply.unless_cancelled(client.proxy.upstreams.open(request, has_body, &client.misses)).await?;
    let opened = opened.ok_or(UPSTREAM_UNREACHABLE)?;
    let call = opened.map_err(Failure::from_upstream)?;
    Ok(Some(Opened { call, body: has_body.then(|| Box::new(body)) }))
}

/// Returns only if the request's body makes the call fail.
async fn send_request_body(body: Option<Box<Body<'_>>>, sink: &mut SendStream<Bytes>) -> Failure {
    let Some(body) = body else { return pending().await };
    let pumped = Box::pin(body.pump(sink, |_trailers| ())).await;
    match pumped {
        Err(PumpError::Source(_)) => Failure::Cancelled,
        Err(PumpError::Stalled) => STALLED,
        // Upstream may answer, or fail, before it has read everything. The response tells which.
        Ok(()) | Err(PumpError::Sink) => pending().await,
    }
}

async fn await_response<I: Interceptor>(
    client: &Client<I>,
    response: ResponseFuture,
    window: &StreamWindow,
    attempt: &mut Attempt<'_>,
    interception: &mut Interception<'_, I>,
    reply: &mut Reply,
) -> Result<(), Failure> {
    let response = reply.unless_cancelled(response).await?.map_err(Failure::from_upstream)?;
    Box::pin(return_response(client, response, window, attempt, interception, reply)).await
}

async fn return_response<I: Interceptor>(
    client: &Client<I>,
    response: Response<RecvStream>,
    window: &StreamWindow,
    attempt: &mut Attempt<'_>,
    interception: &mut Interception<'_, I>,
    reply: &mut Reply,
) -> Result<(), Failure> {
    let (mut head, stream) = response.into_parts();
    let mut body = Body::new(stream, window, &client.budget);
    interception.response(&mut head.headers, &mut body, reply).await?;

    let max_header_bytes = client.max_header_bytes();
    let is_refused = refuse_if_over(max_header_bytes, &mut head.headers);
    if is_refused || body.is_empty() {
        // The status of such a response is in its headers.
        attempt.ended_with(&head.headers);
        interception.end(Ending::Upstream(&head.headers));
        return reply.send_only_headers(head);
    }

    let sink = reply.send_headers(head)?;
    let on_trailers = |trailers: &mut HeaderMap| {
        attempt.ended_with(trailers);
        refuse_if_over(max_header_bytes, trailers);
        interception.end(Ending::Upstream(trailers));
    };
    let pumped = body.pump(sink, on_trailers).await;
    pumped.map_err(|error| match error {
        PumpError::Source(error) => Failure::from_upstream(error),
        PumpError::Sink => Failure::Cancelled,
        PumpError::Stalled => STALLED,
    })
}

impl Failure {
    pub(super) fn from_upstream(error: h2::Error) -> Self {
        if error.is_library() {
            return UPSTREAM_REFUSED;
        }
        if !error.is_remote() {
            return UPSTREAM_LOST;
        }
        match error.reason() {
            Some(Reason::CANCEL) if error.is_reset() => Self::CancelledUpstream,
            Some(Reason::REFUSED_STREAM) if error.is_reset() => Self::Unprocessed,
            Some(Reason::NO_ERROR) if error.is_go_away() => Self::Unprocessed,
            Some(Reason::INTERNAL_ERROR) if error.is_reset() => UPSTREAM_RESET,
            _ => UPSTREAM_LOST,
        }
    }
}
