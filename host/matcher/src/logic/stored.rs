//! The bytes that go to a store: a format number, then postcard. A change to these types needs a new number.

use std::time::Duration;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::PRIORITY_LEVELS;
use crate::store::{Position, StoreError};

const FORMAT: u8 = 1;
/// The format numbers up to this one are for later releases. Any other first byte is damage.
const LAST_FORMAT: u8 = 15;
/// No backlog has more tasks, so a higher count is damage, and could overflow a sum.
const MAX_COUNT: u64 = 1 << 48;

/// Why stored bytes did not decode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DecodeError {
    Damaged,
    NewerFormat(u8),
}

/// The rows of one read, sorted by whether they decode.
#[derive(Default)]
pub(crate) struct Page {
    pub(crate) tasks: Vec<(Position, Record)>,
    pub(crate) damaged: Vec<(Position, Bytes)>,
}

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

    /// Decodes the task that is stored at a position, unless it is damaged. That includes one that seems to be
    /// of a newer format, as a newer release would also have written newer metadata.
    pub(crate) fn decode(at: Position, bytes: &Bytes) -> Option<Self> {
        let (record, payload) = decode_prefix::<Self>(bytes).ok()?;
        let is_possible =
            record.level == at.level && record.created >= 0 && (0.0..f32::INFINITY).contains(&record.weight);
        is_possible.then(|| Self { payload: bytes.slice_ref(payload), ..record })
    }

    pub(crate) fn has_expired(&self, now_micros: i64) -> bool {
        self.expires.is_some_and(|expires| expires <= now_micros)
    }

    pub(crate) fn age(&self, now_micros: i64) -> Duration {
        Duration::from_micros((now_micros - self.created).max(0) as u64)
    }
}

impl Page {
    pub(crate) fn decode(rows: Vec<(Position, Bytes)>) -> Self {
        let mut page = Self { tasks: Vec::with_capacity(rows.len()), damaged: Vec::new() };
        for (at, bytes) in rows {
            match Record::decode(at, &bytes) {
                Some(record) => page.tasks.push((at, record)),
                None => page.damaged.push((at, bytes)),
            }
        }
        page
    }
}

impl Metadata {
    /// Decodes what the store holds. A backlog that was never written has empty bytes.
    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        if bytes.is_empty() {
            return Ok(Self::at_start(0));
        }

        let metadata: Self = decode(bytes)?;
        let is_possible = |(index, LevelMetadata { ack, count }): (usize, &LevelMetadata)| {
            usize::from(ack.level) == index && ack.pass >= 0 && ack.id >= 0 && *count <= MAX_COUNT
        };
        if metadata.levels.iter().enumerate().all(is_possible) {
            Ok(metadata)
        } else {
            Err(DecodeError::Damaged)
        }
    }

    /// Stands in for metadata that is lost. It has every level read from its start, which finds just the
    /// unfinished tasks, as the write that saves an ack level also deletes up to it.
    pub(crate) fn unknown() -> Self {
        Self::at_start(1)
    }

    fn at_start(count: u64) -> Self {
        let level = |level| LevelMetadata { ack: Position { level: level as u8, pass: 0, id: 0 }, count };
        Self { other_side_has_tasks: true, levels: std::array::from_fn(level), passes: Vec::new() }
    }

    pub(crate) fn has_tasks(&self) -> bool {
        self.levels.iter().any(|level| level.count > 0)
    }
}

pub(crate) fn encode(value: &impl Serialize) -> Bytes {
    postcard::to_extend(value, vec![FORMAT]).expect("plain data always encodes").into()
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    decode_prefix(bytes).map(|(value, _)| value)
}

/// Decodes a value, and returns it with the bytes that follow it.
fn decode_prefix<T: DeserializeOwned>(bytes: &[u8]) -> Result<(T, &[u8]), DecodeError> {
    match bytes.split_first() {
        Some((&FORMAT, rest)) => postcard::take_from_bytes(rest).map_err(|_| DecodeError::Damaged),
        Some((&newer, _)) if (FORMAT..=LAST_FORMAT).contains(&newer) => Err(DecodeError::NewerFormat(newer)),
        _ => Err(DecodeError::Damaged),
    }
}

/// Makes the refusal of what a later release has stored.
pub(crate) fn newer_format(found: u8) -> StoreError {
    StoreError::Failed(format!(
        "a stored queue is in format {found}, and this release reads up to {FORMAT}; upgrade Evenkeel"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_saved_pass_is_stored_as_its_level_then_its_key_then_its_pass() {
        let saved = SavedPass { level: 2, key: "ab".into(), pass: 3 };
        assert_eq!(encode(&saved)[..], [1, 2, 2, b'a', b'b', 6]);
    }

    #[test]
    fn values_that_decode_and_are_impossible_are_damage() {
        let decodes = |record: Record| Record::decode(Position::default(), &record.encode()).is_some();
        assert!(decodes(Record::default()));
        assert!(!decodes(Record { level: 9, ..Record::default() }));
        assert!(!decodes(Record { created: i64::MIN, ..Record::default() }));
        assert!(!decodes(Record { weight: f32::NAN, ..Record::default() }));

        let mut metadata = Metadata::unknown();
        assert!(Metadata::decode(&encode(&metadata)).is_ok());
        metadata.levels[0].ack.level = 9;
        assert_eq!(Metadata::decode(&encode(&metadata)).err(), Some(DecodeError::Damaged));
    }
}
