//! How much a peer may send on a stream before the proxy has passed it on.
//!
//! A narrow window costs a large message many round trips, and a wide one lets bytes pile up behind a slow reader.
//! HTTP/2 can take a window back only from all of a connection's streams at once. So windows are wide while the
//! budget pays for a wide one for each stream that has fallen behind, and narrow otherwise.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::task::Context;

use futures_util::task::AtomicWaker;

use super::budget::{Budget, Purpose, Reservation};

/// The largest request that Temporal takes fits in this, and so needs one round trip.
pub(super) const WIDE_WINDOW_BYTES: u32 = 4 << 20;
const NARROW_WINDOW_BYTES: u32 = 128 << 10;

/// The window of every stream that one connection receives.
pub(super) struct StreamWindow {
    /// How many streams have fallen behind with no room in their budget for a wide window.
    narrowing_streams: AtomicUsize,
    /// The size that the peer was last told.
    announced_bytes: AtomicU32,
    connection_task: AtomicWaker,
}

impl StreamWindow {
    /// Makes the window of a connection that has opened with [`WIDE_WINDOW_BYTES`].
    pub(super) fn new() -> Self {
        Self {
            narrowing_streams: AtomicUsize::new(0),
            announced_bytes: AtomicU32::new(WIDE_WINDOW_BYTES),
            connection_task: AtomicWaker::new(),
        }
    }

    /// Passes a change of size to `announce`. The connection's task calls this each time it has polled the
    /// connection.
    pub(super) fn update(&self, context: &Context<'_>, announce: impl FnOnce(u32) -> Result<(), h2::Error>) {
        self.connection_task.register(context.waker());
        let is_wide = self.narrowing_streams.load(Relaxed) == 0;
        let bytes = if is_wide { WIDE_WINDOW_BYTES } else { NARROW_WINDOW_BYTES };

        // Announcing fails until the peer has acknowledged the last change, which then wakes the task.
        if bytes != self.announced_bytes.load(Relaxed) && announce(bytes).is_ok() {
            self.announced_bytes.store(bytes, Relaxed);
            context.waker().wake_by_ref();
        }
    }
}

/// Accounts for the bytes that pile up on one stream, from when its reader falls behind until it has caught up.
pub(super) struct Backlog<'a> {
    charge: Option<Reservation>,
    /// The window that this keeps narrow, if the budget had no room for a wide one.
    narrowed: Option<&'a StreamWindow>,
}

impl<'a> Backlog<'a> {
    pub(super) fn begin(window: &'a StreamWindow, budget: &Arc<Budget>) -> Self {
        let charge = budget.reserve(WIDE_WINDOW_BYTES as usize, Purpose::WideWindow);
        if charge.is_some() {
            return Self { charge, narrowed: None };
        }

        if window.narrowing_streams.fetch_add(1, Relaxed) == 0 {
            window.connection_task.wake();
        }
        Self { charge: None, narrowed: Some(window) }
    }

    /// Returns whether the backlog is charged to the budget, and first tries to charge it if it is not.
    ///
    /// More than a narrow window may have arrived while the window was wide. `waiting_bytes` says how much.
    pub(super) fn try_charge(&mut self, budget: &Arc<Budget>, waiting_bytes: usize) -> bool {
        if self.charge.is_none() {
            self.charge = budget.reserve(waiting_bytes.max(NARROW_WINDOW_BYTES as usize), Purpose::Window);
        }
        self.charge.is_some()
    }
}

impl Drop for Backlog<'_> {
    fn drop(&mut self) {
        if let Some(window) = self.narrowed
            && window.narrowing_streams.fetch_sub(1, Relaxed) == 1
        {
            window.connection_task.wake();
        }
    }
}
