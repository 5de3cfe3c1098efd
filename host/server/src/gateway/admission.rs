//! Puts a client's call to the admission policy, and refuses it or gives it its tenant's priority.

use std::sync::Arc;

use evenkeel_fleet::Fleets;
use evenkeel_fleet::admission::{self, Reception, Ticket};
use evenkeel_runtime::now;
use http::HeaderName;
use parking_lot::Mutex;
use tonic::Code;

use super::RequestNotes;
use super::metrics::UnreadCounts;
use super::trust::TrustedCallers;
use crate::net::credential::Caller;
use crate::proxy::{Answer, Ending, Interceptor, Request, Unread, Verdict, Wants};
use crate::temporal::admission::{at_this_time, details_of, reception_of, refusal};
use crate::temporal::client_calls::{ClientMethod, MAX_GROWTH_BYTES};
use crate::temporal::methods::workflow_method;

/// Temporal's limit. A request that an edit could take past it goes on unedited.
const MAX_REQUEST_BYTES: usize = 4 << 20;

pub(super) struct Admission {
    fleets: Arc<Fleets>,
    credential_headers: Vec<HeaderName>,
    /// These are not the workers that the gateway trusts, as a credential that may poll may not be allowed to start.
    clients: Mutex<TrustedCallers>,
    unread: Arc<UnreadCounts>,
}

pub(super) struct AdmissionCall {
    method: Option<&'static ClientMethod>,
    /// This is boxed, so that polls do not carry its room.
    admitted: Option<Box<AdmittedCall>>,
}

struct AdmittedCall {
    ticket: Ticket,
    caller: Caller,
}

impl Admission {
    pub(super) fn new(
        fleets: Arc<Fleets>,
        credential_headers: Vec<HeaderName>,
        unread: Arc<UnreadCounts>,
    ) -> Self {
        Self { fleets, credential_headers, clients: Mutex::new(TrustedCallers::new()), unread }
    }

    fn decide(
        &self,
        call: &mut AdmissionCall,
        method: &ClientMethod,
        request: &mut Request<'_>,
    ) -> Result<Verdict, Unread> {
        let original = request.message.read()?;
        let headers = &*request.message.headers;
        let details = details_of(headers, request.subject, &self.credential_headers);
        let Some(read) = method.read(&original.message, details)? else { return Ok(Verdict::Forward) };
        let seen = at_this_time(read.seen);

        let now = now();
        let caller = Caller::new(request.certificate, headers, &self.credential_headers, &seen.namespace);
        let is_known = self.clients.lock().is_trusted(now, caller);
        let standing = if is_known { admission::Caller::Known } else { admission::Caller::Unknown(caller.0) };
        let ticket = match self.fleets.admitter().ask(now, &seen, read.request_id, standing) {
            admission::Verdict::Pass => return Ok(Verdict::Forward),
            admission::Verdict::Refuse(refused) => {
                *request.decision = Some("refused");
                return Ok(Verdict::Answer(Answer { message: None, status: refusal(refused) }));
            }
            admission::Verdict::Admit(ticket) => ticket,
        };

        *request.decision = Some("admitted");
        let terms = &call.admitted.insert(Box::new(AdmittedCall { ticket, caller })).ticket.terms;
        if method.needs_edit(&original.message, &seen.priority(), terms) {
            let bytes = original.message.len() + MAX_GROWTH_BYTES;
            let room = request
                .message
                .reserve(bytes)
                .filter(|_| bytes <= MAX_REQUEST_BYTES)
                .ok_or(Unread::TooLarge)?;
            request.message.replace(&original, room, |out| method.write_with(&original.message, terms, out));
        }
        Ok(Verdict::Forward)
    }
}

impl Interceptor for Admission {
    type Notes = RequestNotes;
    type State = AdmissionCall;

    fn start(&self, path: &str) -> AdmissionCall {
        let method = workflow_method(path).and_then(ClientMethod::named);
        AdmissionCall { method: method.filter(|_| !self.fleets.admitter().is_idle()), admitted: None }
    }

    fn wants(&self, call: &AdmissionCall) -> Wants {
        Wants { large_request: call.method.is_some(), ending: call.admitted.is_some(), ..Wants::NOTHING }
    }

    async fn on_request(
        &self,
        call: &mut AdmissionCall,
        request: &mut Request<'_>,
        _: &mut RequestNotes,
    ) -> Verdict {
        let Some(method) = call.method else { return Verdict::Forward };
        self.decide(call, method, request).unwrap_or_else(|reason| {
            self.unread.counter(reason).increment();
            Verdict::Forward
        })
    }

    fn on_end(&self, call: &mut AdmissionCall, ending: Ending<'_>) {
        let Some(admitted) = call.admitted.take() else { return };
        let now = now();
        let code = ending.upstream_code();
        let reception = reception_of(code);
        if reception == Reception::Accepted {
            self.clients.lock().grant(now, admitted.caller);
        } else if matches!(code, Some(Code::Unauthenticated | Code::PermissionDenied)) {
            self.clients.lock().revoke(admitted.caller);
        }
        self.fleets.admitter().settle(now, admitted.ticket, reception);
    }
}
