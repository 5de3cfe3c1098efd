//! The matcher's settings.

use std::time::Duration;

/// The matcher's layout, timeouts and bounds. The default is the production profile; for the test
/// profile, see [`testing::config`](crate::testing::config).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The partitions that a queue reads. Any further one that still holds tasks is read too. Default 4.
    pub partitions: u32,
    /// How many of the partitions take new tasks. Default all.
    pub write_partitions: Option<u32>,
    /// Whether fairness keys order a backlog. A change migrates each queue. Default on.
    pub fairness: bool,
    /// How long a poll waits before it comes back empty. Default 60 s.
    pub long_poll_timeout: Duration,
    /// How long a watch of a queue's configuration waits for a change. Default 290 s.
    pub config_poll_timeout: Duration,
    /// How long a queue stays loaded after its last add or poll. Default 5 min.
    pub idle_timeout: Duration,
    /// The most polls that may wait in one queue, and the most configuration watches in all. Default 100,000.
    pub max_polls: usize,
    /// The most queues that may be loaded at once. Default 20,000.
    pub max_queues: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            partitions: 4,
            write_partitions: None,
            fairness: true,
            long_poll_timeout: Duration::from_secs(60),
            config_poll_timeout: Duration::from_secs(290),
            idle_timeout: Duration::from_secs(300),
            max_polls: 100_000,
            max_queues: 20_000,
        }
    }
}

impl Config {
    const MAX_PARTITIONS: u32 = 128;
    const MAX_IDLE_TIMEOUT: Duration = Duration::from_secs(365 * 86_400);

    /// Says which setting is out of range, if one is.
    pub fn check(&self) -> Result<(), String> {
        let require = |holds, key, rule: &str| {
            if holds { Ok(()) } else { Err(format!("`matcher.{key}` must be {rule}")) }
        };

        let max_partitions = Self::MAX_PARTITIONS;
        require(
            (1..=max_partitions).contains(&self.partitions),
            "partitions",
            &format!("from 1 to {max_partitions}"),
        )?;
        let is_read = |count| (1..=self.partitions).contains(&count);
        require(
            self.write_partitions.is_none_or(is_read),
            "write_partitions",
            "from 1 to `matcher.partitions`",
        )?;

        require(self.idle_timeout <= Self::MAX_IDLE_TIMEOUT, "idle_timeout", "at most a year")?;
        for (key, timeout) in
            [("long_poll_timeout", self.long_poll_timeout), ("config_poll_timeout", self.config_poll_timeout)]
        {
            let rule =
                format!("above 0 and at most `matcher.idle_timeout`, which is {:?}", self.idle_timeout);
            require(!timeout.is_zero() && timeout <= self.idle_timeout, key, &rule)?;
        }

        require(self.max_polls > 0, "max_polls", "at least 1")?;
        require(self.max_queues > 0, "max_queues", "at least 1")
    }
}
