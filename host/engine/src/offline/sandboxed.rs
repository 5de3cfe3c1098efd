//! A policy by itself, with no engine: nothing withdraws it and nothing stands in for it.

use std::sync::{Arc, OnceLock};

use evenkeel_policy::hook::MemoryEpoch;
use parking_lot::Mutex;

use crate::hook::{HookKind, with_exchange};
use crate::live::ConfiguredPolicy;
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
        let program = Arc::new(sandbox.compile(component, Digest::of(component))?);
        Ok(Self { program, options: sandbox.options, first_fault: Arc::default() })
    }

    /// The first fault of any hook that was started from this policy.
    #[doc(hidden)]
    pub fn first_fault(&self) -> Option<&Fault> {
        self.first_fault.get()
    }

    /// Starts one hook with the settings and the budgets of `terms`, and with no trial.
    pub fn start(&self, hook: Hook, terms: &Upload) -> Result<Sandboxed, Refusal> {
        if !self.program.hooks.contains(&hook) {
            return Err(Refusal::HookNotExported(hook));
        }
        let settings = terms.settings.clone().unwrap_or_default();
        let budgets = terms.budgets(hook, &self.options)?;
        let policy = ConfiguredPolicy::start(self.program.clone(), hook, settings, budgets)?;
        Ok(Sandboxed { policy, instance: Mutex::new(None), first_fault: self.first_fault.clone() })
    }
}

/// One hook of a [`Policy`], for a simulation or a replay.
pub struct Sandboxed {
    policy: ConfiguredPolicy,
    instance: Mutex<Option<Instance>>,
    first_fault: Arc<OnceLock<Fault>>,
}

struct Answered<A> {
    answer: A,
    fuel_used: u64,
}

impl Sandboxed {
    /// Asks a question again. Returns the new exchange, with the fuel that it used or its fault.
    ///
    /// If the memory was kept under another layout than this policy's, it gets empty memory.
    #[doc(hidden)]
    pub fn ask_again(&self, exchange: &Exchange, memory_layout: &str) -> (Exchange, Result<u64, Fault>) {
        with_exchange!(exchange, |Kind, question, _| {
            let mut question = question.clone();
            if memory_layout != self.policy.description.memory_layout {
                Kind::clear_memory(&mut question);
            }
            match self.call::<Kind>(|| question.clone()) {
                Ok(Answered { answer, fuel_used }) => (Kind::exchange(question, Some(answer)), Ok(fuel_used)),
                Err(fault) => (Kind::exchange(question, None), Err(fault)),
            }
        })
    }

    /// Answers a host's question, unless the policy faults.
    pub(crate) fn answer<K: HookKind>(
        &self,
        ask: &mut dyn FnMut(MemoryEpoch) -> K::Question,
    ) -> Option<K::Answer> {
        let answered = self.call::<K>(|| ask(MemoryEpoch::default())).ok()?;
        Some(answered.answer)
    }

    fn call<K: HookKind>(&self, ask: impl FnOnce() -> K::Question) -> Result<Answered<K::Answer>, Fault> {
        if K::HOOK != self.policy.hook {
            return Err(Fault::Contract(format!("it was started for the {} hook", self.policy.hook)));
        }
        let mut slot = self.instance.lock();
        let instance = match &mut *slot {
            Some(instance) => instance,
            empty => empty.insert(self.policy.rebuild()?),
        };

        match instance.decide::<K>(ask()) {
            Ok(answer) => Ok(Answered { answer, fuel_used: instance.fuel_used() }),
            Err(fault) => {
                *slot = None;
                self.first_fault.get_or_init(|| fault.clone());
                Err(fault)
            }
        }
    }
}
