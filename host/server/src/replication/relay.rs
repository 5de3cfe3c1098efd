//! A relay's settings, and the stream that it serves to its target.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use evenkeel_policy::hook::ThrottleHook;
use evenkeel_policy::throttle::StreamId;
use evenkeel_replication::logic::{Relay, StreamKey, TargetConnection};
use evenkeel_replication::relay;
use evenkeel_runtime::Spawner;
use evenkeel_wire::admin::AckFrame;
use futures_util::future::BoxFuture;
use http::HeaderMap;
use http::header::{AUTHORIZATION, HeaderName};
use prost::Message;
use tonic::Status;
use tonic::metadata::MetadataMap;

use super::service::read_stream_keys;
use super::source::STREAM_PATH;
use super::{GrpcSource, ReplicationOptions, SourceNames, codec};
use crate::net::credential::Caller;
use crate::proxy::{Endpoint, EndpointCall, MessageReader, MessageWriter};
use crate::{ConfigError, GatewayConfig, ListenerOptions, UpstreamTls};

/// Messages that are waiting go out together, up to about this size.
const WRITE_BYTES: usize = 64 << 10;
/// A stream never ends by itself, so a stop waits only for the other calls.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

/// A relay's source, and its bounds.
#[derive(Clone)]
#[non_exhaustive]
pub struct RelayConfig {
    /// The source cluster's frontend, as `HOST:PORT`.
    pub source: String,
    /// The TLS towards the source. By default there is none.
    pub tls: Option<UpstreamTls>,
    /// A file with a bearer token for the source, which takes the place of the target's. It is read for each call.
    pub token_file: Option<PathBuf>,
    /// Lets the port be off loopback though it checks no client's certificate, as when a service mesh guards it.
    pub allow_any_client: bool,
    /// The buffer's size, and what the policy is told.
    pub queue: relay::Config,
}

impl RelayConfig {
    /// Returns the defaults, for a relay from this frontend.
    pub fn new(source: impl Into<String>) -> Self {
        Self {
            source: source.into(),
            tls: None,
            token_file: None,
            allow_any_client: false,
            queue: Default::default(),
        }
    }

    /// Says what is wrong with these settings, for a relay whose port is at `address` and has these options.
    pub fn check(&self, address: SocketAddr, options: &ListenerOptions) -> Result<(), ConfigError> {
        self.queue.check().map_err(ConfigError)?;
        self.source_options().check(&self.source)?;

        let checks_subjects = options.tls.as_ref().is_some_and(|tls| !tls.allowed_subjects.is_empty());
        if !address.ip().is_loopback() && !checks_subjects && !self.allow_any_client {
            return Err(ConfigError(format!(
                "anyone who can reach {address} could read the source's workflows, and ack them so that the target \
                 never gets them; set `listener.tls` with `client_ca` and `allowed_subjects`, or set \
                 `relay.allow_any_client` if the network lets only the target in"
            )));
        }
        if crate::own_upstream(&self.proxy_settings(), address).is_some() {
            let source = &self.source;
            return Err(ConfigError(format!(
                "the source {source} is the relay's own address; listen on another"
            )));
        }
        Ok(())
    }

    pub(crate) fn source_options(&self) -> ReplicationOptions {
        ReplicationOptions {
            tls: self.tls.clone(),
            token_file: self.token_file.clone(),
            ..Default::default()
        }
    }

    /// Returns the settings of the proxy that passes every other call.
    pub(crate) fn proxy_settings(&self) -> GatewayConfig {
        GatewayConfig {
            tls: self.tls.clone(),
            drain_delay: Duration::ZERO,
            drain_timeout: DRAIN_TIMEOUT,
            // While the source is away, the target can still be fed from the buffer.
            ready_needs_upstream: false,
            ..GatewayConfig::new([&self.source])
        }
    }
}

/// Serves the replication stream from a relay's buffer.
pub(crate) struct RelayEndpoint {
    pub(crate) relay: Arc<Relay>,
    /// The streams have a connection of their own, so that those that are not being read hold up no other call.
    source: GrpcSource,
}

impl RelayEndpoint {
    pub(crate) fn start(
        config: &RelayConfig,
        hook: Arc<dyn ThrottleHook>,
        tasks: &Spawner,
    ) -> Result<Self, ConfigError> {
        // Each stream names the cluster that it is for.
        let source = GrpcSource::new(&config.source, &config.source_options(), 0)?;
        let names = Arc::new(SourceNames::new(source.clone(), config.queue.names.clone()));
        let mut queue = config.queue.clone();
        queue.names = names.clone();
        let relay = Relay::start(queue, hook, tasks).map_err(ConfigError)?;

        let refreshed_source = source.clone();
        tasks.spawn("source-refresh", async move {
            tokio::join!(names.keep_fresh(), refreshed_source.keep_fresh());
        });
        Ok(Self { relay, source })
    }

    async fn serve_stream(&self, call: EndpointCall<'_>) -> Result<(), Status> {
        let metadata = end_to_end_metadata(call.headers);
        let [target_cluster, local_shard, source_cluster, source_shard] = read_stream_keys(&metadata)?;
        let credential_headers = [AUTHORIZATION, HeaderName::from_static("authorization-extras")];
        let key = StreamKey {
            id: StreamId { source_cluster, source_shard, local_shard },
            target_cluster,
            caller: Caller::new(call.certificate, call.headers, &credential_headers, "").0,
        };

        let source = self.source.on_behalf_of(target_cluster, metadata);
        let connection = self.relay.connect(key, source).map_err(Status::failed_precondition)?;
        tokio::select! {
            ended = take_acks(&connection, call.reader) => ended,
            Err(status) = send_messages(&connection, call.writer) => Err(status),
        }
    }
}

impl Endpoint for RelayEndpoint {
    fn path(&self) -> &'static str {
        STREAM_PATH
    }

    fn serve<'a>(&'a self, call: EndpointCall<'a>) -> BoxFuture<'a, Status> {
        Box::pin(async { self.serve_stream(call).await.err().unwrap_or_else(|| Status::ok("")) })
    }
}

/// Leaves out the headers that describe one call's encoding and deadline, as the source's stream outlasts the call.
fn end_to_end_metadata(headers: &HeaderMap) -> MetadataMap {
    let kept = headers.iter().filter(|(name, _)| !name.as_str().starts_with("grpc-"));
    MetadataMap::from_headers(kept.map(|(name, value)| (name.clone(), value.clone())).collect())
}

/// Returns when the target closes its side, which is how Temporal ends a stream.
async fn take_acks(connection: &TargetConnection, mut reader: MessageReader<'_>) -> Result<(), Status> {
    while let Some(message) = reader.next().await? {
        let frame = AckFrame::decode(message).map_err(|_| Status::invalid_argument("an ack is malformed"))?;
        let ack = codec::decode_ack(frame).map_err(|error| Status::invalid_argument(error.to_string()))?;
        connection.ack(&ack);
    }
    Ok(())
}

async fn send_messages(
    connection: &TargetConnection,
    mut writer: MessageWriter<'_>,
) -> Result<Infallible, Status> {
    loop {
        let mut next = Some(connection.next().await.map_err(Status::unavailable)?);
        let wall = SystemTime::now();
        while let Some(message) = next {
            let frame = codec::encode_relayed(&message, wall);
            let unsent_bytes = writer.add(|out| frame.encode_raw(out));
            next = if unsent_bytes < WRITE_BYTES { connection.try_next() } else { None };
        }
        writer.flush().await?;
    }
}
