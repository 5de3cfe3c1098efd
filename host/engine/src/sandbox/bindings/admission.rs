//! The WIT package `evenkeel:admission`: the hook's values to and from their WIT form, and its host functions.

use std::borrow::Cow;
use std::sync::Arc;

use evenkeel_policy::admission::{
    Admitted, Decision, Kind, Limit, Observation, OverLimit, OwnPriority, Refused,
};
use wasmtime::component::{HasSelf, Instance, InstancePre, Linker};
use wasmtime::{Store, format_err};

use self::evenkeel::admission::host;
use self::exports::evenkeel::admission::admission as wit;
use super::{Bindings, Exports, LastQuestions};
use crate::hook::admission::Admission;
use crate::sandbox::Description;
use crate::sandbox::host_state::HostState;

wasmtime::component::bindgen!({
    path: "wit/admission",
    world: "admission-policy",
    imports: { default: trappable },
});

pub(crate) type Functions = wit::Guest;

pub(super) fn add_host_functions(linker: &mut Linker<HostState>) -> wasmtime::Result<()> {
    AdmissionPolicy::add_to_linker::<_, HasSelf<_>>(linker, |state| state)
}

impl Bindings for Admission {
    type Question = Arc<Observation>;
    type Answer = Decision;

    fn load(
        linked: &InstancePre<HostState>,
        store: &mut Store<HostState>,
        instance: &Instance,
    ) -> wasmtime::Result<Exports> {
        wit::GuestIndices::new(linked)?.load(store, instance).map(Exports::Admission)
    }

    fn describe(exports: &Exports, store: &mut Store<HostState>) -> wasmtime::Result<Description> {
        let wit::Description { name } = functions(exports).call_describe(store)?;
        Ok(Description { name, memory_layout: "none".into() })
    }

    fn configure(
        exports: &Exports,
        store: &mut Store<HostState>,
        settings: &str,
    ) -> wasmtime::Result<Result<(), String>> {
        functions(exports).call_configure(store, settings)
    }

    fn decide(
        exports: &Exports,
        store: &mut Store<HostState>,
        question: Arc<Observation>,
    ) -> wasmtime::Result<Decision> {
        let seen = lower_observation(&question);
        store.data_mut().questions.admission = Some(question);
        Ok(lift_decision(functions(exports).call_decide(store, &seen)?).clamped())
    }

    fn last_question(questions: &mut LastQuestions) -> &mut Option<Arc<Observation>> {
        &mut questions.admission
    }
}

fn functions(exports: &Exports) -> &Functions {
    let Exports::Admission(functions) = exports else {
        unreachable!("a hook holds instances of its own kind")
    };
    functions
}

fn lower_observation(seen: &Observation) -> wit::Observation {
    wit::Observation {
        kind: match seen.kind {
            Kind::Start => wit::Kind::Start,
            Kind::Signal => wit::Kind::Signal,
            Kind::Update => wit::Kind::Update,
            Kind::Query => wit::Kind::Query,
            Kind::List => wit::Kind::List,
        },
        method: seen.method.clone(),
        namespace: seen.namespace.clone(),
        size_bytes: seen.size_bytes,
        unix_seconds: seen.time.as_secs(),
    }
}

fn lift_decision(decision: wit::Decision) -> Decision {
    match decision {
        wit::Decision::Pass => Decision::Pass,
        wit::Decision::Admit(admitted) => Decision::Admit(lift_terms(admitted)),
        wit::Decision::Refuse(wit::Refused { tenant, reason, is_final }) => {
            Decision::Refuse(Refused { tenant, reason, is_final })
        }
    }
}

fn lift_terms(admitted: wit::Admitted) -> Admitted {
    let wit::Admitted { tenant, limit, over_limit, priority, fairness_key, fairness_weight } = admitted;
    let limit = limit.map(|wit::Limit { rate, burst, cost, bucket }| Limit { rate, burst, cost, bucket });
    let over_limit = match over_limit {
        wit::OverLimit::Refuse => OverLimit::Refuse,
        wit::OverLimit::RefuseWith(reason) => OverLimit::RefuseWith(reason),
        wit::OverLimit::Demote(priority) => OverLimit::Demote(priority),
    };
    Admitted { tenant, limit, over_limit, priority, fairness_key, fairness_weight }
}

impl host::Host for HostState {
    fn current_queue(&mut self) -> wasmtime::Result<Option<String>> {
        Ok(current_call(self)?.queue().map(Cow::into_owned))
    }

    fn current_type(&mut self) -> wasmtime::Result<Option<String>> {
        Ok(current_call(self)?.type_name().map(Cow::into_owned))
    }

    fn current_id(&mut self) -> wasmtime::Result<Option<String>> {
        Ok(current_call(self)?.id().map(Cow::into_owned))
    }

    fn current_identity(&mut self) -> wasmtime::Result<Option<String>> {
        Ok(current_call(self)?.identity().map(Cow::into_owned))
    }

    fn current_subject(&mut self) -> wasmtime::Result<Option<String>> {
        Ok(current_call(self)?.subject().map(Cow::into_owned))
    }

    fn current_priority(&mut self) -> wasmtime::Result<host::OwnPriority> {
        let OwnPriority { priority, fairness_key, fairness_weight } = current_call(self)?.priority();
        Ok(host::OwnPriority { priority, fairness_key, fairness_weight })
    }

    fn current_header(&mut self, name: String) -> wasmtime::Result<Option<String>> {
        Ok(current_call(self)?.header(&name).map(Cow::into_owned))
    }

    fn log(&mut self, message: String) -> wasmtime::Result<()> {
        self.count_import_call()?;
        self.write_log_line(&message);
        Ok(())
    }
}

/// Counts a call to the host, and returns the observation that it is about.
fn current_call(state: &mut HostState) -> wasmtime::Result<&Observation> {
    state.count_import_call()?;
    let question = state.questions.admission.as_deref();
    question.ok_or_else(|| format_err!("it asked about a call outside an admission decision"))
}
