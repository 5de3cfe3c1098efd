//! Whether swaps or faults leak. It fails if anything grows by more than 5 % over 10,000 of either.

use std::time::{Duration, Instant};

use evenkeel_benches::{Footprint, Heap, Traffic, fleet_hook, is_benchmarking};
use evenkeel_engine::{DirectoryStore, Engine, Options, Upload};
use evenkeel_policy::hook::{PollerHook, PollerQuestion};
use evenkeel_test_guests::{Guest, TRIGGER, misdeed};

#[global_allocator]
static HEAP: Heap = Heap::new(std::alloc::System, usize::MAX);

/// Enough to fill the history and the other bounded lists.
const WARM_UP: usize = 500;
const CYCLES: usize = 10_000;
/// Rare enough, on the hook's clock, that the version is not withdrawn.
const BETWEEN_FAULTS: Duration = Duration::from_secs(30);

fn main() {
    if !is_benchmarking() {
        return;
    }
    let (directory, mut options) = (tempfile::tempdir().unwrap(), Options::default());
    options.cache = Some(directory.path().join("compiled"));
    let engine =
        Engine::open(DirectoryStore::open(directory.path().join("policies")).unwrap(), options).unwrap();
    let (hook, mut now) = (fleet_hook(&engine, "orders"), Instant::now());
    let question = Traffic::steered_with("{}").decisions.remove(0).0;

    let mut grown = repeat("swaps among distinct components", |cycle| {
        let weight = (cycle + 1) as f32 / 16.0;
        engine
            .upload(Upload::new(Guest::poller(&format!("{cycle:05}")).weighing(&weight.to_string()).build()))
            .unwrap();
        assert_eq!(hook.decide(now, &mut |_| question.clone()).unwrap().weight, weight);
    });

    let kinds =
        [misdeed::PANIC, misdeed::LOOP, misdeed::RECURSE, misdeed::HOARD, misdeed::SHOUT, misdeed::GIBBERISH];
    // The pool's target picks the kind of fault.
    let picked = (1..)
        .zip(kinds)
        .map(|(kind, wat)| format!("(if (i32.eq (local.get 1) (i32.const {kind})) (then {wat}))"));
    engine
        .upload(Upload::new(Guest::poller("faulty").when_triggered(&picked.collect::<String>()).build()))
        .unwrap();
    grown.extend(repeat("faults of six kinds, each with a rebuild", |cycle| {
        fault_and_recover(&*hook, &mut now, question.clone(), 1 + (cycle % kinds.len()) as u32);
    }));
    assert_eq!(engine.status().poller.faults, (WARM_UP + CYCLES) as u64);
    assert!(grown.is_empty(), "these grew: {grown:?}");
}

fn fault_and_recover(hook: &dyn PollerHook, now: &mut Instant, mut question: PollerQuestion, kind: u32) {
    (question.seen.proposed, question.seen.pool.reported_target) = (TRIGGER.into(), kind);
    assert!(hook.decide(*now, &mut |_| question.clone()).is_none());
    (*now, question.seen.proposed) = (*now + BETWEEN_FAULTS, 0);
    assert!(hook.decide(*now, &mut |_| question.clone()).is_some());
}

fn repeat(what: &str, mut cycle: impl FnMut(usize)) -> Vec<&'static str> {
    (0..WARM_UP).for_each(&mut cycle);
    let (before, began) = (Footprint::now(&HEAP), Instant::now());
    (WARM_UP..WARM_UP + CYCLES).for_each(cycle);
    println!("{CYCLES} {what}, at {:.1?} each:", began.elapsed() / CYCLES as u32);
    Footprint::now(&HEAP).grown_since(before)
}
