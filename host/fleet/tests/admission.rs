//! The tenants' buckets: who is charged, and what a flood of names can do.

use std::sync::Arc;
use std::time::{Duration, Instant};

use evenkeel_fair_tenants::FairTenants;
use evenkeel_fleet::admission::{Admitter, Caller, Reception, Ticket, Verdict};
use evenkeel_metrics::Report;
use evenkeel_policy::admission::{Admitted, Decision, Details, Kind, Limit, Observation, OverLimit};
use evenkeel_policy::hook::{AdmissionHook, Native};

const STRANGER: Caller = Caller::Unknown([1; 32]);

struct Rig {
    admitter: Admitter,
    now: Instant,
}

impl Rig {
    fn new(settings: &str) -> Self {
        let hook = Arc::new(Native::<FairTenants>::admission(settings).unwrap());
        Self { admitter: Admitter::new(Some(hook)), now: Instant::now() }
    }

    fn start(&self, tenant: &str, request_id: &str, caller: Caller) -> Result<Ticket, String> {
        let seen = Arc::new(Observation::new(Kind::Start, "Start", tenant, Details::default()));
        match self.admitter.ask(self.now, &seen, request_id.as_bytes(), caller) {
            Verdict::Admit(ticket) => Ok(ticket),
            Verdict::Refuse(refused) => Err(refused.reason),
            Verdict::Pass => panic!("the policy names every tenant"),
        }
    }

    /// Makes this many calls at once, and returns those that go on.
    fn burst(&self, tenant: &str, count: usize, caller: Caller) -> Vec<Ticket> {
        (0..count).filter_map(|_| self.start(tenant, "", caller).ok()).collect()
    }

    fn settle(&self, tickets: Vec<Ticket>, reception: Reception) {
        tickets.into_iter().for_each(|ticket| self.admitter.settle(self.now, ticket, reception));
    }
}

#[test]
fn a_flood_gets_its_rate_and_is_told_its_limit() {
    let mut rig = Rig::new(r#"{"rate": 5, "burst": 5}"#);
    let mut admitted = 0;
    for _ in 0..1200 {
        rig.now += Duration::from_millis(50);
        admitted += rig.burst("noisy", 1, Caller::Known).len();
    }
    assert_eq!(admitted, 304);
    assert_eq!(rig.burst("quiet", 5, Caller::Known).len(), 5);

    let reason = rig.start("quiet", "", Caller::Known).err().unwrap();
    assert_eq!(reason, r#"tenant "quiet" is over its rate limit of 5 calls a second, with a burst of 5"#);
    let worst = &rig.admitter.snapshot(rig.now)[0];
    assert_eq!((&worst.tenant[..], worst.calls, worst.refused), ("noisy", 1200, 896));
    assert!((worst.calls_per_second - 20.0).abs() < 0.5);
}

#[test]
fn a_stranger_holds_back_only_itself_and_pays_only_once_it_is_accepted() {
    let rig = Rig::new(r#"{"rate": 5}"#);
    let rejected = rig.burst("team", 50, STRANGER);
    assert_eq!(rejected.len(), 5);
    assert_eq!(rig.burst("team", 2, Caller::Known).len(), 2);
    rig.settle(rejected, Reception::Rejected);

    rig.settle(rig.burst("team", 1, STRANGER), Reception::Accepted);
    assert_eq!(rig.burst("team", 50, Caller::Known).len(), 2);
}

#[test]
fn a_rejected_call_is_refunded_and_a_retry_is_free() {
    let rig = Rig::new(r#"{"rate": 1}"#);
    rig.settle(vec![rig.start("team", "invalid", Caller::Known).unwrap()], Reception::Rejected);
    rig.settle(vec![rig.start("team", "lost", Caller::Known).unwrap()], Reception::Unknown);

    assert!(rig.start("team", "lost", Caller::Known).is_ok());
    assert!(rig.start("team", "invalid", Caller::Known).is_err());
}

#[test]
fn a_million_names_take_bounded_room_and_reset_no_bucket() {
    for settings in [r#"{"rate": 0.001}"#, r#"{"rules": [{"tenant": "real", "rate": 0.001}]}"#] {
        let rig = Rig::new(settings);
        assert_eq!(rig.burst("real", 2, Caller::Known).len(), 1);
        for number in 0..500_000 {
            let name = number.to_string();
            assert!(rig.start(&name, &name, Caller::Known).is_ok());
        }
        assert_eq!(rig.admitter.snapshot(rig.now).len(), 10_000);
        assert!(rig.burst("real", 1, Caller::Known).is_empty());
    }
}

/// Allows one call a second, in the bucket that the request's size names.
struct OneEach(OverLimit);

impl AdmissionHook for OneEach {
    fn decide(&self, _: Instant, seen: &Arc<Observation>) -> Option<Decision> {
        Some(Decision::Admit(Admitted {
            tenant: seen.namespace.clone(),
            limit: Some(Limit::calls(1.0, 1.0).with_bucket(seen.size_bytes as u8)),
            over_limit: self.0.clone(),
            priority: Some(2),
            ..Admitted::default()
        }))
    }
}

fn one_each(over_limit: OverLimit) -> Rig {
    Rig { admitter: Admitter::new(Some(Arc::new(OneEach(over_limit)))), now: Instant::now() }
}

#[test]
fn a_tenant_has_four_buckets_for_work_and_four_for_reads() {
    let rig = one_each(OverLimit::Refuse);
    for kind in [Kind::Start, Kind::Query] {
        let is_admitted = |bucket| {
            let mut seen = Observation::new(kind, "", "team", Details::default());
            seen.size_bytes = bucket;
            matches!(rig.admitter.ask(rig.now, &Arc::new(seen), &[], Caller::Known), Verdict::Admit(_))
        };
        assert_eq!([2, 0, 2, 1, 3, 200].map(is_admitted), [true, true, false, true, true, false]);
    }
}

#[test]
fn a_policy_may_word_the_refusal_of_a_call_over_its_limit() {
    let rig = one_each(OverLimit::RefuseWith("wait for the night".into()));
    assert!(rig.start("team", "", Caller::Known).is_ok());
    let reason = rig.start("team", "", Caller::Known).err().unwrap();
    assert_eq!(reason, r#"tenant "team" is over its rate limit: wait for the night"#);
}

#[test]
fn a_demoted_call_takes_no_tokens_and_its_retry_is_demoted_too() {
    let mut rig = one_each(OverLimit::Demote(5));
    let priority = |rig: &Rig, request| rig.start("team", request, Caller::Known).unwrap().terms.priority;
    assert_eq!(["a", "b", "b", "a"].map(|request| priority(&rig, request)), [2, 5, 5, 2].map(Some));

    rig.now += Duration::from_secs(1);
    assert_eq!(priority(&rig, "c"), Some(2));
    assert_eq!(rig.admitter.snapshot(rig.now)[0].refused, 0);
    assert_eq!(rig.admitter.metric("evenkeel_tenant_demotions_total", &["team"]), Some(2.0));
}

#[test]
fn a_retry_is_charged_once_too_many_requests_have_come_after_it() {
    let rig = Rig::new(r#"{"rate": 0.001}"#);
    assert!(rig.start("team", "first", Caller::Known).is_ok());
    for number in 1..100_000 {
        assert!(rig.start(&number.to_string(), "other", Caller::Known).is_ok());
    }
    assert!(rig.start("team", "first", Caller::Known).is_ok());

    assert!(rig.start("one more", "other", Caller::Known).is_ok());
    assert!(rig.start("team", "first", Caller::Known).is_err());
}

#[test]
fn a_retry_is_charged_after_five_minutes() {
    let mut rig = Rig::new(r#"{"rate": 0.001}"#);
    assert!(rig.start("team", "first", Caller::Known).is_ok());
    rig.now += Duration::from_secs(299);
    assert!(rig.start("team", "first", Caller::Known).is_ok());
    rig.now += Duration::from_secs(1);
    assert!(rig.start("team", "first", Caller::Known).is_err());
}

#[test]
fn a_tenant_with_no_room_has_no_limit_and_is_counted() {
    let rig = Rig::new(r#"{"rate": 0.001}"#);
    for number in 0..10_000 {
        assert_eq!(rig.burst(&number.to_string(), 2, Caller::Known).len(), 1);
    }
    assert_eq!(rig.burst("one more", 3, Caller::Known).len(), 3);
    assert_eq!(rig.admitter.metric("evenkeel_admission_overflows_total", &[]), Some(3.0));
}

#[test]
fn only_the_busiest_tenants_have_series() {
    let rig = Rig::new(r#"{"rate": 5}"#);
    rig.burst("a quiet one", 1, Caller::Known);
    for number in 0..200 {
        rig.burst(&format!("busy {number}"), 2, Caller::Known);
    }
    assert_eq!(rig.admitter.metric("evenkeel_tenant_calls_total", &[]), Some(400.0));
    assert_eq!(rig.admitter.metric("evenkeel_tenant_calls_total", &["a quiet one"]), None);
}

#[test]
fn a_long_reason_for_a_refusal_is_cut() {
    let long = "x".repeat(501);
    let rig = Rig::new(&format!(r#"{{"rules": [{{"tenant": "team", "refuse": "{long}"}}]}}"#));
    let reason = rig.start("team", "", Caller::Known).err().unwrap();
    assert_eq!(reason, format!(r#"tenant "team" is refused: {}"#, &long[..500]));
}
