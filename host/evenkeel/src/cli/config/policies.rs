//! The `policies`, `access` and `log` sections.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use evenkeel::engine::signing::PublicKey;
use evenkeel::engine::{Compiler, MAX_COMPONENT_BYTES, Options};
use evenkeel::{AdminOptions, Token};
use serde::Deserialize;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use super::sections::ListenerTls;
use crate::distribution::follow::Follower;
use crate::support::{data_dir, text_file};

const DEFAULT_FOLLOW_INTERVAL: Duration = Duration::from_secs(30);
const MIN_FOLLOW_INTERVAL: Duration = Duration::from_millis(100);
/// The host makes tokens of these names itself.
const RESERVED_TOKEN_NAMES: [&str; 2] = ["admin", "read"];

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
    max_dispatch_fuel: Option<u64>,
    max_admission_fuel: Option<u64>,
    max_memory_mib: Option<u32>,
    #[serde(with = "humantime_serde")]
    compile_timeout: Option<Duration>,
    compile_memory_mib: Option<u32>,
}

impl Policies {
    pub(crate) fn engine_options(&self) -> anyhow::Result<Options> {
        let mut options = Options::default();
        options.compiler = Some(self.compiler()?);

        options.max_component_bytes =
            mib_to_bytes(self.max_component_mib, MAX_COMPONENT_BYTES as u64) as usize;
        ensure!(
            (1..=MAX_COMPONENT_BYTES).contains(&options.max_component_bytes),
            "`policies.max_component_mib` must be from 1 to {}",
            MAX_COMPONENT_BYTES >> 20
        );

        options.max_memory_bytes = mib_to_bytes(self.max_memory_mib, options.max_memory_bytes);
        options.max_fuel.poller = self.max_poller_fuel.unwrap_or(options.max_fuel.poller);
        options.max_fuel.throttle = self.max_throttle_fuel.unwrap_or(options.max_fuel.throttle);
        options.max_fuel.dispatch = self.max_dispatch_fuel.unwrap_or(options.max_fuel.dispatch);
        options.max_fuel.admission = self.max_admission_fuel.unwrap_or(options.max_fuel.admission);

        for path in &self.trusted_keys {
            options.trusted_keys.push(read_public_key(path)?);
        }
        Ok(options)
    }

    /// Returns a follower if there is a file to follow.
    pub(crate) fn follower(&self, engine: &Options) -> anyhow::Result<Option<Follower>> {
        let interval = self.follow_interval.unwrap_or(DEFAULT_FOLLOW_INTERVAL);
        ensure!(
            interval >= MIN_FOLLOW_INTERVAL,
            "`policies.follow_interval` must be at least {MIN_FOLLOW_INTERVAL:?}"
        );
        Ok(self.follow.clone().map(|path| Follower::new(path, interval, engine.clone())))
    }

    /// Uploads are compiled by this program, in a child process.
    fn compiler(&self) -> anyhow::Result<Compiler> {
        // On Linux this path stays the running binary when an upgrade replaces the file.
        let this_program =
            if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };

        let mut compiler = Compiler::new(this_program, ["compiler"]);
        compiler.timeout = self.compile_timeout.unwrap_or(compiler.timeout);
        compiler.memory_bytes = mib_to_bytes(self.compile_memory_mib, compiler.memory_bytes);
        ensure!(!compiler.timeout.is_zero(), "`policies.compile_timeout` must be above 0");
        Ok(compiler)
    }
}

fn mib_to_bytes(mib: Option<u32>, default_bytes: u64) -> u64 {
    mib.map_or(default_bytes, |mib| u64::from(mib) << 20)
}

fn read_public_key(path: &Path) -> anyhow::Result<PublicKey> {
    let key = text_file::read_key(path)?;
    PublicKey::parse(&key).map_err(|problem| anyhow!("{}: {problem}", path.display()))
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
        let mut options = AdminOptions::default();
        options.tokens = self.tokens.into_iter().map(NamedToken::read).collect::<anyhow::Result<_>>()?;
        options.tls = self.tls.map(|tls| tls.resolve("access.tls")).transpose()?;
        options.allow_plaintext = self.allow_plaintext;
        Ok(options)
    }
}

impl NamedToken {
    fn read(self) -> anyhow::Result<Token> {
        let Self { name, file, access } = self;
        ensure!(
            !RESERVED_TOKEN_NAMES.contains(&name.as_str()),
            "the token name `{name}` is the host's own; choose another"
        );

        let secret = data_dir::stored_token(&file)?.with_context(|| {
            format!("{} is missing or empty; put the token `{name}` in it", file.display())
        })?;
        Ok(Token::new(name, &secret, access))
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

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Error,
    #[serde(alias = "warning")]
    Warn,
    #[default]
    Info,
    Debug,
}

impl Log {
    pub(crate) fn start(&self) {
        let level = match self.level {
            Level::Error => tracing::Level::ERROR,
            Level::Warn => tracing::Level::WARN,
            Level::Info => tracing::Level::INFO,
            Level::Debug => tracing::Level::DEBUG,
        };
        // Below `info`, libraries log headers, which hold credentials. The prefix covers all of our own crates.
        let libraries_level = level.min(tracing::Level::INFO);
        let filter = Targets::new().with_default(libraries_level).with_target("evenkeel", level);

        let logger =
            tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).with_max_level(level);
        // The complaint about a log that cannot be written would go to that same log, and panic there.
        let logger = logger.log_internal_errors(false);
        match self.format {
            Format::Text => logger.with_ansi(std::io::stderr().is_terminal()).finish().with(filter).init(),
            Format::Json => logger.json().flatten_event(true).finish().with(filter).init(),
        }
    }
}
