//! Tools for the tests of a server that embeds the matcher.

mod conformance;
mod faulty;

use std::time::Duration;

use crate::Config;
pub use conformance::check_store;
pub use faulty::{Call, Fault, FaultyStore};

/// The test profile: queues unload after 30 s, and both kinds of long poll end after 5 s. So a suite does
/// not hold the queues of its finished tests for minutes. Override any field as needed.
pub fn config() -> Config {
    Config {
        idle_timeout: Duration::from_secs(30),
        long_poll_timeout: Duration::from_secs(5),
        config_poll_timeout: Duration::from_secs(5),
        ..Config::default()
    }
}
