//! A bare call of `fair-share`.

use bindings::evenkeel::policy::{host, types};
use bindings::exports::evenkeel::policy::poller as wit;
use evenkeel_engine::{Builtin, Hook};
use evenkeel_policy::hook::{PollerAnswer, PollerMemory, PollerQuestion, millis};
use evenkeel_policy::poller::{Details, Fleet, Observation, Pool, Verdict};
use wasmtime::component::{HasSelf, Linker};

use super::Sandbox;
use crate::{Decision, Traffic};

mod bindings {
    wasmtime::component::bindgen!({ path: "../wit", world: "poller-policy" });
}

/// One instance of `fair-share`.
pub struct BarePoller {
    sandbox: Sandbox<Imports>,
    policy: bindings::PollerPolicy,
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

impl BarePoller {
    /// Starts an instance with the default settings.
    pub fn start() -> wasmtime::Result<Self> {
        let imports = Imports { details: Details::default() };
        let mut sandbox = Sandbox::new(Builtin::FairShare, Hook::Poller, imports)?;
        let Sandbox { component, store, .. } = &mut sandbox;
        let mut linker = Linker::new(store.engine());
        bindings::PollerPolicy::add_to_linker::<_, HasSelf<_>>(&mut linker, |imports| imports)?;

        let policy = bindings::PollerPolicy::instantiate(&mut *store, component, &linker)?;
        policy.evenkeel_policy_poller().call_configure(store, "{}")?.map_err(wasmtime::Error::msg)?;
        Ok(Self { sandbox, policy })
    }

    /// Puts every question to the instance and checks its answers, as [`Traffic::ask`] does for a hook.
    pub fn ask(&mut self, traffic: &Traffic) {
        for Decision { question, answer: expected } in &traffic.decisions {
            assert!(self.decide(question).is_ok_and(|answer| answer == *expected));
        }
    }

    fn decide(&mut self, question: &PollerQuestion) -> wasmtime::Result<PollerAnswer> {
        let PollerQuestion { seen, memory } = question;
        let store = self.sandbox.refuel()?;
        store.data_mut().details = seen.details();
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

        let wit::Answer { verdict, weight, memory } =
            self.policy.evenkeel_policy_poller().call_decide(store, seen, memory)?;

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
