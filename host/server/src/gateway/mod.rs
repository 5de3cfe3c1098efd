//! A transparent gRPC gateway in front of a Temporal cluster: a proxy, with one interceptor for each concern.
//!
//! Polls, heartbeats and shutdowns are decoded, and other requests are only scanned for what they are about. Only a
//! task's scaling decision, a worker's requests for eager tasks and the priority of a start are changed.

mod admission;
mod config;
mod decoding;
mod dispatch;
mod draining;
mod eager;
mod heartbeats;
mod metrics;
mod observation;
mod privilege;
mod results;
mod scaling;
mod source_token;
mod trust;

use std::sync::Arc;

use evenkeel_fleet::Fleets;
use evenkeel_metrics::{Report, Sink};
use evenkeel_policy::hook::ThrottleHook;
use evenkeel_replication::logic::Relay;
use evenkeel_runtime::{Spawner, TaskFailure};
use futures_util::future::BoxFuture;
use tokio_util::sync::CancellationToken;

use crate::proxy::{Interceptor, Proxy};
use crate::replication::{RelayConfig, RelayEndpoint};
use crate::temporal::methods::WorkerRequest;
use crate::{Certificates, ConfigError, Health, Listener, Traffic, UpstreamStatus};
use admission::Admission;
pub use config::{GatewayConfig, own_upstream};
use decoding::Decoding;
use dispatch::Dispatch;
use draining::EmptyPolls;
use eager::EagerTasks;
use heartbeats::Heartbeats;
use metrics::{CallMetrics, UnreadCounts};
use observation::Observation;
use privilege::PrivilegeGuard;
use results::Results;
use scaling::Scaling;
use source_token::SourceToken;
use trust::Trust;

/// A gateway that is ready to [serve](Gateway::serve).
pub struct Gateway {
    proxy: Arc<dyn AnyProxy>,
    relay: Option<Arc<Relay>>,
    certificates: Certificates,
}

impl Gateway {
    /// Checks the configuration, also against the port that it will serve, and loads the TLS files.
    pub fn new(
        config: GatewayConfig,
        listener: &Listener,
        fleets: Arc<Fleets>,
        traffic: Arc<Traffic>,
        health: Arc<Health>,
    ) -> Result<Self, ConfigError> {
        config.check(listener.address(), &listener.options)?;
        let targets = config.targets()?;
        // All targets share one set of TLS files.
        let certificates = targets[0].connector().map(|tls| tls.certificates("gateway")).unwrap_or_default();
        let proxy =
            Proxy::new(targets, config.proxy_config(), interceptors(&config, fleets, traffic)?, health);
        Ok(Self { proxy: Arc::new(proxy), relay: None, certificates })
    }

    /// Makes a gateway to a source cluster, which serves the replication stream from a relay and changes no other call.
    pub fn with_relay(
        config: &RelayConfig,
        listener: &Listener,
        hook: Arc<dyn ThrottleHook>,
        traffic: Arc<Traffic>,
        health: Arc<Health>,
        tasks: &Spawner,
    ) -> Result<Self, ConfigError> {
        config.check(listener.address(), &listener.options)?;
        let settings = config.proxy_settings();
        let targets = settings.targets()?;
        let certificates = targets[0].connector().map(|tls| tls.certificates("relay")).unwrap_or_default();

        let endpoint = RelayEndpoint::start(config, hook, tasks)?;
        let relay = Some(endpoint.relay.clone());
        let token = SourceToken(config.source_options().credential()?);
        let chain = CallMetrics::default().then(Observation::new(traffic)).then(token);
        let proxy = Proxy::new(targets, settings.proxy_config(), chain, health).with_endpoint(endpoint);
        Ok(Self { proxy: Arc::new(proxy), relay, certificates })
    }

    /// Returns the relay, if this is the gateway of one.
    pub fn relay(&self) -> Option<&Relay> {
        self.relay.as_deref()
    }

    /// Returns the certificates that are used towards upstream.
    pub fn certificates(&self) -> Certificates {
        self.certificates.clone()
    }

    /// Returns the state of each upstream address.
    pub fn upstreams(&self) -> Vec<UpstreamStatus> {
        self.proxy.upstreams()
    }

    /// Returns the first panic of a task that all clients depend on, if there has been one.
    pub fn failure(&self) -> Option<&TaskFailure> {
        self.proxy.failure()
    }

    /// Serves until `stop`, then drains: clients are told to reconnect elsewhere, and open polls get
    /// until the drain timeout to bring their tasks.
    pub async fn serve(self: Arc<Self>, listener: Listener, stop: CancellationToken) {
        self.proxy.clone().serve_boxed(listener, stop).await;
    }
}

impl Report for Gateway {
    fn report(&self, sink: &mut dyn Sink) {
        self.proxy.report(sink);
        if let Some(relay) = &self.relay {
            relay.report(sink);
        }
    }
}

/// Puts the chain together. A request passes it from top to bottom, and a response from bottom to top.
fn interceptors(
    config: &GatewayConfig,
    fleets: Arc<Fleets>,
    traffic: Arc<Traffic>,
) -> Result<impl Interceptor + use<>, ConfigError> {
    let unread = Arc::new(UnreadCounts::default());
    let chain = CallMetrics::new(unread.clone())
        .then(PrivilegeGuard::new(config))
        .then(Decoding::new(unread.clone()))
        .then(Observation::new(traffic))
        .then(Trust::new(config.parsed_credential_headers()?))
        .then(Admission::new(fleets.clone(), config.parsed_credential_headers()?, unread.clone()))
        .then(Scaling::new(fleets.clone(), unread.clone()))
        .then(Heartbeats::new(fleets.clone()))
        .then(Results::new(fleets.clone()))
        .then(EagerTasks::new(fleets.clone(), unread))
        .then(Dispatch::new(fleets))
        .then(EmptyPolls);
    Ok(chain)
}

/// What the interceptors have found out about a request so far.
#[derive(Default)]
struct RequestNotes {
    /// What the request says, if [`Decoding`] could read it.
    request: Option<WorkerRequest>,
    /// Whether [`Trust`] knows that upstream accepts this caller for the request's namespace.
    is_trusted: bool,
}

/// A proxy with any chain. This hides the chain's type, so that it is written out nowhere.
trait AnyProxy: Report + Send + Sync {
    fn serve_boxed(self: Arc<Self>, listener: Listener, stop: CancellationToken) -> BoxFuture<'static, ()>;
    fn upstreams(&self) -> Vec<UpstreamStatus>;
    fn failure(&self) -> Option<&TaskFailure>;
}

impl<I: Interceptor> AnyProxy for Proxy<I> {
    fn serve_boxed(self: Arc<Self>, listener: Listener, stop: CancellationToken) -> BoxFuture<'static, ()> {
        Box::pin(self.serve(listener, stop))
    }

    fn upstreams(&self) -> Vec<UpstreamStatus> {
        Proxy::upstreams(self)
    }

    fn failure(&self) -> Option<&TaskFailure> {
        Proxy::failure(self)
    }
}
