//! The steps of one call to the database: they keep the timers and the waiters true to the rows.

use std::time::{Duration, SystemTime};

use evenkeel_runtime::Waiters;
use evenkeel_runtime::sqlite::DamagedRows;
use parking_lot::Mutex;
use rusqlite::Result;
use tokio::sync::Notify;
use tonic::Status;

use super::run::{Attempt, Run, attempt_is_over};
use super::table::{DueRows, StoredRun, Table};
use super::token::TaskToken;

/// This is fewer than the matcher lets wait, so that a burst of retries is not refused.
const MAX_DUE_AT_ONCE: usize = 200;

/// The outer error is a failure of the database, and the inner one is a refusal of the request.
pub(super) type StoreResult<T> = Result<Result<T, Status>>;

/// The stored runs, as one call to the database sees them.
pub(super) struct RunStore<'a> {
    pub(super) table: Table<'a>,
    pub(super) now: SystemTime,
    pub(super) retention: Duration,
    pub(super) signals: &'a Signals,
    pub(super) damaged: &'a DamagedRows,
}

/// The tasks that wait for a change. They are woken before the commit, so each reads the row again.
#[derive(Default)]
pub(super) struct Signals {
    /// The callers that wait for an activity to close.
    pub(super) closed: Waiters<ActivityKey>,
    /// When the timers next have work.
    pub(super) next_due: Mutex<Option<SystemTime>>,
    /// Wakes the timers when `next_due` has become earlier.
    pub(super) due_sooner: Notify,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct ActivityKey {
    pub(super) namespace: String,
    pub(super) activity_id: String,
}

impl RunStore<'_> {
    /// Returns a row's run, or sets the row aside if it is damaged.
    pub(super) fn unless_damaged(&self, stored: StoredRun) -> Result<Option<Run>> {
        match stored {
            StoredRun::Sound(run) => Ok(Some(*run)),
            StoredRun::Damaged { row, cause } => {
                self.damaged.note("activity", row, &cause);
                self.table.set_aside(row)?;
                Ok(None)
            }
        }
    }

    /// Returns the run in this row, if there is one and it is sound.
    fn get(&self, row: i64) -> Result<Option<Run>> {
        self.table.get(row)?.map_or(Ok(None), |stored| self.unless_damaged(stored))
    }

    pub(super) fn insert(&self, run: &mut Run, input: Option<&[u8]>) -> Result<()> {
        let due = self.set_timer(run);
        run.row = self.table.insert(run, input, due)?;
        Ok(())
    }

    /// Stores what `change` does to the run, unless it refuses.
    pub(super) fn change<T>(
        &self,
        mut run: Run,
        change: impl FnOnce(&mut Run) -> Result<T, Status>,
    ) -> StoreResult<T> {
        let result = change(&mut run);
        if result.is_err() {
            return Ok(result);
        }

        let due = self.set_timer(&run);
        self.table.update(&run, due)?;
        if run.closed_at().is_some() {
            let key = ActivityKey { namespace: run.request.namespace, activity_id: run.request.activity_id };
            self.signals.closed.wake(&key);
        }
        Ok(result)
    }

    pub(super) fn change_attempt<T>(
        &self,
        token: TaskToken,
        change: impl FnOnce(&mut Run) -> Result<T, Status>,
    ) -> StoreResult<T> {
        match self.get(token.row)? {
            Some(run) => self.change(run, change),
            // If a damaged run were an error, its token would keep the head of its queue for good.
            None => Ok(Err(attempt_is_over())),
        }
    }

    /// Times out what is due, deletes outcomes past their retention, and returns the attempts to offer.
    pub(super) fn handle_deadlines(&self) -> Result<Vec<Attempt>> {
        let DueRows { rows, next_due } = self.table.due(self.now, MAX_DUE_AT_ONCE)?;
        *self.signals.next_due.lock() = next_due;

        let mut attempts = Vec::new();
        for row in rows {
            let Some(run) = self.get(row)? else { continue };
            if run.closed_at().is_some() {
                self.table.delete(row)?;
            } else if let Ok(Some(attempt)) = self.change(run, |run| Ok(run.handle_deadline(self.now)))? {
                attempts.push(attempt);
            }
        }
        Ok(attempts)
    }

    /// Returns when the run is next due, and has the timers wake by then.
    fn set_timer(&self, run: &Run) -> Option<SystemTime> {
        let due = match run.closed_at() {
            Some(closed_at) => closed_at + self.retention,
            None => run.deadline()?,
        };

        let mut next_due = self.signals.next_due.lock();
        if next_due.is_none_or(|next| due < next) {
            *next_due = Some(due);
            self.signals.due_sooner.notify_one();
        }
        Some(due)
    }
}
