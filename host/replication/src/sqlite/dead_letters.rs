//! A dead-letter queue in SQLite.

use std::path::Path;

use async_trait::async_trait;
use evenkeel_policy::throttle::StreamId;
use evenkeel_runtime::from_micros;
use evenkeel_runtime::sqlite::{Database, OpenError, Schema};
use rusqlite::{Connection, Row, params};

use super::{insert, now_micros, page_of, task_columns, task_from_row};
use crate::{BoxError, DeadLetter, DeadLetters, Task};

const SCHEMA: Schema = Schema {
    name: "dead-letter queue",
    id: *b"EKdl",
    steps: &[concat!(
        "CREATE TABLE letters (",
        task_columns!(),
        ", source_cluster INTEGER NOT NULL, source_shard INTEGER NOT NULL, local_shard INTEGER NOT NULL,
           reason TEXT NOT NULL, at_us INTEGER NOT NULL, number INTEGER PRIMARY KEY AUTOINCREMENT,
           UNIQUE (source_cluster, source_shard, task_id, namespace_id, workflow_id, run_id)) STRICT;"
    )],
};
const MAX_LETTERS: i64 = 10_000;
const MAX_PAYLOAD_BYTES: i64 = 1 << 30;

/// [`DeadLetters`] in an SQLite file. It is full at 10,000 letters or 1 GiB of payloads.
pub struct SqliteDeadLetters {
    database: Database,
    /// The next step that the error of a full queue names.
    advice_when_full: &'static str,
}

impl SqliteDeadLetters {
    /// Opens the file, or creates it.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, OpenError> {
        let database = Database::open(Some(path.as_ref()), &SCHEMA)?;
        Ok(Self { database, advice_when_full: "retry or purge its letters" })
    }

    /// Lets a program name its own commands in the error of a full queue.
    #[doc(hidden)]
    #[must_use]
    pub fn with_advice_when_full(self, advice_when_full: &'static str) -> Self {
        Self { advice_when_full, ..self }
    }
}

#[async_trait]
impl DeadLetters for SqliteDeadLetters {
    async fn put(&self, stream: StreamId, task: &Task, reason: &str) -> Result<(), BoxError> {
        let task = task.clone();
        let reason = reason.to_owned();
        let is_kept = self.database.call(move |database| keep(database, stream, &task, &reason)).await?;
        if !is_kept {
            return Err(format!("the dead-letter queue is full; {}", self.advice_when_full).into());
        }
        Ok(())
    }

    async fn list(&self, after: i64) -> Result<Vec<DeadLetter>, BoxError> {
        let list = move |database: &Connection| {
            let mut query =
                database.prepare_cached("SELECT * FROM letters WHERE number > ? ORDER BY number")?;
            page_of(query.query_map([after], letter_from_row)?, |letter| &letter.task)
        };
        Ok(self.database.call(list).await?)
    }

    async fn remove(&self, numbers: Vec<i64>) -> Result<(), BoxError> {
        let remove = move |database: &Connection| {
            let mut delete = database.prepare_cached("DELETE FROM letters WHERE number = ?")?;
            for number in numbers {
                delete.execute([number])?;
            }
            Ok(())
        };
        Ok(self.database.call(remove).await?)
    }
}

/// Stores a letter if there is room, and returns whether the queue now holds it.
fn keep(database: &Connection, stream: StreamId, task: &Task, reason: &str) -> rusqlite::Result<bool> {
    if !has_room(database)? {
        // A letter that comes again needs no room.
        return holds(database, stream, task);
    }

    let statement = "INSERT OR IGNORE INTO letters VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULL)";
    let StreamId { source_cluster, source_shard, local_shard } = stream;
    insert(
        database,
        statement,
        task,
        params![source_cluster, source_shard, local_shard, reason, now_micros()],
    )?;
    Ok(true)
}

fn has_room(database: &Connection) -> rusqlite::Result<bool> {
    let mut query =
        database.prepare_cached("SELECT count(*) < ? AND total(length(payload)) < ? FROM letters")?;
    query.query_row((MAX_LETTERS, MAX_PAYLOAD_BYTES), |row| row.get(0))
}

fn holds(database: &Connection, stream: StreamId, task: &Task) -> rusqlite::Result<bool> {
    let mut query = database.prepare_cached(
        "SELECT 1 FROM letters
         WHERE (source_cluster, source_shard, task_id, namespace_id, workflow_id, run_id) = (?, ?, ?, ?, ?, ?)",
    )?;
    let Task { id, namespace_id, workflow_id, run_id, .. } = task;
    query.exists((stream.source_cluster, stream.source_shard, id, namespace_id, workflow_id, run_id))
}

fn letter_from_row(row: &Row) -> rusqlite::Result<DeadLetter> {
    Ok(DeadLetter {
        task: task_from_row(row)?,
        stream: StreamId {
            source_cluster: row.get(8)?,
            source_shard: row.get(9)?,
            local_shard: row.get(10)?,
        },
        reason: row.get(11)?,
        at: from_micros(row.get(12)?),
        number: row.get(13)?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_letter_is_kept_once_and_a_full_queue_refuses_until_one_is_removed() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("dead-letters.db");
        let letters = SqliteDeadLetters::open(&path).unwrap();
        let task = |id| Task::new(id, "a", "w", "r").carrying("x");
        for _ in 0..2 {
            letters.put(StreamId::default(), &task(-1), "why").await.unwrap();
        }
        let listed = letters.list(0).await.unwrap();
        assert_eq!((listed.len(), &listed[0].task, &listed[0].reason[..]), (1, &task(-1), "why"));

        let fill = "WITH RECURSIVE ids(id) AS (SELECT 2 UNION ALL SELECT id + 1 FROM ids WHERE id < ?)
                    INSERT INTO letters SELECT id, 0, NULL, '', '', '', NULL, x'', 0, 0, 0, '', 0, NULL FROM ids";
        Connection::open(&path).unwrap().execute(fill, [MAX_LETTERS]).unwrap();
        let refusal = letters.put(StreamId::default(), &task(-2), "").await.unwrap_err();
        assert!(refusal.to_string().contains("is full"));
        letters.put(StreamId::default(), &task(-1), "again").await.unwrap();
        letters.remove(vec![listed[0].number]).await.unwrap();
        letters.put(StreamId::default(), &task(-2), "").await.unwrap();
    }
}
