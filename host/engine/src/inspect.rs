use std::sync::Arc;

use serde::Serialize;

use crate::sandbox::{GuestLog, Instance, Sandbox};
use crate::{Budgets, Digest, Error, Hook, Refusal, Upload};

/// What [`inspect`] found.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Inspection {
    /// Of the component.
    pub digest: Digest,
    /// Of the component.
    pub size_bytes: usize,
    /// The hooks inspected.
    pub hooks: Vec<InspectedHook>,
}

/// One hook of an [`Inspection`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct InspectedHook {
    /// Which hook.
    pub hook: Hook,
    /// The policy's name for itself.
    pub name: String,
    /// Memory passes between versions in which this is equal.
    pub memory_layout: String,
    /// The budgets that it was tried under.
    pub budgets: Budgets,
    /// The most fuel that a trial call used. `None` if there was no trial.
    pub trial_fuel: Option<u64>,
    /// Why there was no trial: no settings were given, and the policy needs some.
    pub needs_settings: Option<String>,
}

/// Puts a policy through the checks of an upload, without an engine.
pub fn inspect(upload: &Upload) -> Result<Inspection, Error> {
    let program = Arc::new(Sandbox::new()?.compile(&upload.component)?);
    let inspect_hook = |hook| {
        let (budgets, log) = (upload.budgets(hook)?, GuestLog::silent(hook, program.digest));
        let (_, about) = Instance::unconfigured(&program, hook, budgets, log)?;
        let (trial_fuel, needs_settings) = match upload.prepare(&program, hook) {
            Ok(policy) => (Some(policy.trial_fuel), None),
            Err(Refusal::BadSettings { reason, .. }) if upload.settings.is_none() => (None, Some(reason)),
            Err(refusal) => return Err(refusal),
        };
        Ok(InspectedHook {
            hook,
            name: about.name,
            memory_layout: about.memory_layout,
            budgets,
            trial_fuel,
            needs_settings,
        })
    };
    let hooks = upload.hooks(&program)?.into_iter().map(inspect_hook).collect::<Result<_, _>>()?;
    Ok(Inspection { digest: program.digest, size_bytes: upload.component.len(), hooks })
}
