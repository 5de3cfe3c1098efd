//! Throughput through the gateway with one capped worker: `fair-share` beside `pass-through`.
//!
//! It runs the real dev server and real Python workers, so start it with `scripts/bench capped_worker`.

use evenkeel_benches::{is_benchmarking, release_binary};
use evenkeel_testbed::{FleetRun, Server, Temporal, succeed};

const ROUNDS: usize = 3;

/// One policy's results, as means over the rounds.
#[derive(Clone, Copy, Default)]
struct Means {
    started: f64,
    per_second: f64,
}

fn main() {
    if !is_benchmarking() {
        return;
    }
    if std::env::var_os("EVENKEEL_TEMPORAL").is_none() {
        return println!("Not run: this needs real Temporal. Use `scripts/bench capped_worker`.");
    }

    let binary = release_binary();
    let temporal = Temporal::with_one_partition(&[]);
    let gateway = Server::start(&binary, &["--upstream", &temporal.address]);

    let policies = ["builtin:pass-through", "builtin:fair-share"];
    let mut means = [Means::default(); 2];
    for _ in 0..ROUNDS {
        for (policy, means) in policies.iter().zip(&mut means) {
            succeed(&mut gateway.command(&["policy", "upload", policy]));
            let run = FleetRun::with_a_capped_worker(&gateway.listen);
            means.started += run.tasks_started / ROUNDS as f64;
            means.per_second += run.tasks_per_second / ROUNDS as f64;
        }
    }

    let stock = means[0];
    for (policy, Means { started, per_second }) in policies.iter().zip(means) {
        let whole = 100.0 * (started / stock.started);
        let last = 100.0 * (per_second / stock.per_second);
        println!(
            "{policy:22} {started:.0} tasks in 15 s ({whole:.0} %), {per_second:.1} tasks/s in the last 5 s ({last:.0} %)"
        );
    }
}
