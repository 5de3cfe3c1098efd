//! The steps of one call to the database: they keep the timers and the waiters true to the rows.

use std::time::{Duration, SystemTime};

use evenkeel_runtime::Waiters;
use parking_lot::Mutex;
use rusqlite::Result;
use tokio::sync::Notify;
use tonic::Status;

use super::run::{Attempt, Run, attempt_is_over};
use super::table::Table;
use super::token::Token;

/// Fewer than the matcher lets wait, so that a burst of retries is not refused.
const MAX_DUE_AT_ONCE: usize = 200;

/// What is told of changes. It is told before the commit, so whoever wakes reads the row again.
#[derive(Default)]
pub(super) struct Signals {
    /// By namespace and activity id.
    pub(super) closed: Waiters<(String, String)>,
    pub(super) next_due: Mutex<Option<SystemTime>>,
    pub(super) due_sooner: Notify,
}

pub(super) struct Ledger<'a> {
    pub(super) table: Table<'a>,
    pub(super) now: SystemTime,
    pub(super) retention: Duration,
    pub(super) signals: &'a Signals,
}

impl Ledger<'_> {
    pub(super) fn insert(&self, run: &mut Run, input: Option<&[u8]>) -> Result<()> {
        run.row = self.table.insert(run, input, self.schedule(run))?;
        Ok(())
    }

    /// Stores what `change` does to the run, unless it refuses.
    pub(super) fn change<T>(
        &self,
        mut run: Run,
        change: impl FnOnce(&mut Run) -> Result<T, Status>,
    ) -> Result<Result<T, Status>> {
        let result = change(&mut run);
        if result.is_ok() {
            self.table.update(&run, self.schedule(&run))?;
            if run.closed_at().is_some() {
                self.signals.closed.wake(&(run.request.namespace, run.request.activity_id));
            }
        }
        Ok(result)
    }

    pub(super) fn change_attempt<T>(
        &self,
        token: Token,
        change: impl FnOnce(&mut Run) -> Result<T, Status>,
    ) -> Result<Result<T, Status>> {
        match self.table.get(token.row) {
            Ok(Some(run)) => self.change(run, change),
            Ok(None) => Ok(Err(attempt_is_over())),
            // As an error, its token would keep the head of its queue for good.
            Err(rusqlite::Error::FromSqlConversionFailure(.., cause)) => {
                tracing::error!(row = token.row, "a stored activity is damaged, and will not run: {cause}");
                Ok(Err(attempt_is_over()))
            }
            Err(error) => Err(error),
        }
    }

    /// Times out what is due, deletes outcomes past their retention, and returns the attempts to offer.
    pub(super) fn handle_deadlines(&self) -> Result<Vec<Attempt>> {
        let (due, next) = self.table.due(self.now, MAX_DUE_AT_ONCE)?;
        *self.signals.next_due.lock() = next;
        let mut attempts = Vec::new();
        for row in due {
            match self.table.get(row) {
                Ok(Some(run)) if run.closed_at().is_none() => {
                    attempts
                        .extend(self.change(run, |run| Ok(run.handle_deadline(self.now)))?.ok().flatten());
                }
                Ok(_) => self.table.delete(row)?,
                Err(rusqlite::Error::FromSqlConversionFailure(.., cause)) => {
                    tracing::error!(row, "a stored activity is damaged, and will not time out: {cause}");
                    self.table.set_aside(row)?;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(attempts)
    }

    fn schedule(&self, run: &Run) -> Option<SystemTime> {
        let due = run.closed_at().map(|at| at + self.retention).or(run.deadline())?;
        let mut next_due = self.signals.next_due.lock();
        if next_due.is_none_or(|next| due < next) {
            *next_due = Some(due);
            self.signals.due_sooner.notify_one();
        }
        Some(due)
    }
}
