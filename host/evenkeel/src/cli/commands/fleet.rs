//! `evenkeel fleet` shows how level the workers are, on a running host or on a Temporal cluster.

use std::collections::BTreeSet;
use std::io::IsTerminal;
use std::time::Duration;

use evenkeel::fleet::{FleetSnapshot, LeftOut, PoolSnapshot};
use evenkeel::policy::poller::PoolKind;
use evenkeel_server::survey::{Survey, SurveyError, SurveyErrorKind, SurveyedFleet};
use serde::Serialize;

use super::{loads, members, traffic};
use crate::args::Fleet;
use crate::config::Config;
use crate::support::client::Client;
use crate::support::output::{Output, printable, table};

const HOST_REFRESH: Duration = Duration::from_secs(1);
/// Heartbeats are a minute apart by default, and a listing is not cheap.
const CLUSTER_REFRESH: Duration = Duration::from_secs(10);
/// From this max/min on, a fleet is called skewed.
const SKEWED: f64 = 1.5;
const TARGETS_SHOWN: usize = 8;
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

pub(crate) fn run(args: Fleet, out: Output) -> anyhow::Result<()> {
    if let Some(upstream) = &args.upstream {
        let api_key = std::env::var("TEMPORAL_API_KEY").ok().filter(|key| !key.trim().is_empty());
        let tls = Config::load(&args.settings)?.gateway.client_tls(api_key.is_some())?;
        let runtime = tokio::runtime::Runtime::new()?;
        let survey = runtime.block_on(async { Survey::new(upstream, tls.as_ref(), api_key.as_deref()) })?;

        let fetch = || runtime.block_on(survey.fleets(&args.namespace)).map_err(with_remedy);
        return print_fleets(fetch, show_cluster, args.watch.then_some(CLUSTER_REFRESH), out);
    }

    if args.settings.config.is_some() || !args.settings.set.is_empty() {
        out.warn("--config and --set have no effect without --upstream; give a host's address with --admin");
    }
    let client = Client::connect(args.server)?;
    let fetch = || {
        let mut fleets: Vec<FleetSnapshot> = client.get("/v1/fleets")?;
        fleets.retain(|fleet| args.namespace.is_empty() || args.namespace.contains(&fleet.id.namespace));
        Ok(fleets)
    };
    let show = |fleets: &[FleetSnapshot]| {
        members::of_host(&client)
            + &traffic::summary(&client, &args.namespace)
            + &loads::drains(&client)
            + &show_host(fleets, &args.namespace)
    };
    print_fleets(fetch, show, args.watch.then_some(HOST_REFRESH), out)
}

fn with_remedy(error: SurveyError) -> anyhow::Error {
    let remedy = match error.kind {
        SurveyErrorKind::NoHeartbeats => {
            "this needs worker heartbeats on the server; `evenkeel serve --upstream --observe` does not"
        }
        SurveyErrorKind::Refused => {
            "set TEMPORAL_API_KEY, or name the namespaces that you may read with --namespace"
        }
        SurveyErrorKind::UnknownNamespace => "check --namespace",
        SurveyErrorKind::Other => {
            "check --upstream and `gateway.tls`. TEMPORAL_API_KEY turns TLS on, unless `gateway.tls.enabled` is false"
        }
    };
    anyhow::anyhow!("{error}; {remedy}")
}

/// Prints the fleets once, or again and again if there is a time to refresh after.
fn print_fleets<T: Serialize>(
    fetch: impl Fn() -> anyhow::Result<Vec<T>>,
    show: impl Fn(&[T]) -> String,
    refresh_after: Option<Duration>,
    out: Output,
) -> anyhow::Result<()> {
    let clear = if refresh_after.is_some() && std::io::stdout().is_terminal() { CLEAR_SCREEN } else { "" };
    loop {
        out.result(&fetch()?, |fleets| format!("{clear}{}", show(fleets)))?;
        match refresh_after {
            Some(pause) => std::thread::sleep(pause),
            None => return Ok(()),
        }
    }
}

fn queue_name(queue: &str, deployment: Option<&str>) -> String {
    match deployment {
        Some(deployment) => format!("{queue} ({deployment})"),
        None => queue.into(),
    }
}

fn show_cluster(fleets: &[SurveyedFleet]) -> String {
    if fleets.is_empty() {
        return "Temporal has no heartbeat of a running worker. Older SDKs send none; \
                `evenkeel serve --upstream HOST:PORT --observe` shows those too."
            .into();
    }

    let header = ["MAX/MIN", "NAMESPACE", "QUEUE", "POOL", "WORKERS", "TARGETS", "NOTE"];
    let rows = table(header, fleets.iter().map(surveyed_row));

    // A sticky pool serves its own worker's cache, so its size differs for good reasons.
    let is_skewed =
        |fleet: &&SurveyedFleet| fleet.kind != PoolKind::Sticky && fleet.max_over_min >= Some(SKEWED);
    let verdict = match fleets.iter().filter(is_skewed).count() {
        0 => format!("No fleet has a max/min of {SKEWED} or more."),
        count => format!(
            "Fleets with a max/min of {SKEWED} or more: {count}. `evenkeel serve --upstream HOST:PORT` can level them."
        ),
    };
    format!("{rows}\n{verdict}")
}

fn surveyed_row(fleet: &SurveyedFleet) -> [String; 7] {
    let mut targets: Vec<_> = fleet.targets.iter().map(u32::to_string).collect();
    if targets.len() > TARGETS_SHOWN {
        let middle = TARGETS_SHOWN / 2..targets.len() - TARGETS_SHOWN / 2;
        targets.splice(middle, ["...".into()]);
    }

    let mut notes = Vec::new();
    if fleet.fixed_pools > 0 {
        notes.push(format!("{} fixed", fleet.fixed_pools));
    }
    if fleet.pools_without_target > 0 {
        notes.push(format!("{} with no target", fleet.pools_without_target));
    }

    [
        fleet.max_over_min.map_or("-".into(), |ratio| format!("{ratio:.2}")),
        fleet.namespace.clone(),
        queue_name(&fleet.queue, fleet.deployment.as_deref()),
        fleet.kind.to_string(),
        (fleet.targets.len() + fleet.fixed_pools).to_string(),
        if targets.is_empty() { "-".into() } else { targets.join(" ") },
        notes.join(", "),
    ]
}

fn show_host(fleets: &[FleetSnapshot], namespaces: &[String]) -> String {
    if fleets.is_empty() && !namespaces.is_empty() {
        let names = printable(&namespaces.join(" or "));
        return format!("No worker has polled in {names}. Without --namespace, every namespace is shown.");
    }
    if fleets.is_empty() {
        return "No worker has polled. Behind a gateway, one appears once Temporal has answered a poll or a heartbeat of its.".into();
    }

    let mut text: String = fleets.iter().map(show_fleet).collect();

    if fleets.iter().flat_map(|fleet| &fleet.pools).any(|pool| pool.estimated) {
        text += "~: estimated from the pool's open polls, as its SDK reports no target\n";
    }
    let pools = fleets.iter().flat_map(|fleet| &fleet.pools);
    let explanations: BTreeSet<_> = pools.flat_map(reasons_left_out).map(explain).collect();
    for Explanation { label, remedy } in explanations {
        text += &format!("{label}: {remedy}\n");
    }
    text
}

fn show_fleet(fleet: &FleetSnapshot) -> String {
    let id = &fleet.id;
    let queue = queue_name(&id.queue, id.deployment.as_deref());
    let mut title = printable(&format!("{} / {queue} / {}", id.namespace, id.kind));
    if !fleet.steered {
        title += ", observed only";
    }
    if fleet.guard_overrides > 0 {
        title += &format!(
            ", {} decisions overridden ({} in the last minute)",
            fleet.guard_overrides, fleet.recent_guard_overrides
        );
    }

    let fleet_tasks: u64 = fleet.pools.iter().map(|pool| pool.counts.tasks).sum();
    let header =
        ["WORKER", "TARGET", "POLLS", "TASKS", "SHARE", "FORWARDED", "WITHHELD", "REPLACED", "LEFT OUT"];
    let rows = table(header, fleet.pools.iter().map(|pool| pool_row(pool, fleet_tasks, fleet)));
    format!("{title}\n{}\n{rows}{}\n", traffic_line(fleet), loads::table_of(fleet))
}

/// Sums up the fleet's workers, and its tasks of the last minute.
fn traffic_line(fleet: &FleetSnapshot) -> String {
    let FleetSnapshot { workers, open_polls, tasks_per_second, .. } = fleet;
    let wait = match fleet.wait {
        Some(wait) => format!("{} (longest {})", show_millis(wait.mean_ms), show_millis(wait.max_ms)),
        None => "-".into(),
    };
    format!(
        "tasks/s: {tasks_per_second:.1}, wait: {wait}, workers polling: {workers}, open polls: {open_polls}"
    )
}

pub(super) fn show_millis(millis: f64) -> String {
    if millis < 1000.0 { format!("{millis:.0} ms") } else { format!("{:.1} s", millis / 1000.0) }
}

fn pool_row(pool: &PoolSnapshot, fleet_tasks: u64, fleet: &FleetSnapshot) -> [String; 9] {
    let counts = pool.counts;
    let share = match fleet_tasks {
        0 => "-".into(),
        _ => format!("{:.0}%", 100.0 * counts.tasks as f64 / fleet_tasks as f64),
    };
    [
        worker_name(pool, fleet),
        match pool.target {
            0 => "-".into(),
            target if pool.estimated => format!("~{target}"),
            target => target.to_string(),
        },
        pool.open_polls.to_string(),
        counts.tasks.to_string(),
        share,
        counts.forwarded.to_string(),
        counts.withheld.to_string(),
        counts.replaced.to_string(),
        reasons_left_out(pool).map(|why| explain(why).label).collect::<Vec<_>>().join(", "),
    ]
}

/// A pool that is left out anyway can be silent as well.
fn reasons_left_out(pool: &PoolSnapshot) -> impl Iterator<Item = LeftOut> + use<> {
    let is_also_silent = pool.silent && pool.left_out != Some(LeftOut::Silent);
    pool.left_out.into_iter().chain(is_also_silent.then_some(LeftOut::Silent))
}

/// The workers of one process share an identity, so their names add the start of their instance keys.
pub(super) fn worker_name(pool: &PoolSnapshot, fleet: &FleetSnapshot) -> String {
    // The pools are sorted by identity.
    let first = fleet.pools.partition_point(|other| other.identity < pool.identity);
    let is_shared = fleet.pools.get(first + 1).is_some_and(|other| other.identity == pool.identity);
    if is_shared { format!("{} ({:.8})", pool.identity, pool.instance_key) } else { pool.identity.clone() }
}

/// Why a pool is left out of the levelling, and what to do about it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Explanation {
    label: &'static str,
    remedy: &'static str,
}

fn explain(why: LeftOut) -> Explanation {
    match why {
        LeftOut::Fixed => Explanation {
            label: "fixed",
            remedy: "it ignores suggestions; give the worker an autoscaling poller behaviour",
        },
        LeftOut::NoTarget => Explanation {
            label: "no target",
            remedy: "its SDK reports none, and no heartbeat has said that it autoscales; upgrade the SDK",
        },
        LeftOut::Capped => Explanation {
            label: "capped",
            remedy: "the policy gave it weight 0; if a rule in the policy's `weights` says so, change the rule, and otherwise widen its autoscaling range or add slots",
        },
        LeftOut::Silent => Explanation {
            label: "silent",
            remedy: "it has no open poll; check that it runs and has a free slot, unless it has moved to another gateway",
        },
        _ => Explanation { label: "other", remedy: "upgrade this command to see why" },
    }
}
