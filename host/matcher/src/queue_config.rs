//! The settings that each queue keeps in the store.

use std::collections::BTreeMap;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::task::check_fairness_key;
use crate::{Error, refuse_if};

const MAX_WEIGHT_OVERRIDES: usize = 1000;
const MAX_NOTE_BYTES: usize = 1000;
const MIN_WEIGHT: f32 = 0.001;

/// One queue's stored settings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct QueueConfig {
    /// The version rises with each update, from 0 for a queue that has had none.
    pub version: u64,
    /// The limit on the whole queue. It overrides the limit that workers ask for.
    pub rate_limit: Option<RateLimit>,
    /// The limit on each fairness key, which is multiplied by the key's weight.
    pub key_rate_limit: Option<RateLimit>,
    /// Weights by fairness key, which override those of tasks added from now on. At most 1,000.
    pub weights: BTreeMap<String, f32>,
}

/// A limit on dispatches, with a burst of one second's worth.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RateLimit {
    /// The tasks allowed each second. 0 pauses dispatch.
    pub per_second: f32,
    /// Why it was set.
    pub reason: String,
    /// Who set it.
    pub set_by: String,
    /// When it was set.
    #[serde(with = "humantime_serde")]
    pub set_at: Option<SystemTime>,
}

impl RateLimit {
    /// Creates a limit with no note.
    pub fn new(per_second: f32) -> Self {
        Self { per_second, reason: String::new(), set_by: String::new(), set_at: None }
    }
}

impl QueueConfig {
    pub(crate) fn check(&self) -> Result<(), Error> {
        for limit in [&self.rate_limit, &self.key_rate_limit].into_iter().flatten() {
            check_rate(limit.per_second.into())?;
            let is_long = limit.reason.len().max(limit.set_by.len()) > MAX_NOTE_BYTES;
            refuse_if(
                is_long,
                format_args!("a reason or an identity is over {MAX_NOTE_BYTES} bytes; shorten it"),
            )?;
        }

        let are_too_many = self.weights.len() > MAX_WEIGHT_OVERRIDES;
        refuse_if(
            are_too_many,
            format_args!("a queue can override {MAX_WEIGHT_OVERRIDES} weights; unset some"),
        )?;
        for (key, &weight) in &self.weights {
            let is_positive = weight.is_finite() && weight > 0.0;
            refuse_if(!is_positive, "a weight override must be a positive number")?;
            check_fairness_key(key)?;
        }
        Ok(())
    }

    /// Returns the weight in force for a task that asks for `requested`.
    pub(crate) fn weight(&self, key: &str, requested: f32) -> f64 {
        let own = if requested > 0.0 { requested } else { 1.0 };
        self.weights.get(key).copied().unwrap_or(own).max(MIN_WEIGHT).into()
    }
}

pub(crate) fn check_rate(per_second: f64) -> Result<(), Error> {
    refuse_if(!(0.0..).contains(&per_second), "a rate limit must be 0, which pauses dispatch, or more")
}
