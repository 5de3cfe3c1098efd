//! `evenkeel serve` starts a host from its settings, and `evenkeel config check` only checks them.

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
use evenkeel_runtime::TaskGroup;
use futures_util::{Stream, StreamExt};
use serde::Serialize;

use super::hangup_signal::hangups;
use super::stop_signal::stop_signal;
use crate::args::Serve;
use crate::config::{Config, Plan, ReplicationPlan};
use crate::distribution::follow;
use crate::support::data_dir::{self, DataDir};
use crate::support::output::Output;

pub(crate) const JOURNAL_FILE: &str = "journal.db";
const MIN_PRUNE_INTERVAL: Duration = Duration::from_secs(1);
const MAX_PRUNE_INTERVAL: Duration = Duration::from_secs(60);

pub(crate) async fn run(args: Serve, out: Output) -> anyhow::Result<()> {
    let config = Config::for_serve(args)?;
    let stopped = stop_signal()?;
    let hangups = hangups()?;
    config.log.start();
    for warning in config.warnings() {
        tracing::warn!("{warning}");
    }

    let server = Server::start(config, |builder| builder).await?;
    let announced = out.result(&server.locations, Locations::show);
    if announced.is_ok() {
        tokio::select! {
            () = stopped => {}
            () = server.reload_at_each(hangups) => {}
            failure = server.failed() => tracing::error!(failure, "stopping"),
        }
    }

    // A second signal cuts a drain short.
    tokio::select! {
        outcome = server.stop() => outcome?,
        () = stop_signal()? => {}
    }
    announced
}

pub(crate) fn check(args: Serve, out: Output) -> anyhow::Result<()> {
    let config = Config::for_serve(args)?;
    let mut warnings = config.warnings();
    let Plan { listen, admin, gateway, relay, follower, .. } = Plan::of(config)?;
    // The plan does not check the followed file, as a host starts without a good one, on the policies that it had.
    if let Some(follower) = &follower {
        warnings.extend(follow::check(follower)?);
    }

    for warning in &warnings {
        out.warn(warning);
    }
    let role = match (gateway, relay) {
        (Some(_), _) => "a gateway",
        (_, Some(_)) => "a relay",
        _ => "an embedded server",
    };
    out.result(&serde_json::json!({ "valid": true, "warnings": warnings }), |_| {
        format!("The settings are valid: {role} on {listen}, with its admin port on {admin}.")
    })
}

/// A running host with its data directory, and the tasks that the command runs beside it.
pub(crate) struct Server {
    pub(crate) locations: Locations,
    pub(crate) admin_token: String,
    pub(crate) host: Host,
    follower: Option<Arc<follow::Follower>>,
    background_tasks: TaskGroup,
    _data_dir: DataDir,
}

/// Where a server can be reached, and where it keeps its data.
#[derive(Serialize)]
pub(crate) struct Locations {
    pub(crate) listen: SocketAddr,
    pub(crate) admin: SocketAddr,
    pub(crate) dashboard: String,
    pub(crate) data_dir: PathBuf,
    #[serde(skip)]
    is_relay: bool,
}

impl Locations {
    fn show(&self) -> String {
        let Self { listen, dashboard, data_dir, .. } = self;
        let who_connects = if self.is_relay { "The target cluster connects" } else { "Workers connect" };
        format!(
            "{who_connects} to {listen}\nDashboard, admin API and metrics at {dashboard}\nData and tokens in {}",
            data_dir.display()
        )
    }
}

impl Server {
    /// Starts a host as the settings say. `extend` has the last word on its builder.
    pub(crate) async fn start(
        config: Config,
        extend: impl FnOnce(Builder) -> Builder,
    ) -> anyhow::Result<Self> {
        let mut plan = Plan::of(config)?;
        let data_dir = DataDir::open(plan.data_dir)?;
        let directory = &data_dir.path;
        let is_relay = plan.relay.is_some();
        let scheme = if plan.admin_options.tls.is_some() { "https" } else { "http" };

        let admin_token = match data_dir::token_from_environment() {
            Some(token) => token,
            None => data_dir.token(data_dir::ADMIN_TOKEN)?,
        };
        let read_token = data_dir.token(data_dir::READ_TOKEN)?;
        plan.admin_options.tokens.push(Token::new("read", &read_token, Access::ReadOnly));

        #[cfg(feature = "traces")]
        if let Some(endpoint) = &plan.traces.endpoint {
            plan.listener.call_observer = Some(super::traces::observer(endpoint, plan.traces.sample_ratio)?);
        }

        let mut builder = Host::builder()
            .policy_store(DirectoryStore::open(directory.join("policies"))?)
            .engine_options(plan.engine)
            .matcher(plan.matcher)
            .fleets(plan.fleets)
            .drain_file(directory.join("drains.json"))
            .listener_options(plan.listener)
            .listen(plan.listen)
            .admin_options(plan.admin_options)
            .admin(plan.admin, &admin_token);
        builder = match (plan.gateway, plan.relay) {
            (Some(mut gateway), _) => {
                gateway.threads = tokio::runtime::Handle::current().metrics().num_workers();
                builder.gateway(gateway)
            }
            (_, Some(relay)) => builder.relay(relay),
            _ => {
                let store = SqliteStore::open(directory.join("matcher.db"))?;
                builder.matcher_store(store).activities(plan.activities)
            }
        };

        if let Some(group) = plan.group {
            builder = builder.group(group);
        }

        let background_tasks = TaskGroup::default();
        builder =
            with_replication(builder, plan.replication, plan.replicate_from, directory, &background_tasks)
                .await?;

        let follower = plan.follower.map(Arc::new);
        if let Some(follower) = follower.clone() {
            builder = builder
                .metrics_of(follower.clone())
                .health_check(follower.clone())
                .before_serving(move |engine| follower.begin(engine));
        }
        let host = extend(builder).start().await?;
        if let Some(follower) = follower.clone() {
            background_tasks.spawn("policy-follower", follower.run(host.engine().clone()));
        }

        let listen = host.listen_address().context("a port has no address")?;
        let admin = host.admin_address().context("a port has no address")?;
        let dashboard = format!("{scheme}://{admin}/");
        let locations = Locations { listen, admin, dashboard, data_dir: directory.clone(), is_relay };
        Ok(Self { locations, admin_token, host, follower, background_tasks, _data_dir: data_dir })
    }

    /// Has the TLS files and the followed policies read again at each signal.
    async fn reload_at_each(&self, mut signals: impl Stream<Item = ()> + Unpin) {
        while signals.next().await.is_some() {
            tracing::info!("reading the TLS files and the followed policies again");
            evenkeel_server::reload_tls_files();
            if let Some(follower) = &self.follower {
                follower.reload();
            }
        }
    }

    /// Waits until a task of the host, or one beside it, panics.
    async fn failed(&self) -> String {
        tokio::select! {
            failure = self.host.failed() => failure.to_string(),
            failure = self.background_tasks.failed() => failure.to_string(),
        }
    }

    /// Drains, saves and stops. It then fails if a task has panicked.
    pub(crate) async fn stop(self) -> anyhow::Result<()> {
        self.background_tasks.close().await;
        self.host.try_shutdown().await?;
        match self.background_tasks.first_failure() {
            Some(failure) => Err(failure.clone().into()),
            None => Ok(()),
        }
    }
}

/// Adds a sender if the plan has one, and a receiver if there is a source.
async fn with_replication(
    mut builder: Builder,
    mut plan: ReplicationPlan,
    source: Option<String>,
    directory: &Path,
    background_tasks: &TaskGroup,
) -> anyhow::Result<Builder> {
    if let Some(sender) = plan.sender {
        let log = SqliteLog::open(directory.join("task-log.db"), plan.receiver.shards).await;
        builder = builder.sender(sender, log.map_err(anyhow::Error::from_boxed)?);
    }

    if let Some(source) = source {
        let journal = Journal::open(directory.join(JOURNAL_FILE))?;
        let dead_letters = SqliteDeadLetters::open(directory.join("dead-letters.db"))?
            .with_advice_when_full("use `evenkeel dlq retry` or `evenkeel dlq purge`");
        let dead_letters = Arc::new(dead_letters);
        plan.receiver.dead_letters = Some(dead_letters.clone());

        let checked_journal = journal.clone();
        builder = builder
            .health_check(Arc::new(move || checked_journal.why_writes_fail()))
            .health_check(Arc::new(move || dead_letters.why_writes_fail()));
        if let Some(retention) = plan.journal_retention {
            background_tasks.spawn("journal-pruner", keep_pruning(journal.clone(), retention));
        }
        builder = builder.metrics_of(Arc::new(journal.clone()));
        builder = builder.replicate_from(source, plan.receiver, journal);
    }

    Ok(builder.replication_options(plan.options))
}

async fn keep_pruning(journal: Journal, retention: Duration) {
    let interval = retention.clamp(MIN_PRUNE_INTERVAL, MAX_PRUNE_INTERVAL);
    loop {
        let oldest = SystemTime::now().checked_sub(retention).unwrap_or(SystemTime::UNIX_EPOCH);
        // The database logs a failure, and the next round makes up for it.
        let _ = journal.delete_before(oldest).await;
        tokio::time::sleep(interval).await;
    }
}
