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
    /// For the namespaces that have no lane.
    pub high: i64,
    /// For every namespace.
    pub low: i64,
    /// By namespace id.
    pub lanes: BTreeMap<String, i64>,
}

/// A new receiver starts at the oldest task that is kept.
impl Default for Cursors {
    fn default() -> Self {
        Self { high: FIRST_ID, low: FIRST_ID, lanes: BTreeMap::new() }
    }
}

impl Cursors {
    /// The receiver has every HIGH task below this.
    pub fn all_high(&self) -> i64 {
        self.lanes.values().copied().fold(self.high, i64::min)
    }

    /// The receiver has every task below this.
    pub fn overall(&self) -> i64 {
        self.all_high().min(self.low)
    }

    /// Equal cursors give equal bytes.
    pub fn encode(&self) -> Bytes {
        json!({ "format": FORMAT, "overall": self.overall(), "cursors": self }).to_string().into()
    }

    /// A damaged record is read as far as is safe, and comes with what is wrong with it.
    pub fn decode(bytes: &[u8]) -> Result<(Self, Option<String>), String> {
        let record: Value = serde_json::from_slice(bytes).unwrap_or_default();
        if let Some(newer) = record["format"].as_u64().filter(|&format| format > FORMAT) {
            return Err(format!(
                "the saved cursors are in format {newer}, and this release reads up to {FORMAT}; upgrade Evenkeel"
            ));
        }
        let overall = record["overall"].as_i64().unwrap_or(FIRST_ID).max(FIRST_ID);
        Ok(match Self::deserialize(&record["cursors"]) {
            Ok(cursors) if cursors.overall() == overall => (cursors, None),
            _ => (
                Self { high: overall, low: overall, lanes: BTreeMap::new() },
                Some(format!("the saved cursors are damaged, so every lane resumes from id {overall}")),
            ),
        })
    }
}
