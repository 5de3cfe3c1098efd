//! `fair-tenants`, natively.

use std::time::Duration;

use evenkeel_fair_tenants::FairTenants;
use evenkeel_policy::admission::{Admitted, Decision};
use evenkeel_policy::testing::{TestCall, TestCallers};

fn callers(settings: &str) -> TestCallers<FairTenants> {
    TestCallers::new(settings).unwrap()
}

fn admitted(settings: &str, call: &TestCall) -> Admitted {
    let Decision::Admit(admitted) = callers(settings).decide(call) else { panic!("it is not admitted") };
    admitted
}

#[test]
fn the_tenant_is_the_fairness_key_wherever_it_is_named() {
    let mut call = TestCall::start("shop").with_id("acme::7").with_header("x-team", "billing");
    call.details.subject = "billing.example".into();
    for (source, tenant) in [
        ("namespace", "shop"),
        ("header: X-Team", "billing"),
        ("header:x-absent", "shop"),
        ("subject", "billing.example"),
        ("identity", "1@client"),
        ("workflow_type", "Order"),
        ("workflow-id:::", "acme"),
        ("workflow-id:/", "shop"),
    ] {
        let admitted = admitted(&format!(r#"{{"tenant_from": "{source}"}}"#), &call);
        assert_eq!(
            (&admitted.tenant[..], admitted.fairness_key.as_deref()),
            (tenant, Some(tenant)),
            "{source}"
        );
        assert_eq!(admitted.limit, None);
    }
}

#[test]
fn work_and_reads_have_a_rate_each() {
    let mut callers = callers(r#"{"rate": 5, "burst": 8, "read_rate": 2}"#);
    assert_eq!(callers.offer(&TestCall::start("a"), 20), 8);
    assert_eq!(callers.offer(&TestCall::signal("a"), 1), 0);
    assert_eq!(callers.offer(&TestCall::list("a"), 20), 2);
    assert_eq!(callers.offer(&TestCall::start("b"), 3), 3);

    callers.now += Duration::from_secs(1);
    assert_eq!(callers.offer(&TestCall::start("a"), 20), 5);
}

#[test]
fn the_first_rule_that_fits_decides() {
    let settings = r#"{"rate": 5, "burst": 5, "rules": [
        {"tenant": "gold-old", "refuse": "move to gold-new"},
        {"tenant": "gold-*", "weight": 3, "priority": 2, "rate": 50},
        {"tenant": "system", "unlimited": true}]}"#;
    let gold = admitted(settings, &TestCall::start("gold-new"));
    assert_eq!((gold.fairness_weight, gold.priority), (Some(3.0), Some(2)));

    let mut callers = callers(settings);
    let starts =
        ["gold-old", "gold-new", "system", "other"].map(|name| callers.offer(&TestCall::start(name), 99));
    assert_eq!(starts, [0, 50, 99, 5]);
    assert_eq!(callers.offer(&TestCall::list("gold-old"), 1), 1);
}

#[test]
fn a_callers_own_key_and_weight_stand_only_if_the_settings_say_so() {
    let mut call = TestCall::start("shop");
    call.details.priority.fairness_key = "mine".into();
    call.details.priority.fairness_weight = 1000.0;

    let replaced = admitted("{}", &call);
    assert_eq!((replaced.fairness_key.as_deref(), replaced.fairness_weight), (Some("shop"), Some(1.0)));
    let kept = admitted(r#"{"keep_own_key": true}"#, &call);
    assert_eq!((kept.fairness_key, kept.fairness_weight), (None, None));
}

#[test]
fn bad_settings_are_refused_with_their_cause() {
    let too_many = format!(r#"{{"rules": [{}]}}"#, [r#"{"tenant": "a"}"#; 201].join(","));
    for (settings, expected) in [
        (r#"{"tenant_from": "team"}"#, "header:NAME"),
        (r#"{"tenant_from": "header:"}"#, "x-team"),
        (r#"{"tenant_from": "header:Authorization"}"#, "credential"),
        (r#"{"rate": 0}"#, "`refuse`"),
        (r#"{"read_burst": 5}"#, "needs a `read_rate`"),
        (r#"{"rules": [{"tenant": "a", "weight": 0}]}"#, "rule for `a`: `weight`"),
        (r#"{"rules": [{"weight": 2}]}"#, "tenant"),
        (r#"{"rules": [{"tenant": "a", "final": true}]}"#, "`refuse`"),
        (&too_many, "200"),
    ] {
        let error = TestCallers::<FairTenants>::new(settings).unwrap_err();
        assert!(error.contains(expected), "{settings}: {error}");
    }
}

#[test]
fn a_refusal_is_final_only_if_its_rule_says_so() {
    let rules =
        r#"{"rules": [{"tenant": "a", "refuse": "no"}, {"tenant": "b", "refuse": "no", "final": true}]}"#;
    for (tenant, expected) in [("a", false), ("b", true)] {
        let decision = callers(rules).decide(&TestCall::start(tenant));
        assert!(matches!(decision, Decision::Refuse(refused) if refused.is_final == expected), "{tenant}");
    }
}
