//! `policy new`: a project that needs nothing of Evenkeel's but the binary.

use std::path::Path;
use std::{fs, io};

use anyhow::{Context, bail, ensure};
use evenkeel::engine::{Builtin, Hook};
use serde_json::json;

use super::templates;
use crate::args::Language;
use crate::distribution::source::refused;
use crate::support::output::Output;

const MAX_NAME_BYTES: usize = 60;
/// Cargo or the project itself has a use for these names.
const RESERVED_NAMES: [&str; 14] = [
    "alloc",
    "build",
    "core",
    "deps",
    "evenkeel-policy",
    "examples",
    "incremental",
    "postcard",
    "proc-macro",
    "self",
    "serde",
    "std",
    "test",
    "crate",
];

pub(super) fn run(
    directory: &Path,
    hook: Hook,
    language: Language,
    from: Option<&str>,
    out: Output,
) -> anyhow::Result<()> {
    ensure!(!is_taken(directory), "{} is not empty; give a new directory", directory.display());
    let name = name_after(&std::path::absolute(directory)?);
    let base = from.map(parse_builtin).transpose()?;

    let files = match (language, base) {
        (Language::Rust, None) => templates::rust(&name, hook),
        (Language::Rust, Some(base)) => templates::rust_wrapper(&name, hook, base)?,
        (Language::Python, None) => templates::example("python", &name, hook)?,
        (Language::Js, None) => templates::example("js", &name, hook)?,
        _ => bail!("the built-ins are Rust, and only Rust can wrap one; leave out --lang or --from"),
    };
    for file in files {
        let path = directory.join(file.path);
        write_with_parents(&path, &file.text).with_context(|| format!("cannot write {}", path.display()))?;
    }

    let test_command = match language {
        Language::Rust => "cargo test",
        Language::Python => "python3 -m unittest",
        Language::Js => "node --test",
    };
    out.result(&json!({ "name": name, "path": directory }), |_| {
        format!(
            "Made the {hook} policy `{name}` in {}. There, run:
  {test_command}
  evenkeel policy build
  evenkeel simulate --policy {name}.wasm
The scenarios expect what the built-ins achieve, so a first draft misses some.",
            directory.display()
        )
    })
}

/// A directory that holds only `.git` counts as empty.
fn is_taken(directory: &Path) -> bool {
    match fs::read_dir(directory) {
        Ok(entries) => entries.flatten().any(|entry| entry.file_name() != ".git"),
        Err(_) => directory.is_file(),
    }
}

fn parse_builtin(text: &str) -> anyhow::Result<Builtin> {
    text.strip_prefix("builtin:").unwrap_or(text).parse().map_err(refused)
}

/// Turns a directory's name into one that Cargo, npm and the host all take.
fn name_after(directory: &Path) -> String {
    let text = directory.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let words: Vec<_> =
        text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let mut name = words.join("-");

    let starts_with_letter = name.starts_with(|c: char| c.is_ascii_alphabetic());
    if !starts_with_letter || RESERVED_NAMES.contains(&name.as_str()) {
        name.insert_str(0, "policy-");
    }

    name.truncate(MAX_NAME_BYTES);
    name.trim_end_matches('-').into()
}

fn write_with_parents(path: &Path, text: &str) -> io::Result<()> {
    if let Some(parent) = path.parent() {
        fs::create_dir_all(parent)?;
    }
    fs::write(path, text)
}

#[cfg(test)]
mod tests {
    #[test]
    fn any_directory_gives_a_usable_name() {
        let names =
            ["My Policy", "a__b.v2", "2fast", "test", "é"].map(|name| super::name_after(name.as_ref()));
        assert_eq!(names, ["my-policy", "a-b-v2", "policy-2fast", "policy-test", "policy"]);
    }
}
