//! Versions across uploads, rollbacks and restarts.

use std::fs;

use evenkeel_engine::{Builtin, Change, DirectoryStore, Error};

use super::*;

#[test]
fn memory_passes_only_to_an_upload_with_the_same_layout() {
    let engine = Engine::in_memory().unwrap();
    let epoch = || call(&engine, Hook::Poller, Instant::now(), false).unwrap();
    let epoch_after = |name, layout| {
        upload(&engine, &Guest::poller(name).layout(layout));
        epoch()
    };
    let first = epoch_after("a", "v1");
    let same = epoch_after("b", "v1");
    let other = epoch_after("c", "v2");
    assert!(first == same && same != other);

    let same = epoch_after("d", "v2");
    engine.rollback(Hook::Poller).unwrap();
    assert!(![first, same].contains(&epoch()), "a rollback starts afresh");
}

#[test]
fn a_component_goes_to_every_hook_that_it_exports_and_rolls_back_on_one() {
    let engine = Engine::in_memory().unwrap();
    assert_eq!(engine.upload(Upload::new(Builtin::PassThrough.component())).unwrap().len(), Hook::ALL.len());
    assert_eq!(engine.rollback(Hook::Throttle).unwrap().name, "noisy-neighbor");
    assert_eq!(active(&engine), (1, "pass-through".into()));
    assert!(matches!(engine.rollback(Hook::Throttle), Err(Error::NothingToRollBack(Hook::Throttle))));
}

#[test]
fn a_restart_resumes_the_active_version_with_its_settings_and_can_roll_back() {
    let directory = tempfile::tempdir().unwrap();
    let open = || open_in(&directory);
    let engine = open();
    upload(&engine, &Guest::poller("first"));
    engine
        .upload(
            Upload::new(Builtin::FairShare.component())
                .settings("withhold_only = true".parse().ok())
                .fuel(999_999),
        )
        .unwrap();
    let before = (engine.status().poller.active, engine.history());
    drop(engine);

    let engine = open();
    assert_eq!((engine.status().poller.active, engine.history()), before);
    assert_eq!(engine.rollback(Hook::Poller).unwrap().name, "first");
    upload(&engine, &Guest::poller("third"));
    drop(engine);
    assert_eq!(active(&open()), (3, "third".into()));
    assert_eq!(
        fs::read_dir(directory.path()).unwrap().count(),
        3,
        "the state, and the two components that it needs"
    );
}

#[test]
fn an_unreadable_component_stops_a_restart_and_an_altered_one_is_withdrawn() {
    let directory = tempfile::tempdir().unwrap();
    let open = || open_in(&directory);
    let engine = open();
    upload(&engine, &Guest::poller("good"));
    upload(&engine, &Guest::poller("altered"));
    let path = directory.path().join(engine.status().poller.active.digest.hex() + ".wasm");
    drop(engine);
    fs::remove_file(&path).and_then(|()| fs::create_dir(&path)).unwrap();
    assert!(matches!(
        Engine::open(DirectoryStore::open(directory.path()).unwrap(), Default::default()),
        Err(Error::Store(_))
    ));
    fs::remove_dir(&path).unwrap();
    fs::write(path, Guest::poller("impostor").build()).unwrap();

    let engine = open();
    assert_eq!(active(&engine), (1, "good".into()));
    assert!(
        matches!(engine.history().pop().unwrap().change, Change::Withdrawn { from: 2, reason } if reason.contains("altered"))
    );
}
