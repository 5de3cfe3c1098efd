//! Keeps the builder's folders out of a component, whose panic messages name their source files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;

/// The part of `cargo metadata` that says where sources are.
#[derive(Deserialize)]
struct Metadata {
    workspace_root: PathBuf,
    target_directory: PathBuf,
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    version: String,
    /// A package that is named by its path has no source.
    source: Option<String>,
    manifest_path: PathBuf,
}

/// Returns the compiler flags that give every source folder of a build a name that is the same on any machine.
pub(super) fn flags(cargo_metadata: &[u8], sysroot: Option<&Path>) -> serde_json::Result<Vec<String>> {
    let metadata: Metadata = serde_json::from_slice(cargo_metadata)?;

    // The last flag that fits a path wins, and this map puts a folder before those inside it.
    let mut names = BTreeMap::<&Path, String>::new();
    names.extend(sysroot.map(|sysroot| (sysroot, "rust".into())));
    names.insert(&metadata.target_directory, "target".into());

    for package in &metadata.packages {
        let Some(folder) = package.manifest_path.parent() else { continue };
        let is_from_registry = package.source.as_ref().is_some_and(|source| !source.starts_with("git+"));
        // Cargo already names the workspace's own files by relative paths.
        let is_in_workspace = package.source.is_none() && folder.starts_with(&metadata.workspace_root);

        if is_from_registry {
            // One flag serves a whole registry, so that adding a dependency does not rebuild the others.
            names.extend(folder.parent().map(|registry| (registry, "deps".into())));
        } else if !is_in_workspace {
            names.insert(folder, format!("deps/{}-{}", package.name, package.version));
        }
    }

    Ok(names
        .iter()
        .map(|(folder, name)| format!("--remap-path-prefix={}={name}", folder.display()))
        .collect())
}
