//! What a member reads from its group's store: a report, a stamp, the policies, the drains, or a view.
//! The drains are also read from their file.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use evenkeel::engine::SharedState;
use evenkeel::fleet::admission::TenantSnapshot;
use evenkeel::fleet::dispatch::{Caller, DrainStatus, PollEnd};
use evenkeel::fleet::group::{About, Heard, Member, Stamp, merge_drains, merge_fleets, merge_tenants};
use evenkeel::fleet::{FleetConfig, FleetSnapshot, Fleets, Poll, Worker};
use evenkeel_least_loaded::LeastLoaded;
use evenkeel_pass_through::PassThrough;
use evenkeel_policy::hook::Native;
use tempfile::{NamedTempFile, TempPath};

use crate::drains::{Drains, StoredDrains};
use crate::workers::new_fleets;

static FILE: LazyLock<TempPath> = LazyLock::new(|| NamedTempFile::new().unwrap().into_temp_path());

/// Nothing panics, and no report makes a member's own one unsound.
pub fn check(input: &[u8]) {
    if let Ok(state) = SharedState::decode(input) {
        assert!(SharedState::decode(&state.encode().unwrap()).is_ok());
    }
    if let Ok(stamp) = String::from_utf8_lossy(input).parse::<Stamp>() {
        assert_eq!(stamp.to_string().parse::<Stamp>(), Ok(stamp));
    }
    check_views(input);
    check_drains(input);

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

/// Two members that show the same view have each fleet, tenant and drain once between them.
fn check_views(input: &[u8]) {
    if let Ok(fleets) = serde_json::from_slice::<Vec<FleetSnapshot>>(input) {
        let ids = BTreeSet::from_iter(fleets.iter().map(|fleet| fleet.id.clone()));
        let merged = merge_fleets([fleets.clone(), fleets].concat());
        assert!(merged.into_iter().map(|fleet| fleet.id).eq(ids));
    }

    if let Ok(tenants) = serde_json::from_slice::<Vec<TenantSnapshot>>(input) {
        let names = BTreeSet::from_iter(tenants.iter().map(|tenant| tenant.tenant.clone()));
        assert_eq!(merge_tenants([tenants.clone(), tenants].concat()).len(), names.len());
    }

    if let Ok(drains) = serde_json::from_slice::<Vec<DrainStatus>>(input) {
        drains.iter().for_each(check_drain_view);
    }
}

/// A drain's counts add up, and it is done only once every member says so.
fn check_drain_view(other: &DrainStatus) {
    let mut own = other.clone();
    own.in_flight = 1;
    own.done = true;

    let mut merged = [own.clone()];
    merge_drains(&mut merged, std::slice::from_ref(other));
    assert_eq!((merged[0].in_flight, merged[0].done), (other.in_flight.saturating_add(1), other.done));

    let mut alone = [own];
    merge_drains(&mut alone, &[]);
    assert!(!alone[0].done);
}

/// The file and the store accept the same drains. Each can be ended, and a change leaves them acceptable.
fn check_drains(input: &[u8]) {
    let Ok(stored) = serde_json::from_slice::<StoredDrains>(input) else { return };
    std::fs::write(&*FILE, input).unwrap();
    let from_file = Drains::open(Some(FILE.to_path_buf()), Arc::new(new_fleets()));

    // Drains with no file are changed, as a save would wait for the disk.
    let in_memory = || Drains::open(None, Arc::new(new_fleets())).unwrap();
    let from_store = in_memory();
    assert_eq!(from_store.adopt(stored, 0).is_ok(), from_file.is_ok());
    let Ok(from_file) = from_file else { return };
    assert_eq!(from_store.statuses(), from_file.statuses());

    for drain in from_store.statuses() {
        assert!(from_store.set(&drain.identity, false).unwrap());
    }
    assert!(from_store.statuses().is_empty());
    assert!(from_store.set("worker", true).unwrap());
    in_memory().adopt(from_store.stored(), 0).unwrap();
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
