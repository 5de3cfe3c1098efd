//! The poller hook's values to and from their WIT form.

use evenkeel_policy::hook::{PollerAnswer, PollerMemory, PollerQuestion, millis};
use evenkeel_policy::poller::{Details, Fleet, Names, Observation, Pool, PoolKind, Verdict};
use wasmtime::Store;
use wasmtime::component::{Instance, InstancePre};

use super::policy_package::evenkeel::policy::host;
use super::policy_package::exports::evenkeel::policy::poller as wit;
use super::{Bindings, Exports, LastQuestions};
use crate::hook::poller::Poller;
use crate::sandbox::Description;
use crate::sandbox::host_state::HostState;

pub(crate) type Functions = wit::Guest;

impl Bindings for Poller {
    type Question = PollerQuestion;
    type Answer = PollerAnswer;

    fn load(
        linked: &InstancePre<HostState>,
        store: &mut Store<HostState>,
        instance: &Instance,
    ) -> wasmtime::Result<Exports> {
        wit::GuestIndices::new(linked)?.load(store, instance).map(Exports::Poller)
    }

    fn describe(exports: &Exports, store: &mut Store<HostState>) -> wasmtime::Result<Description> {
        functions(exports).call_describe(store).map(Description::from)
    }

    fn configure(
        exports: &Exports,
        store: &mut Store<HostState>,
        settings: &str,
    ) -> wasmtime::Result<Result<(), String>> {
        functions(exports).call_configure(store, settings)
    }

    #[inline(always)]
    fn decide(
        exports: &Exports,
        store: &mut Store<HostState>,
        question: PollerQuestion,
    ) -> wasmtime::Result<PollerAnswer> {
        let seen = lower_observation(&question.seen);
        let memory = wit::Memory { fleet: question.memory.fleet.into(), pool: question.memory.pool.into() };
        store.data_mut().questions.poller = Some(question);
        functions(exports).call_decide(store, seen, memory).map(lift_answer)
    }

    #[inline(always)]
    fn last_question(questions: &mut LastQuestions) -> &mut Option<PollerQuestion> {
        &mut questions.poller
    }
}

#[inline(always)]
fn functions(exports: &Exports) -> &Functions {
    let Exports::Poller(functions) = exports else { unreachable!("a hook holds instances of its own kind") };
    functions
}

#[inline]
fn lower_observation(seen: &Observation) -> wit::Observation {
    let Pool { reported_target, sent_since_report, weight } = seen.pool;
    let Fleet { size, total_weight, total_target } = seen.fleet;
    wit::Observation {
        proposed: seen.proposed,
        pool: wit::Pool { reported_target, sent_since_report, weight },
        fleet: wit::Fleet { size, total_weight, total_target },
        now_ms: seen.now.as_millis() as u64,
    }
}

pub(super) fn lower_names(names: &Names) -> host::PoolNames {
    let Names { namespace, queue, kind, deployment, identity } = names.clone();
    let kind = match kind {
        PoolKind::Workflow => host::PoolKind::Workflow,
        PoolKind::Sticky => host::PoolKind::Sticky,
        PoolKind::Activity => host::PoolKind::Activity,
        PoolKind::Nexus => host::PoolKind::Nexus,
    };
    host::PoolNames { namespace, queue, kind, deployment, identity }
}

pub(super) fn lower_details(details: Details) -> host::PoolDetails {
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
fn lift_answer(wit::Answer { verdict, weight, memory }: wit::Answer) -> PollerAnswer {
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
