//! Finds the settings that were given and do nothing. They only get a warning, as hosts of several roles may
//! share one file.

use toml::{Table, Value};

use super::Config;

/// The keys of `replication` that only a receiver reads.
const RECEIVER_KEYS: [&str; 15] = [
    "source_cluster_id",
    "source_shards",
    "tls",
    "token_file",
    "tick",
    "liveness_timeout",
    "max_lifetime",
    "max_pending_tasks",
    "max_pending_bytes",
    "max_attempts",
    "high_concurrency",
    "low_concurrency",
    "protected",
    "namespace_names",
    "journal_retention",
];

impl Config {
    /// Returns one warning for each reason why some settings have no effect.
    pub(crate) fn warnings(&self) -> Vec<String> {
        let mut found = Unused { given: &self.given, warnings: Vec::new() };
        if let Some(path) = &self.empty_file {
            found
                .warnings
                .push(format!("{} holds no setting; check that it is the right file", path.display()));
        }

        if self.relay_from.is_none() {
            found.note_all("relay", "with no `relay_from` this host is not a relay");
        }
        if self.relay_from.is_some() {
            for section in ["gateway", "matcher", "activities", "fleet"] {
                found.note_all(section, "a relay serves no workers, and has its settings under `relay`");
            }
            found.note_disabled_tls("relay.tls");
        } else if self.upstream.is_empty() {
            found.note_all("gateway", "with no `upstream` this host is not a gateway");
        } else {
            for section in ["matcher", "activities"] {
                found.note_all(section, "a gateway leaves tasks to Temporal");
            }
            found.note_disabled_tls("gateway.tls");
        }

        match (self.replicate_from.is_some(), self.replication.is_sender()) {
            (false, false) => {
                found.note_all("replication", "there is neither `replicate_from` nor `replication.receivers`")
            }
            (false, true) => found.note("replication", &RECEIVER_KEYS, "there is no `replicate_from`"),
            (true, is_sender) => {
                found.note_disabled_tls("replication.tls");
                if !is_sender {
                    found.note("replication", &["isolation"], "there are no `replication.receivers`");
                }
            }
        }

        if self.group.url.is_none() {
            found.note_all("group", "with no `group.url` this host is in no group");
        }
        if self.traces.endpoint.is_none() {
            found.note_all("traces", "there is no `traces.endpoint`");
        }
        if self.policies.follow.is_none() {
            found.note("policies", &["follow_interval"], "no file is followed");
        }
        if self.observe {
            found.note("fleet", &["namespaces", "queues"], "with `observe` the policy touches no fleet");
        }
        found.warnings
    }
}

struct Unused<'a> {
    given: &'a Table,
    warnings: Vec<String>,
}

impl<'a> Unused<'a> {
    fn section(&self, path: &str) -> Option<&'a Table> {
        path.split('.').try_fold(self.given, |table, name| table.get(name)?.as_table())
    }

    fn note_all(&mut self, section: &str, reason: &str) {
        self.note_where(section, |_| true, reason);
    }

    fn note(&mut self, section: &str, keys: &[&str], reason: &str) {
        self.note_where(section, |key| keys.contains(&key), reason);
    }

    fn note_disabled_tls(&mut self, section: &str) {
        if self.section(section).and_then(|tls| tls.get("enabled")) == Some(&Value::Boolean(false)) {
            self.note_where(section, |key| key != "enabled", &format!("`{section}.enabled` is false"));
        }
    }

    fn note_where(&mut self, section: &str, is_unused: impl Fn(&str) -> bool, reason: &str) {
        let keys = self.section(section).into_iter().flat_map(Table::keys);
        let names: Vec<_> =
            keys.filter(|key| is_unused(key)).map(|key| format!("`{section}.{key}`")).collect();
        if !names.is_empty() {
            let verb = if names.len() == 1 { "has" } else { "have" };
            self.warnings.push(format!("{} {verb} no effect, as {reason}", names.join(", ")));
        }
    }
}
