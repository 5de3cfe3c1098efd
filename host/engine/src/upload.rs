use std::borrow::Cow;
use std::sync::Arc;

use crate::live::Runnable;
use crate::sandbox::Program;
use crate::{Budgets, Hook, Refusal, Settings};

/// A component with the settings and budgets that it is to run under.
#[derive(Clone)]
#[must_use]
pub struct Upload {
    pub(crate) component: Cow<'static, [u8]>,
    hook: Option<Hook>,
    pub(crate) settings: Option<Settings>,
    fuel: Option<u64>,
    memory_bytes: Option<u64>,
}

impl Upload {
    /// For every hook that the component exports, with no settings and the default budgets.
    pub fn new(component: impl Into<Cow<'static, [u8]>>) -> Self {
        Self { component: component.into(), hook: None, settings: None, fuel: None, memory_bytes: None }
    }

    /// For this hook only.
    pub fn hook(self, hook: impl Into<Option<Hook>>) -> Self {
        Self { hook: hook.into(), ..self }
    }

    /// With these settings, which the policy checks.
    pub fn settings(self, settings: impl Into<Option<Settings>>) -> Self {
        Self { settings: settings.into(), ..self }
    }

    /// With this fuel for each call: at most ten times [the default](Budgets::default_for).
    pub fn fuel(self, fuel: impl Into<Option<u64>>) -> Self {
        Self { fuel: fuel.into(), ..self }
    }

    /// With this memory for each instance: 32 MiB by default, and at most 256 MiB.
    pub fn memory_bytes(self, memory_bytes: impl Into<Option<u64>>) -> Self {
        Self { memory_bytes: memory_bytes.into(), ..self }
    }

    pub(crate) fn hooks(&self, program: &Program) -> Result<Vec<Hook>, Refusal> {
        match self.hook {
            Some(hook) if program.hooks.contains(&hook) => Ok(vec![hook]),
            Some(hook) => Err(Refusal::HookNotExported(hook)),
            None => Ok(program.hooks.clone()),
        }
    }

    pub(crate) fn budgets(&self, hook: Hook) -> Result<Budgets, Refusal> {
        Budgets::requested(hook, self.fuel, self.memory_bytes)
    }

    pub(crate) fn prepare(&self, program: &Arc<Program>, hook: Hook) -> Result<Runnable, Refusal> {
        Runnable::prepare(
            program.clone(),
            hook,
            self.settings.clone().unwrap_or_default(),
            self.budgets(hook)?,
        )
    }
}
