use std::borrow::Cow;
use std::sync::Arc;

use crate::live::Runnable;
use crate::sandbox::Program;
use crate::{Budgets, Fault, Guards, Hook, Options, Origin, Refusal, Scope, Settings, Stage};

/// A policy that is over its budgets is tried again under these, or the operator's limits, to say what it needs.
const MEASURING: Budgets = Budgets { fuel: 1_000_000_000, memory_bytes: 512 << 20 };
const MAX_SOURCE_CHARS: usize = 500;

/// A component with the settings and budgets that it is to run under, and the role that it is to have.
#[derive(Clone, Default)]
#[must_use]
pub struct Upload {
    /// `None` is that of the scope's active version.
    pub(crate) component: Option<Cow<'static, [u8]>>,
    pub(crate) hook: Option<Hook>,
    pub(crate) settings: Option<Settings>,
    pub(crate) fuel: Option<u64>,
    pub(crate) memory_bytes: Option<u64>,
    pub(crate) scope: Scope,
    pub(crate) stage: Option<Stage>,
    pub(crate) guards: Guards,
    pub(crate) source: Option<String>,
    pub(crate) origin: Origin,
}

impl Upload {
    /// To be the default version of every hook that the component exports, with no settings and the usual budgets.
    pub fn new(component: impl Into<Cow<'static, [u8]>>) -> Self {
        Self { component: Some(component.into()), ..Self::default() }
    }

    /// The component that this hook runs already, which is not compiled again. Its settings and budgets stay
    /// unless they are given.
    pub fn of_active(hook: Hook) -> Self {
        Self::default().hook(hook)
    }

    /// For this hook only.
    pub fn hook(self, hook: impl Into<Option<Hook>>) -> Self {
        Self { hook: hook.into(), ..self }
    }

    /// With these settings, which the policy checks.
    pub fn settings(self, settings: impl Into<Option<Settings>>) -> Self {
        Self { settings: settings.into(), ..self }
    }

    /// With this fuel for each call, up to [`Options::max_fuel`].
    pub fn fuel(self, fuel: impl Into<Option<u64>>) -> Self {
        Self { fuel: fuel.into(), ..self }
    }

    /// With this memory for each instance, up to [`Options::max_memory_bytes`].
    pub fn memory_bytes(self, memory_bytes: impl Into<Option<u64>>) -> Self {
        Self { memory_bytes: memory_bytes.into(), ..self }
    }

    /// For these fleets only, and so for the poller hook.
    pub fn scope(self, scope: Scope) -> Self {
        Self { scope, ..self }
    }

    /// As the hook's candidate, in place of any other.
    pub fn stage(self, stage: impl Into<Option<Stage>>) -> Self {
        Self { stage: stage.into(), ..self }
    }

    /// For a candidate.
    pub fn guards(self, guards: Guards) -> Self {
        Self { guards, ..self }
    }

    /// With a note of where it came from, such as an OCI reference.
    pub fn source(self, source: impl Into<Option<String>>) -> Self {
        Self { source: source.into().map(|source| source.chars().take(MAX_SOURCE_CHARS).collect()), ..self }
    }

    /// From this operator.
    pub fn origin(self, origin: Origin) -> Self {
        Self { origin, ..self }
    }

    /// Refuses a guard that none of these hooks has a figure for.
    pub(crate) fn check_guards(&self, hooks: &[Hook]) -> Result<(), Refusal> {
        let Guards { max_imbalance, max_wait, max_lag, .. } = self.guards;
        match hooks {
            [Hook::Poller] if max_lag.is_some() => {
                Err(Refusal::BadRollout("a fleet has no lag; guard its imbalance or its wait"))
            }
            [Hook::Throttle] if max_imbalance.is_some() || max_wait.is_some() => {
                Err(Refusal::BadRollout("a stream has no imbalance and no wait; guard its lag"))
            }
            _ => Ok(()),
        }
    }

    /// What can be refused before a compile.
    pub(crate) fn check(&self) -> Result<(), Refusal> {
        let require = |holds, problem| if holds { Ok(()) } else { Err(Refusal::BadRollout(problem)) };
        let (Guards { max_imbalance, max_wait, max_lag, .. }, Scope { namespace, queue }) =
            (self.guards, &self.scope);
        let percent = if let Some(Stage::Canary(percent)) = self.stage { Some(percent) } else { None };
        require(
            percent.is_none_or(|percent| percent > 0.0 && percent <= 100.0),
            "a canary's share is above 0 and at most 100 %; correct it",
        )?;
        require(
            self.stage.is_some() || self.guards == Guards::default(),
            "guards watch a candidate; add --canary",
        )?;
        require(
            percent.is_some() || (max_imbalance, max_wait, max_lag) == (None, None, None),
            "a shadow changes no figure but its faults; use --canary",
        )?;
        require(
            max_imbalance.is_none_or(|limit| (1.0..f64::INFINITY).contains(&limit)),
            "imbalance is the largest pool over the smallest; give a number from 1",
        )?;
        require(
            self.scope.is_default() || self.hook != Some(Hook::Throttle),
            "only a poller version can be bound; leave out the namespace and the queue",
        )?;
        require(
            [namespace, queue].iter().all(|pattern| (1..=Scope::MAX_PATTERN_BYTES).contains(&pattern.len())),
            "a pattern is 1 to 1000 bytes long; use `*` for any name",
        )
    }

    pub(crate) fn hooks(&self, program: &Program) -> Result<Vec<Hook>, Refusal> {
        match self.hook.or((!self.scope.is_default()).then_some(Hook::Poller)) {
            Some(hook) if program.hooks.contains(&hook) => Ok(vec![hook]),
            Some(hook) => Err(Refusal::HookNotExported(hook)),
            None => Ok(program.hooks.clone()),
        }
    }

    pub(crate) fn budgets(&self, hook: Hook, options: &Options) -> Result<Budgets, Refusal> {
        let within = |what, setting, asked: Option<u64>, usual: u64, limit| match asked {
            Some(asked) if asked > limit => Err(Refusal::BudgetTooLarge { what, asked, limit, setting }),
            _ => Ok(asked.unwrap_or(usual.min(limit))),
        };
        let usual = Budgets::default_for(hook);
        let fuel_setting =
            if hook == Hook::Poller { "policies.max_poller_fuel" } else { "policies.max_throttle_fuel" };
        Ok(Budgets {
            fuel: within("fuel", fuel_setting, self.fuel, usual.fuel, options.max_fuel[hook])?,
            memory_bytes: within(
                "bytes of memory",
                "policies.max_memory_mib",
                self.memory_bytes,
                usual.memory_bytes,
                options.max_memory_bytes,
            )?,
        })
    }

    /// Starts the policy and puts it through its trial. Returns what that used.
    pub(crate) fn prepare(
        &self,
        program: &Arc<Program>,
        hook: Hook,
        options: &Options,
    ) -> Result<(Runnable, Budgets), Refusal> {
        let attempt = |budgets| {
            let policy =
                Runnable::start(program.clone(), hook, self.settings.clone().unwrap_or_default(), budgets)?;
            policy.trial().map(|used| (policy, used))
        };
        attempt(self.budgets(hook, options)?).map_err(|refusal| {
            let Refusal::Faulted {
                fault: fault @ (Fault::OutOfFuel { .. } | Fault::OutOfMemory { .. }), ..
            } = &refusal
            else {
                return refusal;
            };
            let generous = Budgets {
                fuel: MEASURING.fuel.max(options.max_fuel[hook]),
                memory_bytes: MEASURING.memory_bytes.max(options.max_memory_bytes),
            };
            attempt(generous).map_or(refusal.clone(), |(_, needs)| Refusal::OverBudget {
                hook,
                fault: fault.clone(),
                needs,
            })
        })
    }
}
