//! Reads a recording, one decision at a time.

use std::collections::HashMap;
use std::fmt;
use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use anyhow::{Context, anyhow};
use evenkeel::engine::Exchange;
use evenkeel::engine::recording::{self, Entry, RecordedVersion};
use serde::Serialize;

/// Calls `visit` with each decision, up to the end of the file or to where it is damaged.
pub(super) fn read(
    path: &Path,
    mut visit: impl FnMut(Decision<'_>) -> anyhow::Result<()>,
) -> anyhow::Result<Contents> {
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let entries =
        recording::read(BufReader::new(file)).map_err(|problem| anyhow!("{}: {problem}", path.display()))?;

    let mut contents = Contents::default();
    let mut versions = HashMap::new();
    for entry in entries {
        match entry {
            Entry::Version(version) => {
                versions.insert(version.number, version);
            }
            Entry::Decision(version_number, exchange) => {
                let Some(version) = versions.get(&version_number) else { break };
                contents.decisions += 1;
                visit(Decision { number: contents.decisions, version, exchange })?;
            }
            Entry::End { dropped } => contents.dropped = Some(dropped),
            _ => {}
        }
    }
    Ok(contents)
}

pub(super) struct Decision<'a> {
    /// The decision's place in the recording, from 1.
    pub(super) number: u64,
    /// The version that made the decision.
    pub(super) version: &'a RecordedVersion,
    pub(super) exchange: Exchange,
}

/// How much a recording holds.
#[derive(Default, Serialize)]
pub(super) struct Contents {
    pub(super) decisions: u64,
    /// The decisions that the host left out because its buffer was full. `None` if the file is cut short or damaged.
    pub(super) dropped: Option<u64>,
}

impl fmt::Display for Contents {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.dropped {
            Some(dropped) => write!(out, "{} decisions; the recorder dropped {dropped}", self.decisions),
            None => write!(out, "{} decisions, up to where the file is cut short or damaged", self.decisions),
        }
    }
}
