//! The comparison table, less the peers' rows, which `scripts/compare` adds. Name parts to run only those.

mod activities;
mod decisions;
mod dispatch;
mod fleet_size;
mod hooks;
mod lanes;
mod swaps;

use evenkeel_benches::{Row, is_benchmarking};

struct Part {
    name: &'static str,
    compare: fn(),
}

const PARTS: [Part; 10] = [
    Part { name: "bare", compare: decisions::beside_bare_wasmtime },
    Part { name: "hooks", compare: hooks::compare },
    Part { name: "threads", compare: decisions::on_two_threads },
    Part { name: "throttle", compare: decisions::over_more_namespaces },
    Part { name: "native", compare: activities::beside_a_native_policy },
    Part { name: "temporal", compare: activities::beside_temporal },
    Part { name: "fleet", compare: fleet_size::compare },
    Part { name: "dispatch", compare: dispatch::compare },
    Part { name: "swaps", compare: swaps::compare },
    Part { name: "lanes", compare: lanes::compare },
];

fn main() {
    if !is_benchmarking() {
        return;
    }

    let wanted = Vec::from_iter(std::env::args().skip(1).filter(|name| !name.starts_with('-')));
    let names = PARTS.map(|part| part.name);
    assert!(wanted.iter().all(|name| names.contains(&&name[..])), "the parts are {names:?}");

    println!("{}", Row::HEAD);
    for Part { name, compare } in PARTS {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            compare();
        }
    }
}
