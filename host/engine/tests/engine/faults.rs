//! What a fault costs, and when a version is withdrawn.

use std::io::Write;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use evenkeel_engine::{Change, Digest, PolicyStore};
use evenkeel_test_guests::misdeed;
use parking_lot::Mutex;

use super::*;

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn a_misdeed_costs_one_answer_and_is_named() {
    let engine = Engine::in_memory().unwrap();
    let cases = [
        (Hook::Poller, misdeed::PANIC, "`unreachable` instruction executed; last log line: last words"),
        (Hook::Poller, misdeed::LOOP, "used up its 2000000 fuel"),
        (Hook::Poller, misdeed::RECURSE, "overflowed its stack"),
        (Hook::Poller, misdeed::HOARD, "needed 713"),
        (Hook::Poller, misdeed::CHATTER, "called the host over 4096 times"),
        (Hook::Poller, misdeed::SHOUT, "too much data"),
        (Hook::Poller, misdeed::GIBBERISH, "broke the contract"),
        (Hook::Throttle, misdeed::LOOP, "used up its 200000000 fuel"),
        (Hook::Throttle, misdeed::FLOOD, "too much data"),
        (Hook::Throttle, misdeed::OVERFILL, "limited to 4096 bytes"),
    ];
    for (hook, misdeed, expected) in cases {
        let guest = if hook == Hook::Poller { Guest::poller("bad") } else { Guest::throttle("bad") };
        upload(&engine, &guest.when_triggered(misdeed));
        let now = Instant::now();
        let faults = engine.status()[hook].faults;
        assert_eq!(call(&engine, hook, now, true), None, "{misdeed}");
        assert!(call(&engine, hook, now + SECOND, false).is_some(), "{misdeed}");

        let status = &engine.status()[hook];
        assert_eq!((status.faults, &*status.active.name), (faults + 1, "bad"));
        assert!(status.last_fault.as_ref().unwrap().contains(expected), "{misdeed}: {:?}", status.last_fault);
    }
}

#[test]
fn instances_are_rebuilt_only_after_a_backoff() {
    let engine = Engine::in_memory().unwrap();
    let now = Instant::now();
    let hook = engine.poller_hook();
    upload(&engine, &Guest::poller("bad").when_triggered(misdeed::PANIC));
    let mut seen = Observation::new(Names::default(), Details::default());
    seen.proposed = TRIGGER.into();
    let mut calls = 0;
    // Through the hook alone, at one instant: once every instance is spent, nothing is asked.
    for _ in 0..100 {
        hook.decide(now, &mut |_| {
            calls += 1;
            PollerQuestion { seen: seen.clone(), memory: PollerMemory::default() }
        });
    }
    let status = engine.status().poller;
    if status.active.name == "bad" {
        assert_eq!((status.faults, status.fallbacks), (calls, 100));
        assert_eq!(call(&engine, Hook::Poller, now, false), None);
    }
    assert!(status.faults <= 16, "one for each instance");
    assert!(call(&engine, Hook::Poller, now + 10 * SECOND, false).is_some());
}

pub(crate) fn fail_five_times(engine: &Engine) {
    let start = Instant::now();
    for second in 0..5 {
        assert_eq!(call(engine, Hook::Poller, start + second * SECOND, true), None);
    }
}

#[test]
fn a_version_that_keeps_failing_gives_way_to_the_previous_and_at_last_to_the_built_in() {
    let engine = Engine::in_memory().unwrap();
    upload(&engine, &Guest::poller("first").when_triggered(misdeed::LOOP));
    upload(&engine, &Guest::poller("second").when_triggered(misdeed::PANIC));
    for (expected, from, cause) in
        [((1, "first".into()), 2, "last words"), ((0, "fair-share".into()), 1, "fuel")]
    {
        fail_five_times(&engine);
        assert_eq!(active(&engine), expected);
        let change = engine.history().pop().unwrap().change;
        assert!(
            matches!(&change, Change::Withdrawn { from: number, reason } if *number == from && reason.contains(cause)),
            "{change:?}"
        );
    }
    assert!(call(&engine, Hook::Poller, Instant::now(), true).is_some());
}

#[test]
fn a_withdrawn_component_does_not_come_back_as_an_earlier_version() {
    let engine = Engine::in_memory().unwrap();
    for name in ["twice", "between", "twice"] {
        upload(&engine, &Guest::poller(name).when_triggered(misdeed::PANIC));
    }
    for expected in ["between", "fair-share"] {
        fail_five_times(&engine);
        assert_eq!(active(&engine).1, expected);
    }
}

/// Signals each save, and fails all after the first.
struct FailingStore {
    saves: mpsc::Sender<()>,
    is_full: bool,
}

impl PolicyStore for FailingStore {
    fn load_state(&mut self) -> std::io::Result<Option<Vec<u8>>> {
        Ok(None)
    }

    fn save_state(&mut self, _: &[u8]) -> std::io::Result<()> {
        self.saves.send(()).unwrap();
        if self.is_full {
            return Err(std::io::ErrorKind::StorageFull.into());
        }
        self.is_full = true;
        Ok(())
    }

    fn load_component(&mut self, _: Digest) -> std::io::Result<Vec<u8>> {
        Err(std::io::ErrorKind::NotFound.into())
    }

    fn save_component(&mut self, _: Digest, _: &[u8]) -> std::io::Result<()> {
        Ok(())
    }

    fn retain_components(&mut self, _: &[Digest]) -> std::io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_full_disk_stops_an_operators_change_but_not_an_unattended_withdrawal() {
    let (saved, saves) = mpsc::channel();
    let engine = Engine::open(FailingStore { saves: saved, is_full: false }, Default::default()).unwrap();
    upload(&engine, &Guest::poller("bad").when_triggered(misdeed::PANIC));
    assert!(engine.upload(Upload::new(Guest::poller("unsaved").build())).is_err());
    assert!(engine.rollback(Hook::Poller).is_err());
    assert_eq!((active(&engine), saves.try_iter().count()), ((1, "bad".into()), 3));

    fail_five_times(&engine);
    saves.recv_timeout(60 * SECOND).expect("the supervisor acts with nobody asking");
    assert!(call(&engine, Hook::Poller, Instant::now(), true).is_some());
    saves.recv_timeout(60 * SECOND).expect("the save is tried again");
    assert!(engine.status().unsaved.is_some());
}

#[test]
fn an_instance_with_a_costly_start_is_rebuilt_by_the_supervisor() {
    let log = Log::default();
    let writer = log.clone();
    let engine = Engine::in_memory().unwrap();
    let count_to_a_million = "(local.set 0 (i32.const 1000000))
        (loop $again (br_if $again (local.tee 0 (i32.sub (local.get 0) (i32.const 1)))))";
    let logs_its_start = format!("(call $log (i32.const 256) (i32.const 4)) {count_to_a_million}");
    upload(&engine, &Guest::poller("costly").on_configure(&logs_its_start).when_triggered("unreachable"));

    // This subscriber sees only what happens on the calling thread.
    let subscriber = tracing_subscriber::fmt().with_ansi(false).with_writer(move || writer.clone());
    tracing::subscriber::with_default(subscriber.finish(), || {
        let mut now = Instant::now();
        // There are more faults than instances, and too far apart for a withdrawal.
        for _ in 0..20 {
            now += 100 * SECOND;
            call(&engine, Hook::Poller, now, true);
            mocks::eventually("an answer", || {
                call(&engine, Hook::Poller, now + 10 * SECOND, false).is_some()
            });
        }
    });

    let log = String::from_utf8(log.0.lock().clone()).unwrap();
    assert_eq!((engine.status().poller.faults, active(&engine).0), (20, 1));
    assert!(log.contains("policy faulted") && !log.contains("policy log"), "{log}");
}

#[test]
fn undecodable_memory_is_counted() {
    let engine = Engine::in_memory().unwrap();
    let memory = PollerMemory { fleet: [7; 4], pool: [0; 4] };
    let question = PollerQuestion { seen: Observation::new(Names::default(), Details::default()), memory };
    assert!(engine.poller_hook().decide(Instant::now(), &mut |_| question.clone()).is_some());
    upload(&engine, &Guest::poller("next"));
    assert_eq!(engine.status().poller.memory_discards, 1);
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[test]
fn swaps_faults_and_rollbacks_are_logged_with_hook_and_digest() {
    let (saved, _saves) = mpsc::channel();
    let log = Log::default();
    let writer = log.clone();
    // Global, as the supervisor logs from its own thread. Other tests' lines have other digests.
    tracing_subscriber::fmt().with_ansi(false).with_writer(move || writer.clone()).init();
    let engine = Engine::in_memory().unwrap();
    let guest = Guest::poller("logged").when_triggered(misdeed::PANIC);
    upload(&engine, &guest);
    upload(&engine, &Guest::poller("next"));
    engine.rollback(Hook::Poller).unwrap();
    fail_five_times(&engine);
    engine.status();

    let unsaved = Guest::poller("never saved").build();
    let full = FailingStore { saves: saved, is_full: true };
    assert!(Engine::open(full, Default::default()).unwrap().upload(Upload::new(unsaved.clone())).is_err());

    let log = String::from_utf8(log.0.lock().clone()).unwrap();
    assert!(!log.contains(&Digest::of(&unsaved).to_string()), "{log}");
    for event in ["policy swapped", "policy rolled back", "policy log", "policy faulted", "policy withdrawn"]
    {
        assert!(
            log.contains(&format!("{event} hook=poller digest={}", Digest::of(&guest.build()))),
            "{event}: {log}"
        );
    }
}

#[test]
fn a_dispatch_policy_that_misbehaves_gives_no_answer() {
    use evenkeel_test_guests::misdeed::{HOARD, LOOP, OVERFILL_WORKER, PANIC};

    for misdeed in [PANIC, LOOP, HOARD, OVERFILL_WORKER] {
        let engine = Engine::in_memory().unwrap();
        upload(&engine, &Guest::dispatch("bad").when_triggered(misdeed));
        assert!(call(&engine, Hook::Dispatch, Instant::now(), false).is_some());
        assert_eq!(call(&engine, Hook::Dispatch, Instant::now(), true), None, "{misdeed}");
        assert_eq!(engine.status().dispatch.faults, 1, "{misdeed}");
    }
}
