//! The host's side of one instance: its imports and its memory limit.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use evenkeel_policy::hook::PollerQuestion;
use evenkeel_policy::poller::Observation;
use parking_lot::Mutex;
use wasmtime::{ResourceLimiter, ensure, format_err};

use super::bindings::evenkeel::policy::{host, types};
use super::{poller, printable};
use crate::{Digest, Fault, Hook};

/// Fuel does not count time in the host, so a loop over an import needs its own bound.
const MAX_IMPORT_CALLS: u32 = 4096;
const MAX_LOG_LINES_PER_SECOND: u32 = 10;
/// Of each: core instances, memories and tables. A Python guest has dozens of instances.
const MAX_CORE_ITEMS: usize = 128;
const MAX_MEMORIES: usize = 4;

/// The data of one store.
pub(super) struct Guest {
    /// Set during a poller decision.
    pub(super) question: Option<PollerQuestion>,
    pub(super) last_line: Option<String>,
    import_calls: u32,
    pub(super) memory_used: u64,
    memory_budget: u64,
    log: Arc<GuestLog>,
}

impl Guest {
    pub(super) fn new(memory_budget: u64, log: Arc<GuestLog>) -> Self {
        Self { question: None, last_line: None, import_calls: 0, memory_used: 0, memory_budget, log }
    }

    #[inline]
    pub(super) fn begin_call(&mut self) {
        self.import_calls = 0;
        self.last_line = None;
    }

    fn count_import_call(&mut self) -> wasmtime::Result<()> {
        self.import_calls += 1;
        ensure!(
            self.import_calls <= MAX_IMPORT_CALLS,
            "it called the host over {MAX_IMPORT_CALLS} times in one call"
        );
        Ok(())
    }

    fn current_observation(&mut self) -> wasmtime::Result<&Observation> {
        self.count_import_call()?;
        self.question
            .as_ref()
            .map(|question| &question.seen)
            .ok_or_else(|| format_err!("it asked about a pool outside a poller decision"))
    }

    /// One budget covers all of an instance's memories and tables.
    fn grow(&mut self, bytes: u64) -> wasmtime::Result<bool> {
        let needed = self.memory_used.saturating_add(bytes);
        if needed > self.memory_budget {
            return Err(Fault::OutOfMemory { needed, budget: self.memory_budget }.into());
        }
        self.memory_used = needed;
        Ok(true)
    }
}

impl types::Host for Guest {}

impl host::Host for Guest {
    fn current_names(&mut self) -> wasmtime::Result<host::PoolNames> {
        Ok(poller::lower_names(&self.current_observation()?.names()))
    }

    fn current_details(&mut self) -> wasmtime::Result<host::PoolDetails> {
        Ok(poller::lower_details(self.current_observation()?.details()))
    }

    fn log(&mut self, message: String) -> wasmtime::Result<()> {
        self.count_import_call()?;
        self.log.write(Instant::now(), self.last_line.insert(printable(&message)));
        Ok(())
    }

    fn memory_discarded(&mut self) -> wasmtime::Result<()> {
        self.log.memory_discards.fetch_add(1, Ordering::Relaxed);
        self.count_import_call()
    }
}

impl ResourceLimiter for Guest {
    fn memory_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        self.grow(desired.saturating_sub(current) as u64)
    }

    fn table_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> wasmtime::Result<bool> {
        self.grow(desired.saturating_sub(current).saturating_mul(size_of::<usize>()) as u64)
    }

    fn instances(&self) -> usize {
        MAX_CORE_ITEMS
    }

    fn tables(&self) -> usize {
        MAX_CORE_ITEMS
    }

    fn memories(&self) -> usize {
        MAX_MEMORIES
    }
}

/// What the instances of one version tell the host.
pub(crate) struct GuestLog {
    hook: Hook,
    digest: Digest,
    /// The start of the current second, and the lines written in it.
    written: Mutex<Option<(Instant, u32)>>,
    pub(crate) memory_discards: AtomicU64,
}

impl GuestLog {
    pub(crate) fn new(hook: Hook, digest: Digest) -> Arc<Self> {
        Arc::new(Self { hook, digest, written: Mutex::new(None), memory_discards: AtomicU64::new(0) })
    }

    /// A log that drops every line: what a policy says about made-up observations would only mislead.
    pub(crate) fn silent(hook: Hook, digest: Digest) -> Arc<Self> {
        let never = Instant::now() + Duration::from_secs(86_400);
        let log = Self::new(hook, digest);
        *log.written.lock() = Some((never, MAX_LOG_LINES_PER_SECOND));
        log
    }

    fn write(&self, now: Instant, line: &str) {
        if self.admit(now) {
            tracing::info!(hook = %self.hook, digest = %self.digest, line, "policy log");
        }
    }

    fn admit(&self, now: Instant) -> bool {
        let mut written = self.written.lock();
        written.take_if(|(since, _)| now.duration_since(*since) >= Duration::from_secs(1));
        let (_, lines) = written.get_or_insert((now, 0));
        *lines = lines.saturating_add(1);
        *lines <= MAX_LOG_LINES_PER_SECOND
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn log_lines_are_limited_per_second() {
        let (log, start) = (GuestLog::new(Hook::Poller, Digest::of(b"")), Instant::now());
        assert_eq!((0..100).filter(|_| log.admit(start)).count(), 10);
        assert!(!log.admit(start + Duration::from_millis(999)));
        assert!(log.admit(start + Duration::from_secs(1)));
    }
}
