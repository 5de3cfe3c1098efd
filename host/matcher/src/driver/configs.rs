//! Describing, configuring and watching a queue. None of this loads it or keeps it loaded.

use evenkeel_runtime::to_micros;
use tokio::time::timeout;

use super::shared::Phase;
use super::{Context, Matcher};
use crate::logic::{Metadata, Record, decode, encode};
use crate::store::{Read, StoreError};
use crate::{Description, Error, QueueConfig, QueueId, RateLimitSource};

impl Context {
    pub(super) async fn queue_config(&self, id: &QueueId) -> Result<QueueConfig, Error> {
        id.check()?;
        Ok(self.store.config(id).await?.as_deref().map(decode).transpose()?.unwrap_or_default())
    }
}

impl Matcher {
    /// The queue's pollers, backlog, rates and limits.
    pub async fn describe(&self, queue: &QueueId) -> Result<Description, Error> {
        if let Some(shared) = self.loaded(queue).filter(|shared| *shared.phase.borrow() == Phase::Open) {
            return Ok(shared.read(|queue, now| queue.describe(now)));
        }
        let Context { store, clock, .. } = &*self.context;
        let config = self.context.queue_config(queue).await?;
        let rate_limit =
            config.rate_limit.as_ref().map(|limit| (limit.per_second.into(), RateLimitSource::Config));
        let mut description = Description { config, rate_limit, ..Description::default() };
        for (backlog, metadata) in store.backlogs(queue).await? {
            let levels = Metadata::decode(&metadata)?.levels.into_iter().zip(&mut description.by_priority);
            for (level, stats) in levels.filter(|(level, _)| level.count > 0) {
                stats.backlog += level.count;
                for (_, next) in
                    store.read(&backlog, Read { after: level.ack, max_tasks: 1, max_bytes: 1 }).await?
                {
                    stats.backlog_age =
                        stats.backlog_age.max(Record::decode(&next)?.age(to_micros(clock.now())));
                }
            }
        }
        Ok(description)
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

    /// Waits for a configuration newer than `seen_version`; `None` after the configuration poll's timeout.
    pub async fn watch_config(
        &self,
        queue: &QueueId,
        seen_version: u64,
    ) -> Result<Option<QueueConfig>, Error> {
        let Context { config, stopping, .. } = &*self.context;
        let _seat = self.watch_seats.try_acquire().map_err(|_| Error::TooManyPolls(config.max_polls))?;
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
        stopping
            .run_until_cancelled(timeout(config.config_poll_timeout, newer))
            .await
            .and_then(Result::ok)
            .transpose()
    }

    fn publish(&self, id: &QueueId, config: &QueueConfig) {
        if let Some(shared) = self.loaded(id) {
            shared.update(|queue, _| queue.set_config(config.clone()));
        }
        self.config_watchers.wake(id);
        self.nexus_adders.wake(id);
    }
}
