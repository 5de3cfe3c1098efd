//! The real sender, receiver and policies together, on virtual time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use evenkeel_noisy_neighbor::NoisyNeighbor;
use evenkeel_pass_through::PassThrough;
use evenkeel_policy::hook::{MemoryEpoch, Native, ThrottleAnswer, ThrottleHook, ThrottleQuestion};
use evenkeel_policy::throttle::StreamId;
use evenkeel_replication::{ApplyError, Config, Priority, Task, sender};
use evenkeel_sim::{Link, Workload};
use fastrand::Rng;
use parking_lot::Mutex;

const SECOND: Duration = Duration::from_secs(1);

type Behaviour = Box<dyn FnMut(Duration, &Task) -> (Duration, Result<(), ApplyError>)>;

/// Checks, as it happens, the order of first attempts and that nothing unfinished is deleted.
struct Witness {
    behaviour: Behaviour,
    unattempted: BTreeSet<(u32, i64)>,
    unfinished: BTreeSet<(u32, i64)>,
    newest_attempted: BTreeMap<(String, String, Option<Priority>), i64>,
    dead_letters: BTreeSet<(u32, i64)>,
}

impl Workload for Witness {
    fn attempt(
        &mut self,
        now: Duration,
        stream: StreamId,
        task: &Task,
    ) -> (Duration, Result<(), ApplyError>) {
        if self.unattempted.remove(&(stream.source_shard, task.id)) {
            let earlier = self
                .newest_attempted
                .insert((task.namespace_id.clone(), task.workflow_id.clone(), task.priority), task.id);
            assert!(earlier < Some(task.id), "task {} was first attempted after {earlier:?}", task.id);
        }
        (self.behaviour)(now, task)
    }

    fn finished(&mut self, _: Duration, stream: StreamId, task: &Task, is_dead_letter: bool) {
        self.unfinished.remove(&(stream.source_shard, task.id));
        self.dead_letters.extend(is_dead_letter.then_some((stream.source_shard, task.id)));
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
    behaviour: impl FnMut(Duration, &Task) -> (Duration, Result<(), ApplyError>) + 'static,
) -> Link<Witness> {
    let (unattempted, unfinished, newest_attempted, dead_letters) = Default::default();
    let witness =
        Witness { behaviour: Box::new(behaviour), unattempted, unfinished, newest_attempted, dead_letters };
    Link::new(sender, receiver, noisy_neighbor(), witness).unwrap()
}

fn noisy_neighbor() -> Arc<dyn ThrottleHook> {
    Arc::new(Native::<NoisyNeighbor>::throttle("{}").unwrap())
}

fn append(link: &mut Link<Witness>, tasks: impl IntoIterator<Item = Task>) {
    let places = link.append(tasks.into_iter().collect()).unwrap();
    link.workload.unattempted.extend(&places);
    link.workload.unfinished.extend(places);
}

fn settle(link: &mut Link<Witness>, within: Duration) {
    let deadline = link.elapsed() + within;
    while !link.is_settled() {
        assert!(link.elapsed() < deadline, "it never settled: {:#?}", link.status());
        link.run_until(link.elapsed() + SECOND);
    }
    assert_eq!((link.workload.unfinished.first(), link.violations.first()), (None, None));
}

/// Lists anything, known or not, or gives no answer.
struct Random(Mutex<Rng>);

impl ThrottleHook for Random {
    fn decide(
        &self,
        _: Instant,
        ask: &mut dyn FnMut(MemoryEpoch) -> ThrottleQuestion,
    ) -> Option<ThrottleAnswer> {
        let (mut rng, question) = (self.0.lock(), ask(MemoryEpoch::default()));
        let ids =
            question.seen.namespaces.into_iter().map(|namespace| namespace.id).chain(["stranger".into()]);
        let mut listed: Vec<_> = ids.filter(|_| rng.u8(..3) == 0).collect();
        rng.shuffle(&mut listed);
        (rng.u8(..10) > 0).then_some(ThrottleAnswer { listed, ..Default::default() })
    }
}

fn random_sender(rng: &mut Rng, max_lanes: u32) -> sender::Config {
    let mut config = sender::Config::default();
    (config.isolation, config.max_lanes, config.buffer_bytes) =
        (rng.u8(..8) > 0, rng.usize(1..=max_lanes as usize), 1 << rng.u8(8..22));
    config
}

/// Returns whether a lane was seen.
fn run_with_faults(seed: u64) -> bool {
    let (mut rng, mut config) = (Rng::with_seed(seed), Config::default());
    (config.shards, config.source_shards) =
        [(1, None), (1, None), (2, Some(1)), (1, Some(2))][rng.usize(..4)];
    (config.max_lanes, config.max_attempts, config.high_concurrency) = (rng.u32(1..5), 2, rng.usize(1..9));
    (config.pause_above, config.max_pending_tasks) = [(20, 50), (500, 20_000)][rng.usize(..2)];
    let (max_lanes, mut dice, slowest) = (config.max_lanes, rng.fork(), rng.u64(2..60));
    let mut link = link(random_sender(&mut rng, max_lanes), config, move |now, _| {
        let outcome = match dice.u8(..200) {
            _ if now.as_secs() % 20 == 19 => Err(ApplyError::Retry("down".into())),
            0 => Err(ApplyError::Invalid("bad".into())),
            1..4 => Err(ApplyError::Retry("flaky".into())),
            _ => Ok(()),
        };
        (Duration::from_millis(dice.u64(..slowest)), outcome)
    });
    link.hook = Arc::new(Random(Mutex::new(rng.fork())));

    let mut has_had_a_lane = false;
    for _ in 0..80 {
        match rng.u8(..60) {
            0 | 1 => link.disconnect(0),
            2 => link.restart_sender(random_sender(&mut rng, max_lanes)),
            3 => link.restart_receiver(),
            4 => link.hook = noisy_neighbor(),
            5 => link.hook = Arc::new(Native(PassThrough)),
            6..9 => link.hook = Arc::new(Random(Mutex::new(rng.fork()))),
            9..12 => {
                [link.latency, link.read_time] = [0; 2].map(|_| Duration::from_micros(1 << rng.u8(6..19)))
            }
            12 => append(
                &mut link,
                (0..rng.u32(..400)).map(|number| Task::new(0, "a", (number % 40).to_string(), "")),
            ),
            _ => {
                let mut task = |_| {
                    let mut task = Task::new(0, rng.char('a'..='e'), rng.u8(..3).to_string(), "");
                    task.priority = (rng.u8(..8) == 0).then_some(Priority::Low);
                    task
                };
                append(&mut link, [0; 6].map(&mut task));
            }
        }
        link.run_until(link.elapsed() + Duration::from_millis(rng.u64(..800)));
        has_had_a_lane |= link.status()[0].lanes.len() > 2;
    }
    link.hook = Arc::new(Native(PassThrough));
    settle(&mut link, 600 * SECOND);
    has_had_a_lane
}

/// `EVENKEEL_SEEDS` asks for more.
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
            (SECOND / 200, if fails { Err(ApplyError::Retry("no".into())) } else { Ok(()) })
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
    (config.shards, config.high_concurrency, config.max_pending_bytes) = (512, 64, MEMORY);
    let mut link = link(Default::default(), config, |_, _| (SECOND / 100, Ok(())));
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
    let mut link = link(Default::default(), Config::default(), |_, task| {
        (SECOND / 200, if task.id == 1 { Err(ApplyError::Retry("no".into())) } else { Ok(()) })
    });
    link.hook = Arc::new(Native(PassThrough));
    append(&mut link, vec![Task::new(0, "a", "stuck", ""); 800]);
    for second in 0..900 {
        append(&mut link, [Task::new(0, "b", "", "")]);
        link.run_until(second * SECOND);
    }
    settle(&mut link, 10 * SECOND);
    assert_eq!(link.workload.dead_letters, [(1, 1)].into());
}
