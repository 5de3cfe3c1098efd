//! The relay's logic between modelled clusters: its goals, and what must hold under faults.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use evenkeel_noisy_neighbor::NoisyNeighbor;
use evenkeel_pass_through::PassThrough;
use evenkeel_policy::hook::{Native, ThrottleHook};
use evenkeel_policy::throttle::StreamId;
use evenkeel_replication::{ApplyError, Priority, Task, relay};
use evenkeel_sim::{Attempt, Clusters, RelayedPair, Workload};
use fastrand::Rng;

const SECOND: Duration = Duration::from_secs(1);

fn noisy_neighbor(settings: &str) -> Arc<dyn ThrottleHook> {
    Arc::new(Native::<NoisyNeighbor>::throttle(settings).unwrap())
}

fn pass_through() -> Arc<dyn ThrottleHook> {
    Arc::new(Native::<PassThrough>::throttle("{}").unwrap())
}

#[derive(Default)]
struct Target {
    task_time: Duration,
    /// The tasks of the workflow `stuck` fail until this time.
    stuck_until: Duration,
    /// Attempts beyond this many in one second fail.
    rate_limit: Option<u32>,
    attempts_by_second: BTreeMap<u64, u32>,
    refusals: u32,
    /// The ids that each lane of each namespace has tried, in the order of their first attempts.
    tried: BTreeMap<(StreamId, Option<Priority>, String), Vec<i64>>,
    seen: BTreeSet<i64>,
    applied: BTreeMap<i64, Applied>,
}

struct Applied {
    namespace: String,
    created: Duration,
    at: Duration,
}

impl Workload for Target {
    fn attempt(&mut self, now: Duration, stream: StreamId, task: &Task) -> Attempt {
        if self.seen.insert(task.id) {
            self.tried.entry((stream, task.priority, task.namespace_id.clone())).or_default().push(task.id);
        }
        let attempts = self.attempts_by_second.entry(now.as_secs()).or_default();
        *attempts += 1;
        let is_refused = self.rate_limit.is_some_and(|limit| *attempts > limit);
        self.refusals += u32::from(is_refused);
        let fails = is_refused || (task.workflow_id == "stuck" && now < self.stuck_until);
        Attempt {
            took: self.task_time,
            outcome: if fails { Err(ApplyError::Retry("stuck".into())) } else { Ok(()) },
        }
    }

    fn finished(&mut self, at: Duration, _: StreamId, task: &Task, _: bool) {
        let created = task.created.unwrap().duration_since(std::time::UNIX_EPOCH).unwrap();
        self.applied.entry(task.id).or_insert(Applied { namespace: task.namespace_id.clone(), created, at });
    }
}

impl Target {
    fn of(&self, namespace: &'static str) -> impl Iterator<Item = &Applied> {
        self.applied.values().filter(move |task| task.namespace == namespace)
    }

    fn worst_lag(&self, namespace: &'static str, from: Duration) -> f64 {
        let lags = self.of(namespace).filter(|task| task.created >= from).map(|task| task.at - task.created);
        lags.max().unwrap().as_secs_f64()
    }

    fn end_of(&self, namespace: &'static str) -> f64 {
        self.of(namespace).map(|task| task.at).max().unwrap().as_secs_f64()
    }
}

struct Case {
    clusters: Clusters,
    tasks_per_second: u32,
    hook: Arc<dyn ThrottleHook>,
    flood: u32,
    quiet_per_second: u32,
    has_stuck_task: bool,
    rate_limit: Option<u32>,
}

impl Default for Case {
    fn default() -> Self {
        let latency = Duration::from_millis(1);
        Self {
            clusters: Clusters { shards: 1, tiered: false, slots: 1, ack_every: SECOND, latency },
            tasks_per_second: 100,
            hook: noisy_neighbor("{}"),
            flood: 3000,
            quiet_per_second: 10,
            has_stuck_task: false,
            rate_limit: None,
        }
    }
}

impl Case {
    /// Starts the flood at once, and adds quiet tasks for a minute.
    fn run(self) -> Target {
        let task_time = SECOND * self.clusters.slots as u32 / self.tasks_per_second;
        let target = Target {
            task_time,
            stuck_until: 1000 * SECOND,
            rate_limit: self.rate_limit,
            ..Target::default()
        };
        let mut pair = RelayedPair::new(self.clusters, relay::Config::default(), self.hook, target);
        pair.run_until(Duration::ZERO);

        if self.has_stuck_task {
            pair.append(Task::new(0, "other", "stuck", ""));
        }
        for number in 0..self.flood {
            pair.append(Task::new(0, "noisy", number.to_string(), ""));
        }
        for number in 0..60 * self.quiet_per_second {
            pair.run_until(SECOND * number / self.quiet_per_second);
            pair.append(Task::new(0, "quiet", number.to_string(), ""));
        }
        pair.run_until(400 * SECOND);
        assert_eq!(pair.workload.of("noisy").count() as u32, self.flood);
        assert_eq!(pair.workload.of("quiet").count() as u32, 60 * self.quiet_per_second);
        pair.workload
    }
}

#[test]
fn quiet_tenants_pass_a_flood_which_still_drains_at_the_targets_pace() {
    let usual = Case::default().clusters;
    let millis = Duration::from_millis;
    let variants = [
        ("one stream", usual.clone()),
        ("512 shards", Clusters { shards: 512, ..usual.clone() }),
        ("tiered", Clusters { shards: 4, tiered: true, ..usual.clone() }),
        ("frequent acks", Clusters { ack_every: millis(100), ..usual.clone() }),
        ("a far target", Clusters { latency: millis(100), ..usual.clone() }),
        ("slow tasks side by side", Clusters { slots: 20, ..usual }),
    ];
    for (name, clusters) in variants {
        let target = Case { clusters, ..Case::default() }.run();
        let lag = target.worst_lag("quiet", 5 * SECOND);
        let drain = target.end_of("noisy") / (3000.0 / 90.0);
        println!("{name}: quiet lag {lag:.2} s, drain {drain:.3}x the least");
        assert!(lag <= 2.5 && drain <= 1.15, "{name}");
    }
}

#[test]
fn the_window_finds_a_slow_and_a_fast_targets_capacity() {
    for (tasks_per_second, quiet_per_second) in [(10, 1), (30, 3), (330, 10), (1000, 10)] {
        let flood = 40 * tasks_per_second;
        let target = Case { tasks_per_second, quiet_per_second, flood, ..Case::default() }.run();
        let lag = target.worst_lag("quiet", 10 * SECOND);
        let drain =
            target.end_of("noisy") / (f64::from(flood) / f64::from(tasks_per_second - quiet_per_second));
        println!("{tasks_per_second} a second: quiet lag {lag:.2} s, drain {drain:.3}x the least");
        assert!(lag <= 2.5 && drain <= 1.15, "{tasks_per_second}");
    }
}

#[test]
fn with_nobody_listed_the_order_is_the_sources() {
    let target = Case { hook: pass_through(), ..Case::default() }.run();
    assert!(target.applied.values().is_sorted_by_key(|task| task.at));
    assert!(target.worst_lag("quiet", 5 * SECOND) > 20.0);
}

#[test]
fn a_listed_namespace_moves_while_the_others_could_fill_the_target() {
    let hook = noisy_neighbor(r#"{"never": ["quiet"]}"#);
    let target = Case { hook, quiet_per_second: 110, ..Case::default() }.run();
    for second in (10..60).step_by(5) {
        let period = second * SECOND..(second + 5) * SECOND;
        assert!(target.of("noisy").any(|task| period.contains(&task.at)), "{period:?}");
    }
}

#[test]
fn a_task_that_the_target_keeps_retrying_stops_nobody() {
    // In the second case the stuck task hides the target's capacity, and a busy tenant is taken for a flood that
    // overloads it, until the stall has outlasted any overload.
    for (flood, quiet_per_second, from) in [(1000, 10, 5), (0, 50, 35)] {
        let target = Case { has_stuck_task: true, flood, quiet_per_second, ..Case::default() }.run();
        let lag = target.worst_lag("quiet", from * SECOND);
        println!("flood of {flood}: quiet lag {lag:.2} s");
        assert!(lag <= 2.5);
    }
}

#[test]
fn a_target_that_fails_what_is_over_its_rate_is_not_sent_more() {
    let target = Case {
        clusters: Clusters { slots: 512, ..Case::default().clusters },
        tasks_per_second: 100_000,
        rate_limit: Some(16),
        flood: 600,
        quiet_per_second: 2,
        ..Case::default()
    }
    .run();
    let lag = target.worst_lag("quiet", 20 * SECOND);
    let drain = target.end_of("noisy") / (600.0 / 14.0);
    println!(
        "a rate limit: quiet lag {lag:.2} s, drain {drain:.3}x the least, {} failed attempts",
        target.refusals
    );
    assert!(lag <= 5.0 && drain <= 1.5 && target.refusals < 300);
}

/// `EVENKEEL_SEEDS` runs more seeds.
#[test]
fn under_faults_nothing_is_lost_reordered_or_acked_early() {
    let seeds = std::env::var("EVENKEEL_SEEDS").map_or(100, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        run_with_faults(seed);
    }
}

fn run_with_faults(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let clusters = Clusters {
        shards: rng.u32(1..=4),
        tiered: rng.bool(),
        slots: rng.usize(1..=8),
        ack_every: Duration::from_millis(rng.u64(100..=1000)),
        latency: Duration::from_millis(rng.u64(1..=200)),
    };
    let shards = clusters.shards as usize;
    let mut config = relay::Config::default();
    config.max_buffer_bytes = 1 << rng.u32(20..=24);
    let task_time = Duration::from_millis(rng.u64(1..=30));
    let target = Target { task_time, stuck_until: rng.u32(0..40) * SECOND, ..Target::default() };
    let hooks = [noisy_neighbor(r#"{"min_backlog": 8, "release_after": "1s"}"#), pass_through()];
    let mut pair = RelayedPair::new(clusters, config, hooks[0].clone(), target);

    let payload = bytes::Bytes::from(vec![0; 20_000]);
    let mut appended = BTreeSet::new();
    let mut now = Duration::ZERO;
    for _ in 0..100 {
        now += Duration::from_millis(rng.u64(0..600));
        pair.run_until(now);
        match rng.u8(0..30) {
            0 | 1 => pair.cut_target(rng.usize(..shards)),
            2 | 3 => pair.cut_source(rng.usize(..shards)),
            4 => pair.kill_relay(),
            5 => pair.hook = hooks[rng.usize(..2)].clone(),
            roll => {
                let namespace = rng.u8(0..4).to_string();
                for _ in 0..if roll == 6 { 60 } else { 2 } {
                    let workflow = if rng.u8(0..100) == 0 { "stuck".into() } else { rng.u16(..).to_string() };
                    let mut task =
                        Task::new(0, &namespace, workflow, "").carrying(payload.slice(..rng.usize(..20_000)));
                    task.priority = (rng.u8(0..5) == 0).then_some(Priority::Low);
                    appended.insert(pair.append(task));
                }
            }
        }
    }

    while pair.unacked() > 0 {
        now += SECOND;
        pair.run_until(now);
        assert!(now < 300 * SECOND, "seed {seed}: {} tasks are never acked", pair.unacked());
    }
    assert_eq!(pair.acked_early, [0; 0], "seed {seed}");
    assert!(pair.workload.applied.keys().eq(&appended), "seed {seed}: a task is lost");
    assert!(
        pair.workload.tried.values().all(|ids| ids.is_sorted()),
        "seed {seed}: a namespace is out of order"
    );
}
