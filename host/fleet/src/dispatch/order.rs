//! A fleet's totals and its workers in order, kept up to date in O(log n).

use std::collections::{BTreeMap, BTreeSet};

use super::worker::{Ticket, WorkerId};

/// A rank or a score. It is never negative or NaN, so its bits are in its order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank(u32);

impl Rank {
    pub(super) fn of(value: f32) -> Self {
        Self(value.to_bits())
    }

    pub(super) fn value(self) -> f32 {
        f32::from_bits(self.0)
    }
}

/// A worker that has a poll held. The least is the next to be forwarded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Candidate {
    pub(super) is_at_limit: bool,
    pub(super) score: Rank,
    /// Among equals, the poll that has waited longest goes first.
    pub(super) oldest_poll: Ticket,
    pub(super) worker: WorkerId,
}

/// What one worker adds to the order.
#[derive(Clone, Copy, Default)]
pub(super) struct Footprint {
    pub(super) in_flight: u32,
    pub(super) held_polls: u32,
    pub(super) upstream_polls: u32,
    pub(super) candidate: Option<Candidate>,
    /// The worker's rank, if it could get the next task.
    pub(super) contending_rank: Option<Rank>,
    /// Its tasks in flight, if it is polling and not drained.
    pub(super) polling_load: Option<u32>,
}

#[derive(Default)]
pub(super) struct Order {
    pub(super) in_flight: u32,
    pub(super) held_polls: u32,
    pub(super) upstream_polls: u32,
    candidates: BTreeSet<Candidate>,
    contending_ranks: Multiset<Rank>,
    polling_loads: Multiset<u32>,
}

impl Order {
    pub(super) fn replace(&mut self, old: Footprint, new: Footprint) {
        self.in_flight = self.in_flight - old.in_flight + new.in_flight;
        self.held_polls = self.held_polls - old.held_polls + new.held_polls;
        self.upstream_polls = self.upstream_polls - old.upstream_polls + new.upstream_polls;
        self.contending_ranks.replace(old.contending_rank, new.contending_rank);
        self.polling_loads.replace(old.polling_load, new.polling_load);

        if old.candidate != new.candidate {
            if let Some(old) = old.candidate {
                self.candidates.remove(&old);
            }
            self.candidates.extend(new.candidate);
        }
    }

    pub(super) fn best_candidate(&self) -> Option<Candidate> {
        self.candidates.first().copied()
    }

    pub(super) fn lowest_rank(&self) -> Option<Rank> {
        self.contending_ranks.least()
    }

    pub(super) fn least_in_flight(&self) -> Option<u32> {
        self.polling_loads.least()
    }
}

/// Counts how often each value occurs.
struct Multiset<T> {
    counts: BTreeMap<T, u32>,
}

impl<T> Default for Multiset<T> {
    fn default() -> Self {
        Self { counts: BTreeMap::new() }
    }
}

impl<T: Ord + Copy> Multiset<T> {
    fn replace(&mut self, old: Option<T>, new: Option<T>) {
        if old == new {
            return;
        }
        if let Some(new) = new {
            *self.counts.entry(new).or_default() += 1;
        }
        if let Some(old) = old
            && let Some(count) = self.counts.get_mut(&old)
        {
            *count -= 1;
            if *count == 0 {
                self.counts.remove(&old);
            }
        }
    }

    fn least(&self) -> Option<T> {
        self.counts.keys().next().copied()
    }
}
