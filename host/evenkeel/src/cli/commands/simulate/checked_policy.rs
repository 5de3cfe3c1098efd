//! A policy that is ready to be simulated.

use evenkeel::engine::{Hook, Policy, Settings, Upload};
use evenkeel_sim::{Contender, Scenario};

use crate::distribution::source::{self, refused};
use crate::hooks;

/// A compiled policy that has passed its trial, with the terms that it runs under.
pub(crate) struct CheckedPolicy {
    policy: Policy,
    terms: Upload,
    /// Without these, a scenario's own settings apply.
    pub(super) settings: Option<Settings>,
    /// The text that comes before the policy's name in a table.
    pub(super) label: String,
    pub(super) names: Vec<NameOnHook>,
}

/// What a policy calls itself on one of its hooks.
#[derive(PartialEq)]
pub(super) struct NameOnHook {
    hook: Hook,
    name: String,
}

impl CheckedPolicy {
    pub(crate) fn new(
        component: &[u8],
        terms: Upload,
        settings: Option<Settings>,
        label: &str,
    ) -> anyhow::Result<Self> {
        let policy = source::compile(component)?;
        let inspection = policy.inspect(&terms.clone().settings(settings.clone())).map_err(refused)?;
        let names =
            inspection.hooks.into_iter().map(|found| NameOnHook { hook: found.hook, name: found.name });
        Ok(Self { policy, terms, settings, label: label.into(), names: names.collect() })
    }

    pub(crate) fn hooks(&self) -> impl Iterator<Item = Hook> {
        self.names.iter().map(|named| named.hook)
    }

    /// Returns what the policy calls itself on each of its hooks.
    pub(super) fn own_names(&self) -> impl Iterator<Item = &str> {
        self.names.iter().map(|named| named.name.as_str())
    }

    /// Describes the policy's first fault in any run, if it had one.
    pub(super) fn first_fault(&self) -> Option<String> {
        let fault = self.policy.first_fault()?;
        Some(format!("{} {fault}", self.names[0].name))
    }

    /// Returns the policy as the simulator takes it, or `None` if it lacks the scenario's hook.
    pub(super) fn contender(&self, scenario: &Scenario) -> anyhow::Result<Option<Contender<'_>>> {
        let hook = hooks::of_scenario(scenario);
        let Some(NameOnHook { name, .. }) = self.names.iter().find(|named| named.hook == hook) else {
            return Ok(None);
        };

        let scenario_settings =
            scenario.settings_for(name).map(|text| text.parse()).transpose().map_err(refused)?;
        let terms = self.terms.clone().settings(self.settings.clone().or(scenario_settings));
        let start = move || {
            let started = self.policy.start(hook, &terms).map_err(|refusal| refusal.to_string())?;
            hooks::for_simulator(hook, started)
        };
        Ok(Some(Contender { name: format!("{}{name}", self.label), start: Box::new(start) }))
    }
}
