//! What the host does about a component that misbehaves, or that answers without a fault but badly.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use evenkeel::engine::{Engine, Upload};
use evenkeel::fleet::{FleetConfig, Fleets, Poll, Worker};
use evenkeel::metrics::Report;
use evenkeel::policy::Pattern;
use evenkeel::policy::throttle::StreamId;
use evenkeel::replication::logic::Stream;
use evenkeel::replication::{Batch, Config, Priority, Task};
use evenkeel_test_guests::{Guest, TRIGGER, misdeed};

fn engine_with(guest: Guest) -> Engine {
    let engine = Engine::in_memory().unwrap();
    engine.upload(Upload::new(guest.build())).unwrap();
    engine
}

fn fleets_under(guest: Guest) -> Fleets {
    Fleets::new(engine_with(guest).poller_hook(), FleetConfig::default())
}

fn offer(fleets: &Fleets, target: u32, proposed: i32) -> Option<i32> {
    let poll = Poll::activity(Worker::new("default", "queue", "worker")).target(target);
    fleets.open_poll(Instant::now(), &poll).answer(Instant::now(), proposed, None)
}

#[test]
fn a_fault_leaves_the_suggestion_unchanged() {
    let fleets = fleets_under(Guest::poller("bad").replacing(0).when_triggered(misdeed::PANIC));
    assert_eq!([offer(&fleets, 50, 1), offer(&fleets, 50, TRIGGER.into())], [None, Some(TRIGGER.into())]);
}

#[test]
fn nonsense_deltas_and_weights_are_clamped() {
    for (delta, weight, expected) in
        [(i32::MAX, "inf", (16, 1000.0)), (i32::MIN, "-5", (-16, 0.0)), (1, "nan", (1, 1.0))]
    {
        let fleets = fleets_under(Guest::poller("wild").replacing(delta).weighing(weight));
        assert_eq!((offer(&fleets, 100, 0).unwrap(), fleets.snapshot()[0].pools[0].weight), expected);
    }
}

#[test]
fn a_policy_cannot_steer_a_fleet_into_the_ground() {
    // One policy always sends -1 where the server is content. The other always withholds where it wants more.
    for (delta, proposed, least) in [(-1, 0, 40), (0, 1, 200)] {
        let fleets = fleets_under(Guest::poller("harmful").replacing(delta));
        let mut target = 60_u32;
        for _ in 0..300 {
            target = target.saturating_add_signed(offer(&fleets, target, proposed).unwrap_or(0));
        }
        assert!(target >= least, "{target}");
        assert!(fleets.metric("evenkeel_poller_guard_overrides_total", &["queue"]) > Some(100.0));
    }
}

/// A stream with pending tasks of these namespaces.
fn stream(now: Instant, config: Config, namespaces: &[&str]) -> Stream {
    let mut stream = Stream::new(now, StreamId::default(), Arc::new(config));
    let tasks =
        namespaces.iter().zip(1..).map(|(namespace, id)| Task::new(id, *namespace, "workflow", "run"));
    for batch in [Batch::new(Some(Priority::High), tasks, 100), Batch::new(Some(Priority::Low), [], 100)] {
        stream.handle_batch(now, SystemTime::now(), batch).unwrap();
    }
    stream
}

/// Puts one question to the throttle policy, and returns the namespaces that the next ack lists.
fn tick(engine: &Engine, stream: &mut Stream, now: Instant) -> Vec<String> {
    if let Some(answer) = engine.throttle_hook().decide(now, &mut |epoch| stream.question(now, epoch)) {
        stream.handle_answer(now, answer);
    }
    let ack = stream.ack(now).unwrap();
    assert_eq!(ack.overall.id, 1, "no task is acked early");
    ack.throttled
}

#[test]
fn a_nonsense_list_is_cleaned_and_a_protected_namespace_stays_off_it() {
    let engine = engine_with(Guest::throttle("greedy").listing_everybody());
    let mut config = Config::default();
    config.max_lanes = 2;
    config.protected = vec![Pattern::new("b")];

    let now = Instant::now();
    assert_eq!(tick(&engine, &mut stream(now, config, &["a", "b", "c", "d"]), now), ["a", "c"]);
}

#[test]
fn after_a_fault_the_last_good_list_stands_for_a_bounded_time() {
    let engine = engine_with(Guest::throttle("good").listing_everybody());
    let mut config = Config::default();
    config.max_lanes = TRIGGER.into();

    let now = Instant::now();
    let mut stream = stream(now, config, &["a"]);
    assert_eq!(tick(&engine, &mut stream, now), ["a"]);
    engine.upload(Upload::new(Guest::throttle("bad").when_triggered(misdeed::FLOOD).build())).unwrap();
    assert_eq!(tick(&engine, &mut stream, now + Duration::from_secs(29)), ["a"]);
    assert_eq!(tick(&engine, &mut stream, now + Duration::from_secs(30)), [""; 0]);
}
