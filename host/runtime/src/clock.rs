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

/// A smaller difference between the wall clock and the monotonic one is not taken for a step.
const SMALLEST_STEP: Duration = Duration::from_millis(500);

/// The time of day. It runs with tokio's clock, which tests can pause, and follows a step of the wall clock.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    instant: Instant,
    time: SystemTime,
    wall: Option<WallClock>,
}

#[derive(Clone, Copy, Debug)]
struct WallClock {
    read: fn() -> SystemTime,
    /// When the [`Clock`] started, by the system's monotonic clock, which a paused test does not move.
    started: Instant,
}

impl Clock {
    /// Starts a clock that follows the system's.
    pub fn start() -> Self {
        Self::following(SystemTime::now)
    }

    /// Starts a clock that follows this wall clock.
    pub fn following(read: fn() -> SystemTime) -> Self {
        let instant = now();
        let wall = WallClock { read, started: Instant::now() };
        Self { instant, time: read(), wall: Some(wall) }
    }

    /// Creates a clock that reads `time` at `instant`, and follows no other.
    pub fn at(instant: Instant, time: SystemTime) -> Self {
        Self { instant, time, wall: None }
    }

    /// The time of day at an instant since the start.
    pub fn time(&self, instant: Instant) -> SystemTime {
        self.time_at_start() + instant.duration_since(self.instant)
    }

    /// The time of day at which the clock started, as the wall clock now has it.
    fn time_at_start(&self) -> SystemTime {
        let Some(wall) = self.wall else { return self.time };
        let elapsed = wall.started.elapsed();
        let implied = (wall.read)() - elapsed;
        let step = implied.duration_since(self.time).unwrap_or_else(|backwards| backwards.duration());
        if step < SMALLEST_STEP { self.time } else { implied }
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

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn it_runs_with_paused_time_and_follows_a_step_either_way() {
        const HOUR_MICROS: i64 = 3_600_000_000;
        static STEPPED_HOURS: AtomicI64 = AtomicI64::new(0);
        let clock = Clock::following(|| {
            from_micros(to_micros(SystemTime::now()) + STEPPED_HOURS.load(SeqCst) * HOUR_MICROS)
        });
        let started = to_micros(clock.now());
        let hours_passed = || ((to_micros(clock.now()) - started) as f64 / HOUR_MICROS as f64).round();

        tokio::time::sleep(Duration::from_secs(3600)).await;
        assert_eq!(hours_passed(), 1.0);
        STEPPED_HOURS.store(5, SeqCst);
        assert_eq!(hours_passed(), 6.0);
        STEPPED_HOURS.store(-5, SeqCst);
        assert_eq!(hours_passed(), -4.0);
    }
}
