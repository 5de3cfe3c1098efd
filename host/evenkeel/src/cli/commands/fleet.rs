//! `evenkeel fleet`.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::io::IsTerminal;
use std::time::Duration;

use evenkeel::fleet::{FleetSnapshot, LeftOut, PoolSnapshot};
use evenkeel::policy::poller::PoolKind;
use evenkeel_server::survey::{Survey, SurveyedFleet};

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

pub(crate) fn run(args: Fleet, out: Output) -> anyhow::Result<()> {
    let clear = if args.watch && std::io::stdout().is_terminal() { "\x1b[H\x1b[2J" } else { "" };
    let repeat = |pause, show: &mut dyn FnMut() -> anyhow::Result<()>| loop {
        show()?;
        if !args.watch {
            break Ok(());
        }
        std::thread::sleep(pause);
    };

    if let Some(upstream) = &args.upstream {
        let tls = Config::load(&args.settings)?.gateway.resolve(Vec::new())?.tls;
        let api_key = std::env::var("TEMPORAL_API_KEY").ok().filter(|key| !key.is_empty());
        let runtime = tokio::runtime::Runtime::new()?;
        let survey = runtime.block_on(async { Survey::new(upstream, tls.as_ref(), api_key.as_deref()) })?;
        return repeat(CLUSTER_REFRESH, &mut || {
            out.result(&runtime.block_on(survey.fleets(&args.namespace))?, |fleets| {
                clear.to_owned() + &show_cluster(fleets)
            })
        });
    }
    let client = Client::connect(args.server)?;
    repeat(HOST_REFRESH, &mut || {
        let mut fleets: Vec<FleetSnapshot> = client.get("/v1/fleets")?;
        fleets.retain(|fleet| args.namespace.is_empty() || args.namespace.contains(&fleet.id.namespace));
        out.result(&fleets, |fleets| clear.to_owned() + &show_host(fleets))
    })
}

fn queue_name(queue: &str, deployment: Option<&str>) -> String {
    deployment.map_or(queue.into(), |deployment| format!("{queue} ({deployment})"))
}

fn show_cluster(fleets: &[SurveyedFleet]) -> String {
    if fleets.is_empty() {
        return "Temporal has no heartbeat of a running worker. Older SDKs send none; \
                `evenkeel serve --upstream HOST:PORT --observe` shows those too."
            .into();
    }
    let row = |fleet: &SurveyedFleet| {
        let mut targets: Vec<_> = fleet.targets.iter().map(u32::to_string).collect();
        if targets.len() > TARGETS_SHOWN {
            targets.splice(TARGETS_SHOWN / 2..targets.len() - TARGETS_SHOWN / 2, ["...".into()]);
        }
        let notes = [(fleet.fixed_pools, "fixed"), (fleet.pools_without_target, "with no target")];
        let notes: Vec<_> = notes
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, what)| format!("{count} {what}"))
            .collect();
        [
            fleet.max_over_min.map_or("-".into(), |ratio| format!("{ratio:.2}")),
            fleet.namespace.clone(),
            queue_name(&fleet.queue, fleet.deployment.as_deref()),
            fleet.kind.to_string(),
            (fleet.targets.len() + fleet.fixed_pools).to_string(),
            if targets.is_empty() { "-".into() } else { targets.join(" ") },
            notes.join(", "),
        ]
    };
    // A sticky pool serves its own worker's cache, so its size differs for good reasons.
    let is_skewed =
        |fleet: &&SurveyedFleet| fleet.kind != PoolKind::Sticky && fleet.max_over_min >= Some(SKEWED);
    let verdict = match fleets.iter().filter(is_skewed).count() {
        0 => format!("No fleet has a max/min of {SKEWED} or more."),
        count => format!(
            "Fleets with a max/min of {SKEWED} or more: {count}. `evenkeel serve --upstream HOST:PORT` can level them."
        ),
    };
    table(["MAX/MIN", "NAMESPACE", "QUEUE", "POOL", "WORKERS", "TARGETS", "NOTE"], fleets.iter().map(row))
        + "\n"
        + &verdict
}

fn show_host(fleets: &[FleetSnapshot]) -> String {
    if fleets.is_empty() {
        return "No worker has polled. Behind a gateway, one appears once Temporal has answered a poll or a heartbeat of its.".into();
    }
    let mut text = String::new();
    for fleet in fleets {
        let id = &fleet.id;
        let title = printable(&format!(
            "{} / {} / {}",
            id.namespace,
            queue_name(&id.queue, id.deployment.as_deref()),
            id.kind
        ));
        let mode = if fleet.steered { "" } else { ", observed only" };
        let overrides = Some(fleet.guard_overrides)
            .filter(|&count| count > 0)
            .map(|count| format!(", {count} decisions overridden"));
        let tasks: u64 = fleet.pools.iter().map(|pool| pool.counts.tasks).sum();
        let header =
            ["WORKER", "TARGET", "POLLS", "TASKS", "SHARE", "FORWARDED", "WITHHELD", "REPLACED", "LEFT OUT"];
        let rows = table(header, fleet.pools.iter().map(|pool| pool_row(pool, tasks, fleet)));
        let _ = writeln!(text, "{title}{mode}{}\n{rows}", overrides.unwrap_or_default());
    }
    let reasons: BTreeSet<_> =
        fleets.iter().flat_map(|fleet| &fleet.pools).filter_map(|pool| pool.left_out.map(explain)).collect();
    text + &reasons.iter().map(|(reason, remedy)| format!("{reason}: {remedy}\n")).collect::<String>()
}

fn pool_row(pool: &PoolSnapshot, fleet_tasks: u64, fleet: &FleetSnapshot) -> [String; 9] {
    let counts = pool.counts;
    // The workers of one process share an identity. The pools are sorted by it.
    let first = fleet.pools.partition_point(|other| other.identity < pool.identity);
    let is_shared = fleet.pools.get(first + 1).is_some_and(|other| other.identity == pool.identity);
    [
        if is_shared {
            format!("{} ({:.8})", pool.identity, pool.instance_key)
        } else {
            pool.identity.clone()
        },
        if pool.target == 0 { "-".into() } else { pool.target.to_string() },
        pool.open_polls.to_string(),
        counts.tasks.to_string(),
        if fleet_tasks == 0 {
            "-".into()
        } else {
            format!("{:.0}%", 100.0 * counts.tasks as f64 / fleet_tasks as f64)
        },
        counts.forwarded.to_string(),
        counts.withheld.to_string(),
        counts.replaced.to_string(),
        pool.left_out.map_or("", |why| explain(why).0).into(),
    ]
}

fn explain(why: LeftOut) -> (&'static str, &'static str) {
    match why {
        LeftOut::Fixed => {
            ("fixed", "it ignores suggestions; give the worker an autoscaling poller behaviour")
        }
        LeftOut::NoTarget => ("no target", "its SDK does not report one; upgrade the SDK"),
        LeftOut::Capped => (
            "capped",
            "the policy gave it weight 0; widen its autoscaling range, add slots, or check the policy's weights",
        ),
        LeftOut::Silent => ("silent", "it has no open poll; check that it runs and has a free slot"),
        _ => ("other", "upgrade this command to see why"),
    }
}
