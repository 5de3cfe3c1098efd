//! What is saved for a receiver, as JSON.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::log::FIRST_ID;

const FORMAT: u64 = 1;

/// For each lane, the id below which the receiver has all of its tasks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursors {
    /// The cursor of the HIGH tasks of the namespaces that have no lane.
    pub high: i64,
    /// The cursor of the LOW tasks of every namespace.
    pub low: i64,
    /// The cursor of each isolated lane, by namespace id.
    pub lanes: BTreeMap<String, i64>,
}

/// What was read from a saved record.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct DecodedCursors {
    /// The cursors to resume from.
    pub cursors: Cursors,
    /// What is wrong with the record, if it is damaged.
    pub damage: Option<String>,
}

/// A new receiver starts at the oldest task that is kept.
impl Default for Cursors {
    fn default() -> Self {
        Self { high: FIRST_ID, low: FIRST_ID, lanes: BTreeMap::new() }
    }
}

impl Cursors {
    /// Returns the id below which the receiver has every HIGH task.
    pub fn all_high(&self) -> i64 {
        self.lanes.values().copied().fold(self.high, i64::min)
    }

    /// Returns the id below which the receiver has every task.
    pub fn overall(&self) -> i64 {
        self.all_high().min(self.low)
    }

    /// Returns the record to save. Equal cursors give equal bytes.
    pub fn encode(&self) -> Bytes {
        json!({ "format": FORMAT, "overall": self.overall(), "cursors": self }).to_string().into()
    }

    /// Reads a saved record, and a damaged one as far as is safe. The error is for a newer format.
    pub fn decode(bytes: &[u8]) -> Result<DecodedCursors, String> {
        let record: Value = serde_json::from_slice(bytes).unwrap_or_default();
        if let Some(newer) = record["format"].as_u64().filter(|&format| format > FORMAT) {
            return Err(format!(
                "the saved cursors are in format {newer}, and this release reads up to {FORMAT}; upgrade Evenkeel"
            ));
        }

        let overall = record["overall"].as_i64().unwrap_or(FIRST_ID).max(FIRST_ID);
        if let Ok(cursors) = Self::deserialize(&record["cursors"])
            && cursors.overall() == overall
        {
            return Ok(DecodedCursors { cursors, damage: None });
        }
        Ok(DecodedCursors {
            cursors: Self { high: overall, low: overall, lanes: BTreeMap::new() },
            damage: Some(format!("the saved cursors are damaged, so every lane resumes from id {overall}")),
        })
    }
}
