//! The parts of a host that use the network.

use std::net::SocketAddr;
use std::sync::Arc;

use evenkeel_fleet::Fleets;
use evenkeel_replication::{Applier, Config};
use evenkeel_server::admin::{Access, Admin, AdminOptions, Audit, Token};
use evenkeel_server::replication::{GrpcSource, ReplicationOptions, ReplicationService, SourceNames};
use evenkeel_server::{
    Activities, ActivityConfig, ConfigError, Frontend, Gateway, GatewayConfig, Listener, ListenerOptions,
};

use crate::host::Scope;
use crate::{Builder, Host, StartError};

impl Builder {
    /// Serves Temporal workers and clients at `HOST:PORT`. Port 0 picks a free one.
    pub fn listen(mut self, address: impl Into<String>) -> Self {
        self.ports.workers = Some(address.into());
        self
    }

    /// Changes TLS, pings and connection age on the port of [`Builder::listen`].
    pub fn listener_options(mut self, options: ListenerOptions) -> Self {
        self.ports.options = options;
        self
    }

    /// Makes the port of [`Builder::listen`] a gateway to a Temporal cluster, which then does the matching.
    pub fn gateway(mut self, config: GatewayConfig) -> Self {
        self.ports.gateway = Some(config);
        self
    }

    /// Changes where the port of [`Builder::listen`] keeps standalone activities, and for how long.
    pub fn activities(mut self, config: ActivityConfig) -> Self {
        self.ports.activities = config;
        self
    }

    pub(crate) fn is_gateway(&self) -> bool {
        self.ports.gateway.is_some()
    }

    /// Changes the tokens, the TLS and the audit log of the port of [`Builder::admin`].
    pub fn admin_options(mut self, options: AdminOptions) -> Self {
        self.ports.admin_options = options;
        self
    }

    /// Serves health, metrics, the dashboard and the admin API at `HOST:PORT`. `token` may read and write.
    pub fn admin(mut self, address: impl Into<String>, token: impl Into<String>) -> Self {
        self.ports.admin = Some((address.into(), token.into()));
        self
    }

    /// Receives replication streams from the Temporal frontend at `HOST:PORT`, and asks it for the
    /// namespace names that `config` does not know.
    pub fn replicate_from(
        mut self,
        address: impl Into<String>,
        mut config: Config,
        applier: impl Applier,
    ) -> Self {
        let address = address.into();
        self.ports.source = Some(Box::new(move |builder, scope| {
            let source =
                GrpcSource::new(&address, builder.ports.replication.tls.as_ref(), config.cluster_id)?;
            let names = Arc::new(SourceNames::new(source.clone(), config.names));
            config.names = names.clone();
            *builder = std::mem::take(builder).receiver(config, source.clone(), applier);
            scope.spawn_loop(async move { _ = tokio::join!(names.keep_fresh(), source.keep_fresh()) });
            Ok(())
        }));
        self
    }

    /// Changes TLS towards the source, and how this host describes itself to Temporal.
    pub fn replication_options(mut self, options: ReplicationOptions) -> Self {
        self.ports.replication = options;
        self
    }

    pub(crate) async fn open_network(&mut self, work: &mut Scope) -> Result<Listeners, StartError> {
        if self.sender.is_some() && self.is_gateway() {
            return Err(StartError::Config(
                "a gateway's port cannot also send replication; use two hosts".into(),
            ));
        }
        self.ports.source.take().map(|add_source| add_source(self, work)).transpose()?;
        std::mem::take(&mut self.ports).bind().await
    }
}

impl Host {
    /// Where workers connect, if [`Builder::listen`] was used.
    pub fn listen_address(&self) -> Option<SocketAddr> {
        self.addresses.workers
    }

    /// Where the admin API is, if [`Builder::admin`] was used.
    pub fn admin_address(&self) -> Option<SocketAddr> {
        self.addresses.admin
    }
}

impl From<ConfigError> for StartError {
    fn from(error: ConfigError) -> Self {
        Self::Config(error.to_string())
    }
}

type AddSource = Box<dyn FnOnce(&mut Builder, &mut Scope) -> Result<(), ConfigError> + Send>;

#[derive(Default)]
pub(crate) struct Ports {
    source: Option<AddSource>,
    replication: ReplicationOptions,
    workers: Option<String>,
    options: ListenerOptions,
    gateway: Option<GatewayConfig>,
    activities: ActivityConfig,
    admin: Option<(String, String)>,
    admin_options: AdminOptions,
}

#[derive(Default)]
pub(crate) struct Listeners {
    replication: ReplicationOptions,
    workers: Option<Listener>,
    gateway_config: Option<GatewayConfig>,
    pub(crate) gateway: Option<Arc<Gateway>>,
    activities: Option<Activities>,
    admin: Option<(Listener, AdminOptions, Audit)>,
}

#[derive(Default)]
pub(crate) struct Addresses {
    workers: Option<SocketAddr>,
    admin: Option<SocketAddr>,
}

impl Ports {
    async fn bind(self) -> Result<Listeners, StartError> {
        let mut listeners =
            Listeners { gateway_config: self.gateway, replication: self.replication, ..Listeners::default() };
        if let Some(address) = self.workers {
            listeners.workers = Some(Listener::bind(&address, self.options).await?);
            listeners.activities =
                listeners.gateway_config.is_none().then(|| Activities::open(&self.activities)).transpose()?;
        }
        if let Some((address, token)) = self.admin {
            let mut options = self.admin_options;
            options.tokens.push(Token::new("admin", &token, Access::ReadWrite));
            options.check(&address)?;
            let (listener, audit) = (
                Listener::bind(&address, options.listener_options()).await?,
                Audit::open(options.audit_log.clone())?,
            );
            listeners.admin = Some((listener, options, audit));
        }
        Ok(listeners)
    }
}

impl Listeners {
    pub(crate) fn with_gateway(mut self, fleets: &Arc<Fleets>) -> Result<Self, StartError> {
        if let Some(config) = self.gateway_config.take() {
            let no_port = || StartError::Config("a gateway needs a port; call `Builder::listen`".into());
            self.gateway = Some(Arc::new(Gateway::new(
                config,
                self.workers.as_ref().ok_or_else(no_port)?,
                fleets.clone(),
            )?));
        }
        Ok(self)
    }

    pub(crate) fn serve(self, mut host: Host) -> Host {
        let parts = host.parts.clone();
        if let Some(listener) = self.workers {
            host.addresses.workers = Some(listener.address());
            if let Some(gateway) = self.gateway {
                host.work.spawn(|stop| gateway.serve(listener, stop));
            } else if let Some(activities) = self.activities {
                let cluster = parts
                    .sender
                    .as_ref()
                    .map(|sender| sender.cluster())
                    .or(parts.receiver.as_ref().map(|receiver| receiver.cluster()));
                let replication = cluster
                    .map(|cluster| ReplicationService::new(parts.sender.clone(), cluster, &self.replication));
                host.work.spawn(|stop| {
                    Frontend::serve(
                        listener,
                        parts.matcher.clone(),
                        parts.fleets.clone(),
                        activities,
                        replication,
                        stop,
                    )
                });
            }
        }
        if let Some((listener, options, audit)) = self.admin {
            host.addresses.admin = Some(listener.address());
            let admin = Admin {
                engine: parts.engine.clone(),
                fleets: parts.fleets.clone(),
                matcher: parts.gateway.is_none().then(|| parts.matcher.clone()),
                sender: parts.sender.clone(),
                receiver: parts.receiver.clone(),
                metrics: parts,
                options,
                audit,
                is_on_loopback: listener.address().ip().is_loopback(),
                draining: host.work.stop.clone(),
            };
            host.admin.spawn(|stop| admin.serve(listener, stop));
        }
        host
    }
}
