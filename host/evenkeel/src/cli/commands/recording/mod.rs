//! `evenkeel record` and `evenkeel replay`.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::BufReader;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use evenkeel::engine::recording::{self, Entry, RecordedVersion};
use evenkeel::engine::{Exchange, Sandboxed, Upload};
use evenkeel_server::admin::RecordRequest;
use serde::Serialize;

use crate::Reported;
use crate::args::{Record, Replay};
use crate::commands::recorded_test::as_test;
use crate::distribution::source::{self, Source, read_settings, refused};
use crate::support::client::Client;
use crate::support::output::{Output, printable, table};

const MAX_SAMPLES: usize = 10;
/// Versions that are started at once. Past that, they are started again when they are needed.
const MAX_STARTED: usize = 64;
const NO_FEEDBACK: &str = "A replay cannot show feedback: each question and its memory are as recorded, whatever was answered before.\n\
                           For what workers and senders would have done next, use `evenkeel simulate`.";

#[derive(Default, Serialize)]
struct Contents {
    decisions: u64,
    /// While recording, as the host's buffer was full. `None` if the file is cut short or damaged.
    dropped: Option<u64>,
}

impl Contents {
    fn show(&self) -> String {
        match self.dropped {
            Some(dropped) => format!("{} decisions; the recorder dropped {dropped}", self.decisions),
            None => format!("{} decisions, up to where the file is cut short or damaged", self.decisions),
        }
    }
}

/// Calls `visit` with each decision's number, from 1, and its version.
fn read(
    path: &Path,
    mut visit: impl FnMut(u64, &RecordedVersion, Exchange) -> anyhow::Result<()>,
) -> anyhow::Result<Contents> {
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let (mut contents, mut versions) = (Contents::default(), HashMap::new());
    for entry in
        recording::read(BufReader::new(file)).map_err(|problem| anyhow!("{}: {problem}", path.display()))?
    {
        match entry {
            Entry::Version(version) => drop(versions.insert(version.number, version)),
            Entry::Decision(version, exchange) => {
                let Some(version) = versions.get(&version) else { break };
                contents.decisions += 1;
                visit(contents.decisions, version, exchange)?;
            }
            Entry::End { dropped } => contents.dropped = Some(dropped),
            _ => {}
        }
    }
    Ok(contents)
}

pub(crate) fn record(Record { hook, seconds, output, server }: Record, out: Output) -> anyhow::Result<()> {
    let mut stream = Client::connect(server)?.stream(
        &format!("/v1/policies/{hook}/record"),
        &RecordRequest { seconds },
        Duration::from_secs(seconds),
    )?;
    let copied = File::create(&output).and_then(|mut file| std::io::copy(&mut stream, &mut file));
    copied.with_context(|| {
        format!("cannot record all of {}; what it holds can be replayed", output.display())
    })?;
    out.result(&read(&output, |_, _, _| Ok(()))?, |contents| {
        let hint = if contents.decisions == 0 {
            "\nThe hook was not asked: it is paused, or it has no autoscaling workers or streams."
        } else {
            ""
        };
        format!("Wrote {}: {}.{hint}", output.display(), contents.show())
    })
}

#[derive(Default, Serialize)]
struct Replayed {
    #[serde(flatten)]
    contents: Contents,
    identical: u64,
    /// By what the replayed policy did.
    differences: BTreeMap<&'static str, u64>,
    samples: Vec<Sample>,
    mean_fuel: u64,
    most_fuel: u64,
    faults: u64,
    first_fault: Option<String>,
}

#[derive(Serialize)]
struct Sample {
    number: u64,
    situation: String,
    recorded: String,
    replayed: String,
}

pub(crate) fn replay(args: Replay, out: Output) -> anyhow::Result<()> {
    if let Some(number) = args.export {
        return export(&args.file, number, out);
    }
    let other = args
        .policy
        .as_deref()
        .map(|policy| source::compile(&Source::parse(policy)?.fetch()?.component))
        .transpose()?;
    let settings = read_settings(args.settings.as_deref())?;
    let start = |version: &RecordedVersion| -> anyhow::Result<Sandboxed> {
        let Some(other) = &other else {
            let terms = Upload::default()
                .settings(settings.clone().or(Some(version.settings.parse().map_err(refused)?)));
            let terms = terms
                .fuel(args.budget.fuel.or(Some(version.budgets.fuel)))
                .memory_bytes(args.budget.memory_bytes().or(Some(version.budgets.memory_bytes)));
            return source::compile(&version.component)?.start(version.hook, &terms).map_err(refused);
        };
        other.start(version.hook, &args.budget.with(settings.clone())).map_err(refused)
    };

    let (mut replayed, mut started, mut total_fuel) = (Replayed::default(), HashMap::new(), 0_u64);
    replayed.contents = read(&args.file, |number, version, recorded| {
        if !started.contains_key(&version.number) {
            if started.len() == MAX_STARTED {
                started.clear();
            }
            started.insert(version.number, start(version)?);
        }
        let (again, cost) = started[&version.number].ask_again(&recorded, &version.memory_layout);
        match cost {
            Ok(fuel) => {
                (total_fuel, replayed.most_fuel) =
                    (total_fuel.saturating_add(fuel), replayed.most_fuel.max(fuel))
            }
            Err(fault) => {
                (replayed.faults, _) = (
                    replayed.faults + 1,
                    replayed.first_fault.get_or_insert_with(|| format!("decision {number} {fault}")),
                )
            }
        }
        let Some(kind) = recorded.disagreement(&again) else {
            replayed.identical += 1;
            return Ok(());
        };
        *replayed.differences.entry(kind).or_default() += 1;
        if replayed.samples.len() < MAX_SAMPLES {
            replayed.samples.push(Sample {
                number,
                situation: recorded.situation(),
                recorded: recorded.answer(),
                replayed: again.answer(),
            });
        }
        Ok(())
    })?;
    ensure!(
        replayed.contents.decisions > 0 || replayed.contents.dropped.is_some(),
        "{} is cut short or damaged before its first decision; copy it or record it again",
        args.file.display()
    );
    ensure!(
        replayed.contents.decisions > 0,
        "{} holds no decision; record again while the hook is at work",
        args.file.display()
    );
    replayed.mean_fuel = total_fuel / (replayed.contents.decisions - replayed.faults).max(1);
    out.findings(&replayed, show)?;
    ensure!(
        !replayed.differences.contains_key("only one faults") || replayed.faults == 0,
        Reported("the policy faulted on a recorded question; fix it".into())
    );
    Ok(())
}

fn show(replayed: &Replayed) -> String {
    let Replayed { contents, identical, differences, samples, mean_fuel, most_fuel, faults, first_fault } =
        replayed;
    let kinds: String = differences.iter().map(|(kind, count)| format!("; {kind}: {count}")).collect();
    let fault =
        first_fault.as_ref().map(|fault| format!("; the first: {}", printable(fault))).unwrap_or_default();
    let row = |Sample { number, situation, recorded, replayed }: &Sample| {
        [number.to_string(), situation.clone(), recorded.clone(), replayed.clone()]
    };
    let samples = if samples.is_empty() {
        String::new()
    } else {
        table(["DECISION", "SITUATION", "RECORDED", "REPLAYED"], samples.iter().map(row)) + "\n"
    };
    format!(
        "{}.\nIdentical: {identical}{kinds}.\nFuel: {mean_fuel} a call, at most {most_fuel}. Faults: {faults}{fault}.\n\n{samples}{NO_FEEDBACK}",
        contents.show()
    )
}

fn export(path: &Path, wanted: u64, out: Output) -> anyhow::Result<()> {
    let mut test = None;
    let contents = read(path, |number, version, exchange| {
        test = test.take().or((number == wanted).then(|| as_test(number, version, &exchange)).transpose()?);
        Ok(())
    })?;
    let Some(test) = test else {
        bail!("the recording has no decision {wanted}; give a number from 1 to {}", contents.decisions)
    };
    out.result(&serde_json::json!({ "test": test }), |_| test.clone())
}
