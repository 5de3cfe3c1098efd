//! A thread that ends with its owner. The engine needs no async runtime, so its background work runs on these.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use crate::Error;

/// Repeats a step that blocks, until it is dropped.
pub(crate) struct OwnedThread {
    must_stop: Arc<AtomicBool>,
    /// Makes the step that is under way return.
    wake: Box<dyn Fn() + Send + Sync>,
    handle: Option<JoinHandle<()>>,
}

impl OwnedThread {
    pub(crate) fn spawn(
        name: &str,
        mut step: impl FnMut() + Send + 'static,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> Result<Self, Error> {
        let must_stop = Arc::new(AtomicBool::new(false));
        let seen_by_thread = must_stop.clone();
        let repeat = move || {
            while !seen_by_thread.load(Ordering::Acquire) {
                step();
            }
        };

        let spawned = thread::Builder::new().name(name.into()).spawn(repeat);
        let handle = spawned.map_err(|error| Error::Sandbox(error.to_string()))?;
        Ok(Self { must_stop, wake: Box::new(wake), handle: Some(handle) })
    }

    /// Describes the thread's death, if it has died. Before the drop, only a panic ends it.
    pub(crate) fn failure(&self) -> Option<String> {
        let handle = self.handle.as_ref().filter(|handle| handle.is_finished())?;
        Some(format!("the thread `{}` panicked", handle.thread().name().unwrap_or_default()))
    }
}

impl Drop for OwnedThread {
    fn drop(&mut self) {
        self.must_stop.store(true, Ordering::Release);
        (self.wake)();

        let Some(handle) = self.handle.take() else { return };
        if handle.join().is_err() {
            tracing::error!("a thread of the policy engine panicked");
        }
    }
}
