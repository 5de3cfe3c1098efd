//! Takes an interceptor through the steps of one call.

use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use futures_util::future::poll_immediate;
use http::HeaderMap;
use tokio::time::Instant;

use super::call::Failure;
use super::pump::Body;
use super::reply::Reply;
use super::{Answer, Ending, Interceptor, Parties, Request, Verdict};
use crate::net::grpc_timeout;
use crate::net::tls::ClientCertificate;

/// The largest response that is read, before or after inflating. Temporal takes requests of half this size.
const MAX_RESPONSE_BYTES: usize = 8 << 20;
/// The largest request that is read. It is smaller, as a request may come from anybody.
const MAX_REQUEST_BYTES: usize = 256 << 10;
/// This is Temporal's own limit, with gRPC's prefix.
const MAX_LARGE_REQUEST_BYTES: usize = (4 << 20) + 5;
/// A request that takes longer to arrive goes on unread, so that it is upstream's to time out.
const REQUEST_PATIENCE: Duration = Duration::from_secs(2);

/// An interceptor's part in one call. Dropping it ends the call as reset, unless it has ended already.
pub(super) struct Interception<'a, I: Interceptor> {
    interceptor: &'a I,
    state: I::State,
    parties: Parties,
    has_ended: bool,
}

impl<'a, I: Interceptor> Interception<'a, I> {
    pub(super) fn start(interceptor: &'a I, path: &str, client: SocketAddr) -> Self {
        let parties = Parties { client, upstream: None, held: Duration::ZERO, decision: None };
        Self { interceptor, state: interceptor.start(path), parties, has_ended: false }
    }

    pub(super) fn sent_to(&mut self, upstream: SocketAddr) {
        self.parties.upstream = Some(upstream);
    }

    /// Returns once the request may go upstream, or has an answer.
    pub(super) async fn request(
        &mut self,
        certificate: &ClientCertificate,
        headers: &mut HeaderMap,
        body: &mut Body<'_>,
        reply: &mut Reply,
    ) -> Result<Verdict, Failure> {
        let wants = self.interceptor.wants(&self.state);
        if !wants.any_of_request() {
            return Ok(Verdict::Forward);
        }

        let verdict = {
            let mut verdict = pin!(async {
                let limit = if wants.large_request { MAX_LARGE_REQUEST_BYTES } else { MAX_REQUEST_BYTES };
                let wants_message = wants.request || wants.large_request;
                if wants_message || wants.request_start {
                    // With no room for a message, gathering stops at the piece that tells the message's length.
                    let room = if wants_message { limit } else { 0 };
                    body.gather(room, REQUEST_PATIENCE).await.map_err(|_| Failure::Cancelled)?;
                }
                let mut notes = I::Notes::default();
                let mut request = Request {
                    certificate: &certificate.der,
                    subject: certificate.subject.as_deref(),
                    message: body.message(headers, limit),
                    decision: &mut self.parties.decision,
                };
                Ok::<_, Failure>(self.interceptor.on_request(&mut self.state, &mut request, &mut notes).await)
            });
            // Most calls arrive whole and are not held. They need no clock, and their headers stay as they are.
            if let Some(verdict) = poll_immediate(&mut verdict).await {
                return verdict;
            }
            let held_since = Instant::now();
            let verdict = reply.unless_cancelled(verdict).await;
            self.parties.held = held_since.elapsed();
            verdict??
        };
        // With its whole deadline, upstream could act on a call that the client has given up on.
        grpc_timeout::shorten(headers, self.parties.held);
        Ok(verdict)
    }

    /// Returns once the response may go to the client.
    pub(super) async fn response(
        &mut self,
        headers: &mut HeaderMap,
        body: &mut Body<'_>,
        reply: &mut Reply,
    ) -> Result<(), Failure> {
        if self.interceptor.wants(&self.state).response {
            let gathered = reply.unless_cancelled(body.gather(MAX_RESPONSE_BYTES, Duration::MAX)).await?;
            gathered.map_err(Failure::from_upstream)?;
            self.interceptor.on_response(&mut self.state, &mut body.message(headers, MAX_RESPONSE_BYTES));
        }
        Ok(())
    }

    /// Returns the interceptor's answer to a call that has outlasted a drain, if it has one.
    pub(super) fn drain_answer(&self) -> Option<Answer> {
        self.interceptor.on_drain_timeout(&self.state)
    }

    /// Tells the interceptor how the call ended. Only the first ending counts.
    pub(super) fn end(&mut self, ending: Ending<'_>) {
        if self.has_ended {
            return;
        }
        self.has_ended = true;
        if self.interceptor.wants(&self.state).ending {
            self.interceptor.on_parties(&mut self.state, self.parties);
            self.interceptor.on_end(&mut self.state, ending);
        }
    }
}

impl<I: Interceptor> Drop for Interception<'_, I> {
    fn drop(&mut self) {
        self.end(Ending::Reset);
    }
}
