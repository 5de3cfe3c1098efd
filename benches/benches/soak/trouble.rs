//! The losses of members and of the store, and the proof that each kind of trouble came.

use std::ops::Range;
use std::time::Duration;

use evenkeel::Host;
use evenkeel::metrics::Report;
use fastrand::Rng;
use tokio::time::{Instant, interval, sleep};

use crate::cluster::Cluster;
use crate::group::Group;
use crate::operator::Changes;

/// A phase of 30 s has a loss of each kind.
const CALM_MILLIS: Range<u64> = 5000..25_000;
/// The group gives a member up after 5 s of silence, so some come back before that and some after.
const AWAY_MILLIS: Range<u64> = 1000..8000;
const LOOK_EVERY: Duration = Duration::from_millis(200);

/// What one phase has put the hosts through.
pub(crate) struct Trouble {
    pub(crate) members_lost: usize,
    pub(crate) stores_lost: usize,
    pub(crate) refusals: usize,
    pub(crate) most_polls_held: usize,
    pub(crate) changes: Changes,
    pub(crate) counters: Counters,
}

/// What the hosts that live through the run have counted.
#[derive(Clone, Copy)]
pub(crate) struct Counters {
    dispatch_decisions: usize,
    relayed_tasks: usize,
    stream_reconnects: usize,
    faults: usize,
}

/// Returns how many members it has killed. All are running again by then.
pub(crate) async fn keep_losing_members(group: &Group, mut rng: Rng, until: Instant) -> usize {
    let mut lost = 0;
    while wait_for_next_loss(&mut rng, until).await {
        let member = &group.mortals[rng.usize(..group.mortals.len())];
        member.kill().await;
        sleep(Duration::from_millis(rng.u64(AWAY_MILLIS))).await;
        member.start().await;
        lost += 1;
    }
    lost
}

/// Returns how often it has killed the store. That is running again by then.
pub(crate) async fn keep_losing_store(group: &Group, mut rng: Rng, until: Instant) -> usize {
    let mut lost = 0;
    while wait_for_next_loss(&mut rng, until).await {
        group.kill_store().await;
        sleep(Duration::from_millis(rng.u64(AWAY_MILLIS))).await;
        group.start_store().await;
        lost += 1;
    }
    lost
}

/// Returns `false` at once if the phase would end first.
async fn wait_for_next_loss(rng: &mut Rng, until: Instant) -> bool {
    let calm = Duration::from_millis(rng.u64(CALM_MILLIS));
    if Instant::now() + calm >= until {
        return false;
    }
    sleep(calm).await;
    true
}

/// Returns the most polls that one member was seen to hold at once.
pub(crate) async fn most_polls_held(group: &Group, until: Instant) -> usize {
    let mut pace = interval(LOOK_EVERY);
    let mut most = 0;
    while pace.tick().await < until {
        for member in group.running() {
            let held = member.fleets().dispatcher().metric("evenkeel_dispatch_held_polls", &[]);
            most = most.max(held.unwrap_or(0.0) as usize);
        }
    }
    most
}

impl Counters {
    pub(crate) fn now(cluster: &Cluster) -> Self {
        let count = |host: &Host, name: &str| host.metric(name, &[]).unwrap_or(0.0) as usize;
        let total = |name: &str| cluster.lasting_hosts().map(|host| count(host, name)).sum::<usize>();
        Self {
            dispatch_decisions: cluster.group.survivor().engine().status().dispatch.decisions as usize,
            relayed_tasks: total("evenkeel_relay_finished_total"),
            stream_reconnects: total("evenkeel_replication_disconnects_total"),
            faults: total("evenkeel_policy_faults_total"),
        }
    }

    pub(crate) fn since(self, earlier: Self) -> Self {
        Self {
            dispatch_decisions: self.dispatch_decisions - earlier.dispatch_decisions,
            relayed_tasks: self.relayed_tasks - earlier.relayed_tasks,
            stream_reconnects: self.stream_reconnects - earlier.stream_reconnects,
            faults: self.faults - earlier.faults,
        }
    }
}

impl Trouble {
    pub(crate) fn print_and_check(&self, length: Duration) {
        let certain = [
            ("members lost", self.members_lost),
            ("losses of the store", self.stores_lost),
            ("starts refused", self.refusals),
            ("polls held at once by a member", self.most_polls_held),
            ("dispatch decisions of the survivor", self.counters.dispatch_decisions),
            ("tasks through the relay", self.counters.relayed_tasks),
            ("stream reconnects", self.counters.stream_reconnects),
            ("changes of policy", self.changes.of_policies),
            ("drains and resumes", self.changes.drains_and_resumes),
        ];
        let by_chance = [("faults", self.counters.faults), ("withdrawals", self.changes.withdrawals)];

        for (name, count) in certain.into_iter().chain(by_chance) {
            println!("  {name:36}{count:>9}");
        }
        for (name, count) in certain {
            assert!(count > 0, "there were no {name}; a phase needs at least 30 s");
        }
        // A short phase may draw no faulty policy.
        if length >= Duration::from_secs(120) {
            for (name, count) in by_chance {
                assert!(count > 0, "there were no {name}, so the faulty policies did not fault");
            }
        }
    }
}
