//! The comparison table, less the peers' rows, which `scripts/compare` adds. Name parts to run only those.

mod activities;
mod decisions;
mod fleet_size;
mod lanes;
mod swaps;

use evenkeel_benches::{Row, is_benchmarking};

const PARTS: [(&str, fn()); 8] = [
    ("bare", decisions::beside_bare_wasmtime),
    ("threads", decisions::on_two_threads),
    ("throttle", decisions::over_more_namespaces),
    ("native", activities::beside_a_native_policy),
    ("temporal", activities::beside_temporal),
    ("fleet", fleet_size::compare),
    ("swaps", swaps::compare),
    ("lanes", lanes::compare),
];

fn main() {
    if !is_benchmarking() {
        return;
    }
    let (wanted, names) = (
        Vec::from_iter(std::env::args().skip(1).filter(|name| !name.starts_with('-'))),
        PARTS.map(|(name, _)| name),
    );
    assert!(wanted.iter().all(|name| names.contains(&&name[..])), "the parts are {names:?}");
    println!("{}", Row::HEAD);
    for (name, compare) in PARTS {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            compare();
        }
    }
}
