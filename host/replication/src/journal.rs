//! An applier that writes every task to SQLite.

use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};
use std::time::{SystemTime, UNIX_EPOCH};

use async_trait::async_trait;
use evenkeel_policy::throttle::StreamId;
use rusqlite::{Connection, params};
use tokio::sync::{mpsc, oneshot};

use crate::{Applier, ApplyError, Task};

/// SQLite's `user_version`.
const FORMAT: u32 = 1;
/// The most tasks that wait for the writer, and so the most in one transaction.
const MAX_WAITING: usize = 1024;

const SCHEMA: &str = "
    CREATE TABLE tasks (
        source_cluster INTEGER NOT NULL,
        source_shard   INTEGER NOT NULL,
        task_id        INTEGER NOT NULL,
        task_type      INTEGER NOT NULL,
        namespace_id   TEXT NOT NULL,
        workflow_id    TEXT NOT NULL,
        run_id         TEXT NOT NULL,
        created_ms     INTEGER,
        received_ms    INTEGER NOT NULL,
        dead_letter    TEXT,
        payload        BLOB NOT NULL,
        UNIQUE (source_cluster, source_shard, task_id)
    ) STRICT;";
/// The first copy stays: Temporal resends a task without its payload. No row changes if the id is taken
/// by another run's task.
const INSERT: &str = "
    INSERT INTO tasks VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT DO UPDATE SET task_type = task_type
    WHERE (namespace_id, workflow_id, run_id) = (excluded.namespace_id, excluded.workflow_id, excluded.run_id)";
const ID_TAKEN: &str = "the journal holds another task with this id, so the source is not the cluster that it was; \
                        use a new data directory";

/// Why a [`Journal`] did not open.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say it")]
pub enum JournalError {
    #[error(
        "the journal {path} is in format {found}, and this release reads up to {FORMAT}; upgrade Evenkeel"
    )]
    NewerFormat { path: PathBuf, found: u32 },
    #[error("cannot open the journal {path}: {cause}; check that it is a journal, and its permissions")]
    Unusable { path: PathBuf, cause: String },
}

/// An [`Applier`] that keeps each task, once, in an SQLite file. Concurrent tasks share one commit.
pub struct Journal {
    writes: mpsc::Sender<Write>,
    /// Dropped after `writes`, whose closing ends the thread.
    _writer: JoinOnDrop,
}

struct Write {
    stream: StreamId,
    task: Task,
    dead_letter: Option<String>,
    done: oneshot::Sender<Result<(), ApplyError>>,
}

struct JoinOnDrop(Option<JoinHandle<()>>);

impl Drop for JoinOnDrop {
    fn drop(&mut self) {
        if self.0.take().is_some_and(|thread| thread.join().is_err()) {
            tracing::error!("the journal's writer panicked");
        }
    }
}

impl Journal {
    /// Opens the file, or creates it.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, JournalError> {
        let path = path.as_ref();
        let unusable = |cause: &dyn std::error::Error| JournalError::Unusable {
            path: path.into(),
            cause: cause.to_string(),
        };
        let (mut database, format) = connect(path).map_err(|error| unusable(&error))?;
        if format > FORMAT {
            return Err(JournalError::NewerFormat { path: path.into(), found: format });
        }
        let (writes, mut waiting) = mpsc::channel::<Write>(MAX_WAITING);
        let writer = thread::Builder::new().name("evenkeel-journal".into()).spawn(move || {
            let mut group = Vec::new();
            while waiting.blocking_recv_many(&mut group, MAX_WAITING) > 0 {
                let committed = commit(&mut database, &group);
                for (index, write) in group.drain(..).enumerate() {
                    let result = match &committed {
                        Ok(kept) if kept[index] => Ok(()),
                        Ok(_) => Err(ApplyError::Retry(ID_TAKEN.into())),
                        Err(error) => Err(ApplyError::Retry(format!("journal: {error}"))),
                    };
                    // The caller may have timed out. It will bring the task again.
                    let _ = write.done.send(result);
                }
            }
        });
        Ok(Self { writes, _writer: JoinOnDrop(Some(writer.map_err(|error| unusable(&error))?)) })
    }

    async fn write(
        &self,
        stream: StreamId,
        task: &Task,
        dead_letter: Option<String>,
    ) -> Result<(), ApplyError> {
        let stopped = || ApplyError::Retry("the journal's writer has stopped".into());
        let (done, result) = oneshot::channel();
        self.writes
            .send(Write { stream, task: task.clone(), dead_letter, done })
            .await
            .map_err(|_| stopped())?;
        result.await.map_err(|_| stopped())?
    }
}

#[async_trait]
impl Applier for Journal {
    async fn apply(&self, stream: StreamId, task: &Task) -> Result<(), ApplyError> {
        self.write(stream, task, None).await
    }

    async fn dead_letter(&self, stream: StreamId, task: &Task, reason: &str) -> Result<(), ApplyError> {
        self.write(stream, task, Some(reason.to_owned())).await
    }
}

fn connect(path: &Path) -> rusqlite::Result<(Connection, u32)> {
    let database = Connection::open(path)?;
    let format = database.pragma_query_value(None, "user_version", |row| row.get(0))?;
    if format == 0 {
        database.execute_batch(&format!(
            "PRAGMA journal_mode = WAL; BEGIN; {SCHEMA} PRAGMA user_version = {FORMAT}; COMMIT;"
        ))?;
    }
    // The sender deletes what is acked, so a commit has to survive a power cut.
    database.pragma_update(None, "synchronous", "FULL")?;
    Ok((database, format))
}

/// Returns, for each write, whether its task is now in the journal.
fn commit(database: &mut Connection, group: &[Write]) -> rusqlite::Result<Vec<bool>> {
    let millis =
        |time: SystemTime| time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64);
    let (transaction, received) = (database.transaction()?, millis(SystemTime::now()));
    let mut kept = Vec::with_capacity(group.len());
    for Write { stream, task, dead_letter, .. } in group {
        let rows = transaction.prepare_cached(INSERT)?.execute(params![
            stream.source_cluster,
            stream.source_shard,
            task.id,
            task.task_type,
            task.namespace_id,
            task.workflow_id,
            task.run_id,
            task.created.map(millis),
            received,
            dead_letter,
            &task.payload[..],
        ])?;
        kept.push(rows == 1);
    }
    transaction.commit().map(|()| kept)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn task(id: i64, payload: &'static str) -> Task {
        Task { payload: payload.into(), ..Task::new(id, "ns", "'); DROP TABLE tasks; --", "run") }
    }

    #[tokio::test]
    async fn a_task_is_on_disk_when_its_apply_returns_and_the_first_copy_stays() {
        let directory = tempfile::tempdir().unwrap();
        let (path, stream) = (directory.path().join("journal.db"), StreamId::default());
        Journal::open(&path).unwrap().apply(stream, &task(1, "whole")).await.unwrap();
        let journal = Journal::open(&path).unwrap();
        journal.apply(stream, &task(1, "")).await.unwrap();
        assert!(journal.apply(stream, &Task::new(1, "ns", "of another cluster", "run")).await.is_err());
        journal.dead_letter(stream, &task(2, "bad"), "why").await.unwrap();

        let reader = Connection::open(&path).unwrap();
        let mut query =
            reader.prepare("SELECT task_id, CAST(payload AS TEXT), dead_letter FROM tasks").unwrap();
        let rows: Result<Vec<(i64, String, Option<String>)>, _> =
            query.query_map([], |row| row.try_into()).unwrap().collect();
        assert_eq!(rows.unwrap(), [(1, "whole".into(), None), (2, "bad".into(), Some("why".into()))]);
    }

    #[tokio::test]
    async fn a_failed_write_is_not_reported_as_applied() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("journal.db");
        let journal = Journal::open(&path).unwrap();
        Connection::open(&path).unwrap().execute_batch("DROP TABLE tasks").unwrap();
        assert!(matches!(journal.apply(StreamId::default(), &task(1, "")).await, Err(ApplyError::Retry(_))));
    }

    #[test]
    fn a_newer_journal_and_another_file_are_refused() {
        let directory = tempfile::tempdir().unwrap();
        let (newer, other) = (directory.path().join("newer.db"), directory.path().join("other.db"));
        Connection::open(&newer).unwrap().pragma_update(None, "user_version", FORMAT + 1).unwrap();
        std::fs::write(&other, "not a database, but long enough to have a header").unwrap();
        assert!(matches!(Journal::open(newer), Err(JournalError::NewerFormat { found: 2, .. })));
        assert!(matches!(Journal::open(other), Err(JournalError::Unusable { .. })));
    }
}
