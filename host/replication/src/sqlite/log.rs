//! A task log in SQLite.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use evenkeel_runtime::sqlite::{DamagedRows, Database, Schema};
use rusqlite::{Connection, OptionalExtension, Row};
use tokio::sync::Notify;

use super::{DELETE_AT_ONCE, insert, task_columns, task_from_row};
use crate::sender::log::{FIRST_ID, admit};
use crate::sender::{Page, Read, ReceiverId, TaskLog};
use crate::shards::{self, shard_of};
use crate::{BoxError, Task};

const SCHEMA: Schema = Schema {
    name: "task log",
    id: *b"EKlo",
    steps: &[concat!(
        "CREATE TABLE tasks (",
        task_columns!(),
        ", shard INTEGER NOT NULL, UNIQUE (shard, task_id)) STRICT;
         CREATE INDEX tasks_by_namespace ON tasks (shard, namespace_id, task_id);
         CREATE TABLE shards (shard INTEGER PRIMARY KEY, next_id INTEGER NOT NULL) STRICT;
         CREATE TABLE cursors (
             source_shard INTEGER, cluster INTEGER, shard INTEGER, cursors BLOB NOT NULL,
             PRIMARY KEY (source_shard, cluster, shard)) STRICT;"
    )],
};

/// A [`TaskLog`] in an SQLite file. Concurrent appends share one commit. Clones share the file.
#[derive(Clone)]
pub struct SqliteLog {
    database: Arc<Database>,
    /// For each shard, the signal of an append. It comes before the commit, so whoever wakes asks the database.
    appended: Arc<[Notify]>,
    damaged: Arc<DamagedRows>,
}

impl SqliteLog {
    /// Opens the file, or creates it. A log keeps the number of shards that it was created with.
    pub async fn open(path: impl AsRef<Path>, shards: u32) -> Result<Self, BoxError> {
        shards::check(shards, 1)?;
        let database = Arc::new(Database::open(Some(path.as_ref()), &SCHEMA)?);

        let found = database.call(move |database| count_or_create_shards(database, shards)).await?;
        if found != shards {
            let path = path.as_ref().display();
            return Err(format!(
                "the task log {path} has {found} shards, and not {shards}; set `replication.shards` back"
            )
            .into());
        }
        let appended = (0..shards).map(|_| Notify::new()).collect();
        Ok(Self { database, appended, damaged: Arc::default() })
    }
}

/// Returns the log's number of shards. A new log is given `wanted` of them.
fn count_or_create_shards(database: &Connection, wanted: u32) -> rusqlite::Result<u32> {
    let found = database.query_one("SELECT count(*) FROM shards", [], |row| row.get(0))?;
    if found != 0 {
        return Ok(found);
    }
    for shard in 1..=wanted {
        set_end(database, shard, FIRST_ID)?;
    }
    Ok(wanted)
}

fn read_end(database: &Connection, shard: u32) -> rusqlite::Result<i64> {
    database
        .prepare_cached("SELECT next_id FROM shards WHERE shard = ?")?
        .query_row([shard], |row| row.get(0))
}

fn set_end(database: &Connection, shard: u32, end: i64) -> rusqlite::Result<()> {
    database.prepare_cached("REPLACE INTO shards VALUES (?, ?)")?.execute((shard, end)).map(drop)
}

/// Reads a task of this shard. One that an append would not have put there is damaged too.
fn sound_task(row: &Row, shard: u32, shards: u32) -> Result<Task, BoxError> {
    let task = task_from_row(row)?;
    task.check()?;
    if shard_of(&task, shards) != shard {
        return Err("its ids are not of its shard".into());
    }
    Ok(task)
}

/// Reads a page, and moves its damaged rows to the negative of their shard, which nothing reads or deletes.
fn read_page(
    database: &Connection,
    damaged: &DamagedRows,
    shard: u32,
    shards: u32,
    read: &Read,
) -> rusqlite::Result<Page> {
    let statement = if read.namespace_id.is_some() {
        "SELECT *, rowid FROM tasks WHERE shard = ?1 AND task_id >= ?2 AND namespace_id = ?3 ORDER BY task_id"
    } else {
        "SELECT *, rowid FROM tasks WHERE shard = ?1 AND task_id >= ?2 AND ?3 IS NULL ORDER BY task_id"
    };
    let mut query = database.prepare_cached(statement)?;
    let mut damaged_rows: Vec<i64> = Vec::new();
    let unless_damaged = |row: &Row| match sound_task(row, shard, shards) {
        Ok(task) => Ok(Some(Arc::new(task))),
        Err(cause) => {
            let rowid = row.get("rowid")?;
            damaged.note("task to replicate", rowid, &cause);
            damaged_rows.push(rowid);
            Ok(None)
        }
    };
    let tasks = query.query_map((shard, read.from, read.namespace_id.as_deref()), unless_damaged)?;
    let page = read.page(tasks.filter_map(Result::transpose), read_end(database, shard)?)?;

    for rowid in damaged_rows {
        database.execute("UPDATE tasks SET shard = -shard WHERE rowid = ?", [rowid])?;
    }
    Ok(page)
}

#[async_trait]
impl TaskLog for SqliteLog {
    fn why_writes_fail(&self) -> Option<String> {
        self.database.write_failure().current()
    }

    fn shards(&self) -> u32 {
        self.appended.len() as u32
    }

    async fn append(&self, tasks: Vec<Task>) -> Result<Vec<(u32, i64)>, BoxError> {
        let tasks = admit(tasks)?;
        let shards = self.shards();
        let appended = self.appended.clone();

        let append = move |database: &Connection| {
            let statement = "INSERT INTO tasks VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)";
            let mut ends = BTreeMap::new();
            let mut places = Vec::with_capacity(tasks.len());
            for mut task in tasks {
                let shard = shard_of(&task, shards);
                task.id = match ends.get(&shard) {
                    Some(&end) => end,
                    None => read_end(database, shard)?,
                };
                insert(database, statement, &task, &[&shard])?;
                ends.insert(shard, task.id + 1);
                places.push((shard, task.id));
            }

            for (shard, end) in ends {
                set_end(database, shard, end)?;
                appended[shard as usize - 1].notify_waiters();
            }
            Ok(places)
        };
        Ok(self.database.call(append).await?)
    }

    async fn end_above(&self, shard: u32, known: i64) -> Result<i64, BoxError> {
        loop {
            let appended = self.appended[shard as usize - 1].notified();
            let end = self.database.call(move |database| read_end(database, shard)).await?;
            if end > known {
                return Ok(end);
            }
            appended.await;
        }
    }

    async fn read(&self, shard: u32, read: &Read) -> Result<Page, BoxError> {
        let read = read.clone();
        let shards = self.shards();
        let damaged = self.damaged.clone();
        let page = move |database: &Connection| read_page(database, &damaged, shard, shards, &read);
        Ok(self.database.call(page).await?)
    }

    async fn delete_below(&self, shard: u32, id: i64) -> Result<(), BoxError> {
        let delete = move |database: &Connection| {
            let statement = "DELETE FROM tasks
                             WHERE rowid IN (SELECT rowid FROM tasks WHERE shard = ? AND task_id < ? LIMIT ?)";
            database.prepare_cached(statement)?.execute((shard, id, DELETE_AT_ONCE as i64))
        };
        while self.database.call(delete).await? == DELETE_AT_ONCE {}
        Ok(())
    }

    async fn cursors(&self, receiver: ReceiverId) -> Result<Option<Bytes>, BoxError> {
        let ReceiverId { source_shard, cluster, shard } = receiver;
        let load = move |database: &Connection| {
            let mut query = database.prepare_cached(
                "SELECT cursors FROM cursors WHERE (source_shard, cluster, shard) = (?, ?, ?)",
            )?;
            query
                .query_row((source_shard, cluster, shard), |row| row.get::<_, Vec<u8>>(0).map(Bytes::from))
                .optional()
        };
        Ok(self.database.call(load).await?)
    }

    async fn save_cursors(&self, receiver: ReceiverId, cursors: Bytes) -> Result<(), BoxError> {
        let ReceiverId { source_shard, cluster, shard } = receiver;
        let save = move |database: &Connection| {
            database
                .prepare_cached("REPLACE INTO cursors VALUES (?, ?, ?, ?)")?
                .execute((source_shard, cluster, shard, &cursors[..]))
                .map(drop)
        };
        Ok(self.database.call(save).await?)
    }

    fn damaged_rows(&self) -> u64 {
        self.damaged.count()
    }
}
