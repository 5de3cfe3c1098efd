//! `evenkeel serve`.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Context;
use evenkeel::Host;
use evenkeel::engine::DirectoryStore;
use evenkeel::matcher::store::SqliteStore;
use evenkeel::replication::Journal;
use serde::Serialize;

use crate::args::{DEFAULT_ADMIN, Serve};
use crate::config::Config;
use crate::data_dir::{self, DataDir};
use crate::output::{self, Output};

const DEFAULT_LISTEN: &str = "127.0.0.1:7233";

pub(crate) async fn run(args: Serve, out: Output) -> anyhow::Result<()> {
    output::start_logging();
    let stopped = stop_signal()?;
    let server = Server::start(Config::for_serve(args)?).await?;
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
    host: Host,
    _data_dir: DataDir,
}

#[derive(Serialize)]
pub(crate) struct Places {
    pub(crate) listen: SocketAddr,
    pub(crate) admin: SocketAddr,
    pub(crate) data_dir: PathBuf,
}

impl Server {
    pub(crate) async fn start(config: Config) -> anyhow::Result<Self> {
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
        if let Some(source) = config.replicate_from {
            builder = builder.replicate_from(
                source,
                config.replication.resolve(),
                Journal::open(data_dir.path.join("journal.db"))?,
            );
        }
        let host = builder.start().await?;
        let (listen, admin) =
            host.listen_address().zip(host.admin_address()).context("a port has no address")?;
        Ok(Self {
            places: Places { listen, admin, data_dir: data_dir.path.clone() },
            token,
            host,
            _data_dir: data_dir,
        })
    }

    pub(crate) async fn stop(self) {
        self.host.shutdown().await;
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
