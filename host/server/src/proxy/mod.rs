//! A gRPC proxy at the level of HTTP/2 frames: forwarding, upstreams and budgets.
//!
//! It knows no policy and no Temporal method. All that is done with a call, beyond passing it on, is done by an
//! [`Interceptor`].

mod budget;
mod call;
mod chain;
mod connection;
mod endpoint;
mod framing;
mod health;
mod interception;
mod interceptor;
mod message;
mod metrics;
mod pump;
mod reply;
#[cfg(test)]
mod tests;
mod upstream;
mod window;

use std::sync::Arc;
use std::time::Duration;

use evenkeel_runtime::{TaskFailure, TaskGroup, now};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::net::cores::{Core, Cores};
use crate::net::dial::Target;
use crate::{Health, Listener};
use budget::Budget;
pub(crate) use budget::Reservation;
pub(crate) use endpoint::{Endpoint, EndpointCall, MessageReader, MessageWriter};
pub(crate) use framing::Unread;
pub(crate) use interceptor::{Answer, Ending, Interceptor, Parties, Request, Verdict, Wants};
pub(crate) use message::Message;
pub(crate) use metrics::Counter;
pub(crate) use upstream::MAX_LINKS;
use upstream::{LinkTasks, Upstreams};
pub use upstream::{UpstreamState, UpstreamStatus};

/// This is as large as HTTP/2 allows, so that streams that are stuck never hold up the rest of a connection.
const CONNECTION_WINDOW_BYTES: u32 = i32::MAX as u32;
/// What one stream may have queued for the socket.
const SEND_BUFFER_BYTES: usize = 64 << 10;
/// This is the limit of Temporal's Go SDK. An error's details travel in the trailers, and can be large.
const MAX_RESPONSE_HEADER_BYTES: u32 = 16 << 20;
/// How long the last answers of a drain get to reach their clients.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// Passes the calls of a listener's clients to upstream, through an interceptor.
pub(crate) struct Proxy<I> {
    interceptor: I,
    endpoint: Option<Box<dyn Endpoint>>,
    upstreams: Arc<Upstreams>,
    health: Arc<Health>,
    /// The parent of the tasks that dial, probe and run upstream connections.
    upstream_tasks: TaskGroup,
    /// The budget of all clients together.
    budget: Arc<Budget>,
    dead_connections: Counter,
    config: ProxyConfig,
}

/// A proxy's bounds. [`GatewayConfig`](crate::GatewayConfig) explains each field, and checks it.
pub(crate) struct ProxyConfig {
    pub(crate) connections_per_address: usize,
    pub(crate) threads: usize,
    pub(crate) resolve_interval: Duration,
    pub(crate) max_connection_bytes: usize,
    pub(crate) max_total_bytes: usize,
    pub(crate) drain_delay: Duration,
    pub(crate) drain_timeout: Duration,
    pub(crate) ready_needs_upstream: bool,
}

impl<I: Interceptor> Proxy<I> {
    /// Makes a proxy in front of `targets`, of which there must be at least one.
    pub(crate) fn new(
        targets: Vec<Target>,
        config: ProxyConfig,
        interceptor: I,
        health: Arc<Health>,
    ) -> Self {
        let upstreams = Upstreams::new(targets, config.connections_per_address, config.resolve_interval);
        let upstreams = Arc::new(upstreams);
        if config.ready_needs_upstream {
            let upstreams = upstreams.clone();
            health.add(Arc::new(move || upstreams.why_none_answers(now())));
        }

        Self {
            interceptor,
            endpoint: None,
            upstreams,
            health,
            upstream_tasks: TaskGroup::default(),
            budget: Budget::root(config.max_total_bytes),
            dead_connections: Counter::default(),
            config,
        }
    }

    pub(crate) fn with_endpoint(self, endpoint: impl Endpoint + 'static) -> Self {
        Self { endpoint: Some(Box::new(endpoint)), ..self }
    }

    pub(crate) fn upstreams(&self) -> Vec<UpstreamStatus> {
        self.upstreams.statuses(now())
    }

    /// The panic of a task that all clients depend on. One in a client's own task costs only that connection.
    pub(crate) fn failure(&self) -> Option<&TaskFailure> {
        self.upstream_tasks.first_failure()
    }

    /// Serves until `stop`, then drains: clients are told to reconnect elsewhere, and open calls get until the
    /// drain timeout to finish.
    pub(crate) async fn serve(self: Arc<Self>, listener: Listener, stop: CancellationToken) {
        let threads = Cores::start(self.config.threads).unwrap_or_else(|error| {
            tracing::warn!(%error, "cannot start the proxy's threads, so its calls share those of the host");
            Cores::default()
        });
        let cores = threads.all();
        let link_tasks = self.upstream_tasks.child();
        let close_port = CancellationToken::new();
        let end_calls = CancellationToken::new();

        let drain = async {
            stop.cancelled().await;
            tracing::info!(within = ?self.config.drain_timeout, "draining");
            sleep(self.config.drain_delay).await;
            close_port.cancel();
            self.interceptor.on_port_closed();
            sleep(self.drain_time_after_close()).await;
            end_calls.cancel();
        };
        let links = LinkTasks { spawner: link_tasks.spawner().clone(), cores: cores.clone() };
        let background = async { tokio::join!(drain, self.upstreams.maintain(&links)) };
        tokio::select! {
            () = self.serve_clients(listener, &cores, &close_port, &end_calls) => {}
            _ = background => {}
        }

        self.upstreams.close();
        link_tasks.join_within(FLUSH_TIMEOUT).await;
    }

    /// Returns once the port is closed and its last connection has ended.
    async fn serve_clients(
        self: &Arc<Self>,
        listener: Listener,
        cores: &[Core],
        close_port: &CancellationToken,
        end_calls: &CancellationToken,
    ) {
        let connection_tasks = TaskGroup::default();
        let proxy = self.clone();
        let ping_interval = listener.options.ping_interval;
        let end_calls = end_calls.clone();
        let serve =
            move |accepted| connection::serve(proxy, accepted, ping_interval, end_calls.child_token());

        listener.accept_until(close_port, &connection_tasks, cores, serve).await;
        connection_tasks.join_within(self.drain_time_after_close() + FLUSH_TIMEOUT).await;
    }

    fn drain_time_after_close(&self) -> Duration {
        self.config.drain_timeout - self.config.drain_delay
    }
}
