//! A pause or a withdrawal wins over whatever else is under way, and no read waits for a compile.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, ScopedJoinHandle};
use std::time::Duration;

use evenkeel_engine::{Action, BindingScope, Change, Error, Origin, Pauser, Stage};
use evenkeel_test_guests::misdeed;
use fastrand::Rng;
use parking_lot::Mutex;

use super::mocks::slow_compiler::SlowCompiler;
use super::mocks::{Disk, eventually};
use super::rollout::Site;
use super::*;

const HOOK: Hook = Hook::Poller;

fn components() -> Vec<Vec<u8>> {
    let build = |name| Guest::poller(name).replacing(5).when_triggered(misdeed::PANIC).build();
    ["a", "b", "c", "d", "e", "f"].map(build).into()
}

/// An engine that runs the last of these components, and has only the one before it compiled.
fn engine_with(components: &[Vec<u8>], compiler: &SlowCompiler) -> Engine {
    let engine = Engine::open(evenkeel_engine::MemoryStore::default(), compiler.options()).unwrap();
    for component in components {
        engine.upload(Upload::new(component.clone())).unwrap();
    }
    engine
}

fn answers(engine: &Engine) -> bool {
    call(engine, HOOK, Instant::now() + Duration::from_secs(3600), false).is_some()
}

/// Makes the active version fault often enough to be withdrawn, unless another takes its place first.
fn make_fail(engine: &Engine, number: u64) {
    let start = Instant::now();
    for fault in 1..=5 {
        if engine.status().poller.active.number == number {
            call(engine, HOOK, start + fault * Duration::from_secs(6), true);
        }
    }
}

#[test]
fn a_pause_and_every_read_go_past_rollbacks_that_wait_for_a_compile() {
    let components = components();
    let compiler = SlowCompiler::of(&components);
    let engine = engine_with(&components, &compiler);
    engine.rollback(HOOK).unwrap();

    thread::scope(|scope| {
        let stall = compiler.stall();
        let rollbacks = [(); 2].map(|()| scope.spawn(|| engine.rollback(HOOK).unwrap()));
        eventually("a compile", || stall.holds_a_compile());

        engine.act(Action::Pause(Pauser::Operator), &Origin::default()).unwrap();
        let status = engine.status();
        assert_eq!((status.paused_by, status.poller.active.number), (vec![Pauser::Operator], 5));
        assert_eq!(engine.history().pop().unwrap().change, Change::Paused);
        assert!(engine.explain(None, None, 1).is_empty());
        assert!(engine.component(status.poller.active.digest).is_some());
        assert!(!engine.has_given_up(HOOK, status.poller.active.digest, &Default::default()));
        engine.record(HOOK).unwrap();
        assert!(rollbacks.iter().all(|rollback| !rollback.is_finished()));

        drop(stall);
        while !rollbacks.iter().all(ScopedJoinHandle::is_finished) {
            assert!(!answers(&engine));
        }
    });
    assert_eq!((active(&engine), answers(&engine)), ((3, "c".into()), false));
}

#[test]
fn a_failing_version_stops_at_once_though_its_fallback_has_to_be_compiled() {
    let components = components();
    let compiler = SlowCompiler::of(&components);
    let engine = engine_with(&components, &compiler);
    engine.rollback(HOOK).unwrap();

    let stall = compiler.stall();
    make_fail(&engine, 5);
    eventually("a compile", || stall.holds_a_compile());
    assert_eq!((active(&engine).0, answers(&engine)), (5, false));
    drop(stall);
    eventually("the withdrawal", || active(&engine).0 == 4);
    assert!(answers(&engine));

    // An upload need not wait for that compile, and does not save the failing version from its withdrawal.
    let stall = compiler.stall();
    make_fail(&engine, 4);
    let pass_through = Upload::new(evenkeel_engine::Builtin::PassThrough.component()).hook(HOOK);
    let entries = engine.upload(pass_through).unwrap();
    assert!(matches!(entries[1].change, Change::Withdrawn { from: 4, .. }), "{entries:?}");
    drop(stall);
    assert_eq!(engine.rollback(HOOK).unwrap().number, 3);
}

/// Makes one change of any kind but the operator's pause. Many are refused, which is as good a test.
fn make_random_change(engine: &Engine, components: &[Vec<u8>], mut rng: Rng) {
    let scope = BindingScope::new(None, (rng.u8(..5) == 0).then(|| "queue-1*".into()));
    let stage = [None, None, None, Some(Stage::Shadow), Some(Stage::Canary(60.0))][rng.usize(..5)];
    let component = components[rng.usize(..components.len())].clone();
    let act = |action| engine.act(action, &Origin::default());

    let outcome = match rng.u8(..18) {
        0..=6 => engine.upload(Upload::new(component).scope(scope).stage(stage)),
        7 => engine.upload(Upload::of_active(HOOK).scope(scope).stage(stage).fuel(rng.u64(500_000..900_000))),
        8..=11 => act(Action::RollBack(HOOK, scope)),
        12 => act(Action::PromoteIn(HOOK, scope)),
        13 => act(Action::Canary { hook: HOOK, percent: 90.0, guards: None }),
        14 => act(Action::Unbind(BindingScope::new(None, Some("queue-1*".into())))),
        15 => act(Action::Unbar(HOOK, None)),
        16 => act(Action::Pause(Pauser::File)).and(act(Action::Resume(Pauser::File))),
        _ => act(Action::Resume(Pauser::File)),
    };
    if let Err(error) = outcome {
        let is_expected = matches!(
            error,
            Error::Conflict(_) | Error::NothingToRollBack(_) | Error::Store(_) | Error::PauseNotSaved(_)
        ) || error.to_string().contains("canary to rule")
            || error.to_string().contains("selects no fleet");
        assert!(is_expected, "{error}");
    }
}

/// What the test has done, and so what must hold whatever else happens.
#[derive(Default)]
struct Promises {
    is_paused: bool,
    /// The versions that have failed too often to answer again.
    failed: Vec<u64>,
}

impl Promises {
    fn check(&self, site: &Site) {
        let has_answered = answers(&site.engine);
        let status = site.engine.status();
        assert_eq!(status.paused_by.contains(&Pauser::Operator), self.is_paused);
        if self.is_paused {
            assert!(!has_answered, "a pause was lifted");
            assert_eq!([0, 12].map(|queue| site.offer(queue, "worker", 50, 1)), [1, 1], "a pause was lifted");
        }
        let number = status.poller.active.number;
        assert!(!has_answered || !self.failed.contains(&number), "version {number} outlived its withdrawal");
    }

    fn toggle_pause(&mut self, engine: &Engine) {
        let action = if self.is_paused { Action::Resume } else { Action::Pause };
        match engine.act(action(Pauser::Operator), &Origin::default()) {
            Ok(_) | Err(Error::PauseNotSaved(_)) => self.is_paused = !self.is_paused,
            Err(error) => assert!(self.is_paused && matches!(error, Error::Store(_)), "{error}"),
        }
    }

    fn make_active_version_fail(&mut self, engine: &Engine) {
        let before = engine.status();
        let number = before.poller.active.number;
        if number == 0 || !before.paused_by.is_empty() {
            return;
        }
        make_fail(engine, number);

        // Any other change meanwhile may have spared the version some of its faults.
        let revision = engine.status().revision;
        let history = engine.history();
        let is_undisturbed = engine.status().revision == revision
            && (history.iter().rev().take((revision - before.revision) as usize))
                .all(|entry| matches!(entry.change, Change::Withdrawn { .. }));
        if is_undisturbed {
            self.failed.push(number);
        }
    }
}

/// Sets a flag even if its thread panics.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

/// The seed fixes the steps. The system's scheduler adds to the ways in which they overlap.
#[test]
fn under_any_interleaving_a_pause_and_a_withdrawal_win() {
    let seed = std::env::var("EVENKEEL_SEED").map_or(14, |seed| seed.parse().unwrap());
    println!("EVENKEEL_SEED={seed}");
    let mut rng = Rng::with_seed(seed);

    let components = components();
    let compiler = SlowCompiler::of(&components);
    let directory = tempfile::tempdir().unwrap();
    let disk = Disk::default();
    let open = || Site::on(Engine::open(disk.store(directory.path()), compiler.options()).unwrap());
    let site = open();
    let promises = Mutex::new(Promises::default());
    let has_ended = AtomicBool::new(false);
    let mut checks_past_a_compile = 0;

    thread::scope(|scope| {
        let _end = SetOnDrop(&has_ended);
        scope.spawn(|| {
            while !has_ended.load(SeqCst) {
                promises.lock().check(&site);
                thread::sleep(Duration::from_micros(200));
            }
        });

        let mut stall = None;
        let mut changes = Vec::new();
        for _ in 0..500 {
            match rng.u8(..24) {
                0 | 1 if stall.is_none() => stall = Some(compiler.stall()),
                0 | 1 => stall = None,
                2 | 3 => disk.set_full(rng.u8(..3) == 0),
                4..=6 => promises.lock().toggle_pause(&site.engine),
                7..=9 => promises.lock().make_active_version_fail(&site.engine),
                _ => {
                    let rng = rng.fork();
                    changes.push(scope.spawn(|| make_random_change(&site.engine, &components, rng)));
                }
            }

            let is_stalled = || stall.as_ref().is_some_and(|stall| stall.holds_a_compile());
            if rng.bool() {
                eventually("changes end", || {
                    is_stalled() || changes.iter().all(ScopedJoinHandle::is_finished)
                });
            }
            promises.lock().check(&site);
            checks_past_a_compile += u32::from(is_stalled() && promises.lock().is_paused);
        }

        drop(stall);
        eventually("the last changes end", || changes.iter().all(ScopedJoinHandle::is_finished));
    });

    let promises = promises.into_inner();
    println!(
        "{checks_past_a_compile} checks of a pause past a compile, {} withdrawals",
        promises.failed.len()
    );
    assert!(checks_past_a_compile > 0 && !promises.failed.is_empty(), "the steps tried too little");

    disk.set_full(false);
    eventually("the last withdrawal", || !promises.failed.contains(&active(&site.engine).0));
    drop(site);
    let site = open();
    promises.check(&site);
    while let Ok(version) = site.engine.rollback(HOOK) {
        assert!(!promises.failed.contains(&version.number), "a rollback reached a withdrawn version");
    }
}
