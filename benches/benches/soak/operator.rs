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
/// This many uploads are more than the history and the rollback chain hold.
const TO_FILL_HISTORY: usize = 200;

#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) changes: usize,
    /// How many versions the hosts have withdrawn.
    pub(crate) withdrawn: usize,
}

pub(crate) async fn keep_changing(cluster: &Cluster, mut rng: Rng, until: Instant) -> Tally {
    let mut pace = interval(CHANGE_EVERY);
    let mut tally = Tally::default();
    let mut looked = SystemTime::now();
    while pace.tick().await < until {
        let host = cluster.hosts()[rng.usize(..3)];
        let hook = if host.receiver().is_some() { Hook::Throttle } else { Hook::Poller };
        match change(host, hook, &mut rng).await {
            Ok(()) => tally.changes += 1,
            Err(Error::NothingToRollBack(_) | Error::Conflict(_)) => {}
            Err(error) => panic!("{error}"),
        }

        let since = std::mem::replace(&mut looked, SystemTime::now());
        let history = cluster.hosts().into_iter().flat_map(|host| host.engine().history());
        tally.withdrawn += history
            .filter(|entry| {
                (since..looked).contains(&entry.at) && matches!(entry.change, Change::Withdrawn { .. })
            })
            .count();
    }
    tally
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
            act(Action::Pause(Pauser::Operator))?;
            return act(Action::Resume(Pauser::Operator));
        }
        _ => {
            host.matcher().set_fairness(rng.bool());
            return Ok(());
        }
    };
    host.upload(upload).await.map(drop)
}

/// Makes a policy that faults or talks nonsense, but not in its trial.
/// No trial call has a fleet from 10 s to an hour old.
fn misbehaving(hook: Hook, rng: &mut Rng) -> Guest {
    let name = rng.u64(..).to_string();
    let wat =
        [misdeed::PANIC, misdeed::LOOP, misdeed::RECURSE, misdeed::HOARD, misdeed::CHATTER][rng.usize(..5)];
    match (hook == Hook::Poller, rng.u8(..4)) {
        (true, 0) => Guest::poller(&name).replacing(-1),
        (true, _) => Guest::poller(&name).always(&format!(
            "(if (i64.lt_u (i64.sub (local.get $now_ms) (i64.const 10000)) (i64.const 3600000)) (then {wat}))"
        )),
        (false, 0) => Guest::throttle(&name).listing_everybody(),
        (false, _) => Guest::throttle(&name).when_triggered(wat),
    }
}

/// Uploads the defaults, so that two footprints are taken with the same policies and equally long histories.
pub(crate) async fn restore_defaults(cluster: &Cluster) {
    for host in cluster.hosts() {
        for hook in Hook::ALL.iter().cycle().take(TO_FILL_HISTORY) {
            host.upload(Upload::new(Builtin::default_for(*hook).component())).await.unwrap();
        }
    }
}
