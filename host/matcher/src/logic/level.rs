//! One priority of one backlog: a window on its stored tasks, and its ack level.

use std::collections::BTreeMap;

use super::stored::LevelMetadata;
use super::{Page, Record};
use crate::store::{Position, Read};

/// The most tasks that wait in memory. The rest are only in the store.
const WINDOW_TASKS: usize = 1000;
const WINDOW_BYTES: usize = 4 << 20;
/// The window is filled again at a tenth of either bound.
const REFILL_DIVISOR: usize = 10;
/// The most tasks that may be handed out past one that is not finished, as each is remembered until then.
const MAX_AHEAD: usize = 10_000;

pub(super) struct Level {
    /// The ack level: every task up to and including this one is finished.
    ack: Position,
    /// How many tasks the ack level has passed since the backlog was loaded.
    acked: u64,
    /// Every stored task up to here is acknowledged, waiting or handed out.
    read_through: Position,
    is_read_to_end: bool,
    /// The window, which holds the next tasks to hand out.
    waiting: BTreeMap<Position, Record>,
    waiting_bytes: usize,
    /// The tasks above the ack level that have gone to a poll.
    handed_out: BTreeMap<Position, Progress>,
    /// The number of stored tasks above the ack level. A failed write that took effect can make it too low.
    count: u64,
    /// The ack level stands still during a write, whose tasks may land below some that are handed out.
    is_ack_frozen: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Starting,
    Finished,
}

impl Level {
    pub(super) fn new(LevelMetadata { ack, count }: LevelMetadata) -> Self {
        Self {
            ack,
            acked: 0,
            read_through: ack,
            is_read_to_end: count == 0,
            waiting: BTreeMap::new(),
            waiting_bytes: 0,
            handed_out: BTreeMap::new(),
            count,
            is_ack_frozen: false,
        }
    }

    pub(super) fn metadata(&self) -> LevelMetadata {
        let in_memory = (self.waiting.len() + self.handed_out.len()) as u64;
        let count = if self.is_read_to_end { in_memory } else { self.count.max(in_memory).max(1) };
        LevelMetadata { ack: self.ack, count }
    }

    pub(super) fn acked(&self) -> u64 {
        self.acked
    }

    /// Counts the tasks that are yet to be handed out.
    pub(super) fn size(&self) -> u64 {
        self.metadata().count - self.handed_out.len() as u64
    }

    /// Returns the tasks in memory that may be handed out, in order.
    pub(super) fn candidates(&self) -> impl Iterator<Item = (&Position, &Record)> {
        let may_go = |at: &Position| {
            self.handed_out.len() < MAX_AHEAD
                || self.handed_out.first_key_value().is_some_and(|(first, _)| at < first)
        };
        self.waiting.iter().take_while(move |(at, _)| may_go(at))
    }

    pub(super) fn waiting(&self) -> impl Iterator<Item = &Record> {
        self.waiting.values()
    }

    /// Whether its next task may be in the store and not in memory.
    pub(super) fn is_starved(&self) -> bool {
        !self.is_read_to_end && self.waiting.is_empty()
    }

    /// Returns the read that refills the window, if one is due.
    pub(super) fn next_read(&self) -> Option<Read> {
        let is_low = self.waiting.len() <= WINDOW_TASKS / REFILL_DIVISOR
            && self.waiting_bytes <= WINDOW_BYTES / REFILL_DIVISOR;
        // Damaged rows are remembered as finished tasks are, so they too may get only so far ahead.
        let has_room = self.waiting.is_empty() || self.handed_out.len() <= MAX_AHEAD;
        (is_low && has_room && !self.is_read_to_end).then(|| Read {
            after: self.read_through,
            max_tasks: WINDOW_TASKS - self.waiting.len(),
            max_bytes: WINDOW_BYTES - self.waiting_bytes,
        })
    }

    /// Takes in a page. Its damaged rows count as finished, so they must have been set aside.
    pub(super) fn handle_read(&mut self, now_micros: i64, Page { tasks, damaged }: Page) {
        self.is_read_to_end = tasks.is_empty() && damaged.is_empty();
        for (at, _) in damaged {
            self.read_through = self.read_through.max(at);
            self.handed_out.entry(at).or_insert(Progress::Finished);
        }
        for (at, record) in tasks {
            self.read_through = self.read_through.max(at);
            if !self.handed_out.contains_key(&at) {
                self.insert(at, record);
            }
        }
        self.drop_expired(now_micros);
        self.advance_ack();
    }

    pub(super) fn freeze_ack(&mut self) {
        self.is_ack_frozen = true;
    }

    /// Takes in a task that was just stored. If the window overflows, its last tasks are read again later.
    pub(super) fn handle_stored(&mut self, at: Position, record: Record) {
        self.count = self.metadata().count + 1;
        if !self.is_read_to_end && at > self.read_through {
            return;
        }

        self.read_through = self.read_through.max(at);
        self.insert(at, record);
        self.trim_window();
    }

    fn trim_window(&mut self) {
        while self.waiting.len() > WINDOW_TASKS
            || (self.waiting_bytes > WINDOW_BYTES && self.waiting.len() > 1)
        {
            if let Some((_, displaced)) = self.waiting.pop_last() {
                self.waiting_bytes -= displaced.payload.len();
            }
            self.read_through = self.waiting.last_key_value().map_or(self.ack, |(at, _)| *at);
            self.is_read_to_end = false;
        }
    }

    pub(super) fn thaw_ack(&mut self) {
        self.is_ack_frozen = false;
        self.advance_ack();
    }

    pub(super) fn hand_out(&mut self, at: Position) -> Option<Record> {
        let record = self.waiting.remove(&at)?;
        self.waiting_bytes -= record.payload.len();
        self.handed_out.insert(at, Progress::Starting);
        Some(record)
    }

    pub(super) fn finish(&mut self, at: Position) {
        self.handed_out.entry(at).and_modify(|progress| *progress = Progress::Finished);
        self.advance_ack();
    }

    /// Takes back a task that was not started. If the window has shrunk past it, it is read again.
    pub(super) fn restore(&mut self, at: Position, record: Record) {
        let was_handed_out = self.handed_out.remove(&at).is_some();
        if was_handed_out && at <= self.read_through {
            self.insert(at, record);
        }
    }

    /// Finishes the expired tasks that are next in line.
    pub(super) fn drop_expired(&mut self, now_micros: i64) {
        loop {
            let Some((&at, next)) = self.candidates().next() else { return };
            if !next.has_expired(now_micros) {
                return;
            }

            self.hand_out(at);
            self.finish(at);
        }
    }

    fn insert(&mut self, at: Position, record: Record) {
        self.waiting_bytes += record.payload.len();
        self.waiting.insert(at, record);
    }

    /// Moves the ack level over finished tasks, up to the first that is unfinished, waiting or unread.
    fn advance_ack(&mut self) {
        let next_waiting = self.waiting.first_key_value().map(|(at, _)| *at);
        while !self.is_ack_frozen
            && let Some(first) = self.handed_out.first_entry()
            && *first.get() == Progress::Finished
            && *first.key() <= self.read_through
            && next_waiting.is_none_or(|next| *first.key() < next)
        {
            self.ack = *first.key();
            first.remove();
            self.acked += 1;
            self.count = self.count.saturating_sub(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(pass: i64) -> Position {
        Position { level: 0, pass, id: 1 }
    }

    fn record(bytes: usize) -> Record {
        Record { payload: vec![0; bytes].into(), ..Record::default() }
    }

    fn holding(passes: impl IntoIterator<Item = i64>, bytes: usize) -> Level {
        let mut level = Level::new(LevelMetadata::default());
        passes.into_iter().for_each(|pass| level.handle_stored(at(pass), record(bytes)));
        level
    }

    fn dispatch(level: &mut Level, pass: i64) {
        level.hand_out(at(pass)).unwrap();
        level.finish(at(pass));
    }

    #[test]
    fn the_window_is_bounded_by_count_and_by_size_and_a_low_pass_displaces_a_high_one() {
        let mut level = holding(10..5010, 0);
        level.handle_stored(at(1), record(0));
        assert_eq!((level.waiting.len(), level.size(), level.read_through), (WINDOW_TASKS, 5001, at(1008)));
        assert_eq!(level.candidates().next().unwrap().0, &at(1));
        assert_eq!(holding(1..=10, 1 << 20).waiting.len(), 4);
    }

    #[test]
    fn the_ack_waits_for_a_write_in_flight_and_for_what_it_brought() {
        let mut level = holding([5], 0);
        level.freeze_ack();
        dispatch(&mut level, 5);
        level.handle_stored(at(3), record(0));
        level.thaw_ack();
        assert_eq!(level.ack, Position::default());
        dispatch(&mut level, 3);
        assert_eq!((level.ack, level.metadata().count), (at(5), 0));
    }

    #[test]
    fn the_ack_does_not_jump_over_displaced_tasks_to_a_finished_one() {
        let mut level = holding([2000, 3000], 0);
        dispatch(&mut level, 3000);
        (1..=1000).for_each(|pass| level.handle_stored(at(pass), record(0)));
        (1..=1000).for_each(|pass| dispatch(&mut level, pass));
        assert_eq!(level.ack, at(1000));
        let tasks = vec![(at(2000), record(0)), (at(3000), record(0))];
        level.handle_read(0, Page { tasks, ..Page::default() });
        dispatch(&mut level, 2000);
        assert_eq!((level.ack, level.waiting.len()), (at(3000), 0));
    }

    #[test]
    fn only_so_many_tasks_overtake_one_that_is_stuck() {
        let mut level = holding([1], 0);
        for pass in 2..=MAX_AHEAD as i64 + 1 {
            level.handle_stored(at(pass), record(0));
            dispatch(&mut level, pass);
        }
        level.handle_stored(at(99_999), record(0));
        assert_eq!(level.candidates().map(|(at, _)| at.pass).collect::<Vec<_>>(), [1]);
        dispatch(&mut level, 1);
        assert_eq!((level.handed_out.len(), level.candidates().count()), (0, 1));
    }

    #[test]
    fn only_so_many_damaged_rows_are_read_past_a_task_that_waits() {
        let mut level = Level::new(LevelMetadata { count: 1, ..LevelMetadata::default() });
        let last = MAX_AHEAD as i64 + 2;
        let damaged = (2..=last).map(|pass| (at(pass), "torn".into())).collect();
        level.handle_read(0, Page { tasks: vec![(at(1), record(0))], damaged });
        assert!(level.next_read().is_none());

        dispatch(&mut level, 1);
        assert_eq!(level.ack, at(last));
        assert_eq!(level.next_read().unwrap().after, at(last));
    }
}
