//! `evenkeel serve`, and `evenkeel config check`.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use evenkeel::engine::DirectoryStore;
use evenkeel::matcher::store::SqliteStore;
use evenkeel::replication::sender::SqliteLog;
use evenkeel::replication::{Journal, SqliteDeadLetters};
use evenkeel::{Access, Builder, Host, Token};
use serde::Serialize;
use tokio::task::JoinSet;

use crate::args::Serve;
use crate::config::{Config, Plan, ReplicationPlan};
use crate::distribution::follow;
use crate::support::data_dir::{self, DataDir};
use crate::support::output::Output;

pub(crate) const JOURNAL: &str = "journal.db";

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
