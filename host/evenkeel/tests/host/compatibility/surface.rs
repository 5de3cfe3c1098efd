//! The commands, flags and routes of this build, one a line.

use std::collections::BTreeSet;

use evenkeel_testbed::{repository, succeed};
use serde_json::Value;

use crate::support::evenkeel;

pub(super) fn list() -> BTreeSet<String> {
    let mut lines = BTreeSet::new();
    add_command(&[], &mut lines);
    add_routes(&mut lines);
    lines
}

/// Reads the routes from the OpenAPI document, which another test holds to the router.
fn add_routes(lines: &mut BTreeSet<String>) {
    let document = std::fs::read(repository().join("host/server/openapi.json")).unwrap();
    let document: Value = serde_json::from_slice(&document).unwrap();
    for (path, item) in document["paths"].as_object().unwrap() {
        let methods = ["get", "post"].into_iter().filter(|method| item.get(method).is_some());
        lines.extend(methods.map(|method| format!("{} {path}", method.to_uppercase())));
    }
}

/// Adds the command that these words name, with its flags and its subcommands.
fn add_command(words: &[&str], lines: &mut BTreeSet<String>) {
    let help = succeed(evenkeel().args(words).arg("-h"));
    let command = [&["evenkeel"], words].concat().join(" ");

    lines.extend(flags(&help).map(|flag| format!("{command} {flag}")));
    for name in subcommands(&help) {
        add_command(&[words, &[name]].concat(), lines);
    }
    lines.insert(command);
}

fn flags(help: &str) -> impl Iterator<Item = &str> {
    let flag_lines = help.lines().map(str::trim_start).filter(|line| line.starts_with('-'));
    // A line starts with a long flag, or with a short one and then the long one.
    let first_words =
        flag_lines.flat_map(|line| line.split([' ', ',', '[', '=']).filter(|word| !word.is_empty()).take(2));
    first_words.filter(|word| word.starts_with('-') && !["-h", "--help"].contains(word))
}

fn subcommands(help: &str) -> impl Iterator<Item = &str> {
    let section =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    section.filter_map(|line| line.split_whitespace().next()).filter(|name| *name != "help")
}
