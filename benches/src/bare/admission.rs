//! A bare call of `fair-tenants`.

use std::borrow::Cow;
use std::sync::Arc;

use bindings::evenkeel::admission::host;
use bindings::exports::evenkeel::admission::admission as wit;
use evenkeel_engine::{Builtin, Hook};
use evenkeel_policy::admission::{Admitted, Decision, Details, Kind, Limit, Observation, OwnPriority};
use wasmtime::component::{HasSelf, Linker};
use wasmtime::{bail, ensure};

use super::Sandbox;

mod bindings {
    wasmtime::component::bindgen!({ path: "../wit/admission", world: "admission-policy" });
}

/// One instance of `fair-tenants`.
pub struct BareAdmission {
    sandbox: Sandbox<Imports>,
    policy: bindings::AdmissionPolicy,
}

/// The call that is being decided on.
struct Imports(Arc<Observation>);

impl host::Host for Imports {
    fn current_queue(&mut self) -> Option<String> {
        self.0.queue().map(Cow::into_owned)
    }

    fn current_type(&mut self) -> Option<String> {
        self.0.type_name().map(Cow::into_owned)
    }

    fn current_id(&mut self) -> Option<String> {
        self.0.id().map(Cow::into_owned)
    }

    fn current_identity(&mut self) -> Option<String> {
        self.0.identity().map(Cow::into_owned)
    }

    fn current_subject(&mut self) -> Option<String> {
        self.0.subject().map(Cow::into_owned)
    }

    fn current_priority(&mut self) -> host::OwnPriority {
        let OwnPriority { priority, fairness_key, fairness_weight } = self.0.priority();
        host::OwnPriority { priority, fairness_key, fairness_weight }
    }

    fn current_header(&mut self, name: String) -> Option<String> {
        self.0.header(&name).map(Cow::into_owned)
    }

    fn log(&mut self, _: String) {}
}

impl BareAdmission {
    /// Starts an instance with these settings, in JSON.
    pub fn start(settings: &str) -> wasmtime::Result<Self> {
        let imports = Imports(Arc::new(Observation::new(Kind::Start, "", "", Details::default())));
        let mut sandbox = Sandbox::new(Builtin::FairTenants, Hook::Admission, imports)?;
        let Sandbox { component, store, .. } = &mut sandbox;
        let mut linker = Linker::new(store.engine());
        // The SDK logs through the poller hook's package, and no benchmark logs.
        linker.define_unknown_imports_as_traps(component)?;
        linker.allow_shadowing(true);
        bindings::AdmissionPolicy::add_to_linker::<_, HasSelf<_>>(&mut linker, |imports| imports)?;

        let policy = bindings::AdmissionPolicy::instantiate(&mut *store, component, &linker)?;
        policy
            .evenkeel_admission_admission()
            .call_configure(store, settings)?
            .map_err(wasmtime::Error::msg)?;
        Ok(Self { sandbox, policy })
    }

    /// Decides on a start that the policy admits.
    pub fn decide(&mut self, seen: &Arc<Observation>) -> wasmtime::Result<Decision> {
        ensure!(seen.kind == Kind::Start, "the benchmark has only starts");
        let store = self.sandbox.refuel()?;
        store.data_mut().0 = seen.clone();
        let seen = wit::Observation {
            kind: wit::Kind::Start,
            method: seen.method.clone(),
            namespace: seen.namespace.clone(),
            size_bytes: seen.size_bytes,
            unix_seconds: seen.time.as_secs(),
        };

        let wit::Decision::Admit(terms) =
            self.policy.evenkeel_admission_admission().call_decide(store, &seen)?
        else {
            bail!("the benchmark's settings admit every start");
        };
        let wit::Admitted { tenant, limit, priority, fairness_key, fairness_weight, .. } = terms;
        let limit = limit.map(|wit::Limit { rate, burst, cost, bucket }| Limit { rate, burst, cost, bucket });
        Ok(Decision::Admit(Admitted {
            tenant,
            limit,
            priority,
            fairness_key,
            fairness_weight,
            ..Admitted::default()
        }))
    }
}
