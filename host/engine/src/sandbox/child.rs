//! Compiling in another process. Nothing bounds a compile's time or memory, and a process can be killed.

use std::io::{self, Read, Write};
use std::process::{Child, ChildStdin, Command, ExitCode, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use super::{printable, summary, wasmtime_engine};
use crate::{Compiler, Error, Refusal};

const MEMORY_VARIABLE: &str = "EVENKEEL_COMPILER_BYTES";
const SECONDS_VARIABLE: &str = "EVENKEEL_COMPILER_SECONDS";
/// The length of the component. The host keeps standard input open after it, for as long as it lives.
const INPUT_VARIABLE: &str = "EVENKEEL_COMPILER_INPUT_BYTES";
/// The exit status for a component that is not valid. The reason is on standard output.
const INVALID: u8 = 3;

/// The whole work of a [`Compiler`]: reads a component from standard input, and writes its code to standard
/// output. It limits the resources of the process that calls it, and ends that process if its host dies.
pub fn run_compiler() -> ExitCode {
    compile_standard_input().unwrap_or(ExitCode::FAILURE)
}

fn compile_standard_input() -> wasmtime::Result<ExitCode> {
    limit_resources()?;
    let length = number_in(INPUT_VARIABLE);
    let mut component = Vec::new();
    io::stdin().take(length.unwrap_or(u64::MAX)).read_to_end(&mut component)?;
    if length.is_some() {
        thread::Builder::new().spawn(exit_when_input_ends)?;
    }

    let mut output = io::stdout();
    let status = match wasmtime_engine()?.precompile_component(&component) {
        Ok(code) => {
            output.write_all(&code)?;
            ExitCode::SUCCESS
        }
        Err(error) => {
            output.write_all(summary(&error).as_bytes())?;
            ExitCode::from(INVALID)
        }
    };
    output.flush()?;
    Ok(status)
}

/// The system closes the pipe when the host ends, however it ends. The thread itself ends with the process.
fn exit_when_input_ends() {
    let _ = io::copy(&mut io::stdin(), &mut io::sink());
    std::process::exit(1);
}

fn number_in(variable: &str) -> Option<u64> {
    std::env::var(variable).ok()?.parse().ok()
}

fn limit_resources() -> io::Result<()> {
    #[cfg(unix)]
    {
        use rlimit::Resource;
        // The limit on time is for a compiler whose host is stopped, and so cannot kill it.
        for (resource, limit) in [
            (Resource::DATA, number_in(MEMORY_VARIABLE)),
            (Resource::CPU, number_in(SECONDS_VARIABLE)),
            (Resource::CORE, Some(0)),
        ] {
            let (_, hard_limit) = resource.get()?;
            let limit = limit.unwrap_or(u64::MAX).min(hard_limit);
            resource.set(limit, limit)?;
        }
    }
    Ok(())
}

pub(super) fn compile(compiler: &Compiler, component: &[u8]) -> Result<Vec<u8>, Error> {
    let Compiler { program, arguments, timeout, memory_bytes } = compiler;
    let failed = |error: io::Error| Error::Sandbox(format!("the compiler {}: {error}", program.display()));
    let mut child = Command::new(program)
        .args(arguments)
        .env_clear()
        .env(MEMORY_VARIABLE, memory_bytes.to_string())
        .env(SECONDS_VARIABLE, timeout.as_secs().saturating_add(5).to_string())
        .env(INPUT_VARIABLE, component.len().to_string())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .map_err(failed)?;

    // The input stays open until the compiler has ended, as it takes its closing for the death of its host.
    let input = child.stdin.take().expect("it is piped");
    let output = feed_and_read(&mut child, &input, component, *timeout);
    let status = child.wait().map_err(failed)?;
    drop(input);
    let Some(output) = output else {
        return Err(Refusal::TooCostly(format!("took over {timeout:?}")).into());
    };
    let output = output.map_err(failed)?;

    let refusal = match status.code() {
        Some(0) => return Ok(output),
        Some(code) if code == i32::from(INVALID) => {
            Refusal::Invalid(printable(&String::from_utf8_lossy(&output)))
        }
        _ => {
            let mib = memory_bytes >> 20;
            Refusal::TooCostly(format!("failed ({status}), most likely as it needed over {mib} MiB"))
        }
    };
    Err(refusal.into())
}

/// Gives the compiler its input, and returns its output. If that takes too long, it kills it and returns `None`.
fn feed_and_read(
    child: &mut Child,
    mut input: &ChildStdin,
    component: &[u8],
    timeout: Duration,
) -> Option<io::Result<Vec<u8>>> {
    let mut stdout = child.stdout.take().expect("it is piped");
    let (sender, receiver) = mpsc::channel();

    thread::scope(|scope| {
        scope.spawn(move || {
            // A compiler that has died shows in its status.
            let _ = input.write_all(component);

            let mut output = Vec::new();
            let read = stdout.read_to_end(&mut output);
            let _ = sender.send(read.map(|_| output));
        });

        let output = receiver.recv_timeout(timeout).ok();
        if output.is_none() {
            let _ = child.kill();
        }
        output
    })
}
