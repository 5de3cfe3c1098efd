//! Whether swaps or faults leak. It fails if anything grows by more than 5 % over 10,000 of either.

use std::time::{Duration, Instant};

use evenkeel_benches::{Footprint, Heap, Traffic, fleet_hook, is_benchmarking};
use evenkeel_engine::{DirectoryStore, Engine, Options, Upload};
use evenkeel_policy::hook::{PollerHook, PollerQuestion};
use evenkeel_test_guests::{Guest, TRIGGER, misdeed};

#[global_allocator]
static HEAP: Heap = Heap::new(std::alloc::System, usize::MAX);

/// This many cycles fill the history and the other bounded lists.
const WARM_UP: usize = 500;
const CYCLES: usize = 10_000;
/// Faults are this far apart on the hook's clock, so that the version is not withdrawn.
const BETWEEN_FAULTS: Duration = Duration::from_secs(30);

fn main() {
    if !is_benchmarking() {
        return;
    }

    let directory = tempfile::tempdir().unwrap();
    let mut options = Options::default();
    options.cache = Some(directory.path().join("compiled"));
    let store = DirectoryStore::open(directory.path().join("policies")).unwrap();
    let engine = Engine::open(store, options).unwrap();
    let hook = fleet_hook(&engine, "orders");
    let mut now = Instant::now();
    let question = Traffic::steered_with("{}").decisions.remove(0).question;

    let mut grown = repeat("swaps among distinct components", |cycle| {
        let weight = (cycle + 1) as f32 / 16.0;
        let guest = Guest::poller(&format!("{cycle:05}")).weighing(&weight.to_string());
        engine.upload(Upload::new(guest.build())).unwrap();
        assert_eq!(hook.decide(now, &mut |_| question.clone()).unwrap().weight, weight);
    });

    let kinds =
        [misdeed::PANIC, misdeed::LOOP, misdeed::RECURSE, misdeed::HOARD, misdeed::SHOUT, misdeed::GIBBERISH];
    // The pool's target picks the kind of fault.
    let picked = (1..)
        .zip(kinds)
        .map(|(kind, wat)| format!("(if (i32.eq (local.get 1) (i32.const {kind})) (then {wat}))"));
    let faulty = Guest::poller("faulty").when_triggered(&picked.collect::<String>());
    engine.upload(Upload::new(faulty.build())).unwrap();
    grown.extend(repeat("faults of six kinds, each with a rebuild", |cycle| {
        fault_and_recover(&*hook, &mut now, question.clone(), 1 + (cycle % kinds.len()) as u32);
    }));

    assert_eq!(engine.status().poller.faults, (WARM_UP + CYCLES) as u64);
    assert!(grown.is_empty(), "these grew: {grown:?}");
}

fn fault_and_recover(hook: &dyn PollerHook, now: &mut Instant, mut question: PollerQuestion, kind: u32) {
    question.seen.proposed = TRIGGER.into();
    question.seen.pool.reported_target = kind;
    assert!(hook.decide(*now, &mut |_| question.clone()).is_none());

    *now += BETWEEN_FAULTS;
    question.seen.proposed = 0;
    assert!(hook.decide(*now, &mut |_| question.clone()).is_some());
}

/// Warms up, runs the cycles, and returns the names of the figures that grew over them.
fn repeat(what: &str, mut cycle: impl FnMut(usize)) -> Vec<&'static str> {
    (0..WARM_UP).for_each(&mut cycle);
    let before = Footprint::now(&HEAP);
    let began = Instant::now();
    (WARM_UP..WARM_UP + CYCLES).for_each(cycle);
    println!("{CYCLES} {what}, at {:.1?} each:", began.elapsed() / CYCLES as u32);
    Footprint::now(&HEAP).grown_since(before)
}
