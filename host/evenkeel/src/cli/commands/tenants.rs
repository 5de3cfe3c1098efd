//! `evenkeel tenants` shows who is flooding, and who waits.

use evenkeel::fleet::admission::TenantSnapshot;

use crate::args::{TenantOrder, Tenants};
use crate::support::client::Client;
use crate::support::output::{Output, table};

pub(crate) fn run(Tenants { by, limit, server }: Tenants, out: Output) -> anyhow::Result<()> {
    let client = Client::connect(server)?;
    let mut tenants: Vec<TenantSnapshot> = client.get("/v1/tenants")?;
    let figure = |tenant: &TenantSnapshot| match by {
        TenantOrder::Calls => tenant.calls_per_second,
        TenantOrder::Refusals => tenant.refused_per_second,
        TenantOrder::Wait => tenant.wait_ms.unwrap_or(0.0),
    };
    tenants.sort_by(|one, other| figure(other).total_cmp(&figure(one)));

    let left_out = tenants.len().saturating_sub(limit);
    tenants.truncate(limit);
    out.result(&tenants, |tenants| super::members::of_host(&client) + &show(tenants, left_out))
}

fn show(tenants: &[TenantSnapshot], left_out: usize) -> String {
    if tenants.is_empty() && left_out == 0 {
        return "No call has been given a tenant. `evenkeel policy upload builtin:fair-tenants` names them, and refuses \
                nothing until it has a rate."
            .into();
    }

    let header = ["TENANT", "CALLS/S", "REFUSED/S", "LIMIT/S", "TASK WAIT", "CALLS", "REFUSED", "DEMOTED"];
    let mut text = table(header, tenants.iter().map(row));
    if left_out > 0 {
        text += &format!("And {left_out} more; raise --limit.\n");
    }
    text
}

fn row(tenant: &TenantSnapshot) -> [String; 8] {
    [
        tenant.tenant.clone(),
        format!("{:.1}", tenant.calls_per_second),
        format!("{:.1}", tenant.refused_per_second),
        tenant.rate.map_or("-".into(), |rate| rate.to_string()),
        tenant.wait_ms.map_or("-".into(), |wait| format!("{wait:.0} ms")),
        tenant.calls.to_string(),
        tenant.refused.to_string(),
        tenant.demoted.to_string(),
    ]
}
