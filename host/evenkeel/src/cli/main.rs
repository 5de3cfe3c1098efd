//! The `evenkeel` command.

mod args;
mod commands;
mod config;
mod distribution;
mod support;

use std::process::ExitCode;

use args::{Args, Command, ConfigCommand};
use clap::{CommandFactory, Parser};
use commands::{
    dead_letters, demo, fleet, journal, matcher, policy, recording, replication, serve, simulate,
};
use support::output;

/// "The policy or the check failed", as opposed to "the command could not run".
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct CheckFailed(String);

/// Like [`CheckFailed`], from a command whose result is on standard output already.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Reported(String);

fn main() -> ExitCode {
    let args = Args::parse();
    let out = output::Output { json: args.json };
    let result = match args.command {
        Command::Demo(args) => on_runtime(demo::run(args, out)),
        Command::Serve(args) => on_runtime(serve::run(args, out)),
        Command::Simulate(args) => simulate::run(args, out),
        Command::Record(args) => recording::record(args, out),
        Command::Replay(args) => recording::replay(args, out),
        Command::Config(ConfigCommand::Check(args)) => serve::check(args, out),
        Command::Completions { shell } => completions(shell),
        Command::Compiler => return evenkeel::engine::run_compiler(),
        Command::Dlq(command) => dead_letters::run(command, out),
        Command::Journal(args) => on_runtime(journal::run(args, out)),
        Command::Fleet(args) => fleet::run(args, out),
        Command::Matcher(command) => matcher::run(command, out),
        Command::Policy(command) => policy::run(command, out),
        Command::Replication(command) => replication::run(command, out),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    if output::is_closed_pipe(&error) {
        return ExitCode::SUCCESS;
    }
    output::Output { json: out.json && !error.is::<Reported>() }.error(&error);
    ExitCode::from(if error.is::<CheckFailed>() || error.is::<Reported>() { 1 } else { 2 })
}

fn on_runtime(command: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(command);
    // A pull or a compile that is under way has stored nothing yet, and is not worth waiting for.
    runtime.shutdown_timeout(std::time::Duration::from_secs(1));
    result
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Args::command(), "evenkeel", &mut script);
    output::Output { json: false }.progress(String::from_utf8_lossy(&script).trim_end())
}
