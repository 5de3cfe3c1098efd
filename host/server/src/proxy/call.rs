//! One call, from the worker to upstream and back.

use std::future::{pending, poll_fn};
use std::time::Duration;

use bytes::Bytes;
use h2::server::SendResponse;
use h2::{Reason, RecvStream, SendStream};
use http::{HeaderMap, Request, Response};
use tonic::Status;

use super::connection::Client;
use super::message::{MAX_REQUEST_BYTES, MAX_RESPONSE_BYTES};
use super::pump::{Body, Broken};
use crate::gateway::observe::{Method, Observed};

/// A request that takes longer to arrive goes on unread, so that it is upstream's to time out.
const REQUEST_PATIENCE: Duration = Duration::from_secs(2);

/// The worker's end of a call.
struct Reply {
    respond: SendResponse<Bytes>,
    /// Once the headers have gone.
    body: Option<SendStream<Bytes>>,
}

/// Why a call ended without upstream's answer.
enum Failure {
    /// The worker has cancelled it or gone.
    Cancelled,
    /// Upstream has, as it does at the deadline.
    CancelledUpstream,
    /// It crossed upstream's GOAWAY. Told so, a gRPC client repeats it by itself.
    Unprocessed,
    Denied,
    /// Never RESOURCE_EXHAUSTED, which would halve the worker's pool.
    Unavailable(&'static str),
}

const UPSTREAM_LOST: Failure = Failure::Unavailable("the gateway lost its connection to Temporal");
const STALLED: Failure =
    Failure::Unavailable("the gateway holds too much for this connection, as its peer is not reading");

pub(crate) async fn relay(client: &Client, request: Request<RecvStream>, respond: SendResponse<Bytes>) {
    let counters = &client.gateway.counters;
    let mut reply = Reply { respond, body: None };
    counters.calls.increment();
    let failure = match client.end_calls.run_until_cancelled(forward(client, request, &mut reply)).await {
        Some(Ok(()) | Err(Failure::Cancelled)) => return,
        Some(Err(failure)) => failure,
        None => Failure::Unavailable("the gateway is shutting down"),
    };
    match failure {
        Failure::Unavailable(message) => {
            counters.unavailable.increment();
            reply.end_with(Status::unavailable(message));
        }
        Failure::Denied => {
            counters.denied.increment();
            reply.end_with(Status::permission_denied(
                "this call would run with the gateway's certificate; call Temporal directly, or set `gateway.allow_admin`",
            ));
        }
        Failure::Unprocessed => reply.respond.send_reset(Reason::REFUSED_STREAM),
        Failure::Cancelled | Failure::CancelledUpstream => reply.respond.send_reset(Reason::CANCEL),
    }
}

/// Returning drops upstream's end of the stream, which cancels the call there if it is still open.
async fn forward(client: &Client, request: Request<RecvStream>, reply: &mut Reply) -> Result<(), Failure> {
    let gateway = &*client.gateway;
    let (head, body) = request.into_parts();
    if gateway.config.has_identity() && !gateway.config.allow_admin && is_privileged(head.uri.path()) {
        return Err(Failure::Denied);
    }
    let mut request = Body::new(body, &client.budget);
    let mut observed = None;
    if let Some(method) = Method::of(head.uri.path()) {
        request.gather(MAX_REQUEST_BYTES, REQUEST_PATIENCE).await.map_err(|_| Failure::Cancelled)?;
        observed = Observed::begin(client, method, &head.headers, &request);
    }

    let has_body = !request.is_empty();
    let opened =
        reply.unless_cancelled(gateway.upstreams.open(Request::from_parts(head, ()), has_body)).await?;
    let (_lease, response, mut upstream) =
        opened.ok_or(Failure::Unavailable("the gateway cannot reach Temporal"))?.map_err(upstream_failure)?;

    let send_request = async {
        match if has_body { request.pump(&mut upstream, |_| ()).await } else { Ok(()) } {
            Err(Broken::Source(_)) => Failure::Cancelled,
            Err(Broken::Stalled) => STALLED,
            // Upstream may answer, or fail, before it has read everything. The response tells which.
            Ok(()) | Err(Broken::Sink) => pending().await,
        }
    };
    let return_response = async {
        let (mut head, body) =
            reply.unless_cancelled(response).await?.map_err(upstream_failure)?.into_parts();
        let mut response = Body::new(body, &client.budget);
        if let Some(observed) = observed.as_mut().filter(|observed| observed.awaits_task()) {
            reply
                .unless_cancelled(response.gather(MAX_RESPONSE_BYTES, Duration::MAX))
                .await?
                .map_err(upstream_failure)?;
            observed.handle_response(&mut head.headers, &mut response);
        }
        let mut finish =
            |status: &HeaderMap| observed.take().into_iter().for_each(|observed| observed.finish(status));
        if response.is_empty() {
            finish(&head.headers);
        }
        let is_empty = response.is_empty();
        let sink = reply
            .respond
            .send_response(Response::from_parts(head, ()), is_empty)
            .map_err(|_| Failure::Cancelled)?;
        match if is_empty { Ok(()) } else { response.pump(reply.body.insert(sink), finish).await } {
            Ok(()) => Ok(()),
            Err(Broken::Source(error)) => Err(upstream_failure(error)),
            Err(Broken::Sink) => Err(Failure::Cancelled),
            Err(Broken::Stalled) => Err(STALLED),
        }
    };
    tokio::select! {
        biased;
        failure = send_request => Err(failure),
        result = return_response => result,
    }
}

fn upstream_failure(error: h2::Error) -> Failure {
    match error.reason().filter(|_| error.is_remote()) {
        Some(Reason::CANCEL) if error.is_reset() => Failure::CancelledUpstream,
        Some(Reason::REFUSED_STREAM) if error.is_reset() => Failure::Unprocessed,
        Some(Reason::NO_ERROR) if error.is_go_away() => Failure::Unprocessed,
        _ => UPSTREAM_LOST,
    }
}

/// Matches loosely, as servers differ in the spellings of a path that they accept.
fn is_privileged(path: &str) -> bool {
    let path = path.to_ascii_lowercase();
    ["temporal.server.", "adminservice", "operatorservice", "cloudservice", "%"]
        .iter()
        .any(|part| path.contains(part))
}

impl Reply {
    /// For use before the headers have gone.
    async fn unless_cancelled<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Failure> {
        tokio::select! {
            biased;
            _ = poll_fn(|context| self.respond.poll_reset(context)) => Err(Failure::Cancelled),
            done = work => Ok(done),
        }
    }

    fn end_with(mut self, status: Status) {
        let mut response = status.into_http::<()>();
        // If this fails, the worker has gone.
        let _ = match &mut self.body {
            Some(body) => {
                response.headers_mut().remove(http::header::CONTENT_TYPE);
                body.send_trailers(std::mem::take(response.headers_mut()))
            }
            None => self.respond.send_response(response, true).map(drop),
        };
    }
}
