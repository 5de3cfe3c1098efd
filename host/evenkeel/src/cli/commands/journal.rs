//! `evenkeel journal` lists the tasks that a host on this machine has received.

use std::time::SystemTime;

use anyhow::ensure;
use evenkeel::replication::{Journal, JournalEntry};
use evenkeel_server::admin::TaskView;
use serde::Serialize;

use crate::args;
use crate::commands::serve::JOURNAL_FILE;
use crate::support::data_dir;
use crate::support::output::{Output, table};

#[derive(Serialize)]
struct Entry {
    number: i64,
    source_cluster: u32,
    source_shard: u32,
    #[serde(with = "humantime_serde")]
    received: SystemTime,
    task: TaskView,
}

impl From<JournalEntry> for Entry {
    fn from(entry: JournalEntry) -> Self {
        let JournalEntry { number, source_cluster, source_shard, received, task, .. } = entry;
        Self { number, source_cluster, source_shard, received, task: task.into() }
    }
}

pub(crate) async fn run(args: args::Journal, out: Output) -> anyhow::Result<()> {
    let args::Journal { data_dir, namespace, page } = args;
    let path = data_dir::or_default(data_dir)?.join(JOURNAL_FILE);
    ensure!(
        path.exists(),
        "there is no {}; give the --data-dir of a host that has run with --replicate-from",
        path.display()
    );
    let journal = Journal::open_read_only(path)?;

    // Reading past the limit tells whether there are more.
    let mut entries: Vec<Entry> = Vec::new();
    while entries.len() <= page.limit {
        let after = entries.last().map_or(page.after, |last| last.number);
        let more = journal.read(after, namespace.clone()).await.map_err(anyhow::Error::from_boxed)?;
        if more.is_empty() {
            break;
        }
        entries.extend(more.into_iter().map(Entry::from));
    }

    let damaged = journal.damaged_entries();
    if damaged > 0 {
        out.progress(&format!("Damaged entries that are left out: {damaged}. They are still in the file."))?;
    }

    let footer = page.cut(&mut entries, |entry| entry.number);
    out.result(&entries, |entries| show(entries) + &footer)
}

fn show(entries: &[Entry]) -> String {
    if entries.is_empty() {
        return "The journal has no such tasks.".into();
    }

    let header = ["NUMBER", "RECEIVED", "SOURCE", "TASK", "TYPE", "NAMESPACE", "WORKFLOW", "RUN"];
    table(header, entries.iter().map(row))
}

fn row(entry: &Entry) -> [String; 8] {
    let Entry { number, source_cluster, source_shard, received, task } = entry;
    [
        number.to_string(),
        humantime::format_rfc3339_seconds(*received).to_string(),
        format!("{source_cluster}/{source_shard}"),
        task.id.to_string(),
        task.task_type.to_string(),
        task.namespace_id.clone(),
        task.workflow_id.clone(),
        task.run_id.clone(),
    ]
}
