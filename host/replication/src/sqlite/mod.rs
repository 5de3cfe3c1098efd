//! The three SQLite files of replication. Each keeps a task in the same eight columns.

mod dead_letters;
mod journal;
mod log;

use std::time::SystemTime;

use evenkeel_runtime::{from_micros, to_micros};
use rusqlite::{Connection, Result, Row, ToSql, params};

use crate::{Priority, Task};
pub use dead_letters::SqliteDeadLetters;
pub use journal::{Journal, JournalEntry};
pub use log::SqliteLog;

/// The start of each table's definition. Released formats depend on it.
macro_rules! task_columns {
    () => {
        "task_id INTEGER NOT NULL, task_type INTEGER NOT NULL, is_low INTEGER, namespace_id TEXT NOT NULL,
         workflow_id TEXT NOT NULL, run_id TEXT NOT NULL, created_us INTEGER, payload BLOB NOT NULL"
    };
}
use task_columns;

/// Runs an insert of a task's columns, and then the table's own.
fn insert(database: &Connection, statement: &str, task: &Task, more: &[&dyn ToSql]) -> Result<usize> {
    let (is_low, created) =
        (task.priority.map(|priority| priority == Priority::Low), task.created.map(to_micros));
    let own = params![
        task.id,
        task.task_type,
        is_low,
        task.namespace_id,
        task.workflow_id,
        task.run_id,
        created,
        &task.payload[..]
    ];
    database.prepare_cached(statement)?.execute(&[own, more].concat()[..])
}

fn task(row: &Row) -> Result<Task> {
    Ok(Task {
        id: row.get(0)?,
        task_type: row.get(1)?,
        priority: row
            .get::<_, Option<bool>>(2)?
            .map(|is_low| if is_low { Priority::Low } else { Priority::High }),
        namespace_id: row.get(3)?,
        workflow_id: row.get(4)?,
        run_id: row.get(5)?,
        created: row.get::<_, Option<i64>>(6)?.map(from_micros),
        payload: row.get::<_, Vec<u8>>(7)?.into(),
    })
}

fn now_micros() -> i64 {
    to_micros(SystemTime::now())
}

/// Up to 1,000 rows or about 4 MiB of payloads.
fn page_of<T>(rows: impl Iterator<Item = Result<T>>, task: impl Fn(&T) -> &Task) -> Result<Vec<T>> {
    let mut bytes = 0;
    let has_room = |row: &Result<T>| {
        let had_room = bytes < 4 << 20;
        bytes += row.as_ref().map_or(0, |row| task(row).size_bytes());
        had_room
    };
    rows.take(1000).take_while(has_room).collect()
}

/// Rows are deleted this many to a transaction, so that other calls get their turn.
const DELETE_AT_ONCE: usize = 2000;
