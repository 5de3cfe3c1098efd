//! Modelled namespaces on one replication stream.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::sync::Arc;
use std::time::Duration;

use evenkeel_policy::hook::ThrottleHook;
use evenkeel_policy::throttle::StreamId;
use evenkeel_replication::{ApplyError, Config, StreamStatus, Task, sender};
use fastrand::Rng;

use crate::figures::Measure;
use crate::plot::Tracer;
use crate::scenario::{Applier, Tenant};
use crate::{Link, Options, Outcome, Workload, quantile};

const SAMPLE_EVERY: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);

struct Traffic<'a> {
    applier: &'a Applier,
    rng: Rng,
    /// By name.
    accounts: BTreeMap<&'a str, Account<'a>>,
    quiet_lags: Vec<Duration>,
    applied: u64,
}

struct Account<'a> {
    tenant: &'a Tenant,
    /// When each unapplied task was appended, by id.
    unapplied: BTreeMap<i64, Duration>,
    is_listed: bool,
    first_listed: Option<Duration>,
    changes: u32,
}

impl Workload for Traffic<'_> {
    fn attempt(&mut self, _: Duration, _: StreamId, task: &Task) -> (Duration, Result<(), ApplyError>) {
        let usual = self.accounts[&*task.namespace_id].tenant.task_time.unwrap_or(self.applier.task_time);
        (usual.0.mul_f64(0.8 + 0.4 * self.rng.f64()), Ok(()))
    }

    fn finished(&mut self, now: Duration, _: StreamId, task: &Task, _: bool) {
        if let Some(account) = self.accounts.get_mut(&*task.namespace_id)
            && let Some(appended) = account.unapplied.remove(&task.id)
        {
            self.applied += 1;
            self.quiet_lags.extend((!account.tenant.floods).then(|| now - appended));
        }
    }
}

pub(crate) fn run(
    applier: &Applier,
    tenants: &[Tenant],
    duration: Duration,
    hook: Arc<dyn ThrottleHook>,
    seed: u64,
    options: &Options,
) -> Result<Outcome, String> {
    let (mut rng, mut sending, mut receiving) =
        (Rng::with_seed(seed), sender::Config::default(), Config::default());
    (sending.isolation, receiving.high_concurrency) = (applier.isolation, applier.slots.0 as usize);
    receiving.names = Arc::new(BTreeMap::from_iter(
        tenants.iter().map(|tenant| (tenant.name.clone(), tenant.name.clone())),
    ));
    let mut link = Link::new(sending, receiving, hook, Traffic::new(applier, tenants, rng.fork()))?;

    let loads = tenants.iter().flat_map(|tenant| tenant.loads().map(move |load| (tenant, load)));
    let mut loads: Vec<_> =
        loads.map(|(tenant, load)| (&tenant.name[..], load.arrivals(duration, rng.fork()))).collect();
    let mut due: BinaryHeap<_> = loads
        .iter_mut()
        .enumerate()
        .filter_map(|(index, (_, load))| Some(Reverse((load.next()?, index))))
        .collect();
    let (mut charts, mut runs) = (Charts::new(tenants, duration), 0_u64..);
    for at in (1..=duration.as_secs() as u32).map(|second| second * SAMPLE_EVERY) {
        while let Some(&Reverse(((arrival, count), index))) = due.peek().filter(|next| next.0.0.0 < at) {
            let (name, load) = &mut loads[index];
            due.pop();
            due.extend(load.next().map(|next| Reverse((next, index))));
            link.run_until(arrival);
            let places = link.append(
                runs.by_ref()
                    .take(count as usize)
                    .map(|run| Task::new(0, *name, run.to_string(), ""))
                    .collect(),
            )?;
            link.workload
                .accounts
                .entry(name)
                .and_modify(|account| account.unapplied.extend(places.iter().map(|(_, id)| (*id, arrival))));
        }
        link.run_until(at);
        let status = link.status().remove(0);
        link.workload.sample(at, &status);
        charts.sample(at, &link.workload, &status);
        (options.progress)(SAMPLE_EVERY);
    }
    Ok(link.workload.finish(duration, charts))
}

impl<'a> Traffic<'a> {
    fn new(applier: &'a Applier, tenants: &'a [Tenant], rng: Rng) -> Self {
        let account = |tenant| Account {
            tenant,
            unapplied: BTreeMap::new(),
            is_listed: false,
            first_listed: None,
            changes: 0,
        };
        Self {
            applier,
            rng,
            accounts: tenants.iter().map(|tenant| (&tenant.name[..], account(tenant))).collect(),
            quiet_lags: Vec::new(),
            applied: 0,
        }
    }

    fn sample(&mut self, at: Duration, status: &StreamStatus) {
        let listed: BTreeSet<_> = status.throttled.iter().map(|namespace| &namespace.id[..]).collect();
        for (_, account) in
            self.accounts.iter_mut().filter(|(name, account)| listed.contains(**name) != account.is_listed)
        {
            account.is_listed ^= true;
            account.first_listed.get_or_insert(at);
            account.changes += 1;
        }
    }

    fn finish(mut self, duration: Duration, charts: Charts) -> Outcome {
        let accounts = |floods| self.accounts.values().filter(move |account| account.tenant.floods == floods);
        // A task that is still waiting has waited at least this long.
        self.quiet_lags.extend(
            accounts(false)
                .flat_map(|account| account.unapplied.values())
                .map(|&appended| duration - appended),
        );
        let time_to_isolate = |account: &Account| {
            account
                .first_listed
                .map_or(f64::INFINITY, |at| at.saturating_sub(account.tenant.flood_start()).as_secs_f64())
        };
        let measures = [
            (Measure::QuietLag, quantile(&mut self.quiet_lags, 0.99).map(|lag| lag.as_secs_f64())),
            (Measure::Throughput, Some(self.applied as f64 / duration.as_secs_f64())),
            (Measure::TimeToIsolate, accounts(true).map(time_to_isolate).reduce(f64::max)),
            (
                Measure::WronglyListed,
                Some(accounts(false).filter(|account| account.first_listed.is_some()).count() as f64),
            ),
            (
                Measure::ChangesPerMinute,
                self.accounts
                    .values()
                    .map(|account| f64::from(account.changes) / duration.div_duration_f64(MINUTE).max(1.0))
                    .reduce(f64::max),
            ),
        ];
        Outcome {
            measures: measures.into_iter().filter_map(|(measure, value)| Some((measure, value?))).collect(),
            charts: vec![charts.lags.finish(), charts.lanes.finish()],
            settled_targets: Vec::new(),
        }
    }
}

struct Charts<'a> {
    /// Those that flood first, so that they are named.
    names: Vec<&'a str>,
    lags: Tracer,
    lanes: Tracer,
}

impl<'a> Charts<'a> {
    fn new(tenants: &'a [Tenant], duration: Duration) -> Self {
        let names = Vec::from_iter(
            [true, false]
                .into_iter()
                .flat_map(|floods| tenants.iter().filter(move |tenant| tenant.floods == floods))
                .map(|tenant| &tenant.name[..]),
        );
        Self {
            lags: Tracer::new("lag per namespace, s", &names, duration),
            lanes: Tracer::new("namespaces", ["listed", "in a lane"], duration),
            names,
        }
    }

    fn sample(&mut self, at: Duration, traffic: &Traffic, status: &StreamStatus) {
        let lag = |name: &&str| {
            traffic.accounts[name]
                .unapplied
                .values()
                .next()
                .map_or(0.0, |&appended| (at - appended).as_secs_f64())
        };
        self.lags.add(at, self.names.iter().map(|name| Some(lag(name))));
        let lanes = status.lanes.iter().filter_map(|lane| lane.lane.namespace_id()).count();
        self.lanes.add(at, [status.throttled.len(), lanes].map(|count| Some(count as f64)));
    }
}
