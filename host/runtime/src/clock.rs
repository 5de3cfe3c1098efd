//! Time that tests can pause, and its stored form.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

/// Reads tokio's clock, which tests can pause.
pub fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}

/// Sleeps until the deadline, or forever if there is none.
pub async fn sleep_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
        None => std::future::pending().await,
    }
}

/// The time of day, but monotonic, so that a step of the system's clock expires nothing.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    instant: Instant,
    time: SystemTime,
}

impl Clock {
    /// Starts a clock that agrees with the system's clock at this moment.
    pub fn start() -> Self {
        Self::at(now(), SystemTime::now())
    }

    /// Creates a clock that reads `time` at `instant`.
    pub fn at(instant: Instant, time: SystemTime) -> Self {
        Self { instant, time }
    }

    /// The time of day at an instant since the start.
    pub fn time(&self, instant: Instant) -> SystemTime {
        self.time + instant.duration_since(self.instant)
    }

    /// The time of day.
    pub fn now(&self) -> SystemTime {
        self.time(now())
    }
}

/// Converts a time to microseconds since 1970, as times are stored.
pub fn to_micros(time: SystemTime) -> i64 {
    let since_epoch = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    since_epoch.as_micros().try_into().unwrap_or(i64::MAX)
}

/// The inverse of [`to_micros`].
pub fn from_micros(micros: i64) -> SystemTime {
    UNIX_EPOCH + Duration::from_micros(micros.max(0) as u64)
}
