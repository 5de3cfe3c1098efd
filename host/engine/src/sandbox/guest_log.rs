//! What the instances of one version tell the host.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::{Digest, Hook};

const MAX_LINES_PER_SECOND: u32 = 10;

pub(crate) struct GuestLog {
    hook: Hook,
    digest: Digest,
    max_lines_per_second: u32,
    current_second: Mutex<Option<LoggedSecond>>,
    memory_discards: AtomicU64,
}

struct LoggedSecond {
    start: Instant,
    lines: u32,
}

impl GuestLog {
    pub(crate) fn new(hook: Hook, digest: Digest) -> Arc<Self> {
        Self::limited(hook, digest, MAX_LINES_PER_SECOND)
    }

    /// A log that drops every line: what a policy says about made-up observations would only mislead.
    pub(crate) fn silent(hook: Hook, digest: Digest) -> Arc<Self> {
        Self::limited(hook, digest, 0)
    }

    /// The number of calls in which the policy could not decode its memory.
    pub(crate) fn memory_discards(&self) -> u64 {
        self.memory_discards.load(Relaxed)
    }

    pub(super) fn count_memory_discard(&self) {
        self.memory_discards.fetch_add(1, Relaxed);
    }

    pub(super) fn write(&self, now: Instant, line: &str) {
        if self.admit(now) {
            tracing::info!(hook = %self.hook, digest = %self.digest, line, "policy log");
        }
    }

    fn limited(hook: Hook, digest: Digest, max_lines_per_second: u32) -> Arc<Self> {
        Arc::new(Self {
            hook,
            digest,
            max_lines_per_second,
            current_second: Mutex::new(None),
            memory_discards: AtomicU64::new(0),
        })
    }

    /// Counts a line, and returns whether it is within the limit.
    fn admit(&self, now: Instant) -> bool {
        let mut current = self.current_second.lock();
        current.take_if(|second| now.duration_since(second.start) >= Duration::from_secs(1));

        let second = current.get_or_insert(LoggedSecond { start: now, lines: 0 });
        second.lines = second.lines.saturating_add(1);
        second.lines <= self.max_lines_per_second
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn log_lines_are_limited_per_second() {
        let log = GuestLog::new(Hook::Poller, Digest::of(b""));
        let start = Instant::now();
        assert_eq!((0..100).filter(|_| log.admit(start)).count(), 10);
        assert!(!log.admit(start + Duration::from_millis(999)));
        assert!(log.admit(start + Duration::from_secs(1)));
    }
}
