//! Every released key of the configuration file stays, and so does every choice that a key offers.
//!
//! The list comes from the binary, which names what it expects when it refuses an unknown key.

use std::collections::BTreeSet;

use super::listing::assert_nothing_is_gone;
use crate::support::evenkeel;

#[test]
fn no_released_setting_is_gone() {
    let mut settings = BTreeSet::new();
    add_settings(&Table::default(), &mut settings);
    assert_nothing_is_gone("settings.txt", &settings);
}

/// A place in the configuration that may hold a table.
#[derive(Default)]
struct Table {
    /// What the listing puts before each of the table's keys.
    path: String,
    /// The TOML that comes before the table's contents.
    opening: String,
    /// The TOML that comes after them.
    closing: String,
}

impl Table {
    fn table_at(&self, key: &str) -> Self {
        Self {
            path: format!("{}{key}.", self.path),
            opening: format!("{}{key}={{", self.opening),
            closing: format!("}}{}", self.closing),
        }
    }

    fn list_at(&self, key: &str) -> Self {
        Self {
            path: format!("{}{key}[].", self.path),
            opening: format!("{}{key}=[{{", self.opening),
            closing: format!("}}]{}", self.closing),
        }
    }

    /// Returns the error that an unknown key gets here.
    fn refusal(&self) -> String {
        let setting = format!("--set={}no_such_key=1{}", self.opening, self.closing);
        let output = evenkeel().args(["config", "check", &setting]).output().unwrap();
        String::from_utf8(output.stderr).unwrap()
    }
}

/// Adds the keys or choices of this place and of all below it. Returns whether it has any.
fn add_settings(table: &Table, settings: &mut BTreeSet<String>) -> bool {
    let refusal = table.refusal();
    let Some((complaint, expected)) = refusal.split_once("`no_such_key`, expected") else {
        return false;
    };

    for name in expected.split('`').skip(1).step_by(2) {
        if complaint.ends_with("unknown variant ") {
            settings.insert(format!("{} = {name}", table.path.trim_end_matches('.')));
            continue;
        }
        settings.insert(format!("{}{name}", table.path));
        let is_table = add_settings(&table.table_at(name), settings);
        if !is_table {
            add_settings(&table.list_at(name), settings);
        }
    }
    true
}
