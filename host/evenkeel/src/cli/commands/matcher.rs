//! `evenkeel matcher` shows the embedded matcher, and switches its fairness.

use evenkeel::matcher::MatcherStatus;
use evenkeel_server::admin::MatcherChange;

use crate::args::Matcher;
use crate::support::client::Client;
use crate::support::output::{Output, table};

pub(crate) fn run(command: Matcher, out: Output) -> anyhow::Result<()> {
    match command {
        Matcher::Status(server) => {
            let status = Client::connect(server)?.get("/v1/matcher")?;
            out.result(&status, show)
        }
        Matcher::Fairness { is_on, server } => {
            let status = Client::connect(server)?.post("/v1/matcher", &MatcherChange { fairness: is_on })?;
            let note = "This lasts until a restart. To keep it, set `matcher.fairness`.";
            out.result(&status, |status| show(status) + note)
        }
    }
}

fn show(status: &MatcherStatus) -> String {
    let row = [
        if status.fairness { "on" } else { "off" }.into(),
        status.queues.to_string(),
        status.partitions.to_string(),
        status.draining.to_string(),
        status.backlog.to_string(),
    ];
    table(["FAIRNESS", "QUEUES", "PARTITIONS", "MIGRATING", "BACKLOG"], [row])
}
