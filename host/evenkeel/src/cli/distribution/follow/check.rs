//! Finds, with no network, what would keep a host from following a file.

use anyhow::Context;
use evenkeel::engine::{Builtin, Engine, Error, MemoryStore, Options, Refusal, Settings, Upload};

use super::Follower;
use super::converge::{default_fuel, default_memory_bytes};
use super::file::{self, WantedPolicy};
use crate::distribution::source::{Source, refused};

/// Uploads the file's policies to an engine that has the host's limits and keys, and returns the file's warnings.
pub(crate) fn check(follower: &Follower) -> anyhow::Result<Vec<String>> {
    let file = file::read(&follower.path);
    let policies = file.policies?;

    let mut options = follower.options.clone();
    // The cache is in the data directory, which a check does not write to.
    options.cache = None;
    let engine = Engine::open(MemoryStore::default(), options)?;

    for wanted in policies.iter().filter(|wanted| !wanted.is_default()) {
        try_policy(&engine, wanted, &follower.options).with_context(|| {
            format!("in {}, for {} on {}", follower.path.display(), wanted.hook, wanted.scope)
        })?;
    }
    Ok(file.warnings)
}

fn try_policy(engine: &Engine, wanted: &WantedPolicy, options: &Options) -> anyhow::Result<()> {
    let upload = match &wanted.source {
        Source::Oci(_) => stand_in(wanted, options),
        local => wanted.terms(Upload::new(local.fetch()?.component)),
    };
    match engine.upload(upload.stage(wanted.stage).guards(wanted.guards)) {
        // No worker is known here, so a canary has nothing to rule.
        Ok(_) | Err(Error::Refused(Refusal::EmptyCanary(_))) => Ok(()),
        Err(Error::Refused(refusal)) => Err(refused(refusal)),
        Err(error) => Err(error.into()),
    }
}

/// A built-in stands in for a component in a registry, so that the entry's scope and the limits on its budgets
/// are still checked. Whether a small budget is enough depends on the real component.
fn stand_in(wanted: &WantedPolicy, options: &Options) -> Upload {
    wanted
        .terms(Upload::new(Builtin::PassThrough.component()))
        .settings(Settings::default())
        .fuel(wanted.fuel.max(Some(default_fuel(wanted.hook, options))))
        .memory_bytes(wanted.memory_bytes.max(Some(default_memory_bytes(wanted.hook, options))))
}
