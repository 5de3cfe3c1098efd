//! What one decision costs, and how that scales with threads and namespaces.

use std::hint::black_box;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use evenkeel_benches::{BarePoller, Goal, Row, Traffic, Unit, fleet_hook, side_by_side};
use evenkeel_engine::Engine;
use evenkeel_fair_share::FairShare;
use evenkeel_policy::hook::{Native, PollerHook, ThrottleQuestion};
use evenkeel_policy::throttle::{Namespace, StreamId};

pub(crate) fn beside_bare_wasmtime() {
    let engine = Engine::in_memory().unwrap();
    let mut bare = BarePoller::start().unwrap();
    let traffic = Traffic::steered_with("{}");
    let hook = fleet_hook(&engine, "orders");
    let native = Native::<FairShare>::poller("{}").unwrap();
    let mut now = Instant::now();

    let [decision, poll, bare, native] = side_by_side(
        Traffic::POLLS,
        [
            &mut || traffic.ask(&*hook, &mut now),
            &mut || traffic.serve(engine.poller_hook()),
            &mut || bare.ask(&traffic),
            &mut || traffic.ask(&native, &mut Instant::now()),
        ],
    );

    for (work, beside, figures, goal) in [
        (
            "a `fair-share` decision in the engine",
            "a bare wasmtime call",
            [decision, bare],
            Goal::AtMost(1.15),
        ),
        ("the same", "the policy as native code", [decision, native], Goal::None),
        ("a whole poll: fleet view, decision and guard", "a bare wasmtime call", [poll, bare], Goal::None),
    ] {
        Row { work, beside, figures, unit: Unit::Seconds, goal }.print();
    }
}

/// What one thread decides on.
struct Fleet {
    hook: Arc<dyn PollerHook>,
    traffic: Traffic,
    now: Instant,
}

pub(crate) fn on_two_threads() {
    /// A thread makes this many passes, so that starting it is a small part of its time.
    const PASSES: usize = 20;
    let engine = Engine::in_memory().unwrap();
    let other_engine = Engine::in_memory().unwrap();
    let on_a_thread_each = |fleets: &[(&Engine, &str)]| {
        let mut fleets = Vec::from_iter(fleets.iter().map(|(engine, queue)| Fleet {
            hook: fleet_hook(engine, queue),
            traffic: Traffic::steered_with("{}"),
            now: Instant::now(),
        }));
        move || {
            thread::scope(|scope| {
                for Fleet { hook, traffic, now } in &mut fleets {
                    scope.spawn(move || {
                        // The two fleets' clocks must not share a cache line.
                        let mut own = *now;
                        (0..PASSES).for_each(|_| traffic.ask(&**hook, &mut own));
                        *now = own;
                    });
                }
            });
        }
    };

    let [two, one, apart] = side_by_side(
        PASSES * Traffic::POLLS,
        [
            &mut on_a_thread_each(&[(&engine, "orders"), (&engine, "refunds")]),
            &mut on_a_thread_each(&[(&engine, "orders")]),
            // This shows what the machine allows: its two cores may be halves of one.
            &mut on_a_thread_each(&[(&engine, "orders"), (&other_engine, "refunds")]),
        ],
    );

    for (work, beside, other, goal) in [
        ("decisions for two fleets on two threads", "one thread", 1.0 / one, Goal::AtLeast(1.8)),
        ("the same", "two engines that share nothing", 2.0 / apart, Goal::None),
    ] {
        Row { work, beside, figures: [2.0 / two, other], unit: Unit::PerSecond, goal }.print();
    }
}

pub(crate) fn over_more_namespaces() {
    const TICKS: usize = 10;
    let engine = Engine::in_memory().unwrap();
    let ticks = |namespaces| {
        let hook = engine.throttle_hook().for_stream(StreamId::default()).unwrap();
        let mut question = one_flood_among(namespaces);
        let first = hook.decide(Instant::now(), &mut |_| question.clone()).unwrap();
        assert_eq!(first.listed, [question.seen.namespaces[0].id.clone()]);
        question.memory = first.memory;
        move || {
            for _ in 0..TICKS {
                drop(black_box(hook.decide(Instant::now(), &mut |_| question.clone()).unwrap()));
            }
        }
    };

    let work = "a throttle decision over 1,000 namespaces";
    let figures = side_by_side(TICKS, [&mut ticks(1000), &mut ticks(100)]);
    Row { work, beside: "over 100", figures, unit: Unit::Seconds, goal: Goal::AtMost(11.0) }.print();
}

fn one_flood_among(namespaces: usize) -> ThrottleQuestion {
    let mut question = ThrottleQuestion::default();
    let mut rng = fastrand::Rng::with_seed(1);
    let namespace = |number| {
        let mut seen = Namespace::new(format!("{number:036}"));
        seen.name = Some(format!("tenant-{number:04}"));
        seen.pending = if number == 0 { 5000 } else { rng.u32(..20) };
        seen.arrivals = seen.pending;
        seen.oldest_pending_age = Duration::from_millis(seen.pending.into());
        seen
    };

    question.seen.namespaces = (0..namespaces).map(namespace).collect();
    question.seen.max_lanes = 100;
    question.seen.interval = Duration::from_secs(1);
    question
}
