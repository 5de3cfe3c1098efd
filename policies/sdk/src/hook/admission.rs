//! The admission hook as a host calls it.

use std::sync::Arc;
use std::time::Instant;

use super::Native;
use crate::admission::{Decision, Observation, Policy};
use crate::settings;

/// Answers admission questions.
pub trait AdmissionHook: Send + Sync {
    /// Returns a decision that is not yet checked. `None` means that there is no answer and the call must pass.
    fn decide(&self, now: Instant, seen: &Arc<Observation>) -> Option<Decision>;

    /// Whether every call would pass, so that none needs to be read.
    fn is_idle(&self) -> bool {
        false
    }
}

impl<P: Policy> Native<P> {
    /// Builds an admission policy from settings in JSON.
    pub fn admission(settings: &str) -> Result<Self, String> {
        let settings = settings::parse(settings)?;
        P::new(settings).map(Self)
    }
}

impl<P: Policy> AdmissionHook for Native<P> {
    fn decide(&self, _: Instant, seen: &Arc<Observation>) -> Option<Decision> {
        Some(self.0.decide(seen))
    }
}
