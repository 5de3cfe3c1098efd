//! Copies and committed builds that must follow their sources.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use evenkeel::engine::Digest;
use evenkeel_testbed::repository;

const REMEDY: &str = "run scripts/build-builtins";

fn files_under(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.into()],
    }
}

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
    let others = [
        ("wit", "policies/sdk/wit"),
        ("wit", "host/engine/wit"),
        ("examples/scenarios", "host/sim/scenarios"),
    ];
    for (source, copy) in others {
        assert!(contents(source) == contents(copy), "{copy} is stale; run scripts/copy-embedded");
    }
    assert_eq!(evenkeel_sim::SHIPPED.len(), files_under(&repository().join("examples/scenarios")).len());
}

/// The components' bytes differ between compilers, so their sources are compared instead.
#[test]
fn the_built_in_components_were_built_from_these_sources() {
    let root = repository();
    let policies = fs::read_dir(root.join("policies")).unwrap().map(|entry| entry.unwrap().path());
    let sources =
        policies.flat_map(|policy| [policy.join("src"), policy.join("Cargo.toml")]).chain([root.join("wit")]);
    let line = |file: PathBuf| {
        let name = file.strip_prefix(&root).unwrap().to_str().unwrap().replace('\\', "/");
        format!("{}  {name}", Digest::of(&fs::read(&file).unwrap()).hex())
    };
    let found: BTreeSet<_> = sources.flat_map(|path| files_under(&path)).map(line).collect();
    let recorded = fs::read_to_string(root.join("host/engine/builtin/sources.sha256"))
        .unwrap()
        .lines()
        .map(String::from)
        .collect();
    let changed: Vec<_> = found.symmetric_difference(&recorded).collect();
    assert!(changed.is_empty(), "{REMEDY}: {changed:#?}");
}
