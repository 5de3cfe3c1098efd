//! Brings the hosts to one state before each footprint.
//!
//! A bounded cache that is still filling after the warm-up would look like a leak. So each is filled, or emptied,
//! before both footprints.

use std::sync::Arc;
use std::time::{Duration, Instant};

use evenkeel::Host;
use evenkeel::engine::{Action, Hook};
use evenkeel::fleet::admission::{Caller, Verdict};
use evenkeel::policy::admission::{Details, Kind, Observation};
use tokio::task::block_in_place;
use tokio::time::sleep;

use crate::cluster::Cluster;
use crate::group::Group;
use crate::operator::{act, resume, set_drained};
use crate::policies;
use crate::workers::DRAINABLE;

/// This many uploads are more than the history and the rollback chains hold.
const TO_FILL_HISTORY: usize = 200;
/// The audit log keeps this many calls in memory, and the drains remember fewer changes.
const TO_FILL_AUDIT_LOG: usize = 500;
/// The admitter remembers 100,000 requests, and its hash table doubles once more after about 50,000 are replaced.
const TO_FILL_ADMITTER: usize = 200_000;
/// This is long enough for the aborted tasks of a member to close its port.
const RESTART_AFTER: Duration = Duration::from_secs(1);

pub(crate) async fn restore(cluster: &Cluster) {
    for host in cluster.lone_hosts() {
        restore_defaults(host).await;
    }
    restore_group(&cluster.group).await;
}

async fn restore_group(group: &Group) {
    // A change from the last outage could otherwise overrule one of these.
    group.await_agreement().await;
    let survivor = group.survivor();
    fill_admitter(survivor).await;
    fill_audit_log(survivor).await;
    for place in 0..DRAINABLE {
        set_drained(survivor, place, false).await;
    }
    restore_defaults(survivor).await;
    group.await_agreement().await;

    // What the other members hold depends on when they were last lost, so both footprints have them new.
    for member in &group.mortals {
        member.kill().await;
        sleep(RESTART_AFTER).await;
        member.start().await;
    }
    group.await_agreement().await;
}

/// Leaves the default policies, a full history, no pause, no candidate, and no version remembered as given up.
async fn restore_defaults(host: &Host) {
    resume(host).await;
    for hook in Hook::ALL {
        // The upload ends any candidate, and after it nothing more is withdrawn.
        host.upload(policies::default_for(hook)).await.unwrap();
        act(host, Action::Unbar(hook, None)).await.unwrap();
    }
    for hook in Hook::ALL.into_iter().cycle().take(TO_FILL_HISTORY) {
        host.upload(policies::default_for(hook)).await.unwrap();
    }
}

/// Has requests admitted under a rate that refuses none, as only a request with a limit is remembered.
async fn fill_admitter(member: &Host) {
    resume(member).await;
    member.upload(policies::fair_tenants("rate = 1000000")).await.unwrap();

    let seen =
        Arc::new(Observation::new(Kind::Start, "StartActivityExecution", "default", Details::default()));
    block_in_place(|| {
        for _ in 0..TO_FILL_ADMITTER {
            let request_id = fastrand::u128(..).to_le_bytes();
            let verdict = member.fleets().admitter().ask(Instant::now(), &seen, &request_id, Caller::Known);
            assert!(
                matches!(verdict, Verdict::Admit(_)),
                "a request that fills the admitter is not admitted"
            );
        }
    });
}

async fn fill_audit_log(member: &Host) {
    for is_drained in [true, false].into_iter().cycle().take(TO_FILL_AUDIT_LOG) {
        set_drained(member, 0, is_drained).await;
    }
}
