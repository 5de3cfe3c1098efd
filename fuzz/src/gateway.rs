//! The gateway's framing, and its edits of a poll response and of a start, against prost's decoder.

#[path = "../../host/server/src/proxy/framing.rs"]
mod framing;

use ::http::HeaderMap;
use bytes::Bytes;
use evenkeel_policy::admission::{Admitted, Details};
use evenkeel_wire::workflow::{ActivityTask, StartRequest};
use prost::Message;

use crate::temporal::ACTIVITY;
use crate::temporal::client_calls::{self, CLIENT_METHODS};
use crate::temporal::fields::Fields;
use crate::temporal::scaling::{MAX_GROWTH_BYTES, TaskResponse};
use framing::Unframed;

const DECISION_FIELD: u32 = 18;
const INFLATE_LIMIT: usize = 1 << 16;

/// The first byte is the new suggestion. The rest is tried as a framed body, and as a bare message.
pub fn check(input: &[u8]) {
    let Some((&delta, body)) = input.split_first() else { return };
    let suggestion = (delta != 0).then_some(i32::from(delta as i8));
    let headers = HeaderMap::from_iter([("grpc-encoding".parse().unwrap(), "gzip".parse().unwrap())]);

    if let Ok(Unframed { message, rest }) =
        framing::unframe(&Bytes::copy_from_slice(body), &headers, INFLATE_LIMIT)
    {
        assert!(message.len() <= INFLATE_LIMIT.max(body.len()));
        assert!(body.ends_with(&rest));
        check_edit(&message, suggestion);
    }
    check_edit(body, suggestion);
    check_start(body, delta);
}

/// `choice` picks the method, and which parts of the priority are set.
fn check_start(message: &[u8], choice: u8) {
    let method = &CLIENT_METHODS[usize::from(choice >> 3) % CLIENT_METHODS.len()];
    let Ok(Some(before)) = method.read(message, Details::default()) else { return };
    let terms = Admitted {
        priority: (choice & 1 != 0).then_some(2),
        fairness_key: (choice & 2 != 0).then(|| "k".repeat(64)),
        fairness_weight: (choice & 4 != 0).then_some(3.0),
        ..Admitted::default()
    };
    if !method.needs_edit(message, &before.seen.priority(), &terms) {
        return;
    }

    let mut edited = Vec::new();
    method.write_with(message, &terms, &mut edited);
    assert!(edited.len() <= message.len() + client_calls::MAX_GROWTH_BYTES);
    let after = method.read(&edited, Details::default()).unwrap().unwrap();
    assert!(!method.needs_edit(&edited, &after.seen.priority(), &terms));
    assert_eq!((after.seen.id(), after.seen.queue()), (before.seen.id(), before.seen.queue()));
    assert_eq!(after.request_id, before.request_id);

    if method.name == "StartActivityExecution"
        && let Ok(request) = StartRequest::decode(message)
    {
        let without_priority = |request| StartRequest { priority: None, ..request }.encode_to_vec();
        assert_eq!(without_priority(StartRequest::decode(&edited[..]).unwrap()), without_priority(request));
    }
}

fn check_edit(message: &[u8], suggestion: Option<i32>) {
    let Ok(Some(response)) = TaskResponse::parse(message, &ACTIVITY) else { return };
    let framed = framing::frame(message.len(), |out| response.write_with(suggestion, out), b"rest");
    let Unframed { message: edited, rest } =
        framing::unframe(&framed, &HeaderMap::new(), usize::MAX).unwrap();
    assert!(rest == "rest");
    assert!(edited.len() <= message.len() + MAX_GROWTH_BYTES);
    assert_eq!(other_fields(&edited), other_fields(message));

    if let Ok(before) = ActivityTask::decode(message) {
        let delta = |task: &ActivityTask| {
            task.poller_scaling_decision.map(|decision| decision.poll_request_delta_suggestion)
        };
        assert!(!before.task_token.is_empty());
        assert_eq!(delta(&before).unwrap_or(0), response.proposed);
        assert_eq!(delta(&ActivityTask::decode(edited).unwrap()), suggestion);
    }
}

fn other_fields(message: &[u8]) -> Vec<&[u8]> {
    Fields(message)
        .map(Result::unwrap)
        .filter(|field| field.number != DECISION_FIELD)
        .map(|field| field.raw)
        .collect()
}
