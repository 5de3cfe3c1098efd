//! `policy status`, with how the host stands with its group and with the file that it follows.

use evenkeel::engine::Status;
use evenkeel_server::GroupStatus;
use evenkeel_server::admin::{FollowStatus, HostInfo};
use serde::Serialize;

use super::show::line;
use super::status;
use crate::commands::members;
use crate::support::client::Client;
use crate::support::output::Output;

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    policies: Status,
    follows: Option<String>,
    follow_status: Option<FollowStatus>,
    group: Option<GroupStatus>,
}

pub(super) fn print_status(client: &Client, out: Output) -> anyhow::Result<()> {
    let policies = client.get("/v1/policies")?;
    let HostInfo { follows, follow_status, group, .. } = client.get("/v1/host")?;
    let report = Report { policies, follows, follow_status, group };
    let members = report.group.as_ref().map(members::show).unwrap_or_default();
    out.result(&report, |report| members.clone() + &notice(report) + &status::to_text(&report.policies))
}

fn notice(report: &Report) -> String {
    let (Some(path), Some(status)) = (&report.follows, &report.follow_status) else { return String::new() };

    let mut text = match &status.problem {
        None => line(&format!("In sync with {path}.")),
        Some(_) => line(&format!("OUT OF SYNC with {path}:")),
    };
    for problem in status.problem.iter().flat_map(|problem| problem.lines()) {
        text += &line(&format!("  {problem}"));
    }
    for warning in &status.warnings {
        text += &line(&format!("WARNING: {warning}"));
    }
    text + "\n"
}
