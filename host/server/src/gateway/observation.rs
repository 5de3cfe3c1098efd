//! Tells [`Traffic`] of every call.

use std::sync::Arc;

use tonic::Code;

use super::RequestNotes;
use crate::proxy::{Ending, Interceptor, Parties, Request, Verdict, Wants};
use crate::traffic::{Call, Traffic};

/// About what the reader of a compressed request holds.
pub(super) const READER_BYTES: usize = 48 << 10;

/// Follows each call to its ending. It holds a request only until its first bytes have come.
pub(super) struct Observation {
    traffic: Arc<Traffic>,
}

impl Observation {
    pub(super) fn new(traffic: Arc<Traffic>) -> Self {
        Self { traffic }
    }
}

impl Interceptor for Observation {
    type Notes = RequestNotes;
    type State = Option<Call>;

    fn start(&self, path: &str) -> Option<Call> {
        self.traffic.start(path)
    }

    fn wants(&self, call: &Option<Call>) -> Wants {
        let Some(call) = call else { return Wants::NOTHING };
        Wants { request_headers: true, request_start: call.needs_request(), ending: true, ..Wants::NOTHING }
    }

    async fn on_request(
        &self,
        call: &mut Option<Call>,
        request: &mut Request<'_>,
        notes: &mut RequestNotes,
    ) -> Verdict {
        let Some(call) = call else { return Verdict::Forward };
        let message = &mut request.message;

        if let Some(decoded) = &notes.request {
            call.take_decoded(message.headers, &decoded.namespace);
        } else if let Some(reader) = call.read_start(&self.traffic, message.headers, message.bytes_so_far())
            && let Some(room) = message.reserve(READER_BYTES)
        {
            let rest = call.keep_reading(&self.traffic, reader);
            message.watch_rest(room, move |bytes| rest.read(bytes));
        }
        Verdict::Forward
    }

    fn on_parties(&self, call: &mut Option<Call>, parties: Parties) {
        if let Some(call) = call {
            call.peer = Some(parties.client);
            call.upstream = parties.upstream;
            if let Some(trace) = &mut call.trace {
                trace.held = parties.held;
                trace.decision = parties.decision;
            }
        }
    }

    fn on_end(&self, call: &mut Option<Call>, ending: Ending<'_>) {
        let Some(call) = call else { return };
        let code = match ending {
            Ending::Upstream(_) => Some(ending.upstream_code().unwrap_or(Code::Unknown)),
            Ending::Answered(code) => Some(code),
            Ending::Unavailable => Some(Code::Unavailable),
            Ending::Reset => None,
        };
        self.traffic.end(call, code);
    }
}
