//! `evenkeel serve`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use evenkeel::engine::DirectoryStore;
use evenkeel::matcher::store::SqliteStore;
use evenkeel::replication::sender::SqliteLog;
use evenkeel::replication::{Journal, SqliteDeadLetters};
use evenkeel::{Builder, Host};
use serde::Serialize;
use tokio::task::JoinSet;

use crate::args::{DEFAULT_ADMIN, Serve};
use crate::config::Config;
use crate::data_dir::{self, DataDir};
use crate::output::{self, Output};

pub(crate) const JOURNAL: &str = "journal.db";
const DEFAULT_LISTEN: &str = "127.0.0.1:7233";

pub(crate) async fn run(args: Serve, out: Output) -> anyhow::Result<()> {
    output::start_logging();
    let stopped = stop_signal()?;
    let server = Server::start(Config::for_serve(args)?, |builder| builder).await?;
    let announced = out.result(&server.places, |Places { listen, admin, data_dir }| {
        format!(
            "Workers connect to {listen}\nAdmin API and metrics at http://{admin}\nData in {}",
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
    pub(crate) data_dir: PathBuf,
}

impl Server {
    pub(crate) async fn start(
        config: Config,
        extend: impl FnOnce(Builder) -> Builder,
    ) -> anyhow::Result<Self> {
        let data_dir = DataDir::open(data_dir::or_default(config.data_dir)?)?;
        let token = data_dir::token_from_environment().map_or_else(|| data_dir.token(), Ok)?;
        let mut builder = Host::builder()
            .policy_store(DirectoryStore::open(data_dir.path.join("policies"))?)
            .matcher(config.matcher.resolve())
            .fleets(config.fleet.resolve(config.observe))
            .listener_options(config.listener.resolve()?)
            .listen(config.listen.as_deref().unwrap_or(DEFAULT_LISTEN))
            .admin(config.admin.as_deref().unwrap_or(DEFAULT_ADMIN), &token);
        if config.upstream.is_empty() {
            builder = builder
                .matcher_store(SqliteStore::open(data_dir.path.join("matcher.db"))?)
                .activities(config.activities.resolve(data_dir.path.join("activities.db")));
        } else {
            builder = builder.gateway(config.gateway.resolve(config.upstream)?);
        }
        let (mut replication, mut chores) = (config.replication.resolve()?, JoinSet::new());
        if let Some(sender) = replication.sender {
            let log = SqliteLog::open(data_dir.path.join("task-log.db"), replication.receiver.shards).await;
            builder = builder.sender(sender, log.map_err(anyhow::Error::from_boxed)?);
        }
        if let Some(source) = config.replicate_from {
            let journal = Journal::open(data_dir.path.join(JOURNAL))?;
            replication.receiver.dead_letters =
                Some(Arc::new(SqliteDeadLetters::open(data_dir.path.join("dead-letters.db"))?));
            replication
                .journal_retention
                .map(|retention| chores.spawn(keep_pruning(journal.clone(), retention)));
            builder = builder.replicate_from(source, replication.receiver, journal);
        }
        let host = extend(builder.replication_options(replication.options)).start().await?;
        let (listen, admin) =
            host.listen_address().zip(host.admin_address()).context("a port has no address")?;
        Ok(Self {
            places: Places { listen, admin, data_dir: data_dir.path.clone() },
            token,
            host,
            chores,
            _data_dir: data_dir,
        })
    }

    pub(crate) async fn stop(mut self) {
        self.chores.shutdown().await;
        self.host.shutdown().await;
    }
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
