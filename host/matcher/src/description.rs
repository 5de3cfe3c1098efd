use std::time::{Duration, SystemTime};

use crate::{PRIORITY_LEVELS, QueueConfig};

/// One queue at one moment. Of a queue that is not loaded, it has the backlog and the configuration.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Description {
    /// One for each identity that has polled in the last five minutes, up to 1,000.
    pub pollers: Vec<Poller>,
    /// From priority 1 on.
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
    /// Often `pid@host`.
    pub identity: String,
    /// When the newest arrived.
    pub last_poll: SystemTime,
    /// The limit that it asked for.
    pub max_tasks_per_second: Option<f64>,
}

/// The figures of a queue, or of one of its priorities, over all partitions.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct QueueStats {
    /// Stored tasks. Expired and obsolete ones count until they are read.
    pub backlog: u64,
    /// Of the oldest task that is next in line or in memory.
    pub backlog_age: Duration,
    /// Tasks a second over the last 30 s.
    pub add_rate: f64,
    /// Likewise.
    pub dispatch_rate: f64,
}

/// Who set a queue's rate limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RateLimitSource {
    /// [`QueueConfig::rate_limit`].
    Config,
    /// The newest poll.
    Worker,
}

impl Description {
    /// Over all priorities.
    pub fn total(&self) -> QueueStats {
        self.by_priority.iter().fold(QueueStats::default(), |total, level| QueueStats {
            backlog: total.backlog + level.backlog,
            backlog_age: total.backlog_age.max(level.backlog_age),
            add_rate: total.add_rate + level.add_rate,
            dispatch_rate: total.dispatch_rate + level.dispatch_rate,
        })
    }
}
