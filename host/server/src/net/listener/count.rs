//! Counts a port's open connections.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

#[derive(Default)]
pub(crate) struct ConnectionCount(AtomicUsize);

/// Counts one connection until it is dropped.
pub(super) struct Counted(Arc<ConnectionCount>);

impl ConnectionCount {
    pub(crate) fn get(&self) -> usize {
        self.0.load(Relaxed)
    }

    pub(super) fn add(self: &Arc<Self>) -> Counted {
        self.0.fetch_add(1, Relaxed);
        Counted(self.clone())
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        let Self(count) = self;
        count.0.fetch_sub(1, Relaxed);
    }
}
