//! Bounds the bytes that the gateway holds, for each worker connection and in total.
//!
//! Nothing ever waits for room, so one connection's trouble cannot become another's.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub(super) struct Budget {
    used: AtomicUsize,
    limit: usize,
    parent: Option<Arc<Budget>>,
}

#[derive(Clone, Copy)]
pub(super) enum Purpose {
    /// Holding a whole message to read it. This can be skipped, so it gets only half of a budget.
    Inspection,
    /// Holding a stream's window for a peer that is slow to take it.
    Stall,
}

impl Budget {
    pub(super) fn root(limit: usize) -> Arc<Self> {
        Arc::new(Self { used: AtomicUsize::new(0), limit, parent: None })
    }

    pub(super) fn child(self: &Arc<Self>, limit: usize) -> Self {
        Self { used: AtomicUsize::new(0), limit, parent: Some(self.clone()) }
    }

    pub(super) fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub(super) fn reserve(&self, bytes: usize, purpose: Purpose) -> Option<Reservation<'_>> {
        self.take(bytes, purpose).then(|| Reservation { budget: self, bytes })
    }

    fn take(&self, bytes: usize, purpose: Purpose) -> bool {
        let limit = match purpose {
            Purpose::Inspection => self.limit / 2,
            Purpose::Stall => self.limit,
        };
        if self
            .used
            .fetch_update(Relaxed, Relaxed, |used| used.checked_add(bytes).filter(|&sum| sum <= limit))
            .is_err()
        {
            return false;
        }
        let parent_agrees = self.parent.as_ref().is_none_or(|parent| parent.take(bytes, purpose));
        if !parent_agrees {
            self.used.fetch_sub(bytes, Relaxed);
        }
        parent_agrees
    }
}

pub(super) struct Reservation<'a> {
    budget: &'a Budget,
    bytes: usize,
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        for budget in std::iter::successors(Some(self.budget), |budget| budget.parent.as_deref()) {
            budget.used.fetch_sub(self.bytes, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Purpose::{Inspection, Stall};
    use super::*;

    #[test]
    fn a_reservation_needs_room_in_its_connection_and_in_total() {
        let total = Budget::root(150);
        let (a, b) = (total.child(100), total.child(100));
        assert!(a.reserve(51, Inspection).is_none());
        let held = (a.reserve(50, Inspection).unwrap(), a.reserve(50, Stall).unwrap());
        assert!(
            a.reserve(1, Stall).is_none() && b.reserve(51, Stall).is_none() && b.reserve(50, Stall).is_some()
        );
        drop(held);
        assert_eq!([total.used(), a.used(), b.used()], [0; 3]);
    }
}
