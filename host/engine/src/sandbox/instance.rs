//! One configured instance of a policy, in a store of its own.

use std::sync::Arc;

use wasmtime::{Store, Trap};

use super::bindings::{Bindings, Exports};
use super::host_state::HostState;
use super::{GuestLog, Program, address_space, printable, summary};
use crate::hook::{HookKind, with_kind};
use crate::{Budgets, Fault, Hook, Refusal};

/// The fuel for instantiating, describing and configuring. Interpreted guests start slowly.
const START_UP_FUEL: u64 = 1_000_000_000;
/// The most text that crosses from the policy to the host at once, as a log line or an error.
pub(super) const MAX_TEXT_BYTES: usize = 16 << 10;
const MAX_DESCRIPTION_BYTES: usize = 64;

/// After any fault the store refuses further calls, and the instance must be dropped.
pub(crate) struct Instance {
    store: Store<HostState>,
    exports: Exports,
    fuel_budget: u64,
    description: Description,
}

/// How a policy introduces itself.
#[derive(Clone)]
pub(crate) struct Description {
    pub(crate) name: String,
    pub(crate) memory_layout: String,
}

impl Instance {
    pub(crate) fn start(
        program: &Program,
        hook: Hook,
        settings: &str,
        budgets: Budgets,
        log: Arc<GuestLog>,
    ) -> Result<Self, Refusal> {
        with_kind!(hook, |Kind| Self::instantiate::<Kind>(program, budgets, log)?.configure::<Kind>(settings))
    }

    /// Asks a policy to introduce itself, which needs no settings.
    pub(crate) fn describe(program: &Program, hook: Hook, budgets: Budgets) -> Result<Description, Refusal> {
        let log = GuestLog::silent(hook, program.digest);
        let instance = with_kind!(hook, |Kind| Self::instantiate::<Kind>(program, budgets, log))?;
        Ok(instance.description)
    }

    /// Makes one decision within the budgets. `K` is the hook that the instance was started for.
    #[inline(always)]
    pub(crate) fn decide<K: Bindings>(&mut self, question: K::Question) -> Result<K::Answer, Fault> {
        self.store.data_mut().begin_call();
        let refuelled = self.store.set_fuel(self.fuel_budget);
        let answer = refuelled.and_then(|()| K::decide(&self.exports, &mut self.store, question));
        answer.map_err(|error| classify(&mut self.store, &error, self.fuel_budget))
    }

    /// The question of the last decision, which the caller may take.
    #[inline(always)]
    pub(crate) fn last_question<K: Bindings>(&mut self) -> &mut Option<K::Question> {
        K::last_question(&mut self.store.data_mut().questions)
    }

    pub(crate) fn description(&self) -> &Description {
        &self.description
    }

    pub(crate) fn memory_used(&self) -> u64 {
        self.store.data().memory_used
    }

    /// The fuel that the start used. It is known only until the first decision.
    pub(crate) fn start_up_fuel(&self) -> u64 {
        START_UP_FUEL.saturating_sub(self.store.get_fuel().unwrap_or(0))
    }

    /// The fuel that the last decision used.
    pub(crate) fn fuel_used(&self) -> u64 {
        self.fuel_budget - self.store.get_fuel().unwrap_or(0)
    }

    fn instantiate<K: HookKind>(
        program: &Program,
        budgets: Budgets,
        log: Arc<GuestLog>,
    ) -> Result<Self, Refusal> {
        let mut store = Store::new(program.linked.engine(), HostState::new(budgets.memory_bytes, log));
        store.limiter(|state| state);
        store.set_hostcall_fuel(MAX_TEXT_BYTES);
        // The contract has no resources.
        store.set_max_component_handles(0);

        let started = store.set_fuel(START_UP_FUEL).and_then(|()| program.linked.instantiate(&mut store));
        let started = started.map_err(|error| start_up_fault(K::HOOK, &mut store, &error))?;
        let exports = K::load(&program.linked, &mut store, &started)
            .map_err(|error| Refusal::WrongTypes(summary(&error)))?;

        let description =
            K::describe(&exports, &mut store).map_err(|error| start_up_fault(K::HOOK, &mut store, &error))?;
        check_label(&description.name, "name")?;
        check_label(&description.memory_layout, "memory layout")?;
        Ok(Self { store, exports, fuel_budget: budgets.fuel, description })
    }

    fn configure<K: HookKind>(mut self, settings: &str) -> Result<Self, Refusal> {
        match K::configure(&self.exports, &mut self.store, settings) {
            Ok(Ok(())) => {
                self.store.set_hostcall_fuel(K::MAX_ANSWER_BYTES);
                Ok(self)
            }
            Ok(Err(reason)) => {
                Err(Refusal::BadSettings { policy: self.description.name, reason: printable(&reason) })
            }
            Err(error) => Err(start_up_fault(K::HOOK, &mut self.store, &error)),
        }
    }
}

#[cold]
fn classify(store: &mut Store<HostState>, error: &wasmtime::Error, fuel_budget: u64) -> Fault {
    if let Some(fault) = error.downcast_ref::<Fault>() {
        return fault.clone();
    }
    match error.downcast_ref::<Trap>() {
        Some(Trap::OutOfFuel) => Fault::OutOfFuel { budget: fuel_budget },
        Some(Trap::StackOverflow) => Fault::StackOverflow,
        Some(trap) => match store.data_mut().last_log_line.take() {
            Some(line) => Fault::Trap(format!("{trap}; last log line: {line}")),
            None => Fault::Trap(trap.to_string()),
        },
        None => Fault::Contract(summary(error)),
    }
}

fn start_up_fault(hook: Hook, store: &mut Store<HostState>, error: &wasmtime::Error) -> Refusal {
    if let Some(problem) = address_space::explain_failure(error) {
        return Refusal::NoRoom(problem);
    }
    Refusal::Faulted { hook, stage: "to start", fault: classify(store, error, START_UP_FUEL) }
}

fn check_label(text: &str, what: &'static str) -> Result<(), Refusal> {
    let is_fit = (1..=MAX_DESCRIPTION_BYTES).contains(&text.len()) && !text.contains(char::is_control);
    if is_fit { Ok(()) } else { Err(Refusal::BadDescription(what)) }
}
