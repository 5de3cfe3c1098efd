//! The record of what has happened to the hooks.

use std::fmt;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::{BindingScope, Digest, Hook, Stage, Version};

/// One change of a hook.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HistoryEntry {
    /// When it happened, by the wall clock.
    #[serde(with = "humantime_serde")]
    pub at: SystemTime,
    /// The hook that changed.
    pub hook: Hook,
    /// The binding that changed.
    #[serde(default)]
    pub scope: BindingScope,
    /// Who asked, where that is known.
    pub by: Option<String>,
    /// What happened.
    #[serde(flatten)]
    pub change: Change,
    /// The scope's active version afterwards. For a binding that has ended, the default one.
    pub active: Version,
}

/// What happened to a hook.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "change", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Change {
    /// A version was uploaded, and is active.
    Uploaded,
    /// A version was uploaded as the candidate, or the candidate got another stage.
    Staged {
        /// The candidate's version.
        candidate: Box<Version>,
        /// How the candidate runs.
        stage: Stage,
    },
    /// The candidate became the active version.
    Promoted,
    /// An operator gave up a version or the candidate.
    RolledBack {
        /// The version given up.
        from: u64,
    },
    /// The host gave up a version that kept failing, broke a guard or would not load.
    Withdrawn {
        /// The version given up.
        from: u64,
        /// What the version did wrong.
        reason: String,
    },
    /// An upload took the candidate's place.
    Superseded {
        /// The number of the candidate that was dropped.
        from: u64,
    },
    /// A binding ended.
    Unbound,
    /// Stock behaviour was forced.
    Paused,
    /// A pause was lifted.
    Resumed,
    /// A component that had been withdrawn or rolled back was allowed again.
    #[non_exhaustive]
    Unbarred {
        /// The component, or `None` for all of the hook's.
        digest: Option<Digest>,
    },
}

impl fmt::Display for Change {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Uploaded => out.write_str("uploaded"),
            Self::Staged { candidate, stage } => {
                write!(out, "started {} (version {}) as {stage}", candidate.name, candidate.number)
            }
            Self::Promoted => out.write_str("promoted"),
            Self::RolledBack { from } => write!(out, "rolled back from version {from}"),
            Self::Withdrawn { from, reason } => write!(out, "withdrew version {from}: {reason}"),
            Self::Superseded { from } => write!(out, "dropped the candidate, version {from}"),
            Self::Unbound => out.write_str("ended the binding"),
            Self::Paused => out.write_str("paused"),
            Self::Resumed => out.write_str("resumed"),
            Self::Unbarred { digest: Some(digest) } => write!(out, "unbarred {digest}"),
            Self::Unbarred { digest: None } => out.write_str("unbarred every component"),
        }
    }
}
