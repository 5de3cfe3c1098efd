//! `policy build`: turns a project in any of the three languages into a checked Wasm component.

use std::path::{Path, PathBuf};

use anyhow::bail;
use evenkeel::engine::{Inspection, Upload};
use serde::Serialize;

use super::{rust, script, show};
use crate::distribution::source;
use crate::support::output::Output;
use crate::support::text_file;

pub(super) fn run(
    directory: &Path,
    output: Option<PathBuf>,
    terms: &Upload,
    out: Output,
) -> anyhow::Result<()> {
    let BuiltProject { name, component } = build(directory)?;
    let policy = source::compile(&component)?;
    let inspection = policy.inspect(terms).map_err(source::refused)?;

    let name = name.unwrap_or_else(|| inspection.hooks[0].name.replace(|c: char| !c.is_alphanumeric(), "-"));
    let path = output.unwrap_or_else(|| directory.join(name + ".wasm"));
    text_file::replace(&path, &component)?;

    out.result(&BuildReport { path, inspection }, |report| {
        format!("Wrote {}\n{}", report.path.display(), show::inspection(&report.inspection))
    })
}

pub(super) struct BuiltProject {
    /// The name of a Rust crate. Any other project is named after its policy.
    pub(super) name: Option<String>,
    pub(super) component: Vec<u8>,
}

#[derive(Serialize)]
struct BuildReport {
    path: PathBuf,
    #[serde(flatten)]
    inspection: Inspection,
}

fn build(directory: &Path) -> anyhow::Result<BuiltProject> {
    let has = |file: &str| directory.join(file).is_file();
    if has("Cargo.toml") {
        return rust::build(directory);
    }

    let component = if has("policy.py") {
        script::build_python(&std::path::absolute(directory)?)?
    } else if has("policy.js") {
        script::build_javascript(&std::path::absolute(directory)?)?
    } else {
        bail!(
            "{} has no Cargo.toml, policy.py or policy.js; give a policy's directory, or start one with `evenkeel policy new`",
            directory.display()
        );
    };
    Ok(BuiltProject { name: None, component })
}
