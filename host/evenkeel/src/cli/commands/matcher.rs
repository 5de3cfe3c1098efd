//! `evenkeel matcher`.

use evenkeel::matcher::MatcherStatus;
use evenkeel_server::admin::MatcherChange;

use crate::args::Matcher;
use crate::support::client::Client;
use crate::support::output::{Output, table};

pub(crate) fn run(command: Matcher, out: Output) -> anyhow::Result<()> {
    let (status, note): (MatcherStatus, _) = match command {
        Matcher::Status(server) => (Client::connect(server)?.get("/v1/matcher")?, ""),
        Matcher::Fairness { is_on, server } => (
            Client::connect(server)?.post("/v1/matcher", &MatcherChange { fairness: is_on })?,
            "This lasts until a restart. To keep it, set `matcher.fairness`.",
        ),
    };
    out.result(&status, |MatcherStatus { fairness, queues, partitions, draining, backlog, .. }| {
        let fairness = if *fairness { "on" } else { "off" }.into();
        let row =
            [fairness, queues.to_string(), partitions.to_string(), draining.to_string(), backlog.to_string()];
        table(["FAIRNESS", "QUEUES", "PARTITIONS", "MIGRATING", "BACKLOG"], [row]) + note
    })
}
