//! Builds a Python or JavaScript project into a Wasm component, with the tools that the project pins.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, bail, ensure};
use evenkeel::engine::Hook;

use super::templates::{type_name, wit_file};
use crate::CheckFailed;
use crate::support::text_file;

pub(super) fn build_python(directory: &Path) -> anyhow::Result<Vec<u8>> {
    let programs = directory.join(".venv").join(if cfg!(windows) { "Scripts" } else { "bin" });
    install_once(directory, "requirements.txt", ".venv", || {
        let python = if cfg!(windows) { "python" } else { "python3" };
        run_tool(directory, Command::new(python).args(["-m", "venv", ".venv"]))?;

        let pip_install = ["-m", "pip", "install", "--quiet", "--requirement", "requirements.txt"];
        run_tool(directory, Command::new(programs.join("python")).args(pip_install))
    })?;

    let world = world_of(&directory.join("policy.py"), python_definition)?;
    componentize(directory, world.hook, |wit| {
        let mut command = Command::new(programs.join("componentize-py"));
        command.arg("--wit-path").arg(wit);
        command.args(["--world", &world.name, "componentize", "--stub-wasi", "policy"]);
        command
    })
}

pub(super) fn build_javascript(directory: &Path) -> anyhow::Result<Vec<u8>> {
    let program = |name: &str| if cfg!(windows) { format!("{name}.cmd") } else { name.into() };
    install_once(directory, "package-lock.json", "node_modules", || {
        let clean_install = ["ci", "--include=dev", "--no-audit", "--no-fund"];
        run_tool(directory, Command::new(program("npm")).args(clean_install))
    })?;

    let world = world_of(&directory.join("policy.js"), javascript_definition)?;
    componentize(directory, world.hook, |wit| {
        let mut command = Command::new(directory.join("node_modules/.bin").join(program("componentize-qjs")));
        command.arg("--wit").arg(wit);
        command.args(["--world", &world.name, "--js", "policy.js", "--stub-wasi", "--sync"]);
        command
    })
}

/// Returns the words that define a hook in Python.
fn python_definition(hook: Hook) -> String {
    format!("class {}", type_name(hook.as_str()))
}

/// Returns the words that define a hook in JavaScript.
fn javascript_definition(hook: Hook) -> String {
    format!("export const {hook}")
}

struct World {
    name: String,
    /// One of its hooks, which names its package.
    hook: Hook,
}

/// Returns the WIT world that exports the hooks which a source file defines.
fn world_of(file: &Path, definition: fn(Hook) -> String) -> anyhow::Result<World> {
    let source = text_file::read(file)?;
    let hooks = Vec::from_iter(Hook::ALL.into_iter().filter(|&hook| source.contains(&definition(hook))));

    let choices =
        |definition: fn(Hook) -> String| Hook::ALL.map(|hook| format!("`{}`", definition(hook))).join(" or ");
    match hooks[..] {
        [] => bail!(
            "the policy has no hook; define {} in policy.py, or {} in policy.js",
            choices(python_definition),
            choices(javascript_definition)
        ),
        [hook] => Ok(World { name: format!("{hook}-policy"), hook }),
        [hook, .., last] if hook.wit_package() == last.wit_package() => {
            Ok(World { name: "policy".into(), hook })
        }
        [.., last] => bail!("the {last} hook has a WIT package of its own; move it to a project of its own"),
    }
}

/// Installs the tools into `folder`, unless that was done since the file that pins them last changed.
fn install_once(
    directory: &Path,
    pins_file: &str,
    folder: &str,
    install: impl FnOnce() -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let pins = text_file::read(&directory.join(pins_file))?;
    let stamp = directory.join(folder).join(".evenkeel-installed");
    let is_installed = fs::read_to_string(&stamp).is_ok_and(|installed| installed == pins);

    if !is_installed {
        install()?;
        fs::write(stamp, pins)?;
    }
    Ok(())
}

/// Runs the command that makes a component. It gets the project's own WIT if there is one, and otherwise ours.
fn componentize(
    directory: &Path,
    hook: Hook,
    command_for_wit: impl FnOnce(&Path) -> Command,
) -> anyhow::Result<Vec<u8>> {
    let scratch = tempfile::tempdir()?;
    let ours = wit_file(hook);
    let mut wit = directory.join(&ours.path);
    if !wit.is_file() {
        wit = scratch.path().join("policy.wit");
        fs::write(&wit, ours.text)?;
    }

    let output = scratch.path().join("policy.wasm");
    let mut command = command_for_wit(&wit);
    command.arg("--output").arg(&output);
    run_tool(directory, &mut command)
        .map_err(|error| CheckFailed(format!("the policy does not build: {error:#}")))?;
    Ok(fs::read(output)?)
}

fn run_tool(directory: &Path, command: &mut Command) -> anyhow::Result<()> {
    let program = command.get_program().display().to_string();
    // Standard output is kept for the result.
    command.current_dir(directory).stdout(std::io::stderr());

    let status = command.status().with_context(|| format!("cannot run {program}; install it"))?;
    ensure!(status.success(), "{program} failed; see its messages above");
    Ok(())
}
