//! Builds a Rust crate into a Wasm component.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, io};

use anyhow::{Context, bail, ensure};
use serde::Deserialize;

use super::build::BuiltProject;
use crate::CheckFailed;

/// The WASI targets would import WASI through `std`, even for a panic's text.
const TARGET: &str = "wasm32-unknown-unknown";
/// The build has a profile of its own, so that the result does not depend on the crate's.
const PROFILE: [&str; 6] =
    ["inherits='release'", "opt-level=3", "lto=true", "codegen-units=1", "panic='abort'", "strip=true"];

pub(super) fn build(directory: &Path) -> anyhow::Result<BuiltProject> {
    let module_path = compile(directory)?;
    let module = fs::read(&module_path)?;

    let encoder = wit_component::ComponentEncoder::default().validate(true).module(&module);
    let component = encoder.and_then(|mut encoder| encoder.encode()).map_err(|error| {
        CheckFailed(format!(
            "cannot make a component: {error:#}; a policy may not use JavaScript or WASI imports"
        ))
    })?;

    let name = module_path.file_stem().unwrap_or_default().to_string_lossy().replace('_', "-");
    Ok(BuiltProject { name: Some(name), component })
}

/// Runs cargo, and returns the path of the core module.
fn compile(directory: &Path) -> anyhow::Result<PathBuf> {
    let cargo = cargo_program()?;
    let rustc = rustc_beside(&cargo);
    check_target(directory, rustc.as_deref().unwrap_or("rustc".as_ref()))?;

    let mut command = Command::new(&cargo);
    command.current_dir(directory).stderr(Stdio::inherit());
    if let Some(rustc) = rustc {
        command.env("RUSTC", rustc);
    }
    command.args(["rustc", "--lib", "--crate-type=cdylib", "--target", TARGET, "--profile=policy"]);
    command.arg("--message-format=json-render-diagnostics");
    command.args(PROFILE.map(|setting| format!("--config=profile.policy.{setting}")));
    command.arg(format!("--config=target.{TARGET}.rustflags={}", toml::Value::from(path_remaps())));
    // What follows `--` reaches this crate alone, so a policy that it wraps exports nothing.
    command.args(["--", "--cfg=evenkeel_component"]);

    let output = command
        .output()
        .with_context(|| format!("cannot run {}; install Rust, or set EVENKEEL_CARGO", cargo.display()))?;
    if !output.status.success() {
        bail!(CheckFailed("the policy does not compile; see cargo's messages above".into()));
    }
    last_module(&output.stdout).context("cargo built no Wasm module")
}

fn cargo_program() -> io::Result<PathBuf> {
    let cargo = env::var_os("EVENKEEL_CARGO").map_or("cargo".into(), PathBuf::from);
    let has_directory = cargo.components().count() > 1;
    // The command runs in the crate's directory, where a relative path would mean something else.
    if has_directory { std::path::absolute(cargo) } else { Ok(cargo) }
}

/// Returns the compiler of the same toolchain, if cargo was named by its path.
fn rustc_beside(cargo: &Path) -> Option<PathBuf> {
    let rustc = cargo.with_file_name("rustc");
    (rustc.is_absolute() && rustc.is_file()).then_some(rustc)
}

fn check_target(directory: &Path, rustc: &Path) -> anyhow::Result<()> {
    let mut command = Command::new(rustc);
    command.current_dir(directory).args(["--print=target-libdir", "--target", TARGET]);
    let output = match command.output() {
        Ok(output) if output.status.success() => output,
        // If there is no `rustc` to ask, cargo will say what is wrong.
        _ => return Ok(()),
    };

    let target_libraries = String::from_utf8_lossy(&output.stdout);
    ensure!(
        Path::new(target_libraries.trim()).is_dir(),
        "Rust's Wasm target is missing; run `rustup target add {TARGET}`, or set EVENKEEL_CARGO to a cargo that has it"
    );
    Ok(())
}

/// Finds the last Wasm module that cargo's JSON messages name.
fn last_module(messages: &[u8]) -> Option<PathBuf> {
    #[derive(Deserialize)]
    struct Artifact {
        filenames: Vec<PathBuf>,
    }

    let lines = messages.split(|&byte| byte == b'\n');
    let artifacts = lines.filter_map(|line| serde_json::from_slice::<Artifact>(line).ok());
    let mut files = artifacts.flat_map(|artifact| artifact.filenames);
    files.rfind(|file| file.extension() == Some("wasm".as_ref()))
}

/// Returns flags that keep the builder's home directory out of the source paths in panic messages.
fn path_remaps() -> Vec<String> {
    let remap = |from: &Path, to: &str| format!("--remap-path-prefix={}={to}", from.display());

    // The last flag that fits a path wins, so the home directory comes first.
    let mut flags = Vec::from_iter(env::home_dir().map(|home| remap(&home, "~")));
    for registry in registry_sources().unwrap_or_default() {
        flags.push(remap(&registry, "deps"));
    }
    flags
}

/// Returns the folders into which cargo unpacks crates, in order.
fn registry_sources() -> Option<Vec<PathBuf>> {
    let cargo_home = match env::var_os("CARGO_HOME") {
        Some(path) => PathBuf::from(path),
        None => env::home_dir()?.join(".cargo"),
    };

    let entries = fs::read_dir(cargo_home.join("registry/src")).ok()?;
    let mut folders = Vec::from_iter(entries.flatten().map(|entry| entry.path()));
    folders.sort();
    Some(folders)
}
