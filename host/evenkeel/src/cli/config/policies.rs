//! The `policies`, `access` and `log` sections.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use evenkeel::engine::signing::PublicKey;
use evenkeel::engine::{Compiler, MAX_COMPONENT_BYTES, Options};
use evenkeel::{AdminOptions, Token};
use serde::Deserialize;

use super::sections::ListenerTls;
use crate::distribution::follow::Follower;
use crate::support::{data_dir, text_file};

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Policies {
    pub(crate) follow: Option<PathBuf>,
    #[serde(with = "humantime_serde")]
    follow_interval: Option<Duration>,
    trusted_keys: Vec<PathBuf>,
    max_component_mib: Option<u32>,
    max_poller_fuel: Option<u64>,
    max_throttle_fuel: Option<u64>,
    max_memory_mib: Option<u32>,
    #[serde(with = "humantime_serde")]
    compile_timeout: Option<Duration>,
    compile_memory_mib: Option<u32>,
}

impl Policies {
    pub(crate) fn resolve(self) -> anyhow::Result<(Options, Option<Follower>)> {
        let bytes = |mib: Option<u32>, default| mib.map_or(default, |mib| u64::from(mib) << 20);
        // On Linux this stays the running binary when an upgrade replaces the file.
        let this_program =
            if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
        let (mut options, mut compiler) = (Options::default(), Compiler::new(this_program, ["compiler"]));
        (compiler.timeout, compiler.memory_bytes) = (
            self.compile_timeout.unwrap_or(compiler.timeout),
            bytes(self.compile_memory_mib, compiler.memory_bytes),
        );
        ensure!(!compiler.timeout.is_zero(), "`policies.compile_timeout` must be above 0");
        options.compiler = Some(compiler);
        options.max_component_bytes = bytes(self.max_component_mib, MAX_COMPONENT_BYTES as u64) as usize;
        ensure!(
            (1..=MAX_COMPONENT_BYTES).contains(&options.max_component_bytes),
            "`policies.max_component_mib` must be from 1 to {}",
            MAX_COMPONENT_BYTES >> 20
        );
        options.max_memory_bytes = bytes(self.max_memory_mib, options.max_memory_bytes);
        options.max_fuel.poller = self.max_poller_fuel.unwrap_or(options.max_fuel.poller);
        options.max_fuel.throttle = self.max_throttle_fuel.unwrap_or(options.max_fuel.throttle);
        let key = |path: &PathBuf| {
            PublicKey::parse(&text_file::read_key(path)?)
                .map_err(|problem| anyhow!("{}: {problem}", path.display()))
        };
        options.trusted_keys = self.trusted_keys.iter().map(key).collect::<anyhow::Result<_>>()?;

        let interval = self.follow_interval.unwrap_or(Duration::from_secs(30));
        ensure!(interval >= Duration::from_millis(100), "`policies.follow_interval` must be at least 100ms");
        Ok((options, self.follow.map(|path| Follower::new(path, interval))))
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Access {
    tokens: Vec<NamedToken>,
    tls: Option<ListenerTls>,
    pub(crate) allow_plaintext: bool,
}

/// The secret is in a file of its own, so that the settings can be shown and shared.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct NamedToken {
    name: String,
    file: PathBuf,
    access: evenkeel::Access,
}

impl Access {
    pub(crate) fn resolve(self) -> anyhow::Result<AdminOptions> {
        let token = |NamedToken { name, file, access }| {
            ensure!(
                !["admin", "read"].contains(&&name[..]),
                "the token name `{name}` is the host's own; choose another"
            );
            let secret = data_dir::stored_token(&file)?.with_context(|| {
                format!("{} is missing or empty; put the token `{name}` in it", file.display())
            })?;
            Ok(Token::new(name, &secret, access))
        };
        let mut options = AdminOptions::default();
        options.tokens = self.tokens.into_iter().map(token).collect::<anyhow::Result<_>>()?;
        (options.tls, options.allow_plaintext) =
            (self.tls.map(|tls| tls.resolve("access.tls")).transpose()?, self.allow_plaintext);
        Ok(options)
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Log {
    format: Format,
    level: Level,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    #[default]
    Text,
    Json,
}

/// There is no level below these, at which libraries would log the headers that hold tokens.
#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Error,
    #[serde(alias = "warning")]
    Warn,
    #[default]
    Info,
}

impl Log {
    pub(crate) fn start(&self) {
        let level = match self.level {
            Level::Error => tracing::Level::ERROR,
            Level::Warn => tracing::Level::WARN,
            Level::Info => tracing::Level::INFO,
        };
        let logger =
            tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).with_max_level(level);
        match self.format {
            Format::Text => logger.with_ansi(std::io::stderr().is_terminal()).init(),
            Format::Json => logger.json().flatten_event(true).init(),
        }
    }
}
