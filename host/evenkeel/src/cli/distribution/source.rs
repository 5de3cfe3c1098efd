//! What `POLICY` stands for, and running it in this process.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use evenkeel::engine::{self, Builtin, MAX_COMPONENT_BYTES, Options, Policy, Refusal, Settings, Upload};

use crate::CheckFailed;
use crate::args::Budget;
use crate::distribution::oci::Reference;
use crate::support::text_file;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Source {
    Builtin(Builtin),
    File(PathBuf),
    Oci(Reference),
}

pub(crate) struct Fetched {
    pub(crate) component: Vec<u8>,
    /// An OCI reference, pinned by digest.
    pub(crate) origin: Option<String>,
}

impl Source {
    pub(crate) fn parse(policy: &Path) -> anyhow::Result<Self> {
        let text = policy.to_str().unwrap_or_default();
        Ok(match (text.strip_prefix("builtin:"), text.strip_prefix("oci://")) {
            (Some(name), _) => Self::Builtin(name.parse().map_err(refused)?),
            (_, Some(reference)) => Self::Oci(reference.parse()?),
            _ => Self::File(policy.into()),
        })
    }

    pub(crate) fn fetch(&self) -> anyhow::Result<Fetched> {
        let (component, origin) = match self {
            Self::Builtin(builtin) => (builtin.component().into(), None),
            Self::File(path) => (read_component(path)?, None),
            Self::Oci(reference) => reference
                .resolve()
                .and_then(|mut found| Ok((found.pull()?, Some(found.pinned.to_string()))))?,
        };
        Ok(Fetched { component, origin })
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
    let read = |path: &Path| {
        text_file::read(path)?.parse().map_err(|refusal| refused(refusal).context(path.display().to_string()))
    };
    path.map(read).transpose()
}

pub(crate) fn refused(refusal: Refusal) -> anyhow::Error {
    CheckFailed(refusal.to_string()).into()
}

/// Compiles with the user's cache, and with room for budgets that only some hosts allow.
pub(crate) fn compile(component: &[u8]) -> anyhow::Result<Policy> {
    let mut options = Options::default();
    (options.max_fuel.poller, options.max_fuel.throttle) = (1_000_000_000, 4_000_000_000);
    options.max_memory_bytes = 1 << 30;
    options.cache = crate::support::data_dir::user_directory("XDG_CACHE_HOME", ".cache");
    Policy::compile(component, options).map_err(|error| {
        if let engine::Error::Refused(refusal) = error { refused(refusal) } else { error.into() }
    })
}

impl Budget {
    pub(crate) fn memory_bytes(self) -> Option<u64> {
        self.memory_mib.map(|mib| u64::from(mib) << 20)
    }

    /// The terms to run a policy under.
    pub(crate) fn with(self, settings: Option<Settings>) -> Upload {
        Upload::default().settings(settings).fuel(self.fuel).memory_bytes(self.memory_bytes())
    }
}
