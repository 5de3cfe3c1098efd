//! Builds a Rust crate into a Wasm component.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, io};

use anyhow::{Context, bail, ensure};
use serde::Deserialize;

use super::build::BuiltProject;
use super::path_remaps;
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
    let sysroot = sysroot(directory, rustc.as_deref().unwrap_or("rustc".as_ref()));
    if let Some(sysroot) = &sysroot {
        ensure!(
            sysroot.join("lib/rustlib").join(TARGET).join("lib").is_dir(),
            "Rust's Wasm target is missing; run `rustup target add {TARGET}`, or set EVENKEEL_CARGO to a cargo that has it"
        );
    }

    let new_command = || {
        let mut command = Command::new(&cargo);
        command.current_dir(directory).stderr(Stdio::inherit());
        if let Some(rustc) = &rustc {
            command.env("RUSTC", rustc);
        }
        command
    };

    let metadata =
        run_cargo(new_command().args(["metadata", "--format-version=1", "--filter-platform", TARGET]))?;
    let remaps = path_remaps::flags(&metadata, sysroot.as_deref()).context("cannot read cargo's metadata")?;

    let mut command = new_command();
    command.args(["rustc", "--lib", "--crate-type=cdylib", "--target", TARGET, "--profile=policy"]);
    command.arg("--message-format=json-render-diagnostics");
    command.args(PROFILE.map(|setting| format!("--config=profile.policy.{setting}")));
    add_rustflags(&mut command, &remaps);
    // What follows `--` reaches this crate alone, so a policy that it wraps exports nothing.
    command.args(["--", "--cfg=evenkeel_component"]);

    last_module(&run_cargo(&mut command)?).context("cargo built no Wasm module")
}

/// Returns what the command printed on standard output.
fn run_cargo(command: &mut Command) -> anyhow::Result<Vec<u8>> {
    let program = command.get_program().display().to_string();
    let output = command
        .output()
        .with_context(|| format!("cannot run {program}; install Rust, or set EVENKEEL_CARGO"))?;
    if !output.status.success() {
        bail!(CheckFailed("the policy does not compile; see cargo's messages above".into()));
    }
    Ok(output.stdout)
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

/// Returns the toolchain's folder. If there is no `rustc` to ask, cargo will say what is wrong.
fn sysroot(directory: &Path, rustc: &Path) -> Option<PathBuf> {
    let output = Command::new(rustc).current_dir(directory).arg("--print=sysroot").output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().into())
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

/// Adds flags for every crate of the build to those that the user has chosen.
fn add_rustflags(command: &mut Command, ours: &[String]) {
    const ENCODED: &str = "CARGO_ENCODED_RUSTFLAGS";
    const SEPARATOR: &str = "\x1f";

    // Cargo ignores the flags in its configuration once either variable is set.
    let plain = env::var("RUSTFLAGS").map(|flags| Vec::from_iter(flags.split_whitespace()).join(SEPARATOR));
    match env::var(ENCODED).or(plain) {
        Ok(users) if users.is_empty() => command.env(ENCODED, ours.join(SEPARATOR)),
        Ok(users) => command.env(ENCODED, [users, ours.join(SEPARATOR)].join(SEPARATOR)),
        Err(_) => {
            command.arg(format!("--config=target.{TARGET}.rustflags={}", toml::Value::from(ours.to_vec())))
        }
    };
}
