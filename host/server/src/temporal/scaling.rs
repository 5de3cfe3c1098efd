//! Finds and edits the scaling decision in a poll response, and leaves every other byte as it is.
//!
//! A decoder would drop the fields that it does not know, and these messages grow with each release.

use prost::encoding;

use crate::temporal::fields::{Field, Fields, Malformed, Value};

const TASK_TOKEN: u32 = 1;
/// Inside the decision.
const DELTA: u32 = 1;
/// A field's key and length, and a delta of ten bytes with its key.
pub(crate) const MAX_GROWTH_BYTES: usize = 24;

/// A poll response that carries a task.
pub(crate) struct TaskResponse<'a> {
    /// 0 if there is no decision.
    pub(crate) proposed: i32,
    message: &'a [u8],
    decision_field: u32,
}

impl<'a> TaskResponse<'a> {
    /// `None` for an empty response. As in any protobuf, the last value of a field counts.
    pub(crate) fn parse(message: &'a [u8], decision_field: u32) -> Result<Option<Self>, Malformed> {
        let (mut has_task, mut proposed) = (false, 0);
        for field in Fields(message) {
            match field? {
                Field { number: TASK_TOKEN, value, .. } => has_task = !value.bytes()?.is_empty(),
                Field { number, value, .. } if number == decision_field => {
                    for inner in Fields(value.bytes()?) {
                        if let Field { number: DELTA, value, .. } = inner? {
                            proposed = value.varint()? as i32;
                        }
                    }
                }
                _ => {}
            }
        }
        Ok(has_task.then_some(Self { proposed, message, decision_field }))
    }

    /// Appends the response with this suggestion, or with no decision at all.
    pub(crate) fn write_with(&self, suggestion: Option<i32>, out: &mut Vec<u8>) {
        let mut decision = Vec::new();
        for field in Fields(self.message).flatten() {
            match field.value {
                Value::Bytes(old) if field.number == self.decision_field => {
                    decision.extend(
                        Fields(old)
                            .flatten()
                            .filter(|inner| inner.number != DELTA)
                            .flat_map(|inner| inner.raw),
                    );
                }
                _ => out.extend_from_slice(field.raw),
            }
        }
        if let Some(delta) = suggestion {
            encoding::int32::encode(DELTA, &delta, &mut decision);
            encoding::bytes::encode(self.decision_field, &decision, out);
        }
    }
}

#[cfg(test)]
mod tests {
    use evenkeel_wire::workflow::ActivityTask;
    use prost::Message;

    use super::*;

    const FIELD: u32 = 18;

    fn edit(message: &[u8], suggestion: Option<i32>) -> Result<Option<(i32, Vec<u8>)>, Malformed> {
        Ok(TaskResponse::parse(message, FIELD)?.map(|response| {
            let mut edited = Vec::new();
            response.write_with(suggestion, &mut edited);
            (response.proposed, edited)
        }))
    }

    #[test]
    fn only_the_delta_changes() {
        // A token, a decision of +1 with an unknown field in it, and unknown fields of each wire type.
        let (token, unknown) = ("0a0174", "f80107 f9010102030405060708 fd0101020304 fa01026869");
        let bytes = |text: String| hex::decode(text.replace(' ', "")).unwrap();
        let message = bytes(format!("{token} 9201 04 0801 1005 {unknown}"));
        assert_eq!(edit(&message, None), Ok(Some((1, bytes(format!("{token} {unknown}"))))));
        assert_eq!(
            edit(&message, Some(3)),
            Ok(Some((1, bytes(format!("{token} {unknown} 9201 04 1005 0803")))))
        );
    }

    #[test]
    fn a_response_without_a_token_is_not_a_task() {
        for message in [&[][..], &[0x0a, 0], &[0x92, 0x01, 2, 8, 1]] {
            assert_eq!(edit(message, Some(1)), Ok(None));
        }
    }

    #[test]
    fn damaged_responses_are_read_as_prost_reads_them_or_not_at_all() {
        let decision = Some(evenkeel_wire::workflow::ScalingDecision { poll_request_delta_suggestion: -1 });
        let whole = ActivityTask {
            task_token: "token".into(),
            attempt: 2,
            poller_scaling_decision: decision,
            ..Default::default()
        };
        let mut edited_some = 0;
        for seed in 0..20_000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut message = whole.encode_to_vec().repeat(rng.usize(1..3));
            let at = rng.usize(..message.len());
            message[at] = rng.u8(..);
            message.truncate(message.len() - rng.usize(..2));
            let suggestion = rng.bool().then(|| rng.i32(1..9) * if rng.bool() { 1 } else { -1 });
            let (Ok(Some((proposed, edited))), Ok(before)) =
                (edit(&message, suggestion), ActivityTask::decode(&*message))
            else {
                continue;
            };
            let delta = |task: &ActivityTask| {
                task.poller_scaling_decision.map(|decision| decision.poll_request_delta_suggestion)
            };
            let after = ActivityTask::decode(&*edited).unwrap();
            assert_eq!((delta(&before).unwrap_or(0), delta(&after)), (proposed, suggestion), "seed {seed}");
            assert_eq!(
                ActivityTask { poller_scaling_decision: before.poller_scaling_decision, ..after },
                before,
                "seed {seed}"
            );
            assert!(edited.len() <= message.len() + MAX_GROWTH_BYTES, "seed {seed}");
            edited_some += 1;
        }
        assert!(edited_some > 1000);
    }
}
