//! An SQLite file with one thread, on which concurrent calls share a transaction and its flush to disk.

mod write_failure;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rusqlite::{Connection, OpenFlags, TransactionBehavior};
use tokio::sync::{mpsc, oneshot};

pub use crate::damaged::DamagedRows;
pub use write_failure::WriteFailure;

/// The most calls that are queued for the thread, and so the most in one transaction. Further ones wait.
const MAX_WAITING: usize = 1024;
/// How long to wait for another process's transaction.
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);
/// How many prepared statements a connection keeps.
const CACHED_STATEMENTS: usize = 32;
/// The write-ahead log is cut back to this after a large transaction.
const WAL_BYTES: i64 = 16 << 20;

/// One kind of database.
pub struct Schema {
    /// What an error message calls this kind of database.
    pub name: &'static str,
    /// SQLite's `application_id`, which tells it from the other kinds.
    pub id: [u8; 4],
    /// Step N takes format N to N + 1. The format is SQLite's `user_version`. A released step never changes.
    pub steps: &'static [&'static str],
}

/// Why a database did not open. The file is unchanged.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OpenError {
    /// A later release has written it.
    #[error("the {name} {path} is in format {found}, and this release reads up to {known}; upgrade Evenkeel")]
    #[non_exhaustive]
    NewerFormat {
        /// The kind of database.
        name: &'static str,
        /// The file.
        path: PathBuf,
        /// The file's format.
        found: u32,
        /// The newest format that this release knows.
        known: u32,
    },
    /// It is damaged, of another kind, or out of reach.
    #[error("cannot open the {name} {path}: {cause}; check the file, its permissions and the free space")]
    #[non_exhaustive]
    Unusable {
        /// The kind of database.
        name: &'static str,
        /// The file.
        path: PathBuf,
        /// The cause, in SQLite's words.
        cause: String,
    },
}

/// A call that failed. The message names the file and the remedy.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct CallError(Arc<str>);

/// Tells a caller how the commit went.
type Answer = Box<dyn FnOnce(Result<(), CallError>)>;
/// A caller's work. It gets the connection, or the error that kept its transaction from beginning.
type Call = Box<dyn FnOnce(rusqlite::Result<&Connection>) -> FinishedCall + Send>;

/// A call that has run, and waits for the end of its transaction.
struct FinishedCall {
    answer: Answer,
    outcome: rusqlite::Result<()>,
}

#[derive(Clone, Copy)]
enum Access {
    ReadWrite,
    ReadOnly,
}

/// What a file says about itself.
struct FileIdentity {
    application_id: i32,
    format: u32,
    /// Whether it has no tables yet.
    is_blank: bool,
}

/// An open database. Dropping it finishes the queued calls and closes the file.
pub struct Database {
    calls: mpsc::Sender<Call>,
    write_failure: WriteFailure,
    /// This field is dropped after `calls`, whose closing ends the thread.
    _thread: JoinOnDrop,
}

struct JoinOnDrop(Option<JoinHandle<()>>);

impl Drop for JoinOnDrop {
    fn drop(&mut self) {
        let Some(thread) = self.0.take() else { return };
        if thread.join().is_err() {
            tracing::error!("a database's thread panicked");
        }
    }
}

impl Database {
    /// Opens the file, creating or migrating it. With no path, the database is in memory.
    pub fn open(path: Option<&Path>, schema: &Schema) -> Result<Self, OpenError> {
        Self::open_for(Access::ReadWrite, path, schema)
    }

    /// Opens a file of the present format only to read it. This writes nothing, and holds up no writer.
    ///
    /// If no writer has the file open, it is taken to stay as it is, so use it briefly.
    pub fn open_read_only(path: &Path, schema: &Schema) -> Result<Self, OpenError> {
        Self::open_for(Access::ReadOnly, Some(path), schema)
    }

    fn open_for(access: Access, path: Option<&Path>, schema: &Schema) -> Result<Self, OpenError> {
        let shown_path = path.unwrap_or(Path::new("in memory"));
        let unusable =
            |cause: String| OpenError::Unusable { name: schema.name, path: shown_path.into(), cause };
        let failed = |error: rusqlite::Error| unusable(error.to_string());

        let connection = match (path, access) {
            (None, _) => Connection::open_in_memory(),
            (Some(path), Access::ReadWrite) => Connection::open(path),
            (Some(path), Access::ReadOnly) => {
                let uri = read_only_uri(path).map_err(|error| unusable(error.to_string()))?;
                Connection::open_with_flags(
                    uri,
                    OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI,
                )
            }
        };
        let mut connection = connection.map_err(failed)?;
        connection.busy_timeout(BUSY_TIMEOUT).map_err(failed)?;

        let identity = identify(&connection).map_err(failed)?;
        let found = identity.format;
        let known = schema.steps.len() as u32;
        if found > known {
            return Err(OpenError::NewerFormat { name: schema.name, path: shown_path.into(), found, known });
        }
        if identity.application_id != i32::from_be_bytes(schema.id) && !identity.is_blank {
            return Err(unusable("it is another kind of database".into()));
        }
        match access {
            Access::ReadWrite => configure_and_migrate(&mut connection, schema).map_err(failed)?,
            Access::ReadOnly if found < known => {
                return Err(unusable("no host of this release has set it up yet".into()));
            }
            Access::ReadOnly => {}
        }

        let (calls, waiting) = mpsc::channel(MAX_WAITING);
        let description = format!("the {} {}", schema.name, shown_path.display());
        let write_failure = WriteFailure::default();
        let noted_by_thread = write_failure.clone();
        let thread = thread::Builder::new()
            .name("evenkeel-sqlite".into())
            .spawn(move || serve(&connection, access, waiting, &description, &noted_by_thread))
            .map_err(|error| unusable(error.to_string()))?;
        Ok(Self { calls, write_failure, _thread: JoinOnDrop(Some(thread)) })
    }

    /// Tells whether the disk takes writes.
    pub fn write_failure(&self) -> &WriteFailure {
        &self.write_failure
    }

    /// Runs `work` in a transaction, and returns once that is on disk. Calls run in the order queued.
    ///
    /// An error rolls back, and fails the other calls that had run in the transaction, so return a
    /// refusal inside `Ok`. Dropping the future does not withdraw a queued call.
    pub async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, CallError> {
        let stopped = || CallError("a database's thread has stopped; restart the host".into());
        let (call, result) = package(work);
        self.calls.send(call).await.map_err(|_| stopped())?;
        result.await.map_err(|_| stopped())?
    }

    /// Queues `work` and does not wait for it, for a write that may be lost.
    pub async fn call_unheeded(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<()> + Send + 'static,
    ) {
        let (call, _result) = package(work);
        let _ = self.calls.send(call).await;
    }
}

/// Wraps `work` for the database's thread. The receiver gets its result once the transaction has ended.
fn package<T: Send + 'static>(
    work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
) -> (Call, oneshot::Receiver<Result<T, CallError>>) {
    let (reply, result) = oneshot::channel();
    let call: Call = Box::new(move |connection| {
        let (value, outcome) = match connection.and_then(|connection| run_catching_panic(work, connection)) {
            Ok(value) => (Some(value), Ok(())),
            Err(error) => (None, Err(error)),
        };
        let answer = move |committed: Result<(), CallError>| {
            // The caller may have gone.
            let _ = reply.send(committed.map(|()| value.expect("a failed call is never committed")));
        };
        FinishedCall { answer: Box::new(answer), outcome }
    });
    (call, result)
}

/// Names a file for SQLite so that reading it creates no other file.
fn read_only_uri(path: &Path) -> std::io::Result<String> {
    let path = path.canonicalize()?.into_os_string();
    let escape = |&byte: &u8| if byte == b'/' { "/".into() } else { format!("%{byte:02x}") };
    let escaped: String = path.as_encoded_bytes().iter().map(escape).collect();

    // With no write-ahead log, all is in the file itself. SQLite would create the log even so, which a
    // read-only mount refuses, unless it is told that the file does not change.
    let mut log = path;
    log.push("-wal");
    let is_immutable = !Path::new(&log).try_exists()?;
    Ok(format!("file:{escaped}?immutable={}", u8::from(is_immutable)))
}

/// A panic fails its transaction like any error. If it ended the thread, every later call would fail too.
fn run_catching_panic<T>(
    work: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    connection: &Connection,
) -> rusqlite::Result<T> {
    catch_unwind(AssertUnwindSafe(|| work(connection))).unwrap_or(Err(rusqlite::Error::UnwindingPanic))
}

fn identify(connection: &Connection) -> rusqlite::Result<FileIdentity> {
    let query = "SELECT application_id, user_version, NOT EXISTS (SELECT 1 FROM sqlite_schema)
                 FROM pragma_application_id, pragma_user_version";
    connection.query_row(query, [], |row| {
        Ok(FileIdentity { application_id: row.get(0)?, format: row.get(1)?, is_blank: row.get(2)? })
    })
}

fn configure_and_migrate(connection: &mut Connection, schema: &Schema) -> rusqlite::Result<()> {
    // What is acknowledged has to survive a power cut.
    connection.execute_batch(&format!(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = {WAL_BYTES};"
    ))?;
    connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);

    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    // Another process may have migrated the file since it was first identified.
    let found = identify(&transaction)?.format;
    for (from, step) in (0..).zip(schema.steps).skip(found as usize) {
        transaction.execute_batch(step)?;
        transaction.pragma_update(None, "user_version", from + 1)?;
        transaction.pragma_update(None, "application_id", i32::from_be_bytes(schema.id))?;
    }
    transaction.commit()
}

/// Runs on the database's thread: one transaction for each batch of calls, until the queue closes.
fn serve(
    connection: &Connection,
    access: Access,
    mut waiting: mpsc::Receiver<Call>,
    description: &str,
    write_failure: &WriteFailure,
) {
    let mut answers = Vec::new();
    let mut was_failing = false;

    while let Some(first) = write_failure.next_call(connection, &mut waiting) {
        let committed =
            run_transaction(connection, access, first, &mut waiting, &mut answers).map_err(|error| {
                let message =
                    format!("cannot use {description}: {error}; check that its disk works and has room");
                write_failure.note(&error, &message);
                CallError(message.into())
            });

        // Only the first of a run of failures is logged.
        if !was_failing && let Err(error) = &committed {
            tracing::error!("{error}");
        }
        was_failing = committed.is_err();

        for answer in answers.drain(..) {
            answer(committed.clone());
        }
    }
}

/// Runs `first` and the calls that wait behind it, and commits them all, or rolls back at the first error.
/// Each call that has run leaves its answer in `answers`.
fn run_transaction(
    connection: &Connection,
    access: Access,
    first: Call,
    waiting: &mut mpsc::Receiver<Call>,
    answers: &mut Vec<Answer>,
) -> rusqlite::Result<()> {
    let execute = |statement| connection.prepare_cached(statement)?.execute([]).map(drop);

    let begin = match access {
        Access::ReadWrite => "BEGIN IMMEDIATE",
        Access::ReadOnly => "BEGIN",
    };
    let begun = execute(begin).map(|()| connection);
    let FinishedCall { answer, mut outcome } = first(begun);
    answers.push(answer);

    while outcome.is_ok()
        && answers.len() < MAX_WAITING
        && let Ok(next) = waiting.try_recv()
    {
        let finished = next(Ok(connection));
        answers.push(finished.answer);
        outcome = finished.outcome;
    }

    let committed = outcome.and_then(|()| execute("COMMIT"));
    if committed.is_err() {
        // The rollback may fail, as after some errors SQLite has rolled back by itself.
        let _ = execute("ROLLBACK");
    }
    committed
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;

    use super::*;

    const STEPS: &[&str] = &["CREATE TABLE notes (text BLOB)", "ALTER TABLE notes ADD author TEXT"];
    const NOTES: Schema = Schema { name: "notebook", id: *b"note", steps: STEPS };

    async fn insert(database: &Database, bytes: i64) -> Result<usize, CallError> {
        database.call(move |db| db.execute("INSERT INTO notes (text) VALUES (zeroblob(?))", [bytes])).await
    }

    async fn count(database: &Database, column: &'static str) -> i64 {
        let query = format!("SELECT count(*), max({column}) FROM notes");
        database.call(move |db| db.query_row(&query, [], |row| row.get(0))).await.unwrap()
    }

    #[tokio::test]
    async fn an_older_format_is_migrated_and_a_newer_or_foreign_file_is_refused_by_name() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("notes.db");
        let older = Schema { steps: &STEPS[..1], ..NOTES };
        insert(&Database::open(Some(&path), &older).unwrap(), 1).await.unwrap();
        assert_eq!(count(&Database::open(Some(&path), &NOTES).unwrap(), "author").await, 1);

        let refusal = |schema| Database::open(Some(&path), &schema).err().unwrap().to_string();
        assert!(refusal(older).contains("notes.db is in format 2, and this release reads up to 1"));
        assert!(refusal(Schema { id: *b"else", ..NOTES }).contains("another kind of database"));
        std::fs::write(&path, "not a database, but long enough to have a header").unwrap();
        assert!(refusal(NOTES).contains("notes.db: file is not a database"));
    }

    #[tokio::test]
    async fn a_call_that_panics_is_rolled_back_and_the_next_is_served() {
        let database = Database::open(None, &NOTES).unwrap();
        let panicking = database.call(|db| -> rusqlite::Result<()> {
            db.execute("INSERT INTO notes (text) VALUES (x'00')", [])?;
            panic!("broken");
        });
        assert!(panicking.await.unwrap_err().to_string().contains("panic"));
        assert_eq!(count(&database, "text").await, 0);
        assert_eq!(database.write_failure().current(), None);
    }

    #[tokio::test]
    async fn on_a_full_disk_exactly_the_acknowledged_calls_are_kept_and_it_recovers() {
        let database = Database::open(None, &NOTES).unwrap();
        let limit = |pages: i64| database.call(move |db| db.pragma_update(None, "max_page_count", pages));
        limit(50).await.unwrap();
        let results = join_all((0..3 * MAX_WAITING).map(|_| insert(&database, 1000))).await;
        let error = results.iter().find_map(|result| result.as_ref().err()).unwrap();
        assert!(error.to_string().contains("database or disk is full"), "{error}");
        assert_eq!(count(&database, "text").await, results.iter().flatten().count() as i64);
        limit(100).await.unwrap();
        insert(&database, 100_000).await.unwrap();
    }

    #[tokio::test]
    async fn a_reader_neither_waits_for_a_writer_nor_writes_anything() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("100% of #notes?.db");
        std::fs::write(&path, "").unwrap();
        let refusal = Database::open_read_only(&path, &NOTES).err().unwrap();
        assert!(refusal.to_string().contains("has set it up yet"), "{refusal}");
        assert_eq!(std::fs::metadata(&path).unwrap().len(), 0);

        // It creates no file beside the database, which is what a read-only mount would refuse.
        insert(&Database::open(Some(&path), &NOTES).unwrap(), 1).await.unwrap();
        let reader = Database::open_read_only(&path, &NOTES).unwrap();
        assert_eq!(count(&reader, "text").await, 1);
        assert!(insert(&reader, 1).await.is_err());
        assert_eq!(std::fs::read_dir(directory.path()).unwrap().count(), 1);
        drop(reader);

        let writer = Connection::open(&path).unwrap();
        let add = "INSERT INTO notes (text) VALUES (x'')";
        writer.execute_batch(&format!("{add}; BEGIN IMMEDIATE; {add}")).unwrap();
        let reader = Database::open_read_only(&path, &NOTES).unwrap();
        assert_eq!(count(&reader, "text").await, 2);
        writer.execute_batch("COMMIT").unwrap();
        assert_eq!(count(&reader, "text").await, 3);
    }
}
