//! The tenants' buckets: who is charged, and what a flood of names can do.

use std::sync::Arc;
use std::time::{Duration, Instant};

use evenkeel_fair_tenants::FairTenants;
use evenkeel_fleet::admission::{Admitter, Caller, Reception, Ticket, Verdict};
use evenkeel_policy::admission::{Details, Kind, Observation};
use evenkeel_policy::hook::Native;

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
