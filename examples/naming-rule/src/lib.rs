//! An admission policy that is no rate limit: it refuses to start work whose id breaks a naming rule.

use evenkeel_policy::Pattern;
use evenkeel_policy::admission::{Decision, Kind, Observation, Policy, Refused};
use serde::Deserialize;

/// The policy, which is also its settings.
#[derive(Deserialize)]
#[serde(default)]
pub struct NamingRule {
    /// The namespaces in which the rule holds.
    namespaces: Pattern,
    /// The form of a good id.
    ids: Pattern,
}

impl Default for NamingRule {
    fn default() -> Self {
        Self { namespaces: Pattern::new("*"), ids: Pattern::new("*/*") }
    }
}

impl Policy for NamingRule {
    const NAME: &str = "naming-rule";
    type Settings = Self;

    fn new(settings: Self) -> Result<Self, String> {
        Ok(settings)
    }

    fn decide(&self, seen: &Observation) -> Decision {
        // Work that was started before the rule must still be able to go on.
        let is_new_work = seen.kind == Kind::Start && seen.method != "ResetWorkflowExecution";
        if !is_new_work || !self.namespaces.matches(&seen.namespace) {
            return Decision::Pass;
        }

        match seen.id() {
            Some(id) if !self.ids.matches(&id) => Decision::Refuse(Refused {
                tenant: seen.namespace.clone(),
                reason: format!("an id must have the form `{}`, and `{id}` does not", self.ids),
                // Trying again would not help.
                is_final: true,
            }),
            _ => Decision::Pass,
        }
    }
}

evenkeel_policy::export_admission!(NamingRule);

#[cfg(test)]
mod tests {
    use evenkeel_policy::testing::{TestCall, TestCallers};

    use super::*;

    #[test]
    fn only_a_start_with_a_bad_id_in_a_covered_namespace_is_refused() {
        let mut callers = TestCallers::<NamingRule>::new(r#"{"namespaces": "prod-*"}"#).unwrap();
        let calls = [
            TestCall::start("prod-eu").with_id("order-1"),
            TestCall::start("prod-eu").with_id("billing/order-1"),
            TestCall::signal("prod-eu").with_id("order-1"),
            TestCall::start("staging").with_id("order-1"),
        ];
        assert_eq!(calls.map(|call| callers.offer(&call, 1)), [0, 1, 1, 1]);
    }
}
