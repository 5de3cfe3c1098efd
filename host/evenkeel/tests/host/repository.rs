//! Lists and committed builds that must follow their sources.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use evenkeel::engine::Digest;
use evenkeel_testbed::repository;

use crate::support::files_under;

#[test]
fn each_crates_copy_of_what_it_embeds_is_current() {
    let contents = |folder: &str| {
        let root = repository().join(folder);
        let is_built = |file: &PathBuf| {
            file.extension() == Some("wasm".as_ref())
                || file
                    .iter()
                    .any(|part| [".venv", "node_modules", "__pycache__"].map(OsStr::new).contains(&part))
        };
        BTreeSet::from_iter(
            files_under(&root)
                .into_iter()
                .map(|file| file.strip_prefix(&root).unwrap().to_owned())
                .filter(|file| !is_built(file))
                .map(|file| (fs::read(root.join(&file)).unwrap(), file)),
        )
    };
    let template = |source: &str| {
        (source.to_owned(), format!("host/evenkeel/templates/copied/{}", source.split_once('/').unwrap().1))
    };
    let templates = [
        "examples/python",
        "examples/js",
        "policies/sdk/wit",
        "policies/sdk/src",
        "policies/fair-share/src",
        "policies/noisy-neighbor/src",
        "policies/pass-through/src",
    ];
    for (source, copy) in templates.map(template) {
        assert!(contents(&source) == contents(&copy), "{copy} is stale; run scripts/copy-embedded");
    }
}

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
