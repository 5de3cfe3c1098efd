//! The `evenkeel` command.

mod args;
mod build;
mod client;
mod config;
mod data_dir;
mod dead_letters;
mod demo;
mod fleet;
mod journal;
mod matcher;
mod output;
mod policy;
mod replication;
mod serve;
mod text_file;

use std::process::ExitCode;

use args::{Args, Command};
use clap::Parser;

/// "The policy or the check failed", as opposed to "the command could not run".
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct CheckFailed(String);

fn main() -> ExitCode {
    let args = Args::parse();
    let out = output::Output { json: args.json };
    let result = match args.command {
        Command::Demo(args) => on_runtime(demo::run(args, out)),
        Command::Serve(args) => on_runtime(serve::run(args, out)),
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
    out.error(&error);
    ExitCode::from(if error.is::<CheckFailed>() { 1 } else { 2 })
}

fn on_runtime(command: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    tokio::runtime::Runtime::new()?.block_on(command)
}
