//! `fair-share` in the feedback loop, beside `pass-through` on the same seeds.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_fair_share::FairShare;
use evenkeel_pass_through::PassThrough;
use evenkeel_policy::hook::Native;
use evenkeel_sim::{FleetOutcome, FleetScenario, Gate, PollerBehavior, WorkerModel};

const SEEDS: Range<u64> = 0..20;
const WITHHOLD_ONLY: &str = r#"{"withhold_only": true}"#;

fn scenario(initial: &[u32], rate: f64, round_trip_ms: u64, seconds: u64) -> FleetScenario {
    FleetScenario {
        workers: initial
            .iter()
            .map(|&initial| WorkerModel::new(PollerBehavior::starting_at(initial)))
            .collect(),
        rate,
        steady: false,
        preload: 0,
        round_trip: Duration::from_millis(round_trip_ms),
        duration: Duration::from_secs(seconds),
    }
}

/// The outcomes under `pass-through` and under `fair-share`.
fn compare(scenario: &FleetScenario, settings: &str, seed: u64) -> (FleetOutcome, FleetOutcome) {
    let fair_share = Native::<FairShare>::poller(settings).unwrap();
    (scenario.run(Arc::new(Native(PassThrough)), seed), scenario.run(Arc::new(fair_share), seed))
}

/// The largest of the final targets over the smallest.
fn spread(outcome: &FleetOutcome) -> f64 {
    let targets = outcome.final_targets(5).into_iter();
    targets.clone().fold(0.0, f64::max) / targets.fold(f64::MAX, f64::min)
}

fn total(outcome: &FleetOutcome) -> f64 {
    outcome.final_targets(5).iter().sum()
}

#[test]
fn a_seed_decides_the_outcome() {
    let scenario = scenario(&[9, 1, 1], 100.0, 50, 5);
    assert_eq!(compare(&scenario, "{}", 1), compare(&scenario, "{}", 1));
    assert_ne!(compare(&scenario, "{}", 1), compare(&scenario, "{}", 2));
}

#[test]
fn a_skewed_fleet_with_few_suggestions_is_levelled() {
    for seed in SEEDS {
        let (stock, fair) =
            compare(&FleetScenario { steady: true, ..scenario(&[37, 6, 7], 80.0, 5, 20) }, "{}", seed);
        assert!(spread(&stock) > 3.0 && spread(&fair) <= 1.25, "seed {seed}: {:?}", fair.final_targets(5));
        assert!((total(&fair) / total(&stock) - 1.0).abs() <= 0.1, "seed {seed}: {}", total(&fair));
        assert_eq!(fair.guard_overrides, 0, "seed {seed}");
    }
}

#[test]
fn a_steady_load_does_not_lock_a_small_worker_out_of_its_gate() {
    for rate in (60..=140).step_by(5) {
        for largest in 18..24 {
            let scenario = FleetScenario { steady: true, ..scenario(&[largest, 5, 5], rate.into(), 50, 17) };
            let (_, fair) = compare(&scenario, "{}", rate as u64);
            assert!(spread(&fair) <= 1.25, "{rate}/s from {largest}: {:?}", fair.targets);
        }
    }
}

#[test]
fn withholding_alone_levels_a_cold_start_where_pollers_are_the_bottleneck() {
    let scenario = FleetScenario { preload: 100, ..scenario(&[1, 1, 1], 150.0, 100, 20) };
    let (mut stock_spread, mut fair_spread) = (0.0, 0.0);
    for seed in SEEDS {
        let (stock, fair) = compare(&scenario, WITHHOLD_ONLY, seed);
        println!(
            "seed {seed}: {:?} became {:?}, {:?}",
            stock.final_targets(5),
            fair.final_targets(5),
            fair.counts
        );
        assert!(fair.counts.withheld > 0 && fair.counts.replaced == 0, "seed {seed}");
        assert!(fair.counts.tasks * 100 >= stock.counts.tasks * 99, "seed {seed}");
        stock_spread += spread(&stock) / SEEDS.end as f64;
        fair_spread += spread(&fair) / SEEDS.end as f64;
    }
    println!("mean max/min: {stock_spread:.2} under pass-through, {fair_spread:.2} withholding");
    assert!(fair_spread + 0.2 < stock_spread);
}

#[test]
fn a_late_joiner_catches_up_on_busy_and_on_quiet_queues() {
    for (rate, round_trip_ms, gate) in
        [(400.0, 100, Gate::Core), (400.0, 100, Gate::GoJava), (90.0, 5, Gate::Core)]
    {
        let mut scenario = scenario(&[20, 20, 20, 1], rate, round_trip_ms, 40);
        scenario.workers[3].joins_at = Duration::from_secs(10);
        scenario.workers.iter_mut().for_each(|worker| worker.gate = gate);
        for seed in SEEDS {
            let (stock, fair) = compare(&scenario, "{}", seed);
            let context = format!(
                "{rate}/s, {gate:?}, seed {seed}: {:?}, {:?}",
                stock.final_targets(5),
                fair.final_targets(5)
            );
            assert!(spread(&stock) > 3.0 && spread(&fair) <= 1.25, "{context}");
            assert!((total(&fair) / total(&stock) - 1.0).abs() <= 0.15, "{context}");
        }
    }
}

#[test]
fn a_capped_worker_does_not_hold_the_others_back() {
    let mut scenario = FleetScenario { preload: 60, ..scenario(&[1, 1, 1], 30.0, 500, 15) };
    scenario.workers[2].behavior = PollerBehavior::Autoscaling { minimum: 1, initial: 1, maximum: 2 };
    for settings in ["{}", WITHHOLD_ONLY] {
        for seed in SEEDS {
            let (stock, fair) = compare(&scenario, settings, seed);
            let context = format!("{settings}, seed {seed}: {:?}", fair.targets);
            assert!(fair.targets.iter().any(|targets| targets[0] > 15 && targets[1] > 15), "{context}");
            assert!(fair.counts.tasks * 100 >= stock.counts.tasks * 95, "{context}");
        }
    }
}
