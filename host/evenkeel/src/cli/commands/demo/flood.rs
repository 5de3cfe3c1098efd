//! The demo's second half: another host replicates to this one, and one of its tenants floods.

use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use evenkeel::replication::sender::{self, SqliteLog};
use evenkeel::{Builder, Host, replication};
use evenkeel_sim::live::{TimedApplier, offer_flood, offer_quiet};
use evenkeel_sim::quantile;
use tokio::time::sleep;

use super::SAMPLE_EVERY;
use crate::support::output::Output;

pub(super) const INTRODUCTION: &str = "\nA second host replicates to this one, which can apply 400 tasks a second. Twenty quiet tenants\n\
                                       send 100 a second between them. Then another floods it with 1,500 a second.";
const SLOTS: usize = 4;
const APPLY_TIME: Duration = Duration::from_millis(10);
const QUIET_PER_SECOND: f64 = 100.0;
const FLOOD_PER_SECOND: f64 = 1500.0;
const FLOOD_TASKS: u64 = 12_000;
/// With `--stay` the flood comes back, once there has been time to drain it.
const BETWEEN_FLOODS: Duration = Duration::from_secs(90);
/// A phase's figure is over this many samples.
const WINDOW: usize = 6;
/// Once the flood has its lane, the tasks that were queued behind it get this many samples to clear.
const CATCH_UP: usize = 6;
const MAX_SAMPLES: usize = 30;

pub(super) struct Flood {
    source: Host,
    address: String,
    log: SqliteLog,
    applier: TimedApplier,
}

impl Flood {
    pub(super) async fn prepare(directory: &Path) -> anyhow::Result<Self> {
        let log = SqliteLog::open(directory.join("source.db"), 1).await.map_err(anyhow::Error::from_boxed)?;
        let source = Host::builder()
            .sender(sender::Config::default(), log.clone())
            .listen("127.0.0.1:0")
            .start()
            .await?;
        let address = source.listen_address().context("the source has no port")?.to_string();
        Ok(Self { source, address, log, applier: TimedApplier::new(APPLY_TIME) })
    }

    pub(super) fn receive(&self, builder: Builder) -> Builder {
        let mut config = replication::Config::default();
        config.high_concurrency = SLOTS;
        builder.replicate_from(&self.address, config, self.applier.clone())
    }

    /// It ends only by failing.
    pub(super) fn traffic(&self) -> impl Future<Output = anyhow::Result<()>> + use<> {
        let log = self.log.clone();
        async move {
            let floods = async {
                sleep(2 * SAMPLE_EVERY).await;
                loop {
                    if let failed @ Err(_) = offer_flood(&log, FLOOD_PER_SECOND, FLOOD_TASKS).await {
                        return failed;
                    }
                    sleep(BETWEEN_FLOODS).await;
                }
            };
            tokio::try_join!(offer_quiet(&log, QUIET_PER_SECOND), floods)
                .map(|((), ())| ())
                .map_err(anyhow::Error::from_boxed)
        }
    }

    /// Shows the quiet tenants' lag, and returns its p99 in milliseconds over the last window.
    pub(super) async fn watch(&self, host: &Host, expects_lane: bool, out: Output) -> anyhow::Result<u64> {
        let (mut samples, mut settled, receiver) =
            (Vec::new(), 0, host.receiver().context("the host has no receiver")?);
        while settled < WINDOW + if expects_lane { CATCH_UP } else { 2 } && samples.len() < MAX_SAMPLES {
            sleep(SAMPLE_EVERY).await;
            let mut lags: Vec<_> =
                self.applier.take_quiet_lags().into_iter().map(|(_, lag)| lag.as_millis() as u64).collect();
            let lanes = receiver.status().remove(0).lanes;
            let isolated = lanes.iter().find_map(|lane| lane.lane.namespace_id());
            settled += usize::from(isolated.is_some() == expects_lane);
            let lag = quantile(&mut lags, 0.99).map_or("none got through".into(), |lag| {
                format!("{lag:>5} ms {}", "█".repeat((lag as usize).div_ceil(100).min(40)))
            });
            out.progress(&format!(
                "{lag}{}",
                isolated.map(|id| format!("  `{id}` has its own lane")).unwrap_or_default()
            ))?;
            samples.push(lags);
        }
        quantile(&mut samples[samples.len() - WINDOW..].concat(), 0.99)
            .context("none of the quiet tenants' tasks was applied")
    }

    pub(super) async fn stop(self) {
        self.source.shutdown().await;
    }
}
