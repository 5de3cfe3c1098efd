//! The poller hook's values to and from their WIT form.

use evenkeel_policy::hook::{PollerAnswer, PollerMemory, PollerQuestion, millis};
use evenkeel_policy::poller::{Details, Fleet, Names, Pool, PoolKind, Verdict};

use super::evenkeel::policy::host;
use super::exports::evenkeel::policy::poller as wit;

#[inline]
pub(crate) fn lower(PollerQuestion { seen, memory }: &PollerQuestion) -> (wit::Observation, wit::Memory) {
    let Pool { reported_target, sent_since_report, weight } = seen.pool;
    let Fleet { size, total_weight, total_target } = seen.fleet;
    let seen = wit::Observation {
        proposed: seen.proposed,
        pool: wit::Pool { reported_target, sent_since_report, weight },
        fleet: wit::Fleet { size, total_weight, total_target },
        now_ms: seen.now.as_millis() as u64,
    };
    (seen, wit::Memory { fleet: memory.fleet.into(), pool: memory.pool.into() })
}

pub(crate) fn lower_names(names: &Names) -> host::PoolNames {
    let Names { namespace, queue, kind, deployment, identity } = names.clone();
    let kind = match kind {
        PoolKind::Workflow => host::PoolKind::Workflow,
        PoolKind::Sticky => host::PoolKind::Sticky,
        PoolKind::Activity => host::PoolKind::Activity,
        PoolKind::Nexus => host::PoolKind::Nexus,
    };
    host::PoolNames { namespace, queue, kind, deployment, identity }
}

pub(crate) fn lower_details(details: Details) -> host::PoolDetails {
    host::PoolDetails {
        report_age_ms: millis(details.report_age),
        open_polls: details.open_polls,
        slots: details.slots,
        lowest_target: details.lowest_target,
        highest_target: details.highest_target,
        poll_wait_ms: millis(details.poll_wait),
        backlog: details
            .backlog
            .map(|backlog| host::Backlog { size: backlog.size, age_ms: millis(backlog.age) }),
    }
}

#[inline]
pub(crate) fn lift(wit::Answer { verdict, weight, memory }: wit::Answer) -> PollerAnswer {
    PollerAnswer {
        verdict: match verdict {
            wit::Verdict::Forward => Verdict::Forward,
            wit::Verdict::Withhold => Verdict::Withhold,
            wit::Verdict::Replace(delta) => Verdict::Replace(delta),
        },
        weight,
        memory: PollerMemory { fleet: memory.fleet.into(), pool: memory.pool.into() },
    }
}
