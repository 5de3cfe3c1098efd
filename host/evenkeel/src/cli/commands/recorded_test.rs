//! A recorded decision as the source of a Rust test.

use evenkeel::engine::Exchange;
use evenkeel::engine::recording::RecordedVersion;

use crate::support::output::printable;

pub(crate) fn as_test(
    number: u64,
    RecordedVersion { hook, settings, .. }: &RecordedVersion,
    exchange: &Exchange,
) -> anyhow::Result<String> {
    let (question, check) = match exchange {
        Exchange::Poller(question, answer) => {
            let check = |verdict| {
                format!("assert_eq!(answer.verdict, evenkeel_policy::poller::Verdict::{verdict:?});")
            };
            (serde_json::to_string(question)?, answer.map(|answer| check(answer.verdict)))
        }
        Exchange::Throttle(question, answer) => {
            let check = |listed: &Vec<_>| {
                format!("assert_eq!(answer.listed, {listed:?} as [&str; {}]);", listed.len())
            };
            (serde_json::to_string(question)?, answer.as_ref().map(|answer| check(&answer.listed)))
        }
        _ => anyhow::bail!("a decision of the {hook} hook cannot be exported"),
    };
    // Enough that no name in the question can end a raw string.
    let fence = "#".repeat(
        1 + [&question, settings]
            .iter()
            .flat_map(|text| text.split(|c| c != '#'))
            .map(str::len)
            .max()
            .unwrap_or(0),
    );
    Ok(format!(
        "/// {}\n#[test]\nfn recorded_decision_{number}() {{\n    let settings = r{fence}\"{settings}\"{fence};\n    let question = r{fence}\"{question}\"{fence};\n    \
         let answer = evenkeel_policy::testing::replay_{hook}::<MyPolicy>(settings, question).unwrap();\n    {}\n}}",
        printable(&exchange.situation()),
        check.unwrap_or("// The recorded policy faulted here.\n    let _ = answer;".into())
    ))
}
