//! The demo's replication part: another host replicates to this one, and one of its tenants floods.

use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use evenkeel::replication::sender::{self, SqliteLog};
use evenkeel::{Builder, Host, replication};
use evenkeel_sim::live::{TimedApplier, offer_flood, offer_quiet};
use evenkeel_sim::quantile;
use tokio::time::sleep;

use super::{ANY_PORT, SAMPLE_EVERY};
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
/// On the shared lane, this many samples pass before the flood begins.
const BEFORE_FLOOD: usize = 2;
const MAX_SAMPLES: usize = 30;
const BAR_MS_PER_BLOCK: usize = 100;
const BAR_MAX_BLOCKS: usize = 40;

/// The lane that the flooding tenant's tasks travel on.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum FloodLane {
    Shared,
    Isolated,
}

/// The sending host, and the applier that times its tasks at the other end.
pub(super) struct Flood {
    source: Host,
    address: String,
    log: SqliteLog,
    applier: TimedApplier,
}

impl Flood {
    pub(super) async fn prepare(directory: &Path) -> anyhow::Result<Self> {
        let log = SqliteLog::open(directory.join("source.db"), 1).await.map_err(anyhow::Error::from_boxed)?;
        let source =
            Host::builder().sender(sender::Config::default(), log.clone()).listen(ANY_PORT).start().await?;
        let address = source.listen_address().context("the source has no port")?.to_string();
        Ok(Self { source, address, log, applier: TimedApplier::new(APPLY_TIME) })
    }

    pub(super) fn add_receiver(&self, builder: Builder) -> Builder {
        let mut config = replication::Config::default();
        config.high_concurrency = SLOTS;
        builder.replicate_from(&self.address, config, self.applier.clone())
    }

    /// Sends the tenants' tasks. It ends only by failing.
    pub(super) fn traffic(&self) -> impl Future<Output = anyhow::Result<()>> + use<> {
        let log = self.log.clone();
        async move {
            let quiet = offer_quiet(&log, QUIET_PER_SECOND);
            tokio::try_join!(quiet, keep_flooding(&log)).map_err(anyhow::Error::from_boxed)?;
            Ok(())
        }
    }

    /// Shows the quiet tenants' lag, and returns its p99 in milliseconds over the last window.
    pub(super) async fn watch(&self, host: &Host, expected: FloodLane, out: Output) -> anyhow::Result<u64> {
        let receiver = host.receiver().context("the host has no receiver")?;
        let lead_in = match expected {
            FloodLane::Shared => BEFORE_FLOOD,
            FloodLane::Isolated => CATCH_UP,
        };

        let mut samples = Vec::new();
        let mut samples_as_expected = 0;
        while samples_as_expected < lead_in + WINDOW && samples.len() < MAX_SAMPLES {
            sleep(SAMPLE_EVERY).await;
            let mut lags_ms: Vec<_> = self
                .applier
                .take_quiet_lags()
                .into_iter()
                .map(|quiet| quiet.lag.as_millis() as u64)
                .collect();
            let lanes = receiver.status().remove(0).lanes;
            let isolated = lanes.iter().find_map(|status| status.lane.namespace_id());
            out.progress(&show_sample(quantile(&mut lags_ms, 0.99), isolated))?;

            let lane = if isolated.is_some() { FloodLane::Isolated } else { FloodLane::Shared };
            if lane == expected {
                samples_as_expected += 1;
            }
            samples.push(lags_ms);
        }

        let mut window = samples[samples.len() - WINDOW..].concat();
        quantile(&mut window, 0.99).context("none of the quiet tenants' tasks was applied")
    }

    pub(super) async fn stop(self) {
        self.source.shutdown().await;
    }
}

async fn keep_flooding(log: &SqliteLog) -> Result<(), replication::BoxError> {
    sleep(SAMPLE_EVERY * BEFORE_FLOOD as u32).await;
    loop {
        offer_flood(log, FLOOD_PER_SECOND, FLOOD_TASKS).await?;
        sleep(BETWEEN_FLOODS).await;
    }
}

fn show_sample(lag_ms: Option<u64>, isolated_namespace: Option<&str>) -> String {
    let lag = match lag_ms {
        Some(lag_ms) => {
            let blocks = (lag_ms as usize).div_ceil(BAR_MS_PER_BLOCK).min(BAR_MAX_BLOCKS);
            format!("{lag_ms:>5} ms {}", "█".repeat(blocks))
        }
        None => "none got through".into(),
    };

    match isolated_namespace {
        Some(id) => format!("{lag}  `{id}` has its own lane"),
        None => lag,
    }
}
