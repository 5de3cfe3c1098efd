//! A queue off the request path. When it is full it drops, and never makes the sender wait.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;

/// A poller decision weighs 1, and a throttle decision one more for each namespace.
const MAX_WEIGHT: usize = 32_768;

#[derive(Default)]
struct Load {
    weight: AtomicUsize,
    dropped: AtomicU64,
}

pub(crate) struct Outlet<T>(mpsc::Sender<Option<(T, usize)>>, Arc<Load>);

pub(crate) struct Inlet<T>(mpsc::Receiver<Option<(T, usize)>>, Arc<Load>);

impl<T> Clone for Outlet<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), self.1.clone())
    }
}

impl<T> Outlet<T> {
    pub(crate) fn new() -> (Self, Inlet<T>) {
        let ((sender, receiver), load) = (mpsc::channel(), Arc::<Load>::default());
        (Self(sender, load.clone()), Inlet(receiver, load))
    }

    /// Returns whether there was room.
    pub(super) fn offer(&self, weight: usize, item: impl FnOnce() -> T) -> bool {
        let has_room = self
            .1
            .weight
            .fetch_update(Relaxed, Relaxed, |held| Some(held + weight).filter(|&total| total <= MAX_WEIGHT))
            .is_ok();
        let is_sent = has_room && self.0.send(Some((item(), weight))).is_ok();
        self.1.dropped.fetch_add((!is_sent).into(), Relaxed);
        is_sent
    }

    /// Ends the inlet's wait, while other outlets live on.
    pub(crate) fn close(&self) {
        let _ = self.0.send(None);
    }
}

impl<T> Inlet<T> {
    pub(crate) fn next(&self, patience: Duration) -> Option<T> {
        let (item, weight) = self.0.recv_timeout(patience).ok()??;
        self.1.weight.fetch_sub(weight, Relaxed);
        Some(item)
    }

    /// At least as many as are waiting.
    pub(crate) fn len(&self) -> usize {
        self.1.weight.load(Relaxed)
    }

    pub(crate) fn dropped(&self) -> u64 {
        self.1.dropped.load(Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_does_not_fit_is_counted_and_dropped() {
        let (outlet, inlet) = Outlet::new();
        assert_eq!((0..5).filter(|_| outlet.offer(MAX_WEIGHT / 3, || ())).count(), 3);
        assert_eq!((inlet.next(Duration::ZERO), inlet.dropped()), (Some(()), 2));
        assert!(outlet.offer(MAX_WEIGHT / 3, || ()));
    }
}
