//! The gateway's framing, and its edit of a poll response, against prost's decoder.

#[path = "../../host/server/src/proxy/framing.rs"]
mod framing;

use ::http::HeaderMap;
use bytes::Bytes;
use evenkeel_wire::workflow::ActivityTask;
use prost::Message;

use crate::temporal::ACTIVITY;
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
