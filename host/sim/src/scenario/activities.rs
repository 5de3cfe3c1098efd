//! The tables of a dispatch scenario.

use std::time::Duration;

use serde::Deserialize;

use super::Load;
use super::values::{Amount, Check, Checked, Count, Span, require};

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ActivityQueue {
    pub(crate) namespace: String,
    pub(crate) name: String,
    /// The time from a poll response leaving the server to the next poll arriving, give or take 20 %.
    pub(crate) round_trip: Span,
    /// The pause before a failed attempt is tried again.
    pub(crate) retry_after: Span,
    /// The start-to-close timeout.
    pub(crate) timeout: Span,
}

impl Default for ActivityQueue {
    fn default() -> Self {
        Self {
            namespace: "default".into(),
            name: "queue".into(),
            round_trip: Span::millis(20),
            retry_after: Span::millis(1000),
            timeout: Span::millis(600_000),
        }
    }
}

/// Tasks of one type and length.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Activity {
    /// The name of the type, which tables may share.
    pub(crate) name: String,
    /// The mean time of a task that has a core of speed 1 to itself.
    pub(crate) time: Span,
    /// The standard deviation of the logarithm of that time.
    pub(crate) spread: Amount,
    /// Tasks a second throughout, beside any `load`.
    rate: Amount,
    load: Vec<Checked<Load>>,
}

impl Default for Activity {
    fn default() -> Self {
        Self {
            name: "activity".into(),
            time: Span::millis(400),
            spread: Amount(0.0),
            rate: Amount(0.0),
            load: Vec::new(),
        }
    }
}

impl Check for Activity {
    fn check(&self) -> Result<(), String> {
        require(self.loads().next().is_some(), "an activity needs a `rate` or a `load`")?;
        require(self.spread.0 <= 3.0, "`spread` must be at most 3")?;
        require((1..=200).contains(&self.name.len()), "`name` must be 1 to 200 bytes long")
    }
}

impl Activity {
    pub(crate) fn loads(&self) -> impl Iterator<Item = Load> {
        let listed = self.load.iter().map(|Checked(load)| load.clone());
        listed.chain((self.rate.0 > 0.0).then(|| Load::at_rate(self.rate)))
    }
}

/// One worker with a fixed pool of pollers, or several that are alike.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ActivityWorker {
    pub(crate) name: String,
    pub(super) count: Count,
    pub(crate) pollers: Count,
    pub(crate) slots: Count,
    /// Its tasks share this many cores. With none, they only wait.
    pub(crate) cores: Option<Count>,
    pub(crate) speed: Amount,
    pub(crate) joins: Span,
    pub(crate) crashes: Option<Span>,
    /// When an operator drains it.
    pub(crate) drains: Option<Span>,
    /// When it begins to fail every task at once.
    pub(crate) fails: Option<Span>,
    pub(crate) heals: Option<Span>,
}

impl Default for ActivityWorker {
    fn default() -> Self {
        Self {
            name: "worker".into(),
            count: Count(1),
            pollers: Count(5),
            slots: Count(200),
            cores: None,
            speed: Amount(1.0),
            joins: Span::default(),
            crashes: None,
            drains: None,
            fails: None,
            heals: None,
        }
    }
}

impl Check for ActivityWorker {
    fn check(&self) -> Result<(), String> {
        require(self.pollers <= Count(1000), "`pollers` must be at most 1000")?;
        require(self.speed.0 >= 0.001, "`speed` must be at least 0.001")?;
        require(self.crashes.is_none_or(|end| end > self.joins), "`crashes` must come after `joins`")?;
        require(
            self.heals.is_none_or(|heals| self.fails.is_some_and(|fails| fails < heals)),
            "`heals` must come after `fails`",
        )?;
        require((1..=200).contains(&self.name.len()), "`name` must be 1 to 200 bytes long")
    }
}

impl ActivityWorker {
    pub(super) fn members(&self) -> impl Iterator<Item = Self> {
        self.count.names(&self.name).map(|name| Self { name, ..self.clone() })
    }

    pub(crate) fn is_failing(&self, at: Duration) -> bool {
        self.fails.is_some_and(|fails| fails.0 <= at) && self.heals.is_none_or(|heals| at < heals.0)
    }
}
