//! Describing, configuring and watching a queue. None of this loads it or keeps it loaded.

use std::time::Duration;

use evenkeel_runtime::to_micros;
use tokio::time::timeout;

use super::loaded_queue::Phase;
use super::{Context, Matcher};
use crate::logic::{Metadata, Record, decode, encode};
use crate::store::{BacklogId, Position, Read, StoreError};
use crate::{Description, Error, QueueConfig, QueueId, RateLimitSource};

impl Context {
    pub(super) async fn queue_config(&self, id: &QueueId) -> Result<QueueConfig, Error> {
        id.check()?;
        match self.store.config(id).await? {
            Some(bytes) => Ok(decode(&bytes)?),
            None => Ok(QueueConfig::default()),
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
            let levels = Metadata::decode(&metadata)?.levels.into_iter().zip(&mut description.by_priority);
            for (level, stats) in levels.filter(|(level, _)| level.count > 0) {
                stats.backlog += level.count;
                let age = self.age_of_next_task(&backlog, level.ack).await?;
                stats.backlog_age = stats.backlog_age.max(age);
            }
        }
        Ok(description)
    }

    /// Returns the age of the first stored task after a position, or zero if there is none.
    async fn age_of_next_task(&self, backlog: &BacklogId, after: Position) -> Result<Duration, Error> {
        let page = self.context.store.read(backlog, Read { after, max_tasks: 1, max_bytes: 1 }).await?;
        let Some((_, bytes)) = page.first() else { return Ok(Duration::ZERO) };
        Ok(Record::decode(bytes)?.age(to_micros(self.context.clock.now())))
    }

    /// Changes and stores a queue's configuration, and returns it. If another update comes first, `change`
    /// runs again on the result of that one.
    pub async fn update_config(
        &self,
        queue: &QueueId,
        mut change: impl FnMut(&mut QueueConfig),
    ) -> Result<QueueConfig, Error> {
        loop {
            let mut config = self.context.queue_config(queue).await?;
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
