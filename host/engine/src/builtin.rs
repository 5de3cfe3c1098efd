//! The policies that are compiled into the engine.

use std::str::FromStr;

use crate::{Hook, Refusal};

/// The policies that ship with Evenkeel. They run in the sandbox like any upload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Builtin {
    /// Keeps the workers of a queue level. The poller hook's default.
    FairShare,
    /// Lists flooding namespaces. The throttle hook's default.
    NoisyNeighbor,
    /// Does what stock Temporal does, on every hook. The default of the dispatch and admission hooks.
    PassThrough,
    /// Sends activity tasks to the worker that will finish them soonest. It is for the dispatch hook.
    LeastLoaded,
    /// Gives each tenant its turn and its rate. It is for the admission hook.
    FairTenants,
}

impl Builtin {
    /// Every built-in.
    pub const ALL: &[Self] =
        &[Self::FairShare, Self::NoisyNeighbor, Self::PassThrough, Self::LeastLoaded, Self::FairTenants];

    /// The name after `builtin:`.
    pub fn name(self) -> &'static str {
        match self {
            Self::FairShare => "fair-share",
            Self::NoisyNeighbor => "noisy-neighbor",
            Self::PassThrough => "pass-through",
            Self::LeastLoaded => "least-loaded",
            Self::FairTenants => "fair-tenants",
        }
    }

    /// The Wasm component.
    pub fn component(self) -> &'static [u8] {
        match self {
            Self::FairShare => include_bytes!("../builtin/fair-share.wasm"),
            Self::NoisyNeighbor => include_bytes!("../builtin/noisy-neighbor.wasm"),
            Self::PassThrough => include_bytes!("../builtin/pass-through.wasm"),
            Self::LeastLoaded => include_bytes!("../builtin/least-loaded.wasm"),
            Self::FairTenants => include_bytes!("../builtin/fair-tenants.wasm"),
        }
    }

    /// Whether these bytes are one of the built-ins.
    pub(crate) fn is(component: &[u8]) -> bool {
        Self::ALL.iter().any(|builtin| builtin.component() == component)
    }

    /// The built-in that a hook runs until something is uploaded.
    pub fn default_for(hook: Hook) -> Self {
        hook.facts().default_builtin
    }
}

impl FromStr for Builtin {
    type Err = Refusal;

    fn from_str(name: &str) -> Result<Self, Refusal> {
        let found = Self::ALL.iter().find(|builtin| builtin.name() == name);
        found.copied().ok_or_else(|| Refusal::UnknownBuiltin(name.to_owned()))
    }
}
