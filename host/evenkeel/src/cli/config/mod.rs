//! The settings of `serve`: a TOML file, then the environment, then `--set`, then the flags.

mod group;
mod plan;
mod policies;
mod replication;
mod sections;
mod unused;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, anyhow};
use serde::{Deserialize, Deserializer};
use toml::{Table, Value};

use crate::args::{Serve, Settings};
use crate::support::text_file;
use group::Group;
pub(crate) use group::Traces;
pub(crate) use plan::Plan;
use policies::{Access, Log, Policies};
pub(crate) use replication::ReplicationPlan;
use replication::{Relay, Replication};
use sections::{Activities, Fleet, Gateway, Listener, Matcher};

/// The prefix has two underscores, as Kubernetes sets `EVENKEEL_PORT` and the like for a Service of that name.
const VARIABLE_PREFIX: &str = "EVENKEEL__";

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Config {
    pub(crate) listen: Option<String>,
    pub(crate) admin: Option<String>,
    pub(crate) data_dir: Option<PathBuf>,
    #[serde(deserialize_with = "addresses")]
    pub(crate) upstream: Vec<String>,
    pub(crate) observe: bool,
    pub(crate) replicate_from: Option<String>,
    pub(crate) relay_from: Option<String>,
    pub(crate) listener: Listener,
    pub(crate) gateway: Gateway,
    pub(crate) fleet: Fleet,
    pub(crate) matcher: Matcher,
    pub(crate) activities: Activities,
    pub(crate) replication: Replication,
    pub(crate) relay: Relay,
    pub(crate) group: Group,
    pub(crate) traces: Traces,
    pub(crate) policies: Policies,
    pub(crate) access: Access,
    pub(crate) log: Log,
    /// The keys that the file, the environment and `--set` gave.
    #[serde(skip)]
    pub(crate) given: Table,
    /// The settings file, if it has no key.
    #[serde(skip)]
    pub(crate) empty_file: Option<PathBuf>,
}

impl Config {
    /// Reads the file, and lays the environment and then `--set` over it.
    pub(crate) fn load(args: &Settings) -> anyhow::Result<Self> {
        let mut config = Self::default();
        let mut table = Table::new();
        if let Some(path) = &args.config {
            let text = text_file::read(path)?;
            // The text is read as a `Config` first, so that an error has its line.
            config = toml::from_str(&text).with_context(|| format!("in {}", path.display()))?;
            table = text.parse()?;
        }

        let empty_file = args.config.clone().filter(|_| table.is_empty());

        let sorted_variables = BTreeMap::from_iter(std::env::vars_os());
        for (name, value) in sorted_variables {
            let Some(key) = name.to_str().and_then(|name| name.strip_prefix(VARIABLE_PREFIX)) else {
                continue;
            };
            let key = key.to_lowercase().replace("__", ".");
            let assignment = format!("{key}={}", value.display());
            config = assign(&mut table, &assignment)
                .with_context(|| format!("in the variable {}", name.display()))?;
        }

        for assignment in &args.set {
            config = assign(&mut table, assignment).with_context(|| format!("in --set {assignment}"))?;
        }
        Ok(Self { given: table, empty_file, ..config })
    }

    /// Loads the settings, and lays the flags of `serve` over them.
    pub(crate) fn for_serve(args: Serve) -> anyhow::Result<Self> {
        let mut config = Self::load(&args.settings)?;
        config.policies.follow = args.follow.or(config.policies.follow);
        config.group.url = args.group.or(config.group.url);
        config.access.allow_plaintext |= args.insecure_admin;
        Ok(Self {
            upstream: if args.upstream.is_empty() { config.upstream } else { args.upstream },
            observe: args.observe || config.observe,
            listen: args.listen.or(config.listen),
            admin: args.admin.or(config.admin),
            data_dir: args.data_dir.or(config.data_dir),
            replicate_from: args.replicate_from.or(config.replicate_from),
            relay_from: args.relay_from.or(config.relay_from),
            ..config
        })
    }
}

/// Reads addresses from a list, or from one text with commas.
fn addresses<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    match Value::deserialize(deserializer)? {
        Value::String(text) => Ok(text.split(',').map(String::from).collect()),
        list => {
            list.try_into().map_err(|_| serde::de::Error::custom("expected \"HOST:PORT\", or a list of them"))
        }
    }
}

/// Applies one `KEY=VALUE` to the table, and returns the settings that the table then holds.
fn assign(table: &mut Table, assignment: &str) -> anyhow::Result<Config> {
    let (key, value) = assignment.split_once('=').context("write it as KEY=VALUE")?;
    let mut section_names: Vec<_> = key.trim().split('.').collect();
    let last_name = section_names.pop().unwrap_or_default();

    let mut section = &mut *table;
    for name in section_names {
        let entry = section.entry(name).or_insert(Table::new().into());
        section = entry.as_table_mut().with_context(|| format!("`{name}` has no keys"))?;
    }

    // What is not TOML is taken as a string, so that a value needs no quotes in a shell.
    let value = value.trim();
    section.insert(last_name.into(), value.parse().unwrap_or_else(|_| Value::from(value)));

    table.clone().try_into().map_err(|error: toml::de::Error| anyhow!("{}", error.message()))
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::args::{Args, Command};

    fn load(file: &str, flags: &[&str]) -> Result<Config, String> {
        let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        std::fs::write(&path, file).unwrap();
        let line = ["evenkeel", "serve", "--config", path.to_str().unwrap()]
            .into_iter()
            .chain(flags.iter().copied());
        let Command::Serve(args) = Args::parse_from(line).command else { unreachable!() };
        Config::for_serve(args).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn flags_beat_set_which_beats_the_file() {
        let file = "\u{feff}listen = 'file:1'\r\nadmin = 'file:2'\r\n[matcher]\r\nidle_timeout = '2m'\r\nmax_polls = 7\r\n";
        let flags = [
            "--set",
            "admin=set:2",
            "--set=listen=set:1",
            "--listen",
            "flag:1",
            "--set",
            "matcher.idle_timeout=90s",
        ];
        let config = load(file, &flags).unwrap();
        assert_eq!((config.listen.as_deref(), config.admin.as_deref()), (Some("flag:1"), Some("set:2")));
        let matcher = config.matcher.resolve();
        assert_eq!(
            (matcher.idle_timeout.as_secs(), matcher.max_polls, matcher.long_poll_timeout.as_secs()),
            (90, 7, 60)
        );
    }

    #[test]
    fn values_are_checked_whatever_the_hosts_roles() {
        let check = |flags: &[&str]| {
            Plan::of(load("data_dir = 'data'", flags).unwrap()).err().map(|error| error.to_string())
        };
        assert_eq!(check(&["--set=replication.cluster_id=1"]), None);
        let sending_gateway = ["--upstream=a:1", "--set=replication.receivers=[{cluster_id=3,shards=1}]"];
        assert!(check(&sending_gateway).unwrap().contains("use two hosts"));
        assert!(check(&["--relay-from=a:1", "--upstream=b:1"]).unwrap().contains("use two hosts"));
        assert!(check(&["--relay-from=a:1", "--listen=0.0.0.0:1"]).unwrap().contains("allowed_subjects"));
        assert_eq!(
            check(&["--relay-from=a:1", "--listen=0.0.0.0:1", "--set=relay.allow_any_client=true"]),
            None
        );
        assert!(check(&["--relay-from=localhost:7233"]).unwrap().contains("own address"));
        assert!(check(&["--relay-from=a:1", "--set=relay.max_buffer_bytes=5"]).unwrap().contains("1 MiB"));
        assert!(check(&["--group=redis://a:1"]).unwrap().contains("only a gateway"));
        let of_member = |flag| check(&["--upstream=a:1", "--group=redis://a:1", flag]);
        assert_eq!(of_member("--set=group.name=shop"), None);
        assert!(of_member("--set=group.tls.ca=a").unwrap().contains("rediss://"));
        assert!(of_member("--set=group.tls.server_name=a").unwrap().contains("rediss://"));
        assert!(of_member("--set=group.tls.enabled=true").unwrap().contains("rediss://"));
        assert!(of_member("--set=group.password_file=none").unwrap().contains("holds no password"));
        let bad_url = check(&["--upstream=a:1", "--group=http://:secret@a:1"]).unwrap();
        assert!(bad_url.contains("redis://HOST:PORT") && !bad_url.contains("secret"));
        assert!(check(&["--set=traces.endpoint=collector:4318"]).unwrap().contains("http://HOST:4318"));
        assert!(check(&["--set=replication.shards=16385"]).unwrap().contains("shards"));
        assert!(
            check(&["--upstream=a:1", "--set=gateway.credential_headers=['a b']"]).unwrap().contains("`a b`")
        );
    }

    #[test]
    fn settings_that_do_nothing_get_a_warning_by_name() {
        let receivers = "--set=replication.receivers=[{cluster_id=3,shards=1}]";
        for (file, flags, expected) in [
            ("gateway.drain_delay = '1s'", &[][..], "`gateway.drain_delay` has no effect"),
            ("matcher.partitions = 2", &["--upstream=a:1"], "`matcher.partitions` has no effect"),
            ("activities.retention = '1h'", &["--upstream=a:1"], "`activities.retention` has no effect"),
            ("gateway.tls = { enabled = false, ca = 'a' }", &["--upstream=a:1"], "`gateway.tls.ca` has no"),
            ("observe = false", &["--set=replication.shards=2"], "`replication.shards` has no effect"),
            ("replication = { shards = 1, tick = '1s' }", &[receivers], "`replication.tick` has no effect"),
            ("replication.isolation = true", &["--replicate-from=a:1"], "`replication.isolation` has no"),
            ("policies.follow_interval = '1s'", &[], "`policies.follow_interval` has no effect"),
            ("fleet.queues = ['a']", &["--observe"], "`fleet.queues` has no effect"),
            ("relay.tick = '1s'", &[], "`relay.tick` has no effect"),
            ("gateway.tls.ca = 'a'", &["--relay-from=a:1"], "`gateway.tls` has no effect"),
        ] {
            let warnings = load(file, flags).unwrap().warnings();
            assert!(warnings.len() == 1 && warnings[0].starts_with(expected), "{file}: {warnings:?}");
        }

        assert!(load("# nothing", &[]).unwrap().warnings()[0].contains("holds no setting"));

        let all_used = "gateway.tls.ca = 'a'\nreplication.tick = '1s'\npolicies.follow_interval = '1s'";
        let config = load(all_used, &["--upstream=a:1", "--replicate-from=a:1", "--follow=a"]).unwrap();
        assert_eq!(config.warnings(), [""; 0]);
    }

    #[test]
    fn a_token_for_the_source_turns_tls_on_unless_that_is_turned_off() {
        let has_tls = |file| load(file, &[]).unwrap().replication.resolve().unwrap().options.tls.is_some();
        assert!(has_tls("replication.token_file = 'a'"));
        assert!(!has_tls("replication = { token_file = 'a', tls.enabled = false }"));
        assert!(!has_tls(""));
    }

    #[test]
    fn errors_say_where_and_what_is_valid() {
        for (file, flags, expected) in [
            ("[matcher]\nidle = '1s'", &[][..], ["line 2", "`idle_timeout`"]),
            ("", &["--set", "replication.shard=2"], ["--set replication.shard=2", "`shards`"]),
            ("", &["--set", "matcher.idle_timeout=30"], ["matcher.idle_timeout=30", "duration"]),
            ("listen = 'a:1'", &["--set", "listen.port=2"], ["listen.port=2", "`listen` has no keys"]),
            ("", &["--set", "listen"], ["--set listen", "KEY=VALUE"]),
        ] {
            let error = load(file, flags).unwrap_err();
            assert!(expected.iter().all(|part| error.contains(part)), "{error}");
        }
    }
}
