//! Describing, configuring and watching a queue. None of this loads it or keeps it loaded.

use std::time::Duration;

use evenkeel_runtime::to_micros;
use tokio::time::timeout;

use super::loaded_queue::Phase;
use super::set_aside::Damaged;
use super::{Context, Matcher};
use crate::logic::{DecodeError, Metadata, Record, decode, encode, newer_format};
use crate::store::{BacklogId, Position, Read, StoreError};
use crate::{Description, Error, QueueConfig, QueueId, RateLimitSource};

/// The age of a backlog that is not loaded is looked for behind this many damaged rows, at most.
const MAX_ROWS_SKIPPED: usize = 100;
/// An update replaces a damaged configuration that had been updated up to this many times.
const MAX_GUESSED_VERSION: u64 = 10_000;

impl Context {
    /// Returns a queue's configuration. One that is damaged gives way to the default.
    pub(super) async fn queue_config(&self, id: &QueueId) -> Result<QueueConfig, Error> {
        Ok(self.config_unless_damaged(id).await?.unwrap_or_default())
    }

    /// Returns a queue's configuration, or sets it aside and returns `None`.
    async fn config_unless_damaged(&self, id: &QueueId) -> Result<Option<QueueConfig>, Error> {
        id.check()?;
        let Some(bytes) = self.store.config(id).await? else { return Ok(Some(QueueConfig::default())) };
        match decode::<QueueConfig>(&bytes) {
            Ok(config) if config.version > 0 && config.check().is_ok() => Ok(Some(config)),
            Err(DecodeError::NewerFormat(found)) => Err(newer_format(found).into()),
            Ok(_) | Err(DecodeError::Damaged) => {
                self.set_aside.keep(id, Damaged::Config, (), &[(Position::default(), bytes)]).await?;
                Ok(None)
            }
        }
    }
}

impl Matcher {
    /// Returns the queue's pollers, backlog, rates and limits.
    pub async fn describe(&self, queue: &QueueId) -> Result<Description, Error> {
        if let Some(loaded) = self.find_loaded(queue).filter(|loaded| *loaded.phase.borrow() == Phase::Open) {
            return Ok(loaded.read(|queue, now| queue.describe(now)));
        }
        self.describe_from_store(queue).await
    }

    async fn describe_from_store(&self, queue: &QueueId) -> Result<Description, Error> {
        let config = self.context.queue_config(queue).await?;
        let rate_limit =
            config.rate_limit.as_ref().map(|limit| (limit.per_second.into(), RateLimitSource::Config));
        let mut description = Description { config, rate_limit, ..Description::default() };

        for (backlog, metadata) in self.context.store.backlogs(queue).await? {
            let metadata = match Metadata::decode(&metadata) {
                Ok(metadata) => metadata,
                // Its tasks are counted once the queue is loaded.
                Err(DecodeError::Damaged) => continue,
                Err(DecodeError::NewerFormat(found)) => return Err(newer_format(found).into()),
            };
            let levels = metadata.levels.into_iter().zip(&mut description.by_priority);
            for (level, stats) in levels.filter(|(level, _)| level.count > 0) {
                stats.backlog += level.count;
                let age = self.age_of_next_task(&backlog, level.ack).await?;
                stats.backlog_age = stats.backlog_age.max(age);
            }
        }
        Ok(description)
    }

    /// Returns the age of the first stored task after a position, or zero if there is none.
    async fn age_of_next_task(&self, backlog: &BacklogId, mut after: Position) -> Result<Duration, Error> {
        for _ in 0..=MAX_ROWS_SKIPPED {
            let page = self.context.store.read(backlog, Read { after, max_tasks: 1, max_bytes: 1 }).await?;
            let Some((at, bytes)) = page.first() else { break };
            if let Some(record) = Record::decode(*at, bytes) {
                return Ok(record.age(to_micros(self.context.clock.now())));
            }
            after = *at;
        }
        Ok(Duration::ZERO)
    }

    /// Changes and stores a queue's configuration, and returns it. If another update comes first, `change`
    /// runs again on the result of that one.
    pub async fn update_config(
        &self,
        queue: &QueueId,
        mut change: impl FnMut(&mut QueueConfig),
    ) -> Result<QueueConfig, Error> {
        // A store takes only the next version. That of a damaged configuration is found by trying each.
        let mut guessed_version = 0;
        loop {
            let mut config = self.context.config_unless_damaged(queue).await?.unwrap_or_else(|| {
                guessed_version += 1;
                QueueConfig { version: guessed_version, ..QueueConfig::default() }
            });
            if guessed_version > MAX_GUESSED_VERSION {
                let problem = "the queue's stored configuration is damaged; delete it from the store";
                return Err(Error::Store(problem.into()));
            }
            let version = config.version + 1;
            change(&mut config);
            config.version = version;
            config.check()?;

            match self.context.store.set_config(queue, version, encode(&config)).await {
                Err(StoreError::Conflict) => continue,
                stored => stored?,
            }
            self.publish(queue, &config);
            return Ok(config);
        }
    }

    /// Waits for a configuration newer than `seen_version`. Returns `None` after the configuration poll's
    /// timeout.
    pub async fn watch_config(
        &self,
        queue: &QueueId,
        seen_version: u64,
    ) -> Result<Option<QueueConfig>, Error> {
        let Context { config, stopping, .. } = &*self.context;
        let _permit = self.watch_permits.try_acquire().map_err(|_| Error::TooManyPolls(config.max_polls))?;
        let mut updated = self.config_watchers.register(queue.clone());

        let newer = async {
            loop {
                let config = self.context.queue_config(queue).await?;
                if config.version > seen_version {
                    return Ok(config);
                }
                updated.woken().await;
            }
        };
        match stopping.run_until_cancelled(timeout(config.config_poll_timeout, newer)).await {
            Some(Ok(result)) => result.map(Some),
            Some(Err(_)) | None => Ok(None),
        }
    }

    /// Passes a stored configuration to the queue, if it is loaded, and to all who wait on it.
    fn publish(&self, id: &QueueId, config: &QueueConfig) {
        if let Some(loaded) = self.find_loaded(id) {
            loaded.update(|queue, _| queue.set_config(config.clone()));
        }
        self.config_watchers.wake(id);
        self.nexus_adders.wake(id);
    }
}
