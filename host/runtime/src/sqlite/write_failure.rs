//! Whether a database's disk takes writes.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode};
use tokio::sync::mpsc::{self, error::TryRecvError};

const TRIAL_EVERY: Duration = Duration::from_secs(1);
/// The queue of calls has no wait with a timeout, so between trials it is looked at this often.
const LOOK_FOR_CALL_EVERY: Duration = Duration::from_millis(2);
/// This writes 1 MiB and leaves only free pages. A smaller write could fit in what a failed one has left over.
const TRIAL: &str = "BEGIN IMMEDIATE;
                     CREATE TABLE trial_write (filler BLOB);
                     INSERT INTO trial_write VALUES (zeroblob(1048576));
                     DROP TABLE trial_write;
                     COMMIT;";

/// Holds the error from when the disk refuses a write until it takes a trial write. Clones share it.
///
/// A call that succeeds does not clear it, as on a full disk reads still do.
#[derive(Clone, Default)]
pub struct WriteFailure(Arc<Mutex<Option<Failing>>>);

struct Failing {
    message: String,
    next_trial: Instant,
}

impl WriteFailure {
    /// Returns why the database cannot be written, if it cannot.
    pub fn current(&self) -> Option<String> {
        self.0.lock().as_ref().map(|failing| failing.message.clone())
    }

    /// Takes note of a failed transaction, if the disk is to blame.
    pub(super) fn note(&self, error: &rusqlite::Error, message: &str) {
        use ErrorCode::{CannotOpen, DiskFull, ReadOnly, SystemIoFailure};

        if matches!(error.sqlite_error_code(), Some(DiskFull | SystemIoFailure | ReadOnly | CannotOpen)) {
            let next_trial = Instant::now() + TRIAL_EVERY;
            self.0.lock().get_or_insert_with(|| Failing { message: message.into(), next_trial });
        }
    }

    /// Waits for the next call, and meanwhile tries a failing disk, as a host that is not ready gets no calls.
    pub(super) fn next_call<T>(&self, connection: &Connection, waiting: &mut mpsc::Receiver<T>) -> Option<T> {
        while self.is_still_failing(connection) {
            match waiting.try_recv() {
                Ok(call) => return Some(call),
                Err(TryRecvError::Disconnected) => return None,
                Err(TryRecvError::Empty) => thread::sleep(LOOK_FOR_CALL_EVERY),
            }
        }
        waiting.blocking_recv()
    }

    /// Makes a trial write if one is due.
    fn is_still_failing(&self, connection: &Connection) -> bool {
        match &mut *self.0.lock() {
            None => return false,
            Some(failing) if Instant::now() < failing.next_trial => return true,
            Some(failing) => failing.next_trial = Instant::now() + TRIAL_EVERY,
        }

        if connection.execute_batch(TRIAL).is_err() {
            // The rollback may fail, as after some errors SQLite has rolled back by itself.
            let _ = connection.execute_batch("ROLLBACK");
            return true;
        }
        *self.0.lock() = None;
        tracing::info!(file = connection.path(), "a database can be written again");
        false
    }
}
