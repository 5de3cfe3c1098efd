//! One configured instance of a policy, in a store of its own.

use std::sync::Arc;

use evenkeel_policy::hook::{PollerAnswer, PollerQuestion, ThrottleAnswer, ThrottleQuestion};
use wasmtime::{Store, Trap};

use super::bindings::exports::evenkeel::policy as exports;
use super::{Guest, GuestLog, Program, poller, printable, summary, throttle};
use crate::{Budgets, Fault, Hook, Refusal};

/// For instantiating, describing and configuring. Interpreted guests start slowly.
const START_UP_FUEL: u64 = 1_000_000_000;
/// The most that crosses from the policy to the host at once: a log line or an error.
const MAX_TEXT_BYTES: usize = 16 << 10;
const MAX_DESCRIPTION_BYTES: usize = 64;

/// After any fault the store refuses further calls, and the instance must be dropped.
pub(crate) struct Instance {
    store: Store<Guest>,
    exports: Exports,
    fuel: u64,
}

enum Exports {
    Poller(exports::poller::Guest),
    Throttle(exports::throttle::Guest),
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
    ) -> Result<(Self, Description), Refusal> {
        let (mut instance, description) = Self::unconfigured(program, hook, budgets, log)?;
        let configured = match &instance.exports {
            Exports::Poller(guest) => guest.call_configure(&mut instance.store, settings),
            Exports::Throttle(guest) => guest.call_configure(&mut instance.store, settings),
        };
        configured.map_err(|error| start_up_fault(hook, &mut instance.store, &error))?.map_err(|reason| {
            Refusal::BadSettings { policy: description.name.clone(), reason: printable(&reason) }
        })?;
        if hook == Hook::Throttle {
            instance.store.set_hostcall_fuel(throttle::MAX_ANSWER_BYTES);
        }
        Ok((instance, description))
    }

    pub(crate) fn unconfigured(
        program: &Program,
        hook: Hook,
        budgets: Budgets,
        log: Arc<GuestLog>,
    ) -> Result<(Self, Description), Refusal> {
        let wrong_types = |error| Refusal::WrongTypes(summary(&error));
        let mut store = Store::new(program.linked.engine(), Guest::new(budgets.memory_bytes, log));
        store.limiter(|guest| guest);
        store.set_hostcall_fuel(MAX_TEXT_BYTES);
        // The contract has no resources.
        store.set_max_component_handles(0);
        let started = store.set_fuel(START_UP_FUEL).and_then(|()| program.linked.instantiate(&mut store));
        let started = started.map_err(|error| start_up_fault(hook, &mut store, &error))?;

        let exports = match hook {
            Hook::Poller => exports::poller::GuestIndices::new(&program.linked)
                .and_then(|indices| indices.load(&mut store, &started))
                .map(Exports::Poller),
            Hook::Throttle => exports::throttle::GuestIndices::new(&program.linked)
                .and_then(|indices| indices.load(&mut store, &started))
                .map(Exports::Throttle),
        }
        .map_err(wrong_types)?;
        let described = match &exports {
            Exports::Poller(guest) => guest.call_describe(&mut store),
            Exports::Throttle(guest) => guest.call_describe(&mut store),
        }
        .map_err(|error| start_up_fault(hook, &mut store, &error))?;
        let description = Description {
            name: checked_label(described.name, "name")?,
            memory_layout: checked_label(described.memory_layout, "memory layout")?,
        };
        Ok((Self { store, exports, fuel: budgets.fuel }, description))
    }

    #[inline(always)]
    pub(crate) fn decide_poller(&mut self, question: PollerQuestion) -> Result<PollerAnswer, Fault> {
        let Exports::Poller(guest) = &self.exports else {
            unreachable!("a hook holds instances of its own kind")
        };
        let (seen, memory) = poller::lower(&question);
        self.store.data_mut().question = Some(question);
        metered(&mut self.store, self.fuel, |store| guest.call_decide(store, seen, memory)).map(poller::lift)
    }

    pub(crate) fn decide_throttle(&mut self, question: &ThrottleQuestion) -> Result<ThrottleAnswer, Fault> {
        let Exports::Throttle(guest) = &self.exports else {
            unreachable!("a hook holds instances of its own kind")
        };
        let (seen, memory) = throttle::lower(question);
        metered(&mut self.store, self.fuel, |store| guest.call_decide(store, &seen, &memory))
            .and_then(throttle::lift)
    }

    #[inline]
    pub(crate) fn last_poller_question(&self) -> Option<&PollerQuestion> {
        self.store.data().question.as_ref()
    }

    pub(crate) fn memory_used(&self) -> u64 {
        self.store.data().memory_used
    }

    /// By the last decision.
    pub(crate) fn fuel_used(&self) -> u64 {
        self.fuel - self.store.get_fuel().unwrap_or(0)
    }
}

#[inline(always)]
fn metered<T>(
    store: &mut Store<Guest>,
    fuel: u64,
    call: impl FnOnce(&mut Store<Guest>) -> wasmtime::Result<T>,
) -> Result<T, Fault> {
    store.data_mut().begin_call();
    store.set_fuel(fuel).and_then(|()| call(store)).map_err(|error| classify(store, &error, fuel))
}

#[cold]
fn classify(store: &mut Store<Guest>, error: &wasmtime::Error, fuel: u64) -> Fault {
    if let Some(fault) = error.downcast_ref::<Fault>() {
        return fault.clone();
    }
    match error.downcast_ref::<Trap>() {
        Some(Trap::OutOfFuel) => Fault::OutOfFuel { budget: fuel },
        Some(Trap::StackOverflow) => Fault::StackOverflow,
        Some(trap) => Fault::Trap(match store.data_mut().last_line.take() {
            Some(line) => format!("{trap}; last log line: {line}"),
            None => trap.to_string(),
        }),
        None => Fault::Contract(summary(error)),
    }
}

fn start_up_fault(hook: Hook, store: &mut Store<Guest>, error: &wasmtime::Error) -> Refusal {
    Refusal::Faulted { hook, stage: "to start", fault: classify(store, error, START_UP_FUEL) }
}

fn checked_label(text: String, what: &'static str) -> Result<String, Refusal> {
    let is_fit = (1..=MAX_DESCRIPTION_BYTES).contains(&text.len()) && !text.contains(char::is_control);
    if is_fit { Ok(text) } else { Err(Refusal::BadDescription(what)) }
}
