//! `fair-share` called straight through wasmtime, with fuel and nothing else of the engine's.

use bindings::evenkeel::policy::{host, types};
use bindings::exports::evenkeel::policy::poller as wit;
use evenkeel_engine::{Budgets, Builtin, Hook};
use evenkeel_policy::hook::{PollerAnswer, PollerMemory, PollerQuestion, millis};
use evenkeel_policy::poller::{Details, Fleet, Observation, Pool, Verdict};
use wasmtime::component::{Component, HasSelf, Linker};
use wasmtime::{Config, Store};

use crate::{Decision, Traffic};

mod bindings {
    wasmtime::component::bindgen!({ path: "../wit", world: "poller-policy" });
}

/// One instance, in an engine that is set up as Evenkeel's is.
pub struct Bare {
    store: Store<Imports>,
    policy: bindings::PollerPolicy,
    fuel: u64,
}

struct Imports {
    /// The details of the pool that is being decided on.
    details: Details,
}

impl types::Host for Imports {}

impl host::Host for Imports {
    fn current_details(&mut self) -> host::PoolDetails {
        let Details { report_age, open_polls, slots, lowest_target, highest_target, poll_wait, .. } =
            self.details;
        let report_age_ms = millis(report_age);
        let poll_wait_ms = millis(poll_wait);
        host::PoolDetails {
            report_age_ms,
            open_polls,
            slots,
            lowest_target,
            highest_target,
            poll_wait_ms,
            backlog: None,
        }
    }

    fn current_names(&mut self) -> host::PoolNames {
        unreachable!("`fair-share` reads names only for weights")
    }

    fn log(&mut self, _: String) {}

    fn memory_discarded(&mut self) {}
}

impl Bare {
    /// Starts an instance with the default settings.
    pub fn start() -> wasmtime::Result<Self> {
        let wasmtime = wasmtime::Engine::new(
            Config::new().consume_fuel(true).cranelift_nan_canonicalization(true).concurrency_support(false),
        )?;
        let mut linker = Linker::new(&wasmtime);
        let mut store = Store::new(&wasmtime, Imports { details: Details::default() });
        bindings::PollerPolicy::add_to_linker::<_, HasSelf<_>>(&mut linker, |imports| imports)?;

        let fuel = Budgets::default_for(Hook::Poller).fuel;
        store.set_fuel(fuel)?;

        let component = Component::new(&wasmtime, Builtin::FairShare.component())?;
        let policy = bindings::PollerPolicy::instantiate(&mut store, &component, &linker)?;
        policy.evenkeel_policy_poller().call_configure(&mut store, "{}")?.map_err(wasmtime::Error::msg)?;
        Ok(Self { store, policy, fuel })
    }

    /// Puts every question to the instance and checks its answers, as [`Traffic::ask`] does for a hook.
    pub fn ask(&mut self, traffic: &Traffic) {
        for Decision { question, answer: expected } in &traffic.decisions {
            assert!(self.decide(question).is_ok_and(|answer| answer == *expected));
        }
    }

    fn decide(&mut self, question: &PollerQuestion) -> wasmtime::Result<PollerAnswer> {
        let PollerQuestion { seen, memory } = question;
        self.store.data_mut().details = seen.details();
        let Observation { proposed, pool, fleet, now, .. } = *seen;
        let Pool { reported_target, sent_since_report, weight } = pool;
        let Fleet { size, total_weight, total_target } = fleet;
        let seen = wit::Observation {
            proposed,
            pool: wit::Pool { reported_target, sent_since_report, weight },
            fleet: wit::Fleet { size, total_weight, total_target },
            now_ms: now.as_millis() as u64,
        };
        let memory = wit::Memory { fleet: memory.fleet.into(), pool: memory.pool.into() };

        self.store.set_fuel(self.fuel)?;
        let wit::Answer { verdict, weight, memory } =
            self.policy.evenkeel_policy_poller().call_decide(&mut self.store, seen, memory)?;

        let verdict = match verdict {
            wit::Verdict::Forward => Verdict::Forward,
            wit::Verdict::Withhold => Verdict::Withhold,
            wit::Verdict::Replace(delta) => Verdict::Replace(delta),
        };
        Ok(PollerAnswer {
            verdict,
            weight,
            memory: PollerMemory { fleet: memory.fleet.into(), pool: memory.pool.into() },
        })
    }
}
