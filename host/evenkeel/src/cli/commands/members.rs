//! Lists the members of a host's group, above what they show together.

use evenkeel_server::admin::HostInfo;
use evenkeel_server::{GroupStatus, MemberStatus};

use crate::support::client::Client;
use crate::support::output::{printable, table};

/// Returns nothing for a host that is in no group.
pub(super) fn of_host(client: &Client) -> String {
    let host = client.get::<HostInfo>("/v1/host").ok();
    host.and_then(|host| host.group).as_ref().map(show).unwrap_or_default()
}

pub(super) fn show(group: &GroupStatus) -> String {
    let name = printable(&group.name);
    let store = printable(&group.store);
    if let Some(problem) = &group.store_problem {
        return format!(
            "WARNING: the store of group {name}, at {store}, is away: {}.\n\
             This is only one member's view, and its changes reach the others once the store is back.\n\n",
            printable(problem)
        );
    }

    let members = table(["MEMBER", "VERSION", "REVISION", "POLICIES"], group.members.iter().map(row));
    format!("Group {name}, through {store}:\n{members}\n")
}

fn row(member: &MemberStatus) -> [String; 4] {
    let name = if member.is_self { format!("{} (this one)", member.name) } else { member.name.clone() };
    let policies = match &member.problem {
        Some(problem) => problem,
        None if member.in_sync => "in sync",
        None => "behind",
    };
    [name, member.version.clone(), member.revision.to_string(), policies.into()]
}
