//! One stored backlog: what to write and to read next, and what came of it.

use std::collections::VecDeque;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;

use super::level::Level;
use super::{Metadata, Record, encode};
use crate::store::{Lease, Position, Read, StoreError, Write};
use crate::{Error, PRIORITY_LEVELS};

/// Range id r owns the task ids after (r - 1) times this, up to r times this.
const IDS_PER_RANGE: i64 = 100_000;
const MAX_BATCH: usize = 100;
/// Adds that wait for a write. Further ones are refused.
pub(crate) const MAX_WAITING_ADDS: usize = 1000;
/// The ack level is saved, and finished tasks are deleted, after this many of them or this long.
const SAVE_AFTER_TASKS: u64 = 100;
const SAVE_AFTER: Duration = Duration::from_secs(15);
/// A write with no news, which finds out whether another owner has come.
const CONFIRM_LEASE_EVERY: Duration = Duration::from_secs(60);
const RETRY_AFTER: Duration = Duration::from_millis(500);
/// How long the store keeps a sticky or empty backlog that nobody loads.
const KEEP_UNUSED_FOR: Duration = Duration::from_secs(24 * 3600);

/// `A` tells an adder how its write went. One store call is under way at a time.
pub(crate) struct Backlog<A> {
    pub(super) levels: [Level; PRIORITY_LEVELS],
    other_side_has_tasks: bool,
    range: i64,
    next_id: i64,
    /// A failed write may still land. The next one takes a new range id, which fences it.
    needs_new_range: bool,
    is_lost: bool,
    /// Each with its pass.
    adds: VecDeque<(Record, i64, A)>,
    writing: Option<Writing<A>>,
    /// Each level's [`Level::acked`] as of the last write that succeeded.
    saved: [u64; PRIORITY_LEVELS],
    /// Whether anything but an ack level differs from the store.
    is_stale: bool,
    has_just_read: bool,
    last_write: Instant,
    /// After a failed read, and after a failed write.
    read_again: Option<Instant>,
    save_again: Option<Instant>,
}

struct Writing<A> {
    range: i64,
    acked: [u64; PRIORITY_LEVELS],
    tasks: Vec<(Position, Record, A)>,
}

pub(crate) enum Need {
    Read(Read),
    Write,
    NothingUntil(Instant),
}

impl<A> Backlog<A> {
    pub(crate) fn new(now: Instant, lease: &Lease, metadata: &Metadata) -> Self {
        Self {
            levels: metadata.levels.map(Level::new),
            other_side_has_tasks: metadata.other_side_has_tasks,
            range: lease.range,
            next_id: first_id(lease.range),
            needs_new_range: false,
            is_lost: false,
            adds: VecDeque::new(),
            writing: None,
            saved: [0; PRIORITY_LEVELS],
            // Acquiring has cleared the backlog's expiry.
            is_stale: true,
            has_just_read: false,
            last_write: now,
            read_again: None,
            save_again: None,
        }
    }

    /// `next_pass` is asked only for an add that is taken.
    pub(super) fn add(
        &mut self,
        record: Record,
        adder: A,
        next_pass: impl FnOnce(&Record) -> i64,
    ) -> Result<(), Error> {
        if self.adds.len() >= MAX_WAITING_ADDS {
            return Err(Error::TooManyAdds(MAX_WAITING_ADDS));
        }
        let pass = next_pass(&record);
        self.adds.push_back((record, pass, adder));
        Ok(())
    }

    pub(crate) fn need(&self, now: Instant) -> Need {
        let read = self.levels.iter().find_map(Level::next_read);
        let read_at = read.map(|_| self.read_again.unwrap_or(now));
        let save_at = match self.acks_unsaved() {
            SAVE_AFTER_TASKS.. => now,
            _ if self.has_news() => self.last_write + SAVE_AFTER,
            _ => self.last_write + CONFIRM_LEASE_EVERY,
        };
        let write_at = if self.adds.is_empty() { self.save_again.unwrap_or(save_at) } else { now };
        match read.filter(|_| read_at <= Some(now)) {
            // When both are due they take turns.
            Some(read) if write_at > now || !self.has_just_read => Need::Read(read),
            _ if write_at <= now => Need::Write,
            _ => Need::NothingUntil(read_at.map_or(write_at, |read_at| read_at.min(write_at))),
        }
    }

    /// Whether a write would store anything new.
    pub(crate) fn has_news(&self) -> bool {
        self.is_stale || self.acks_unsaved() > 0
    }

    /// Whether another owner has taken the backlog, after which nothing more may be written.
    pub(crate) fn is_lost(&self) -> bool {
        self.is_lost
    }

    pub(crate) fn is_drained(&self) -> bool {
        self.adds.is_empty()
            && self.writing.is_none()
            && self.levels.iter().all(|level| level.metadata().count == 0)
    }

    pub(crate) fn other_side_has_tasks(&self) -> bool {
        self.other_side_has_tasks
    }

    pub(crate) fn set_other_side_has_tasks(&mut self, has_tasks: bool) {
        (self.other_side_has_tasks, self.is_stale) = (has_tasks, true);
    }

    /// Whether later tasks should wait for a read of this level. They do not wait for a store that fails.
    pub(super) fn is_worth_waiting_for(&self, level: &Level) -> bool {
        level.is_starved() && self.read_again.is_none()
    }

    /// Takes the next batch of adds, and gives each its id. No pass may be below its level's `least_passes`.
    pub(super) fn begin_write(&mut self, now: Instant, least_passes: [i64; PRIORITY_LEVELS]) {
        let batch = self.adds.len().min(MAX_BATCH);
        let mut range = self.range;
        if self.needs_new_range || self.next_id + batch as i64 > first_id(range + 1) {
            range += 1;
            self.next_id = first_id(range);
        }
        let mut tasks = Vec::with_capacity(batch);
        for (record, pass, adder) in self.adds.drain(..batch) {
            let pass = pass.max(least_passes[usize::from(record.level)]);
            self.levels[usize::from(record.level)].freeze_ack();
            tasks.push((Position { level: record.level, pass, id: self.next_id }, record, adder));
            self.next_id += 1;
        }
        let acked = self.levels.each_ref().map(Level::acked);
        self.writing = Some(Writing { range, acked, tasks });
        (self.is_stale, self.last_write, self.has_just_read) = (false, now, false);
    }

    /// The write that was just begun. It always saves the ack levels, and deletes up to them.
    pub(super) fn write(&self, time: SystemTime, is_sticky: bool, passes: Vec<(u8, String, i64)>) -> Write {
        let Writing { range, acked, tasks } = self.writing.as_ref().expect("a write was begun");
        let mut levels = self.levels.each_ref().map(Level::metadata);
        tasks.iter().for_each(|(at, ..)| levels[usize::from(at.level)].count += 1);
        let metadata = Metadata { other_side_has_tasks: self.other_side_has_tasks, levels, passes };
        let moved = (0..PRIORITY_LEVELS).filter(|&level| acked[level] > self.saved[level]);
        Write {
            expected_range: self.range,
            range: *range,
            keep_until: (is_sticky || !metadata.has_tasks()).then(|| time + KEEP_UNUSED_FOR),
            metadata: encode(&metadata),
            tasks: tasks.iter().map(|(at, record, _)| (*at, record.encode())).collect(),
            delete_through: moved.map(|level| levels[level].ack).collect(),
        }
    }

    /// Returns the adders, to be told the result.
    pub(crate) fn end_write(&mut self, now: Instant, result: &Result<(), StoreError>) -> Vec<A> {
        let Some(Writing { range, acked, tasks }) = self.writing.take() else { return Vec::new() };
        match result {
            Ok(()) => (self.range, self.saved) = (range, acked),
            Err(error) => (self.is_stale, self.is_lost) = (true, *error == StoreError::Conflict),
        }
        (self.needs_new_range, self.save_again) =
            (result.is_err(), result.is_err().then(|| now + RETRY_AFTER));
        let take_in = |(at, record, adder): (Position, Record, A)| {
            if result.is_ok() {
                self.levels[usize::from(at.level)].handle_stored(at, record);
            }
            adder
        };
        let adders = tasks.into_iter().map(take_in).collect();
        self.levels.iter_mut().for_each(Level::thaw_ack);
        adders
    }

    /// `micros` is the time of day.
    pub(super) fn end_read(
        &mut self,
        now: Instant,
        micros: i64,
        read: Read,
        result: Result<Vec<(Position, Bytes)>, StoreError>,
    ) -> Result<(), StoreError> {
        (self.has_just_read, self.read_again) = (true, Some(now + RETRY_AFTER));
        let tasks: Result<_, _> =
            result?.iter().map(|(at, bytes)| Ok((*at, Record::decode(bytes)?))).collect();
        let level = &mut self.levels[usize::from(read.after.level)];
        level.handle_read(micros, tasks?);
        // The count may turn out to have been wrong.
        self.is_stale |= level.metadata().count == 0;
        self.read_again = None;
        Ok(())
    }

    fn acks_unsaved(&self) -> u64 {
        self.levels.iter().zip(self.saved).map(|(level, saved)| level.acked() - saved).sum()
    }
}

fn first_id(range: i64) -> i64 {
    (range - 1) * IDS_PER_RANGE + 1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spent_block_of_ids_and_a_failed_write_each_take_a_new_range() {
        let now = Instant::now();
        let mut backlog =
            Backlog::new(now, &Lease { range: 3, ..Lease::default() }, &Metadata::decode(&[]).unwrap());
        let write_one = |backlog: &mut Backlog<()>, result| {
            backlog.add(Record::default(), (), |_| 0).unwrap();
            backlog.begin_write(now, [0; PRIORITY_LEVELS]);
            let write = backlog.write(SystemTime::now(), false, Vec::new());
            backlog.end_write(now, &result);
            (write.expected_range, write.range, write.tasks[0].0.id)
        };
        assert_eq!(write_one(&mut backlog, Ok(())), (3, 3, 200_001));
        backlog.next_id = 300_000;
        assert_eq!(write_one(&mut backlog, Ok(())), (3, 3, 300_000));
        assert_eq!(write_one(&mut backlog, Ok(())), (3, 4, 300_001));
        assert_eq!(write_one(&mut backlog, Err(StoreError::Failed("".into()))), (4, 4, 300_002));
        assert_eq!(write_one(&mut backlog, Ok(())), (4, 5, 400_001));
    }
}
