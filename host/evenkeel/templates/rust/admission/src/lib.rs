//! Takes each namespace for a tenant, gives it its turn, and limits how fast it adds work.

use evenkeel_policy::admission::{Admitted, Decision, Limit, Observation, Policy};
use serde::Deserialize;

/// What the operator writes, in TOML or JSON. An unknown key is refused.
#[derive(Deserialize)]
#[serde(default)]
pub struct Settings {
    /// The calls that add work, for each tenant and second.
    rate: f32,
}

impl Default for Settings {
    fn default() -> Self {
        Self { rate: 50.0 }
    }
}

pub struct MyPolicy {
    settings: Settings,
}

impl Policy for MyPolicy {
    const NAME: &str = "{{name}}";
    type Settings = Settings;

    fn new(settings: Settings) -> Result<Self, String> {
        if settings.rate <= 0.0 {
            return Err("`rate` must be above 0".into());
        }
        Ok(Self { settings })
    }

    fn decide(&self, seen: &Observation) -> Decision {
        if !seen.kind.adds_work() {
            return Decision::Pass;
        }

        // The host keeps the bucket, and refuses what is over the limit.
        Decision::Admit(Admitted {
            tenant: seen.namespace.clone(),
            limit: Some(Limit::calls(self.settings.rate, self.settings.rate)),
            fairness_key: Some(seen.namespace.clone()),
            ..Admitted::default()
        })
    }
}

evenkeel_policy::export_admission!(MyPolicy);

#[cfg(test)]
mod tests {
    use evenkeel_policy::testing::{TestCall, TestCallers};

    use super::*;

    #[test]
    fn one_tenants_flood_leaves_another_its_rate() {
        let mut callers = TestCallers::<MyPolicy>::new(r#"{"rate": 10}"#).unwrap();
        assert_eq!(callers.offer(&TestCall::start("noisy"), 100), 10);
        assert_eq!(callers.offer(&TestCall::start("quiet"), 3), 3);
    }

    #[test]
    fn reads_have_no_limit() {
        let callers = TestCallers::<MyPolicy>::new("{}").unwrap();
        assert_eq!(callers.decide(&TestCall::list("noisy")), Decision::Pass);
    }

    #[test]
    fn bad_settings_are_refused() {
        for settings in [r#"{"rate": 0}"#, r#"{"rat": 5}"#] {
            assert!(TestCallers::<MyPolicy>::new(settings).is_err());
        }
    }
}
