//! What a member reads from its group's store: a report, a state of the policies, or a view.

use std::sync::Arc;
use std::time::{Duration, Instant};

use evenkeel::engine::SharedState;
use evenkeel::fleet::dispatch::{Caller, PollEnd};
use evenkeel::fleet::group::{About, Heard, Member, merge_fleets, merge_tenants};
use evenkeel::fleet::{FleetConfig, FleetSnapshot, Fleets, Poll, Worker};
use evenkeel_least_loaded::LeastLoaded;
use evenkeel_pass_through::PassThrough;
use evenkeel_policy::hook::Native;

/// Nothing panics, and no report makes a member's own one unsound.
pub fn check(input: &[u8]) {
    if let Ok(state) = SharedState::decode(input) {
        assert!(SharedState::decode(&state.encode().unwrap()).is_ok());
    }
    if let Ok(fleets) = serde_json::from_slice::<Vec<FleetSnapshot>>(input) {
        merge_fleets([fleets.clone(), fleets].concat());
    }
    merge_tenants(serde_json::from_slice::<Vec<_>>(input).unwrap_or_default());

    // The input changes a real report, as no fuzzer would guess the hash of a fleet.
    let start = Instant::now();
    let now = start + Duration::from_secs(2);
    let [mut member, mut peer] = [1, 2].map(|id| busy_member(start, id));
    let mut report = peer.report(now, About::default());
    report.resize(report.len().max(input.len()), 0);
    report.iter_mut().zip(input).for_each(|(byte, change)| *byte ^= change);

    let _ = member.hear(now, &report);
    for _ in 0..2 {
        let own = member.report(now, About::default());
        assert_eq!(member.hear(now, &own), Ok(Heard::Own));
    }
}

fn busy_member(now: Instant, id: u64) -> Member {
    let fleets = Fleets::new(Arc::new(Native::<PassThrough>::poller("{}").unwrap()), FleetConfig::default())
        .with_dispatch_hook(Arc::new(
            Native::<LeastLoaded>::dispatch(r#"{"max_per_fleet": 4, "max_per_worker": 2}"#).unwrap(),
        ))
        .in_group(&[0; 16]);
    let poll = Poll::activity(Worker::new("a", "q", "w")).target(3);
    drop(fleets.open_poll(now, &poll));
    fleets.dispatcher().open_poll(now, &poll, Caller::Known).end(now, PollEnd::Unanswered);

    let mut member = Member::new(id, Arc::new(fleets));
    member.handle_connected(now);
    member
}
