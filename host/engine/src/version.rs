//! What identifies a policy version.

use std::fmt;
use std::ops::{Index, IndexMut};
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use crate::Settings;

/// A numbered component with its settings and budgets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Version {
    /// Counts up for each hook. 0 is the built-in default, which follows the binary.
    pub number: u64,
    /// The policy's name for itself.
    pub name: String,
    /// Of the component.
    pub digest: Digest,
    /// As the policy accepted them.
    pub settings: Settings,
    /// What one call may use.
    pub budgets: Budgets,
    /// Where the component came from, as its uploader said.
    #[serde(default)]
    pub source: Option<String>,
    /// Whether it was one of the host's built-ins when it was uploaded.
    #[serde(default)]
    pub builtin: bool,
}

/// One of the two decisions that a policy can make.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Hook {
    /// Forward, withhold or replace a poller-scaling suggestion.
    Poller,
    /// List the namespaces that overwhelm a replication stream.
    Throttle,
}

impl Hook {
    /// Hidden, as its length is part of its type.
    #[doc(hidden)]
    pub const ALL: [Self; 2] = [Self::Poller, Self::Throttle];

    /// The name in WIT, flags, JSON and metrics.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Poller => "poller",
            Self::Throttle => "throttle",
        }
    }
}

impl fmt::Display for Hook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl FromStr for Hook {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::ALL
            .into_iter()
            .find(|hook| hook.as_str() == name)
            .ok_or("the hooks are `poller` and `throttle`")
    }
}

/// A value for each hook.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PerHook<T> {
    /// For [`Hook::Poller`].
    pub poller: T,
    /// For [`Hook::Throttle`].
    pub throttle: T,
}

impl<T> PerHook<T> {
    pub(crate) fn from_fn(mut make: impl FnMut(Hook) -> T) -> Self {
        Self { poller: make(Hook::Poller), throttle: make(Hook::Throttle) }
    }
}

impl<T> Index<Hook> for PerHook<T> {
    type Output = T;

    fn index(&self, hook: Hook) -> &T {
        match hook {
            Hook::Poller => &self.poller,
            Hook::Throttle => &self.throttle,
        }
    }
}

impl<T> IndexMut<Hook> for PerHook<T> {
    fn index_mut(&mut self, hook: Hook) -> &mut T {
        match hook {
            Hook::Poller => &mut self.poller,
            Hook::Throttle => &mut self.throttle,
        }
    }
}

/// What one call of a policy may use. Going past either is a fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Budgets {
    /// About one unit for each Wasm instruction. Unlike time, it does not depend on the machine's load.
    pub fuel: u64,
    /// The linear memory of one instance.
    pub memory_bytes: u64,
}

impl Budgets {
    const DEFAULT_MEMORY_BYTES: u64 = 32 << 20;

    /// A poller call holds up one task; a throttle call covers thousands of namespaces, off any path.
    pub fn default_for(hook: Hook) -> Self {
        let fuel = match hook {
            Hook::Poller => 2_000_000,
            Hook::Throttle => 200_000_000,
        };
        Self { fuel, memory_bytes: Self::DEFAULT_MEMORY_BYTES }
    }
}

/// The SHA-256 of a component, written `sha256:` and 64 hex digits.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Digest([u8; 32]);

impl Digest {
    /// Hashes a component.
    pub fn of(component: &[u8]) -> Self {
        Self(Sha256::digest(component).into())
    }

    /// The 64 hex digits.
    pub fn hex(&self) -> String {
        hex::encode(self.0)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("sha256:{}", self.hex()))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        digest.to_string()
    }
}

impl TryFrom<String> for Digest {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let bytes = text.strip_prefix("sha256:").and_then(|digits| hex::FromHex::from_hex(digits).ok());
        bytes.map(Self).ok_or("a digest is `sha256:` and 64 hex digits")
    }
}
