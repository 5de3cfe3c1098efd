//! A relay between two stock clusters. It reads the source at full speed, keeps the queue, and feeds the target only
//! as fast as that applies, so that the throttle policy can choose what goes first.

// `exchange` is the logic of all streams, and `driver` runs it on tokio.
mod backoff;
pub(crate) mod driver;
pub(crate) mod exchange;
mod lane;
mod metrics;
pub(crate) mod order;
mod status;
pub(crate) mod stream;
mod window;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_policy::Pattern;

use crate::NamespaceNames;
#[doc(hidden)]
pub use status::{Backlog, NamespaceStatus, RelayStatus, RelayedStream};

const MIN_BUFFER_BYTES: usize = 1 << 20;

/// A relay's bounds, and what its policy is told.
#[derive(Clone)]
#[non_exhaustive]
pub struct Config {
    /// The most memory for tasks that the target has not finished, over all streams. Default 1 GiB.
    pub max_buffer_bytes: usize,
    /// How often the policy is asked. Default 1 s.
    pub tick: Duration,
    /// Namespaces, by name or id, that are never throttled, whatever the policy says.
    pub protected: Vec<Pattern>,
    /// Gives policies the names behind the ids on the wire.
    pub names: Arc<dyn NamespaceNames>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            max_buffer_bytes: 1 << 30,
            tick: Duration::from_secs(1),
            protected: Vec::new(),
            names: Arc::new(BTreeMap::new()),
        }
    }
}

impl Config {
    /// Says which setting is out of range, if one is.
    pub fn check(&self) -> Result<(), String> {
        if self.max_buffer_bytes < MIN_BUFFER_BYTES {
            return Err("`relay.max_buffer_bytes` must be at least 1048576, which is 1 MiB".into());
        }
        if !(Duration::from_millis(10)..=Duration::from_secs(5)).contains(&self.tick) {
            return Err("`relay.tick` must be from 10ms to 5s".into());
        }
        Ok(())
    }
}
