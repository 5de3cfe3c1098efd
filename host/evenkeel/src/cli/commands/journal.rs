//! `evenkeel journal`.

use std::time::SystemTime;

use anyhow::ensure;
use evenkeel::replication::{Journal, JournalEntry};
use evenkeel_server::admin::TaskView;
use serde::Serialize;

use crate::args;
use crate::commands::serve::JOURNAL;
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

pub(crate) async fn run(
    args::Journal { data_dir, namespace, page }: args::Journal,
    out: Output,
) -> anyhow::Result<()> {
    let path = data_dir::or_default(data_dir)?.join(JOURNAL);
    ensure!(
        path.exists(),
        "there is no {}; give the --data-dir of a host that has run with --replicate-from",
        path.display()
    );
    let (journal, mut entries) = (Journal::open(path)?, Vec::<Entry>::new());
    while entries.len() <= page.limit {
        let after = entries.last().map_or(page.after, |last| last.number);
        let more = journal.read(after, namespace.clone()).await.map_err(anyhow::Error::from_boxed)?;
        if more.is_empty() {
            break;
        }
        let entry = |JournalEntry { number, source_cluster, source_shard, received, task, .. }| Entry {
            number,
            source_cluster,
            source_shard,
            received,
            task: task.into(),
        };
        entries.extend(more.into_iter().map(entry));
    }
    let footer = page.cut(&mut entries, |entry| entry.number);
    out.result(&entries, |entries| match &entries[..] {
        [] => "The journal has no such tasks.".into(),
        _ => {
            table(
                ["NUMBER", "RECEIVED", "SOURCE", "TASK", "TYPE", "NAMESPACE", "WORKFLOW", "RUN"],
                entries.iter().map(row),
            ) + &footer
        }
    })
}

fn row(Entry { number, source_cluster, source_shard, received, task }: &Entry) -> [String; 8] {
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
