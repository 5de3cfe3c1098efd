//! A policy by itself, with no engine: nothing withdraws it and nothing stands in for it.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use evenkeel_policy::hook::{
    MemoryEpoch, PollerAnswer, PollerHook, PollerQuestion, ThrottleAnswer, ThrottleHook, ThrottleQuestion,
};
use parking_lot::Mutex;

use crate::live::Runnable;
use crate::sandbox::{Instance, Program, Sandbox};
use crate::{Digest, Error, Exchange, Fault, Hook, Options, Refusal, Upload};

/// A compiled component.
pub struct Policy {
    pub(crate) program: Arc<Program>,
    pub(crate) options: Options,
    first_fault: Arc<OnceLock<Fault>>,
}

impl Policy {
    /// Checks and compiles a component as an engine with these options would.
    pub fn compile(component: &[u8], options: Options) -> Result<Self, Error> {
        let sandbox = Sandbox::new(options)?;
        sandbox.admit(component)?;
        Ok(Self {
            program: Arc::new(sandbox.compile(component, Digest::of(component))?),
            options: sandbox.options,
            first_fault: Arc::default(),
        })
    }

    /// Of any call to what it has started.
    #[doc(hidden)]
    pub fn first_fault(&self) -> Option<&Fault> {
        self.first_fault.get()
    }

    /// Starts one hook with the settings and the budgets of `terms`, and with no trial.
    pub fn start(&self, hook: Hook, terms: &Upload) -> Result<Sandboxed, Refusal> {
        self.program.hooks.contains(&hook).then_some(()).ok_or(Refusal::HookNotExported(hook))?;
        let policy = Runnable::start(
            self.program.clone(),
            hook,
            terms.settings.clone().unwrap_or_default(),
            terms.budgets(hook, &self.options)?,
        )?;
        Ok(Sandboxed { policy, instance: Mutex::new(None), first_fault: self.first_fault.clone() })
    }
}

/// One hook of a [`Policy`], for a simulation or a replay.
pub struct Sandboxed {
    policy: Runnable,
    instance: Mutex<Option<Instance>>,
    first_fault: Arc<OnceLock<Fault>>,
}

impl Sandboxed {
    /// Asks a question again. Returns the new exchange, with the fuel that it used or its fault.
    ///
    /// If the memory was kept under another layout than this policy's, it gets empty memory.
    #[doc(hidden)]
    pub fn ask_again(&self, exchange: &Exchange, memory_layout: &str) -> (Exchange, Result<u64, Fault>) {
        fn split<A>(result: Result<(A, u64), Fault>) -> (Option<A>, Result<u64, Fault>) {
            result.map_or_else(|fault| (None, Err(fault)), |(answer, fuel)| (Some(answer), Ok(fuel)))
        }
        let mut exchange = exchange.clone();
        match &mut exchange {
            _ if memory_layout == self.policy.description.memory_layout => {}
            Exchange::Poller(question, _) => question.memory = Default::default(),
            Exchange::Throttle(question, _) => question.memory = Default::default(),
        }
        match exchange {
            Exchange::Poller(question, _) => {
                let (answer, cost) =
                    split(self.call(Hook::Poller, |instance| instance.decide_poller(question.clone())));
                (Exchange::Poller(question, answer), cost)
            }
            Exchange::Throttle(question, _) => {
                let (answer, cost) =
                    split(self.call(Hook::Throttle, |instance| instance.decide_throttle(&question)));
                (Exchange::Throttle(question, answer), cost)
            }
        }
    }

    fn call<A>(
        &self,
        hook: Hook,
        decide: impl FnOnce(&mut Instance) -> Result<A, Fault>,
    ) -> Result<(A, u64), Fault> {
        if hook != self.policy.hook {
            return Err(Fault::Contract(format!("it was started for the {} hook", self.policy.hook)));
        }
        let mut slot = self.instance.lock();
        let instance = match &mut *slot {
            Some(instance) => instance,
            empty => empty.insert(self.policy.rebuild()?),
        };
        decide(instance).map(|answer| (answer, instance.fuel_used())).inspect_err(|fault| {
            *slot = None;
            self.first_fault.get_or_init(|| fault.clone());
        })
    }
}

impl PollerHook for Sandboxed {
    fn decide(&self, _: Instant, ask: &mut dyn FnMut(MemoryEpoch) -> PollerQuestion) -> Option<PollerAnswer> {
        Some(self.call(Hook::Poller, |instance| instance.decide_poller(ask(MemoryEpoch::default()))).ok()?.0)
    }
}

impl ThrottleHook for Sandboxed {
    fn decide(
        &self,
        _: Instant,
        ask: &mut dyn FnMut(MemoryEpoch) -> ThrottleQuestion,
    ) -> Option<ThrottleAnswer> {
        Some(
            self.call(Hook::Throttle, |instance| instance.decide_throttle(&ask(MemoryEpoch::default())))
                .ok()?
                .0,
        )
    }
}
