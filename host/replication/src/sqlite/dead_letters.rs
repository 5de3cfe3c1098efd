//! A dead-letter queue in SQLite.

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use evenkeel_policy::throttle::StreamId;
use evenkeel_runtime::from_micros;
use evenkeel_runtime::sqlite::{DamagedRows, Database, OpenError, Schema};
use rusqlite::{Connection, OptionalExtension, Row, params};

use super::{insert, now_micros, page_of, task_columns, task_from_row, unless_damaged, vacate_key};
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
    damaged: Arc<DamagedRows>,
    /// The next step that the error of a full queue names.
    advice_when_full: &'static str,
}

impl SqliteDeadLetters {
    /// Opens the file, or creates it.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, OpenError> {
        let database = Database::open(Some(path.as_ref()), &SCHEMA)?;
        Ok(Self { database, damaged: Arc::default(), advice_when_full: "retry or purge its letters" })
    }

    /// Says why the file cannot be written, for as long as it cannot.
    #[doc(hidden)]
    pub fn why_writes_fail(&self) -> Option<String> {
        self.database.write_failure().current()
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
        let damaged = self.damaged.clone();
        let is_kept =
            self.database.call(move |database| keep(database, &damaged, stream, &task, &reason)).await?;
        if !is_kept {
            return Err(format!("the dead-letter queue is full; {}", self.advice_when_full).into());
        }
        Ok(())
    }

    async fn list(&self, after: i64) -> Result<Vec<DeadLetter>, BoxError> {
        let damaged = self.damaged.clone();
        let list = move |database: &Connection| {
            let mut query =
                database.prepare_cached("SELECT * FROM letters WHERE number > ? ORDER BY number")?;
            page_of(query.query([after])?, |row| sound_letter(row, &damaged), |letter| &letter.task)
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

    async fn count_letters(&self) -> Result<u64, BoxError> {
        let damaged = self.damaged.clone();
        let count = move |database: &Connection| {
            let mut query = database.prepare_cached("SELECT number FROM letters")?;
            let mut count = 0;
            for number in query.query_map([], |row| row.get(0))? {
                count += u64::from(!damaged.contains(number?));
            }
            Ok(count)
        };
        Ok(self.database.call(count).await?)
    }

    fn damaged_letters(&self) -> u64 {
        self.damaged.count()
    }
}

/// Stores a letter if there is room, and returns whether the queue now holds it.
fn keep(
    database: &Connection,
    damaged: &DamagedRows,
    stream: StreamId,
    task: &Task,
    reason: &str,
) -> rusqlite::Result<bool> {
    // A letter that comes again needs no room.
    if holds(database, damaged, stream, task)? {
        return Ok(true);
    }
    if !has_room(database)? {
        return Ok(false);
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

/// Returns whether the queue has a sound letter for this task. One that is damaged gives up its key.
fn holds(
    database: &Connection,
    damaged: &DamagedRows,
    stream: StreamId,
    task: &Task,
) -> rusqlite::Result<bool> {
    let mut query = database.prepare_cached(
        "SELECT * FROM letters
         WHERE (source_cluster, source_shard, task_id, namespace_id, workflow_id, run_id) = (?, ?, ?, ?, ?, ?)",
    )?;
    let Task { id, namespace_id, workflow_id, run_id, .. } = task;
    let key = (stream.source_cluster, stream.source_shard, id, namespace_id, workflow_id, run_id);
    let numbered = |row: &Row| Ok((row.get("number")?, sound_letter(row, damaged)?));
    let Some((number, letter)) = query.query_row(key, numbered).optional()? else { return Ok(false) };
    if letter.is_none() {
        vacate_key(database, "letters", number)?;
    }
    Ok(letter.is_some())
}

fn sound_letter(row: &Row, damaged: &DamagedRows) -> rusqlite::Result<Option<DeadLetter>> {
    unless_damaged(row, "dead letter", damaged, letter_from_row)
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

    #[tokio::test]
    async fn a_damaged_letter_is_kept_counted_and_left_out_and_its_task_can_come_again() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("dead-letters.db");
        let letters = SqliteDeadLetters::open(&path).unwrap();
        let put =
            async |id| letters.put(StreamId::default(), &Task::new(id, "a", "w", "r"), "").await.unwrap();
        let listed =
            async || Vec::from_iter(letters.list(0).await.unwrap().iter().map(|letter| letter.task.id));
        for id in 1..=3 {
            put(id).await;
        }
        let file = Connection::open(&path).unwrap();
        file.execute("UPDATE letters SET local_shard = -1 WHERE task_id = 2", []).unwrap();

        assert_eq!(listed().await, [1, 3]);
        assert_eq!(letters.count_letters().await.unwrap(), 2);
        put(2).await;
        assert_eq!(listed().await, [1, 3, 2]);
        assert_eq!(letters.damaged_letters(), 1);
        assert_eq!(file.query_one("SELECT count(*) FROM letters", [], |row| row.get(0)), Ok(4));
    }
}
