//! Turns the settings into the library's options, and checks them as a whole.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use anyhow::{Context, anyhow, ensure};
use evenkeel::{
    ActivityConfig, AdminOptions, GatewayConfig, GroupConfig, ListenerOptions, RelayConfig, engine, fleet,
    matcher,
};

use super::{Config, ReplicationPlan, Traces};
use crate::args::DEFAULT_ADMIN;
use crate::distribution::follow::Follower;
use crate::support::data_dir;
use crate::support::remedies::in_cli_terms;

const DEFAULT_LISTEN: &str = "127.0.0.1:7233";

/// The settings in the library's terms, checked.
pub(crate) struct Plan {
    pub(crate) listen: String,
    pub(crate) admin: String,
    pub(crate) data_dir: PathBuf,
    pub(crate) listener: ListenerOptions,
    pub(crate) admin_options: AdminOptions,
    pub(crate) gateway: Option<GatewayConfig>,
    pub(crate) relay: Option<RelayConfig>,
    pub(crate) group: Option<GroupConfig>,
    pub(crate) traces: Traces,
    pub(crate) fleets: fleet::FleetConfig,
    pub(crate) matcher: matcher::Config,
    pub(crate) activities: ActivityConfig,
    pub(crate) replicate_from: Option<String>,
    pub(crate) replication: ReplicationPlan,
    pub(crate) engine: engine::Options,
    pub(crate) follower: Option<Follower>,
}

impl Plan {
    pub(crate) fn of(config: Config) -> anyhow::Result<Self> {
        let data_dir = data_dir::or_default(config.data_dir)?;

        let mut admin_options = config.access.resolve()?;
        admin_options.audit_log = Some(data_dir.join("audit.log"));
        admin_options.follows = config.policies.follow.as_ref().map(|path| path.display().to_string());

        let mut engine = config.policies.engine_options()?;
        engine.cache = Some(data_dir.join("compiled"));
        let follower = config.policies.follower(&engine)?;
        admin_options.follow_status = follower.as_ref().map(|follower| follower.status.clone());

        let listener = config.listener.resolve()?;
        let is_gateway = !config.upstream.is_empty();
        let gateway = if is_gateway { Some(config.gateway.resolve(config.upstream)?) } else { None };

        let plan = Self {
            listen: config.listen.unwrap_or(DEFAULT_LISTEN.into()),
            admin: config.admin.unwrap_or(DEFAULT_ADMIN.into()),
            listener,
            gateway,
            relay: config.relay_from.map(|source| config.relay.resolve(source)).transpose()?,
            group: config.group.resolve()?,
            traces: config.traces,
            fleets: config.fleet.resolve(config.observe),
            matcher: config.matcher.resolve(),
            activities: config.activities.resolve(data_dir.join("activities.db")),
            replicate_from: config.replicate_from,
            replication: config.replication.resolve()?,
            data_dir,
            admin_options,
            engine,
            follower,
        };
        plan.check()?;
        Ok(plan)
    }

    fn check(&self) -> anyhow::Result<()> {
        check_address(&self.listen)?;
        check_address(&self.admin)?;
        self.matcher.check().map_err(|problem| anyhow!(problem))?;
        self.activities.check()?;
        self.listener.check()?;
        self.admin_options.check(&self.admin).map_err(|error| anyhow!(in_cli_terms(&error.to_string())))?;
        self.traces.check()?;
        ensure!(
            self.group.is_none() || self.gateway.is_some(),
            "only a gateway can join a group; add --upstream"
        );
        self.check_gateway()?;
        self.check_relay()?;
        self.check_replication()
    }

    fn check_gateway(&self) -> anyhow::Result<()> {
        let Some(gateway) = &self.gateway else { return Ok(()) };
        ensure!(
            self.replication.sender.is_none(),
            "a gateway's port cannot also send replication; use two hosts"
        );

        for address in self.listen_addresses()? {
            let checked = gateway.check(address, &self.listener);
            if evenkeel_server::own_upstream(gateway, address).is_some() {
                return checked.map_err(|error| anyhow!("{error} with `--listen`"));
            }
            checked?;
        }
        Ok(())
    }

    fn check_relay(&self) -> anyhow::Result<()> {
        let Some(relay) = &self.relay else { return Ok(()) };
        let has_other_role =
            self.gateway.is_some() || self.replicate_from.is_some() || self.replication.sender.is_some();
        ensure!(!has_other_role, "a relay cannot also be a gateway, a receiver or a sender; use two hosts");
        for address in self.listen_addresses()? {
            relay.check(address, &self.listener)?;
        }
        Ok(())
    }

    fn listen_addresses(&self) -> anyhow::Result<impl Iterator<Item = SocketAddr>> {
        self.listen.to_socket_addrs().with_context(|| format!("cannot resolve `{}`", self.listen))
    }

    fn check_replication(&self) -> anyhow::Result<()> {
        let ReplicationPlan { receiver, sender, options, .. } = &self.replication;
        if let Some(sender) = sender {
            sender.check(receiver.shards).map_err(|problem| anyhow!(problem))?;
        }

        let mut receiver = receiver.clone();
        match &self.replicate_from {
            Some(source) => options.check(source)?,
            // With no source its id may be anything, so the check gets one that differs from this cluster's.
            None => receiver.source_cluster_id = if receiver.cluster_id == 1 { 2 } else { 1 },
        }
        receiver.check().map_err(|problem| anyhow!(problem))
    }
}

fn check_address(address: &str) -> anyhow::Result<()> {
    let is_address =
        address.rsplit_once(':').is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok());
    ensure!(is_address, "`{address}` is not an address; write it as HOST:PORT");
    Ok(())
}
