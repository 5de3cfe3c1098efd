//! The shipped alert rules against their test cases and the host's metrics. `scripts/lint` runs the cases.

use std::collections::BTreeSet;
use std::fs;

use evenkeel_testbed::repository;

use crate::support::files_under;

fn example(name: &str) -> String {
    fs::read_to_string(repository().join("examples").join(name)).unwrap()
}

/// Returns each word that follows `marker` in the text.
fn words_after<'a>(text: &'a str, marker: &str) -> BTreeSet<&'a str> {
    let is_part_of_word = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
    text.split(marker)
        .skip(1)
        .filter_map(|rest| rest.split(|letter| !is_part_of_word(letter)).next())
        .collect()
}

#[test]
fn every_alert_has_a_case_in_which_it_fires_and_one_in_which_it_is_quiet() {
    let rules = example("alerts.yml");
    let alerts = words_after(&rules, "- alert: ");
    assert!(!alerts.is_empty());

    let cases = example("alerts_test.yml");
    let mut firing = BTreeSet::new();
    let mut quiet = BTreeSet::new();
    for case in cases.split("alertname: ").skip(1) {
        let name = case.split([',', '\r', '\n']).next().unwrap();
        let outcomes = if case.contains("exp_labels") { &mut firing } else { &mut quiet };
        outcomes.insert(name);
    }
    assert_eq!(firing, alerts, "the cases that fire");
    assert_eq!(quiet, alerts, "the cases that are quiet");
}

/// Many series exist only after a fault or in one role, so the names come from the declarations in the source.
#[test]
fn every_metric_that_an_alert_names_exists() {
    let crates = fs::read_dir(repository().join("host")).unwrap();
    let mut files: Vec<_> =
        crates.flat_map(|folder| files_under(&folder.unwrap().path().join("src"))).collect();
    files.retain(|file| file.extension() == Some("rs".as_ref()));
    let source: String = files.iter().map(|file| fs::read_to_string(file).unwrap()).collect();
    let source: String = source.split_whitespace().collect();
    let declared =
        &words_after(&source, "::counter(\"evenkeel_") | &words_after(&source, "::gauge(\"evenkeel_");

    let rules = example("alerts.yml");
    let named = words_after(&rules, "evenkeel_");
    let missing: Vec<_> = named.difference(&declared).collect();
    assert!(!named.is_empty() && missing.is_empty(), "{missing:?}");
}
