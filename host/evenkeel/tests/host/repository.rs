//! Lists and committed builds that must follow their sources.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use evenkeel::engine::Digest;
use evenkeel_testbed::repository;

use crate::support::files_under;

#[test]
fn every_example_scenario_is_shipped() {
    assert_eq!(evenkeel_sim::SHIPPED.len(), files_under(&repository().join("examples/scenarios")).len());
}

/// The components' bytes differ between compilers, so their sources are compared instead.
#[test]
fn the_built_in_components_were_built_from_these_sources() {
    let root = repository();
    let found: BTreeSet<_> = builtin_sources(&root).iter().map(|file| checksum_line(&root, file)).collect();
    let recorded = fs::read_to_string(root.join("host/engine/builtin/sources.sha256")).unwrap();
    let recorded = recorded.lines().map(String::from).collect();

    let changed: Vec<_> = found.symmetric_difference(&recorded).collect();
    assert!(changed.is_empty(), "run scripts/build-builtins: {changed:#?}");
}

fn builtin_sources(root: &Path) -> Vec<PathBuf> {
    let mut sources = files_under(&root.join("wit"));
    for policy in fs::read_dir(root.join("policies")).unwrap() {
        let policy = policy.unwrap().path();
        sources.extend(files_under(&policy.join("src")));
        sources.push(policy.join("Cargo.toml"));
    }
    sources
}

/// Returns the line that `shasum` prints for this file.
fn checksum_line(root: &Path, file: &Path) -> String {
    let name = file.strip_prefix(root).unwrap().to_str().unwrap().replace('\\', "/");
    format!("{}  {name}", Digest::of(&fs::read(file).unwrap()).hex())
}
