//! The receiver, which runs a driver for each of its streams on tokio.

use std::panic::resume_unwind;
use std::sync::Arc;
use std::time::SystemTime;

use evenkeel_policy::hook::ThrottleHook;
use evenkeel_runtime::{TaskGroup, now};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::shared::Shared;
use super::stream_driver::StreamDriver;
use crate::{Applier, Config, Source, StreamStatus};

pub(super) const STREAM_TASK: &str = "receiver-stream";

/// Keeps a stream open for each pair of shards, and applies what arrives.
pub struct Receiver {
    pub(super) shared: Arc<Shared>,
    /// How many dead letters there were when they were last counted.
    pub(super) letter_count: Mutex<Option<u64>>,
    /// A child of the group of the newest run, through which that group's tasks are counted.
    pub(super) tasks: Mutex<TaskGroup>,
}

impl Receiver {
    /// Makes a receiver that does nothing until it is [run](Receiver::run). The error names a bad setting.
    pub fn new(
        config: Config,
        source: impl Source,
        applier: impl Applier,
        hook: Arc<dyn ThrottleHook>,
    ) -> Result<Self, String> {
        config.check()?;
        let shared = Shared::new(config, Box::new(source), Box::new(applier), hook);
        Ok(Self { shared: Arc::new(shared), letter_count: Mutex::default(), tasks: Mutex::default() })
    }

    /// Runs until `stop` is cancelled, and returns once all that it started has ended.
    pub async fn run(&self, stop: CancellationToken) {
        let drivers = TaskGroup::default();
        *self.tasks.lock() = drivers.child();
        for index in 0..self.shared.streams.len() {
            let driver = StreamDriver::new(index, self.shared.clone());
            drivers.spawn(STREAM_TASK, driver.run(stop.clone()));
        }

        tokio::select! {
            () = drivers.join() => {}
            _ = drivers.failed() => {}
            never = self.keep_counting_letters() => never,
        }
        // A driver's panic goes on to the caller, as its stream would otherwise stop unnoticed.
        if let Some(failure) = drivers.first_failure() {
            resume_unwind(Box::new(failure.message.clone()));
        }
    }

    /// Returns this cluster's id and its number of shards.
    #[doc(hidden)]
    pub fn cluster(&self) -> (u32, u32) {
        (self.shared.config.cluster_id, self.shared.config.shards)
    }

    /// Returns the status of every stream.
    pub fn status(&self) -> Vec<StreamStatus> {
        let status = |index| self.shared.read(|intake| intake.status(now(), SystemTime::now(), index));
        (0..self.shared.streams.len()).map(status).collect()
    }
}
