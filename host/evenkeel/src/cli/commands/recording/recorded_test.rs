//! A recorded decision as the source of a Rust test.

use evenkeel::engine::Exchange;
use evenkeel::engine::recording::RecordedVersion;

use crate::support::output::printable;

const NO_ASSERTION: &str = "// The recorded policy faulted here.\n    let _ = answer;";

pub(super) fn as_test(number: u64, version: &RecordedVersion, exchange: &Exchange) -> anyhow::Result<String> {
    let RecordedVersion { hook, settings, .. } = version;
    let question = exchange.question_json()?;
    let assertion = exchange.test_assertion();
    let assertion = assertion.as_deref().unwrap_or(NO_ASSERTION);
    let situation = printable(&exchange.situation());

    // The fence is long enough that no name in the question or the settings can end a raw string.
    let longest_run = longest_run_of_hashes(&question).max(longest_run_of_hashes(settings));
    let fence = "#".repeat(longest_run + 1);

    Ok(format!(
        r#"/// {situation}
#[test]
fn recorded_decision_{number}() {{
    let settings = r{fence}"{settings}"{fence};
    let question = r{fence}"{question}"{fence};
    let answer = evenkeel_policy::testing::replay_{hook}::<MyPolicy>(settings, question).unwrap();
    {assertion}
}}"#
    ))
}

fn longest_run_of_hashes(text: &str) -> usize {
    text.split(|c| c != '#').map(str::len).max().unwrap_or(0)
}
