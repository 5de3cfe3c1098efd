//! Throughput through the gateway with one capped worker: `fair-share` beside `pass-through`.
//!
//! It runs the real dev server and real Python workers, so start it with `scripts/bench capped_worker`.

use evenkeel_benches::{is_benchmarking, release_binary};
use evenkeel_testbed::{FleetRun, Server, Temporal, succeed};

const ROUNDS: usize = 3;

fn main() {
    if !is_benchmarking() {
        return;
    }
    if std::env::var_os("EVENKEEL_TEMPORAL").is_none() {
        return println!("Not run: this needs real Temporal. Use `scripts/bench capped_worker`.");
    }
    let (binary, temporal) = (release_binary(), Temporal::with_one_partition(&[]));
    let gateway = Server::start(&binary, &["--upstream", &temporal.address]);
    let policies = ["builtin:pass-through", "builtin:fair-share"];
    let mut totals = [(0.0, 0.0); 2];
    for _ in 0..ROUNDS {
        for (policy, (started, per_second)) in policies.iter().zip(&mut totals) {
            succeed(&mut gateway.command(&["policy", "upload", policy]));
            let run = FleetRun::with_a_capped_worker(&gateway.listen);
            *started += run.tasks_started / ROUNDS as f64;
            *per_second += run.tasks_per_second / ROUNDS as f64;
        }
    }
    for (policy, (started, per_second)) in policies.iter().zip(totals) {
        let [whole, last] = [started / totals[0].0, per_second / totals[0].1].map(|ratio| 100.0 * ratio);
        println!(
            "{policy:22} {started:.0} tasks in 15 s ({whole:.0} %), {per_second:.1} tasks/s in the last 5 s ({last:.0} %)"
        );
    }
}
