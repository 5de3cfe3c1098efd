use std::path::Path;

use async_trait::async_trait;
use evenkeel_policy::throttle::StreamId;
use evenkeel_runtime::from_micros;
use evenkeel_runtime::sqlite::{Database, OpenError, Schema};
use rusqlite::{Connection, Row};

use super::{insert, now_micros, page_of, task_columns};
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
pub struct SqliteDeadLetters(Database);

impl SqliteDeadLetters {
    /// Opens the file, or creates it.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, OpenError> {
        Database::open(Some(path.as_ref()), &SCHEMA).map(Self)
    }
}

#[async_trait]
impl DeadLetters for SqliteDeadLetters {
    async fn put(&self, stream: StreamId, task: &Task, reason: &str) -> Result<(), BoxError> {
        let (task, reason) = (task.clone(), reason.to_owned());
        let put = move |database: &Connection| {
            let mut measure =
                database.prepare_cached("SELECT count(*) < ? AND total(length(payload)) < ? FROM letters")?;
            let has_room = measure.query_row((MAX_LETTERS, MAX_PAYLOAD_BYTES), |row| row.get(0))?;
            if has_room {
                let statement =
                    "INSERT OR IGNORE INTO letters VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULL)";
                insert(
                    database,
                    statement,
                    &task,
                    &[
                        &stream.source_cluster,
                        &stream.source_shard,
                        &stream.local_shard,
                        &reason,
                        &now_micros(),
                    ],
                )?;
            }
            // A letter that comes again needs no room.
            let mut known = database.prepare_cached(
                "SELECT 1 FROM letters WHERE (source_cluster, source_shard, task_id, namespace_id, workflow_id, run_id) = (?, ?, ?, ?, ?, ?)",
            )?;
            let Task { id, namespace_id, workflow_id, run_id, .. } = &task;
            Ok(has_room
                || known.exists((
                    stream.source_cluster,
                    stream.source_shard,
                    id,
                    namespace_id,
                    workflow_id,
                    run_id,
                ))?)
        };
        let is_kept: bool = self.0.call(put).await?;
        Ok(is_kept
            .then_some(())
            .ok_or("the dead-letter queue is full; use `evenkeel dlq retry` or `evenkeel dlq purge`")?)
    }

    async fn list(&self, after: i64) -> Result<Vec<DeadLetter>, BoxError> {
        let letter = |row: &Row| {
            let stream = StreamId {
                source_cluster: row.get(8)?,
                source_shard: row.get(9)?,
                local_shard: row.get(10)?,
            };
            Ok(DeadLetter {
                task: super::task(row)?,
                stream,
                reason: row.get(11)?,
                at: from_micros(row.get(12)?),
                number: row.get(13)?,
            })
        };
        let list = move |database: &Connection| {
            let mut query =
                database.prepare_cached("SELECT * FROM letters WHERE number > ? ORDER BY number")?;
            page_of(query.query_map([after], letter)?, |letter| &letter.task)
        };
        Ok(self.0.call(list).await?)
    }

    async fn remove(&self, numbers: Vec<i64>) -> Result<(), BoxError> {
        let remove = move |database: &Connection| {
            let mut delete = database.prepare_cached("DELETE FROM letters WHERE number = ?")?;
            numbers.iter().try_for_each(|number| delete.execute([number]).map(drop))
        };
        Ok(self.0.call(remove).await?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_letter_is_kept_once_and_a_full_queue_refuses_until_one_is_removed() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("dead-letters.db");
        let (letters, task) =
            (SqliteDeadLetters::open(&path).unwrap(), |id| Task::new(id, "a", "w", "r").carrying("x"));
        for _ in 0..2 {
            letters.put(StreamId::default(), &task(-1), "why").await.unwrap();
        }
        let listed = letters.list(0).await.unwrap();
        assert_eq!((listed.len(), &listed[0].task, &listed[0].reason[..]), (1, &task(-1), "why"));

        let fill = "WITH RECURSIVE ids(id) AS (SELECT 2 UNION ALL SELECT id + 1 FROM ids WHERE id < ?)
                    INSERT INTO letters SELECT id, 0, NULL, '', '', '', NULL, x'', 0, 0, 0, '', 0, NULL FROM ids";
        Connection::open(&path).unwrap().execute(fill, [MAX_LETTERS]).unwrap();
        assert!(
            letters
                .put(StreamId::default(), &task(-2), "")
                .await
                .unwrap_err()
                .to_string()
                .contains("is full")
        );
        letters.put(StreamId::default(), &task(-1), "again").await.unwrap();
        letters.remove(vec![listed[0].number]).await.unwrap();
        letters.put(StreamId::default(), &task(-2), "").await.unwrap();
    }
}
