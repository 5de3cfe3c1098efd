//! What the streams of a host share.

use evenkeel_policy::hook::{MemoryEpoch, ThrottleAnswer};
use evenkeel_replication::logic::Intake;
use evenkeel_replication::{ApplyError, PauseCause};

use super::*;

/// An intake of two streams with a hand-wound clock, whose work ends only when a test says so.
struct Host {
    intake: Intake,
    now: Instant,
    running: Vec<RunningWork>,
}

struct RunningWork {
    stream: usize,
    work: Work,
}

impl Host {
    fn new(configure: impl FnOnce(&mut Config)) -> Self {
        let mut config = Config::default();
        let now = Instant::now();
        config.shards = 2;
        configure(&mut config);
        Self { intake: Intake::new(now, Arc::new(config)), now, running: Vec::new() }
    }

    fn send(&mut self, stream: usize, batch: Batch) {
        self.intake.handle_batch(self.now, SystemTime::now(), stream, batch).unwrap();
        self.start_work();
    }

    fn start_work(&mut self) {
        while let Some((stream, work)) = self.intake.poll_work() {
            self.running.push(RunningWork { stream, work });
        }
    }

    /// Ends the oldest work of those that `picks` allows, and returns its namespace.
    fn end(&mut self, picks: impl Fn(&str) -> bool, outcome: Result<(), ApplyError>) -> String {
        let index = self.running.iter().position(|running| picks(&running.work.task.namespace_id)).unwrap();
        let RunningWork { stream, work } = self.running.remove(index);
        self.intake.handle_outcome(self.now, stream, work.id, Duration::ZERO, outcome);
        self.start_work();
        work.task.namespace_id.clone()
    }

    /// Applies this many tasks, oldest first, and returns their namespaces as one string.
    fn apply(&mut self, count: usize) -> String {
        (0..count).map(|_| self.end(|_| true, Ok(()))).collect()
    }

    fn ack_after(&mut self, millis: u64) -> Option<Ack> {
        self.now += Duration::from_millis(millis);
        self.intake.poll_ack(self.now, 0)
    }
}

#[test]
fn namespaces_take_turns_over_all_streams_and_a_slow_one_cannot_hold_every_slot() {
    let mut host = Host::new(|config| config.high_concurrency = 1);
    host.send(0, Batch::new(None, tasks("a", 1..100), 100));
    host.send(1, Batch::new(None, [tasks("a", 1..100), tasks("b", 100..103)].concat(), 200));
    assert_eq!(host.apply(8), "aabababa");

    let mut host = Host::new(|config| config.high_concurrency = 4);
    host.send(0, Batch::new(None, [tasks("slow", 1..100), tasks("fast", 100..200)].concat(), 200));
    for _ in 0..50 {
        host.end(|namespace| namespace == "fast", Ok(()));
    }
    assert_eq!(host.running.iter().filter(|running| running.work.task.namespace_id == "slow").count(), 2);
}

#[test]
fn a_listed_namespace_yields_and_does_not_starve_also_with_its_list_off_the_wire() {
    let mut host = Host::new(|config| config.high_concurrency = 1);
    host.send(0, Batch::new(None, [tasks("a", 1..100), tasks("b", 100..120)].concat(), 200));
    host.intake.question(host.now, 0, MemoryEpoch::default());
    let answer = ThrottleAnswer { listed: vec!["a".into()], ..Default::default() };
    host.intake.handle_answer(host.now, 0, String::new(), Some(answer));
    assert_eq!(host.apply(24), format!("a{}a{}aa", "b".repeat(15), "b".repeat(5)));
    assert_eq!(host.ack_after(1000).unwrap().throttled, [""; 0]);
}

#[test]
fn one_memory_bound_covers_all_streams_and_a_stuck_one_leaves_room() {
    let mut host = Host::new(|config| config.max_pending_bytes = 1 << 20);
    let mut ids = 1..;
    for stream in [0, 1] {
        assert!(host.intake.has_room(stream));
        while host.intake.has_room(stream) {
            let id = ids.next().unwrap();
            let task = Task::new(id, "a", "w", "r").carrying(vec![0; 5000]);
            host.send(stream, Batch::new(None, [task], id + 1));
        }
    }
    assert!((900_000..1 << 20).contains(&host.intake.pending_bytes()));
    assert_eq!(host.intake.status(host.now, SystemTime::now(), 1).lanes[0].paused, Some(PauseCause::Memory));

    host.intake.handle_disconnect(host.now, 0, String::new());
    assert!(host.intake.has_room(1));
}

#[test]
fn progress_is_acked_every_50_ms_and_silence_every_tick() {
    let mut host = Host::new(|_| ());
    host.send(0, single(&[1, 2], 3));
    assert_eq!([49, 1, 999, 1].map(|millis| host.ack_after(millis).is_some()), [false, true, false, true]);
    host.apply(1);
    assert_eq!([49, 1].map(|millis| host.ack_after(millis).map(|ack| ack.overall.id)), [None, Some(2)]);
}

#[test]
fn progress_that_frees_half_of_the_lane_window_is_acked_at_once() {
    let mut host = Host::new(|_| ());
    for batch in [low(&[], 1), high(&[], 1), high(&Vec::from_iter(1..=240), 241).on_lane("a")] {
        host.send(0, batch);
    }
    assert!(host.ack_after(50).is_some());
    let lane_acked_after = |count| {
        host.apply(count);
        host.ack_after(0).map(|ack| ack.lanes["a"].id)
    };
    assert_eq!([119, 1, 119, 1].map(lane_acked_after), [None, Some(121), None, Some(241)]);
}

#[test]
fn an_outage_pauses_the_sender_says_why_and_is_probed() {
    let mut host = Host::new(|_| ());
    host.send(0, low(&[], 99));
    host.send(0, high(&Vec::from_iter(1..=20), 99));
    for _ in 0..20 {
        host.end(|_| true, Err(ApplyError::Retry("down".into())));
    }

    let status = host.intake.status(host.now, SystemTime::now(), 0);
    let held_by = status.held_by.unwrap();
    assert_eq!(
        (status.lanes[0].paused, held_by.task, held_by.last_error.as_deref()),
        (Some(PauseCause::Outage), 1, Some("down"))
    );

    let is_paused = |host: &mut Host, millis| host.ack_after(millis).unwrap().tiers.unwrap().high.pause;
    assert_eq!([50, 15_000, 1000].map(|millis| is_paused(&mut host, millis)), [true, false, false]);
    host.send(0, high(&[100], 101));
    assert!(is_paused(&mut host, 50));
}
