//! One stored backlog: what to write and to read next, and what came of it.

use std::collections::VecDeque;
use std::time::{Duration, Instant, SystemTime};

use super::level::Level;
use super::stored::SavedPass;
use super::{Metadata, Page, Record, encode};
use crate::store::{Lease, Position, Read, StoreError, Write};
use crate::{Error, PRIORITY_LEVELS};

/// Range id r owns the task ids after (r - 1) times this, up to r times this.
const IDS_PER_RANGE: i64 = 100_000;
const MAX_BATCH: usize = 100;
/// The most adds that may wait for a write. Further ones are refused.
pub(crate) const MAX_WAITING_ADDS: usize = 1000;
/// The ack level is saved, and finished tasks are deleted, after this many of them or this long.
const SAVE_AFTER_TASKS: u64 = 100;
const SAVE_AFTER: Duration = Duration::from_secs(15);
/// A write is made this often even with no news, to find out whether another owner has come.
const CONFIRM_LEASE_EVERY: Duration = Duration::from_secs(60);
const RETRY_AFTER: Duration = Duration::from_millis(500);
/// How long the store keeps a sticky or empty backlog that nobody loads.
const KEEP_UNUSED_FOR: Duration = Duration::from_secs(24 * 3600);

/// The state of one backlog. `A` tells an adder how its write went. One store call is under way at a time.
pub(crate) struct Backlog<A> {
    pub(super) levels: [Level; PRIORITY_LEVELS],
    other_side_has_tasks: bool,
    /// The range id that this owner holds.
    range: i64,
    next_id: i64,
    /// A failed write may still land. The next one takes a new range id, which fences it.
    needs_new_range: bool,
    is_lost: bool,
    adds: VecDeque<WaitingAdd<A>>,
    pending_write: Option<PendingWrite<A>>,
    /// Each level's [`Level::acked`] as of the last write that succeeded.
    saved_acks: [u64; PRIORITY_LEVELS],
    /// Whether anything but an ack level differs from the store.
    is_stale: bool,
    has_just_read: bool,
    last_write: Instant,
    /// When to read again, if the last read failed.
    retry_read_at: Option<Instant>,
    /// When to save again, if the last write failed.
    retry_save_at: Option<Instant>,
}

/// A task that waits for the next write.
struct WaitingAdd<A> {
    record: Record,
    pass: i64,
    adder: A,
}

/// A write that is under way.
struct PendingWrite<A> {
    range: i64,
    acked: [u64; PRIORITY_LEVELS],
    tasks: Vec<PendingTask<A>>,
}

struct PendingTask<A> {
    at: Position,
    record: Record,
    adder: A,
}

/// The store call that a backlog needs next.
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
            pending_write: None,
            saved_acks: [0; PRIORITY_LEVELS],
            // Acquiring has cleared the backlog's expiry.
            is_stale: true,
            has_just_read: false,
            last_write: now,
            retry_read_at: None,
            retry_save_at: None,
        }
    }

    /// Queues a task for a write. `next_pass` is asked only for an add that is taken.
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
        self.adds.push_back(WaitingAdd { record, pass, adder });
        Ok(())
    }

    pub(crate) fn need(&self, now: Instant) -> Need {
        let write_at = self.next_write_at(now);
        let is_write_due = write_at <= now;
        let Some(read) = self.levels.iter().find_map(Level::next_read) else {
            return if is_write_due { Need::Write } else { Need::NothingUntil(write_at) };
        };

        let read_at = self.retry_read_at.unwrap_or(now);
        // When both are due they take turns.
        let is_turn_to_write = is_write_due && self.has_just_read;
        if read_at <= now && !is_turn_to_write {
            Need::Read(read)
        } else if is_write_due {
            Need::Write
        } else {
            Need::NothingUntil(read_at.min(write_at))
        }
    }

    fn next_write_at(&self, now: Instant) -> Instant {
        if !self.adds.is_empty() {
            now
        } else if let Some(retry_at) = self.retry_save_at {
            retry_at
        } else if self.acks_unsaved() >= SAVE_AFTER_TASKS {
            now
        } else if self.has_news() {
            self.last_write + SAVE_AFTER
        } else {
            self.last_write + CONFIRM_LEASE_EVERY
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
            && self.pending_write.is_none()
            && self.levels.iter().all(|level| level.metadata().count == 0)
    }

    /// Returns the ack level of each priority.
    pub(crate) fn acks(&self) -> Vec<Position> {
        self.levels.iter().map(|level| level.metadata().ack).collect()
    }

    pub(crate) fn other_side_has_tasks(&self) -> bool {
        self.other_side_has_tasks
    }

    pub(crate) fn set_other_side_has_tasks(&mut self, has_tasks: bool) {
        self.other_side_has_tasks = has_tasks;
        self.is_stale = true;
    }

    /// Whether later tasks should wait for a read of this level. They do not wait for a store that fails.
    pub(super) fn is_worth_waiting_for(&self, level: &Level) -> bool {
        level.is_starved() && self.retry_read_at.is_none()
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
        for WaitingAdd { record, pass, adder } in self.adds.drain(..batch) {
            let level = usize::from(record.level);
            self.levels[level].freeze_ack();
            // An expired or damaged task takes the ack level past its pass without ever going out.
            let least_pass = least_passes[level].max(self.levels[level].metadata().ack.pass);
            let at = Position { level: record.level, pass: pass.max(least_pass), id: self.next_id };
            self.next_id += 1;
            tasks.push(PendingTask { at, record, adder });
        }

        let acked = self.levels.each_ref().map(Level::acked);
        self.pending_write = Some(PendingWrite { range, acked, tasks });
        self.is_stale = false;
        self.last_write = now;
        self.has_just_read = false;
    }

    /// Builds the write that was just begun. It always saves the ack levels, and deletes up to them.
    pub(super) fn write(&self, time: SystemTime, is_sticky: bool, passes: Vec<SavedPass>) -> Write {
        let PendingWrite { range, acked, tasks } = self.pending_write.as_ref().expect("a write was begun");
        let mut levels = self.levels.each_ref().map(Level::metadata);
        for task in tasks {
            levels[usize::from(task.at.level)].count += 1;
        }

        let metadata = Metadata { other_side_has_tasks: self.other_side_has_tasks, levels, passes };
        let may_expire = is_sticky || !metadata.has_tasks();
        let advanced_levels = (0..PRIORITY_LEVELS).filter(|&level| acked[level] > self.saved_acks[level]);
        Write {
            expected_range: self.range,
            range: *range,
            keep_until: may_expire.then(|| time + KEEP_UNUSED_FOR),
            metadata: encode(&metadata),
            tasks: tasks.iter().map(|task| (task.at, task.record.encode())).collect(),
            delete_through: advanced_levels.map(|level| levels[level].ack).collect(),
        }
    }

    /// Takes in the result of the write, and returns the adders that wait to hear it.
    pub(crate) fn end_write(&mut self, now: Instant, result: &Result<(), StoreError>) -> Vec<A> {
        let Some(PendingWrite { range, acked, tasks }) = self.pending_write.take() else { return Vec::new() };
        match result {
            Ok(()) => {
                self.range = range;
                self.saved_acks = acked;
                self.needs_new_range = false;
                self.retry_save_at = None;
            }
            Err(error) => {
                self.is_stale = true;
                self.is_lost = *error == StoreError::Conflict;
                self.needs_new_range = true;
                self.retry_save_at = Some(now + RETRY_AFTER);
            }
        }

        // Collecting, unlike a loop that pushes, can reuse the memory of `tasks`.
        let take_in = |PendingTask { at, record, adder }| {
            if result.is_ok() {
                self.levels[usize::from(at.level)].handle_stored(at, record);
            }
            adder
        };
        let adders = tasks.into_iter().map(take_in).collect();
        self.levels.iter_mut().for_each(Level::thaw_ack);
        adders
    }

    /// Takes in the result of a read. `now_micros` is the time of day.
    pub(super) fn end_read(
        &mut self,
        now: Instant,
        now_micros: i64,
        read: Read,
        page: Result<Page, StoreError>,
    ) -> Result<(), StoreError> {
        self.has_just_read = true;
        self.retry_read_at = page.is_err().then(|| now + RETRY_AFTER);

        let level = &mut self.levels[usize::from(read.after.level)];
        level.handle_read(now_micros, page?);
        // The stored count may turn out to have been wrong.
        if level.metadata().count == 0 {
            self.is_stale = true;
        }
        Ok(())
    }

    fn acks_unsaved(&self) -> u64 {
        self.levels.iter().zip(self.saved_acks).map(|(level, saved)| level.acked() - saved).sum()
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
