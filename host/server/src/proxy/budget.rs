//! Bounds the bytes that the gateway holds, for each worker connection and in total.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;

/// A connection may always move this much, so that others who have used up the total cannot stop it.
const ALLOWANCE_BYTES: usize = 512 << 10;

pub(crate) struct Budget {
    used: AtomicUsize,
    limit: usize,
    parent: Option<Arc<Budget>>,
}

/// Each may fill a budget further than the one before, so that what is under way can finish.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// Holding a whole message to read it, which can be skipped.
    Inspection,
    /// The window that fills up behind a slow reader.
    Window,
    /// Bytes queued for a socket.
    Sending,
}

impl Budget {
    pub(crate) fn root(limit: usize) -> Arc<Self> {
        Arc::new(Self { used: AtomicUsize::new(0), limit, parent: None })
    }

    pub(crate) fn child(self: &Arc<Self>, limit: usize) -> Arc<Self> {
        Arc::new(Self { used: AtomicUsize::new(0), limit, parent: Some(self.clone()) })
    }

    pub(crate) fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub(crate) fn reserve(self: &Arc<Self>, bytes: usize, purpose: Purpose) -> Option<Reservation> {
        let used = self.take(bytes, self.share(purpose))?;
        if let Some(total) = &self.parent {
            let is_guaranteed = purpose != Purpose::Inspection && used <= ALLOWANCE_BYTES;
            if total.take(bytes, if is_guaranteed { usize::MAX } else { total.share(purpose) }).is_none() {
                self.used.fetch_sub(bytes, Relaxed);
                return None;
            }
        }
        Some(Reservation { budget: self.clone(), bytes })
    }

    fn share(&self, purpose: Purpose) -> usize {
        match purpose {
            Purpose::Inspection => self.limit / 2,
            Purpose::Window => self.limit / 4 * 3,
            Purpose::Sending => self.limit,
        }
    }

    /// Returns what is then in use.
    fn take(&self, bytes: usize, limit: usize) -> Option<usize> {
        let within_limit = |used: usize| used.checked_add(bytes).filter(|&sum| sum <= limit);
        self.used.fetch_update(Relaxed, Relaxed, within_limit).ok().map(|before| before + bytes)
    }
}

pub(crate) struct Reservation {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Reservation {
    /// Lasts until every slice of the result has been written or dropped.
    pub(crate) fn attach(self, bytes: Bytes) -> Bytes {
        struct Charged {
            bytes: Bytes,
            _reservation: Reservation,
        }

        impl AsRef<[u8]> for Charged {
            fn as_ref(&self) -> &[u8] {
                &self.bytes
            }
        }

        Bytes::from_owner(Charged { bytes, _reservation: self })
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        for budget in std::iter::successors(Some(&self.budget), |budget| budget.parent.as_ref()) {
            budget.used.fetch_sub(self.bytes, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Purpose::{Inspection, Sending, Window};
    use super::*;

    const MIB: usize = 1 << 20;

    #[test]
    fn each_purpose_has_its_share_of_a_connections_budget() {
        let total = Budget::root(100 * MIB);
        let connection = total.child(4 * MIB);
        let held = [(2, Inspection), (1, Window), (1, Sending)].map(|(mebibytes, purpose)| {
            let reservation = connection.reserve(mebibytes * MIB, purpose).unwrap();
            assert!(connection.reserve(1, purpose).is_none());
            reservation.attach("bytes".into()).slice(1..)
        });
        assert_eq!(total.used(), 4 * MIB);
        drop(held);
        assert_eq!([total.used(), connection.used()], [0, 0]);
    }

    #[test]
    fn a_spent_total_leaves_each_connection_its_allowance() {
        let total = Budget::root(4 * MIB);
        let (frozen, healthy) = (total.child(4 * MIB), total.child(4 * MIB));
        let _all = frozen.reserve(4 * MIB, Sending).unwrap();
        assert!(
            healthy.reserve(1, Inspection).is_none()
                && healthy.reserve(ALLOWANCE_BYTES + 1, Sending).is_none()
        );
        assert!(healthy.reserve(ALLOWANCE_BYTES, Sending).is_some());
    }
}
