//! `policy status`, with how the host stands with the file that it follows.

use evenkeel::engine::Status;
use evenkeel_server::admin::{FollowStatus, HostInfo};
use serde::Serialize;

use super::show::line;
use super::status;
use crate::support::client::Client;
use crate::support::output::Output;

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    policies: Status,
    follows: Option<String>,
    follow_status: Option<FollowStatus>,
}

pub(super) fn print_status(client: &Client, out: Output) -> anyhow::Result<()> {
    let policies = client.get("/v1/policies")?;
    let HostInfo { follows, follow_status, .. } = client.get("/v1/host")?;
    let report = Report { policies, follows, follow_status };
    out.result(&report, |report| notice(report) + &status::to_text(&report.policies))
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
