//! A host's two ports. They are bound early, and served once the parts behind them run.

use std::sync::Arc;

use evenkeel_metrics::Report;
use evenkeel_runtime::TaskGroup;
use evenkeel_server::admin::{Access, Admin, AdminOptions, Audit, Token};
use evenkeel_server::replication::{ReplicationOptions, ReplicationService};
use evenkeel_server::{Activities, Certificates, Frontend, Listener, Traffic};

use super::Role;
use crate::StartError;
use crate::builder::network::{AdminChoice, NetworkChoices};
use crate::host::{Addresses, Parts};

/// The ports that were chosen. They are bound, and accept no connection yet.
pub(super) struct Ports {
    workers: Option<WorkerPort>,
    admin: Option<AdminPort>,
}

struct WorkerPort {
    listener: Listener,
    traffic: Arc<Traffic>,
    /// Only the embedded server keeps activities.
    activities: Option<Activities>,
    replication: ReplicationOptions,
}

struct AdminPort {
    listener: Listener,
    options: AdminOptions,
    audit: Audit,
}

impl Ports {
    pub(super) async fn bind(choices: NetworkChoices, role: &Role) -> Result<Self, StartError> {
        let mut ports = Self { workers: None, admin: None };
        if let Some(address) = choices.worker_address {
            let listener = Listener::bind(&address, choices.listener_options).await?;
            let activities = match role {
                Role::Embedded => Some(Activities::open(&choices.activities)?),
                Role::Gateway(_) | Role::Relay(_) => None,
            };
            let traffic = Arc::new(Traffic::new(&listener));
            ports.workers =
                Some(WorkerPort { listener, traffic, activities, replication: choices.replication });
        }
        if let Some(admin) = choices.admin {
            ports.admin = Some(AdminPort::bind(admin, choices.admin_options).await?);
        }
        Ok(ports)
    }

    pub(super) fn certificates(&self) -> Certificates {
        let mut certificates = Certificates::default();
        if let Some(port) = &self.workers {
            certificates.include(port.listener.certificates("listener"));
        }
        if let Some(port) = &self.admin {
            certificates.include(port.listener.certificates("admin"));
        }
        certificates
    }

    /// The metrics of the files that the ports keep.
    pub(super) fn metrics(&self) -> impl Iterator<Item = Arc<dyn Report + Send + Sync>> {
        let activities = self.workers.as_ref().and_then(|port| port.activities.as_ref());
        let audit = self.admin.as_ref().map(|port| port.audit.metrics());
        activities.map(Activities::metrics).into_iter().chain(audit)
    }

    pub(super) fn traffic(&self) -> Option<Arc<Traffic>> {
        self.workers.as_ref().map(|port| port.traffic.clone())
    }

    /// The port for workers with its figures, which a gateway cannot do without.
    pub(super) fn worker_port(&self) -> Result<(&Listener, Arc<Traffic>), StartError> {
        match &self.workers {
            Some(port) => Ok((&port.listener, port.traffic.clone())),
            None => Err(StartError::Config("a gateway needs a port; call `Builder::listen`".into())),
        }
    }

    pub(super) fn serve(
        self,
        parts: &Arc<Parts>,
        work_tasks: &TaskGroup,
        admin_tasks: &TaskGroup,
    ) -> Addresses {
        let mut addresses = Addresses::default();
        if let Some(port) = self.workers {
            addresses.workers = Some(port.listener.address());
            port.serve(parts, work_tasks);
        }
        if let Some(port) = self.admin {
            addresses.admin = Some(port.listener.address());
            port.serve(parts, work_tasks, admin_tasks);
        }
        addresses
    }
}

impl WorkerPort {
    fn serve(self, parts: &Parts, tasks: &TaskGroup) {
        if let Some(gateway) = parts.gateway.clone() {
            tasks.spawn_graceful("gateway", |stop| gateway.serve(self.listener, stop));
        } else if let Some(activities) = self.activities {
            let matcher = parts.matcher.clone();
            let fleets = parts.fleets.clone();
            let replication = replication_service(parts, &self.replication);
            let health = parts.health.clone();
            health.add(activities.health_check());
            tasks.spawn_graceful("frontend", |stop| {
                Frontend::serve(
                    self.listener,
                    matcher,
                    fleets,
                    activities,
                    replication,
                    self.traffic,
                    health,
                    stop,
                )
            });
        }
    }
}

/// A host that only receives needs the service too, as Temporal asks it to describe its cluster.
fn replication_service(parts: &Parts, options: &ReplicationOptions) -> Option<ReplicationService> {
    let (cluster_id, shards) = match &parts.sender {
        Some(sender) => sender.cluster(),
        None => parts.receiver.as_ref()?.cluster(),
    };
    Some(ReplicationService::new(parts.sender.clone(), cluster_id, shards, options))
}

impl AdminPort {
    async fn bind(choice: AdminChoice, mut options: AdminOptions) -> Result<Self, StartError> {
        options.tokens.push(Token::new("admin", &choice.token, Access::ReadWrite));
        options.check(&choice.address)?;

        let listener = Listener::bind(&choice.address, options.listener_options()).await?;
        let audit = Audit::open(options.audit_log.clone())?;
        Ok(Self { listener, options, audit })
    }

    fn serve(self, parts: &Arc<Parts>, work_tasks: &TaskGroup, admin_tasks: &TaskGroup) {
        let admin = Admin {
            engine: parts.engine.clone(),
            fleets: parts.fleets.clone(),
            drains: parts.drains.clone(),
            group: parts.group.clone(),
            matcher: parts.gateway.is_none().then(|| parts.matcher.clone()),
            gateway: parts.gateway.clone(),
            sender: parts.sender.clone(),
            receiver: parts.receiver.clone(),
            traffic: parts.traffic.clone(),
            metrics: parts.clone(),
            certificates: parts.certificates.clone(),
            options: self.options,
            audit: self.audit,
            is_on_loopback: self.listener.address().ip().is_loopback(),
            draining: work_tasks.stop_token(),
            health: parts.health.clone(),
        };
        admin_tasks.spawn_graceful("admin", |stop| admin.serve(self.listener, stop));
    }
}
