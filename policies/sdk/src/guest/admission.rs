//! Converts between the WIT types of the admission hook and the SDK's own.

use std::sync::OnceLock;
use std::time::Duration;

pub(crate) use bindings::evenkeel::admission::host;
use bindings::exports::evenkeel::admission::admission as wit;

use super::Component;
use crate::admission::{
    Admitted, Decision, Kind, Limit, Observation, OverLimit, OwnPriority, Policy, Refused,
};
use crate::hook::Native;

pub mod bindings {
    wit_bindgen::generate!({ path: "wit/admission", world: "admission-policy", pub_export_macro: true });
}

/// Names the exported policy and the static that holds it. The export macro implements this.
pub trait Export {
    type Policy: Policy;
    fn configured() -> &'static OnceLock<Self::Policy>;
}

impl<E: Export> wit::Guest for Component<E> {
    fn describe() -> wit::Description {
        wit::Description { name: E::Policy::NAME.into() }
    }

    fn configure(settings: String) -> Result<(), String> {
        super::configure(E::configured(), || Native::admission(&settings).map(|native| native.0))
    }

    fn decide(seen: wit::Observation) -> wit::Decision {
        match super::decide(E::configured(), |policy, _| policy.decide(&observation(seen))) {
            Decision::Pass => wit::Decision::Pass,
            Decision::Admit(admitted) => wit::Decision::Admit(terms(admitted)),
            Decision::Refuse(Refused { tenant, reason, is_final }) => {
                wit::Decision::Refuse(wit::Refused { tenant, reason, is_final })
            }
        }
    }
}

fn terms(admitted: Admitted) -> wit::Admitted {
    let Admitted { tenant, limit, over_limit, priority, fairness_key, fairness_weight } = admitted;
    let limit = limit.map(|Limit { rate, burst, cost, bucket }| wit::Limit { rate, burst, cost, bucket });
    let over_limit = match over_limit {
        OverLimit::Refuse => wit::OverLimit::Refuse,
        OverLimit::RefuseWith(reason) => wit::OverLimit::RefuseWith(reason),
        OverLimit::Demote(priority) => wit::OverLimit::Demote(priority),
    };
    wit::Admitted { tenant, limit, over_limit, priority, fairness_key, fairness_weight }
}

fn observation(
    wit::Observation { kind, method, namespace, size_bytes, unix_seconds }: wit::Observation,
) -> Observation {
    let kind = match kind {
        wit::Kind::Start => Kind::Start,
        wit::Kind::Signal => Kind::Signal,
        wit::Kind::Update => Kind::Update,
        wit::Kind::Query => Kind::Query,
        wit::Kind::List => Kind::List,
    };
    Observation {
        kind,
        method,
        namespace,
        size_bytes,
        time: Duration::from_secs(unix_seconds),
        details: None,
    }
}

pub(crate) fn current_priority() -> OwnPriority {
    let host::OwnPriority { priority, fairness_key, fairness_weight } = host::current_priority();
    OwnPriority { priority, fairness_key, fairness_weight }
}
