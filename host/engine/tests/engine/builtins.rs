//! Each committed component answers as its native build does.

use evenkeel_engine::{Builtin, trial};
use evenkeel_fair_share::FairShare;
use evenkeel_least_loaded::LeastLoaded;
use evenkeel_noisy_neighbor::NoisyNeighbor;
use evenkeel_pass_through::PassThrough;
use evenkeel_policy::hook::{DispatchHook, Native, PollerHook, ThrottleHook, ThrottleMemory};
use evenkeel_policy::{poller, throttle};
use fastrand::Rng;

use super::*;

const SEEDS: u64 = 20;
const CALLS: u32 = 100;

fn engine_with(builtin: Builtin, settings: &str) -> Engine {
    let engine = Engine::in_memory().unwrap();
    engine.upload(Upload::new(builtin.component()).settings(settings.parse().ok())).unwrap();
    engine
}

/// Returns how many answers were not a plain forward.
fn compare_poller<P: poller::Policy>(builtin: Builtin, settings: &str) -> usize {
    let engine = engine_with(builtin, settings);
    let native = Native::<P>::poller(settings).unwrap();
    let mut acted = 0;
    for seed in 0..SEEDS {
        let mut rng = Rng::with_seed(seed);
        let mut memory = PollerMemory::default();
        for call in 0..CALLS {
            let question = PollerQuestion { seen: trial::poller_observation(&mut rng, call), memory };
            let ask = |hook: &dyn PollerHook| hook.decide(Instant::now(), &mut |_| question.clone()).unwrap();
            let answer = ask(&native);
            assert_eq!(ask(&*engine.poller_hook()), answer, "seed {seed}, {question:?}");
            acted += usize::from(answer.verdict != poller::Verdict::Forward);
            memory = answer.memory;
        }
    }
    acted
}

/// Returns how many namespaces were listed.
fn compare_throttle<P: throttle::Policy>(builtin: Builtin, settings: &str) -> usize {
    let engine = engine_with(builtin, settings);
    let native = Native::<P>::throttle(settings).unwrap();
    let mut listed = 0;
    for seed in 0..SEEDS {
        let mut rng = Rng::with_seed(seed);
        let mut memory = ThrottleMemory::default();
        for call in 0..CALLS {
            let question = ThrottleQuestion { seen: trial::throttle_observation(&mut rng, call), memory };
            let ask =
                |hook: &dyn ThrottleHook| hook.decide(Instant::now(), &mut |_| question.clone()).unwrap();
            let answer = ask(&native);
            assert_eq!(ask(&*engine.throttle_hook()), answer, "seed {seed}, {question:?}");
            listed += answer.listed.len();
            memory = answer.memory;
        }
    }
    listed
}

/// Returns how many answers were not a plain pass.
fn compare_dispatch<P: dispatch::Policy>(builtin: Builtin, settings: &str) -> usize {
    let engine = engine_with(builtin, settings);
    let native = Native::<P>::dispatch(settings).unwrap();
    let mut acted = 0;
    for seed in 0..SEEDS {
        let mut rng = Rng::with_seed(seed);
        let mut memory = DispatchMemory::default();
        for call in 0..CALLS {
            let question = DispatchQuestion { seen: trial::dispatch_observation(&mut rng, call), memory };
            let ask =
                |hook: &dyn DispatchHook| hook.decide(Instant::now(), &mut |_| question.clone()).unwrap();
            let answer = ask(&native);
            let sandboxed = ask(&*engine.dispatch_hook()).decision;

            // The last bit of a logarithm depends on the platform's mathematics library.
            let dispatch::Decision { rank, rank_step, .. } = answer.decision;
            assert!((sandboxed.rank - rank).abs() <= rank * 1e-4, "seed {seed}, {question:?}");
            assert!((sandboxed.rank_step - rank_step).abs() <= rank_step * 1e-4, "seed {seed}, {question:?}");
            assert_eq!(dispatch::Decision { rank, rank_step, ..sandboxed }, answer.decision, "seed {seed}");
            assert!(answer.memory.fits(), "seed {seed}");

            acted += usize::from(answer.decision != dispatch::Decision::pass());
            memory = answer.memory;
        }
    }
    acted
}

#[test]
fn least_loaded() {
    for settings in ["{}", r#"{"max_per_worker": 2, "max_per_fleet": 3}"#] {
        assert!(compare_dispatch::<LeastLoaded>(Builtin::LeastLoaded, settings) > 0);
    }
}

#[test]
fn fair_share() {
    for settings in
        ["{}", r#"{"withhold_only": true}"#, r#"{"weights": [{"identity": "1@*", "weight": 2.5}]}"#]
    {
        assert!(compare_poller::<FairShare>(Builtin::FairShare, settings) > 0);
    }
}

#[test]
fn noisy_neighbor() {
    for settings in ["{}", r#"{"never": ["*-1"], "first": ["*-5"], "min_wait": "1s"}"#] {
        assert!(compare_throttle::<NoisyNeighbor>(Builtin::NoisyNeighbor, settings) > 0);
    }
}

#[test]
fn pass_through() {
    assert_eq!(compare_poller::<PassThrough>(Builtin::PassThrough, "{}"), 0);
    assert_eq!(compare_throttle::<PassThrough>(Builtin::PassThrough, "{}"), 0);
    assert_eq!(compare_dispatch::<PassThrough>(Builtin::PassThrough, "{}"), 0);
}
