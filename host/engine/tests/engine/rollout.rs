//! Shadows, canaries, bindings and the pause, as fleets and streams meet them.

use std::sync::Arc;
use std::time::Duration;

use evenkeel_engine::{
    Action, BindingScope, Builtin, CandidateStatus, Change, Error, Guards, Origin, Pauser, Stage,
};
use evenkeel_fleet::{FleetConfig, Fleets, Poll, Worker};
use evenkeel_policy::Pattern;
use evenkeel_policy::hook::ThrottleHook;
use evenkeel_policy::throttle::{Namespace, StreamId};
use evenkeel_test_guests::misdeed;

use super::*;

/// Twenty queues of one namespace. Each policy here replaces a suggestion with its own number.
pub(crate) struct Site {
    pub(crate) engine: Engine,
    fleets: Fleets,
    now: Instant,
}

impl Site {
    pub(crate) fn on(engine: Engine) -> Self {
        let mut config = FleetConfig::default();
        config.guard = false;
        let site = Self { fleets: Fleets::new(engine.poller_hook(), config), engine, now: Instant::now() };
        site.deltas();
        site
    }

    pub(crate) fn new() -> Self {
        Self::on(Engine::in_memory().unwrap())
    }

    pub(crate) fn offer(&self, queue: usize, worker: &str, target: u32, proposed: i32) -> i32 {
        let poll = Poll::activity(Worker::new("shop", format!("queue-{queue}"), worker)).target(target);
        self.fleets.open_poll(self.now, &poll).answer(self.now, proposed, None).unwrap_or(0)
    }

    fn deltas(&self) -> Vec<i32> {
        (0..20).map(|queue| self.offer(queue, "worker", 50, 1)).collect()
    }

    fn act(&self, action: Action) {
        self.engine.act(action, &Origin::default()).unwrap();
    }

    /// Waits until the shadow's thread has compared this many decisions.
    fn candidate_after(&self, hook: Hook, decisions: u64) -> CandidateStatus {
        let compared = |status: &CandidateStatus| {
            status
                .shadow
                .iter()
                .map(|shadow| shadow.agreements + shadow.disagreements.values().sum::<u64>())
                .sum::<u64>()
        };
        let statuses = std::iter::repeat_with(|| self.engine.status()[hook].candidate.clone().unwrap());
        statuses
            .inspect(|_| std::thread::yield_now())
            .take(10_000_000)
            .find(|status| compared(status) == decisions)
            .unwrap()
    }

    fn last_change(&self) -> String {
        self.engine.history().pop().unwrap().change.to_string()
    }
}

fn replacing(delta: i32) -> Upload {
    Upload::new(Guest::poller("replacing").replacing(delta).build())
}

fn queues(pattern: &str) -> BindingScope {
    BindingScope::new(None, Some(pattern.into()))
}

#[test]
fn a_shadow_changes_nothing_and_has_its_own_memory_and_weights() {
    let site = Site::new();
    site.engine.upload(Upload::new(Guest::poller("counting").counting().build())).unwrap();
    site.deltas();
    site.engine
        .upload(Upload::new(Guest::poller("counting").counting().build()).stage(Stage::Shadow))
        .unwrap();
    assert_eq!(site.deltas(), [1; 20]);
    let shadow = site.candidate_after(Hook::Poller, 20).shadow.unwrap();
    assert_eq!((shadow.disagreements["another weight"], shadow.samples.len()), (20, 10));
    assert!(
        shadow.samples[0]
            .ends_with("active forward and set weight 0.002, shadow forward and set weight 0.001"),
        "{shadow:?}"
    );

    site.engine.upload(replacing(3).stage(Stage::Shadow)).unwrap();
    assert_eq!(site.deltas(), [1; 20]);
    let status = site.candidate_after(Hook::Poller, 20);
    assert!(status.mean_fuel > 0 && status.shadow.unwrap().disagreements["more pollers"] == 20);
    site.act(Action::Promote(Hook::Poller));
    assert_eq!((site.deltas(), site.engine.status().poller.candidate.is_none()), (vec![3; 20], true));
}

#[test]
fn a_shadow_of_the_active_policy_agrees_with_it() {
    let site = Site::new();
    site.engine.upload(Upload::of_active(Hook::Poller).stage(Stage::Shadow)).unwrap();
    for round in 0..300 {
        let worker = ["big", "small", "capped"][round % 3];
        let target = [30, 5 + round as u32 / 30, 2][round % 3];
        let proposed = i32::from(round % 4 == 0);
        site.offer(99, worker, target, proposed);
    }
    assert_eq!(site.candidate_after(Hook::Poller, 300).shadow.unwrap().agreements, 300);
}

#[test]
fn a_canary_rules_whole_fleets_and_the_same_ones_after_a_restart() {
    let directory = tempfile::tempdir().unwrap();
    let open = || Site::on(open_in(&directory));
    let site = open();
    let refusal = site.engine.upload(replacing(2).stage(Stage::Canary(0.001))).unwrap_err().to_string();
    assert!(refusal.contains("selects no fleet; the least that selects one is"), "{refusal}");
    let ruled = [30.0, 60.0].map(|percent| {
        site.engine.upload(replacing(2).stage(Stage::Canary(percent))).unwrap();
        site.deltas()
    });
    assert!(
        ruled[0].contains(&2)
            && ruled[1].contains(&1)
            && ruled[0].iter().zip(&ruled[1]).all(|(few, more)| few <= more)
    );
    assert_eq!(Vec::from_iter((0..20).map(|queue| site.offer(queue, "another", 50, 1))), ruled[1]);

    let canary = site.engine.status().poller.candidate.unwrap().canary.unwrap();
    assert_eq!(
        (canary.selected.len(), canary.rest_count),
        (ruled[1].iter().filter(|&&delta| delta == 2).count(), 20 - canary.selected_count)
    );
    drop(site);
    let site = open();
    assert_eq!(site.deltas(), ruled[1]);
    site.act(Action::RollBack(Hook::Poller, BindingScope::default()));
    assert_eq!((site.deltas(), site.last_change()), (vec![1; 20], "rolled back from version 2".into()));
}

#[test]
fn a_candidate_is_withdrawn_at_its_first_fault_or_when_it_breaks_a_guard() {
    let mut site = Site::new();
    site.engine
        .upload(
            Upload::new(Guest::poller("bad").when_triggered(misdeed::PANIC).build())
                .stage(Stage::Canary(100.0)),
        )
        .unwrap();
    assert_eq!(site.offer(0, "worker", 50, TRIGGER.into()), i32::from(TRIGGER));
    assert!(site.engine.status().poller.candidate.is_none() && site.last_change().contains("last words"));

    let mut guards = Guards::default();
    guards.max_imbalance = Some(2.0);
    site.engine.upload(Upload::new(Builtin::PassThrough.component()).hook(Hook::Poller)).unwrap();
    let run = |site: &mut Site, queue, small| {
        for _ in 0..25 {
            site.now += Duration::from_secs(1);
            for (worker, target) in [("worker", 50), ("small", small)] {
                site.offer(queue, worker, target, 0);
            }
        }
    };
    run(&mut site, 0, 5);
    site.engine.upload(Upload::of_active(Hook::Poller).stage(Stage::Canary(100.0)).guards(guards)).unwrap();
    for action in [Action::Pause(Pauser::Operator), Action::Resume(Pauser::Operator)] {
        site.act(action);
        run(&mut site, 0, 10);
    }
    let status = site.engine.status().poller.candidate.expect("it is over the guard, and better than before");
    let first = &status.canary.unwrap().selected[0];
    assert_eq!(
        (&first.name[..], first.before.imbalance, first.now.imbalance),
        ("shop/queue-0 activity", Some(10.0), Some(5.0))
    );
    run(&mut site, 1, 10);
    assert!(
        site.last_change().contains("on shop/queue-1 activity, its imbalance was 4.6, over the guard of 2"),
        "{}",
        site.last_change()
    );
}

#[test]
fn the_most_specific_binding_wins_and_each_rolls_back_by_itself() {
    let site = Site::new();
    for (delta, pattern) in [(4, "queue-12"), (2, "*"), (3, "queue-1*"), (5, "queue-1*")] {
        site.engine.upload(replacing(delta).scope(queues(pattern))).unwrap();
    }
    let sample = || [0, 11, 12].map(|queue| site.deltas()[queue]);
    assert_eq!(sample(), [2, 5, 4]);
    site.engine.upload(replacing(9).scope(queues("queue-1*")).stage(Stage::Canary(100.0))).unwrap();
    for expected in [[2, 9, 4], [2, 5, 4], [2, 3, 4]] {
        assert_eq!(sample(), expected);
        site.act(Action::RollBack(Hook::Poller, queues("queue-1*")));
    }
    site.act(Action::Unbind(queues("queue-12")));
    assert!(
        sample() == [2; 3]
            && site.engine.act(Action::Unbind(queues("queue-12")), &Origin::default()).is_err()
    );
}

fn listed(stream: &Arc<dyn ThrottleHook>) -> usize {
    let mut question = ThrottleQuestion::default();
    question.seen.namespaces.push(Namespace::new("shop"));
    stream.decide(Instant::now(), &mut |_| question.clone()).unwrap().listed.len()
}

#[test]
fn a_pause_beats_everything_on_both_hooks_and_outlasts_a_restart() {
    let directory = tempfile::tempdir().unwrap();
    let open = || Site::on(open_in(&directory));
    let site = open();
    site.engine.upload(Upload::new(Guest::throttle("harsh").listing_everybody().build())).unwrap();
    site.engine.upload(replacing(2).scope(queues("queue-0"))).unwrap();
    for pauser in [Pauser::Operator, Pauser::File] {
        site.act(Action::Pause(pauser));
    }
    site.engine.upload(replacing(3).stage(Stage::Canary(100.0))).unwrap();
    drop(site);

    let site = open();
    let stream = site.engine.throttle_hook().for_stream(StreamId::default()).unwrap();
    for pauser in [Pauser::Operator, Pauser::File] {
        assert_eq!((site.deltas(), listed(&stream)), (vec![1; 20], 0));
        site.act(Action::Resume(pauser));
    }
    assert_eq!((&site.deltas()[..2], listed(&stream)), (&[2, 3][..], 3));
}

#[test]
fn a_throttle_candidate_shadows_and_rules_streams() {
    let site = Site::new();
    let stream = site.engine.throttle_hook().for_stream(StreamId::default()).unwrap();
    let harsh = || Upload::new(Guest::throttle("harsh").listing_everybody().build());
    site.engine.upload(harsh().stage(Stage::Shadow)).unwrap();
    assert_eq!(
        (
            listed(&stream),
            site.candidate_after(Hook::Throttle, 1).shadow.unwrap().disagreements["lists more"]
        ),
        (0, 1)
    );
    site.engine.upload(harsh().stage(Stage::Canary(100.0))).unwrap();
    assert_eq!(listed(&stream), 3);
    let explained = site.engine.explain(None, Some(&Pattern::new("shop")), 100);
    let answers =
        explained.iter().filter(|one| one.hook == Hook::Throttle).map(|one| (one.version, &one.answered[..]));
    assert_eq!(Vec::from_iter(answers), [(2, "listed"), (0, "not listed")]);
}

#[test]
fn a_change_that_did_not_see_the_last_one_is_a_conflict() {
    let engine = Engine::in_memory().unwrap();
    let seen = |by: &str| Origin::by(by).revision(0);
    engine.upload(replacing(2).origin(seen("ana"))).unwrap();
    for late in [
        engine.upload(replacing(3).origin(seen("bo"))),
        engine.act(Action::RollBack(Hook::Poller, BindingScope::default()), &seen("bo")),
    ] {
        assert!(matches!(late, Err(Error::Conflict(message)) if message.contains("ana uploaded")));
    }
    engine.upload(Upload::new(Builtin::NoisyNeighbor.component()).origin(seen("bo"))).unwrap();
}

#[test]
fn new_settings_are_a_version_and_what_was_rolled_back_is_remembered() {
    let engine = Engine::in_memory().unwrap();
    let settings = "withhold_only = true".parse().unwrap();
    let version =
        engine.upload(Upload::of_active(Hook::Poller).settings(Some(settings))).unwrap().remove(0).active;
    assert_eq!((version.number, &version.name[..]), (1, "fair-share"));
    let other = engine.upload(replacing(2)).unwrap().remove(0).active;
    for _ in 0..2 {
        engine.rollback(Hook::Poller).unwrap();
    }
    let given_up = |digest, settings| engine.has_given_up(Hook::Poller, digest, settings);
    assert_eq!(
        [
            given_up(version.digest, &version.settings),
            given_up(version.digest, &other.settings),
            given_up(other.digest, &version.settings)
        ],
        [true, false, true]
    );
    assert!(matches!(engine.history().pop().unwrap().change, Change::RolledBack { from: 1 }));
}

#[test]
fn a_sample_shows_a_weight_that_the_shadow_set_earlier() {
    let site = Site::new();
    site.engine
        .upload(Upload::new(Guest::poller("heavy").weighing("3").build()).stage(Stage::Shadow))
        .unwrap();
    for _ in 0..2 {
        site.offer(0, "worker", 50, 0);
    }
    let samples = site.candidate_after(Hook::Poller, 2).shadow.unwrap().samples;
    assert!(
        samples[0].ends_with("active forward with weight 1, shadow forward and set weight 3"),
        "{samples:?}"
    );
    assert!(
        samples[1].ends_with("active forward with weight 1, shadow forward with weight 3"),
        "{samples:?}"
    );
}

#[test]
fn a_shadow_becomes_a_canary_with_all_that_it_had() {
    let site = Site::new();
    let to_canary = |percent, guards| {
        site.engine.act(Action::Canary { hook: Hook::Poller, percent, guards }, &Origin::default())
    };
    assert!(to_canary(100.0, None).unwrap_err().to_string().contains("has no candidate"));

    let mut guards = Guards::default();
    guards.max_faults = 2;
    let terms = replacing(3).settings("x = 1".parse().ok()).fuel(5000).scope(queues("queue-1*"));
    site.engine.upload(terms.stage(Stage::Shadow).guards(guards)).unwrap();
    let shadow = site.engine.status().poller.candidate.unwrap();

    let mut on_lag = Guards::default();
    on_lag.max_lag = Some(Duration::from_secs(1));
    for (percent, guards) in [(0.001, None), (101.0, None), (100.0, Some(on_lag))] {
        assert!(matches!(to_canary(percent, guards), Err(Error::Refused(_))), "{percent}");
    }

    to_canary(100.0, None).unwrap();
    let canary = site.engine.status().poller.candidate.unwrap();
    assert_eq!((canary.version, canary.scope, canary.guards), (shadow.version, shadow.scope, guards));
    assert_eq!((canary.stage, &site.deltas()[..2]), (Stage::Canary(100.0), &[1, 3][..]));
}

#[test]
fn a_promotion_takes_a_scope_within_that_of_the_candidate() {
    let site = Site::new();
    let promote =
        |pattern| site.engine.act(Action::PromoteIn(Hook::Poller, queues(pattern)), &Origin::default());
    site.engine.upload(replacing(3).scope(queues("queue-1?")).stage(Stage::Shadow)).unwrap();
    for outside in ["queue-2", "queue-1*"] {
        assert!(promote(outside).unwrap_err().to_string().contains("is not within"), "{outside}");
    }

    assert_eq!(promote("queue-12").unwrap()[0].scope, queues("queue-12"));
    assert_eq!(site.deltas()[11..=13], [1, 3, 1]);

    site.engine.upload(Upload::of_active(Hook::Throttle).stage(Stage::Shadow)).unwrap();
    let bound = site.engine.act(Action::PromoteIn(Hook::Throttle, queues("queue-1")), &Origin::default());
    assert!(matches!(bound, Err(Error::Refused(_))));
}

#[test]
fn what_is_barred_is_listed_and_can_be_allowed_again_for_good() {
    let directory = tempfile::tempdir().unwrap();
    let engine = open_in(&directory);
    let digests = [2, 3, 4].map(|delta| {
        let digest = engine.upload(replacing(delta)).unwrap()[0].active.digest;
        engine.rollback(Hook::Poller).unwrap();
        digest
    });
    let barred = |engine: &Engine| Vec::from_iter(engine.status().poller.barred.iter().map(|one| one.digest));
    let unbar = |engine: &Engine, digest| engine.act(Action::Unbar(Hook::Poller, digest), &Origin::default());
    assert_eq!(barred(&engine), digests);

    unbar(&engine, Some(digests[0])).unwrap();
    assert!(unbar(&engine, Some(digests[0])).unwrap_err().to_string().contains("is not barred"));
    drop(engine);

    let engine = open_in(&directory);
    assert!(!engine.has_given_up(Hook::Poller, digests[0], &Default::default()));
    assert_eq!(barred(&engine), digests[1..]);
    assert_eq!([(); 2].map(|()| unbar(&engine, None).unwrap().len()), [1, 0]);
    assert!(barred(&engine).is_empty());
}
