//! A request to run a policy, and the checks that it must pass.

use std::borrow::Cow;
use std::sync::Arc;

use crate::hook::wording::cannot_be_bound;
use crate::live::{ConfiguredPolicy, Figure};
use crate::sandbox::Program;
use crate::{
    BindingScope, Budgets, Fault, Guards, Hook, Options, Origin, Refusal, Settings, Stage, Version, remedy,
};

/// A policy that is over its budgets is tried again under these, or the operator's limits, to say what it needs.
const MEASURING: Budgets = Budgets { fuel: 1_000_000_000, memory_bytes: 512 << 20 };
const MAX_SOURCE_CHARS: usize = 500;

/// A component with the settings and budgets that it is to run under, and the role that it is to have.
#[derive(Clone, Default)]
#[must_use]
pub struct Upload {
    /// With `None`, the upload reuses the component of the scope's active version.
    pub(crate) component: Option<Cow<'static, [u8]>>,
    pub(crate) hook: Option<Hook>,
    pub(crate) settings: Option<Settings>,
    pub(crate) fuel: Option<u64>,
    pub(crate) memory_bytes: Option<u64>,
    pub(crate) scope: BindingScope,
    pub(crate) stage: Option<Stage>,
    pub(crate) guards: Guards,
    pub(crate) source: Option<String>,
    pub(crate) origin: Origin,
}

/// A policy that has passed its trial.
pub(crate) struct TriedPolicy {
    pub(crate) policy: ConfiguredPolicy,
    /// The most that a trial call used.
    pub(crate) most_used: Budgets,
}

impl Upload {
    /// Makes the component the default version of every hook that it exports, with no settings and the usual budgets.
    pub fn new(component: impl Into<Cow<'static, [u8]>>) -> Self {
        Self { component: Some(component.into()), ..Self::default() }
    }

    /// Reuses the component that this hook runs already, with no new compile. Its settings and budgets stay
    /// unless they are given.
    pub fn of_active(hook: Hook) -> Self {
        Self::default().hook(hook)
    }

    /// Limits the upload to this hook.
    pub fn hook(self, hook: impl Into<Option<Hook>>) -> Self {
        Self { hook: hook.into(), ..self }
    }

    /// Gives the settings, which the policy checks.
    pub fn settings(self, settings: impl Into<Option<Settings>>) -> Self {
        Self { settings: settings.into(), ..self }
    }

    /// Sets the fuel for each call, up to [`Options::max_fuel`].
    pub fn fuel(self, fuel: impl Into<Option<u64>>) -> Self {
        Self { fuel: fuel.into(), ..self }
    }

    /// Sets the memory for each instance, up to [`Options::max_memory_bytes`].
    pub fn memory_bytes(self, memory_bytes: impl Into<Option<u64>>) -> Self {
        Self { memory_bytes: memory_bytes.into(), ..self }
    }

    /// Binds the version to these fleets only, and so limits the upload to hooks that can be bound.
    pub fn scope(self, scope: BindingScope) -> Self {
        Self { scope, ..self }
    }

    /// Makes the version the hook's candidate, in place of any other.
    pub fn stage(self, stage: impl Into<Option<Stage>>) -> Self {
        Self { stage: stage.into(), ..self }
    }

    /// Sets the limits past which a candidate is withdrawn.
    pub fn guards(self, guards: Guards) -> Self {
        Self { guards, ..self }
    }

    /// Notes where the component came from, such as an OCI reference.
    pub fn source(self, source: impl Into<Option<String>>) -> Self {
        let source = source.into().map(|source| source.chars().take(MAX_SOURCE_CHARS).collect());
        Self { source, ..self }
    }

    /// Says who asks for the upload, and what they knew.
    pub fn origin(self, origin: Origin) -> Self {
        Self { origin, ..self }
    }

    /// Takes a version's source, and its settings and budgets where the upload gives none.
    pub(crate) fn inherit_from(&mut self, version: &Version) {
        self.fuel.get_or_insert(version.budgets.fuel);
        self.memory_bytes.get_or_insert(version.budgets.memory_bytes);
        self.settings.get_or_insert_with(|| version.settings.clone());
        self.source = version.source.clone();
    }

    /// Makes the checks that need no compile.
    pub(crate) fn check(&self) -> Result<(), Refusal> {
        self.check_stage()?;
        self.check_scope()
    }

    fn check_stage(&self) -> Result<(), Refusal> {
        match self.stage {
            Some(Stage::Canary(percent)) => require(
                percent > 0.0 && percent <= 100.0,
                "a canary's share is above 0 and at most 100 %; correct it",
            )?,
            Some(Stage::Shadow) => {
                require(self.guarded_figures().next().is_none(), remedy::GUARDS_ON_SHADOW)?
            }
            None => require(self.guards == Guards::default(), remedy::GUARDS_WITHOUT_STAGE)?,
        }
        require(
            self.guards.max_refusals.is_none_or(|limit| (0.0..=1.0).contains(&limit)),
            "the guard on refusals is a share of the calls; give a number from 0 to 1",
        )?;
        require(
            self.guards.max_imbalance.is_none_or(|limit| (1.0..f64::INFINITY).contains(&limit)),
            "imbalance is the largest pool over the smallest; give a number from 1",
        )
    }

    fn check_scope(&self) -> Result<(), Refusal> {
        require(self.scope.is_default() || self.hook.is_none_or(Hook::can_be_bound), cannot_be_bound())?;
        self.scope.check()
    }

    /// Refuses a guard that none of these hooks has a figure for.
    pub(crate) fn check_guards(&self, hooks: &[Hook]) -> Result<(), Refusal> {
        let Some(first) = hooks.first() else { return Ok(()) };
        let is_observed = |figure| hooks.iter().any(|hook| hook.facts().figures.contains(&figure));
        require(self.guarded_figures().all(is_observed), first.facts().wrong_guard)
    }

    fn guarded_figures(&self) -> impl Iterator<Item = Figure> {
        Figure::ALL.into_iter().filter(|&figure| self.guards.limit(figure).is_some())
    }

    /// The hooks that the upload is for: the one that it names, or else all that are exported and take its scope.
    pub(crate) fn hooks(&self, program: &Program) -> Result<Vec<Hook>, Refusal> {
        let is_meant = |hook: &Hook| match self.hook {
            Some(named) => *hook == named,
            None => self.scope.is_default() || hook.can_be_bound(),
        };
        let hooks: Vec<_> = program.hooks.iter().copied().filter(is_meant).collect();
        if hooks.is_empty() {
            return Err(Refusal::HookNotExported(self.hook.unwrap_or(Hook::IMPLIED)));
        }
        Ok(hooks)
    }

    /// The budgets that the upload asks for, or else the usual ones, within the operator's limits.
    pub(crate) fn budgets(&self, hook: Hook, options: &Options) -> Result<Budgets, Refusal> {
        let usual = Budgets::default_for(hook);
        let fuel_limit = BudgetLimit {
            what: "fuel",
            setting: hook.facts().max_fuel_setting,
            limit: options.max_fuel[hook],
        };
        let memory_limit = BudgetLimit {
            what: "bytes of memory",
            setting: "policies.max_memory_mib",
            limit: options.max_memory_bytes,
        };
        Ok(Budgets {
            fuel: fuel_limit.grant(self.fuel, usual.fuel)?,
            memory_bytes: memory_limit.grant(self.memory_bytes, usual.memory_bytes)?,
        })
    }

    /// Starts the policy and puts it through its trial.
    pub(crate) fn prepare(
        &self,
        program: &Arc<Program>,
        hook: Hook,
        options: &Options,
    ) -> Result<TriedPolicy, Refusal> {
        let refusal = match self.try_under(program, hook, self.budgets(hook, options)?) {
            Ok(tried) => return Ok(tried),
            Err(refusal) => refusal,
        };
        let Refusal::Faulted { fault: fault @ (Fault::OutOfFuel { .. } | Fault::OutOfMemory { .. }), .. } =
            &refusal
        else {
            return Err(refusal);
        };

        let generous = Budgets {
            fuel: MEASURING.fuel.max(options.max_fuel[hook]),
            memory_bytes: MEASURING.memory_bytes.max(options.max_memory_bytes),
        };
        match self.try_under(program, hook, generous) {
            Ok(tried) => Err(Refusal::OverBudget { hook, fault: fault.clone(), needs: tried.most_used }),
            Err(_) => Err(refusal),
        }
    }

    fn try_under(
        &self,
        program: &Arc<Program>,
        hook: Hook,
        budgets: Budgets,
    ) -> Result<TriedPolicy, Refusal> {
        let settings = self.settings.clone().unwrap_or_default();
        let policy = ConfiguredPolicy::start(program.clone(), hook, settings, budgets)?;
        let most_used = policy.trial()?;
        Ok(TriedPolicy { policy, most_used })
    }
}

/// An operator's limit on one budget, with the words for a refusal.
struct BudgetLimit {
    what: &'static str,
    setting: &'static str,
    limit: u64,
}

impl BudgetLimit {
    fn grant(self, asked: Option<u64>, usual: u64) -> Result<u64, Refusal> {
        let Self { what, setting, limit } = self;
        match asked {
            Some(asked) if asked > limit => Err(Refusal::BudgetTooLarge { what, asked, limit, setting }),
            Some(asked) => Ok(asked),
            None => Ok(usual.min(limit)),
        }
    }
}

fn require(holds: bool, problem: &'static str) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(Refusal::BadRollout(problem)) }
}
