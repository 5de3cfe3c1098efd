//! Whether a host's policies are as its followed file says.

use serde::{Deserialize, Serialize};

/// The `follow_status` of `GET /v1/host`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FollowStatus {
    /// Whether the policies are as the file says.
    pub in_sync: bool,
    /// The kind of the first problem.
    pub cause: Option<OutOfSync>,
    /// Every problem, in words.
    pub problem: Option<String>,
    /// What the host obeys or passes over, but the file should say in another way.
    pub warnings: Vec<String>,
}

/// Why the policies are not as the file says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OutOfSync {
    /// The file is new or has changed, and the host is catching up.
    Pending,
    /// The file is absent or has a mistake.
    File,
    /// A component's file or registry cannot be read.
    Source,
    /// The engine refuses a policy.
    Refused,
    /// A policy was withdrawn or rolled back on this host.
    Barred,
    /// A candidate from before the host followed the file still runs.
    Candidate,
    /// The host could not make a change, as when its store fails.
    Host,
}

impl OutOfSync {
    /// The name that JSON and the metrics use.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::File => "file",
            Self::Source => "source",
            Self::Refused => "refused",
            Self::Barred => "barred",
            Self::Candidate => "candidate",
            Self::Host => "host",
        }
    }
}
