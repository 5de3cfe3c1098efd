//! Compiling in another process. Nothing bounds a compile's time or memory, and a process can be killed.

use std::io::{self, Read, Write};
use std::process::{Command, ExitCode, Stdio};
use std::sync::mpsc;
use std::thread;

use super::{printable, summary, wasmtime_engine};
use crate::{Compiler, Error, Refusal};

const MEMORY_VARIABLE: &str = "EVENKEEL_COMPILER_BYTES";
const SECONDS_VARIABLE: &str = "EVENKEEL_COMPILER_SECONDS";
/// The exit status for a component that is not valid. The reason is on standard output.
const INVALID: u8 = 3;

/// The whole work of a [`Compiler`]: reads a component from standard input, and writes its code to standard
/// output. It limits the resources of the process that calls it.
pub fn run_compiler() -> ExitCode {
    let run = || -> wasmtime::Result<ExitCode> {
        limit_resources()?;
        let mut component = Vec::new();
        io::stdin().read_to_end(&mut component)?;
        let (output, status) = match wasmtime_engine()?.precompile_component(&component) {
            Ok(code) => (code, ExitCode::SUCCESS),
            Err(error) => (summary(&error).into(), INVALID.into()),
        };
        Ok(io::stdout().write_all(&output).and_then(|()| io::stdout().flush()).map(|()| status)?)
    };
    run().unwrap_or(ExitCode::FAILURE)
}

fn limit_resources() -> io::Result<()> {
    #[cfg(unix)]
    {
        use rlimit::Resource;
        let asked = |variable| std::env::var(variable).ok().and_then(|value| value.parse::<u64>().ok());
        // The limit on time is for a compiler whose host has died.
        for (resource, limit) in [
            (Resource::DATA, asked(MEMORY_VARIABLE)),
            (Resource::CPU, asked(SECONDS_VARIABLE)),
            (Resource::CORE, Some(0)),
        ] {
            let limit = limit.unwrap_or(u64::MAX).min(resource.get()?.1);
            resource.set(limit, limit)?;
        }
    }
    Ok(())
}

pub(super) fn compile(compiler: &Compiler, component: &[u8]) -> Result<Vec<u8>, Error> {
    let Compiler { program, arguments, timeout, memory_bytes } = compiler;
    let failed = |error: io::Error| Error::Sandbox(format!("the compiler {}: {error}", program.display()));
    let mut command = Command::new(program);
    command
        .args(arguments)
        .env_clear()
        .env(MEMORY_VARIABLE, memory_bytes.to_string())
        .env(SECONDS_VARIABLE, timeout.as_secs().saturating_add(5).to_string());
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().map_err(failed)?;
    let (mut input, mut output) = child.stdin.take().zip(child.stdout.take()).expect("both are piped");

    let (done, finished) = mpsc::channel();
    let written = thread::scope(|scope| {
        scope.spawn(move || {
            // A compiler that has died shows in its status.
            let _ = input.write_all(component);
            drop(input);
            let mut written = Vec::new();
            let _ = done.send(output.read_to_end(&mut written).map(|_| written));
        });
        finished.recv_timeout(*timeout).inspect_err(|_| drop(child.kill()))
    });
    let status = child.wait().map_err(failed)?;
    let written =
        written.map_err(|_| Refusal::TooCostly(format!("took over {timeout:?}")))?.map_err(failed)?;
    match status.code() {
        Some(0) => Ok(written),
        Some(code) if code == i32::from(INVALID) => {
            Err(Refusal::Invalid(printable(&String::from_utf8_lossy(&written))).into())
        }
        _ => Err(Refusal::TooCostly(format!(
            "failed ({status}), most likely as it needed over {} MiB",
            memory_bytes >> 20
        ))
        .into()),
    }
}
