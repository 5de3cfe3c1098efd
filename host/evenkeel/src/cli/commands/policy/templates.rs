//! The files of a new project, made from the embedded templates.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use evenkeel::engine::{Builtin, Hook};

use crate::hooks;

/// The build script lists these.
static TEMPLATES: &[Template] = include!(concat!(env!("OUT_DIR"), "/templates.rs"));

struct Template {
    /// The path below `templates`.
    path: &'static str,
    text: &'static str,
}

pub(super) struct ProjectFile {
    /// The path below the project's directory.
    pub(super) path: PathBuf,
    pub(super) text: String,
}

/// Returns a Rust project that has a rule of its own.
pub(super) fn rust(name: &str, hook: Hook) -> Vec<ProjectFile> {
    rust_project(name, hook, &format!("rust/{hook}"), "")
}

/// Returns a Rust project whose rule wraps a built-in.
pub(super) fn rust_wrapper(name: &str, hook: Hook, base: Builtin) -> anyhow::Result<Vec<ProjectFile>> {
    let main = hooks::main_builtin(hook);
    let has_hook = base == main || base == Builtin::PassThrough;
    ensure!(has_hook, "{} has no {hook} hook; wrap builtin:{}", base.name(), main.name());

    let package = format!("evenkeel-{}", base.name());
    let dependency = format!("{package} = {{ path = \"vendor/{package}\" }}\n");
    let mut files = rust_project(name, hook, &format!("rust/{hook}-wrapper"), &dependency);

    let base_type = format!("{}::{}", package.replace('-', "_"), type_name(base.name()));
    replace_all(&mut files, "BaseType", &base_type);
    files.extend(vendored_crate(&package, base.name(), "rust/builtin"));
    Ok(files)
}

/// Returns a hook's example in Python or JavaScript, under a new name.
pub(super) fn example(language: &str, name: &str, hook: Hook) -> anyhow::Result<Vec<ProjectFile>> {
    let mut files = files_in(&format!("linked/{language}/{hook}"));
    let example_name = readme_title(&files)
        .with_context(|| format!("there is no {hook} example in {language}; leave out --lang"))?;
    replace_all(&mut files, &example_name, name);

    files.push(wit_file(hook));
    Ok(files)
}

/// Returns the WIT package of a hook, as a project in Python or JavaScript keeps it.
pub(super) fn wit_file(hook: Hook) -> ProjectFile {
    let package = hook.wit_package().trim_start_matches("evenkeel:");
    let name = format!("{package}.wit");
    let file = files_in("linked/sdk/wit").into_iter().find(|file| file.path.ends_with(&name));
    ProjectFile { path: Path::new("wit").join(name), ..file.expect("the SDK has the WIT of every hook") }
}

/// Turns a name such as `fair-share` into the name of its type or class, `FairShare`.
pub(super) fn type_name(name: &str) -> String {
    let mut type_name = String::new();
    for word in name.split('-') {
        let mut letters = word.chars();
        type_name.extend(letters.next().map(|first| first.to_ascii_uppercase()));
        type_name.extend(letters);
    }
    type_name
}

fn rust_project(name: &str, hook: Hook, source_folder: &str, base_dependency: &str) -> Vec<ProjectFile> {
    let mut files = files_in("rust/project");
    files.extend(files_in(source_folder));
    replace_all(&mut files, "{{name}}", name);
    replace_all(&mut files, "{{hook}}", hook.as_str());
    replace_all(&mut files, "{{base_dependency}}", base_dependency);

    files.extend(vendored_crate("evenkeel-policy", "sdk", "rust/sdk"));
    files
}

/// Returns a copy of one of our crates under `vendor`, with a manifest that needs no workspace.
fn vendored_crate(package: &str, link: &str, manifest_folder: &str) -> Vec<ProjectFile> {
    let mut files = files_in(manifest_folder);
    replace_all(&mut files, "{{package}}", package);
    replace_all(&mut files, "{{version}}", env!("CARGO_PKG_VERSION"));
    files.extend(files_in(&format!("linked/{link}")));

    for file in &mut files {
        file.path = Path::new("vendor").join(package).join(&file.path);
    }
    files
}

/// Returns the templates in a folder, with paths relative to it.
///
/// A name that ends in `.in` loses that ending. Cargo would not package a folder that has a `Cargo.toml`.
fn files_in(folder: &str) -> Vec<ProjectFile> {
    let prefix = format!("{folder}/");
    let to_file = |template: &Template| {
        let path = template.path.strip_prefix(&prefix)?;
        let path = path.strip_suffix(".in").unwrap_or(path);
        Some(ProjectFile { path: path.into(), text: template.text.into() })
    };
    TEMPLATES.iter().filter_map(to_file).collect()
}

/// An example's README has the example's name as its title.
fn readme_title(files: &[ProjectFile]) -> Option<String> {
    let readme = files.iter().find(|file| file.path == Path::new("README.md"))?;
    let title = readme.text.lines().next()?.strip_prefix("# ")?;
    Some(title.into())
}

fn replace_all(files: &mut [ProjectFile], placeholder: &str, value: &str) {
    for file in files {
        file.text = file.text.replace(placeholder, value);
    }
}
