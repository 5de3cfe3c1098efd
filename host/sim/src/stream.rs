//! Modelled namespaces on one replication stream, or on the streams of a relay.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::sync::Arc;
use std::time::Duration;

use evenkeel_policy::hook::ThrottleHook;
use evenkeel_policy::throttle::StreamId;
use evenkeel_replication::{Config, Task, relay, sender};
use fastrand::Rng;

use crate::figures::Measure;
use crate::scenario::{Applier, Arrival, StreamModel, Tenant};
use crate::tracer::Tracer;
use crate::{Attempt, Clusters, Link, Options, Outcome, RelayedPair, Workload, quantile};

const SAMPLE_EVERY: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const LATENCY: Duration = Duration::from_millis(1);

/// Runs the namespaces' loads through a link for `duration`.
pub(crate) fn run(
    model: &StreamModel,
    duration: Duration,
    hook: Arc<dyn ThrottleHook>,
    seed: u64,
    options: &Options,
) -> Result<Outcome, String> {
    let mut rng = Rng::with_seed(seed);
    let mut path = Path::new(model, hook, rng.fork())?;
    let mut charts = Charts::new(&model.tenants, duration);

    let mut sources = Vec::new();
    for tenant in &model.tenants {
        for load in tenant.loads() {
            sources.push(Source { namespace: &tenant.name, arrivals: load.arrivals(duration, rng.fork()) });
        }
    }
    let mut upcoming = BinaryHeap::new();
    for (index, source) in sources.iter_mut().enumerate() {
        upcoming.extend(source.next_arrival(index));
    }

    for second in 1..=duration.as_secs() as u32 {
        let at = second * SAMPLE_EVERY;
        while let Some(&Reverse(Upcoming { arrival, source_index })) = upcoming.peek()
            && arrival.at < at
        {
            let source = &mut sources[source_index];
            upcoming.pop();
            upcoming.extend(source.next_arrival(source_index));
            path.append(source.namespace, arrival)?;
        }

        path.run_until(at);
        let listing = path.listing();
        path.traffic().sample(at, &listing);
        charts.sample(at, path.traffic(), &listing);
        (options.progress)(SAMPLE_EVERY);
    }
    Ok(path.traffic().finish(duration, charts))
}

/// What carries the tasks to the applier.
enum Path<'a> {
    Lanes(Box<Link<Traffic<'a>>>),
    Relay(Box<RelayedPair<Traffic<'a>>>),
}

/// The throttle list at one moment.
struct Listing {
    namespaces: BTreeSet<String>,
    in_a_lane: usize,
}

impl<'a> Path<'a> {
    fn new(model: &'a StreamModel, hook: Arc<dyn ThrottleHook>, rng: Rng) -> Result<Self, String> {
        let StreamModel { applier, relay, tenants } = model;
        let traffic = Traffic::new(applier, tenants, rng);
        let slots = applier.slots.0 as usize;
        let names: BTreeMap<_, _> =
            tenants.iter().map(|tenant| (tenant.name.clone(), tenant.name.clone())).collect();

        if let Some(relay) = relay {
            let clusters = Clusters {
                shards: relay.shards.0,
                tiered: false,
                slots,
                ack_every: relay.ack_every.0,
                latency: LATENCY,
            };
            let mut config = relay::Config::default();
            config.names = Arc::new(names);
            return Ok(Self::Relay(Box::new(RelayedPair::new(clusters, config, hook, traffic))));
        }

        let mut sending = sender::Config::default();
        sending.isolation = applier.isolation;
        let mut receiving = Config::default();
        receiving.high_concurrency = slots;
        receiving.names = Arc::new(names);
        Ok(Self::Lanes(Box::new(Link::new(sending, receiving, hook, traffic)?)))
    }

    fn traffic(&mut self) -> &mut Traffic<'a> {
        match self {
            Self::Lanes(link) => &mut link.workload,
            Self::Relay(pair) => &mut pair.workload,
        }
    }

    fn run_until(&mut self, time: Duration) {
        match self {
            Self::Lanes(link) => link.run_until(time),
            Self::Relay(pair) => pair.run_until(time),
        }
    }

    /// Runs up to an arrival, and appends its tasks. Each task is of a workflow of its own.
    fn append(&mut self, namespace: &str, arrival: Arrival) -> Result<(), String> {
        self.run_until(arrival.at);

        let first = self.traffic().appended;
        self.traffic().appended += u64::from(arrival.count);
        let tasks =
            (first..self.traffic().appended).map(|number| Task::new(0, namespace, number.to_string(), ""));
        let ids: Vec<_> = match self {
            Self::Lanes(link) => link.append(tasks.collect())?.into_iter().map(|(_, id)| id).collect(),
            Self::Relay(pair) => tasks.map(|task| pair.append(task)).collect(),
        };

        if let Some(account) = self.traffic().accounts.get_mut(namespace) {
            account.unapplied.extend(ids.into_iter().map(|id| (id, arrival.at)));
        }
        Ok(())
    }

    fn listing(&self) -> Listing {
        match self {
            Self::Lanes(link) => {
                let status = link.status().remove(0);
                let in_a_lane = status.lanes.iter().filter_map(|lane| lane.lane.namespace_id()).count();
                Listing {
                    namespaces: status.throttled.into_iter().map(|listed| listed.id).collect(),
                    in_a_lane,
                }
            }
            Self::Relay(pair) => {
                let listed = pair.status().namespaces.into_iter().filter(|namespace| namespace.throttled);
                let namespaces: BTreeSet<_> = listed.map(|namespace| namespace.id).collect();
                Listing { in_a_lane: namespaces.len(), namespaces }
            }
        }
    }
}

/// One load of one namespace.
struct Source<'a, I> {
    namespace: &'a str,
    arrivals: I,
}

/// The next arrival of a source. These are ordered by time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Upcoming {
    arrival: Arrival,
    source_index: usize,
}

impl<I: Iterator<Item = Arrival>> Source<'_, I> {
    /// The order is reversed, so that a heap gives the earliest arrival first.
    fn next_arrival(&mut self, source_index: usize) -> Option<Reverse<Upcoming>> {
        let arrival = self.arrivals.next()?;
        Some(Reverse(Upcoming { arrival, source_index }))
    }
}

/// Plays the applier, and keeps account of each namespace's tasks.
struct Traffic<'a> {
    applier: &'a Applier,
    rng: Rng,
    /// Each namespace's account, by its name.
    accounts: BTreeMap<&'a str, Account<'a>>,
    quiet_lags: Vec<Duration>,
    appended: u64,
    applied: u64,
}

struct Account<'a> {
    tenant: &'a Tenant,
    /// When each unapplied task was appended, by id.
    unapplied: BTreeMap<i64, Duration>,
    is_listed: bool,
    first_listed: Option<Duration>,
    /// How often the namespace was listed or released.
    changes: u32,
}

impl Workload for Traffic<'_> {
    fn attempt(&mut self, _: Duration, _: StreamId, task: &Task) -> Attempt {
        let usual = self.accounts[&*task.namespace_id].tenant.task_time.unwrap_or(self.applier.task_time);
        Attempt { took: usual.0.mul_f64(0.8 + 0.4 * self.rng.f64()), outcome: Ok(()) }
    }

    fn finished(&mut self, now: Duration, _: StreamId, task: &Task, _: bool) {
        if let Some(account) = self.accounts.get_mut(&*task.namespace_id)
            && let Some(appended) = account.unapplied.remove(&task.id)
        {
            self.applied += 1;
            if !account.tenant.floods {
                self.quiet_lags.push(now - appended);
            }
        }
    }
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
            appended: 0,
            applied: 0,
        }
    }

    fn sample(&mut self, at: Duration, listing: &Listing) {
        for (name, account) in &mut self.accounts {
            let is_listed = listing.namespaces.contains(*name);
            if is_listed != account.is_listed {
                account.is_listed = is_listed;
                account.first_listed.get_or_insert(at);
                account.changes += 1;
            }
        }
    }

    fn finish(&mut self, duration: Duration, charts: Charts) -> Outcome {
        let (flooding, quiet): (Vec<&Account>, Vec<&Account>) =
            self.accounts.values().partition(|account| account.tenant.floods);
        // A task that is still waiting has waited at least this long.
        for account in &quiet {
            self.quiet_lags.extend(account.unapplied.values().map(|&appended| duration - appended));
        }

        let wrongly_listed = quiet.iter().filter(|account| account.first_listed.is_some()).count();
        let mut measures = BTreeMap::from([
            (Measure::Throughput, self.applied as f64 / duration.as_secs_f64()),
            (Measure::WronglyListed, wrongly_listed as f64),
        ]);
        if let Some(lag) = quantile(&mut self.quiet_lags, 0.99) {
            measures.insert(Measure::QuietLag, lag.as_secs_f64());
        }
        if let Some(seconds) = flooding.into_iter().map(Account::seconds_to_isolate).reduce(f64::max) {
            measures.insert(Measure::TimeToIsolate, seconds);
        }
        if let Some(changes) = self.accounts.values().map(|account| account.changes).max() {
            let minutes = duration.div_duration_f64(MINUTE).max(1.0);
            measures.insert(Measure::ChangesPerMinute, f64::from(changes) / minutes);
        }

        Outcome {
            measures,
            charts: vec![charts.lags.finish(), charts.lanes.finish()],
            settled_targets: Vec::new(),
        }
    }
}

impl Account<'_> {
    fn seconds_to_isolate(&self) -> f64 {
        match self.first_listed {
            Some(at) => at.saturating_sub(self.tenant.flood_start()).as_secs_f64(),
            None => f64::INFINITY,
        }
    }

    /// Returns the age of the oldest unapplied task.
    fn lag(&self, now: Duration) -> Duration {
        self.unapplied.values().next().map_or(Duration::ZERO, |&appended| now - appended)
    }
}

struct Charts<'a> {
    /// The namespaces that flood come first, so that the legend names them.
    names: Vec<&'a str>,
    lags: Tracer,
    lanes: Tracer,
}

impl<'a> Charts<'a> {
    fn new(tenants: &'a [Tenant], duration: Duration) -> Self {
        let flooding = tenants.iter().filter(|tenant| tenant.floods);
        let quiet = tenants.iter().filter(|tenant| !tenant.floods);
        let names: Vec<_> = flooding.chain(quiet).map(|tenant| tenant.name.as_str()).collect();
        Self {
            lags: Tracer::new("lag per namespace, s", &names, duration),
            lanes: Tracer::new("namespaces", ["listed", "in a lane"], duration),
            names,
        }
    }

    fn sample(&mut self, at: Duration, traffic: &Traffic, listing: &Listing) {
        let lags = self.names.iter().map(|name| Some(traffic.accounts[name].lag(at).as_secs_f64()));
        self.lags.add(at, lags);

        self.lanes.add(at, [listing.namespaces.len(), listing.in_a_lane].map(|count| Some(count as f64)));
    }
}
