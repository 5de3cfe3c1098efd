//! `policy new`: a project that needs nothing of Evenkeel's but the binary.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use evenkeel::engine::{Builtin, Hook};
use include_dir::{Dir, DirEntry, include_dir};
use serde_json::json;

use crate::args::Language;
use crate::distribution::source::refused;
use crate::support::output::Output;

static TEMPLATES: Dir = include_dir!("$CARGO_MANIFEST_DIR/templates");
pub(super) const WIT: &str = include_str!("../../../../templates/linked/sdk/wit/policy.wit");
const MAX_NAME_BYTES: usize = 60;
/// Cargo or the project itself has a use for these.
const RESERVED: [&str; 14] = [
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

type Files = Vec<(PathBuf, String)>;

pub(super) fn run(
    directory: &Path,
    hook: Hook,
    language: Language,
    from: Option<&str>,
    out: Output,
) -> anyhow::Result<()> {
    let is_taken = directory.is_file()
        || fs::read_dir(directory).is_ok_and(|mut entries| {
            entries.any(|entry| entry.is_ok_and(|entry| entry.file_name() != ".git"))
        });
    ensure!(!is_taken, "{} is not empty; give a new directory", directory.display());
    let name = name_after(&std::path::absolute(directory)?);
    let base = from
        .map(|from| from.strip_prefix("builtin:").unwrap_or(from).parse().map_err(refused))
        .transpose()?;
    let (files, test) = match (language, base) {
        (Language::Rust, _) => (rust(&name, hook, base)?, "cargo test"),
        (Language::Python, None) => (example("python", &name, hook), "python3 -m unittest"),
        (Language::Js, None) => (example("js", &name, hook), "node --test"),
        _ => bail!("the built-ins are Rust, and only Rust can wrap one; leave out --lang or --from"),
    };
    for (path, text) in files {
        let path = directory.join(path);
        path.parent()
            .map_or(Ok(()), fs::create_dir_all)
            .and_then(|()| fs::write(&path, text))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    out.result(&json!({ "name": name, "path": directory }), |_| {
        format!("Made the {hook} policy `{name}` in {}. There, run:\n  {test}\n  evenkeel policy build\n  evenkeel simulate --policy {name}.wasm\nThe scenarios expect what the built-ins achieve, so a first draft misses some.", directory.display())
    })
}

/// A name that Cargo, npm and the host all take.
fn name_after(directory: &Path) -> String {
    let text = directory.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let words: Vec<_> =
        text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let name = words.join("-");
    let is_fit = name.starts_with(|c: char| c.is_ascii_alphabetic()) && !RESERVED.contains(&&name[..]);
    format!("{:.MAX_NAME_BYTES$}", if is_fit { name } else { format!("policy-{name}") })
        .trim_end_matches('-')
        .into()
}

/// The files under a template's folder, placed under `to`. Cargo would not package a `Cargo.toml`, so that has `.in`.
fn files(folder: &str, to: &str) -> Files {
    fn walk(directory: &'static Dir) -> Vec<&'static include_dir::File<'static>> {
        directory
            .entries()
            .iter()
            .flat_map(|entry: &DirEntry| entry.as_dir().map_or_else(|| Vec::from_iter(entry.as_file()), walk))
            .collect()
    }
    let place = |file: &include_dir::File| {
        let path = Path::new(to).join(file.path().strip_prefix(folder).ok()?);
        Some((
            if path.extension() == Some("in".as_ref()) { path.with_extension("") } else { path },
            file.contents_utf8()?.into(),
        ))
    };
    TEMPLATES.get_dir(folder).map(walk).unwrap_or_default().into_iter().filter_map(place).collect()
}

fn filled(files: Files, blanks: &[(&str, &str)]) -> Files {
    files
        .into_iter()
        .map(|(path, text)| {
            (path, blanks.iter().fold(text, |text, (blank, value)| text.replace(blank, value)))
        })
        .collect()
}

fn example(language: &str, name: &str, hook: Hook) -> Files {
    let own_name = if hook == Hook::Poller { "ceiling" } else { "long-queue" };
    [
        filled(files(&format!("linked/{language}/{hook}"), ""), &[(own_name, name)]),
        vec![("wit/policy.wit".into(), WIT.into())],
    ]
    .concat()
}

fn rust(name: &str, hook: Hook, base: Option<Builtin>) -> anyhow::Result<Files> {
    let vendored = |source: &str, package: &str, manifest| {
        let to = format!("vendor/{package}");
        [
            files(&format!("linked/{source}"), &to),
            filled(
                files(manifest, &to),
                &[("{{package}}", package), ("{{version}}", env!("CARGO_PKG_VERSION"))],
            ),
        ]
        .concat()
    };
    let mut project = [files("rust/project", ""), vendored("sdk", "evenkeel-policy", "rust/sdk")].concat();
    let Some(base) = base else {
        return Ok(filled(
            [project, files(&format!("rust/{hook}"), "")].concat(),
            &[("{{name}}", name), ("{{hook}}", hook.as_str()), ("{{base_dependency}}", "")],
        ));
    };
    let base_type = match (base, hook) {
        (Builtin::FairShare, Hook::Poller) => "evenkeel_fair_share::FairShare",
        (Builtin::NoisyNeighbor, Hook::Throttle) => "evenkeel_noisy_neighbor::NoisyNeighbor",
        (Builtin::PassThrough, _) => "evenkeel_pass_through::PassThrough",
        _ => bail!("{} has no {hook} hook; wrap builtin:{}", base.name(), Builtin::default_for(hook).name()),
    };
    let package = format!("evenkeel-{}", base.name());
    project.extend(
        [files(&format!("rust/{hook}-wrapper"), ""), vendored(base.name(), &package, "rust/builtin")]
            .concat(),
    );
    let dependency = format!("{package} = {{ path = \"vendor/{package}\" }}\n");
    Ok(filled(
        project,
        &[
            ("{{name}}", name),
            ("{{hook}}", hook.as_str()),
            ("{{base_dependency}}", &dependency),
            ("BaseType", base_type),
        ],
    ))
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
