//! The admission hook: its built-ins in the sandbox, its bindings, its shadows and its canaries.

use std::sync::Arc;
use std::time::{Duration, Instant};

use evenkeel_engine::{BindingScope, Builtin, Engine, Guards, Hook, Settings, Stage, Upload, trial};
use evenkeel_fair_tenants::FairTenants;
use evenkeel_policy::admission::{Decision, Details, Kind, Observation};
use evenkeel_policy::hook::{AdmissionHook, Native};
use evenkeel_test_guests::{Guest, TRIGGER, misdeed};
use fastrand::Rng;

fn fair_tenants(settings: &str) -> Upload {
    Upload::new(Builtin::FairTenants.component()).settings(settings.parse::<Settings>().unwrap())
}

fn start(namespace: &str) -> Arc<Observation> {
    Arc::new(Observation::new(Kind::Start, "StartWorkflowExecution", namespace, Details::default()))
}

#[test]
fn fair_tenants_answers_in_the_sandbox_as_it_does_natively() {
    let engine = Engine::in_memory().unwrap();
    let hook = engine.admission_hook();
    let most_rules =
        Vec::from_iter((0..200).map(|team| format!(r#"{{"tenant": "team-{team}-*", "weight": 2}}"#)))
            .join(",");
    let sources = ["namespace", "header:x-team", "subject", "identity", "workflow-type", "workflow-id:/"];
    for (source, rules) in
        sources.into_iter().zip([&most_rules, r#"{"tenant": "ads", "refuse": "no"}"#, "", "", "", ""])
    {
        let settings =
            format!(r#"{{"tenant_from": "{source}", "rate": 2.5, "read_rate": 1, "rules": [{rules}]}}"#);
        engine.upload(fair_tenants(&settings)).unwrap();
        let native = Native::<FairTenants>::admission(&settings).unwrap();
        for call in 0..100 {
            let seen = Arc::new(trial::admission_observation(&mut Rng::with_seed(call.into()), call));
            assert_eq!(
                hook.decide(Instant::now(), &seen),
                native.decide(Instant::now(), &seen),
                "{source}, seed {call}"
            );
        }
    }
}

#[test]
fn the_default_reads_no_call_and_a_binding_rules_only_its_namespaces() {
    let engine = Engine::in_memory().unwrap();
    let hook = engine.admission_hook();
    assert!(hook.is_idle());

    engine.upload(fair_tenants("{}").scope(BindingScope::new(Some("shop-*".into()), None))).unwrap();
    assert!(!hook.is_idle());
    // These are more namespaces than the hook keeps subjects for.
    for number in 0..1000 {
        assert_eq!(hook.decide(Instant::now(), &start(&number.to_string())), Some(Decision::Pass));
    }
    assert_eq!(hook.decide(Instant::now(), &start("shop-eu")).unwrap().tenant(), Some("shop-eu"));
    assert!(engine.explain(None, None, 10_000).len() <= 512);
}

#[test]
fn a_policy_that_misbehaves_gives_no_answer() {
    for misdeed in [misdeed::PANIC, misdeed::LOOP, misdeed::HOARD, misdeed::GIBBERISH] {
        let engine = Engine::in_memory().unwrap();
        engine.upload(Upload::new(Guest::admission("bad").when_triggered(misdeed).build())).unwrap();
        let decide = |namespace: &str| engine.admission_hook().decide(Instant::now(), &start(namespace));
        assert_eq!(decide("usual"), Some(Decision::Pass));
        assert_eq!(decide(&"x".repeat(TRIGGER.into())), None, "{misdeed}");
    }
}

#[test]
fn a_shadow_shows_who_would_have_been_refused() {
    let engine = Engine::in_memory().unwrap();
    engine.upload(fair_tenants(r#"{"rate": 5}"#).stage(Stage::Shadow)).unwrap();
    let hook = engine.admission_hook();
    let now = Instant::now();
    for namespace in ["noisy"; 40].into_iter().chain(["quiet"; 2]) {
        assert_eq!(hook.decide(now, &start(namespace)), Some(Decision::Pass));
    }

    let refusals = || engine.status().admission.candidate.unwrap().refusals.unwrap();
    while refusals().total.calls < 42 {
        assert!(now.elapsed() < Duration::from_secs(30));
        std::thread::yield_now();
    }
    let tenants = refusals().tenants.into_iter().map(|named| (named.tenant, named.counts.by_candidate));
    assert_eq!(Vec::from_iter(tenants), [("noisy".into(), 35), ("quiet".into(), 0)]);
}

#[test]
fn a_canary_rules_whole_tenants() {
    let engine = Engine::in_memory().unwrap();
    engine.upload(fair_tenants(r#"{"tenant_from": "header:x-team"}"#).stage(Stage::Canary(30.0))).unwrap();
    let hook = engine.admission_hook();
    let is_ruled = |team: u32, namespace: &str| {
        let mut details = Details::default();
        details.add_header("x-team", &team.to_string());
        let seen = Arc::new(Observation::new(Kind::Start, "", namespace, details));
        hook.decide(Instant::now(), &seen) != Some(Decision::Pass)
    };

    let ruled = (0..300).filter(|&team| is_ruled(team, "one")).count();
    assert!((70..110).contains(&ruled), "{ruled}");
    assert!((0..300).all(|team| is_ruled(team, "one") == is_ruled(team, "other")));
    let canary = engine.status().admission.candidate.unwrap().canary.unwrap();
    assert_eq!((canary.selected_count, canary.rest_count), (ruled, 300 - ruled));
}

#[test]
fn a_canary_that_refuses_far_more_than_the_active_version_is_withdrawn() {
    let survives = |active: &str, max_refusals| {
        let engine = Engine::in_memory().unwrap();
        engine.upload(fair_tenants(active)).unwrap();
        let mut guards = Guards::default();
        guards.max_refusals = max_refusals;
        engine.upload(fair_tenants(r#"{"rate": 2}"#).stage(Stage::Canary(100.0)).guards(guards)).unwrap();

        let now = Instant::now();
        for _ in 0..50 {
            engine.admission_hook().decide(now, &start("shop"));
        }
        engine.status()[Hook::Admission].candidate.is_some()
    };
    assert!(!survives("{}", None));
    assert!(survives(r#"{"rate": 5}"#, None));
    assert!(survives("{}", Some(1.0)));
}
