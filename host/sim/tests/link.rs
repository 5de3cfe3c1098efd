//! The real sender, receiver and policies together, on virtual time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use evenkeel_noisy_neighbor::NoisyNeighbor;
use evenkeel_pass_through::PassThrough;
use evenkeel_policy::hook::{MemoryEpoch, Native, ThrottleAnswer, ThrottleHook, ThrottleQuestion};
use evenkeel_policy::throttle::StreamId;
use evenkeel_replication::{ApplyError, Config, Priority, Task, sender};
use evenkeel_sim::{Attempt, Link, Workload};
use fastrand::Rng;
use parking_lot::Mutex;

const SECOND: Duration = Duration::from_secs(1);

type Behaviour = Box<dyn FnMut(Duration, &Task) -> Attempt>;

/// Checks, as it happens, the order of first attempts and that nothing unfinished is deleted.
struct CheckingApplier {
    behaviour: Behaviour,
    /// This and the other sets hold each task's shard and id, as the log returns them.
    unattempted: BTreeSet<(u32, i64)>,
    unfinished: BTreeSet<(u32, i64)>,
    newest_attempted: BTreeMap<OrderingKey, i64>,
    dead_letters: BTreeSet<(u32, i64)>,
}

/// The tasks that share this key must be attempted in order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct OrderingKey {
    namespace_id: String,
    workflow_id: String,
    priority: Option<Priority>,
}

impl Workload for CheckingApplier {
    fn attempt(&mut self, now: Duration, stream: StreamId, task: &Task) -> Attempt {
        if self.unattempted.remove(&(stream.source_shard, task.id)) {
            let key = OrderingKey {
                namespace_id: task.namespace_id.clone(),
                workflow_id: task.workflow_id.clone(),
                priority: task.priority,
            };
            let earlier = self.newest_attempted.insert(key, task.id);
            assert!(earlier < Some(task.id), "task {} was first attempted after {earlier:?}", task.id);
        }
        (self.behaviour)(now, task)
    }

    fn finished(&mut self, _: Duration, stream: StreamId, task: &Task, is_dead_letter: bool) {
        self.unfinished.remove(&(stream.source_shard, task.id));
        if is_dead_letter {
            self.dead_letters.insert((stream.source_shard, task.id));
        }
    }

    fn deleted(&mut self, shard: u32, below: i64) {
        assert_eq!(
            self.unfinished.range((shard, 0)..(shard, below)).next(),
            None,
            "the saved ack is {below}"
        );
    }
}

fn link(
    sender: sender::Config,
    receiver: Config,
    behaviour: impl FnMut(Duration, &Task) -> Attempt + 'static,
) -> Link<CheckingApplier> {
    let applier = CheckingApplier {
        behaviour: Box::new(behaviour),
        unattempted: BTreeSet::new(),
        unfinished: BTreeSet::new(),
        newest_attempted: BTreeMap::new(),
        dead_letters: BTreeSet::new(),
    };
    Link::new(sender, receiver, noisy_neighbor(), applier).unwrap()
}

fn noisy_neighbor() -> Arc<dyn ThrottleHook> {
    Arc::new(Native::<NoisyNeighbor>::throttle("{}").unwrap())
}

fn append(link: &mut Link<CheckingApplier>, tasks: impl IntoIterator<Item = Task>) {
    let places = link.append(tasks.into_iter().collect()).unwrap();
    link.workload.unattempted.extend(&places);
    link.workload.unfinished.extend(places);
}

fn settle(link: &mut Link<CheckingApplier>, within: Duration) {
    let deadline = link.elapsed() + within;
    while !link.is_settled() {
        assert!(link.elapsed() < deadline, "it never settled: {:#?}", link.status());
        link.run_until(link.elapsed() + SECOND);
    }
    assert_eq!((link.workload.unfinished.first(), link.violations.first()), (None, None));
}

/// Lists anything, known or not, or gives no answer.
struct RandomPolicy(Mutex<Rng>);

impl ThrottleHook for RandomPolicy {
    fn decide(
        &self,
        _: Instant,
        ask: &mut dyn FnMut(MemoryEpoch) -> ThrottleQuestion,
    ) -> Option<ThrottleAnswer> {
        let mut rng = self.0.lock();
        let question = ask(MemoryEpoch::default());
        let ids =
            question.seen.namespaces.into_iter().map(|namespace| namespace.id).chain(["stranger".into()]);
        let mut listed: Vec<_> = ids.filter(|_| rng.u8(..3) == 0).collect();
        rng.shuffle(&mut listed);
        (rng.u8(..10) > 0).then_some(ThrottleAnswer { listed, ..Default::default() })
    }
}

fn random_sender(rng: &mut Rng, max_lanes: u32) -> sender::Config {
    let mut config = sender::Config::default();
    config.isolation = rng.u8(..8) > 0;
    config.max_lanes = rng.usize(1..=max_lanes as usize);
    config.buffer_bytes = 1 << rng.u8(8..22);
    config
}

fn random_receiver(rng: &mut Rng) -> Config {
    let mut config = Config::default();
    config.shards = 1;
    config.source_shards = None;
    match rng.usize(..4) {
        2 => {
            config.shards = 2;
            config.source_shards = Some(1);
        }
        3 => config.source_shards = Some(2),
        _ => {}
    }

    config.max_lanes = rng.u32(1..5);
    config.max_attempts = 2;
    config.high_concurrency = rng.usize(1..9);

    let is_cramped = rng.usize(..2) == 0;
    config.pause_above = if is_cramped { 20 } else { 500 };
    config.max_pending_tasks = if is_cramped { 50 } else { 20_000 };
    config
}

fn random_task(rng: &mut Rng) -> Task {
    let mut task = Task::new(0, rng.char('a'..='e'), rng.u8(..3).to_string(), "");
    task.priority = (rng.u8(..8) == 0).then_some(Priority::Low);
    task
}

/// Makes an attempt of 5 ms, which asks for a retry if it fails.
fn short_attempt(fails: bool) -> Attempt {
    let outcome = if fails { Err(ApplyError::Retry("no".into())) } else { Ok(()) };
    Attempt { took: SECOND / 200, outcome }
}

/// Returns whether a lane was seen.
fn run_with_faults(seed: u64) -> bool {
    let mut rng = Rng::with_seed(seed);
    let config = random_receiver(&mut rng);
    let max_lanes = config.max_lanes;
    let mut dice = rng.fork();
    let slowest = rng.u64(2..60);
    let mut link = link(random_sender(&mut rng, max_lanes), config, move |now, _| {
        let outcome = match dice.u8(..200) {
            _ if now.as_secs() % 20 == 19 => Err(ApplyError::Retry("down".into())),
            0 => Err(ApplyError::Invalid("bad".into())),
            1..4 => Err(ApplyError::Retry("flaky".into())),
            _ => Ok(()),
        };
        Attempt { took: Duration::from_millis(dice.u64(..slowest)), outcome }
    });
    link.hook = Arc::new(RandomPolicy(Mutex::new(rng.fork())));

    let mut has_had_a_lane = false;
    for _ in 0..80 {
        match rng.u8(..60) {
            0 | 1 => link.disconnect(0),
            2 => link.restart_sender(random_sender(&mut rng, max_lanes)),
            3 => link.restart_receiver(),
            4 => link.hook = noisy_neighbor(),
            5 => link.hook = Arc::new(Native(PassThrough)),
            6..9 => link.hook = Arc::new(RandomPolicy(Mutex::new(rng.fork()))),
            9..12 => {
                link.latency = Duration::from_micros(1 << rng.u8(6..19));
                link.read_time = Duration::from_micros(1 << rng.u8(6..19));
            }
            12 => append(
                &mut link,
                (0..rng.u32(..400)).map(|number| Task::new(0, "a", (number % 40).to_string(), "")),
            ),
            _ => append(&mut link, (0..6).map(|_| random_task(&mut rng))),
        }
        link.run_until(link.elapsed() + Duration::from_millis(rng.u64(..800)));
        has_had_a_lane |= link.status()[0].lanes.len() > 2;
    }
    link.hook = Arc::new(Native(PassThrough));
    settle(&mut link, 600 * SECOND);
    has_had_a_lane
}

/// `EVENKEEL_SEEDS` asks for more seeds.
#[test]
fn whatever_fails_every_task_is_finished_in_order_before_it_is_deleted() {
    let seeds = std::env::var("EVENKEEL_SEEDS").map_or(300, |count| count.parse().unwrap());
    let run = |&seed: &u64| {
        std::panic::catch_unwind(|| run_with_faults(seed)).unwrap_or_else(|_| panic!("seed {seed}"))
    };
    let with_lanes = (0..seeds).filter(run).count() as u64;
    println!("{seeds} seeds, {with_lanes} of them with lanes");
    assert!(with_lanes > seeds / 2);
}

#[test]
fn an_outage_ends_even_if_the_log_is_slow_to_read() {
    run_with_faults(490);
}

#[test]
fn a_15_minute_outage_sets_nothing_aside_and_a_poison_task_does_not_pass_for_one() {
    for tasks_per_second in [0, 1, 30] {
        let outage = 60 * SECOND..16 * 60 * SECOND;
        let mut link = link(Default::default(), Config::default(), move |now, task| {
            let fails = outage.contains(&now) || task.namespace_id == "poison";
            short_attempt(fails)
        });
        for second in 0..16 * 60 {
            let count = tasks_per_second + u32::from(second == 100);
            append(
                &mut link,
                (0..count).map(|number| Task::new(0, "a", ((second + number) % 200).to_string(), "")),
            );
            link.run_until(second * SECOND);
        }
        settle(&mut link, 120 * SECOND);
        assert!(link.workload.dead_letters.is_empty());

        append(&mut link, [Task::new(0, "poison", "", "")]);
        for _ in 0..500 {
            append(&mut link, [Task::new(0, "a", "", "")]);
            link.run_until(link.elapsed() + SECOND);
        }
        settle(&mut link, 10 * SECOND);
        assert_eq!(link.workload.dead_letters.len(), 1);
    }
}

#[test]
fn five_hundred_and_twelve_streams_survive_a_mass_reconnect_during_a_flood() {
    const MEMORY: usize = 48 << 20;
    let mut config = Config::default();
    config.shards = 512;
    config.high_concurrency = 64;
    config.max_pending_bytes = MEMORY;

    let mut link = link(Default::default(), config, |_, _| Attempt { took: SECOND / 100, outcome: Ok(()) });
    append(&mut link, (0..4000).map(|number| Task::new(0, "quiet", number.to_string(), "")));
    link.run_until(2 * SECOND);
    append(&mut link, (0..100_000).map(|number| Task::new(0, "noisy", number.to_string(), "")));
    for second in 3..12 {
        link.run_until(second * SECOND);
        // One batch can go past the bound.
        assert!(link.pending_bytes() < MEMORY + (1 << 20));
        match second {
            5 => {
                assert!(link.status().iter().filter(|stream| stream.lanes.len() > 2).count() > 256);
                (0..512).for_each(|stream| link.disconnect(stream));
            }
            8 => link.restart_sender(Default::default()),
            _ => {}
        }
    }
    settle(&mut link, 120 * SECOND);
    assert!(link.workload.dead_letters.is_empty() && link.status().iter().all(|stream| stream.connected));
}

#[test]
fn a_poison_task_with_enough_behind_it_to_pause_the_stream_is_still_set_aside() {
    let mut link = link(Default::default(), Config::default(), |_, task| short_attempt(task.id == 1));
    link.hook = Arc::new(Native(PassThrough));
    append(&mut link, vec![Task::new(0, "a", "stuck", ""); 800]);
    for second in 0..900 {
        append(&mut link, [Task::new(0, "b", "", "")]);
        link.run_until(second * SECOND);
    }
    settle(&mut link, 10 * SECOND);
    assert_eq!(link.workload.dead_letters, [(1, 1)].into());
}
