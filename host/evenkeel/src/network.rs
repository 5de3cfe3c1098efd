//! The parts of a host that use the network.

use std::net::SocketAddr;
use std::sync::Arc;

use evenkeel_replication::{Applier, Config, Receiver};
use evenkeel_server::Frontend;
use evenkeel_server::admin::Admin;
use evenkeel_server::replication::{GrpcSource, SourceNames};
use tokio::net::TcpListener;

use crate::host::Scope;
use crate::{Builder, Host, StartError};

impl Builder {
    /// Serves Temporal workers and clients at `HOST:PORT`, with no authentication. Port 0 picks a free one.
    pub fn listen(mut self, address: impl Into<String>) -> Self {
        self.ports.frontend = Some(address.into());
        self
    }

    /// Serves health, metrics and the admin API at `HOST:PORT`. The API needs `token`.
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
        self.receiver = Some(Box::new(move |hook, scope: &mut Scope| {
            let source = GrpcSource::new(&address, config.cluster_id)
                .map_err(|error| StartError::Config(error.to_string()))?;
            let names = Arc::new(SourceNames::new(source.clone(), config.names));
            config.names = names.clone();
            let receiver = Receiver::new(config, source, applier, hook).map_err(StartError::Config)?;
            scope.spawn_loop(async move { names.keep_fresh().await });
            Ok(receiver)
        }));
        self
    }
}

impl Host {
    /// Where workers connect, if [`Builder::listen`] was used.
    pub fn listen_address(&self) -> Option<SocketAddr> {
        self.addresses.frontend
    }

    /// Where the admin API is, if [`Builder::admin`] was used.
    pub fn admin_address(&self) -> Option<SocketAddr> {
        self.addresses.admin
    }
}

#[derive(Default)]
pub(crate) struct Ports {
    frontend: Option<String>,
    admin: Option<(String, String)>,
}

#[derive(Default)]
pub(crate) struct Listeners {
    frontend: Option<TcpListener>,
    admin: Option<(TcpListener, String)>,
}

#[derive(Default)]
pub(crate) struct Addresses {
    frontend: Option<SocketAddr>,
    admin: Option<SocketAddr>,
}

impl Ports {
    pub(crate) async fn bind(self) -> Result<Listeners, StartError> {
        let bind = async |address: String| {
            TcpListener::bind(&address).await.map_err(|cause| StartError::Listen { address, cause })
        };
        let mut listeners = Listeners::default();
        if let Some(address) = self.frontend {
            listeners.frontend = Some(bind(address).await?);
        }
        if let Some((address, token)) = self.admin {
            if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
                return Err(StartError::Config(
                    "the admin token must be printable ASCII with no spaces, and not empty".into(),
                ));
            }
            listeners.admin = Some((bind(address).await?, token));
        }
        Ok(listeners)
    }
}

impl Listeners {
    pub(crate) fn serve(self, mut host: Host) -> Host {
        let parts = host.parts.clone();
        if let Some(listener) = self.frontend {
            host.addresses.frontend = listener.local_addr().ok();
            host.work
                .spawn(|stop| Frontend::serve(listener, parts.matcher.clone(), parts.fleets.clone(), stop));
        }
        if let Some((listener, token)) = self.admin {
            host.addresses.admin = listener.local_addr().ok();
            let admin = Admin {
                engine: parts.engine.clone(),
                fleets: parts.fleets.clone(),
                receiver: parts.receiver.clone(),
                metrics: parts,
                token,
                draining: host.work.stop.clone(),
            };
            host.admin.spawn(|stop| admin.serve(listener, stop));
        }
        host
    }
}
