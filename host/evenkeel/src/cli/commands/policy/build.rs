//! `policy build`: a project in any of the three languages to a checked Wasm component.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, bail, ensure};
use evenkeel::engine::Inspection;
use serde::Serialize;

use super::new::WIT;
use super::{rust, show};
use crate::CheckFailed;
use crate::args::Budget;
use crate::distribution::source;
use crate::support::output::Output;
use crate::support::text_file;

#[derive(Serialize)]
struct Built {
    path: PathBuf,
    #[serde(flatten)]
    inspection: Inspection,
}

pub(super) fn run(
    directory: &Path,
    output: Option<PathBuf>,
    budget: Budget,
    out: Output,
) -> anyhow::Result<()> {
    let has = |file: &str| directory.join(file).is_file();
    let (name, component) = if has("Cargo.toml") {
        rust::build(directory).map(|(name, component)| (Some(name), component))?
    } else if has("policy.py") {
        (None, python(&std::path::absolute(directory)?)?)
    } else if has("policy.js") {
        (None, javascript(&std::path::absolute(directory)?)?)
    } else {
        bail!(
            "{} has no Cargo.toml, policy.py or policy.js; give a policy's directory, or start one with `evenkeel policy new`",
            directory.display()
        );
    };
    let inspection = source::compile(&component)?.inspect(&budget.with(None)).map_err(source::refused)?;
    let name = name.unwrap_or_else(|| inspection.hooks[0].name.replace(|c: char| !c.is_alphanumeric(), "-"));
    let path = output.unwrap_or_else(|| directory.join(name + ".wasm"));
    text_file::replace(&path, &component)?;
    out.result(&Built { path, inspection }, |built| {
        format!("Wrote {}\n{}", built.path.display(), show::inspection(&built.inspection))
    })
}

fn python(directory: &Path) -> anyhow::Result<Vec<u8>> {
    let programs = directory.join(".venv").join(if cfg!(windows) { "Scripts" } else { "bin" });
    install_once(directory, "requirements.txt", ".venv", || {
        let python = if cfg!(windows) { "python" } else { "python3" };
        run_tool(directory, Command::new(python).args(["-m", "venv", ".venv"]))?;
        run_tool(
            directory,
            Command::new(programs.join("python")).args([
                "-m",
                "pip",
                "install",
                "--quiet",
                "--requirement",
                "requirements.txt",
            ]),
        )
    })?;
    let source = text_file::read(&directory.join("policy.py"))?;
    componentize(
        directory,
        [source.contains("class Poller"), source.contains("class Throttle")],
        |wit, world| {
            let mut command = Command::new(programs.join("componentize-py"));
            command.arg("--wit-path").arg(wit).args([
                "--world",
                world,
                "componentize",
                "--stub-wasi",
                "policy",
            ]);
            command
        },
    )
}

fn javascript(directory: &Path) -> anyhow::Result<Vec<u8>> {
    let script = |name: &str| if cfg!(windows) { format!("{name}.cmd") } else { name.into() };
    install_once(directory, "package-lock.json", "node_modules", || {
        run_tool(
            directory,
            Command::new(script("npm")).args(["ci", "--include=dev", "--no-audit", "--no-fund"]),
        )
    })?;
    let source = text_file::read(&directory.join("policy.js"))?;
    componentize(
        directory,
        ["poller", "throttle"].map(|hook| source.contains(&format!("export const {hook}"))),
        |wit, world| {
            let mut command =
                Command::new(directory.join("node_modules/.bin").join(script("componentize-qjs")));
            command.arg("--wit").arg(wit).args([
                "--world",
                world,
                "--js",
                "policy.js",
                "--stub-wasi",
                "--sync",
            ]);
            command
        },
    )
}

/// Installs again only when the file that pins the tools has changed.
fn install_once(
    directory: &Path,
    pins: &str,
    folder: &str,
    install: impl FnOnce() -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let (wanted, stamp) =
        (text_file::read(&directory.join(pins))?, directory.join(folder).join(".evenkeel-installed"));
    if fs::read_to_string(&stamp).ok().as_ref() != Some(&wanted) {
        install().and_then(|()| Ok(fs::write(stamp, wanted)?))?;
    }
    Ok(())
}

/// `hooks` says whether the source has the poller hook and the throttle hook.
fn componentize(
    directory: &Path,
    hooks: [bool; 2],
    command: impl FnOnce(&Path, &str) -> Command,
) -> anyhow::Result<Vec<u8>> {
    let world = match hooks {
        [true, true] => "policy",
        [true, false] => "poller-policy",
        [false, true] => "throttle-policy",
        [false, false] => bail!(
            "the policy has no hook; define `class Poller` or `class Throttle` in policy.py, or `export const poller` or `export const throttle` in policy.js"
        ),
    };
    let scratch = tempfile::tempdir()?;
    let (own_wit, our_wit, output) = (
        directory.join("wit/policy.wit"),
        scratch.path().join("policy.wit"),
        scratch.path().join("policy.wasm"),
    );
    fs::write(&our_wit, WIT)?;
    let built = run_tool(
        directory,
        command(if own_wit.is_file() { &own_wit } else { &our_wit }, world).arg("--output").arg(&output),
    );
    built.map_err(|error| CheckFailed(format!("the policy does not build: {error:#}")))?;
    Ok(fs::read(output)?)
}

fn run_tool(directory: &Path, command: &mut Command) -> anyhow::Result<()> {
    let program = command.get_program().display().to_string();
    // Standard output is for the result.
    let status = command
        .current_dir(directory)
        .stdout(std::io::stderr())
        .status()
        .with_context(|| format!("cannot run {program}; install it"))?;
    ensure!(status.success(), "{program} failed; see its messages above");
    Ok(())
}
