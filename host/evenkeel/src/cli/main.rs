//! The `evenkeel` command.

mod args;
mod commands;
mod config;
mod distribution;
mod hooks;
mod support;

use std::process::ExitCode;
use std::time::Duration;

use args::{Args, Command, ConfigCommand};
use clap::{CommandFactory, Parser};
use commands::{
    dead_letters, demo, fleet, journal, matcher, policy, recording, replication, serve, simulate, tenants,
    worker,
};
use support::output::{Output, is_closed_pipe};

const EXIT_CHECK_FAILED: u8 = 1;
const EXIT_COULD_NOT_RUN: u8 = 2;
/// A pull or a compile that is under way at the end has stored nothing yet, and is not worth a longer wait.
const RUNTIME_SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(1);

/// The command ran, and the policy or the check failed. Any other error means that the command could not run.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct CheckFailed(String);

/// This is a [`CheckFailed`] from a command whose result is on standard output already.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Reported(String);

fn main() -> ExitCode {
    let args = Args::try_parse().unwrap_or_else(|error| args::with_hint(error).exit());
    let out = Output { json: args.json };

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
        Command::Tenants(args) => tenants::run(args, out),
        Command::Worker(command) => worker::run(command, out),
        Command::Matcher(command) => matcher::run(command, out),
        Command::Policy(command) => policy::run(command, out),
        Command::Replication(command) => replication::run(command, out),
    };

    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => report_failure(&error, out),
    }
}

fn report_failure(error: &anyhow::Error, out: Output) -> ExitCode {
    // Standard output holds one JSON value, so the error does not follow a result there.
    let has_printed_result = error.is::<Reported>();
    Output { json: out.json && !has_printed_result }.error(error);

    let is_failed_check = has_printed_result || error.is::<CheckFailed>();
    ExitCode::from(if is_failed_check { EXIT_CHECK_FAILED } else { EXIT_COULD_NOT_RUN })
}

fn on_runtime(command: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(command);
    runtime.shutdown_timeout(RUNTIME_SHUTDOWN_TIMEOUT);
    result
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Args::command(), "evenkeel", &mut script);
    Output { json: false }.progress(String::from_utf8_lossy(&script).trim_end())
}
