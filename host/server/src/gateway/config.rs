//! A gateway's settings, and the checks on them.

use std::net::SocketAddr;
use std::time::Duration;

use http::HeaderName;

use crate::net::dial::Target;
use crate::net::keepalive::UPSTREAM_PING_INTERVAL;
use crate::proxy::{MAX_LINKS, ProxyConfig};
use crate::{ConfigError, ListenerOptions, UpstreamTls};

const MIN_CONNECTION_BYTES: usize = 1 << 20;
/// This leaves room among the links to an address for those that a cap on streams calls for.
const MAX_THREADS: usize = MAX_LINKS / 2;

/// A gateway's upstream and its bounds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GatewayConfig {
    /// Temporal frontends as `HOST:PORT`. A name stands for all its addresses.
    pub upstream: Vec<String>,
    /// The TLS settings for reaching upstream. By default, TLS is not used.
    pub tls: Option<UpstreamTls>,
    /// Passes Admin and Operator calls even though the gateway has a client certificate of its own.
    pub allow_admin: bool,
    /// How many connections are kept to each address. The default is 4, so that a balancer behind one address can
    /// spread them.
    pub connections_per_address: usize,
    /// How many threads of its own the gateway runs its connections on, up to 32. Each keeps at least one connection to
    /// each address. With 0, the default, it shares the host's runtime, which costs more for a call.
    pub threads: usize,
    /// How often names are looked up again. The default is 10 s.
    pub resolve_interval: Duration,
    /// A connection to upstream that is silent for this long is pinged. The default is 30 s, as in Temporal's SDKs.
    /// It doubles each time that upstream closes a connection for too many pings.
    pub ping_interval: Duration,
    /// Whether the host is ready only while some upstream address answers. The default is `true`.
    pub ready_needs_upstream: bool,
    /// The metadata by which upstream knows a caller. The default is `authorization` and `authorization-extras`.
    pub credential_headers: Vec<String>,
    /// The most bytes that are held for one worker connection. The default is 64 MiB.
    pub max_connection_bytes: usize,
    /// The most bytes that are held for all connections together. The default is 512 MiB.
    pub max_total_bytes: usize,
    /// How long the port stays open once a drain has begun, for a balancer to notice. The default is 2 s.
    pub drain_delay: Duration,
    /// When a drain ends the calls that are still open: polls with no task, and others as UNAVAILABLE. The default
    /// is 20 s.
    pub drain_timeout: Duration,
}

impl GatewayConfig {
    /// Returns the defaults, for a gateway in front of these frontends.
    pub fn new(upstream: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            upstream: upstream.into_iter().map(Into::into).collect(),
            tls: None,
            allow_admin: false,
            connections_per_address: 4,
            threads: 0,
            resolve_interval: Duration::from_secs(10),
            ping_interval: UPSTREAM_PING_INTERVAL,
            ready_needs_upstream: true,
            credential_headers: vec!["authorization".into(), "authorization-extras".into()],
            max_connection_bytes: 64 << 20,
            max_total_bytes: 512 << 20,
            drain_delay: Duration::from_secs(2),
            drain_timeout: Duration::from_secs(20),
        }
    }

    /// Says what is wrong with these settings, for a gateway whose port is at `address` and has these options.
    pub fn check(&self, address: SocketAddr, options: &ListenerOptions) -> Result<(), ConfigError> {
        self.check_upstream(address)?;
        self.check_who_gets_identity(address, options)?;
        self.check_bounds()?;
        self.parsed_credential_headers()?;
        self.targets()?;
        Ok(())
    }

    fn check_upstream(&self, address: SocketAddr) -> Result<(), ConfigError> {
        if self.upstream.is_empty() {
            return refuse("a gateway needs an upstream address");
        }
        if let Some(own) = own_upstream(self, address) {
            return refuse(format!("the upstream {own} is the gateway's own address; give it another"));
        }
        Ok(())
    }

    fn check_who_gets_identity(
        &self,
        address: SocketAddr,
        options: &ListenerOptions,
    ) -> Result<(), ConfigError> {
        let checks_subjects = options.tls.as_ref().is_some_and(|tls| !tls.allowed_subjects.is_empty());
        if self.has_identity() && !address.ip().is_loopback() && !checks_subjects {
            return refuse(format!(
                "anyone who can reach {address} would act with the gateway's certificate; set `listener.tls` with \
                 `client_ca` and `allowed_subjects`, or listen on loopback"
            ));
        }
        Ok(())
    }

    fn check_bounds(&self) -> Result<(), ConfigError> {
        if !(1..=MAX_LINKS).contains(&self.connections_per_address) {
            return refuse(format!("`gateway.connections_per_address` must be from 1 to {MAX_LINKS}"));
        }
        if self.resolve_interval.is_zero() {
            return refuse("`gateway.resolve_interval` must be above 0");
        }
        if self.ping_interval.is_zero() {
            return refuse("`gateway.ping_interval` must be above 0");
        }
        if !(MIN_CONNECTION_BYTES..=self.max_total_bytes).contains(&self.max_connection_bytes) {
            return refuse(
                "`gateway.max_connection_bytes` must be at least 1 MiB, and at most `gateway.max_total_bytes`",
            );
        }
        if self.drain_delay > self.drain_timeout {
            return refuse("`gateway.drain_delay` must be at most `gateway.drain_timeout`");
        }
        Ok(())
    }

    /// Whether the gateway shows upstream a client certificate of its own.
    pub(super) fn has_identity(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.identity.is_some())
    }

    pub(super) fn parsed_credential_headers(&self) -> Result<Vec<HeaderName>, ConfigError> {
        let parse = |name: &String| {
            name.parse().or_else(|_| {
                refuse(format!("`{name}` is not the name of a header; correct `gateway.credential_headers`"))
            })
        };
        self.credential_headers.iter().map(parse).collect()
    }

    /// Parses the upstream addresses, and loads the TLS files.
    pub(super) fn targets(&self) -> Result<Vec<Target>, ConfigError> {
        let targets = Target::parse_all(&self.upstream, self.tls.as_ref())?;
        Ok(targets.into_iter().map(|target| target.with_ping_interval(self.ping_interval)).collect())
    }

    pub(super) fn proxy_config(&self) -> ProxyConfig {
        ProxyConfig {
            connections_per_address: self.connections_per_address,
            threads: self.threads.min(MAX_THREADS),
            resolve_interval: self.resolve_interval,
            ready_needs_upstream: self.ready_needs_upstream,
            max_connection_bytes: self.max_connection_bytes,
            max_total_bytes: self.max_total_bytes,
            drain_delay: self.drain_delay,
            drain_timeout: self.drain_timeout,
        }
    }
}

/// Returns the upstream that is the gateway itself when it listens at `own`, if there is one.
///
/// The default port is Temporal's own, so this is an easy mistake, and each call would circle for ever. It is the
/// first fault that [`GatewayConfig::check`] reports.
pub fn own_upstream(config: &GatewayConfig, own: SocketAddr) -> Option<&str> {
    config.upstream.iter().map(String::as_str).find(|upstream| is_own_address(upstream, own))
}

fn is_own_address(upstream: &str, own: SocketAddr) -> bool {
    let numeric = upstream.trim().replace("localhost", "127.0.0.1");
    let Ok(address) = numeric.parse::<SocketAddr>() else { return false };

    let is_reached_by_loopback = own.ip().is_unspecified() && address.ip().is_loopback();
    address == own || (is_reached_by_loopback && address.port() == own.port())
}

fn refuse<T>(problem: impl Into<String>) -> Result<T, ConfigError> {
    Err(ConfigError(problem.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn too_many_threads_mean_the_most() {
        let config = GatewayConfig { threads: MAX_THREADS + 1, ..GatewayConfig::new(["127.0.0.1:1"]) };
        assert_eq!(config.proxy_config().threads, 32);
    }
}
