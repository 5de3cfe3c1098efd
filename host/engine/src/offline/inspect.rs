//! What a component holds, and what its trial costs.

use serde::Serialize;

use crate::sandbox::Instance;
use crate::{Budgets, Digest, Hook, Policy, Refusal, Upload};

/// What [`Policy::inspect`] found.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Inspection {
    /// The digest of the component.
    pub digest: Digest,
    /// The size of the component.
    pub size_bytes: usize,
    /// The hooks inspected.
    pub hooks: Vec<InspectedHook>,
}

/// One hook of an [`Inspection`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct InspectedHook {
    /// The hook that was inspected.
    pub hook: Hook,
    /// The policy's name for itself.
    pub name: String,
    /// Memory passes between versions in which this is equal.
    pub memory_layout: String,
    /// The budgets that it was tried under.
    pub budgets: Budgets,
    /// The most fuel that a trial call used. `None` if there was no trial.
    pub trial_fuel: Option<u64>,
    /// The most memory that an instance had in the trial.
    pub trial_memory_bytes: Option<u64>,
    /// Why there was no trial: no settings were given, and the policy needs some.
    pub needs_settings: Option<String>,
}

impl Policy {
    /// Puts it through the trial of an upload, with the hook, the settings and the budgets of `terms`.
    pub fn inspect(&self, terms: &Upload) -> Result<Inspection, Refusal> {
        let mut hooks = Vec::new();
        for hook in terms.hooks(&self.program)? {
            hooks.push(self.inspect_hook(hook, terms)?);
        }
        Ok(Inspection { digest: self.program.digest, size_bytes: self.program.component.len(), hooks })
    }

    fn inspect_hook(&self, hook: Hook, terms: &Upload) -> Result<InspectedHook, Refusal> {
        let mut most_used = None;
        let mut needs_settings = None;
        match terms.prepare(&self.program, hook, &self.options) {
            Ok(tried) => most_used = Some(tried.most_used),
            Err(Refusal::BadSettings { reason, .. }) if terms.settings.is_none() => {
                needs_settings = Some(reason)
            }
            Err(refusal) => return Err(refusal),
        }

        let budgets = terms.budgets(hook, &self.options)?;
        let description = Instance::describe(&self.program, hook, budgets)?;
        Ok(InspectedHook {
            hook,
            name: description.name,
            memory_layout: description.memory_layout,
            budgets,
            trial_fuel: most_used.map(|used| used.fuel),
            trial_memory_bytes: most_used.map(|used| used.memory_bytes),
            needs_settings,
        })
    }
}
