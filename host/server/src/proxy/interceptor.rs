//! The seam between the proxy and whatever reads, holds, edits or answers its calls.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use evenkeel_metrics::Sink;
use http::HeaderMap;
use tonic::{Code, Status};

use super::chain::Chain;
use super::message::Message;

/// One concern that has a part in calls.
///
/// A call has three steps: its request, its response and its ending. Before each, the proxy asks what the
/// interceptor [wants](Interceptor::wants), and it skips a step that is not wanted. A message that nobody wants
/// streams through unread.
///
/// The methods run in the task of the client's connection, so none may block.
pub(crate) trait Interceptor: Send + Sync + Sized + 'static {
    /// What the interceptors of a chain tell later ones about a request. It is dropped before the request goes
    /// upstream, so a long call does not keep it.
    type Notes: Default + Send + 'static;
    /// What this interceptor keeps for the length of one call.
    type State: Send + 'static;

    /// Begins a call to the method at `path`. Every call comes here, so this must be cheap.
    fn start(&self, path: &str) -> Self::State;

    /// Says which steps of a call this interceptor takes part in. The answer may change with the state.
    fn wants(&self, state: &Self::State) -> Wants;

    /// Sees a request before upstream does, and may edit it or answer the call.
    ///
    /// The call is held for as long as the future is pending, and that time is taken off its deadline. The future is
    /// dropped if the client cancels the call, or a drain runs out of time.
    fn on_request(
        &self,
        _state: &mut Self::State,
        _request: &mut Request<'_>,
        _notes: &mut Self::Notes,
    ) -> impl Future<Output = Verdict> + Send {
        async { Verdict::Forward }
    }

    /// Sees upstream's response before the client does, and may edit it.
    fn on_response(&self, _state: &mut Self::State, _response: &mut Message<'_>) {}

    /// May answer a call that is still open when a drain runs out of time, and whose response has not begun. With no
    /// answer, it ends as UNAVAILABLE. This is asked whatever the interceptor wants.
    fn on_drain_timeout(&self, _state: &Self::State) -> Option<Answer> {
        None
    }

    /// Learns that the port has closed, and that clients have been told to go elsewhere.
    fn on_port_closed(&self) {}

    /// Learns whom the call was between, just before [`Interceptor::on_end`].
    fn on_parties(&self, _state: &mut Self::State, _parties: Parties) {}

    /// Learns how the call ended, before the client does. This happens exactly once, whatever ended the call, and
    /// even if its request never reached this interceptor.
    fn on_end(&self, _state: &mut Self::State, _ending: Ending<'_>) {}

    /// Writes this interceptor's own metrics.
    fn report(&self, _sink: &mut dyn Sink) {}

    /// Puts `next` between this interceptor and upstream. It sees a request after this one, and a response and an
    /// ending before it.
    fn then<Next: Interceptor<Notes = Self::Notes>>(self, next: Next) -> Chain<Self, Next> {
        Chain { outer: self, inner: next }
    }
}

/// The parts of a call that an interceptor wants to see.
#[derive(Clone, Copy)]
pub(crate) struct Wants {
    /// It wants [`Interceptor::on_request`], and needs only the headers there.
    pub(crate) request_headers: bool,
    /// It wants [`Interceptor::on_request`], once the request's body has begun.
    pub(crate) request_start: bool,
    /// It wants [`Interceptor::on_request`], once the request's first message has arrived.
    pub(crate) request: bool,
    /// It wants the same, even if the message is as large as Temporal allows.
    pub(crate) large_request: bool,
    /// It wants [`Interceptor::on_response`], once the response's first message has arrived.
    pub(crate) response: bool,
    /// It wants [`Interceptor::on_end`].
    pub(crate) ending: bool,
}

impl Wants {
    pub(crate) const NOTHING: Self = Self {
        request_headers: false,
        request_start: false,
        request: false,
        large_request: false,
        response: false,
        ending: false,
    };

    pub(super) fn union(self, other: Self) -> Self {
        Self {
            request_headers: self.request_headers || other.request_headers,
            request_start: self.request_start || other.request_start,
            request: self.request || other.request,
            large_request: self.large_request || other.large_request,
            response: self.response || other.response,
            ending: self.ending || other.ending,
        }
    }

    pub(super) fn any_of_request(self) -> bool {
        self.request_headers || self.request_start || self.request || self.large_request
    }
}

/// A request that has not yet gone upstream.
pub(crate) struct Request<'a> {
    /// The client's certificate in DER, which is empty if it has none.
    pub(crate) certificate: &'a [u8],
    /// The first name of that certificate.
    pub(crate) subject: Option<&'a str>,
    pub(crate) message: Message<'a>,
    /// One word for what a policy has made of the request, which its trace shows.
    pub(crate) decision: &'a mut Option<&'static str>,
}

/// What becomes of a request.
pub(crate) enum Verdict {
    /// The request goes on to the next interceptor, or to upstream.
    Forward,
    /// The call ends with this answer. Neither later interceptors nor upstream see its request.
    Answer(Answer),
}

/// What an interceptor says in upstream's place.
pub(crate) struct Answer {
    /// The encoded response, which a status of OK needs. It is charged to no budget, so it must be small.
    pub(crate) message: Option<Bytes>,
    pub(crate) status: Status,
}

/// The two ends of a call, and what happened to its request between them.
#[derive(Clone, Copy)]
pub(crate) struct Parties {
    pub(crate) client: SocketAddr,
    /// The address that the call was sent to, if it got so far.
    pub(crate) upstream: Option<SocketAddr>,
    pub(crate) held: Duration,
    pub(crate) decision: Option<&'static str>,
}

/// How a call ended.
#[derive(Clone, Copy)]
pub(crate) enum Ending<'a> {
    /// Upstream finished the call, with these trailers.
    Upstream(&'a HeaderMap),
    /// An interceptor answered the call, with this code.
    Answered(Code),
    /// The proxy could not carry the call through, and ended it as UNAVAILABLE.
    Unavailable,
    /// The call was reset by either side, or its client's connection ended.
    Reset,
}

impl Ending<'_> {
    /// The code that upstream gave, if it gave one.
    pub(crate) fn upstream_code(self) -> Option<Code> {
        let Self::Upstream(trailers) = self else { return None };
        let status = trailers.get("grpc-status")?;
        Some(Code::from_bytes(status.as_bytes()))
    }
}
