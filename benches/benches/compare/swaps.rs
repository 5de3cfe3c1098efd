//! The slowest decisions while another thread uploads one version after another.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use evenkeel_benches::{Goal, Row, Traffic, Unit, fleet_hook, medians};
use evenkeel_engine::{Builtin, Engine, Hook, Upload};
use evenkeel_policy::hook::PollerHook;
use evenkeel_sim::quantile;

const ROUNDS: usize = 7;
const ROUND: Duration = Duration::from_secs(1);

struct DuringSwaps {
    tail_latency: f64,
    swaps_per_second: f64,
}

pub(crate) fn compare() {
    let engine = Engine::in_memory().unwrap();
    let traffic = Traffic::steered_with("{}");
    let hook = fleet_hook(&engine, "orders");
    let mut now = Instant::now();
    let mut uploads = 0_u64;
    let mut new_component = || {
        uploads += 1;
        // A custom section changes the digest, so each one is compiled.
        Upload::new([Builtin::FairShare.component(), &[0, 10, 1, b'n'], &uploads.to_le_bytes()].concat())
    };
    let mut new_settings = || Upload::of_active(Hook::Poller);

    let round = |_| {
        let mut during = |upload: &mut (dyn FnMut() -> Upload + Send)| {
            let is_over = AtomicBool::new(false);
            thread::scope(|scope| {
                let swaps = scope.spawn(|| {
                    let mut count = 0_usize;
                    while !is_over.load(Relaxed) {
                        engine.upload(upload()).unwrap();
                        count += 1;
                    }
                    count
                });
                let slowest = tail_latency(&traffic, &*hook, &mut now);
                is_over.store(true, Relaxed);
                let swaps_per_second = swaps.join().unwrap() as f64 / ROUND.as_secs_f64();
                DuringSwaps { tail_latency: slowest, swaps_per_second }
            })
        };
        let components = during(&mut new_component);
        let settings = during(&mut new_settings);
        let calm = tail_latency(&traffic, &*hook, &mut now);
        [
            components.tail_latency,
            components.swaps_per_second,
            settings.tail_latency,
            settings.swaps_per_second,
            calm,
        ]
    };

    let [components, component_rate, settings, settings_rate, calm] =
        medians(&Vec::from_iter((0..ROUNDS).map(round)));
    for (work, slowest) in [
        (
            format!("p99.9 of a decision during swaps of the component, {component_rate:.0} a second"),
            components,
        ),
        (format!("the same during swaps with no compile, {settings_rate:.0} a second"), settings),
    ] {
        Row {
            work: &work,
            beside: "no swaps",
            figures: [slowest, calm],
            unit: Unit::Seconds,
            goal: Goal::AtMost(2.0),
        }
        .print();
    }
}

/// Returns the 99.9th percentile of decisions made back to back for a round, in seconds.
fn tail_latency(traffic: &Traffic, hook: &dyn PollerHook, now: &mut Instant) -> f64 {
    let began = Instant::now();
    let mut latencies = Vec::new();
    for decision in traffic.decisions.iter().cycle() {
        let start = Instant::now();
        Traffic::ask_one(hook, now, decision);
        latencies.push(start.elapsed());
        if start - began >= ROUND {
            break;
        }
    }
    quantile(&mut latencies, 0.999).unwrap().as_secs_f64()
}
