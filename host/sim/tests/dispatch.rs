//! `least-loaded` on the shipped dispatch scenarios.

use std::sync::Arc;

use evenkeel_least_loaded::LeastLoaded;
use evenkeel_pass_through::PassThrough;
use evenkeel_policy::dispatch;
use evenkeel_policy::hook::Native;
use evenkeel_sim::{Contender, Figure, Options, Policy, Row, SHIPPED, Scenario, Subject};

fn dispatch_scenarios() -> impl Iterator<Item = (&'static str, Scenario)> {
    let scenarios = SHIPPED.iter().map(|(name, text)| (*name, text.parse::<Scenario>().unwrap()));
    scenarios.filter(|(_, scenario)| scenario.subject() == Subject::Dispatch)
}

/// Returns the policy's row, with the settings that the scenario has for it.
fn run<P: dispatch::Policy>(scenario: &Scenario, seeds: u64) -> Row {
    let settings: toml::Table = scenario.settings_for(P::NAME).unwrap_or_default().parse().unwrap();
    let native = Native::<P>::dispatch(&serde_json::to_string(&settings).unwrap()).unwrap();
    let policy = Policy::Dispatch(Arc::new(native));

    let contender = Contender { name: P::NAME.into(), start: Box::new(move || Ok(policy.clone())) };
    let options = Options { seeds: 1..1 + seeds, guard: true, progress: &|_| () };
    scenario.compare(&[contender], &options).unwrap().rows.pop().unwrap()
}

#[test]
fn least_loaded_meets_the_expectations_of_every_scenario() {
    let failures = dispatch_scenarios().flat_map(|(name, scenario)| {
        run::<LeastLoaded>(&scenario, 10)
            .failures
            .into_iter()
            .map(move |failure| format!("{name}: {failure}"))
    });
    assert_eq!(Vec::from_iter(failures), [""; 0]);
}

/// The limit takes a moment to turn back. A fleet that it starves has several times the latency of stock.
#[test]
fn work_that_only_waits_is_not_starved_when_it_becomes_longer() {
    for (short, long, rate) in [("100ms", "1s", 60), ("100ms", "10s", 20), ("200ms", "30s", 8)] {
        let text = format!(
            "duration = '80s'\n[[worker]]\ncount = 4\n[expect]\nmax_latency_ratio = 1.35\n\
             [[activity]]\ntime = '{short}'\nspread = 0.5\nload = [{{ rate = {rate}, lasts = '20s' }}]\n\
             [[activity]]\ntime = '{long}'\nspread = 0.5\nload = [{{ rate = {rate}, from = '20s' }}]"
        );
        assert_eq!(run::<LeastLoaded>(&text.parse().unwrap(), 2).failures, [""; 0], "{short} to {long}");
    }
}

#[test]
fn pass_through_is_stock_and_misses_what_a_policy_is_needed_for() {
    for (name, scenario) in dispatch_scenarios() {
        let row = run::<PassThrough>(&scenario, 1);
        assert_eq!(row.figures[&Figure::LatencyRatio], 1.0, "{name}");
        if ["slow-worker", "failing-worker", "fleet-limit"].contains(&name) {
            assert!(!row.failures.is_empty(), "{name}");
        }
    }
}
