//! The three SQLite files of replication. Each keeps a task in the same eight columns.

mod dead_letters;
mod journal;
mod log;

use std::time::SystemTime;

use evenkeel_runtime::sqlite::DamagedRows;
use evenkeel_runtime::{from_micros, to_micros};
use rusqlite::{Connection, Result, Row, Rows, ToSql, params};

use crate::{Priority, Task};
pub use dead_letters::SqliteDeadLetters;
pub use journal::{Journal, JournalEntry};
pub use log::SqliteLog;

/// Rows are deleted this many to a transaction, so that other calls get their turn.
const DELETE_AT_ONCE: usize = 2000;
const MAX_PAGE_ROWS: usize = 1000;
/// A page ends with the row that takes its tasks to this size.
const MAX_PAGE_BYTES: usize = 4 << 20;

/// The start of each table's definition. Released formats depend on it.
macro_rules! task_columns {
    () => {
        "task_id INTEGER NOT NULL, task_type INTEGER NOT NULL, is_low INTEGER, namespace_id TEXT NOT NULL,
         workflow_id TEXT NOT NULL, run_id TEXT NOT NULL, created_us INTEGER, payload BLOB NOT NULL"
    };
}
use task_columns;

/// Runs an insert of a task's columns, and then the table's own.
fn insert(database: &Connection, statement: &str, task: &Task, table_values: &[&dyn ToSql]) -> Result<usize> {
    let is_low = task.priority.map(|priority| priority == Priority::Low);
    let created = task.created.map(to_micros);
    let task_values = params![
        task.id,
        task.task_type,
        is_low,
        task.namespace_id,
        task.workflow_id,
        task.run_id,
        created,
        &task.payload[..]
    ];
    let values = [task_values, table_values].concat();
    database.prepare_cached(statement)?.execute(&values[..])
}

/// Reads a task from the first eight columns of a row.
fn task_from_row(row: &Row) -> Result<Task> {
    let is_low: Option<bool> = row.get(2)?;
    Ok(Task {
        id: row.get(0)?,
        task_type: row.get(1)?,
        priority: is_low.map(|is_low| if is_low { Priority::Low } else { Priority::High }),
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

/// Decodes a row that has a `number`, or else notes it as damaged. An error would fail a whole transaction.
fn unless_damaged<T>(
    row: &Row,
    what: &str,
    damaged: &DamagedRows,
    decode: impl FnOnce(&Row) -> Result<T>,
) -> Result<Option<T>> {
    match decode(row) {
        Ok(decoded) => Ok(Some(decoded)),
        Err(cause) => {
            damaged.note(what, row.get("number")?, &cause);
            Ok(None)
        }
    }
}

/// Changes the key of a damaged row, so that a sound copy can be stored beside it.
fn vacate_key(database: &Connection, table: &str, number: i64) -> Result<()> {
    let statement = format!("UPDATE {table} SET source_shard = -number WHERE number = ?");
    database.execute(&statement, [number]).map(drop)
}

/// Collects as many rows as fit in a page, and leaves out those that `decode` does.
fn page_of<T>(
    rows: Rows,
    decode: impl FnMut(&Row) -> Result<Option<T>>,
    task_of: impl Fn(&T) -> &Task,
) -> Result<Vec<T>> {
    let mut page = Vec::new();
    let mut bytes = 0;
    for row in rows.mapped(decode).filter_map(Result::transpose).take(MAX_PAGE_ROWS) {
        let row = row?;
        bytes += task_of(&row).size_bytes();
        page.push(row);
        if bytes >= MAX_PAGE_BYTES {
            break;
        }
    }
    Ok(page)
}
