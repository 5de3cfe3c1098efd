//! A Rust crate to a Wasm component.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, anyhow, bail};
use serde::Deserialize;

use crate::CheckFailed;

/// The WASI targets import WASI through `std`, even for a panic's text.
const TARGET: &str = "wasm32-unknown-unknown";
/// A profile of our own, so that the result does not depend on the crate's.
const PROFILE: [&str; 6] =
    ["inherits='release'", "opt-level=3", "lto=true", "codegen-units=1", "panic='abort'", "strip=true"];

/// Returns the crate's name and the component.
pub(super) fn build(directory: &Path) -> anyhow::Result<(String, Vec<u8>)> {
    let module_path = compile(directory)?;
    let component = wit_component::ComponentEncoder::default()
        .validate(true)
        .module(&fs::read(&module_path)?)
        .and_then(|mut encoder| encoder.encode())
        .map_err(|error| {
            CheckFailed(format!(
                "cannot make a component: {error:#}; a policy may not use JavaScript or WASI imports"
            ))
        })?;
    Ok((module_path.file_stem().unwrap_or_default().to_string_lossy().replace('_', "-"), component))
}

/// Returns the core module.
fn compile(directory: &Path) -> anyhow::Result<PathBuf> {
    let cargo = env::var_os("EVENKEEL_CARGO").map_or("cargo".into(), PathBuf::from);
    // The command runs in the crate's directory, where a relative path would mean something else.
    let cargo = if cargo.components().count() > 1 { std::path::absolute(cargo)? } else { cargo };
    let rustc = Some(cargo.with_file_name("rustc")).filter(|rustc| rustc.is_absolute() && rustc.is_file());
    check_target(directory, rustc.as_deref().unwrap_or("rustc".as_ref()))?;

    let mut command = Command::new(&cargo);
    command.current_dir(directory).stderr(Stdio::inherit()).envs(rustc.map(|rustc| ("RUSTC", rustc)));
    command.args(["rustc", "--lib", "--crate-type=cdylib", "--target", TARGET, "--profile=policy"]);
    command.arg("--message-format=json-render-diagnostics");
    command.args(PROFILE.map(|setting| format!("--config=profile.policy.{setting}")));
    command.arg(format!("--config=target.{TARGET}.rustflags={}", toml::Value::from(path_remaps())));
    // What follows `--` reaches this crate alone, so a policy that it wraps exports nothing.
    command.args(["--", "--cfg=evenkeel_component"]);
    let result = command
        .output()
        .with_context(|| format!("cannot run {}; install Rust, or set EVENKEEL_CARGO", cargo.display()))?;
    if !result.status.success() {
        return Err(CheckFailed("the policy does not compile; see cargo's messages above".into()).into());
    }

    #[derive(Deserialize)]
    struct Artifact {
        filenames: Vec<PathBuf>,
    }
    let artifacts = result
        .stdout
        .split(|&byte| byte == b'\n')
        .filter_map(|line| serde_json::from_slice::<Artifact>(line).ok());
    let mut files = artifacts.flat_map(|artifact| artifact.filenames);
    files
        .rfind(|file| file.extension() == Some("wasm".as_ref()))
        .ok_or_else(|| anyhow!("cargo built no Wasm module"))
}

fn check_target(directory: &Path, rustc: &Path) -> anyhow::Result<()> {
    let asked = Command::new(rustc)
        .current_dir(directory)
        .args(["--print=target-libdir", "--target", TARGET])
        .output();
    // If there is no `rustc` to ask, cargo will say what is wrong.
    if asked.is_ok_and(|answer| {
        answer.status.success() && !Path::new(String::from_utf8_lossy(&answer.stdout).trim()).is_dir()
    }) {
        bail!(
            "Rust's Wasm target is missing; run `rustup target add {TARGET}`, or set EVENKEEL_CARGO to a cargo that has it"
        );
    }
    Ok(())
}

/// Panic messages hold source paths. These keep the builder's home directory out of the component.
fn path_remaps() -> Vec<String> {
    let home = env::home_dir();
    let cargo_home =
        env::var_os("CARGO_HOME").map(PathBuf::from).or_else(|| Some(home.as_ref()?.join(".cargo")));
    let registries = cargo_home.and_then(|cargo_home| fs::read_dir(cargo_home.join("registry/src")).ok());
    let mut registries: Vec<_> =
        registries.into_iter().flatten().flatten().map(|entry| (entry.path(), "deps")).collect();
    registries.sort();
    // The last that fits wins.
    let remaps = home.map(|home| (home, "~")).into_iter().chain(registries);
    remaps.map(|(from, to)| format!("--remap-path-prefix={}={to}", from.display())).collect()
}
