//! A change every second: sound and faulty policies, shadows, rollbacks, pauses, drains and backlog migrations.
//!
//! With the store away, a change holds at its member and does not fail. So no error is put down to that.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use evenkeel::Host;
use evenkeel::engine::{Action, Change, Error, Hook, Origin, Pauser, Scope, Stage};
use evenkeel_testbed::http;
use fastrand::Rng;
use serde_json::json;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, interval};

use crate::cluster::Cluster;
use crate::group::{ADMIN_TOKEN, Group};
use crate::policies;
use crate::workers::{DRAINABLE, identity_of};

const CHANGE_EVERY: Duration = Duration::from_secs(1);

/// The operator goes round these, so that a short run has them all. The group comes late, so that the limits of
/// [`set_limits`] meet the first flood.
const ROUND: [Subject; 12] = [
    Subject::Server,
    Subject::Relay,
    Subject::DirectReceiver,
    Subject::RelayedReceiver,
    Subject::Backlog,
    Subject::Drain,
    Subject::Group(Hook::Dispatch),
    Subject::Group(Hook::Admission),
    Subject::Group(Hook::Poller),
    Subject::Drain,
    Subject::Group(Hook::Dispatch),
    Subject::Group(Hook::Admission),
];

#[derive(Clone, Copy)]
enum Subject {
    /// Only the server's poller policy changes, so that the group's limits and rates are the only ones.
    Server,
    Relay,
    DirectReceiver,
    RelayedReceiver,
    Backlog,
    Drain,
    Group(Hook),
}

#[derive(Default)]
pub(crate) struct Changes {
    pub(crate) of_policies: usize,
    pub(crate) drains_and_resumes: usize,
    /// How many versions the hosts have withdrawn.
    pub(crate) withdrawals: usize,
}

/// Puts a limit on tasks and a rate on tenants, so that polls are held and starts refused whatever the seed.
pub(crate) async fn set_limits(group: &Group) {
    group.survivor().upload(policies::least_loaded(policies::FLEET_LIMIT)).await.unwrap();
    group.survivor().upload(policies::fair_tenants(policies::TENANT_RATE)).await.unwrap();
    group.await_agreement().await;
}

pub(crate) async fn keep_changing(cluster: &Cluster, mut rng: Rng, until: Instant) -> Changes {
    let began = SystemTime::now();
    let mut pace = interval(CHANGE_EVERY);
    let mut changes = Changes::default();
    let mut withdrawal_times = BTreeSet::new();
    for subject in ROUND.into_iter().cycle() {
        if pace.tick().await >= until {
            break;
        }
        change(cluster, subject, &mut rng, &mut changes).await;

        let history = cluster.lasting_hosts().flat_map(|host| host.engine().history());
        let withdrawals = history.filter(|entry| matches!(entry.change, Change::Withdrawn { .. }));
        withdrawal_times.extend(withdrawals.map(|entry| entry.at).filter(|at| *at >= began));
    }
    Changes { withdrawals: withdrawal_times.len(), ..changes }
}

async fn change(cluster: &Cluster, subject: Subject, rng: &mut Rng, changes: &mut Changes) {
    let member = rng.choice(cluster.group.running()).expect("the survivor is running");
    let (host, hook): (&Host, Hook) = match subject {
        Subject::Server => (&cluster.server, Hook::Poller),
        Subject::Relay => (&cluster.relay, Hook::Throttle),
        Subject::DirectReceiver => (&cluster.direct.host, Hook::Throttle),
        Subject::RelayedReceiver => (&cluster.relayed.host, Hook::Throttle),
        Subject::Group(hook) => (&*member, hook),
        Subject::Backlog => {
            cluster.server.matcher().set_fairness(rng.bool());
            return;
        }
        Subject::Drain => {
            set_drained(&member, rng.usize(..DRAINABLE), rng.bool()).await;
            changes.drains_and_resumes += 1;
            return;
        }
    };
    let has_changed = change_policy(host, hook, rng).await;
    changes.of_policies += usize::from(has_changed);
}

/// Returns whether anything has changed.
async fn change_policy(host: &Host, hook: Hook, rng: &mut Rng) -> bool {
    // A change at another member can overrule a resume, and the pause would then spare the policies for long.
    resume(host).await;

    let upload = match rng.u8(..10) {
        0..=2 => policies::sound(hook, rng),
        3 => policies::pass_through(hook),
        4 | 5 => policies::faulty(hook, rng),
        6 => policies::faulty(hook, rng).stage(Stage::Shadow),
        7 => policies::sound(hook, rng).stage(Stage::Shadow),
        8 => return roll_back(host, hook).await,
        _ => {
            act(host, Action::Pause(Pauser::Operator)).await.unwrap();
            resume(host).await;
            return true;
        }
    };
    host.upload(upload).await.unwrap();
    true
}

/// Returns whether it has rolled back. A withdrawal that comes first is a conflict.
async fn roll_back(host: &Host, hook: Hook) -> bool {
    match act(host, Action::RollBack(hook, Scope::default())).await {
        Ok(()) => true,
        Err(Error::NothingToRollBack(_) | Error::Conflict(_)) => false,
        Err(error) => panic!("{error}"),
    }
}

/// Lifts any pause. It is a conflict if the member makes an overruled pause again at the same time.
pub(crate) async fn resume(host: &Host) {
    while !host.engine().status().paused_by.is_empty() {
        match act(host, Action::Resume(Pauser::Operator)).await {
            Ok(()) | Err(Error::Conflict(_)) => {}
            Err(error) => panic!("{error}"),
        }
    }
}

pub(crate) async fn act(host: &Host, action: Action) -> Result<(), Error> {
    let engine = host.engine().clone();
    spawn_blocking(move || engine.act(action, &Origin::default()).map(drop)).await.unwrap()
}

/// Drains or resumes the workers in one place. Only the admin API tells the group of that.
pub(crate) async fn set_drained(member: &Host, place: usize, is_drained: bool) {
    let route = if is_drained { "drain" } else { "resume" };
    let url = format!("http://{}/v1/workers/{route}", member.admin_address().unwrap());
    let body = json!({ "identity": identity_of(place) }).to_string();
    let post = move || {
        let request = http().post(url).header("authorization", format!("Bearer {ADMIN_TOKEN}"));
        let mut response = request.content_type("application/json").send(body).unwrap();
        let answer = response.body_mut().read_to_string().unwrap();
        assert!(response.status().is_success(), "a {route} has failed: {answer}");
    };
    spawn_blocking(post).await.unwrap();
}
