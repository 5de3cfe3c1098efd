//! Poller decisions under criterion, to compare a change with a saved baseline or to profile it.

use std::time::Instant;

use criterion::{Criterion, Throughput};
use evenkeel_benches::{BarePoller, Traffic, fleet_hook};
use evenkeel_engine::Engine;

fn main() -> wasmtime::Result<()> {
    let engine = Engine::in_memory()?;
    let mut bare = BarePoller::start()?;
    let traffic = Traffic::steered_with("{}");
    let hook = fleet_hook(&engine, "orders");
    let mut now = Instant::now();

    let mut criterion = Criterion::default().configure_from_args();
    let mut group = criterion.benchmark_group("fair-share");
    group.throughput(Throughput::Elements(Traffic::POLLS as u64));
    group.bench_function("bare wasmtime", |bencher| bencher.iter(|| bare.ask(&traffic)));
    group.bench_function("engine", |bencher| bencher.iter(|| traffic.ask(&*hook, &mut now)));
    group.bench_function("whole poll", |bencher| bencher.iter(|| traffic.serve(engine.poller_hook())));
    group.finish();
    Ok(())
}
