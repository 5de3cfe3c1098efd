//! The commands, flags and routes of this build, one a line.

use std::collections::BTreeSet;

use evenkeel_testbed::{repository, succeed};
use serde_json::Value;

use crate::support::evenkeel;

pub(super) fn list() -> BTreeSet<String> {
    let mut lines = BTreeSet::new();
    add_command(&[], &mut lines);
    // Another test holds this document to the router.
    let document: Value =
        serde_json::from_slice(&std::fs::read(repository().join("host/server/openapi.json")).unwrap())
            .unwrap();
    for (path, item) in document["paths"].as_object().unwrap() {
        let methods = ["get", "post"].into_iter().filter(|method| item.get(method).is_some());
        lines.extend(methods.map(|method| format!("{} {path}", method.to_uppercase())));
    }
    lines
}

fn add_command(words: &[&str], lines: &mut BTreeSet<String>) {
    let (help, command) =
        (succeed(evenkeel().args(words).arg("-h")), [&["evenkeel"], words].concat().join(" "));
    let section = |title| {
        help.lines().skip_while(move |line| *line != title).skip(1).take_while(|line| !line.is_empty())
    };
    for line in help.lines().map(str::trim_start).filter(|line| line.starts_with('-')) {
        let flags = line
            .split([' ', ',', '[', '='])
            .filter(|word| !word.is_empty())
            .take(2)
            .filter(|word| word.starts_with('-'));
        lines.extend(
            flags.filter(|flag| !["-h", "--help"].contains(flag)).map(|flag| format!("{command} {flag}")),
        );
    }
    for name in
        section("Commands:").filter_map(|line| line.split_whitespace().next()).filter(|name| *name != "help")
    {
        add_command(&[words, &[name]].concat(), lines);
    }
    lines.insert(command);
}
