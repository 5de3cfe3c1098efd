//! Names each call's tenant, and makes that the fairness key, so that Temporal takes the tenants in turns.
//!
//! Rules give a tenant a weight, a priority, a rate or a refusal. With no `rate` and no rule, it refuses nothing.

mod settings;
mod tenant_from;

use evenkeel_policy::admission::{Admitted, Decision, Kind, Limit, Observation, Policy, Refused};

use settings::Rule;
pub use settings::Settings;

/// The `fair-tenants` admission policy.
#[derive(Clone, Debug)]
pub struct FairTenants {
    settings: Settings,
}

impl Policy for FairTenants {
    const NAME: &str = "fair-tenants";
    type Settings = Settings;

    fn new(settings: Settings) -> Result<Self, String> {
        settings.check()?;
        Ok(Self { settings })
    }

    fn decide(&self, seen: &Observation) -> Decision {
        let tenant = self.settings.tenant_from.tenant_of(seen);
        let rule = self.settings.rules.iter().find(|rule| rule.tenant.matches(&tenant));

        if let Some(Rule { refuse: Some(reason), is_final, .. }) = rule
            && seen.kind.adds_work()
        {
            return Decision::Refuse(Refused { tenant, reason: reason.clone(), is_final: *is_final });
        }

        let mut admitted = Admitted { tenant, limit: self.limit(seen.kind, rule), ..Admitted::default() };
        if seen.kind == Kind::Start {
            self.set_priority(&mut admitted, seen, rule);
        }
        Decision::Admit(admitted)
    }
}

impl FairTenants {
    fn limit(&self, kind: Kind, rule: Option<&Rule>) -> Option<Limit> {
        if rule.is_some_and(|rule| rule.unlimited) {
            return None;
        }

        let usual = self.settings.allowance(kind);
        let own = rule.map(|rule| rule.allowance(kind)).unwrap_or_default();
        let rate = own.rate.or(usual.rate)?;
        // The usual burst goes with the usual rate, and may be far too small for another.
        let burst = own.burst.or(usual.burst.filter(|_| own.rate.is_none()));
        Some(Limit::calls(rate, burst.unwrap_or(rate.max(1.0))))
    }

    fn set_priority(&self, admitted: &mut Admitted, seen: &Observation, rule: Option<&Rule>) {
        admitted.priority = rule.and_then(|rule| rule.priority);
        let own = seen.priority();
        if self.settings.keep_own_key && !own.fairness_key.is_empty() {
            return;
        }

        admitted.fairness_key = Some(admitted.tenant.clone());
        // Otherwise a caller could give its own tenant any share.
        let usual_weight = (own.fairness_weight != 0.0).then_some(1.0);
        admitted.fairness_weight = rule.and_then(|rule| rule.weight).or(usual_weight);
    }
}

evenkeel_policy::export_admission!(FairTenants);
