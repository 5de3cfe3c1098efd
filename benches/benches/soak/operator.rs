//! A change every second: good and faulty policies, shadows, rollbacks, pauses and backlog migrations.

use std::time::{Duration, SystemTime};

use evenkeel::Host;
use evenkeel::engine::{Action, Builtin, Change, Error, Hook, Origin, Pauser, Scope, Stage, Upload};
use evenkeel_test_guests::{Guest, misdeed};
use fastrand::Rng;
use tokio::task::block_in_place;
use tokio::time::{Instant, interval};

use crate::cluster::Cluster;

const CHANGE_EVERY: Duration = Duration::from_secs(1);
/// More than the history and the rollback chain hold.
const TO_FILL_HISTORY: usize = 200;

/// Returns how many changes it has made, and counts the versions that the hosts have withdrawn.
pub(crate) async fn keep_changing(
    cluster: &Cluster,
    mut rng: Rng,
    until: Instant,
    withdrawn: &mut usize,
) -> usize {
    let (mut pace, mut changes, mut looked) = (interval(CHANGE_EVERY), 0, SystemTime::now());
    while pace.tick().await < until {
        let (host, hook) = [
            (&cluster.server, Hook::Poller),
            (&cluster.gateway, Hook::Poller),
            (&cluster.receiver, Hook::Throttle),
        ][rng.usize(..3)];
        match change(host, hook, &mut rng).await {
            Ok(()) => changes += 1,
            Err(Error::NothingToRollBack(_) | Error::Conflict(_)) => {}
            Err(error) => panic!("{error}"),
        }
        let since = std::mem::replace(&mut looked, SystemTime::now());
        let history = cluster.hosts().into_iter().flat_map(|host| host.engine().history());
        *withdrawn += history
            .filter(|entry| {
                (since..looked).contains(&entry.at) && matches!(entry.change, Change::Withdrawn { .. })
            })
            .count();
    }
    changes
}

async fn change(host: &Host, hook: Hook, rng: &mut Rng) -> Result<(), Error> {
    let act = |action| block_in_place(|| host.engine().act(action, &Origin::default()).map(drop));
    let upload = match rng.u8(..10) {
        0..=2 => Upload::new(Builtin::default_for(hook).component()),
        3 => Upload::new(Builtin::PassThrough.component()).hook(hook),
        4 | 5 => Upload::new(misbehaving(hook, rng).build()),
        6 => Upload::new(misbehaving(hook, rng).build()).stage(Stage::Shadow),
        7 => return act(Action::RollBack(hook, Scope::default())),
        8 => {
            return act(Action::Pause(Pauser::Operator)).and_then(|()| act(Action::Resume(Pauser::Operator)));
        }
        _ => {
            host.matcher().set_fairness(rng.bool());
            return Ok(());
        }
    };
    host.upload(upload).await.map(drop)
}

/// It faults or talks nonsense, but not in its trial: no trial call has a fleet from 10 s to an hour old.
fn misbehaving(hook: Hook, rng: &mut Rng) -> Guest {
    let (name, wat) = (
        rng.u64(..).to_string(),
        [misdeed::PANIC, misdeed::LOOP, misdeed::RECURSE, misdeed::HOARD, misdeed::CHATTER][rng.usize(..5)],
    );
    match (hook == Hook::Poller, rng.u8(..4)) {
        (true, 0) => Guest::poller(&name).replacing(-1),
        (true, _) => Guest::poller(&name).always(&format!(
            "(if (i64.lt_u (i64.sub (local.get $now_ms) (i64.const 10000)) (i64.const 3600000)) (then {wat}))"
        )),
        (false, 0) => Guest::throttle(&name).listing_everybody(),
        (false, _) => Guest::throttle(&name).when_triggered(wat),
    }
}

/// So that two footprints are taken with the same policies, and with histories of the same length.
pub(crate) async fn restore_defaults(cluster: &Cluster) {
    for host in cluster.hosts() {
        for hook in Hook::ALL.iter().cycle().take(TO_FILL_HISTORY) {
            host.upload(Upload::new(Builtin::default_for(*hook).component())).await.unwrap();
        }
    }
}
