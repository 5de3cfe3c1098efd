//! The tables of a throttle scenario, and of an admission scenario.

use serde::Deserialize;

use super::Load;
use super::values::{Amount, Check, Checked, Count, Span, require};

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Applier {
    pub(crate) slots: Count,
    /// How long a task takes to apply, give or take 20 %.
    pub(crate) task_time: Span,
    /// Whether the sender gives listed namespaces lanes.
    pub(crate) isolation: bool,
}

impl Default for Applier {
    fn default() -> Self {
        Self { slots: Count(8), task_time: Span::millis(5), isolation: true }
    }
}

/// A relay between two stock clusters, in the place of a sender with lanes. The applier is then the target's.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Relay {
    pub(crate) shards: Count,
    /// How often the target acks each stream.
    pub(crate) ack_every: Span,
}

impl Default for Relay {
    fn default() -> Self {
        Self { shards: Count(1), ack_every: Span::millis(1000) }
    }
}

impl Check for Relay {
    fn check(&self) -> Result<(), String> {
        require(self.shards.0 <= 512, "a simulated relay has at most 512 `shards`")?;
        require((100..=5000).contains(&self.ack_every.0.as_millis()), "`ack_every` must be from 100ms to 5s")
    }
}

/// The workers that the tenants of an admission scenario share.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct SharedWorkers {
    pub(crate) slots: Count,
    /// How long a task takes, give or take 20 %.
    pub(crate) task_time: Span,
}

impl Default for SharedWorkers {
    fn default() -> Self {
        Self { slots: Count(10), task_time: Span::millis(100) }
    }
}

/// One namespace or tenant, or several that are alike.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Tenant {
    pub(crate) name: String,
    pub(super) count: Count,
    /// Tasks a second throughout, beside any `load`.
    rate: Amount,
    load: Vec<Checked<Load>>,
    pub(crate) task_time: Option<Span>,
    /// The size of a tenant's requests.
    pub(crate) size_bytes: Option<Count>,
    /// Whether a policy should isolate the namespace.
    pub(crate) floods: bool,
}

impl Default for Tenant {
    fn default() -> Self {
        Self {
            name: "namespace".into(),
            count: Count(1),
            rate: Amount(0.0),
            load: Vec::new(),
            task_time: None,
            size_bytes: None,
            floods: false,
        }
    }
}

impl Check for Tenant {
    fn check(&self) -> Result<(), String> {
        require(self.loads().next().is_some(), "a namespace or a tenant needs a `rate` or a `load`")?;
        require((1..=200).contains(&self.name.len()), "`name` must be 1 to 200 bytes long")
    }
}

impl Tenant {
    pub(super) fn members(&self) -> impl Iterator<Item = Self> {
        self.count.names(&self.name).map(|name| Self { name, ..self.clone() })
    }

    pub(crate) fn loads(&self) -> impl Iterator<Item = Load> {
        let listed = self.load.iter().map(|Checked(load)| load.clone());
        let throughout = (self.rate.0 > 0.0).then(|| Load::at_rate(self.rate));
        listed.chain(throughout)
    }

    /// Returns when the namespace's first `load` begins.
    pub(crate) fn flood_start(&self) -> std::time::Duration {
        self.load.iter().map(|Checked(load)| load.from.0).min().unwrap_or_default()
    }
}
