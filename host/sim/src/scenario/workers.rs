//! The tables of a poller scenario.

use serde::Deserialize;

use super::values::{Amount, Check, Count, Span, require};
use crate::{Gate, PollerBehavior};

const MAX_POLLERS: Count = Count(1000);
const DEFAULT_INITIAL_POLLERS: u32 = 5;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Queue {
    pub(crate) namespace: String,
    pub(crate) name: String,
    /// The time from a poll response leaving the server to the next poll arriving, give or take 20 %.
    pub(crate) round_trip: Span,
    /// How long a task holds a worker's slot.
    pub(crate) task_time: Span,
    /// The most tasks that the queue hands out in a second.
    pub(crate) rate_limit: Option<Amount>,
}

impl Default for Queue {
    fn default() -> Self {
        Self {
            namespace: "default".into(),
            name: "queue".into(),
            round_trip: Span::millis(50),
            task_time: Span::default(),
            rate_limit: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Sdk {
    #[serde(alias = "python", alias = "typescript", alias = "dotnet", alias = "ruby")]
    Core,
    Go,
    Java,
    /// An old SDK follows suggestions, and sends no target and no heartbeat.
    Old,
}

impl Sdk {
    pub(crate) fn reports_target(self) -> bool {
        matches!(self, Self::Core | Self::Go)
    }
}

/// One worker, or several that are alike.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Worker {
    pub(crate) name: String,
    pub(super) count: Count,
    pub(crate) sdk: Sdk,
    minimum: Count,
    initial: Option<Count>,
    maximum: Count,
    fixed: Option<Count>,
    pub(crate) slots: Count,
    pub(crate) joins: Span,
    pub(crate) leaves: Option<Span>,
    pub(crate) crashes: Option<Span>,
    /// The share of the pollers that the worker should have.
    pub(crate) weight: Amount,
    can_grow: bool,
}

impl Default for Worker {
    fn default() -> Self {
        Self {
            name: "worker".into(),
            count: Count(1),
            sdk: Sdk::Core,
            minimum: Count(1),
            initial: None,
            maximum: Count(100),
            fixed: None,
            slots: Count(100),
            joins: Span::default(),
            leaves: None,
            crashes: None,
            weight: Amount(1.0),
            can_grow: true,
        }
    }
}

impl Check for Worker {
    fn check(&self) -> Result<(), String> {
        let sizes = [self.minimum, self.initial.unwrap_or(self.minimum), self.maximum, MAX_POLLERS];
        require(
            sizes.is_sorted() && self.fixed <= Some(MAX_POLLERS),
            "`minimum`, `initial` and `maximum` must be in that order, and no pool above 1000",
        )?;
        require(
            self.fixed.is_none() || self.initial.is_none(),
            "a worker has `fixed` or `initial`; remove one",
        )?;
        require(
            self.leaves.is_none() || self.crashes.is_none(),
            "a worker `leaves` or `crashes`; remove one",
        )?;
        require(
            self.leaves.or(self.crashes).is_none_or(|end| end > self.joins),
            "a worker's end must come after `joins`",
        )?;
        require((1..=200).contains(&self.name.len()), "`name` must be 1 to 200 bytes long")
    }
}

impl Worker {
    pub(super) fn members(&self) -> impl Iterator<Item = Self> {
        self.count.names(&self.name).map(|name| Self { name, ..self.clone() })
    }

    pub(crate) fn behavior(&self) -> PollerBehavior {
        if let Some(Count(pollers)) = self.fixed {
            return PollerBehavior::Fixed(pollers);
        }

        let minimum = self.minimum.0;
        let maximum = self.maximum.0;
        let initial =
            self.initial.map_or(DEFAULT_INITIAL_POLLERS.clamp(minimum, maximum), |initial| initial.0);
        PollerBehavior::Autoscaling { minimum, initial, maximum }
    }

    pub(crate) fn gate(&self) -> Gate {
        if matches!(self.sdk, Sdk::Go | Sdk::Java) { Gate::GoJava } else { Gate::Core }
    }

    /// Whether a policy is judged on this worker's share.
    pub(crate) fn can_grow(&self) -> bool {
        self.can_grow && self.fixed.is_none() && self.sdk != Sdk::Old && self.weight.0 > 0.0
    }
}
