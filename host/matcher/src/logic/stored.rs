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
    /// Unique within the queue, so that it orders tasks across partitions.
    pub(crate) created: i64,
    pub(crate) expires: Option<i64>,
    pub(crate) level: u8,
    pub(crate) key: String,
    pub(crate) weight: f32,
    /// Follows the encoded fields as it is.
    #[serde(skip)]
    pub(crate) payload: Bytes,
}

/// What a backlog knows of itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Metadata {
    /// Whether the partition's backlog in the other format may hold tasks.
    pub(crate) other_side_has_tasks: bool,
    pub(crate) levels: [LevelMetadata; PRIORITY_LEVELS],
    /// The level, name and last pass of the fairness keys that are furthest ahead.
    pub(crate) passes: Vec<(u8, String, i64)>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct LevelMetadata {
    /// Every task up to and including this is finished.
    pub(crate) ack: Position,
    /// The tasks after it. It is 0 only if there is none.
    pub(crate) count: u64,
}

impl Record {
    pub(crate) fn encode(&self) -> Bytes {
        [&encode(self)[..], &self.payload].concat().into()
    }

    pub(crate) fn decode(bytes: &Bytes) -> Result<Self, StoreError> {
        let (record, payload) = take(bytes)?;
        Ok(Self { payload: bytes.slice_ref(payload), ..record })
    }

    pub(crate) fn has_expired(&self, now: i64) -> bool {
        self.expires.is_some_and(|expires| expires <= now)
    }

    pub(crate) fn age(&self, now: i64) -> Duration {
        Duration::from_micros((now - self.created).max(0) as u64)
    }
}

impl Metadata {
    /// A backlog that was never written has empty bytes.
    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, StoreError> {
        if !bytes.is_empty() {
            return decode(bytes);
        }
        let level = |level| LevelMetadata { ack: Position { level: level as u8, pass: 0, id: 0 }, count: 0 };
        Ok(Self { other_side_has_tasks: true, levels: std::array::from_fn(level), passes: Vec::new() })
    }

    pub(crate) fn has_tasks(&self) -> bool {
        self.levels.iter().any(|level| level.count > 0)
    }
}

pub(crate) fn encode(value: &impl Serialize) -> Bytes {
    postcard::to_extend(value, vec![FORMAT]).expect("plain data always encodes").into()
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, StoreError> {
    take(bytes).map(|(value, _)| value)
}

fn take<T: DeserializeOwned>(bytes: &[u8]) -> Result<(T, &[u8]), StoreError> {
    match bytes.split_first() {
        Some((&FORMAT, rest)) => postcard::take_from_bytes(rest).ok(),
        Some((&newer, _)) if newer > FORMAT => {
            let problem =
                format!("a stored queue is in format {newer}, and this release reads up to {FORMAT}");
            return Err(StoreError::Failed(problem + "; upgrade Evenkeel"));
        }
        _ => None,
    }
    .ok_or_else(|| StoreError::Failed("a stored queue is damaged; restore the store from a backup".into()))
}
