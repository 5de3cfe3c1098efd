//! The host's side of one instance: what its imports read and write, and its memory limit.

use std::sync::Arc;
use std::time::Instant;

use wasmtime::{ResourceLimiter, ensure};

use super::bindings::LastQuestions;
use super::{GuestLog, printable};
use crate::Fault;

/// Fuel does not count time in the host, so a loop over an import needs its own bound.
const MAX_IMPORT_CALLS: u32 = 4096;
/// The limit on core instances, and that on tables. A Python guest has dozens of instances.
const MAX_CORE_ITEMS: usize = 128;
const MAX_MEMORIES: usize = 4;

/// The data of one store.
pub(crate) struct HostState {
    pub(super) questions: LastQuestions,
    /// The last line that the policy has logged in this call.
    pub(super) last_log_line: Option<String>,
    import_calls: u32,
    pub(super) memory_used: u64,
    memory_budget: u64,
    log: Arc<GuestLog>,
}

impl HostState {
    pub(super) fn new(memory_budget: u64, log: Arc<GuestLog>) -> Self {
        let questions = LastQuestions::default();
        Self { questions, last_log_line: None, import_calls: 0, memory_used: 0, memory_budget, log }
    }

    #[inline]
    pub(super) fn begin_call(&mut self) {
        self.import_calls = 0;
        self.last_log_line = None;
    }

    /// Every host function must call this.
    pub(super) fn count_import_call(&mut self) -> wasmtime::Result<()> {
        self.import_calls += 1;
        ensure!(
            self.import_calls <= MAX_IMPORT_CALLS,
            "it called the host over {MAX_IMPORT_CALLS} times in one call"
        );
        Ok(())
    }

    pub(super) fn write_log_line(&mut self, message: &str) {
        let line = printable(message);
        self.log.write(Instant::now(), &line);
        self.last_log_line = Some(line);
    }

    pub(super) fn count_memory_discard(&self) {
        self.log.count_memory_discard();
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

impl ResourceLimiter for HostState {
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
