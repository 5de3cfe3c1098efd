//! A transparent gRPC gateway in front of a Temporal cluster, with the poller policy on the way back.
//!
//! It works on HTTP/2 frames. Only polls, heartbeats and shutdowns are read, and only the scaling
//! decision of a response that carries a task is changed.

mod metrics;
pub(crate) mod observe;
mod trust;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_fleet::Fleets;
use evenkeel_runtime::TaskGroup;
use http::HeaderName;
use parking_lot::Mutex;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::net::dial::Target;
use crate::proxy::budget::Budget;
use crate::proxy::connection;
use crate::proxy::upstream::{self, Upstreams};
use crate::{ConfigError, Listener, ListenerOptions, UpstreamTls};
use metrics::Counters;
use trust::Trust;

/// For the last answers of a drain to reach their clients.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// A gateway's upstream and its bounds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GatewayConfig {
    /// Temporal frontends as `HOST:PORT`. A name stands for all its addresses.
    pub upstream: Vec<String>,
    /// By default, none.
    pub tls: Option<UpstreamTls>,
    /// Passes Admin and Operator calls even though the gateway has a client certificate of its own.
    pub allow_admin: bool,
    /// Default 4, so that a balancer behind one address can spread them.
    pub connections_per_address: usize,
    /// How often names are looked up again. Default 10 s.
    pub resolve_interval: Duration,
    /// The metadata by which upstream knows a caller. Default `authorization` and `authorization-extras`.
    pub credential_headers: Vec<String>,
    /// Held for one worker connection. Default 64 MiB.
    pub max_connection_bytes: usize,
    /// Held for all of them. Default 512 MiB.
    pub max_total_bytes: usize,
    /// How long the port stays open once a drain has begun, for a balancer to notice. Default 2 s.
    pub drain_delay: Duration,
    /// When a drain ends the calls that are still open, as UNAVAILABLE. Default 20 s.
    pub drain_timeout: Duration,
}

impl GatewayConfig {
    /// The defaults, in front of these frontends.
    pub fn new(upstream: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            upstream: upstream.into_iter().map(Into::into).collect(),
            tls: None,
            allow_admin: false,
            connections_per_address: 4,
            resolve_interval: Duration::from_secs(10),
            credential_headers: vec!["authorization".into(), "authorization-extras".into()],
            max_connection_bytes: 64 << 20,
            max_total_bytes: 512 << 20,
            drain_delay: Duration::from_secs(2),
            drain_timeout: Duration::from_secs(20),
        }
    }

    fn parsed_credential_headers(&self) -> Result<Vec<HeaderName>, ConfigError> {
        let refusal = |name| {
            ConfigError(format!("`{name}` is not the name of a header; correct `gateway.credential_headers`"))
        };
        self.credential_headers.iter().map(|name| name.parse().map_err(|_| refusal(name))).collect()
    }

    pub(crate) fn has_identity(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.identity.is_some())
    }

    /// Says what is wrong with it, as the gateway of a port at `address` that has these options.
    pub fn check(&self, address: SocketAddr, options: &ListenerOptions) -> Result<(), ConfigError> {
        let checks_subjects = options.tls.as_ref().is_some_and(|tls| !tls.allowed_subjects.is_empty());
        let problem = if self.upstream.is_empty() {
            "a gateway needs an upstream address".into()
        } else if let Some(own) = self.upstream.iter().find(|upstream| is_own_address(upstream, address)) {
            format!("the upstream {own} is the gateway's own address; give it another with `--listen`")
        } else if self.has_identity() && !address.ip().is_loopback() && !checks_subjects {
            format!(
                "anyone who can reach {address} would act with the gateway's certificate; set `listener.tls` with \
                 `client_ca` and `allowed_subjects`, or listen on loopback"
            )
        } else if !(1..=upstream::MAX_LINKS).contains(&self.connections_per_address) {
            format!("`gateway.connections_per_address` must be from 1 to {}", upstream::MAX_LINKS)
        } else if self.resolve_interval.is_zero() {
            "`gateway.resolve_interval` must be above 0".into()
        } else if !(1 << 20..=self.max_total_bytes).contains(&self.max_connection_bytes) {
            "`gateway.max_connection_bytes` must be at least 1 MiB, and at most `gateway.max_total_bytes`"
                .into()
        } else if self.drain_delay > self.drain_timeout {
            "`gateway.drain_delay` must be at most `gateway.drain_timeout`".into()
        } else {
            self.parsed_credential_headers()?;
            return Target::parse_all(&self.upstream, self.tls.as_ref()).map(drop);
        };
        Err(ConfigError(problem))
    }
}

/// The default port is Temporal's own, so this is an easy mistake, and each call would circle for ever.
fn is_own_address(upstream: &str, own: SocketAddr) -> bool {
    let is_own = |address: SocketAddr| {
        address == own
            || (address.port() == own.port() && address.ip().is_loopback() && own.ip().is_unspecified())
    };
    upstream.trim().replace("localhost", "127.0.0.1").parse().is_ok_and(is_own)
}

/// A gateway that is ready to [serve](Gateway::serve).
pub struct Gateway {
    pub(crate) config: GatewayConfig,
    fleets: Arc<Fleets>,
    pub(crate) upstreams: Upstreams,
    credential_headers: Vec<HeaderName>,
    trust: Mutex<Trust>,
    pub(crate) budget: Arc<Budget>,
    pub(crate) counters: Counters,
}

impl Gateway {
    /// Checks the configuration, also against the port that it will serve, and loads the TLS files.
    pub fn new(config: GatewayConfig, listener: &Listener, fleets: Arc<Fleets>) -> Result<Self, ConfigError> {
        config.check(listener.address(), &listener.options)?;
        Ok(Self {
            upstreams: Upstreams::new(Target::parse_all(&config.upstream, config.tls.as_ref())?, &config),
            credential_headers: config.parsed_credential_headers()?,
            trust: Mutex::default(),
            budget: Budget::root(config.max_total_bytes),
            counters: Counters::default(),
            config,
            fleets,
        })
    }

    /// Serves until `stop`, then drains: clients are told to reconnect elsewhere, and open polls get
    /// until the drain timeout to bring their tasks.
    pub async fn serve(self: Arc<Self>, listener: Listener, stop: CancellationToken) {
        let connections = TaskGroup::default();
        let links = TaskGroup::default();
        let (close_port, end_calls) = (CancellationToken::new(), CancellationToken::new());

        let serve = {
            let (gateway, end_calls, pings) =
                (self.clone(), end_calls.clone(), listener.options.ping_interval);
            move |accepted| connection::serve(gateway, accepted, pings, end_calls.child_token())
        };
        let clients = async {
            listener.accept_until(&close_port, &connections, serve).await;
            connections
                .join_within(self.config.drain_timeout - self.config.drain_delay + FLUSH_TIMEOUT)
                .await;
        };
        let drain = async {
            stop.cancelled().await;
            tracing::info!(within = ?self.config.drain_timeout, "draining");
            sleep(self.config.drain_delay).await;
            close_port.cancel();
            sleep(self.config.drain_timeout - self.config.drain_delay).await;
            end_calls.cancel();
        };
        tokio::select! {
            () = clients => {}
            _ = async { tokio::join!(drain, self.upstreams.maintain(links.spawner())) } => {}
        }
        self.upstreams.close();
        links.join_within(FLUSH_TIMEOUT).await;
    }
}
