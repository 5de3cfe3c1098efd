use serde::Serialize;

use crate::sandbox::{GuestLog, Instance};
use crate::{Budgets, Digest, Hook, Policy, Refusal, Upload};

/// What [`Policy::inspect`] found.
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
    /// The most memory that an instance had in it.
    pub trial_memory_bytes: Option<u64>,
    /// Why there was no trial: no settings were given, and the policy needs some.
    pub needs_settings: Option<String>,
}

impl Policy {
    /// Puts it through the trial of an upload, with the hook, the settings and the budgets of `terms`.
    pub fn inspect(&self, terms: &Upload) -> Result<Inspection, Refusal> {
        let Self { program, options, .. } = self;
        let inspect_hook = |hook| {
            let (used, needs_settings) = match terms.prepare(program, hook, options) {
                Ok((_, used)) => (Some(used), None),
                Err(Refusal::BadSettings { reason, .. }) if terms.settings.is_none() => (None, Some(reason)),
                Err(refusal) => return Err(refusal),
            };
            let budgets = terms.budgets(hook, options)?;
            let (_, about) =
                Instance::unconfigured(program, hook, budgets, GuestLog::silent(hook, program.digest))?;
            let (trial_fuel, trial_memory_bytes) = used.map(|used| (used.fuel, used.memory_bytes)).unzip();
            Ok(InspectedHook {
                hook,
                name: about.name,
                memory_layout: about.memory_layout,
                budgets,
                trial_fuel,
                trial_memory_bytes,
                needs_settings,
            })
        };
        let hooks = terms.hooks(program)?.into_iter().map(inspect_hook).collect::<Result<_, _>>()?;
        Ok(Inspection { digest: program.digest, size_bytes: program.component.len(), hooks })
    }
}
