//! The sections of the settings. A key that is not given keeps the library's default.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::bail;
use evenkeel::fleet::{FleetConfig, GuardLimits};
use evenkeel::policy::Pattern;
use evenkeel::{ActivityConfig, GatewayConfig, Identity, ListenerOptions, matcher};
use serde::Deserialize;

/// Copies the settings that were given over a library's defaults.
macro_rules! overlay {
    ($from:ident => $onto:ident: $($field:ident),+) => {
        $(if let Some(value) = $from.$field { $onto.$field = value; })+
    };
}
pub(super) use overlay;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Matcher {
    partitions: Option<u32>,
    write_partitions: Option<u32>,
    fairness: Option<bool>,
    #[serde(with = "humantime_serde")]
    config_poll_timeout: Option<Duration>,
    #[serde(with = "humantime_serde")]
    long_poll_timeout: Option<Duration>,
    #[serde(with = "humantime_serde")]
    idle_timeout: Option<Duration>,
    max_polls: Option<usize>,
    max_queues: Option<usize>,
}

impl Matcher {
    pub(crate) fn resolve(self) -> matcher::Config {
        let mut config = matcher::Config::default();
        overlay!(self => config: partitions, fairness, long_poll_timeout, idle_timeout, max_polls, max_queues);
        config.write_partitions = self.write_partitions;

        let default_poll_timeout = config.config_poll_timeout.min(config.idle_timeout);
        config.config_poll_timeout = self.config_poll_timeout.unwrap_or(default_poll_timeout);
        config
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Activities {
    #[serde(with = "humantime_serde")]
    retention: Option<Duration>,
}

impl Activities {
    pub(crate) fn resolve(self, path: PathBuf) -> ActivityConfig {
        let mut config = ActivityConfig::default();
        overlay!(self => config: retention);
        config.path = Some(path);
        config
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Fleet {
    namespaces: Option<Vec<Pattern>>,
    queues: Option<Vec<Pattern>>,
    max_workers: Option<usize>,
    max_fleets: Option<usize>,
    max_tasks: Option<usize>,
    guard: GuardLimits,
}

impl Fleet {
    pub(crate) fn resolve(self, observe: bool) -> FleetConfig {
        let mut config = FleetConfig::default();
        overlay!(self => config: namespaces, queues, max_workers, max_fleets, max_tasks);
        config.guard_limits = self.guard;
        config.observe = observe;
        config
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Listener {
    #[serde(with = "humantime_serde")]
    ping_interval: Option<Duration>,
    #[serde(with = "humantime_serde")]
    pub(crate) max_connection_age: Option<Duration>,
    call_metrics: Option<bool>,
    tls: Option<ListenerTls>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ListenerTls {
    cert: Option<PathBuf>,
    key: Option<PathBuf>,
    client_ca: Option<PathBuf>,
    allowed_subjects: Vec<Pattern>,
}

impl Listener {
    pub(crate) fn resolve(self) -> anyhow::Result<ListenerOptions> {
        let mut options = ListenerOptions::default();
        overlay!(self => options: ping_interval, call_metrics);
        options.max_connection_age =
            self.max_connection_age.or(options.max_connection_age).filter(|age| !age.is_zero());
        options.tls = self.tls.map(|tls| tls.resolve("listener.tls")).transpose()?;
        Ok(options)
    }
}

impl ListenerTls {
    pub(super) fn resolve(self, section: &str) -> anyhow::Result<evenkeel::ListenerTls> {
        let (Some(cert), Some(key)) = (self.cert, self.key) else {
            bail!("`{section}` needs both `cert` and `key`")
        };

        let mut tls = evenkeel::ListenerTls::new(Identity { cert, key });
        tls.client_ca = self.client_ca;
        tls.allowed_subjects = self.allowed_subjects;
        Ok(tls)
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Gateway {
    allow_admin: Option<bool>,
    connections_per_address: Option<usize>,
    #[serde(with = "humantime_serde")]
    resolve_interval: Option<Duration>,
    #[serde(with = "humantime_serde")]
    ping_interval: Option<Duration>,
    ready_needs_upstream: Option<bool>,
    credential_headers: Option<Vec<String>>,
    max_connection_bytes: Option<usize>,
    max_total_bytes: Option<usize>,
    #[serde(with = "humantime_serde")]
    drain_delay: Option<Duration>,
    #[serde(with = "humantime_serde")]
    drain_timeout: Option<Duration>,
    tls: Option<UpstreamTls>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct UpstreamTls {
    /// Any key of the section turns TLS on. This one is for when no other is needed.
    pub(super) enabled: Option<bool>,
    ca: Option<PathBuf>,
    cert: Option<PathBuf>,
    key: Option<PathBuf>,
    server_name: Option<String>,
}

impl Gateway {
    /// Returns the TLS for a command that calls Temporal itself.
    pub(crate) fn client_tls(self, has_api_key: bool) -> anyhow::Result<Option<evenkeel::UpstreamTls>> {
        UpstreamTls::for_client(self.tls, "gateway.tls", has_api_key)
    }

    pub(crate) fn resolve(self, upstream: Vec<String>) -> anyhow::Result<GatewayConfig> {
        let mut config = GatewayConfig::new(upstream);
        overlay!(self => config: allow_admin, connections_per_address, resolve_interval, credential_headers);
        overlay!(self => config: max_connection_bytes, max_total_bytes, drain_timeout, ping_interval);
        overlay!(self => config: ready_needs_upstream);

        let default_drain_delay = config.drain_delay.min(config.drain_timeout);
        config.drain_delay = self.drain_delay.unwrap_or(default_drain_delay);

        if let Some(tls) = self.tls {
            config.tls = tls.resolve("gateway.tls")?;
        }
        Ok(config)
    }
}

impl UpstreamTls {
    /// As in Temporal's own tools, a client that has a token uses TLS unless that is turned off.
    pub(super) fn for_client(
        given: Option<Self>,
        section: &str,
        has_token: bool,
    ) -> anyhow::Result<Option<evenkeel::UpstreamTls>> {
        given.or_else(|| has_token.then(Self::default)).map_or(Ok(None), |tls| tls.resolve(section))
    }

    pub(super) fn resolve(self, section: &str) -> anyhow::Result<Option<evenkeel::UpstreamTls>> {
        if self.enabled == Some(false) {
            return Ok(None);
        }

        let mut tls = evenkeel::UpstreamTls::default();
        tls.ca = self.ca;
        tls.server_name = self.server_name;
        tls.identity = match (self.cert, self.key) {
            (Some(cert), Some(key)) => Some(Identity { cert, key }),
            (None, None) => None,
            _ => bail!("`{section}` needs both `cert` and `key`, or neither"),
        };
        Ok(Some(tls))
    }
}
