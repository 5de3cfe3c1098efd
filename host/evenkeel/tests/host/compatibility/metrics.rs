//! Every released metric keeps its name, its type and the names of its labels.
//!
//! Many series exist only after a fault or in one role, so the list comes from the declarations in the source.
//! A declaration that nothing reports is dead code, which the compiler's lints refuse.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use evenkeel::Host;
use evenkeel::metrics::{Metric, Report};
use evenkeel_testbed::repository;

use super::listing::assert_nothing_is_gone;
use crate::support::files_under;

#[test]
fn no_released_metric_is_gone() {
    assert_nothing_is_gone("metrics.txt", &declared_metrics());
}

#[tokio::test]
async fn the_declarations_are_read_as_a_host_reports_them() {
    let host = Host::builder().start().await.unwrap();
    let mut reported = BTreeSet::new();
    host.report(&mut |metric: &Metric, _: &[&str], _| {
        let kind = if metric.is_counter { "counter" } else { "gauge" };
        reported.insert(describe(metric.name, kind, metric.labels));
    });

    assert!(!reported.is_empty() && reported.is_subset(&declared_metrics()), "{reported:#?}");
}

fn describe(name: &str, kind: &str, labels: &[&str]) -> String {
    format!("{name} {kind} {{{}}}", labels.join(","))
}

fn declared_metrics() -> BTreeSet<String> {
    let crates = fs::read_dir(repository().join("host")).unwrap();
    crates.flat_map(|folder| declared_in_crate(&folder.unwrap().path())).collect()
}

fn declared_in_crate(folder: &Path) -> Vec<String> {
    let mut files = files_under(&folder.join("src"));
    files.retain(|file| file.extension() == Some("rs".as_ref()));
    let source: String = files.iter().map(|file| fs::read_to_string(file).unwrap()).collect();

    let mut metrics = Vec::new();
    for kind in ["counter", "gauge"] {
        for rest in source.split(&format!("Metric::{kind}(")).skip(1) {
            metrics.extend(read_declaration(&source, kind, rest));
        }
    }
    metrics
}

/// Reads `"name", "help", labels);` from the start of `rest`. Returns `None` for the metrics of tests and examples.
fn read_declaration(source: &str, kind: &str, rest: &str) -> Option<String> {
    let (arguments, _) = rest.split_once(");\n")?;
    let name = quoted(arguments).into_iter().next().filter(|name| name.starts_with("evenkeel_"))?;

    // The labels come after four quotation marks. They are a list, or the name of a constant in the same crate.
    let labels = arguments.splitn(5, '"').last()?.trim_matches([',', ' ', '\n']);
    let list = if labels.starts_with('&') { labels } else { value_of_constant(source, labels) };
    Some(describe(name, kind, &quoted(list)))
}

fn value_of_constant<'a>(source: &'a str, name: &str) -> &'a str {
    let Some((_, rest)) = source.split_once(&format!("const {name}:")) else {
        panic!("declare the labels `{name}` in the crate of their metric");
    };
    rest.split(';').next().unwrap()
}

fn quoted(code: &str) -> Vec<&str> {
    code.split('"').skip(1).step_by(2).collect()
}
