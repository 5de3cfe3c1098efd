//! The client's end of a call.

use std::future::poll_fn;

use bytes::Bytes;
use h2::server::SendResponse;
use h2::{Reason, SendStream};
use http::header::CONTENT_TYPE;
use http::response::Parts;
use http::{HeaderMap, HeaderValue, Response};
use tonic::{Code, Status};

use super::call::Failure;
use super::{Answer, framing};

/// What HTTP/2 adds to each header when it measures a list of them.
const HEADER_OVERHEAD_BYTES: usize = 32;

/// Sends a client its response.
pub(super) struct Reply {
    respond: SendResponse<Bytes>,
    /// The response's body, which exists once the headers have gone.
    body: Option<SendStream<Bytes>>,
}

impl Reply {
    pub(super) fn new(respond: SendResponse<Bytes>) -> Self {
        Self { respond, body: None }
    }

    /// Runs `work` until the client cancels the call. Use this only before the headers have gone.
    pub(super) async fn unless_cancelled<T>(&mut self, work: impl Future<Output = T>) -> Result<T, Failure> {
        tokio::select! {
            biased;
            _ = poll_fn(|context| self.respond.poll_reset(context)) => Err(Failure::Cancelled),
            done = work => Ok(done),
        }
    }

    /// Whether any of the response has gone to the client.
    pub(super) fn has_begun(&self) -> bool {
        self.body.is_some()
    }

    /// Begins the response, and returns where its body goes.
    pub(super) fn send_headers(&mut self, head: Parts) -> Result<&mut SendStream<Bytes>, Failure> {
        let response = Response::from_parts(head, ());
        let body = self.respond.send_response(response, false).map_err(|_| Failure::Cancelled)?;
        Ok(self.body.insert(body))
    }

    /// Begins a response that does not come from upstream.
    pub(super) fn begin_own_response(&mut self) -> Result<&mut SendStream<Bytes>, Failure> {
        let (mut head, ()) = Response::new(()).into_parts();
        head.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
        self.send_headers(head)
    }

    /// Sends a response that has neither a body nor trailers.
    pub(super) fn send_only_headers(&mut self, head: Parts) -> Result<(), Failure> {
        let response = Response::from_parts(head, ());
        self.respond.send_response(response, true).map_err(|_| Failure::Cancelled)?;
        Ok(())
    }

    /// Sends an interceptor's answer as the whole response.
    pub(super) fn answer(&mut self, answer: Answer) -> Result<(), Failure> {
        if let Some(message) = answer.message {
            let framed = framing::frame(message.len(), |out| out.extend_from_slice(&message), &[]);
            self.begin_own_response()?.send_data(framed, false).map_err(|_| Failure::Cancelled)?;
        }
        self.end_with(answer.status);
        Ok(())
    }

    /// Ends the call with a status, whether or not the headers have gone.
    pub(super) fn end_with(&mut self, status: Status) {
        let (mut head, ()) = status.into_http::<()>().into_parts();
        // If sending fails, the client has gone, and there is nobody to tell.
        match &mut self.body {
            Some(body) => {
                head.headers.remove(CONTENT_TYPE);
                let _ = body.send_trailers(head.headers);
            }
            None => {
                let _ = self.send_only_headers(head);
            }
        }
    }

    pub(super) fn reset(&mut self, reason: Reason) {
        self.respond.send_reset(reason);
    }
}

/// Puts an error in the place of headers or trailers that are over the client's limit, and returns whether it did.
///
/// Temporal fails such a call with the same code. If they were sent, the client might close its whole connection.
pub(super) fn refuse_if_over(limit: usize, headers: &mut HeaderMap) -> bool {
    let sizes = headers.iter().map(|(name, value)| name.as_str().len() + value.len() + HEADER_OVERHEAD_BYTES);
    let bytes: usize = sizes.sum();
    if bytes <= limit {
        return false;
    }

    let code = Code::from_bytes(headers.get("grpc-status").map_or(&[][..], HeaderValue::as_bytes));
    let status = Status::internal(format!(
        "Temporal answered {code:?} with {bytes} bytes of metadata, and this client takes only {limit}"
    ));
    let (mut refusal, ()) = status.into_http::<()>().into_parts();
    if !headers.contains_key(CONTENT_TYPE) {
        refusal.headers.remove(CONTENT_TYPE);
    }
    *headers = refusal.headers;
    true
}
