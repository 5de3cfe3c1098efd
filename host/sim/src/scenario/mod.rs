//! Scenario files. A mistake is found while its table is read, so that the error has its line.

mod activities;
mod load;
mod tenants;
mod values;
mod workers;

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;
use std::time::Duration;

use evenkeel_fleet::GuardLimits;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::Figure;
pub(crate) use activities::{Activity, ActivityQueue, ActivityWorker};
pub(crate) use load::{Arrival, Load};
pub(crate) use tenants::{Applier, Relay, SharedWorkers, Tenant};
use values::{Checked, Limit, Moment, Span, require};
pub(crate) use workers::{Queue, Sdk, Worker};

const MAX_MEMBERS: usize = 2000;
const MAX_LOADS: usize = 10_000;
const MAX_TASKS: f64 = 5e6;

macro_rules! shipped {
    ($($name:literal),+ $(,)?) => {
        /// The name and the text of each scenario that ships with Evenkeel.
        pub const SHIPPED: &[(&str, &str)] = &[$(($name, include_str!(concat!("../../scenarios/", $name, ".toml")))),+];
    };
}

shipped![
    "cold-start",
    "late-joiner-busy",
    "late-joiner-quiet",
    "rolling-deploy",
    "bursts",
    "capped-worker",
    "slot-starved-worker",
    "mixed-workers",
    "rate-limited-queue",
    "crash",
    "weighted-workers",
    "500-workers",
    "one-flood",
    "one-burst",
    "several-floods",
    "flapping-flood",
    "lone-tenant",
    "even-overload",
    "slow-namespace",
    "relayed-flood",
    "slow-worker",
    "identical-workers",
    "unequal-cores",
    "failing-worker",
    "all-failing",
    "burst-and-scale-out",
    "waiting-mix",
    "waiting-shift",
    "waiting-burst",
    "light-load",
    "fleet-limit",
    "drain",
    "team-backlog",
    "team-rate",
];

/// Workers on a queue or namespaces on a stream, their load, and what is expected of a policy.
#[derive(Clone, Debug)]
pub struct Scenario {
    /// What the scenario shows.
    pub description: String,
    pub(crate) duration: Duration,
    pub(crate) model: Model,
    pub(crate) expect: BTreeMap<Figure, f64>,
    settings: BTreeMap<String, toml::Table>,
}

/// What a scenario simulates.
#[derive(Clone, Debug)]
pub(crate) enum Model {
    Fleet(FleetModel),
    Stream(StreamModel),
    Dispatch(DispatchModel),
    Admission(AdmissionModel),
}

/// The hook that a scenario exercises.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    /// The scenario has workers and loads.
    Poller,
    /// The scenario has namespaces.
    Throttle,
    /// The scenario has workers and activities.
    Dispatch,
    /// The scenario has tenants.
    Admission,
}

/// Tenants that start work on one queue.
#[derive(Clone, Debug)]
pub(crate) struct AdmissionModel {
    /// The time of day at the start, since 1970.
    pub(crate) starts_at: Duration,
    pub(crate) workers: SharedWorkers,
    pub(crate) tenants: Vec<Tenant>,
}

/// Workers that run the activities of one task queue.
#[derive(Clone, Debug)]
pub(crate) struct DispatchModel {
    /// The time of day at the start, since 1970.
    pub(crate) starts_at: Duration,
    pub(crate) queue: ActivityQueue,
    pub(crate) activities: Vec<Activity>,
    pub(crate) workers: Vec<ActivityWorker>,
}

/// Workers on one task queue.
#[derive(Clone, Debug)]
pub(crate) struct FleetModel {
    pub(crate) queue: Queue,
    pub(crate) guard: GuardLimits,
    pub(crate) loads: Vec<Load>,
    pub(crate) workers: Vec<Worker>,
}

/// Namespaces on one replication stream.
#[derive(Clone, Debug)]
pub(crate) struct StreamModel {
    pub(crate) applier: Applier,
    pub(crate) relay: Option<Relay>,
    pub(crate) tenants: Vec<Tenant>,
}

/// A scenario as it is written, where one table may stand for several workers or namespaces.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    description: String,
    duration: Span,
    queue: Option<Queue>,
    guard: Option<GuardLimits>,
    #[serde(default)]
    load: Vec<Checked<Load>>,
    #[serde(default)]
    worker: Vec<Checked<Worker>>,
    applier: Option<Applier>,
    relay: Option<Checked<Relay>>,
    #[serde(default)]
    namespace: Vec<Checked<Tenant>>,
    #[serde(default)]
    settings: BTreeMap<String, toml::Table>,
    #[serde(default)]
    expect: BTreeMap<Figure, toml::Spanned<Limit>>,
}

/// A dispatch scenario as it is written.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DispatchFile {
    #[serde(default)]
    description: String,
    duration: Span,
    #[serde(default)]
    starts_at: Moment,
    #[serde(default)]
    queue: ActivityQueue,
    activity: Vec<Checked<Activity>>,
    #[serde(default)]
    worker: Vec<Checked<ActivityWorker>>,
    #[serde(default)]
    settings: BTreeMap<String, toml::Table>,
    #[serde(default)]
    expect: BTreeMap<Figure, toml::Spanned<Limit>>,
}

/// An admission scenario as it is written.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AdmissionFile {
    #[serde(default)]
    description: String,
    duration: Span,
    #[serde(default)]
    starts_at: Moment,
    #[serde(default)]
    workers: SharedWorkers,
    tenant: Vec<Checked<Tenant>>,
    #[serde(default)]
    settings: BTreeMap<String, toml::Table>,
    #[serde(default)]
    expect: BTreeMap<Figure, toml::Spanned<Limit>>,
}

/// The keys that tell the kinds of file apart.
#[derive(Deserialize)]
struct KindOfFile {
    activity: Option<IgnoredAny>,
    tenant: Option<IgnoredAny>,
}

/// What any kind of file comes to, before its size and its expectations are checked.
struct Draft {
    description: String,
    duration: Duration,
    model: Model,
    settings: BTreeMap<String, toml::Table>,
    expect: BTreeMap<Figure, toml::Spanned<Limit>>,
}

impl Scenario {
    /// Whether the scenario is for a poller policy.
    pub fn is_for_pollers(&self) -> bool {
        self.subject() == Subject::Poller
    }

    /// The hook that the scenario exercises.
    pub fn subject(&self) -> Subject {
        match self.model {
            Model::Fleet(_) => Subject::Poller,
            Model::Stream(_) => Subject::Throttle,
            Model::Dispatch(_) => Subject::Dispatch,
            Model::Admission(_) => Subject::Admission,
        }
    }

    /// Returns the names of the policies that the scenario has settings for.
    pub fn policies_with_settings(&self) -> impl Iterator<Item = &str> {
        self.settings.keys().map(String::as_str)
    }

    /// Returns the scenario's settings for the policy of this name, in TOML.
    pub fn settings_for(&self, policy: &str) -> Option<String> {
        self.settings.get(policy).map(ToString::to_string)
    }
}

impl FromStr for Scenario {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let draft = match parse(text)? {
            KindOfFile { activity: Some(_), .. } => parse::<DispatchFile>(text)?.draft()?,
            KindOfFile { tenant: Some(_), .. } => parse::<AdmissionFile>(text)?.draft()?,
            _ => parse::<File>(text)?.draft()?,
        };
        let Draft { description, duration, model, settings, expect } = draft;
        require(duration >= Duration::from_secs(1), "`duration` must be at least 1s")?;

        let tasks = model.tasks_within(duration);
        require(
            tasks <= MAX_TASKS,
            format!(
                "the load comes to {tasks:.0} tasks, and the limit is {MAX_TASKS}; lower a rate or \
                 `duration`, or raise an `every`, as each period counts as a task"
            ),
        )?;

        let mut scenario = Self { description, duration, model, expect: BTreeMap::new(), settings };
        for (figure, limit) in expect {
            let line = text[..limit.span().start].matches('\n').count() + 1;
            let value = limit.get_ref().for_figure(figure, scenario.subject());
            scenario.expect.insert(figure, value.map_err(|problem| format!("line {line}: {problem}"))?);
        }
        Ok(scenario)
    }
}

fn parse<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, String> {
    toml::from_str(text).map_err(|error| error.to_string())
}

impl DispatchFile {
    fn draft(self) -> Result<Draft, String> {
        let workers: usize = self.worker.iter().map(|Checked(group)| group.count.0 as usize).sum();
        require(workers > 0, "the activities have no workers; add a [[worker]]")?;
        require(workers <= MAX_MEMBERS, format!("a scenario has at most {MAX_MEMBERS} workers; use fewer"))?;
        require(!self.activity.is_empty(), "the workers have no tasks; add an [[activity]] with a `rate`")?;
        require(
            self.queue.retry_after.0.min(self.queue.timeout.0) >= Duration::from_millis(100),
            "`retry_after` and `timeout` must be at least 100ms",
        )?;

        let model = Model::Dispatch(DispatchModel {
            starts_at: self.starts_at.0,
            queue: self.queue,
            activities: self.activity.into_iter().map(|Checked(activity)| activity).collect(),
            workers: self.worker.iter().flat_map(|Checked(group)| group.members()).collect(),
        });
        let Self { description, duration, settings, expect, .. } = self;
        Ok(Draft { description, duration: duration.0, model, settings, expect })
    }
}

impl AdmissionFile {
    fn draft(self) -> Result<Draft, String> {
        check_size(0, 0, &self.tenant)?;
        require(!self.tenant.is_empty(), "the scenario has no tenants; add a [[tenant]] with a `rate`")?;
        let model = Model::Admission(AdmissionModel {
            starts_at: self.starts_at.0,
            workers: self.workers,
            tenants: expand(&self.tenant, "tenants")?,
        });
        let Self { description, duration, settings, expect, .. } = self;
        Ok(Draft { description, duration: duration.0, model, settings, expect })
    }
}

/// This runs before the groups are expanded, so that a huge `count` allocates nothing.
fn check_size(mut members: usize, mut loads: usize, groups: &[Checked<Tenant>]) -> Result<(), String> {
    for Checked(group) in groups {
        let count = group.count.0 as usize;
        members += count;
        loads += count * group.loads().count();
    }

    require(
        members <= MAX_MEMBERS,
        format!("a scenario has at most {MAX_MEMBERS} workers or namespaces or tenants; use fewer"),
    )?;
    require(loads <= MAX_LOADS, format!("a scenario has at most {MAX_LOADS} loads in all; use fewer"))
}

fn expand(groups: &[Checked<Tenant>], noun: &str) -> Result<Vec<Tenant>, String> {
    let tenants: Vec<_> = groups.iter().flat_map(|Checked(group)| group.members()).collect();
    let names: BTreeSet<_> = tenants.iter().map(|tenant| &tenant.name).collect();
    require(
        names.len() == tenants.len(),
        format!("two {noun} have the same name; give each table its own `name`"),
    )?;
    Ok(tenants)
}

impl File {
    fn draft(self) -> Result<Draft, String> {
        let workers = self.worker.iter().map(|Checked(group)| group.count.0 as usize).sum();
        check_size(workers, self.load.len(), &self.namespace)?;
        let model = self.model()?;
        let Self { description, duration, settings, expect, .. } = self;
        Ok(Draft { description, duration: duration.0, model, settings, expect })
    }

    fn model(&self) -> Result<Model, String> {
        let has_workers = !self.worker.is_empty();
        let has_namespaces = !self.namespace.is_empty();
        require(
            has_workers != has_namespaces,
            "a scenario has either [[worker]] tables, for a poller policy, or [[namespace]] tables, for a throttle policy; with [[activity]] tables, its workers are for a dispatch policy",
        )?;

        if has_workers {
            self.fleet_model().map(Model::Fleet)
        } else {
            self.stream_model().map(Model::Stream)
        }
    }

    fn fleet_model(&self) -> Result<FleetModel, String> {
        require(!self.load.is_empty(), "the workers have no tasks; add a [[load]] with a `rate`")?;
        require(self.applier.is_none(), "[applier] is for namespaces; workers have a [queue]")?;
        require(self.relay.is_none(), "[relay] is for namespaces; remove it")?;

        Ok(FleetModel {
            queue: self.queue.clone().unwrap_or_default(),
            guard: self.guard.unwrap_or_default(),
            loads: self.load.iter().map(|Checked(load)| load.clone()).collect(),
            workers: self.worker.iter().flat_map(|Checked(group)| group.members()).collect(),
        })
    }

    fn stream_model(&self) -> Result<StreamModel, String> {
        require(
            self.load.is_empty() && self.queue.is_none(),
            "[queue] and [[load]] are for workers; give each namespace its `rate` or `load`",
        )?;
        require(self.guard.is_none(), "[guard] is for workers; remove it")?;

        let tenants = expand(&self.namespace, "namespaces")?;
        require(
            tenants.iter().all(|tenant| tenant.size_bytes.is_none()),
            "`size_bytes` is for a [[tenant]]; remove it from the namespaces",
        )?;
        let relay = self.relay.as_ref().map(|Checked(relay)| relay.clone());
        Ok(StreamModel { applier: self.applier.clone().unwrap_or_default(), relay, tenants })
    }
}

impl Model {
    fn tasks_within(&self, end: Duration) -> f64 {
        match self {
            Self::Fleet(fleet) => fleet.loads.iter().map(|load| load.tasks_within(end)).sum(),
            Self::Dispatch(dispatch) => {
                dispatch.activities.iter().flat_map(Activity::loads).map(|load| load.tasks_within(end)).sum()
            }
            Self::Stream(StreamModel { tenants, .. }) | Self::Admission(AdmissionModel { tenants, .. }) => {
                tenants.iter().flat_map(Tenant::loads).map(|load| load.tasks_within(end)).sum()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loads_that_would_be_too_much_work_are_refused() {
        for (load, times, expected) in
            [("{ rate = 0.001 },", 6, "10000 loads"), ("{ rate = 0.01, every = '100ms' }", 1, "the limit is")]
        {
            let text =
                format!("duration = '24h'\n[[namespace]]\ncount = 2000\nload = [{}]", load.repeat(times));
            assert!(text.parse::<Scenario>().unwrap_err().contains(expected));
        }
    }

    #[test]
    fn a_mistake_gets_its_line_and_what_is_valid() {
        for (tail, expected) in [
            ("inital = 3", ["line 5", "`initial`"]),
            ("initial = 500", ["line 4", "`maximum`"]),
            ("joins = 20", ["line 5", "such as \"30s\""]),
            ("joins = '9s'\nleaves = '5s'", ["line 4", "after `joins`"]),
            ("weight = nan", ["line 5", "from 0"]),
            ("count = 0", ["line 5", "from 1"]),
            ("[expect]\nmax_catch_up = 10", ["line 6", "a duration"]),
            ("[expect]\nmax_quiet_lag = '1s'", ["line 6", "for namespaces"]),
            ("[[load]]\ntasks = 1\nevery = '0s'", ["line 5", "`every`"]),
            ("[guard]\nmax_shortfall = -1", ["line 6", "`inf`"]),
            ("[guard]\nshortfall = 1", ["line 6", "`max_shortfall`"]),
            ("[[load]]\nrate = 1e6", ["tasks", "limit"]),
            ("[[namespace]]\nrate = 1", ["either", "throttle policy"]),
        ] {
            let error = format!("duration = '10s'\n[[load]]\nrate = 5\n[[worker]]\n{tail}")
                .parse::<Scenario>()
                .unwrap_err();
            assert!(expected.iter().all(|part| error.contains(part)), "{tail}: {error}");
        }
    }
}
