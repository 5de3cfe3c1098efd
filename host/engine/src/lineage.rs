//! Which versions a hook has had, as plain data, and the stored form of that.

use std::collections::VecDeque;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::{Error, Hook, PerHook, Version};

/// The format of the stored state.
const FORMAT: u32 = 1;
/// How many uploads a rollback can step back through before it reaches the built-in.
const MAX_KEPT_VERSIONS: usize = 16;
const MAX_HISTORY_ENTRIES: usize = 200;

/// One change of a hook's active version.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HistoryEntry {
    /// When, to the wall clock.
    #[serde(with = "humantime_serde")]
    pub at: SystemTime,
    /// The hook that changed.
    pub hook: Hook,
    /// What happened.
    #[serde(flatten)]
    pub change: Change,
    /// The version that became active.
    pub active: Version,
}

/// Why a hook's active version changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "change", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Change {
    /// An operator uploaded it.
    Uploaded,
    /// An operator asked for the previous version.
    RolledBack {
        /// The version given up.
        from: u64,
    },
    /// The host gave up a version that kept failing or would not load.
    Withdrawn {
        /// The version given up.
        from: u64,
        /// What it did.
        reason: String,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Lineages {
    hooks: PerHook<Lineage>,
    /// Oldest first.
    history: VecDeque<HistoryEntry>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Lineage {
    last_number: u64,
    /// The active version comes last. Below the first lies the built-in default.
    uploads: VecDeque<Version>,
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    format: u32,
    #[serde(flatten)]
    content: T,
}

impl Lineages {
    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, Error> {
        let damaged = |error: serde_json::Error| Error::DamagedState(error.to_string());
        match serde_json::from_slice::<Stored<serde::de::IgnoredAny>>(bytes).map_err(damaged)?.format {
            found if found > FORMAT => Err(Error::NewerFormat { found, supported: FORMAT }),
            _ => Ok(serde_json::from_slice::<Stored<Self>>(bytes).map_err(damaged)?.content),
        }
    }

    pub(crate) fn encode(&self) -> std::io::Result<Vec<u8>> {
        Ok(serde_json::to_vec_pretty(&Stored { format: FORMAT, content: self })?)
    }

    /// `None` is the built-in default.
    pub(crate) fn active(&self, hook: Hook) -> Option<&Version> {
        self.hooks[hook].uploads.back()
    }

    pub(crate) fn next_number(&self, hook: Hook) -> u64 {
        self.hooks[hook].last_number + 1
    }

    pub(crate) fn push(&mut self, hook: Hook, version: Version) {
        let lineage = &mut self.hooks[hook];
        lineage.last_number = version.number;
        push_bounded(&mut lineage.uploads, version, MAX_KEPT_VERSIONS);
    }

    pub(crate) fn pop(&mut self, hook: Hook) -> Option<Version> {
        self.hooks[hook].uploads.pop_back()
    }

    /// Newest first.
    pub(crate) fn kept(&self, hook: Hook) -> impl Iterator<Item = &Version> {
        self.hooks[hook].uploads.iter().rev()
    }

    pub(crate) fn record(&mut self, entry: HistoryEntry) {
        push_bounded(&mut self.history, entry, MAX_HISTORY_ENTRIES);
    }

    pub(crate) fn history(&self) -> Vec<HistoryEntry> {
        self.history.iter().cloned().collect()
    }
}

fn push_bounded<T>(queue: &mut VecDeque<T>, item: T, limit: usize) {
    queue.drain(..(queue.len() + 1).saturating_sub(limit));
    queue.push_back(item);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Budgets, Digest};

    #[test]
    fn versions_and_history_are_bounded_and_survive_encoding() {
        let (mut lineages, hook) = (Lineages::default(), Hook::Poller);
        for _ in 0..250 {
            let active = Version {
                number: lineages.next_number(hook),
                name: "a".into(),
                digest: Digest::of(b"a"),
                settings: "x = 0.1\ny = 18446744073709".parse().unwrap(),
                budgets: Budgets::default_for(hook),
            };
            lineages.push(hook, active.clone());
            lineages.record(HistoryEntry { at: SystemTime::now(), hook, change: Change::Uploaded, active });
        }
        let kept: Vec<_> = lineages.kept(hook).map(|version| version.number).collect();
        assert_eq!(kept, (235..=250).rev().collect::<Vec<_>>());
        assert_eq!((lineages.history.len(), lineages.history[0].active.number), (200, 51));
        assert_eq!(Lineages::decode(&lineages.encode().unwrap()).unwrap(), lineages);
    }

    #[test]
    fn a_newer_or_damaged_file_is_refused() {
        assert!(matches!(
            Lineages::decode(br#"{"format": 2, "x": 1}"#),
            Err(Error::NewerFormat { found: 2, .. })
        ));
        assert!(matches!(Lineages::decode(br#"{"format": 1"#), Err(Error::DamagedState(_))));
    }
}
