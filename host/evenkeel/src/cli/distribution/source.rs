//! Reads the policy that a command names, and compiles it in this process.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use evenkeel::engine::{self, Builtin, MAX_COMPONENT_BYTES, Options, Policy, Refusal, Settings, Upload};

use crate::CheckFailed;
use crate::args::Budget;
use crate::distribution::oci::{self, Reference};
use crate::hooks;
use crate::support::{data_dir, text_file};

/// Where a component comes from.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Source {
    Builtin(Builtin),
    File(PathBuf),
    Oci(Reference),
}

pub(crate) struct Fetched {
    pub(crate) component: Vec<u8>,
    /// The reference of a component from a registry, pinned by digest.
    pub(crate) origin: Option<String>,
}

impl Source {
    pub(crate) fn parse(policy: &Path) -> anyhow::Result<Self> {
        let text = policy.to_str().unwrap_or_default();
        if let Some(name) = text.strip_prefix("builtin:") {
            Ok(Self::Builtin(name.parse().map_err(refused)?))
        } else if let Some(reference) = text.strip_prefix("oci://") {
            Ok(Self::Oci(reference.parse()?))
        } else {
            Ok(Self::File(policy.into()))
        }
    }

    pub(crate) fn fetch(&self) -> anyhow::Result<Fetched> {
        match self {
            Self::Builtin(builtin) => Ok(Fetched { component: builtin.component().into(), origin: None }),
            Self::File(path) => Ok(Fetched { component: read_component(path)?, origin: None }),
            Self::Oci(reference) => {
                let (artifact, component) = oci::pull(reference)?;
                Ok(Fetched { component, origin: Some(artifact.pinned.to_string()) })
            }
        }
    }
}

pub(crate) fn read_component(file: &Path) -> anyhow::Result<Vec<u8>> {
    let path = file.display();
    ensure!(
        !file.is_dir(),
        "{path} is a directory; run `evenkeel policy build {path}` and give its .wasm file"
    );
    let is_builtin = !file.exists() && path.to_string().parse::<Builtin>().is_ok();
    ensure!(!is_builtin, "there is no file {path}; for the built-in, write builtin:{path}");

    let component = text_file::read_at_most(file, MAX_COMPONENT_BYTES)?;
    if component.len() > MAX_COMPONENT_BYTES {
        return Err(refused(Refusal::TooLarge {
            size: file.metadata()?.len().max(component.len() as u64),
            limit: MAX_COMPONENT_BYTES,
        }));
    }
    Ok(component)
}

pub(crate) fn read_settings(path: Option<&Path>) -> anyhow::Result<Option<Settings>> {
    let Some(path) = path else { return Ok(None) };
    let text = text_file::read(path)?;
    let settings = text.parse().map_err(|refusal| refused(refusal).context(path.display().to_string()))?;
    Ok(Some(settings))
}

/// Reports a refusal as a failure of the policy, and not of the command.
pub(crate) fn refused(refusal: Refusal) -> anyhow::Error {
    CheckFailed(refusal.to_string()).into()
}

/// Compiles with the user's cache, and with room for budgets that only some hosts allow.
pub(crate) fn compile(component: &[u8]) -> anyhow::Result<Policy> {
    let mut options = Options::default();
    hooks::raise_fuel_limits(&mut options.max_fuel);
    options.max_memory_bytes = 1 << 30;
    options.cache = data_dir::user_directory("XDG_CACHE_HOME", ".cache");

    Policy::compile(component, options).map_err(|error| match error {
        engine::Error::Refused(refusal) => refused(refusal),
        other => other.into(),
    })
}

impl Budget {
    pub(crate) fn memory_bytes(self) -> Option<u64> {
        self.memory_mib.map(|mib| u64::from(mib) << 20)
    }

    /// Returns the terms that run a policy within this budget and with these settings.
    pub(crate) fn terms(self, settings: Option<Settings>) -> Upload {
        Upload::default().settings(settings).fuel(self.fuel).memory_bytes(self.memory_bytes())
    }
}
