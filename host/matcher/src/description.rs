//! A queue as plain data.

use std::time::{Duration, SystemTime};

use crate::{PRIORITY_LEVELS, QueueConfig};

/// One queue at one moment. For a queue that is not loaded, it has only the backlog and the configuration.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Description {
    /// The identities that have polled in the last five minutes, up to 1,000.
    pub pollers: Vec<Poller>,
    /// The figures of each priority, from priority 1 on.
    pub by_priority: [QueueStats; PRIORITY_LEVELS],
    /// The stored settings.
    pub config: QueueConfig,
    /// The queue's limit in force, in tasks a second.
    pub rate_limit: Option<(f64, RateLimitSource)>,
    /// Whether a limit has held a task back in the last 30 s.
    pub is_rate_limited: bool,
}

/// The polls of one identity.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Poller {
    /// The worker's name for itself, which is often `pid@host`.
    pub identity: String,
    /// When the newest poll arrived.
    pub last_poll: SystemTime,
    /// The limit that the newest poll asked for.
    pub max_tasks_per_second: Option<f64>,
}

/// The figures of a queue, or of one of its priorities, over all partitions.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct QueueStats {
    /// The number of stored tasks. Expired and obsolete ones count until they are read.
    pub backlog: u64,
    /// The age of the oldest task that is next in line or in memory.
    pub backlog_age: Duration,
    /// The tasks added each second, over the last 30 s.
    pub add_rate: f64,
    /// The tasks handed out each second, over the last 30 s.
    pub dispatch_rate: f64,
}

/// Who set a queue's rate limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RateLimitSource {
    /// The limit is [`QueueConfig::rate_limit`].
    Config,
    /// The newest poll asked for the limit.
    Worker,
}

impl Description {
    /// Sums up the figures of all priorities.
    pub fn total(&self) -> QueueStats {
        self.by_priority.iter().fold(QueueStats::default(), |total, level| QueueStats {
            backlog: total.backlog + level.backlog,
            backlog_age: total.backlog_age.max(level.backlog_age),
            add_rate: total.add_rate + level.add_rate,
            dispatch_rate: total.dispatch_rate + level.dispatch_rate,
        })
    }
}
