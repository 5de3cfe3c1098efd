//! What the hook is shown, and what is done with its answers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use evenkeel_fleet::{FleetConfig, Fleets, Heartbeat, LeftOut, Poll, PoolHeartbeat, Worker};
use evenkeel_metrics::{MAX_SERIES_PER_METRIC, Metric, Report, capped};
use evenkeel_policy::Pattern;
use evenkeel_policy::hook::{MemoryEpoch, PollerAnswer, PollerHook, PollerMemory, PollerQuestion};
use evenkeel_policy::poller::{Fleet, PoolKind, Verdict};
use parking_lot::Mutex;

/// Answers as it is told to, counts its calls in the memory, and keeps the last question.
#[derive(Default)]
struct ScriptedHook {
    script: Mutex<Script>,
}

#[derive(Default)]
struct Script {
    epoch: u64,
    verdict: Option<Verdict>,
    weight: Option<f32>,
    asked: Option<PollerQuestion>,
}

impl PollerHook for ScriptedHook {
    fn decide(&self, _: Instant, ask: &mut dyn FnMut(MemoryEpoch) -> PollerQuestion) -> Option<PollerAnswer> {
        let mut script = self.script.lock();
        let question = ask(MemoryEpoch(script.epoch));
        let count = |words: [u64; 4]| [words[0] + 1, 0, 0, 0];
        let memory = PollerMemory { fleet: count(question.memory.fleet), pool: count(question.memory.pool) };
        let weight = script.weight.unwrap_or(question.seen.pool.weight);
        script.asked = Some(question);
        Some(PollerAnswer { verdict: script.verdict.unwrap_or(Verdict::Forward), weight, memory })
    }
}

struct Fixture {
    fleets: Fleets,
    hook: Arc<ScriptedHook>,
    now: Instant,
}

struct Outcome {
    /// The suggestion that went out with the task.
    sent: Option<i32>,
    /// What the hook was asked, if anything.
    asked: Option<PollerQuestion>,
}

impl Fixture {
    fn new() -> Self {
        Self::with_config(FleetConfig::default())
    }

    fn with_config(limits: FleetConfig) -> Self {
        let hook = Arc::new(ScriptedHook::default());
        Self { fleets: Fleets::new(hook.clone(), limits), hook, now: Instant::now() }
    }

    /// Answers this poll with a task.
    fn task(&self, poll: &Poll, proposed: i32) -> Outcome {
        let sent = self.fleets.open_poll(self.now, poll).answer(self.now, proposed, None);
        let asked = self.hook.script.lock().asked.take();
        Outcome { sent, asked }
    }

    fn figures(&self, poll: &Poll) -> Fleet {
        self.task(poll, 0).asked.unwrap().seen.fleet
    }

    fn wait(&mut self, seconds: u64) {
        self.now += Duration::from_secs(seconds);
        self.fleets.tick(self.now);
    }

    fn heartbeat(&self, name: &str, kind: PoolKind, autoscaling: bool, target: u32) {
        let pool = PoolHeartbeat::new(autoscaling, target, Some(7));
        self.fleets.handle_heartbeat(self.now, &Heartbeat::new(worker(name)).pool(kind, pool));
    }
}

/// All these workers share one identity, like the workers of one process.
fn worker(name: &str) -> Worker {
    Worker::new("default", "orders", "1@host").instance_key(name)
}

fn poll(name: &str, target: u32) -> Poll {
    Poll::activity(worker(name)).target(target)
}

#[test]
fn a_target_is_the_newest_report_plus_the_deltas_since() {
    let fixture = Fixture::new();
    let open: Vec<_> =
        [3, 4, 5].map(|target| fixture.fleets.open_poll(fixture.now, &poll("a", target))).into();
    for poll in open {
        poll.answer(fixture.now, 1, None);
    }
    let seen = fixture.hook.script.lock().asked.take().unwrap().seen;
    assert_eq!(
        (seen.pool.reported_target, seen.pool.sent_since_report, seen.details().open_polls),
        (5, 2, 0)
    );
    assert_eq!(fixture.figures(&poll("b", 2)).total_target, 8 + 2);
    assert_eq!(fixture.figures(&poll("a", 6)).total_target, 6 + 2);
}

#[test]
fn the_target_of_an_autoscaling_pool_that_reports_none_is_estimated_from_its_open_polls() {
    let fixture = Fixture::new();
    fixture.heartbeat("java", PoolKind::Activity, true, 0);
    fixture.heartbeat("fixed", PoolKind::Activity, false, 0);
    let _open =
        ["fixed", "java"].map(|name| [(); 4].map(|()| fixture.fleets.open_poll(fixture.now, &poll(name, 0))));

    let pools = &fixture.fleets.snapshot()[0].pools;
    let targets = Vec::from_iter(pools.iter().map(|pool| (pool.target, pool.estimated)));
    assert_eq!(targets, [(0, false), (4, true)]);
    assert_eq!(fixture.figures(&poll("java", 0)).size, 1);
}

#[test]
fn kinds_and_deployment_versions_are_separate_fleets_and_sticky_pools_share_one() {
    let fixture = Fixture::new();
    for poll in [
        poll("a", 1),
        poll("a", 1).deployment("d.1".to_owned()),
        Poll::workflow(worker("a")),
        Poll::nexus(worker("a")),
    ] {
        assert_eq!(fixture.figures(&poll.target(5)).size, 1);
    }
    assert_eq!(fixture.figures(&Poll::sticky(worker("a"), "sticky-a").target(5)).size, 1);
    assert_eq!(fixture.figures(&Poll::sticky(worker("b"), "sticky-b").target(5)).size, 2);
}

#[test]
fn fixed_unknown_and_departed_pools_pass_unchanged_and_do_not_count() {
    let fixture = Fixture::new();
    fixture.hook.script.lock().verdict = Some(Verdict::Withhold);
    fixture.heartbeat("fixed-first", PoolKind::Activity, false, 5);
    for name in ["fixed-later", "departed"] {
        assert_eq!(fixture.task(&poll(name, 5), 1).sent, None);
    }
    fixture.heartbeat("fixed-later", PoolKind::Activity, false, 5);
    fixture.fleets.handle_shutdown(fixture.now, &worker("departed"));

    for poll in [poll("fixed-first", 5), poll("fixed-later", 5), poll("old-sdk", 0), poll("departed", 5)] {
        assert!(matches!(fixture.task(&poll, 1), Outcome { sent: Some(1), asked: None }), "{poll:?}");
    }
    assert_eq!(fixture.figures(&poll("a", 9)).total_target, 9);
    let reasons: Vec<_> = fixture.fleets.snapshot()[0].pools.iter().map(|pool| pool.left_out).collect();
    assert_eq!(reasons, [None, Some(LeftOut::Fixed), Some(LeftOut::Fixed), Some(LeftOut::NoTarget)]);
}

#[test]
fn a_silent_pool_leaves_the_figures_and_later_the_view() {
    let mut fixture = Fixture::new();
    let waiting = fixture.fleets.open_poll(fixture.now, &poll("waiting", 3));
    drop(fixture.fleets.open_poll(fixture.now, &poll("crashed", 50)));
    fixture.wait(4);
    assert_eq!(fixture.figures(&poll("a", 1)).total_target, 54);
    fixture.wait(1);
    assert_eq!(fixture.figures(&poll("a", 1)).total_target, 4);
    drop(waiting);
    fixture.wait(180);
    assert!(fixture.fleets.snapshot().is_empty());
}

#[test]
fn heartbeat_targets_are_metrics_that_go_with_their_worker() {
    let mut fixture = Fixture::new();
    let target = |fixture: &Fixture, labels: &[&str]| fixture.fleets.metric("evenkeel_poller_target", labels);
    for (index, kind) in PoolKind::ALL.into_iter().enumerate() {
        fixture.heartbeat(kind.as_str(), kind, true, 10 + index as u32);
        assert_eq!(target(&fixture, &[kind.as_str()]), Some(10.0 + index as f64));
    }
    fixture.heartbeat("unknown", PoolKind::Activity, false, 0);
    assert_eq!(target(&fixture, &["unknown"]), None);

    let seen = fixture.task(&poll("activity", 4), 0).asked.unwrap().seen;
    assert_eq!((seen.pool.target(), seen.details().slots), (4, Some(7)), "decisions use the poll's copy");

    fixture.fleets.handle_shutdown(fixture.now, &worker("nexus"));
    fixture.heartbeat("nexus", PoolKind::Nexus, true, 13);
    assert_eq!(target(&fixture, &["nexus"]), None);
    fixture.wait(180);
    assert_eq!(target(&fixture, &[]), None);
}

#[test]
fn weight_zero_leaves_the_figures_but_is_still_asked_about() {
    let fixture = Fixture::new();
    fixture.hook.script.lock().weight = Some(0.0);
    fixture.task(&poll("a", 5), 0);
    assert_eq!(fixture.figures(&poll("a", 5)), Fleet::default());
}

#[test]
fn memory_and_weights_last_as_long_as_their_epoch() {
    let fixture = Fixture::new();
    fixture.hook.script.lock().weight = Some(2.5);
    fixture.task(&poll("a", 5), 0);
    fixture.task(&poll("b", 5), 0);
    let PollerQuestion { seen, memory } = fixture.task(&poll("a", 5), 0).asked.unwrap();
    assert_eq!((memory.fleet[0], memory.pool[0], seen.fleet.total_weight), (2, 1, 5.0));

    fixture.hook.script.lock().epoch += 1;
    let PollerQuestion { seen, memory } = fixture.task(&poll("a", 5), 0).asked.unwrap();
    assert_eq!((memory, seen.fleet.total_weight), (PollerMemory::default(), 2.0));
}

#[test]
fn a_fleet_outside_the_patterns_or_under_observation_is_shown_and_not_touched() {
    let changes: [fn(&mut FleetConfig); 4] = [
        |config| config.queues = vec![Pattern::new("x"), Pattern::new("ord*")],
        |config| config.queues = vec![Pattern::new("x")],
        |config| config.namespaces = vec![Pattern::new("prod-*")],
        |config| config.observe = true,
    ];
    let outcomes = changes.map(|change| {
        let mut config = FleetConfig::default();
        change(&mut config);
        let fixture = Fixture::with_config(config);
        fixture.hook.script.lock().verdict = Some(Verdict::Withhold);
        let sent = fixture.task(&poll("a", 5), 1).sent;
        let fleet = fixture.fleets.snapshot().remove(0);
        (sent, fleet.steered, fleet.counts.tasks)
    });
    assert_eq!(outcomes, [(None, true, 1), (Some(1), false, 1), (Some(1), false, 1), (Some(1), false, 1)]);
}

#[test]
fn workers_past_a_limit_pass_unchanged_and_are_counted() {
    let mut limits = FleetConfig::default();
    limits.max_workers = 2;
    limits.max_fleets = 17;
    let fixture = Fixture::with_config(limits);
    let is_asked = |poll: Poll| fixture.task(&poll, 1).asked.is_some();
    let versioned = |name, build: u32| poll(name, 1).deployment(format!("d.{build}"));

    assert!(!is_asked(poll(&"x".repeat(1001), 1)));
    assert_eq!((0..20).filter(|&build| is_asked(versioned("a", build))).count(), 16, "pools of one worker");
    assert_eq!((20..22).filter(|&build| is_asked(versioned("b", build))).count(), 1, "fleets");
    assert!(!is_asked(versioned("c", 0)), "workers");
    assert_eq!(fixture.fleets.metric("evenkeel_fleet_overflows_total", &[]), Some(7.0));
}

#[test]
fn running_figures_equal_a_scan() {
    for seed in 0..20 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut fixture = Fixture::new();
        let mut open = Vec::new();
        for _ in 0..300 {
            let name = format!("w{}", rng.u8(..8));
            match rng.u8(..12) {
                0 => fixture.heartbeat(&name, PoolKind::Activity, rng.bool(), 1),
                1 => fixture.fleets.handle_shutdown(fixture.now, &worker(&name)),
                2 => fixture.wait(rng.u64(..40)),
                3 => fixture.hook.script.lock().weight = Some(f32::from(rng.u8(..4)) / 2.0),
                4 => open.clear(),
                5..8 if !open.is_empty() => {
                    let poll: evenkeel_fleet::OpenPoll = open.swap_remove(rng.usize(..open.len()));
                    poll.answer(fixture.now, rng.i32(-1..=1), None);
                }
                _ => open.push(fixture.fleets.open_poll(fixture.now, &poll(&name, rng.u32(..30)))),
            }
            let probe = fixture.fleets.open_poll(fixture.now, &poll("probe", 1));
            let mut pools = fixture.fleets.snapshot().remove(0).pools;
            pools.retain(|pool| pool.left_out.is_none());
            let targets = || pools.iter().map(|pool| pool.target);
            let scanned = Fleet {
                size: pools.len() as u32,
                total_weight: pools.iter().map(|pool| pool.weight).sum(),
                total_target: targets().sum(),
            };
            probe.answer(fixture.now, 0, None);
            let seen = fixture.hook.script.lock().asked.take().unwrap().seen;
            let range = (targets().min().unwrap_or(0), targets().max().unwrap_or(0));
            assert_eq!(
                (seen.fleet, (seen.details().lowest_target, seen.details().highest_target)),
                (scanned, range),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn the_rate_and_the_waits_are_those_of_the_last_minute() {
    let mut fixture = Fixture::new();
    let run = |fixture: &mut Fixture, seconds, tasks_a_second, wait_ms| {
        for _ in 0..seconds {
            for _ in 0..tasks_a_second {
                let open = fixture.fleets.open_poll(fixture.now, &poll("a", 0));
                open.task_waited(Duration::from_millis(wait_ms)).answer(fixture.now, 0, None);
            }
            fixture.wait(1);
        }
        let fleet = fixture.fleets.snapshot().remove(0);
        (fleet.tasks_per_second, fleet.wait.map(|wait| (wait.mean_ms, wait.max_ms)))
    };

    assert_eq!(run(&mut fixture, 5, 8, 500), (8.0, Some((500.0, 500.0))), "a young fleet");
    assert_eq!(run(&mut fixture, 5, 8, 1500), (8.0, Some((1000.0, 1500.0))));
    assert_eq!(run(&mut fixture, 65, 2, 250), (2.0, Some((250.0, 250.0))));
    assert_eq!(run(&mut fixture, 60, 0, 0), (0.0, None));
    assert_eq!(fixture.fleets.metric("evenkeel_fleet_wait_seconds_total", &[]), Some(112.5));
    assert_eq!(fixture.fleets.metric("evenkeel_fleet_longest_wait_seconds", &[]), None);
}

#[test]
fn a_tasks_wait_is_not_shown_to_the_policy() {
    let question = |wait| {
        let fixture = Fixture::new();
        fixture.fleets.open_poll(fixture.now, &poll("a", 5)).task_waited(wait).answer(fixture.now, 1, None);
        format!("{:?}", fixture.hook.script.lock().asked.take().unwrap())
    };
    assert_eq!(question(Some(Duration::from_secs(9))), question(None));
}

#[test]
fn a_workers_series_agree_with_the_view_and_end_when_it_moves_away() {
    let mut fixture = Fixture::new();
    let series = |fixture: &Fixture| {
        ["poller_target", "poller_open_polls", "fleet_workers", "fleet_highest_target"]
            .map(|name| fixture.fleets.metric(&format!("evenkeel_{name}"), &[]))
    };
    fixture.heartbeat("a", PoolKind::Activity, true, 30);
    let open = fixture.fleets.open_poll(fixture.now, &poll("a", 4));
    assert_eq!(fixture.fleets.snapshot()[0].pools[0].target, 4);
    assert_eq!(series(&fixture), [Some(4.0), Some(1.0), Some(1.0), Some(4.0)]);

    drop(open);
    fixture.wait(5);
    assert_eq!(series(&fixture), [None, Some(0.0), Some(0.0), None]);

    // A balancer may go on sending its heartbeats here.
    for _ in 0..4 {
        fixture.heartbeat("a", PoolKind::Activity, true, 30);
        fixture.wait(60);
    }
    assert_eq!(series(&fixture), [None; 4]);
}

#[test]
fn workers_that_share_their_labels_share_one_series() {
    let fixture = Fixture::new();
    let _open = ["d.1", "d.2"]
        .map(|version| fixture.fleets.open_poll(fixture.now, &poll("", 3).deployment(version.to_owned())));

    let mut values = Vec::new();
    fixture.fleets.report(&mut |metric: &Metric, _: &[&str], value| {
        if metric.labels.contains(&"worker") {
            values.push((metric.name, value));
        }
    });
    assert_eq!(values, [("evenkeel_poller_open_polls", 2.0), ("evenkeel_poller_target", 6.0)]);
}

#[test]
fn the_cap_on_series_keeps_the_figures_of_a_large_fleet() {
    let fixture = Fixture::new();
    let serve = |queue: &str, name: &str, target| {
        fixture.task(&Poll::activity(Worker::new("default", queue, name)).target(target), 0);
    };
    for number in 0..MAX_SERIES_PER_METRIC {
        serve("wide", &number.to_string(), 2);
        serve(&format!("small-{number}"), "alone", 2);
    }
    serve("wide", "the last", 90);

    let mut kept = BTreeMap::new();
    let mut keep = |metric: &'static Metric, labels: &[&str], value: f64| {
        if labels.contains(&"wide") || labels == ["evenkeel_poller_target"] {
            kept.insert(metric.name, value);
        }
    };
    capped(&mut keep, |sink| fixture.fleets.report(sink));
    let names = ["fleet_lowest_target", "fleet_highest_target", "fleet_workers", "series_left_out"];
    assert_eq!(names.map(|name| kept[&*format!("evenkeel_{name}")]), [2.0, 90.0, 10_001.0, 10_001.0]);
}
