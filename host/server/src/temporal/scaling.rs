//! Finds and edits the scaling decision in a poll response, and leaves every other byte as it is. The same
//! pass finds how long the task waited.
//!
//! A decoder would drop the fields that it does not know, and these messages grow with each release.

use std::time::{Duration, SystemTime};

use prost::{Message, encoding};
use prost_types::Timestamp;

use crate::temporal::fields::{Fields, Malformed, Value};

/// The number of the task token's field, which is the same in every poll response.
const TASK_TOKEN: u32 = 1;
/// The number of the delta's field inside the decision.
const DELTA: u32 = 1;
/// The most that an edit adds: a field's key and length, and a delta of ten bytes with its key.
pub(crate) const MAX_GROWTH_BYTES: usize = 24;

/// The numbers of the fields in one kind of poll response.
pub(crate) struct TaskLayout {
    decision: u32,
    scheduled_time: Option<u32>,
    started_time: Option<u32>,
    /// The path to the task's fairness key.
    pub(crate) fairness_key: &'static [u32],
}

impl TaskLayout {
    /// A workflow's key is in its first event, which a task on a sticky queue does not have.
    pub(super) const WORKFLOW: Self = Self {
        decision: 16,
        scheduled_time: Some(12),
        started_time: Some(13),
        fairness_key: &[8, 1, 6, 35, 2],
    };
    /// Field 11 is when this attempt became due. Field 10 is the first attempt's, and would count back-offs.
    pub(super) const ACTIVITY: Self =
        Self { decision: 18, scheduled_time: Some(11), started_time: Some(12), fairness_key: &[19, 2] };
    /// A Nexus task has no time of starting, and the gateway's clock is not the cluster's.
    pub(super) const NEXUS: Self =
        Self { decision: 3, scheduled_time: None, started_time: None, fairness_key: &[] };
}

/// A poll response that carries a task.
pub(crate) struct TaskResponse<'a> {
    /// The server's own suggestion, which is 0 if there is no decision.
    pub(crate) proposed: i32,
    /// The time from this attempt being scheduled to its start, if the response has both.
    pub(crate) wait: Option<Duration>,
    message: &'a [u8],
    decision_field: u32,
}

impl<'a> TaskResponse<'a> {
    /// Returns `None` for an empty response. As in any protobuf, the last value of a field counts.
    pub(crate) fn parse(message: &'a [u8], layout: &TaskLayout) -> Result<Option<Self>, Malformed> {
        let mut has_task = false;
        let mut proposed = 0;
        let mut scheduled = None;
        let mut started = None;
        for field in Fields(message) {
            let field = field?;
            if field.number == TASK_TOKEN {
                has_task = !field.value.bytes()?.is_empty();
            } else if field.number == layout.decision {
                proposed = last_delta(field.value.bytes()?)?.unwrap_or(proposed);
            } else if Some(field.number) == layout.scheduled_time {
                scheduled = time_in(field.value);
            } else if Some(field.number) == layout.started_time {
                started = time_in(field.value);
            }
        }

        // The two times can come from different machines, so a short wait can look negative.
        let wait = scheduled
            .zip(started)
            .map(|(scheduled, started)| started.duration_since(scheduled).unwrap_or_default());
        Ok(has_task.then_some(Self { proposed, wait, message, decision_field: layout.decision }))
    }

    /// Appends the response with this suggestion, or with no decision at all.
    pub(crate) fn write_with(&self, suggestion: Option<i32>, out: &mut Vec<u8>) {
        let mut decision = Vec::new();
        for field in Fields(self.message).flatten() {
            match field.value {
                Value::Bytes(old) if field.number == self.decision_field => {
                    let kept = Fields(old).flatten().filter(|inner| inner.number != DELTA);
                    decision.extend(kept.flat_map(|inner| inner.raw));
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

/// Returns `None` for a time that cannot be read or was never set. Neither is a reason not to steer the task.
fn time_in(value: Value<'_>) -> Option<SystemTime> {
    let timestamp = Timestamp::decode(value.bytes().ok()?).ok()?;
    SystemTime::try_from(timestamp).ok().filter(|&time| time > SystemTime::UNIX_EPOCH)
}

fn last_delta(decision: &[u8]) -> Result<Option<i32>, Malformed> {
    let mut delta = None;
    for field in Fields(decision) {
        let field = field?;
        if field.number == DELTA {
            delta = Some(field.value.varint()? as i32);
        }
    }
    Ok(delta)
}

#[cfg(test)]
mod tests {
    use evenkeel_wire::workflow::ActivityTask;

    use super::*;

    #[derive(Debug, PartialEq)]
    struct Edit {
        proposed: i32,
        edited: Vec<u8>,
    }

    fn edit(message: &[u8], suggestion: Option<i32>) -> Result<Option<Edit>, Malformed> {
        let Some(response) = TaskResponse::parse(message, &TaskLayout::ACTIVITY)? else { return Ok(None) };
        let mut edited = Vec::new();
        response.write_with(suggestion, &mut edited);
        Ok(Some(Edit { proposed: response.proposed, edited }))
    }

    #[test]
    fn only_the_delta_changes() {
        // The message has a token, a decision of +1 with an unknown field in it, and unknown fields of each wire type.
        let token = "0a0174";
        let unknown = "f80107 f9010102030405060708 fd0101020304 fa01026869";
        let bytes = |text: String| hex::decode(text.replace(' ', "")).unwrap();
        let message = bytes(format!("{token} 9201 04 0801 1005 {unknown}"));
        assert_eq!(
            edit(&message, None),
            Ok(Some(Edit { proposed: 1, edited: bytes(format!("{token} {unknown}")) }))
        );
        assert_eq!(
            edit(&message, Some(3)),
            Ok(Some(Edit { proposed: 1, edited: bytes(format!("{token} {unknown} 9201 04 1005 0803")) }))
        );
    }

    #[test]
    fn a_response_without_a_token_is_not_a_task() {
        for message in [&[][..], &[0x0a, 0], &[0x92, 0x01, 2, 8, 1]] {
            assert_eq!(edit(message, Some(1)), Ok(None));
        }
    }

    #[test]
    fn a_wait_runs_from_this_attempt_being_scheduled_to_its_start() {
        let wait = |scheduled: Option<i64>, started: Option<i64>| {
            let time = |seconds| Timestamp { seconds, nanos: 0 };
            let task = ActivityTask {
                task_token: "token".into(),
                scheduled_time: Some(time(1)),
                current_attempt_scheduled_time: scheduled.map(time),
                started_time: started.map(time),
                ..Default::default()
            };
            let message = task.encode_to_vec();
            let response = TaskResponse::parse(&message, &TaskLayout::ACTIVITY).unwrap().unwrap();
            response.wait.map(|wait| wait.as_secs())
        };
        assert_eq!(wait(Some(100), Some(103)), Some(3));
        assert_eq!(wait(Some(100), Some(99)), Some(0), "clocks that differ");

        // Go's zero time is in the year 1.
        for unset in [None, Some(0), Some(-62_135_596_800), Some(i64::MIN)] {
            assert_eq!([wait(unset, Some(100)), wait(Some(100), unset)], [None, None], "{unset:?}");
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
        let mut edited_count = 0;
        for seed in 0..20_000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut message = whole.encode_to_vec().repeat(rng.usize(1..3));
            let at = rng.usize(..message.len());
            message[at] = rng.u8(..);
            message.truncate(message.len() - rng.usize(..2));
            let suggestion = rng.bool().then(|| rng.i32(1..9) * if rng.bool() { 1 } else { -1 });

            let Ok(Some(Edit { proposed, edited })) = edit(&message, suggestion) else { continue };
            let Ok(before) = ActivityTask::decode(&*message) else { continue };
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
            edited_count += 1;
        }
        assert!(edited_count > 1000);
    }
}
