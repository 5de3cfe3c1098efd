//! Which polls the dispatcher forwards, whatever its policy says, and how it counts tasks.

use std::sync::Arc;
use std::task::{self, Waker};
use std::time::{Duration, Instant};

use evenkeel_fleet::dispatch::{Caller, Dispatcher, GatedPoll, PollEnd, Task, TaskName, Turn};
use evenkeel_fleet::{FleetConfig, Fleets, Poll, Worker};
use evenkeel_policy::dispatch::{Decision, Event, MEMORY_BYTES, Observation, Outcome};
use evenkeel_policy::hook::{
    DispatchAnswer, DispatchHook, DispatchMemory, DispatchQuestion, MemoryEpoch, PollerAnswer, PollerHook,
    PollerQuestion,
};
use parking_lot::Mutex;

type Rule = Box<dyn FnMut(&Observation) -> Option<Decision> + Send>;

/// Answers by a rule, and keeps its questions. Its memory grows by a byte with each.
struct ScriptedHook {
    rule: Mutex<Rule>,
    asked: Mutex<Vec<DispatchQuestion>>,
    epoch: Mutex<MemoryEpoch>,
}

impl DispatchHook for ScriptedHook {
    fn decide(
        &self,
        _: Instant,
        ask: &mut dyn FnMut(MemoryEpoch) -> DispatchQuestion,
    ) -> Option<DispatchAnswer> {
        let question = ask(*self.epoch.lock());
        let decision = self.rule.lock()(&question.seen);
        let memory = DispatchMemory { fleet: vec![0; question.memory.fleet.len() + 1], worker: vec![1] };
        self.asked.lock().push(question);
        Some(DispatchAnswer { decision: decision?, memory })
    }
}

struct NoPollerHook;

impl PollerHook for NoPollerHook {
    fn decide(&self, _: Instant, _: &mut dyn FnMut(MemoryEpoch) -> PollerQuestion) -> Option<PollerAnswer> {
        None
    }
}

struct Fixture {
    fleets: Fleets,
    hook: Arc<ScriptedHook>,
    now: Instant,
}

impl Fixture {
    fn new(rule: impl FnMut(&Observation) -> Option<Decision> + Send + 'static) -> Self {
        Self::with_config(FleetConfig::default(), rule)
    }

    fn with_config(
        config: FleetConfig,
        rule: impl FnMut(&Observation) -> Option<Decision> + Send + 'static,
    ) -> Self {
        let hook = Arc::new(ScriptedHook {
            rule: Mutex::new(Box::new(rule)),
            asked: Mutex::default(),
            epoch: Mutex::default(),
        });
        let fleets = Fleets::new(Arc::new(NoPollerHook), config).with_dispatch_hook(hook.clone());
        Self { fleets, hook, now: Instant::now() }
    }

    fn dispatcher(&self) -> &Dispatcher {
        self.fleets.dispatcher()
    }

    fn open(&self, poll: &Poll) -> GatedPoll {
        self.dispatcher().open_poll(self.now, poll, Caller::Known)
    }

    fn poll(&self, identity: &str) -> GatedPoll {
        self.open(&Poll::activity(worker(identity)))
    }

    fn turn(&self, poll: &mut GatedPoll) -> task::Poll<Turn> {
        poll.poll_turn(self.now, Waker::noop())
    }

    fn is_forwarded(&self, poll: &mut GatedPoll) -> bool {
        self.turn(poll) == task::Poll::Ready(Turn::Forward)
    }

    fn start(&self, mut poll: GatedPoll, task: Task) {
        assert!(self.is_forwarded(&mut poll));
        self.dispatcher().start_task(self.now, poll, &task);
    }

    fn complete(&self, token: &str) {
        let key = self.dispatcher().key_of_token(token.as_bytes());
        self.dispatcher().end_task(self.now, key, Outcome::Completed);
    }

    fn wait(&mut self, seconds: u64) {
        self.now += Duration::from_secs(seconds);
        self.fleets.tick(self.now);
    }

    fn outcomes(&self) -> Vec<Outcome> {
        let outcome_in = |question: &DispatchQuestion| match question.seen.event {
            Event::Ended(task) => Some(task.outcome),
            _ => None,
        };
        self.hook.asked.lock().iter().filter_map(outcome_in).collect()
    }
}

fn worker(identity: &str) -> Worker {
    Worker::new("default", "orders", identity).instance_key(identity)
}

fn task(id: &str) -> Task<'_> {
    let name = TaskName { namespace: b"default", workflow_id: b"", activity_id: id.as_bytes() };
    Task { token: id.as_bytes(), name, ..Task::default() }
}

fn one_at_a_time(_: &Observation) -> Option<Decision> {
    Some(Decision::pass().with_fleet_limit(1))
}

#[test]
fn the_best_ranked_worker_goes_first_and_the_floor_lets_others_through() {
    for (floor, is_busy_forwarded) in [(0, false), (2, true)] {
        let fixture = Fixture::new(move |seen| {
            Some(Decision::ranked(seen.worker.in_flight as f32, 1.0).with_floor(floor))
        });
        fixture.start(fixture.poll("busy"), task("a"));
        assert_eq!(
            [fixture.poll("idle"), fixture.poll("busy")].each_mut().map(|poll| fixture.is_forwarded(poll)),
            [true, is_busy_forwarded]
        );
    }
}

#[test]
fn a_limit_of_zero_or_a_rank_that_is_no_number_cannot_stop_an_idle_fleet() {
    for decision in [
        Decision::pass().with_limit(0),
        Decision::pass().with_fleet_limit(0),
        Decision::ranked(f32::NAN, f32::INFINITY).with_limit(1),
        Decision::ranked(f32::NEG_INFINITY, f32::NAN).with_limit(1),
    ] {
        let fixture = Fixture::new(move |_| Some(decision));
        let first = fixture.poll("w");
        let mut second = fixture.poll("w");
        fixture.start(first, task("a"));
        assert!(!fixture.is_forwarded(&mut second), "{decision:?}");
        fixture.complete("a");
        assert!(fixture.is_forwarded(&mut second), "{decision:?}");
    }
}

#[test]
fn a_policy_that_stops_answering_holds_nothing() {
    let fixture = Fixture::new(one_at_a_time);
    let mut polls = ["a", "b", "c"].map(|identity| fixture.poll(identity));
    assert_eq!(polls.each_mut().map(|poll| fixture.is_forwarded(poll)), [true, false, false]);

    *fixture.hook.rule.lock() = Box::new(|_| None);
    fixture.dispatcher().reconsider(fixture.now);
    assert_eq!(polls.each_mut().map(|poll| fixture.is_forwarded(poll)), [true; 3]);
}

#[test]
fn memory_past_its_bound_is_not_kept() {
    let fixture = Fixture::new(one_at_a_time);
    for _ in 0..2 * MEMORY_BYTES {
        drop(fixture.poll("w"));
    }
    assert_eq!(fixture.hook.asked.lock().last().unwrap().memory.fleet.len(), MEMORY_BYTES);
}

#[test]
fn a_task_ends_at_its_timeout_at_a_missed_heartbeat_or_at_its_next_attempt() {
    let mut fixture = Fixture::new(|_| Some(Decision::pass()));
    let _stays = fixture.poll("w");
    let seconds = |seconds| Some(Duration::from_secs(seconds));
    fixture.start(fixture.poll("w"), Task { timeout: seconds(5), ..task("short") });
    fixture.start(fixture.poll("w"), Task { heartbeat_timeout: seconds(5), ..task("beating") });
    fixture.start(fixture.poll("w"), task("retried"));

    fixture.wait(4);
    fixture.dispatcher().handle_task_heartbeat(fixture.now, fixture.dispatcher().key_of_token(b"beating"));
    assert_eq!(fixture.outcomes(), []);
    fixture.wait(4);
    assert_eq!(fixture.outcomes(), [Outcome::TimedOut]);
    fixture.wait(4);
    assert_eq!(fixture.outcomes(), [Outcome::TimedOut; 2]);

    fixture.start(fixture.poll("w"), Task { token: b"second attempt", ..task("retried") });
    fixture.complete("retried");
    assert_eq!(fixture.outcomes(), [Outcome::TimedOut; 3], "the first attempt's late result ends nothing");
}

#[test]
fn the_tasks_of_a_worker_that_has_gone_free_their_room() {
    for has_said_so in [true, false] {
        let mut fixture = Fixture::new(one_at_a_time);
        fixture.start(fixture.poll("leaving"), task("a"));
        let mut held = fixture.poll("leaving");
        let mut other = fixture.poll("other");

        if has_said_so {
            fixture.fleets.handle_shutdown(fixture.now, &worker("leaving"));
            assert_eq!(fixture.turn(&mut held), task::Poll::Ready(Turn::Empty));
        } else {
            held.end(fixture.now, PollEnd::Cancelled);
            fixture.wait(9);
            assert!(!fixture.is_forwarded(&mut other), "it may only be reconnecting");
            fixture.wait(1);
        }
        assert!(fixture.is_forwarded(&mut other));
    }
}

#[test]
fn polls_pass_while_the_table_of_tasks_is_full() {
    let mut config = FleetConfig::default();
    config.max_tasks = 2;
    let fixture = Fixture::with_config(config, |_| Some(Decision::pass().with_limit(1)));
    fixture.start(fixture.poll("a"), task("1"));
    assert!(!fixture.is_forwarded(&mut fixture.poll("a")));

    fixture.start(fixture.poll("b"), task("2"));
    fixture.start(fixture.poll("a"), task("3"));
    fixture.complete("3");
    assert_eq!(fixture.outcomes(), [], "the third was not followed");

    fixture.complete("2");
    assert!(!fixture.is_forwarded(&mut fixture.poll("a")));
}

#[test]
fn a_stranger_that_upstream_refuses_takes_no_more_turns() {
    let fixture = Fixture::new(one_at_a_time);
    let stranger =
        || fixture.dispatcher().open_poll(fixture.now, &Poll::activity(worker("x")), Caller::Unknown);
    stranger().end(fixture.now, PollEnd::Refused);
    assert_eq!([stranger(), fixture.poll("w")].each_mut().map(|poll| fixture.is_forwarded(poll)), [true; 2]);
}

#[test]
fn strangers_past_their_bound_pass_and_take_no_room_from_known_workers() {
    let mut config = FleetConfig::default();
    config.max_workers = 5000;
    let fixture = Fixture::with_config(config, one_at_a_time);
    let mut strangers = Vec::from_iter((0..6000).map(|number| {
        fixture.dispatcher().open_poll(
            fixture.now,
            &Poll::activity(worker(&number.to_string())),
            Caller::Unknown,
        )
    }));
    assert!(fixture.is_forwarded(strangers.last_mut().unwrap()));
    assert!(!fixture.is_forwarded(&mut fixture.poll("known")), "it has a seat, and so waits for its turn");
}

#[test]
fn a_drain_holds_every_kind_of_poll_with_no_policy_and_is_done_when_nothing_is_left() {
    let mut fixture = Fixture::new(|_| None);
    let is_done = |fixture: &Fixture| fixture.dispatcher().drains(fixture.now)[0].done;
    let mut upstream = fixture.poll("w");
    let mut workflow = fixture.open(&Poll::workflow(worker("w")));
    assert!(fixture.is_forwarded(&mut upstream) && fixture.is_forwarded(&mut workflow));

    fixture.dispatcher().set_drained(fixture.now, "w", true);
    let kinds = [Poll::activity, Poll::workflow, Poll::nexus, |worker| Poll::sticky(worker, "sticky")];
    let mut held = kinds.map(|kind| fixture.open(&kind(worker("w"))));
    assert!(!fixture.dispatcher().allows_eager_tasks(&worker("w"), None));

    fixture.start(upstream, task("a"));
    workflow.end(fixture.now, PollEnd::Unread);
    assert!(!is_done(&fixture));
    fixture.complete("a");
    assert!(!is_done(&fixture), "a workflow task may still run");
    fixture.wait(2);
    assert!(is_done(&fixture));
    assert_eq!(held.each_mut().map(|poll| fixture.is_forwarded(poll)), [false; 4]);

    fixture.dispatcher().set_drained(fixture.now, "w", false);
    assert_eq!(held.each_mut().map(|poll| fixture.is_forwarded(poll)), [true; 4]);
}

#[test]
fn under_any_ranks_a_fleet_keeps_its_limit_and_never_stalls() {
    const LIMIT: usize = 3;
    for seed in 0..50 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut whims = rng.fork();
        let mut fixture = Fixture::new(move |_| {
            let decision = Decision::ranked(whims.f32() * 10.0, whims.f32()).with_floor(whims.u32(..9));
            Some(decision.with_limit(whims.bool().then(|| whims.u32(..3))).with_fleet_limit(LIMIT as u32))
        });
        let mut held: Vec<GatedPoll> = Vec::new();
        let mut upstream: Vec<GatedPoll> = Vec::new();
        let mut running: Vec<String> = Vec::new();

        for step in 0..300 {
            match rng.u8(..6) {
                0 | 1 => held.push(fixture.poll(&rng.u8(..4).to_string())),
                2 if !upstream.is_empty() => {
                    running.push(step.to_string());
                    fixture.start(upstream.swap_remove(rng.usize(..upstream.len())), task(&step.to_string()));
                }
                3 if !running.is_empty() => {
                    fixture.complete(&running.swap_remove(rng.usize(..running.len())))
                }
                4 if !upstream.is_empty() => upstream.remove(0).end(fixture.now, PollEnd::Empty),
                5 if !held.is_empty() => held.remove(0).end(fixture.now, PollEnd::Cancelled),
                _ => {}
            }
            upstream.extend(held.extract_if(.., |poll| fixture.is_forwarded(poll)));
            if upstream.is_empty() && running.is_empty() && !held.is_empty() {
                // An idle fleet may wait until its next tick for a worker that has room.
                fixture.wait(1);
                upstream.extend(held.extract_if(.., |poll| fixture.is_forwarded(poll)));
            }

            let busy = upstream.len() + running.len();
            assert!(busy <= LIMIT && (busy > 0 || held.is_empty()), "seed {seed}, step {step}");
        }
    }
}

#[test]
fn the_policy_hears_of_a_worker_that_left_and_only_its_memory_counts() {
    let mut fixture = Fixture::new(|seen| {
        let fleet_limit = (seen.event == Event::Left).then_some(0);
        Some(Decision::pass().with_fleet_limit(fleet_limit))
    });
    let _staying = fixture.poll("stays");
    drop(fixture.poll("leaves"));
    fixture.wait(600);

    let left = fixture.hook.asked.lock().pop().unwrap();
    assert_eq!((left.seen.event, &left.seen.names().identity[..]), (Event::Left, "leaves"));
    assert_eq!(left.seen.fleet.size, 1);

    assert!(fixture.is_forwarded(&mut fixture.poll("stays")));
    let next = fixture.hook.asked.lock().pop().unwrap();
    assert_eq!((next.seen.fleet.limit, next.memory.fleet.len()), (None, left.memory.fleet.len() + 1));
}

#[test]
fn workers_that_leave_together_bring_their_memory_only_to_the_version_that_wrote_it() {
    for (epoch, memory) in [(0, vec![1]), (1, vec![])] {
        let mut fixture = Fixture::new(|_| Some(Decision::pass()));
        let _staying = fixture.poll("stays");
        drop(fixture.poll("first"));
        drop(fixture.poll("second"));
        *fixture.hook.epoch.lock() = MemoryEpoch(epoch);
        fixture.wait(600);

        let asked = fixture.hook.asked.lock();
        let left = asked.iter().filter(|asked| asked.seen.event == Event::Left);
        assert_eq!(Vec::from_iter(left.map(|asked| &asked.memory.worker)), [&memory, &memory]);
    }
}

#[test]
fn the_policy_does_not_hear_of_the_last_worker_to_leave() {
    let mut fixture = Fixture::new(|_| Some(Decision::pass()));
    drop(fixture.poll("alone"));
    fixture.wait(600);
    assert_eq!(Vec::from_iter(fixture.hook.asked.lock().iter().map(|asked| asked.seen.event)), [Event::Poll]);
}

#[test]
fn the_policy_can_ask_for_the_age_of_a_worker_and_the_time_of_day() {
    let mut fixture = Fixture::new(|_| Some(Decision::pass()));
    let _open = fixture.poll("old");
    fixture.wait(7);
    fixture.dispatcher().set_time_of_day(Duration::from_millis(9500));

    for (identity, age) in [("old", 7), ("new", 0)] {
        drop(fixture.poll(identity));
        let seen = fixture.hook.asked.lock().pop().unwrap().seen;
        assert_eq!((seen.worker_age().as_secs(), seen.time()), (age, Duration::from_secs(9)));
    }
}

#[test]
fn an_idle_fleet_waits_a_moment_for_a_worker_with_room_before_it_passes_a_limit() {
    let mut fixture = Fixture::new(|seen| {
        Some(Decision::pass().with_limit((seen.names().identity == "reserve").then_some(0)))
    });
    let first = fixture.poll("one slot");
    let mut reserve = fixture.poll("reserve");
    fixture.start(first, task("first"));
    fixture.complete("first");
    assert!(!fixture.is_forwarded(&mut reserve));

    fixture.start(fixture.poll("one slot"), task("second"));
    fixture.complete("second");
    assert!(!fixture.is_forwarded(&mut reserve));

    fixture.wait(1);
    assert!(fixture.is_forwarded(&mut reserve));
}

#[test]
fn the_policy_is_told_as_a_drain_begins_and_ends() {
    let fixture = Fixture::new(|_| Some(Decision::pass()));
    let _open = fixture.poll("worker");
    for is_drained in [true, false] {
        fixture.dispatcher().set_drained(fixture.now, "worker", is_drained);
        let seen = fixture.hook.asked.lock().pop().unwrap().seen;
        assert_eq!((seen.event, seen.is_drained()), (Event::Tick, is_drained));
    }
}

#[test]
fn a_longer_timeout_than_a_year_counts_as_a_year() {
    const YEAR: u64 = 365 * 86_400;
    let mut fixture = Fixture::new(|_| Some(Decision::pass()));
    let _keeps_the_worker = fixture.poll("worker");
    fixture.start(fixture.poll("worker"), Task { timeout: Some(Duration::MAX), ..task("endless") });
    fixture.wait(YEAR - 1);
    assert_eq!(fixture.outcomes(), []);
    fixture.wait(2);
    assert_eq!(fixture.outcomes(), [Outcome::TimedOut]);
}
