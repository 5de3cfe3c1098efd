//! `evenkeel worker` drains a worker, and resumes it.

use std::time::Duration;

use anyhow::Context;
use evenkeel::fleet::dispatch::DrainStatus;
use evenkeel_server::admin::{WorkerChange, WorkerRequest};

use crate::CheckFailed;
use crate::args::Worker;
use crate::support::client::Client;
use crate::support::output::{Output, printable};

pub(super) const DRAINS_ROUTE: &str = "/v1/workers/drains";
const ASK_EVERY: Duration = Duration::from_millis(250);

pub(crate) fn run(command: Worker, out: Output) -> anyhow::Result<()> {
    match command {
        Worker::Drain { identity, wait, server } => drain(&Client::connect(server)?, identity, wait, out),
        Worker::Resume { identity, server } => {
            let change: WorkerChange =
                Client::connect(server)?.post("/v1/workers/resume", &WorkerRequest { identity })?;
            let effect = if change.changed { "gets tasks again" } else { "was not drained" };
            out.result(&change, |change| printable(&format!("{} {effect}.", change.identity)))
        }
    }
}

fn drain(client: &Client, identity: String, should_wait: bool, out: Output) -> anyhow::Result<()> {
    let change: WorkerChange = client.post("/v1/workers/drain", &WorkerRequest { identity })?;
    let mut drain = change.drain.ok_or_else(resumed_meanwhile)?;
    if drain.workers == 0 {
        out.warn(&printable(&format!(
            "no worker named {} polls this host; check the name with `evenkeel fleet`. It is drained if it comes",
            drain.identity
        )));
    }

    let mut last_line = String::new();
    while should_wait && !drain.done {
        let line = describe(&drain);
        if line != last_line && !out.json {
            out.progress(&line)?;
        }
        last_line = line;

        std::thread::sleep(ASK_EVERY);
        let drains: Vec<DrainStatus> =
            client.get(DRAINS_ROUTE).context("the drain stands, but waiting for it failed")?;
        drain = drains
            .into_iter()
            .find(|other| other.identity == drain.identity)
            .ok_or_else(resumed_meanwhile)?;
    }
    out.result(&WorkerChange { drain: Some(drain.clone()), ..change }, |_| describe(&drain))
}

fn resumed_meanwhile() -> CheckFailed {
    CheckFailed("somebody has resumed the worker; see `evenkeel policy audit`".into())
}

pub(super) fn describe(drain: &DrainStatus) -> String {
    let DrainStatus { identity, upstream_polls, in_flight, .. } = drain;
    printable(&if drain.done {
        format!("{identity} is drained, and can be stopped.")
    } else {
        format!(
            "{identity} is draining. Tasks in flight: {in_flight}. Polls that may yet bring one: {upstream_polls}."
        )
    })
}
