//! `evenkeel replay`: asks a policy the recorded questions, and compares its answers with the recorded ones.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use anyhow::{bail, ensure};
use evenkeel::engine::recording::RecordedVersion;
use evenkeel::engine::{Exchange, Fault, Policy, Sandboxed, Settings, Upload};
use serde::Serialize;

use super::file::{self, Contents, Decision};
use super::recorded_test::as_test;
use crate::Reported;
use crate::args::{Budget, Replay};
use crate::distribution::source::{self, Source, read_settings, refused};
use crate::support::output::{Output, printable, table};

const MAX_SAMPLES: usize = 10;
/// The most versions that are kept started. Past that, they are started again when they are needed.
const MAX_STARTED: usize = 64;
const NO_FEEDBACK: &str = "A replay cannot show feedback: each question and its memory are as recorded, whatever was answered before.\n\
                           For what workers and senders would have done next, use `evenkeel simulate`.";

pub(crate) fn replay(args: Replay, out: Output) -> anyhow::Result<()> {
    if let Some(number) = args.export {
        return export(&args.file, number, out);
    }

    let mut policies = ReplayedPolicies::new(&args)?;
    let mut report = ReplayReport::default();
    let contents = file::read(&args.file, |decision| {
        let policy = policies.for_version(decision.version)?;
        let (replayed, fuel) = policy.ask_again(&decision.exchange, &decision.version.memory_layout);
        report.count_fuel(decision.number, fuel);
        report.compare(&decision, &replayed);
        Ok(())
    })?;

    let path = args.file.display();
    ensure!(
        contents.decisions > 0 || contents.dropped.is_some(),
        "{path} is cut short or damaged before its first decision; copy it or record it again"
    );
    ensure!(contents.decisions > 0, "{path} holds no decision; record again while the hook is at work");

    report.finish(contents);
    out.findings(&report, ReplayReport::to_text)?;

    let has_new_fault = report.faults > 0 && report.differences.contains_key("only one faults");
    ensure!(!has_new_fault, Reported("the policy faulted on a recorded question; fix it".into()));
    Ok(())
}

/// Prints one decision as a Rust test.
fn export(path: &Path, number: u64, out: Output) -> anyhow::Result<()> {
    let mut test = None;
    let contents = file::read(path, |decision| {
        if decision.number == number {
            test = Some(as_test(number, decision.version, &decision.exchange)?);
        }
        Ok(())
    })?;

    let Some(test) = test else {
        bail!("the recording has no decision {number}; give a number from 1 to {}", contents.decisions)
    };
    out.result(&serde_json::json!({ "test": test }), |_| test.clone())
}

/// The policies that answer in place of the recorded versions.
struct ReplayedPolicies {
    /// The policy of `--policy`. Without it, each recorded version answers for itself.
    replacement: Option<Policy>,
    settings: Option<Settings>,
    budget: Budget,
    /// The started policies, by the number of the recorded version.
    started: HashMap<u64, Sandboxed>,
}

impl ReplayedPolicies {
    fn new(args: &Replay) -> anyhow::Result<Self> {
        let replacement = match &args.policy {
            Some(policy) => Some(source::compile(&Source::parse(policy)?.fetch()?.component)?),
            None => None,
        };
        let settings = read_settings(args.settings.as_deref())?;
        Ok(Self { replacement, settings, budget: args.budget, started: HashMap::new() })
    }

    fn for_version(&mut self, version: &RecordedVersion) -> anyhow::Result<&Sandboxed> {
        if !self.started.contains_key(&version.number) {
            if self.started.len() == MAX_STARTED {
                self.started.clear();
            }
            let policy = self.start(version)?;
            self.started.insert(version.number, policy);
        }
        Ok(&self.started[&version.number])
    }

    fn start(&self, version: &RecordedVersion) -> anyhow::Result<Sandboxed> {
        if let Some(replacement) = &self.replacement {
            let terms = self.budget.terms(self.settings.clone());
            return replacement.start(version.hook, &terms).map_err(refused);
        }

        let recorded_settings = version.settings.parse().map_err(refused)?;
        let terms = Upload::default()
            .settings(self.settings.clone().unwrap_or(recorded_settings))
            .fuel(self.budget.fuel.unwrap_or(version.budgets.fuel))
            .memory_bytes(self.budget.memory_bytes().unwrap_or(version.budgets.memory_bytes));
        source::compile(&version.component)?.start(version.hook, &terms).map_err(refused)
    }
}

#[derive(Default, Serialize)]
struct ReplayReport {
    #[serde(flatten)]
    contents: Contents,
    identical: u64,
    /// The answers that differ, counted by what the replayed policy did.
    differences: BTreeMap<&'static str, u64>,
    samples: Vec<Sample>,
    #[serde(skip)]
    total_fuel: u64,
    mean_fuel: u64,
    most_fuel: u64,
    faults: u64,
    first_fault: Option<String>,
}

/// A decision that was answered differently.
#[derive(Serialize)]
struct Sample {
    number: u64,
    situation: String,
    recorded: String,
    replayed: String,
}

impl ReplayReport {
    fn count_fuel(&mut self, number: u64, fuel: Result<u64, Fault>) {
        match fuel {
            Ok(fuel) => {
                self.total_fuel = self.total_fuel.saturating_add(fuel);
                self.most_fuel = self.most_fuel.max(fuel);
            }
            Err(fault) => {
                self.faults += 1;
                self.first_fault.get_or_insert_with(|| format!("decision {number} {fault}"));
            }
        }
    }

    fn compare(&mut self, decision: &Decision<'_>, replayed: &Exchange) {
        let recorded = &decision.exchange;
        let Some(kind) = recorded.disagreement(replayed) else {
            self.identical += 1;
            return;
        };

        *self.differences.entry(kind).or_default() += 1;
        if self.samples.len() < MAX_SAMPLES {
            self.samples.push(Sample {
                number: decision.number,
                situation: recorded.situation(),
                recorded: recorded.answer_beside(replayed),
                replayed: replayed.answer_beside(recorded),
            });
        }
    }

    fn finish(&mut self, contents: Contents) {
        let answered = contents.decisions - self.faults;
        self.mean_fuel = self.total_fuel / answered.max(1);
        self.contents = contents;
    }

    fn to_text(&self) -> String {
        let mut text = format!("{}.\nIdentical: {}", self.contents, self.identical);
        for (kind, count) in &self.differences {
            text += &format!("; {kind}: {count}");
        }

        text += &format!(".\nFuel: {} a call, at most {}.", self.mean_fuel, self.most_fuel);
        text += &format!(" Faults: {}", self.faults);
        if let Some(fault) = &self.first_fault {
            text += &format!("; the first: {}", printable(fault));
        }
        text += ".\n\n";

        if !self.samples.is_empty() {
            let rows = self.samples.iter().map(|Sample { number, situation, recorded, replayed }| {
                [number.to_string(), situation.clone(), recorded.clone(), replayed.clone()]
            });
            text += &table(["DECISION", "SITUATION", "RECORDED", "REPLAYED"], rows);
            text += "\n";
        }
        text + NO_FEEDBACK
    }
}
