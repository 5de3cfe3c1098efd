//! `evenkeel record` and `evenkeel replay`.

mod file;
mod recorded_test;
mod replay;

use std::fs::File;
use std::time::Duration;

use anyhow::Context;
use evenkeel_server::admin::RecordRequest;

use crate::args::Record;
use crate::support::client::Client;
use crate::support::output::Output;
pub(crate) use replay::replay;

pub(crate) fn record(args: Record, out: Output) -> anyhow::Result<()> {
    let Record { hook, seconds, output, server } = args;
    let client = Client::connect(server)?;
    let route = format!("/v1/policies/{hook}/record");
    let mut stream = client.stream(&route, &RecordRequest { seconds }, Duration::from_secs(seconds))?;

    let copied = File::create(&output).and_then(|mut file| std::io::copy(&mut stream, &mut file));
    copied.with_context(|| {
        format!("cannot record all of {}; what it holds can be replayed", output.display())
    })?;

    let contents = file::read(&output, |_| Ok(()))?;
    let hint = if contents.decisions == 0 {
        "\nThe hook was not asked: it is paused, or it has no autoscaling workers or streams."
    } else {
        ""
    };
    out.result(&contents, |contents| format!("Wrote {}: {contents}.{hint}", output.display()))
}
