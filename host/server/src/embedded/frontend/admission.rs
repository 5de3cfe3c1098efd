//! Puts the start of a standalone activity to the admission policy.

use evenkeel_fleet::admission::{Admitter, Caller, Ticket, Verdict};
use evenkeel_runtime::now;
use evenkeel_wire::workflow::StartRequest;
use prost::Message;
use tonic::{Request, Status};

use crate::net::tls::ClientCertificate;
use crate::temporal::admission::{at_this_time, details_of, refusal};
use crate::temporal::client_calls::ClientMethod;

/// Refuses a start, or gives it its tenant's priority. The ticket is to be settled once the start has ended.
pub(super) fn admit(
    admitter: &Admitter,
    request: &mut Request<StartRequest>,
) -> Result<Option<Ticket>, Status> {
    let Some(method) = ClientMethod::named("StartActivityExecution").filter(|_| !admitter.is_idle()) else {
        return Ok(None);
    };

    // The gateway's reader is used, so that a policy sees the same in both roles.
    let message = request.get_ref().encode_to_vec();
    let subject = request.extensions().get::<ClientCertificate>().and_then(|shown| shown.subject.as_deref());
    let details = details_of(request.metadata().as_ref(), subject, &[]);
    let Ok(Some(call)) = method.read(&message, details) else { return Ok(None) };

    let ticket = match admitter.ask(now(), &at_this_time(call.seen), call.request_id, Caller::Known) {
        Verdict::Pass => return Ok(None),
        Verdict::Refuse(refused) => return Err(refusal(refused)),
        Verdict::Admit(ticket) => ticket,
    };

    let terms = &ticket.terms;
    let priority = request.get_mut().priority.get_or_insert_default();
    priority.priority_key = terms.priority.map_or(priority.priority_key, |key| key as i32);
    priority.fairness_weight = terms.fairness_weight.unwrap_or(priority.fairness_weight);
    if let Some(key) = &terms.fairness_key {
        priority.fairness_key.clone_from(key);
    }
    Ok(Some(ticket))
}
