//! What identifies a policy version.

use std::fmt;

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use crate::{Hook, Settings};

/// A numbered component with its settings and budgets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Version {
    /// The number counts up for each hook. 0 is the built-in default, which follows the binary.
    pub number: u64,
    /// The policy's name for itself.
    pub name: String,
    /// The digest of the component.
    pub digest: Digest,
    /// The settings, which the policy has accepted.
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

/// What one call of a policy may use. Going past either is a fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Budgets {
    /// A Wasm instruction uses about one unit of fuel. Unlike time, it does not depend on the machine's load.
    pub fuel: u64,
    /// The linear memory of one instance.
    pub memory_bytes: u64,
}

impl Budgets {
    const DEFAULT_MEMORY_BYTES: u64 = 32 << 20;

    /// The budgets that a hook's policy gets unless its upload asks for others.
    pub fn default_for(hook: Hook) -> Self {
        Self { fuel: hook.facts().default_fuel, memory_bytes: Self::DEFAULT_MEMORY_BYTES }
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
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(&format!("sha256:{}", self.hex()))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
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
