//! `evenkeel serve`, and `evenkeel config check`.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, anyhow, ensure};
use evenkeel::engine::DirectoryStore;
use evenkeel::matcher::store::SqliteStore;
use evenkeel::replication::sender::SqliteLog;
use evenkeel::replication::{Journal, SqliteDeadLetters};
use evenkeel::{
    Access, ActivityConfig, AdminOptions, Builder, GatewayConfig, Host, ListenerOptions, Token, engine,
    fleet, matcher,
};
use serde::Serialize;
use tokio::task::JoinSet;

use crate::args::{DEFAULT_ADMIN, Serve};
use crate::config::{Config, ReplicationPlan};
use crate::data_dir::{self, DataDir};
use crate::follow::{self, Follower};
use crate::output::Output;

pub(crate) const JOURNAL: &str = "journal.db";
const DEFAULT_LISTEN: &str = "127.0.0.1:7233";

pub(crate) async fn run(args: Serve, out: Output) -> anyhow::Result<()> {
    let (config, stopped) = (Config::for_serve(args)?, stop_signal()?);
    config.log.start();
    let server = Server::start(config, |builder| builder).await?;
    let announced = out.result(&server.places, |Places { listen, dashboard, data_dir, .. }| {
        format!(
            "Workers connect to {listen}\nDashboard, admin API and metrics at {dashboard}\nData and tokens in {}",
            data_dir.display()
        )
    });
    if announced.is_ok() {
        stopped.await;
    }
    // A second signal cuts a drain short.
    tokio::select! {
        () = server.stop() => {}
        () = stop_signal()? => {}
    }
    announced
}

pub(crate) struct Server {
    pub(crate) places: Places,
    pub(crate) token: String,
    pub(crate) host: Host,
    chores: JoinSet<()>,
    _data_dir: DataDir,
}

#[derive(Serialize)]
pub(crate) struct Places {
    pub(crate) listen: SocketAddr,
    pub(crate) admin: SocketAddr,
    pub(crate) dashboard: String,
    pub(crate) data_dir: PathBuf,
}

/// The settings in the library's terms, checked.
struct Plan {
    listen: String,
    admin: String,
    data_dir: PathBuf,
    listener: ListenerOptions,
    admin_options: AdminOptions,
    gateway: Option<GatewayConfig>,
    fleets: fleet::FleetConfig,
    matcher: matcher::Config,
    activities: ActivityConfig,
    replicate_from: Option<String>,
    replication: ReplicationPlan,
    engine: engine::Options,
    follower: Option<Follower>,
}

impl Plan {
    fn of(config: Config) -> anyhow::Result<Self> {
        let (data_dir, mut admin_options) =
            (data_dir::or_default(config.data_dir)?, config.access.resolve()?);
        (admin_options.audit_log, admin_options.follows) = (
            Some(data_dir.join("audit.log")),
            config.policies.follow.as_ref().map(|path| path.display().to_string()),
        );
        let (mut engine, follower) = config.policies.resolve()?;
        engine.cache = Some(data_dir.join("compiled"));
        let plan = Self {
            listen: config.listen.unwrap_or(DEFAULT_LISTEN.into()),
            admin: config.admin.unwrap_or(DEFAULT_ADMIN.into()),
            listener: config.listener.resolve()?,
            gateway: (!config.upstream.is_empty())
                .then(|| config.gateway.resolve(config.upstream))
                .transpose()?,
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
        plan.check().map(|()| plan)
    }

    fn check(&self) -> anyhow::Result<()> {
        for address in [&self.listen, &self.admin] {
            let is_address = address
                .rsplit_once(':')
                .is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok());
            ensure!(is_address, "`{address}` is not an address; write it as HOST:PORT");
        }
        let ReplicationPlan { receiver, sender, options, .. } = &self.replication;
        self.matcher.check().map_err(|problem| anyhow!(problem))?;
        self.activities.check()?;
        self.listener.check()?;
        self.admin_options.check(&self.admin)?;
        if let Some(gateway) = &self.gateway {
            let mut addresses = std::net::ToSocketAddrs::to_socket_addrs(&self.listen)
                .with_context(|| format!("cannot resolve `{}`", self.listen))?;
            addresses.try_for_each(|address| gateway.check(address, &self.listener))?;
        }
        sender
            .iter()
            .try_for_each(|sender| sender.check(receiver.shards))
            .map_err(|problem| anyhow!(problem))?;
        self.replicate_from.iter().try_for_each(|source| {
            Ok(receiver.check().map_err(|problem| anyhow!(problem)).map(|()| options.check(source))??)
        })
    }
}

pub(crate) fn check(args: Serve, out: Output) -> anyhow::Result<()> {
    let config = Config::for_serve(args)?;
    // A host starts without a good one, on the policies that it had.
    config.policies.follow.iter().try_for_each(|path| follow::read(path)?.1.map(drop))?;
    let Plan { listen, admin, gateway, .. } = Plan::of(config)?;
    let role = if gateway.is_some() { "a gateway" } else { "an embedded server" };
    out.result(&serde_json::json!({ "valid": true }), |_| {
        format!("The settings are valid: {role} on {listen}, with its admin port on {admin}.")
    })
}

impl Server {
    pub(crate) async fn start(
        config: Config,
        extend: impl FnOnce(Builder) -> Builder,
    ) -> anyhow::Result<Self> {
        let mut plan = Plan::of(config)?;
        let (data_dir, scheme) =
            (DataDir::open(plan.data_dir)?, if plan.admin_options.tls.is_some() { "https" } else { "http" });
        let token =
            data_dir::token_from_environment().map_or_else(|| data_dir.token(data_dir::ADMIN_TOKEN), Ok)?;
        plan.admin_options.tokens.push(Token::new(
            "read",
            &data_dir.token(data_dir::READ_TOKEN)?,
            Access::ReadOnly,
        ));
        let builder = Host::builder()
            .policy_store(DirectoryStore::open(data_dir.path.join("policies"))?)
            .engine_options(plan.engine)
            .matcher(plan.matcher)
            .fleets(plan.fleets)
            .listener_options(plan.listener)
            .listen(plan.listen)
            .admin_options(plan.admin_options)
            .admin(plan.admin, &token);
        let builder = match plan.gateway {
            Some(gateway) => builder.gateway(gateway),
            None => builder
                .matcher_store(SqliteStore::open(data_dir.path.join("matcher.db"))?)
                .activities(plan.activities),
        };
        let (mut chores, follower) = (JoinSet::new(), plan.follower.map(Arc::new));
        let builder =
            with_replication(builder, plan.replication, plan.replicate_from, &data_dir.path, &mut chores)
                .await?;
        let host =
            extend(follower.iter().fold(builder, |builder, follower| builder.metrics_of(follower.clone())))
                .start()
                .await?;
        follower.map(|follower| chores.spawn(follower.run(host.engine().clone())));

        let (listen, admin) =
            host.listen_address().zip(host.admin_address()).context("a port has no address")?;
        let places = Places {
            listen,
            admin,
            dashboard: format!("{scheme}://{admin}/"),
            data_dir: data_dir.path.clone(),
        };
        Ok(Self { places, token, host, chores, _data_dir: data_dir })
    }

    pub(crate) async fn stop(mut self) {
        self.chores.shutdown().await;
        self.host.shutdown().await;
    }
}

async fn with_replication(
    mut builder: Builder,
    mut plan: ReplicationPlan,
    source: Option<String>,
    directory: &Path,
    chores: &mut JoinSet<()>,
) -> anyhow::Result<Builder> {
    if let Some(sender) = plan.sender {
        let log = SqliteLog::open(directory.join("task-log.db"), plan.receiver.shards).await;
        builder = builder.sender(sender, log.map_err(anyhow::Error::from_boxed)?);
    }
    if let Some(source) = source {
        let journal = Journal::open(directory.join(JOURNAL))?;
        plan.receiver.dead_letters =
            Some(Arc::new(SqliteDeadLetters::open(directory.join("dead-letters.db"))?));
        plan.journal_retention.map(|retention| chores.spawn(keep_pruning(journal.clone(), retention)));
        builder = builder.replicate_from(source, plan.receiver, journal);
    }
    Ok(builder.replication_options(plan.options))
}

async fn keep_pruning(journal: Journal, retention: Duration) {
    loop {
        let oldest = SystemTime::now().checked_sub(retention).unwrap_or(SystemTime::UNIX_EPOCH);
        // The database logs a failure, and the next round makes up for it.
        let _ = journal.delete_before(oldest).await;
        tokio::time::sleep(retention.clamp(Duration::from_secs(1), Duration::from_secs(60))).await;
    }
}

/// Listens from now on, so that a signal during start-up is not fatal.
#[cfg(unix)]
pub(crate) fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(windows)]
pub(crate) fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move { interrupt.recv().await.unwrap_or_default() })
}
