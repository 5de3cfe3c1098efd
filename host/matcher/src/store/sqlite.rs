//! A store in one SQLite file.

use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use bytes::Bytes;
use evenkeel_runtime::sqlite::{Database, Schema};
use evenkeel_runtime::to_micros;
use rusqlite::{Connection, OptionalExtension, Row, params};

use super::{BacklogId, Format, Lease, Position, Read, Store, StoreError, Write};
use crate::QueueId;

const SCHEMA: Schema = Schema {
    name: "matcher database",
    id: *b"EKma",
    steps: &["
        CREATE TABLE backlogs (
            backlog       INTEGER PRIMARY KEY,
            namespace     TEXT NOT NULL,
            queue         TEXT NOT NULL,
            type          TEXT NOT NULL,
            partition     INTEGER NOT NULL,
            format        TEXT NOT NULL,
            range_id      INTEGER NOT NULL,
            keep_until_us INTEGER,
            metadata      BLOB NOT NULL,
            UNIQUE (namespace, queue, type, partition, format)
        ) STRICT;
        CREATE TABLE tasks (
            backlog INTEGER NOT NULL,
            level   INTEGER NOT NULL,
            pass    INTEGER NOT NULL,
            id      INTEGER NOT NULL,
            task    BLOB NOT NULL,
            PRIMARY KEY (backlog, level, pass, id)
        ) STRICT, WITHOUT ROWID;
        CREATE TABLE configs (
            namespace TEXT NOT NULL,
            queue     TEXT NOT NULL,
            type      TEXT NOT NULL,
            version   INTEGER NOT NULL,
            config    BLOB NOT NULL,
            PRIMARY KEY (namespace, queue, type)
        ) STRICT;"],
};

/// A [`Store`] in one SQLite file. Concurrent calls share a commit. Clones share the connection.
#[derive(Clone)]
pub struct SqliteStore {
    database: Arc<Database>,
}

impl SqliteStore {
    /// Opens the file, or creates it. One from a newer release is refused.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, StoreError> {
        let database = Database::open(Some(path.as_ref()), &SCHEMA)
            .map_err(|error| StoreError::Failed(error.to_string()))?;
        Ok(Self { database: Arc::new(database) })
    }

    /// Runs `work` on the database's thread, with its own copy of `key`.
    async fn call<K: Clone + Send + 'static, T: Send + 'static>(
        &self,
        key: &K,
        work: impl FnOnce(&Connection, K) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let key = key.clone();
        self.database.call(|db| work(db, key)).await.map_err(|error| StoreError::Failed(error.to_string()))
    }
}

/// Returns the SQL parameters for `(namespace, queue, type)`.
fn queue_key(queue: &QueueId) -> (&str, &str, &str) {
    (&queue.namespace, &queue.name, queue.type_name())
}

/// Returns the SQL parameters for `(namespace, queue, type, partition, format)`.
fn backlog_key(id: &BacklogId) -> (&str, &str, &str, u32, &str) {
    (&id.queue.namespace, &id.queue.name, id.queue.type_name(), id.partition, id.format.as_str())
}

struct BacklogRow {
    /// The key by which the table of tasks names the backlog.
    key: i64,
    range: i64,
}

fn find_backlog(db: &Connection, id: &BacklogId) -> rusqlite::Result<Option<BacklogRow>> {
    let query = "SELECT backlog, range_id FROM backlogs WHERE (namespace, queue, type, partition, format) = (?, ?, ?, ?, ?)";
    let backlog = |row: &Row| Ok(BacklogRow { key: row.get(0)?, range: row.get(1)? });
    db.prepare_cached(query)?.query_row(backlog_key(id), backlog).optional()
}

fn apply_write(db: &Connection, backlog_key: i64, write: &Write) -> rusqlite::Result<()> {
    let update = "UPDATE backlogs SET range_id = ?, keep_until_us = ?, metadata = ? WHERE backlog = ?";
    let keep_until = write.keep_until.map(to_micros);
    db.prepare_cached(update)?.execute((write.range, keep_until, &write.metadata[..], backlog_key))?;

    let mut insert = db.prepare_cached("INSERT INTO tasks VALUES (?, ?, ?, ?, ?)")?;
    for (at, task) in &write.tasks {
        insert.execute((backlog_key, at.level, at.pass, at.id, &task[..]))?;
    }

    let delete = "DELETE FROM tasks WHERE backlog = ? AND level = ? AND (pass, id) <= (?, ?)";
    for through in &write.delete_through {
        db.prepare_cached(delete)?.execute((backlog_key, through.level, through.pass, through.id))?;
    }
    Ok(())
}

fn get_bytes(row: &Row, column: usize) -> rusqlite::Result<Bytes> {
    row.get::<_, Vec<u8>>(column).map(Bytes::from)
}

#[async_trait]
impl Store for SqliteStore {
    fn why_writes_fail(&self) -> Option<String> {
        self.database.write_failure().current()
    }

    async fn acquire(&self, backlog: &BacklogId) -> Result<Lease, StoreError> {
        let upsert = "INSERT INTO backlogs VALUES (NULL, ?, ?, ?, ?, ?, 1, NULL, x'')
                      ON CONFLICT DO UPDATE SET range_id = range_id + 1, keep_until_us = NULL
                      RETURNING range_id, metadata";
        let lease = |row: &Row| Ok(Lease { range: row.get(0)?, metadata: get_bytes(row, 1)? });
        self.call(backlog, move |db, id| db.prepare_cached(upsert)?.query_one(backlog_key(&id), lease)).await
    }

    async fn write(&self, backlog: &BacklogId, write: Write) -> Result<(), StoreError> {
        self.call(backlog, move |db, id| {
            let owned = find_backlog(db, &id)?.filter(|row| row.range == write.expected_range);
            // A conflict is returned as a value, as an error would roll back the transaction's other calls.
            let Some(backlog) = owned else { return Ok(Err(StoreError::Conflict)) };
            apply_write(db, backlog.key, &write).map(Ok)
        })
        .await?
    }

    async fn read(&self, backlog: &BacklogId, read: Read) -> Result<Vec<(Position, Bytes)>, StoreError> {
        self.call(backlog, move |db, id| {
            let Some(backlog) = find_backlog(db, &id)? else { return Ok(Vec::new()) };
            let mut query = db.prepare_cached(
                "SELECT pass, id, task FROM tasks WHERE backlog = ? AND level = ? AND (pass, id) > (?, ?) ORDER BY pass, id",
            )?;
            let Position { level, pass, id } = read.after;
            let task = |row: &Row| Ok((Position { level, pass: row.get(0)?, id: row.get(1)? }, get_bytes(row, 2)?));
            read.take(query.query_map((backlog.key, level, pass, id), task)?)
        })
        .await
    }

    async fn backlogs(&self, queue: &QueueId) -> Result<Vec<(BacklogId, Bytes)>, StoreError> {
        self.call(queue, |db, queue| {
            let backlog = |row: &Row| {
                let format = if row.get(1)? { Format::Fairness } else { Format::Priority };
                Ok((BacklogId { queue: queue.clone(), partition: row.get(0)?, format }, get_bytes(row, 2)?))
            };
            let query = "SELECT partition, format = 'fairness', metadata FROM backlogs WHERE (namespace, queue, type) = (?, ?, ?)";
            db.prepare_cached(query)?.query_map(queue_key(&queue), backlog)?.collect()
        })
        .await
    }

    async fn delete_expired(&self, now: SystemTime) -> Result<(), StoreError> {
        self.call(&to_micros(now), |db, now| {
            db.execute(
                "DELETE FROM tasks WHERE backlog IN (SELECT backlog FROM backlogs WHERE keep_until_us < ?)",
                [now],
            )?;
            db.execute("DELETE FROM backlogs WHERE keep_until_us < ?", [now]).map(drop)
        })
        .await
    }

    async fn config(&self, queue: &QueueId) -> Result<Option<Bytes>, StoreError> {
        self.call(queue, |db, queue| {
            let query = "SELECT config FROM configs WHERE (namespace, queue, type) = (?, ?, ?)";
            db.prepare_cached(query)?.query_row(queue_key(&queue), |row| get_bytes(row, 0)).optional()
        })
        .await
    }

    async fn set_config(&self, queue: &QueueId, version: u64, config: Bytes) -> Result<(), StoreError> {
        let statement = match version {
            1 => "INSERT OR IGNORE INTO configs VALUES (?1, ?2, ?3, ?4, ?5)",
            _ => {
                "UPDATE configs SET version = ?4, config = ?5 WHERE (namespace, queue, type, version) = (?1, ?2, ?3, ?4 - 1)"
            }
        };
        let changed = self.call(queue, move |db, queue| {
            let (namespace, name, kind) = queue_key(&queue);
            db.execute(statement, params![namespace, name, kind, version as i64, &config[..]])
        });
        if changed.await? == 1 { Ok(()) } else { Err(StoreError::Conflict) }
    }
}
