//! Converts between the WIT types of the poller hook and the SDK's own.

use std::sync::OnceLock;
use std::time::Duration;

use bindings::exports::evenkeel::policy::poller as wit;

use super::{Component, duration, host};
use crate::hook::{Native, PollerMemory, PollerQuestion, call_poller};
use crate::poller::{Backlog, Details, Fleet, Names, Observation, Policy, Pool, PoolKind, Verdict};

pub mod bindings {
    wit_bindgen::generate!({ world: "poller-policy", pub_export_macro: true });
}

/// Names the exported policy and the static that holds it. The export macro implements this.
pub trait Export {
    type Policy: Policy;
    fn configured() -> &'static OnceLock<Self::Policy>;
}

impl<E: Export> wit::Guest for Component<E> {
    fn describe() -> wit::Description {
        wit::Description { name: E::Policy::NAME.into(), memory_layout: E::Policy::MEMORY_LAYOUT.into() }
    }

    fn configure(settings: String) -> Result<(), String> {
        super::configure(E::configured(), || Native::poller(&settings).map(|native| native.0))
    }

    fn decide(seen: wit::Observation, memory: wit::Memory) -> wit::Answer {
        let memory = PollerMemory { fleet: memory.fleet.into(), pool: memory.pool.into() };
        let question = PollerQuestion { seen: observation(seen), memory };
        let answer =
            super::decide(E::configured(), |policy, discarded| call_poller(policy, &question, discarded));

        wit::Answer {
            verdict: match answer.verdict {
                Verdict::Forward => wit::Verdict::Forward,
                Verdict::Withhold => wit::Verdict::Withhold,
                Verdict::Replace(delta) => wit::Verdict::Replace(delta),
            },
            weight: answer.weight,
            memory: wit::Memory { fleet: answer.memory.fleet.into(), pool: answer.memory.pool.into() },
        }
    }
}

fn observation(wit::Observation { proposed, pool, fleet, now_ms }: wit::Observation) -> Observation {
    let wit::Pool { reported_target, sent_since_report, weight } = pool;
    let wit::Fleet { size, total_weight, total_target } = fleet;
    Observation {
        proposed,
        pool: Pool { reported_target, sent_since_report, weight },
        fleet: Fleet { size, total_weight, total_target },
        now: Duration::from_millis(now_ms),
        names_and_details: None,
    }
}

pub(crate) fn current_details() -> Details {
    let details = host::current_details();
    Details {
        report_age: duration(details.report_age_ms),
        open_polls: details.open_polls,
        slots: details.slots,
        lowest_target: details.lowest_target,
        highest_target: details.highest_target,
        poll_wait: duration(details.poll_wait_ms),
        backlog: details.backlog.map(|backlog| Backlog { size: backlog.size, age: duration(backlog.age_ms) }),
    }
}

pub(crate) fn current_names() -> Names {
    let host::PoolNames { namespace, queue, kind, deployment, identity } = host::current_names();
    let kind = match kind {
        host::PoolKind::Workflow => PoolKind::Workflow,
        host::PoolKind::Sticky => PoolKind::Sticky,
        host::PoolKind::Activity => PoolKind::Activity,
        host::PoolKind::Nexus => PoolKind::Nexus,
    };
    Names { namespace, queue, kind, deployment, identity }
}
