//! Bounds the bytes that the proxy holds, for each client connection and in total.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;

/// A connection may always move this much, so that others who have used up the total cannot stop it.
const ALLOWANCE_BYTES: usize = 512 << 10;

/// A limit on bytes, and how many of them are in use.
pub(super) struct Budget {
    used: AtomicUsize,
    limit: usize,
    /// The total budget, if this one is a connection's.
    parent: Option<Arc<Budget>>,
}

/// What bytes are held for. Each purpose may fill a budget further than the one before it, so that what is under
/// way can finish.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// A stream's window stays wide behind a slow reader, which only saves round trips.
    WideWindow,
    /// A whole message is held so that it can be read, which may be skipped.
    Inspection,
    /// A stream's narrow window fills up behind a slow reader.
    Window,
    /// The bytes are queued for a socket.
    Sending,
}

impl Budget {
    pub(super) fn root(limit: usize) -> Arc<Self> {
        Arc::new(Self { used: AtomicUsize::new(0), limit, parent: None })
    }

    pub(super) fn child(self: &Arc<Self>, limit: usize) -> Arc<Self> {
        Arc::new(Self { used: AtomicUsize::new(0), limit, parent: Some(self.clone()) })
    }

    pub(super) fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// Charges `bytes` to this budget and to its parent, if both have room.
    pub(super) fn reserve(self: &Arc<Self>, bytes: usize, purpose: Purpose) -> Option<Reservation> {
        let used = self.take(bytes, self.limit_for(purpose))?;

        if let Some(total) = &self.parent {
            let is_guaranteed = purpose != Purpose::Inspection && used <= ALLOWANCE_BYTES;
            let total_limit = if is_guaranteed { usize::MAX } else { total.limit_for(purpose) };
            let taken = total.take(bytes, total_limit);
            if taken.is_none() {
                self.give_back(bytes);
                return None;
            }
        }
        Some(Reservation { budget: self.clone(), bytes })
    }

    fn limit_for(&self, purpose: Purpose) -> usize {
        match purpose {
            Purpose::WideWindow => self.limit / 4,
            Purpose::Inspection => self.limit / 2,
            Purpose::Window => self.limit / 4 * 3,
            Purpose::Sending => self.limit,
        }
    }

    /// Adds `bytes` unless that would pass `limit`, and returns how many are then in use.
    fn take(&self, bytes: usize, limit: usize) -> Option<usize> {
        let add_within_limit = |used: usize| used.checked_add(bytes).filter(|&sum| sum <= limit);
        let used_before = self.used.fetch_update(Relaxed, Relaxed, add_within_limit).ok()?;
        Some(used_before + bytes)
    }

    fn give_back(&self, bytes: usize) {
        self.used.fetch_sub(bytes, Relaxed);
    }
}

/// A charge to a budget, which lasts until this is dropped.
pub(crate) struct Reservation {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Reservation {
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Ties the charge to `bytes`, so that it lasts until every slice of the result has been written or dropped.
    pub(super) fn attach(self, bytes: Bytes) -> Bytes {
        Bytes::from_owner(ChargedBytes { bytes, _reservation: self })
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.give_back(self.bytes);
        if let Some(total) = &self.budget.parent {
            total.give_back(self.bytes);
        }
    }
}

struct ChargedBytes {
    bytes: Bytes,
    _reservation: Reservation,
}

impl AsRef<[u8]> for ChargedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::Purpose::{Inspection, Sending, WideWindow, Window};
    use super::*;

    const MIB: usize = 1 << 20;

    #[test]
    fn each_purpose_has_its_share_of_a_connections_budget() {
        let total = Budget::root(100 * MIB);
        let connection = total.child(4 * MIB);
        let held =
            [(1, WideWindow), (1, Inspection), (1, Window), (1, Sending)].map(|(mebibytes, purpose)| {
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
        let frozen = total.child(4 * MIB);
        let healthy = total.child(4 * MIB);
        let _all = frozen.reserve(4 * MIB, Sending).unwrap();

        assert!(healthy.reserve(1, Inspection).is_none());
        assert!(healthy.reserve(ALLOWANCE_BYTES + 1, Sending).is_none());
        assert!(healthy.reserve(ALLOWANCE_BYTES, Sending).is_some());
    }
}
