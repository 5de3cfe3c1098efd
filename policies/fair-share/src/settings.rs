//! The operator's settings, and the weights that they give to workers.

use std::hash::{DefaultHasher, Hash, Hasher};

use evenkeel_policy::Pattern;
use evenkeel_policy::poller::MAX_WEIGHT;
use serde::Deserialize;

/// More rules than this could run a decision out of fuel.
const MAX_RULES: usize = 64;

/// The settings of [`FairShare`](crate::FairShare).
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Settings {
    /// Whether the policy only ever removes suggestions. This slows a scale-up, and a worker that joins a
    /// quiet queue stays small.
    pub withhold_only: bool,
    /// The first rule that fits a worker's identity gives its weight. Others have weight 1.
    pub weights: Vec<WeightRule>,
}

/// Gives some workers a larger or smaller share.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WeightRule {
    /// The workers that the rule is for.
    pub identity: Pattern,
    /// Their weight, where 2 is a double share and 0 leaves them alone.
    pub weight: f32,
}

impl Settings {
    pub(crate) fn check(&self) -> Result<(), String> {
        if self.weights.len() > MAX_RULES {
            return Err(format!(
                "`weights` may have {MAX_RULES} rules; use `*` to cover several workers with one"
            ));
        }

        let is_out_of_range = |rule: &WeightRule| !(0.0..=MAX_WEIGHT).contains(&rule.weight);
        match self.weights.iter().position(is_out_of_range) {
            Some(index) => Err(format!("`weights[{index}].weight` must be from 0 to {}", MAX_WEIGHT as u32)),
            None => Ok(()),
        }
    }

    pub(crate) fn weight_of(&self, identity: &str) -> f32 {
        self.weights.iter().find(|rule| rule.identity.matches(identity)).map_or(1.0, |rule| rule.weight)
    }

    /// Returns a hash of the rules. It is never 0, which is what empty memory holds.
    pub(crate) fn weights_fingerprint(&self) -> u32 {
        let mut hasher = DefaultHasher::new();
        for rule in &self.weights {
            rule.identity.to_string().hash(&mut hasher);
            rule.weight.to_bits().hash(&mut hasher);
        }
        hasher.finish() as u32 | 1
    }
}
