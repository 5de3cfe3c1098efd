//! What a store that fails leaves behind, and what is said about it.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use evenkeel_engine::{Action, Digest, Error, Options, Origin, Pauser};

use super::mocks::Disk;
use super::*;

fn open_with_cache(directory: &TempDir, disk: &Disk) -> Engine {
    let mut options = Options::default();
    options.cache = Some(directory.path().join("compiled"));
    Engine::open(disk.store(&directory.path().join("policies")), options).unwrap()
}

fn files(directory: &TempDir) -> BTreeSet<PathBuf> {
    let entries = ["compiled", "policies"].map(|folder| fs::read_dir(directory.path().join(folder)).unwrap());
    entries.into_iter().flatten().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn neither_a_failed_upload_nor_a_crash_leaves_a_file() {
    let directory = tempfile::tempdir().unwrap();
    let disk = Disk::default();
    let engine = open_with_cache(&directory, &disk);
    upload(&engine, &Guest::poller("kept"));
    let before = files(&directory);

    let lost = Guest::poller("lost").build();
    disk.set_full(true);
    assert!(matches!(engine.upload(Upload::new(lost.clone())), Err(Error::Store(_))));
    assert_eq!(files(&directory), before);

    // With a folder in its place, the component is written but cannot be given its name.
    let component = format!("policies/{}.wasm", Digest::of(&lost).hex());
    fs::create_dir(directory.path().join(&component)).unwrap();
    assert!(matches!(engine.upload(Upload::new(lost)), Err(Error::Store(_))));
    fs::remove_dir(directory.path().join(&component)).unwrap();
    assert_eq!(files(&directory), before);

    drop(engine);
    for leftover in ["policies/partial", "compiled/partial-x1.code", &component] {
        fs::write(directory.path().join(leftover), "cut short").unwrap();
    }
    assert_eq!(active(&open_with_cache(&directory, &disk)).1, "kept");
    assert_eq!(files(&directory), before);
}

#[test]
fn a_pause_that_is_not_saved_says_so_and_is_saved_later() {
    let directory = tempfile::tempdir().unwrap();
    let disk = Disk::default();
    let engine = open_with_cache(&directory, &disk);
    disk.set_full(true);
    for _ in 0..2 {
        let error = engine.act(Action::Pause(Pauser::Operator), &Origin::default()).unwrap_err();
        assert!(matches!(error, Error::PauseNotSaved(_)));
        assert!(error.to_string().starts_with("Paused, but not saved"));
    }
    assert!(engine.status().unsaved.is_some());
    assert!(engine.act(Action::Resume(Pauser::Operator), &Origin::default()).is_err());
    assert_eq!(call(&engine, Hook::Poller, Instant::now(), false), None);

    disk.set_full(false);
    drop(engine);
    let status = open_with_cache(&directory, &disk).status();
    assert_eq!((status.paused_by, status.unsaved), (vec![Pauser::Operator], None));
}

#[test]
fn a_full_disk_does_not_stop_a_start_that_withdraws_a_version() {
    let directory = tempfile::tempdir().unwrap();
    let disk = Disk::default();
    let guest = Guest::poller("missing");
    upload(&open_with_cache(&directory, &disk), &guest);
    fs::remove_file(directory.path().join(format!("policies/{}.wasm", Digest::of(&guest.build()).hex())))
        .unwrap();

    disk.set_full(true);
    let status = open_with_cache(&directory, &disk).status();
    assert!(status.poller.active.number == 0 && status.unsaved.is_some());
}
