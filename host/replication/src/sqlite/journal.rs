//! An applier that writes every task to SQLite.

use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use evenkeel_metrics::{DAMAGED_ROWS, Report, Sink};
use evenkeel_policy::throttle::StreamId;
use evenkeel_runtime::sqlite::{DamagedRows, Database, OpenError, Schema};
use evenkeel_runtime::{from_micros, to_micros};
use rusqlite::{Connection, OptionalExtension, Row, params};

use super::{
    DELETE_AT_ONCE, insert, now_micros, page_of, task_columns, task_from_row, unless_damaged, vacate_key,
};
use crate::{Applier, ApplyError, BoxError, Task};

const SCHEMA: Schema = Schema {
    name: "journal",
    id: *b"EKjo",
    steps: &[concat!(
        "CREATE TABLE tasks (",
        task_columns!(),
        ", source_cluster INTEGER NOT NULL, source_shard INTEGER NOT NULL, received_us INTEGER NOT NULL,
           number INTEGER PRIMARY KEY AUTOINCREMENT, UNIQUE (source_cluster, source_shard, task_id)) STRICT;
         CREATE INDEX tasks_by_time ON tasks (received_us);"
    )],
};
/// `VERIFY_VERSIONED_TRANSITION`, which Temporal sends in place of a task that it has sent before.
const REPEAT_WITHOUT_PAYLOAD: i32 = 11;
/// The type of a task that is not one of Temporal's, and so comes from our own sender.
const OWN_TASK_TYPE: i32 = 0;
const ID_TAKEN: &str = "the journal holds another task with this id, so the source is not the cluster \
                        that it was; use a new data directory";

/// An [`Applier`] that keeps each task, once, in an SQLite file. Clones share the file.
#[derive(Clone)]
pub struct Journal {
    database: Arc<Database>,
    damaged: Arc<DamagedRows>,
}

/// A task in a [`Journal`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct JournalEntry {
    /// The entry's number. Numbers rise in the order of arrival.
    pub number: i64,
    /// The sending cluster.
    pub source_cluster: u32,
    /// The sending shard.
    pub source_shard: u32,
    /// When the task was first applied.
    pub received: SystemTime,
    /// The task.
    pub task: Task,
}

impl Journal {
    /// Opens the file, or creates it.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, OpenError> {
        let database = Database::open(Some(path.as_ref()), &SCHEMA)?;
        Ok(Self { database: Arc::new(database), damaged: Arc::default() })
    }

    /// Opens the file only to [read](Journal::read) it, which works beside a writer and on a read-only mount.
    /// If no writer has the file open, it is taken to stay as it is, so open it again for each look.
    pub fn open_read_only(path: impl AsRef<Path>) -> Result<Self, OpenError> {
        let database = Database::open_read_only(path.as_ref(), &SCHEMA)?;
        Ok(Self { database: Arc::new(database), damaged: Arc::default() })
    }

    /// Returns how many entries that do not decode have been met. They stay in the file, and no read has them.
    #[doc(hidden)]
    pub fn damaged_entries(&self) -> u64 {
        self.damaged.count()
    }

    /// Says why the file cannot be written, for as long as it cannot.
    #[doc(hidden)]
    pub fn why_writes_fail(&self) -> Option<String> {
        self.database.write_failure().current()
    }

    /// Returns the next entries after this number, of one namespace or of all. There are none only at the end.
    pub async fn read(
        &self,
        after: i64,
        namespace_id: Option<String>,
    ) -> Result<Vec<JournalEntry>, BoxError> {
        let damaged = self.damaged.clone();
        let read = move |database: &Connection| {
            let mut query = database.prepare_cached(
                "SELECT * FROM tasks WHERE number > ?1 AND (?2 IS NULL OR namespace_id = ?2) ORDER BY number",
            )?;
            page_of(
                query.query((after, namespace_id))?,
                |row| sound_entry(row, &damaged),
                |entry| &entry.task,
            )
        };
        Ok(self.database.call(read).await?)
    }

    /// Deletes the entries that were received before this time.
    pub async fn delete_before(&self, time: SystemTime) -> Result<(), BoxError> {
        let delete = move |database: &Connection| {
            let statement =
                "DELETE FROM tasks WHERE number IN (SELECT number FROM tasks WHERE received_us < ? LIMIT ?)";
            database.prepare_cached(statement)?.execute((to_micros(time), DELETE_AT_ONCE as i64))
        };
        while self.database.call(delete).await? == DELETE_AT_ONCE {}
        Ok(())
    }
}

impl Report for Journal {
    fn report(&self, sink: &mut dyn Sink) {
        sink.sample(&DAMAGED_ROWS, &["journal"], self.damaged_entries() as f64);
    }
}

#[async_trait]
impl Applier for Journal {
    async fn apply(&self, stream: StreamId, task: &Task) -> Result<(), ApplyError> {
        let task = task.clone();
        let damaged = self.damaged.clone();
        match self.database.call(move |database| keep(database, &damaged, stream, &task)).await {
            Ok(true) => Ok(()),
            Ok(false) => Err(ApplyError::Retry(ID_TAKEN.into())),
            Err(error) => Err(ApplyError::Retry(error.to_string())),
        }
    }
}

/// Stores a task. The first copy stays, unless it had no payload. Returns false if another task has the id.
fn keep(
    database: &Connection,
    damaged: &DamagedRows,
    stream: StreamId,
    task: &Task,
) -> rusqlite::Result<bool> {
    let statement = "INSERT OR IGNORE INTO tasks VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULL)";
    let add = || {
        insert(database, statement, task, params![stream.source_cluster, stream.source_shard, now_micros()])
    };
    if add()? == 1 {
        return Ok(true);
    }

    let Some(kept) = find(database, damaged, stream, task.id)? else { return Ok(add()? == 1) };
    if !is_same_run(&kept.task, task) {
        return Ok(false);
    }
    if !has_payload(task) {
        return Ok(true);
    }

    if !has_payload(&kept.task) {
        let statement = "UPDATE tasks SET task_type = ?, payload = ? WHERE number = ?";
        database.execute(statement, (task.task_type, &task.payload[..], kept.number))?;
        return Ok(true);
    }
    // Unlike Temporal, our sender repeats a task byte for byte.
    Ok(task.task_type != OWN_TASK_TYPE || task.payload == kept.task.payload)
}

/// Returns the entry with this id. One that is damaged gives up the id.
fn find(
    database: &Connection,
    damaged: &DamagedRows,
    stream: StreamId,
    task_id: i64,
) -> rusqlite::Result<Option<JournalEntry>> {
    let mut query = database
        .prepare_cached("SELECT * FROM tasks WHERE (source_cluster, source_shard, task_id) = (?, ?, ?)")?;
    let numbered = |row: &Row| Ok((row.get("number")?, sound_entry(row, damaged)?));
    let found =
        query.query_row((stream.source_cluster, stream.source_shard, task_id), numbered).optional()?;
    let Some((number, entry)) = found else { return Ok(None) };
    if entry.is_none() {
        vacate_key(database, "tasks", number)?;
    }
    Ok(entry)
}

fn is_same_run(one: &Task, other: &Task) -> bool {
    one.namespace_id == other.namespace_id
        && one.workflow_id == other.workflow_id
        && one.run_id == other.run_id
}

fn has_payload(task: &Task) -> bool {
    task.task_type != REPEAT_WITHOUT_PAYLOAD && !task.payload.is_empty()
}

fn sound_entry(row: &Row, damaged: &DamagedRows) -> rusqlite::Result<Option<JournalEntry>> {
    unless_damaged(row, "journal entry", damaged, entry_from_row)
}

fn entry_from_row(row: &Row) -> rusqlite::Result<JournalEntry> {
    Ok(JournalEntry {
        task: task_from_row(row)?,
        source_cluster: row.get(8)?,
        source_shard: row.get(9)?,
        received: from_micros(row.get(10)?),
        number: row.get(11)?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn task(id: i64, task_type: i32, payload: &'static str) -> Task {
        Task { task_type, ..Task::new(id, "ns", "'); DROP TABLE tasks; --", "run").carrying(payload) }
    }

    async fn tasks(journal: &Journal) -> Vec<Task> {
        journal.read(0, None).await.unwrap().into_iter().map(|entry| entry.task).collect()
    }

    #[tokio::test]
    async fn a_task_is_kept_once_and_the_copy_with_the_payload_wins_in_either_order() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("journal.db");
        let stream = StreamId::default();
        for task in [
            task(1, 12, "whole"),
            task(1, 11, "stub"),
            task(1, 12, "later"),
            task(2, 11, "stub"),
            task(2, 12, "whole"),
            task(2, 12, ""),
        ] {
            Journal::open(&path).unwrap().apply(stream, &task).await.unwrap();
        }
        let journal = Journal::open(&path).unwrap();
        assert!(journal.apply(stream, &Task::new(1, "ns", "of another cluster", "run")).await.is_err());
        assert!(journal.apply(stream, &task(1, 0, "other bytes")).await.is_err());
        assert_eq!(tasks(&journal).await, [task(1, 12, "whole"), task(2, 12, "whole")]);
        assert!(journal.read(0, Some("other".into())).await.unwrap().is_empty());
    }

    #[tokio::test]
    async fn retention_deletes_only_what_is_older_and_a_failed_write_is_not_reported_as_applied() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("journal.db");
        let stream = StreamId::default();
        let journal = Journal::open(&path).unwrap();
        let old: Vec<_> = (0..=DELETE_AT_ONCE as i64).map(|id| task(id, 0, "")).collect();
        futures_util::future::try_join_all(old.iter().map(|task| journal.apply(stream, task))).await.unwrap();

        let between = SystemTime::now();
        journal.apply(stream, &task(9999, 0, "")).await.unwrap();
        journal.delete_before(between).await.unwrap();
        assert_eq!(tasks(&journal).await, [task(9999, 0, "")]);

        Connection::open(&path).unwrap().execute_batch("DROP TABLE tasks").unwrap();
        assert!(matches!(journal.apply(stream, &task(1, 0, "")).await, Err(ApplyError::Retry(_))));
    }

    #[tokio::test]
    async fn a_damaged_entry_is_kept_counted_and_left_out_and_its_task_can_come_again() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("journal.db");
        let stream = StreamId::default();
        let journal = Journal::open(&path).unwrap();
        for id in 1..=3 {
            journal.apply(stream, &task(id, 0, "")).await.unwrap();
        }
        let file = Connection::open(&path).unwrap();
        file.execute("UPDATE tasks SET run_id = CAST(x'ff' AS TEXT) WHERE task_id = 2", []).unwrap();

        let reader = Journal::open_read_only(&path).unwrap();
        assert_eq!(tasks(&reader).await, [1, 3].map(|id| task(id, 0, "")));
        assert!(reader.apply(stream, &task(4, 0, "")).await.is_err());

        journal.apply(stream, &task(2, 0, "")).await.unwrap();
        assert_eq!(tasks(&journal).await, [1, 3, 2].map(|id| task(id, 0, "")));
        assert_eq!(journal.metric("evenkeel_damaged_rows_total", &["journal"]), Some(1.0));
        assert_eq!(file.query_one("SELECT count(*) FROM tasks", [], |row| row.get(0)), Ok(4));
    }
}
