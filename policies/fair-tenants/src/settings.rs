//! The operator's settings, with their bounds.

use evenkeel_policy::Pattern;
use evenkeel_policy::admission::Kind;
use serde::Deserialize;

use crate::tenant_from::TenantFrom;

/// More rules than this could run a decision out of fuel.
const MAX_RULES: usize = 200;

/// The settings of [`FairTenants`](crate::FairTenants).
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub(crate) tenant_from: TenantFrom,
    /// Whether a fairness key that the caller has set stands, with its weight.
    pub(crate) keep_own_key: bool,
    rate: Option<f32>,
    burst: Option<f32>,
    read_rate: Option<f32>,
    read_burst: Option<f32>,
    /// The first rule that fits a tenant is its only one.
    pub(crate) rules: Vec<Rule>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Rule {
    pub(crate) tenant: Pattern,
    pub(crate) weight: Option<f32>,
    pub(crate) priority: Option<u32>,
    rate: Option<f32>,
    burst: Option<f32>,
    read_rate: Option<f32>,
    read_burst: Option<f32>,
    #[serde(default)]
    pub(crate) unlimited: bool,
    /// The message with which the tenant's new work is refused.
    pub(crate) refuse: Option<String>,
    /// Whether SDKs give up at once on that refusal.
    #[serde(default, rename = "final")]
    pub(crate) is_final: bool,
}

/// The keys for one kind of call.
#[derive(Clone, Copy, Default)]
pub(crate) struct Allowance {
    pub(crate) rate: Option<f32>,
    pub(crate) burst: Option<f32>,
}

impl Settings {
    pub(crate) fn allowance(&self, kind: Kind) -> Allowance {
        let Self { rate, burst, read_rate, read_burst, .. } = *self;
        if kind.adds_work() {
            Allowance { rate, burst }
        } else {
            Allowance { rate: read_rate, burst: read_burst }
        }
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        if self.rules.len() > MAX_RULES {
            return Err(format!("there may be {MAX_RULES} `rules`; use `*` to cover several tenants"));
        }
        self.allowance(Kind::Start).check("", None)?;
        self.allowance(Kind::List).check("read_", None)?;
        for rule in &self.rules {
            rule.check(self).map_err(|problem| format!("in the rule for `{}`: {problem}", rule.tenant))?;
        }
        Ok(())
    }
}

impl Rule {
    pub(crate) fn allowance(&self, kind: Kind) -> Allowance {
        let Self { rate, burst, read_rate, read_burst, .. } = *self;
        if kind.adds_work() {
            Allowance { rate, burst }
        } else {
            Allowance { rate: read_rate, burst: read_burst }
        }
    }

    fn check(&self, settings: &Settings) -> Result<(), String> {
        self.allowance(Kind::Start).check("", settings.rate)?;
        self.allowance(Kind::List).check("read_", settings.read_rate)?;
        if self.weight.is_some_and(|weight| !(0.001..=1000.0).contains(&weight)) {
            Err("`weight` must be from 0.001 to 1000".into())
        } else if self.priority == Some(0) {
            Err("`priority` must be at least 1, which is the most urgent".into())
        } else if self.refuse.as_ref().is_some_and(|message| message.trim().is_empty()) {
            Err("`refuse` must be the message for the caller".into())
        } else if self.is_final && self.refuse.is_none() {
            Err("`final` needs a message in `refuse`".into())
        } else if self.unlimited && self.rate.or(self.read_rate).is_some() {
            Err("`unlimited` cannot go with a rate; remove one".into())
        } else {
            Ok(())
        }
    }
}

impl Allowance {
    fn check(self, prefix: &str, usual_rate: Option<f32>) -> Result<(), String> {
        if self.rate.is_some_and(|rate| rate <= 0.0) {
            Err(format!("`{prefix}rate` must be above 0; to stop a tenant, give it a rule with `refuse`"))
        } else if self.burst.is_some_and(|burst| burst < 1.0) {
            Err(format!("`{prefix}burst` must be at least 1"))
        } else if self.burst.is_some() && self.rate.or(usual_rate).is_none() {
            Err(format!("`{prefix}burst` needs a `{prefix}rate`"))
        } else {
            Ok(())
        }
    }
}
