//! The time of day, which the driver tells and a policy may ask for.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// The whole seconds since 1970, as last told. Clones share them.
#[derive(Clone, Default)]
pub(super) struct TimeOfDay(Arc<AtomicU64>);

impl TimeOfDay {
    pub(super) fn set(&self, since_1970: Duration) {
        self.0.store(since_1970.as_secs(), Relaxed);
    }

    pub(super) fn get(&self) -> Duration {
        Duration::from_secs(self.0.load(Relaxed))
    }
}
