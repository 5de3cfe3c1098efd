//! The operator's settings, with their defaults and bounds.

use std::time::Duration;

use evenkeel_policy::Pattern;
use serde::Deserialize;

/// More patterns than this could run a decision out of fuel.
const MAX_PATTERNS: usize = 64;

/// The settings of [`NoisyNeighbor`](crate::NoisyNeighbor).
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Settings {
    /// Names or ids that are never listed.
    pub never: Vec<Pattern>,
    /// Names or ids that go to the head of the list when they flood, and so get a lane at the cap.
    pub first: Vec<Pattern>,
    /// The fewest waiting tasks that make a flood. Default 100.
    pub min_backlog: u32,
    /// How long a flood's oldest task must have waited. Default 250 ms.
    #[serde(with = "humantime_serde")]
    pub min_wait: Duration,
    /// How many times the mean backlog of the smaller tenants a flood must hold. Default 4.
    pub outsized_ratio: f64,
    /// How long a drained namespace stays listed. Default 5 s.
    #[serde(with = "humantime_serde")]
    pub release_after: Duration,
    /// How long a silent namespace still counts as a tenant: its tasks may be queued behind the
    /// flood. Default 10 min, which is all that the host remembers.
    #[serde(with = "humantime_serde")]
    pub tenant_window: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            never: Vec::new(),
            first: Vec::new(),
            min_backlog: 100,
            min_wait: Duration::from_millis(250),
            outsized_ratio: 4.0,
            release_after: Duration::from_secs(5),
            tenant_window: Duration::from_secs(600),
        }
    }
}

impl Settings {
    pub(crate) fn check(&self) -> Result<(), String> {
        if self.never.len().max(self.first.len()) > MAX_PATTERNS {
            Err(format!(
                "`never` and `first` may have {MAX_PATTERNS} patterns each; use `*` to cover several names"
            ))
        } else if self.min_backlog == 0 {
            Err("`min_backlog` must be at least 1".into())
        } else if self.outsized_ratio <= 1.0 {
            Err("`outsized_ratio` must be above 1, or an evenly loaded shard is listed".into())
        } else {
            Ok(())
        }
    }
}
