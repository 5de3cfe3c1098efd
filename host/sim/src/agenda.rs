//! The future events of a discrete-event simulation.

use std::collections::BTreeMap;
use std::time::Instant;

/// Gives events back by their time, and those of one time in the order in which they were scheduled.
pub(crate) struct Agenda<E> {
    events: BTreeMap<Position, E>,
    scheduled: u64,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    at: Instant,
    sequence: u64,
}

pub(crate) struct Due<E> {
    pub(crate) at: Instant,
    pub(crate) event: E,
}

impl<E> Agenda<E> {
    pub(crate) fn new() -> Self {
        Self { events: BTreeMap::new(), scheduled: 0 }
    }

    pub(crate) fn schedule(&mut self, at: Instant, event: E) {
        self.scheduled += 1;
        self.events.insert(Position { at, sequence: self.scheduled }, event);
    }

    /// Takes the first event, unless it comes after `until`.
    pub(crate) fn pop_until(&mut self, until: Instant) -> Option<Due<E>> {
        let first = self.events.first_entry().filter(|first| first.key().at <= until)?;
        Some(Due { at: first.key().at, event: first.remove() })
    }
}
