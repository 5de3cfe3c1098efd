//! One poller decision through the engine, beside bare wasmtime calls with the same fuel metering.

use std::hint::black_box;
use std::time::Instant;

use bindings::evenkeel::policy::{host, types};
use bindings::exports::evenkeel::policy::poller as wit;
use criterion::Criterion;
use evenkeel_benches::{is_benchmarking, side_by_side};
use evenkeel_engine::{Budgets, Builtin, Engine, Hook};
use evenkeel_fair_share::FairShare;
use evenkeel_policy::hook::{Native, PollerHook, PollerMemory, PollerQuestion};
use evenkeel_policy::poller::{Details, Fleet, Names, Observation, Pool, Verdict};
use wasmtime::component::{Component, HasSelf, Linker};
use wasmtime::{Config, Store};

mod bindings {
    wasmtime::component::bindgen!({ path: "../wit", world: "poller-policy" });
}

/// The least that a component call can cost: a one-line rule over four numbers.
const SCALARS_ONLY: &str = r#"(component
  (core module $rule
    (func (export "decide") (param $proposed i32) (param $target i32) (param $size i32) (param $total i32) (result i32)
      (select (i32.const 0) (local.get $proposed)
        (i32.gt_u (i32.mul (local.get $target) (local.get $size)) (local.get $total)))))
  (core instance $rule (instantiate $rule))
  (func (export "decide") (param "proposed" s32) (param "target" u32) (param "size" u32) (param "total" u32) (result s32)
    (canon lift (core func $rule "decide"))))"#;

fn main() -> wasmtime::Result<()> {
    let wasmtime = wasmtime::Engine::new(
        Config::new().consume_fuel(true).cranelift_nan_canonicalization(true).concurrency_support(false),
    )?;
    let (engine, native) =
        (Engine::in_memory()?, Native::<FairShare>::poller("{}").expect("no settings are needed"));
    let (hook, now, question) = (engine.poller_hook(), Instant::now(), question(&native));
    let ask = |hook: &dyn PollerHook| {
        hook.decide(now, &mut |_| black_box(&question).clone()).map(|answer| answer.verdict)
    };
    let (mut bare, mut scalars) = (bare_call(&wasmtime, &question)?, scalars_only_call(&wasmtime)?);
    assert!(
        [ask(&*hook), ask(&native)] == [Some(Verdict::Withhold); 2] && bare() && scalars(),
        "all withhold"
    );

    let mut contenders: [(&str, &mut dyn FnMut()); 4] = [
        ("engine", &mut || _ = black_box(ask(&*hook))),
        ("bare wasmtime call", &mut || _ = black_box(bare())),
        ("scalars-only component", &mut || _ = black_box(scalars())),
        ("native", &mut || _ = black_box(ask(&native))),
    ];
    let mut criterion = Criterion::default().configure_from_args();
    let mut group = criterion.benchmark_group("poller decision");
    for (name, call) in &mut contenders {
        group.bench_function(*name, |bencher| bencher.iter(&mut **call));
    }
    group.finish();

    if !is_benchmarking() {
        return Ok(());
    }
    let names = contenders.each_ref().map(|(name, _)| *name);
    let times = side_by_side(5000, contenders.map(|(_, call)| call));
    for (name, time) in names.into_iter().zip(times) {
        println!(
            "{name:24}{:>6} ns   engine / this = {:.2}",
            time.as_nanos(),
            times[0].div_duration_f64(time)
        );
    }
    Ok(())
}

/// A +1 for a pool above its share, with both memories in use.
fn question(policy: &Native<FairShare>) -> PollerQuestion {
    let mut seen = Observation::new(Names::default(), Details::default());
    seen.pool = Pool { reported_target: 20, ..Pool::default() };
    seen.fleet = Fleet { size: 3, total_weight: 3.0, total_target: 50 };
    seen.proposed = 1;
    let first = PollerQuestion { seen, memory: PollerMemory::default() };
    let answer = policy.decide(Instant::now(), &mut |_| first.clone()).expect("a native policy answers");
    PollerQuestion { memory: answer.memory, ..first }
}

struct NoHost;

impl types::Host for NoHost {}

impl host::Host for NoHost {
    fn current_details(&mut self) -> host::PoolDetails {
        unreachable!("`fair-share` reads details only of a small pool")
    }

    fn current_names(&mut self) -> host::PoolNames {
        unreachable!("`fair-share` reads names only for weights")
    }

    fn log(&mut self, _: String) {}

    fn memory_discarded(&mut self) {}
}

/// The call returns whether the suggestion was withheld.
fn bare_call(
    wasmtime: &wasmtime::Engine,
    question: &PollerQuestion,
) -> wasmtime::Result<impl FnMut() -> bool + use<>> {
    let (mut linker, mut store, fuel) =
        (Linker::new(wasmtime), Store::new(wasmtime, NoHost), Budgets::default_for(Hook::Poller).fuel);
    bindings::PollerPolicy::add_to_linker::<_, HasSelf<_>>(&mut linker, |host| host)?;
    store.set_fuel(fuel)?;
    let policy = bindings::PollerPolicy::instantiate(
        &mut store,
        &Component::new(wasmtime, Builtin::FairShare.component())?,
        &linker,
    )?;
    policy.evenkeel_policy_poller().call_configure(&mut store, "{}")?.map_err(wasmtime::Error::msg)?;

    let Observation { proposed, pool, fleet, .. } = question.seen;
    let (Pool { reported_target, sent_since_report, weight }, Fleet { size, total_weight, total_target }) =
        (pool, fleet);
    let (pool, fleet) = (
        wit::Pool { reported_target, sent_since_report, weight },
        wit::Fleet { size, total_weight, total_target },
    );
    let seen = wit::Observation { proposed, pool, fleet, now_ms: 0 };
    let memory = wit::Memory { fleet: question.memory.fleet.into(), pool: question.memory.pool.into() };
    Ok(move || {
        let answer = store
            .set_fuel(fuel)
            .and_then(|()| policy.evenkeel_policy_poller().call_decide(&mut store, black_box(seen), memory));
        answer.is_ok_and(|answer| matches!(answer.verdict, wit::Verdict::Withhold))
    })
}

fn scalars_only_call(wasmtime: &wasmtime::Engine) -> wasmtime::Result<impl FnMut() -> bool + use<>> {
    let mut store = Store::new(wasmtime, ());
    store.set_fuel(1000)?;
    let instance = Linker::new(wasmtime)
        .instantiate(&mut store, &Component::new(wasmtime, wat::parse_str(SCALARS_ONLY)?)?)?;
    let decide = instance.get_typed_func::<(i32, u32, u32, u32), (i32,)>(&mut store, "decide")?;
    Ok(move || {
        store
            .set_fuel(1000)
            .and_then(|()| decide.call(&mut store, black_box((1, 20, 3, 50))))
            .is_ok_and(|answer| answer == (0,))
    })
}
