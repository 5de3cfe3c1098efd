//! An applier that writes every task to SQLite.

use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use evenkeel_policy::throttle::StreamId;
use evenkeel_runtime::sqlite::{Database, OpenError, Schema};
use evenkeel_runtime::{from_micros, to_micros};
use rusqlite::{Connection, OptionalExtension, Row};

use super::{DELETE_AT_ONCE, insert, now_micros, page_of, task_columns};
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
const ID_TAKEN: &str = "the journal holds another task with this id, so the source is not the cluster that it was; use a new data directory";

/// An [`Applier`] that keeps each task, once, in an SQLite file. Clones share the file.
#[derive(Clone)]
pub struct Journal(Arc<Database>);

/// A task in a [`Journal`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct JournalEntry {
    /// Rises in the order of arrival.
    pub number: i64,
    /// The sending cluster.
    pub source_cluster: u32,
    /// The sending shard.
    pub source_shard: u32,
    /// When it was first applied.
    pub received: SystemTime,
    /// The task.
    pub task: Task,
}

impl Journal {
    /// Opens the file, or creates it.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, OpenError> {
        Ok(Self(Arc::new(Database::open(Some(path.as_ref()), &SCHEMA)?)))
    }

    /// The next entries after this number, of one namespace or of all. There are none only at the end.
    pub async fn read(
        &self,
        after: i64,
        namespace_id: Option<String>,
    ) -> Result<Vec<JournalEntry>, BoxError> {
        let entry = |row: &Row| {
            Ok(JournalEntry {
                task: super::task(row)?,
                source_cluster: row.get(8)?,
                source_shard: row.get(9)?,
                received: from_micros(row.get(10)?),
                number: row.get(11)?,
            })
        };
        let read = move |database: &Connection| {
            let mut query = database.prepare_cached(
                "SELECT * FROM tasks WHERE number > ?1 AND (?2 IS NULL OR namespace_id = ?2) ORDER BY number",
            )?;
            page_of(query.query_map((after, namespace_id), entry)?, |entry| &entry.task)
        };
        Ok(self.0.call(read).await?)
    }

    /// Deletes the entries that were received before this time.
    pub async fn delete_before(&self, time: SystemTime) -> Result<(), BoxError> {
        let delete = move |database: &Connection| {
            let statement =
                "DELETE FROM tasks WHERE number IN (SELECT number FROM tasks WHERE received_us < ? LIMIT ?)";
            database.prepare_cached(statement)?.execute((to_micros(time), DELETE_AT_ONCE as i64))
        };
        while self.0.call(delete).await? == DELETE_AT_ONCE {}
        Ok(())
    }
}

#[async_trait]
impl Applier for Journal {
    async fn apply(&self, stream: StreamId, task: &Task) -> Result<(), ApplyError> {
        let task = task.clone();
        let is_kept = self.0.call(move |database| keep(database, stream, &task)).await;
        is_kept
            .map_err(|error| ApplyError::Retry(error.to_string()))?
            .then_some(())
            .ok_or_else(|| ApplyError::Retry(ID_TAKEN.into()))
    }
}

/// The first copy stays, unless it had no payload. Returns false if another task has the id.
fn keep(database: &Connection, stream: StreamId, task: &Task) -> rusqlite::Result<bool> {
    let statement = "INSERT OR IGNORE INTO tasks VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULL)";
    if insert(database, statement, task, &[&stream.source_cluster, &stream.source_shard, &now_micros()])? == 1
    {
        return Ok(true);
    }
    let mut find = database
        .prepare_cached("SELECT * FROM tasks WHERE (source_cluster, source_shard, task_id) = (?, ?, ?)")?;
    let kept = find.query_row((stream.source_cluster, stream.source_shard, task.id), |row| {
        Ok((super::task(row)?, row.get::<_, i64>(11)?))
    });
    let is_same_run = |kept: &Task| {
        (&kept.namespace_id, &kept.workflow_id, &kept.run_id)
            == (&task.namespace_id, &task.workflow_id, &task.run_id)
    };
    let Some((kept, number)) = kept.optional()?.filter(|(kept, _)| is_same_run(kept)) else {
        return Ok(false);
    };
    let has_payload = |task: &Task| task.task_type != REPEAT_WITHOUT_PAYLOAD && !task.payload.is_empty();
    if task.task_type == 0 && has_payload(task) && has_payload(&kept) {
        // Unlike Temporal, our sender repeats a task byte for byte.
        return Ok(task.payload == kept.payload);
    } else if has_payload(task) && !has_payload(&kept) {
        database.execute(
            "UPDATE tasks SET task_type = ?, payload = ? WHERE number = ?",
            (task.task_type, &task.payload[..], number),
        )?;
    }
    Ok(true)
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
        let (path, stream) = (directory.path().join("journal.db"), StreamId::default());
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
        let (path, stream) = (directory.path().join("journal.db"), StreamId::default());
        let (journal, old) = (
            Journal::open(&path).unwrap(),
            Vec::from_iter((0..=DELETE_AT_ONCE as i64).map(|id| task(id, 0, ""))),
        );
        futures_util::future::try_join_all(old.iter().map(|task| journal.apply(stream, task))).await.unwrap();
        let between = SystemTime::now();
        journal.apply(stream, &task(9999, 0, "")).await.unwrap();
        journal.delete_before(between).await.unwrap();
        assert_eq!(tasks(&journal).await, [task(9999, 0, "")]);

        Connection::open(&path).unwrap().execute_batch("DROP TABLE tasks").unwrap();
        assert!(matches!(journal.apply(stream, &task(1, 0, "")).await, Err(ApplyError::Retry(_))));
    }
}
