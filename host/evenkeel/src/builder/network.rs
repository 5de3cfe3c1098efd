//! The choices of a host that use the network.

use std::path::PathBuf;
use std::sync::Arc;

use evenkeel_replication::{Applier, Config, Receiver};
use evenkeel_runtime::TaskGroup;
use evenkeel_server::admin::AdminOptions;
use evenkeel_server::replication::{GrpcSource, ReplicationOptions, SourceNames};
use evenkeel_server::{
    ActivityConfig, Certificates, ConfigError, GatewayConfig, GroupConfig, HealthCheck, ListenerOptions,
    RelayConfig,
};

use super::MakeReceiver;
use crate::assemble::Role;
use crate::{Builder, StartError};

/// What the methods of this file have been told.
#[derive(Default)]
pub(crate) struct NetworkChoices {
    pub(crate) worker_address: Option<String>,
    pub(crate) listener_options: ListenerOptions,
    pub(crate) activities: ActivityConfig,
    pub(crate) drain_file: Option<PathBuf>,
    pub(crate) group: Option<GroupConfig>,
    pub(crate) admin: Option<AdminChoice>,
    pub(crate) admin_options: AdminOptions,
    pub(crate) connect_source: Option<ConnectSource>,
    pub(crate) replication: ReplicationOptions,
    pub(crate) health_checks: Vec<Arc<dyn HealthCheck>>,
}

/// Where the admin port is, and the token that may read and write there.
pub(crate) struct AdminChoice {
    pub(crate) address: String,
    pub(crate) token: String,
}

/// Connects to the source cluster. It runs at the start, as the options may be chosen after the address.
/// It adds the certificates that it uses to the host's.
type ConnectSource = Box<
    dyn FnOnce(&ReplicationOptions, &TaskGroup, &mut Certificates) -> Result<MakeReceiver, ConfigError>
        + Send,
>;

impl Builder {
    /// Serves Temporal workers and clients at `HOST:PORT`. Port 0 picks a free one.
    pub fn listen(mut self, address: impl Into<String>) -> Self {
        self.network.worker_address = Some(address.into());
        self
    }

    /// Changes TLS, pings and connection age on the port of [`Builder::listen`].
    pub fn listener_options(mut self, options: ListenerOptions) -> Self {
        self.network.listener_options = options;
        self
    }

    /// Makes the port of [`Builder::listen`] a gateway to a Temporal cluster, which then does the matching.
    pub fn gateway(mut self, config: GatewayConfig) -> Self {
        self.role = Role::Gateway(Box::new(config));
        self
    }

    /// Makes the port of [`Builder::listen`] a relay, to which a target cluster connects in place of its source.
    pub fn relay(mut self, config: RelayConfig) -> Self {
        self.role = Role::Relay(Box::new(config));
        self
    }

    /// Makes a gateway a member of a group, whose members share their view, their limits, their policies and their drains.
    pub fn group(mut self, config: GroupConfig) -> Self {
        self.network.group = Some(config);
        self
    }

    /// Changes where the port of [`Builder::listen`] keeps standalone activities, and for how long.
    pub fn activities(mut self, config: ActivityConfig) -> Self {
        self.network.activities = config;
        self
    }

    /// Keeps the identities of drained workers in this file. By default a restart forgets them.
    pub fn drain_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.network.drain_file = Some(path.into());
        self
    }

    /// Changes the tokens, the TLS and the audit log of the port of [`Builder::admin`].
    pub fn admin_options(mut self, options: AdminOptions) -> Self {
        self.network.admin_options = options;
        self
    }

    /// Serves health, metrics, the dashboard and the admin API at `HOST:PORT`. `token` may read and write.
    pub fn admin(mut self, address: impl Into<String>, token: impl Into<String>) -> Self {
        self.network.admin = Some(AdminChoice { address: address.into(), token: token.into() });
        self
    }

    /// Makes the host not ready for as long as `check` gives a reason.
    #[doc(hidden)]
    pub fn health_check(mut self, check: Arc<dyn HealthCheck>) -> Self {
        self.network.health_checks.push(check);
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
        self.network.connect_source = Some(Box::new(move |options, tasks, certificates| {
            let source = GrpcSource::new(&address, options, config.cluster_id)?;
            certificates.include(source.certificates());
            let names = Arc::new(SourceNames::new(source.clone(), config.names));
            config.names = names.clone();

            let refreshed_source = source.clone();
            tasks.spawn("source-refresh", async move {
                tokio::join!(names.keep_fresh(), refreshed_source.keep_fresh());
            });
            Ok(Box::new(|hook| Receiver::new(config, source, applier, hook)))
        }));
        self
    }

    /// Changes TLS towards the source, and how this host describes itself to Temporal.
    pub fn replication_options(mut self, options: ReplicationOptions) -> Self {
        self.network.replication = options;
        self
    }
}

impl From<ConfigError> for StartError {
    fn from(error: ConfigError) -> Self {
        Self::Config(error.to_string())
    }
}
