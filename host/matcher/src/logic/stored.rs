//! The bytes that go to a store: a format number, then postcard. A change to these types needs a new number.

use std::time::Duration;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::PRIORITY_LEVELS;
use crate::store::{Position, StoreError};

const FORMAT: u8 = 1;

/// A task, as it waits. Times are microseconds since 1970.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Record {
    /// When the task was added. It is unique within the queue, so it orders tasks across partitions.
    pub(crate) created: i64,
    pub(crate) expires: Option<i64>,
    pub(crate) level: u8,
    pub(crate) key: String,
    pub(crate) weight: f32,
    /// The payload is stored unchanged, after the encoded fields.
    #[serde(skip)]
    pub(crate) payload: Bytes,
}

/// What a backlog knows of itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Metadata {
    /// Whether the partition's backlog in the other format may hold tasks.
    pub(crate) other_side_has_tasks: bool,
    pub(crate) levels: [LevelMetadata; PRIORITY_LEVELS],
    /// The fairness keys that are furthest ahead.
    pub(crate) passes: Vec<SavedPass>,
}

/// The last pass of one fairness key, which keeps its turn across a reload.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SavedPass {
    pub(crate) level: u8,
    pub(crate) key: String,
    pub(crate) pass: i64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct LevelMetadata {
    /// Every task up to and including this is finished.
    pub(crate) ack: Position,
    /// The number of tasks after the ack level. It is 0 only if there is none.
    pub(crate) count: u64,
}

impl Record {
    pub(crate) fn encode(&self) -> Bytes {
        [&encode(self)[..], &self.payload].concat().into()
    }

    pub(crate) fn decode(bytes: &Bytes) -> Result<Self, StoreError> {
        let (record, payload) = decode_prefix(bytes)?;
        Ok(Self { payload: bytes.slice_ref(payload), ..record })
    }

    pub(crate) fn has_expired(&self, now_micros: i64) -> bool {
        self.expires.is_some_and(|expires| expires <= now_micros)
    }

    pub(crate) fn age(&self, now_micros: i64) -> Duration {
        Duration::from_micros((now_micros - self.created).max(0) as u64)
    }
}

impl Metadata {
    /// Decodes what the store holds. A backlog that was never written has empty bytes.
    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, StoreError> {
        if !bytes.is_empty() {
            return decode(bytes);
        }

        let empty_level =
            |level| LevelMetadata { ack: Position { level: level as u8, pass: 0, id: 0 }, count: 0 };
        Ok(Self { other_side_has_tasks: true, levels: std::array::from_fn(empty_level), passes: Vec::new() })
    }

    pub(crate) fn has_tasks(&self) -> bool {
        self.levels.iter().any(|level| level.count > 0)
    }
}

pub(crate) fn encode(value: &impl Serialize) -> Bytes {
    postcard::to_extend(value, vec![FORMAT]).expect("plain data always encodes").into()
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, StoreError> {
    decode_prefix(bytes).map(|(value, _)| value)
}

/// Decodes a value, and returns it with the bytes that follow it.
fn decode_prefix<T: DeserializeOwned>(bytes: &[u8]) -> Result<(T, &[u8]), StoreError> {
    let damaged = || StoreError::Failed("a stored queue is damaged; restore the store from a backup".into());
    match bytes.split_first() {
        Some((&FORMAT, rest)) => postcard::take_from_bytes(rest).map_err(|_| damaged()),
        Some((&newer, _)) if newer > FORMAT => Err(StoreError::Failed(format!(
            "a stored queue is in format {newer}, and this release reads up to {FORMAT}; upgrade Evenkeel"
        ))),
        _ => Err(damaged()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_saved_pass_is_stored_as_its_level_then_its_key_then_its_pass() {
        let saved = SavedPass { level: 2, key: "ab".into(), pass: 3 };
        assert_eq!(encode(&saved)[..], [1, 2, 2, b'a', b'b', 6]);
    }
}
