//! What a member does past each of its bounds.

use evenkeel_fair_tenants::FairTenants;
use evenkeel_policy::admission::{Details, Kind, Observation};
use evenkeel_policy::dispatch::{Decision, Event, StartedTask};
use evenkeel_policy::hook::{
    DispatchAnswer, DispatchHook, DispatchMemory, DispatchQuestion, MemoryEpoch, Native, PollerAnswer,
    PollerHook, PollerQuestion,
};
use parking_lot::Mutex;

use super::report::{MAX_NEWS, MAX_SAMPLES, MAX_SPENDING};
use super::*;
use crate::dispatch::{Caller, Task, TaskName};
use crate::{FleetConfig, Poll, Worker, admission};

const OWN_ID: u64 = 0;
const PEER_ID: u64 = 1;

/// Leaves a memory with each worker, and notes at each start of a task whether the worker had one.
#[derive(Default)]
struct RememberingHook {
    was_remembered: Mutex<Vec<bool>>,
}

impl DispatchHook for RememberingHook {
    fn decide(
        &self,
        _: Instant,
        ask: &mut dyn FnMut(MemoryEpoch) -> DispatchQuestion,
    ) -> Option<DispatchAnswer> {
        let question = ask(MemoryEpoch::default());
        if matches!(question.seen.event, Event::Started(_)) {
            self.was_remembered.lock().push(!question.memory.worker.is_empty());
        }
        let memory = DispatchMemory { fleet: Vec::new(), worker: vec![1] };
        Some(DispatchAnswer { decision: Decision::pass(), memory })
    }
}

struct NoPollerHook;

impl PollerHook for NoPollerHook {
    fn decide(&self, _: Instant, _: &mut dyn FnMut(MemoryEpoch) -> PollerQuestion) -> Option<PollerAnswer> {
        None
    }
}

/// A member that has listened for long enough to take leases.
struct Rig {
    member: Member,
    fleets: Arc<Fleets>,
    hook: Arc<RememberingHook>,
    now: Instant,
}

impl Rig {
    fn new() -> Self {
        let hook = Arc::new(RememberingHook::default());
        let admission_hook = Native::<FairTenants>::admission(r#"{"rate": 5}"#).unwrap();
        let fleets = Fleets::new(Arc::new(NoPollerHook), FleetConfig::default())
            .with_dispatch_hook(hook.clone())
            .with_admission_hook(Arc::new(admission_hook))
            .in_group(&[7; 16]);
        let fleets = Arc::new(fleets);

        let connected_at = Instant::now();
        let mut member = Member::new(OWN_ID, fleets.clone());
        member.handle_connected(connected_at);
        Self { member, fleets, hook, now: connected_at + LISTEN_FOR }
    }

    /// Runs one round, and returns its report as another member reads it.
    fn round(&mut self) -> Report {
        let bytes = self.member.report(self.now, About::default());
        assert_eq!(self.member.hear(self.now, &bytes), Ok(Heard::Own));
        Report::decode(&bytes).unwrap()
    }

    /// Gives a queue one worker with this many tasks. The type of each task is its number.
    fn add_fleet(&self, queue: &str, tasks: usize) {
        let dispatcher = self.fleets.dispatcher();
        let worker = Worker::new("default", queue, "own");
        let _poll = dispatcher.open_poll(self.now, &Poll::activity(worker.clone()), Caller::Known);
        for number in 0..tasks {
            let id = format!("{queue}/{number}");
            let activity_type = number.to_string();
            let name = TaskName { activity_id: id.as_bytes(), ..TaskName::default() };
            let task = Task { token: id.as_bytes(), name, activity_type: &activity_type, ..Task::default() };
            dispatcher.start_eager_task(self.now, &worker, None, &task);
        }
    }

    /// Hears that each of these workers of another member has started a task.
    fn hear_of_starts(&mut self, fleet: FleetKey, workers: impl IntoIterator<Item = u64>) {
        let sample = |worker: u64| Sample {
            fleet,
            worker,
            identity: worker.to_string(),
            activity_type: String::new(),
            event: Event::Started(StartedTask::default()),
        };
        let samples = workers.into_iter().map(sample).collect();
        let report = Report { member: PEER_ID, samples, ..Report::default() };
        assert_eq!(self.member.hear(self.now, &report.encode()), Ok(Heard::Peer));
    }
}

#[test]
fn news_goes_out_a_report_at_a_time_and_the_oldest_is_dropped() {
    const KEPT: u64 = 65_536;
    let mut rig = Rig::new();
    rig.fleets.dispatcher().keep_news((0..=KEPT).map(|task| TaskNews { task, outcome: None }));

    let mut sent = Vec::new();
    for _ in 0..KEPT as usize / MAX_NEWS {
        let news = rig.round().news;
        assert_eq!(news.len(), MAX_NEWS);
        sent.extend(news.iter().map(|news| news.task));
    }
    assert!(sent.into_iter().eq(1..=KEPT));
    assert!(rig.round().news.is_empty());
}

#[test]
fn a_report_has_only_the_newest_samples_of_a_fleet() {
    let mut rig = Rig::new();
    rig.add_fleet("orders", 9);
    let types = Vec::from_iter(rig.round().samples.into_iter().map(|sample| sample.activity_type));
    assert_eq!(types, ["1", "2", "3", "4", "5", "6", "7", "8"]);
    assert!(rig.round().samples.is_empty());
}

#[test]
fn samples_past_a_full_report_go_in_the_next() {
    let mut rig = Rig::new();
    for queue in 0..=MAX_SAMPLES {
        rig.add_fleet(&queue.to_string(), 1);
    }
    assert_eq!(rig.round().samples.len(), MAX_SAMPLES);
    assert_eq!(rig.round().samples.len(), 1);
}

#[test]
fn samples_past_what_a_round_may_hear_never_reach_the_policy() {
    let mut rig = Rig::new();
    rig.add_fleet("orders", 0);
    let fleet = rig.round().fleets[0].fleet;
    for _ in 0..=MAX_HEARD_SAMPLES / MAX_SAMPLES {
        rig.hear_of_starts(fleet, [7; MAX_SAMPLES]);
    }
    rig.round();
    assert_eq!(rig.hook.was_remembered.lock().len(), MAX_HEARD_SAMPLES);

    rig.hear_of_starts(fleet, [7]);
    rig.round();
    assert_eq!(rig.hook.was_remembered.lock().len(), MAX_HEARD_SAMPLES + 1, "the next round has room again");
}

#[test]
fn the_policy_forgets_the_worker_of_another_member_that_it_heard_of_longest_ago() {
    const REMEMBERED: u64 = 256;
    let mut rig = Rig::new();
    rig.add_fleet("orders", 0);
    let fleet = rig.round().fleets[0].fleet;
    rig.hear_of_starts(fleet, 0..REMEMBERED);
    // Worker 0 is heard of again, so worker 1 makes room for the new one.
    rig.hear_of_starts(fleet, [0, REMEMBERED]);
    rig.round();

    rig.hook.was_remembered.lock().clear();
    rig.hear_of_starts(fleet, [0, 2, 1]);
    rig.round();
    assert_eq!(*rig.hook.was_remembered.lock(), [true, true, false]);
}

#[test]
fn tenants_past_a_full_report_go_in_the_next() {
    let mut rig = Rig::new();
    for number in 0..=MAX_SPENDING {
        let seen = Arc::new(Observation::new(Kind::Start, "Start", number.to_string(), Details::default()));
        rig.fleets.admitter().ask(rig.now, &seen, b"", admission::Caller::Known);
    }
    let first = rig.round().spending;
    let second = rig.round().spending;
    assert_eq!([first.len(), second.len()], [MAX_SPENDING, 1]);
    assert!(first.iter().all(|spending| spending.tenant != second[0].tenant));
}

#[test]
fn the_pause_between_rounds_stays_in_its_range_whatever_the_size_of_the_reports() {
    let mut rig = Rig::new();
    assert_eq!(rig.member.interval(), SHORTEST_INTERVAL);

    // A reader ignores what follows the fields that it knows.
    let mut large = Report { member: PEER_ID, ..Report::default() }.encode();
    large.resize(10 * BYTES_PER_SECOND as usize, 0);
    assert_eq!(rig.member.hear(rig.now, &large), Ok(Heard::Peer));
    assert_eq!(rig.member.interval(), LONGEST_INTERVAL);
}
