//! The built-ins on the shipped scenarios, and the model against what real fleets did.

use std::ops::Range;
use std::sync::Arc;

use evenkeel_fair_share::FairShare;
use evenkeel_fair_tenants::FairTenants;
use evenkeel_noisy_neighbor::NoisyNeighbor;
use evenkeel_policy::NoSettings;
use evenkeel_policy::hook::Native;
use evenkeel_policy::poller::{self, Decision, Observation};
use evenkeel_sim::{Contender, Figure, Options, Policy, Row, SHIPPED, Scenario, Subject};
use plain_withholding::PlainWithholding;
use unpaired_nudges::UnpairedNudges;

fn poller<P: poller::Policy>(settings: &str) -> Policy {
    Policy::Poller(Arc::new(Native::<P>::poller(settings).unwrap()))
}

fn noisy_neighbor() -> Policy {
    Policy::Throttle(Arc::new(Native::<NoisyNeighbor>::throttle("{}").unwrap()))
}

/// Returns the rows of stock behaviour and of the policy.
fn compare(scenario: &Scenario, policy: Policy, seeds: Range<u64>, guard: bool) -> [Row; 2] {
    let contender = Contender { name: "policy".into(), start: Box::new(move || Ok(policy.clone())) };
    let rows = scenario.compare(&[contender], &Options { seeds, guard, progress: &|_| () }).unwrap().rows;
    for row in &rows {
        let targets = &row.first.settled_targets;
        println!("{:?}, settling at {:.1?}", row.figures, &targets[..targets.len().min(6)]);
    }
    rows.try_into().unwrap()
}

fn shipped(name: &str) -> Scenario {
    let (_, text) = SHIPPED.iter().find(|(shipped, _)| *shipped == name).unwrap();
    text.parse().unwrap()
}

fn spread(targets: &[f64]) -> f64 {
    targets.iter().copied().fold(0.0, f64::max) / targets.iter().copied().fold(f64::MAX, f64::min)
}

#[test]
fn the_built_ins_meet_the_expectations_of_every_shipped_scenario() {
    for (name, _) in SHIPPED {
        let scenario = shipped(name);
        // These have tests of their own.
        if scenario.subject() == Subject::Dispatch {
            continue;
        }
        let settings_for = |policy| {
            let settings: toml::Table = scenario.settings_for(policy).unwrap_or_default().parse().unwrap();
            serde_json::to_string(&settings).unwrap()
        };
        let policy = match scenario.subject() {
            Subject::Poller => poller::<FairShare>(&settings_for("fair-share")),
            Subject::Admission => Policy::Admission(Arc::new(
                Native::<FairTenants>::admission(&settings_for("fair-tenants")).unwrap(),
            )),
            _ => noisy_neighbor(),
        };
        let is_quick = scenario.is_for_pollers() && *name != "500-workers";
        let seeds = if is_quick { 10 } else { 1 };

        assert_eq!(compare(&scenario, policy, 1..1 + seeds, true)[1].failures, [""; 0], "{name}");
    }
}

/// On this seed, one tenant's lag is the first to pass five seconds at a tick.
#[test]
fn the_first_tenant_to_fall_behind_in_an_even_overload_is_not_listed() {
    let policy = noisy_neighbor();
    assert_eq!(compare(&shipped("even-overload"), policy, 1010..1011, true)[1].failures, [""; 0]);
}

#[test]
fn a_seed_decides_the_outcome() {
    let throttle = noisy_neighbor();
    let flood =
        "duration = '6s'\n[[namespace]]\nname = 'a'\ncount = 3\nrate = 20\n[[namespace]]\nrate = 2500"
            .parse()
            .unwrap();
    for (scenario, policy) in [(shipped("cold-start"), poller::<FairShare>("{}")), (flood, throttle)] {
        let run = |seed| compare(&scenario, policy.clone(), seed..seed + 1, true);
        assert!(run(1) == run(1) && run(1) != run(2));
    }
}

#[test]
fn stock_behaviour_skews_identical_workers() {
    let [stock, _] = compare(&shipped("cold-start"), Policy::Stock, 0..20, false);
    assert!(stock.figures[&Figure::Jain] < 0.95 && stock.figures[&Figure::WorstJain] < 0.85);
}

/// Real workers froze at 4/4/2 and 20 tasks a second, with 30 offered.
#[test]
fn plain_withholding_freezes_a_fleet_beside_a_capped_worker() {
    let [stock, frozen] = compare(&shipped("capped-worker"), poller::<PlainWithholding>("{}"), 0..20, false);
    assert!(frozen.figures[&Figure::PollersRatio] < 0.5 && frozen.figures[&Figure::Throughput] < 28.0);
    assert!(!frozen.regressions_from(&stock).is_empty());
}

/// Real workers collapsed to one poller each.
#[test]
fn unpaired_nudges_collapse_a_quiet_fleet_unless_the_host_guards_it() {
    let scenario = include_str!("../../../examples/cautionary/unpaired-nudges/quiet.toml").parse().unwrap();
    let total = |row: &Row| row.first.settled_targets.iter().sum::<f64>();
    let [stock, collapsed] = compare(&scenario, poller::<UnpairedNudges>("{}"), 0..1, false);
    let [_, guarded] = compare(&scenario, poller::<UnpairedNudges>("{}"), 0..1, true);
    assert!(total(&collapsed) == 4.0 && total(&stock) > 60.0 && total(&guarded) > total(&stock) / 2.0);
}

#[test]
fn a_steady_load_does_not_lock_a_small_worker_out_of_its_gate() {
    for (rate, largest) in (60..=140).step_by(5).flat_map(|rate| (18..24).map(move |largest| (rate, largest)))
    {
        let text = format!(
            "duration = '18s'\n[[load]]\nrate = {rate}\nsteady = true\n[[worker]]\ninitial = {largest}\n[[worker]]\ncount = 2"
        );
        let outcome = text.parse::<Scenario>().unwrap().run(
            poller::<FairShare>("{}"),
            rate,
            &Options { seeds: 0..1, guard: true, progress: &|_| () },
        );
        let targets = outcome.unwrap().settled_targets;
        assert!(spread(&targets) <= 1.25, "{rate}/s from {largest}: {targets:?}");
    }
}

#[test]
fn withholding_alone_levels_a_cold_start_and_is_not_held_back_by_a_capped_worker() {
    let policy = poller::<FairShare>(r#"{"withhold_only": true}"#);
    let [stock, level] = compare(&shipped("cold-start"), policy.clone(), 0..20, true);
    assert!(
        level.figures[&Figure::Jain] > stock.figures[&Figure::Jain]
            && level.figures[&Figure::ThroughputRatio] >= 0.99
    );
    assert!(
        compare(&shipped("capped-worker"), policy, 0..20, true)[1].figures[&Figure::ThroughputRatio] >= 0.95
    );
}

/// Holds a fleet at eight pollers, whatever the server suggests.
struct CapAtEight;

impl poller::Policy for CapAtEight {
    const NAME: &str = "cap-at-eight";
    type Settings = NoSettings;
    type FleetMemory = ();
    type PoolMemory = ();

    fn new(_: NoSettings) -> Result<Self, String> {
        Ok(Self)
    }

    fn decide(&self, seen: &Observation, _: &mut (), _: &mut ()) -> Decision {
        match seen.fleet.total_target {
            ..8 => Decision::forward(),
            8 => Decision::withhold(),
            9.. => Decision::replace(-1),
        }
    }
}

#[test]
fn a_cap_on_pollers_holds_once_the_guard_allows_the_shortfall() {
    let run = |guard: &str| {
        let text = format!(
            "duration = '30s'\n[[load]]\nrate = 400\n[[worker]]\ncount = 2\ninitial = 1\n[guard]\n{guard}\n[expect]\nmax_pollers = 8"
        );
        let [_, row] = compare(&text.parse().unwrap(), poller::<CapAtEight>("{}"), 0..2, true);
        row
    };

    let overridden = run("");
    assert!(overridden.figures[&Figure::GuardOverrides] > 0.0);
    assert!(overridden.failures[0].starts_with("`max_pollers` is set to 8"), "{:?}", overridden.failures);

    let capped = run("max_shortfall = inf");
    assert_eq!((capped.figures[&Figure::GuardOverrides], capped.failures), (0.0, Vec::new()));
}
