//! A store that delays or fails calls on request.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::QueueId;
use crate::store::{BacklogId, Lease, Position, Read, Store, StoreError, Write};

/// A call that a [`FaultyStore`] is about to make.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Call<'a> {
    /// A call to [`Store::acquire`].
    Acquire(&'a BacklogId),
    /// A call to [`Store::write`].
    Write(&'a BacklogId, &'a Write),
    /// A call to [`Store::read`].
    Read(&'a BacklogId),
    /// A call to any other method.
    Other,
}

/// What a [`FaultyStore`] does to a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// Leaves the call alone.
    None,
    /// Waits this long before the call, and again after it.
    Delay(Duration),
    /// Fails the call, with no effect.
    Fail,
    /// Makes the call, and then reports a failure.
    FailAfterwards,
    /// Never answers.
    Hang,
}

type Rule = Box<dyn FnMut(Call) -> Fault + Send>;

/// Wraps a store, and delays or fails the calls that a rule picks. Clones share the store and the rule.
#[derive(Clone)]
pub struct FaultyStore {
    store: Arc<dyn Store>,
    rule: Arc<Mutex<Rule>>,
}

impl FaultyStore {
    /// Wraps a store, with no faults yet.
    pub fn new(store: impl Store) -> Self {
        Self { store: Arc::new(store), rule: Arc::new(Mutex::new(Box::new(|_| Fault::None))) }
    }

    /// Replaces the rule, which sees each later call.
    pub fn set_rule(&self, rule: impl FnMut(Call) -> Fault + Send + 'static) {
        *self.rule.lock() = Box::new(rule);
    }

    fn fault(&self, call: Call) -> Fault {
        self.rule.lock()(call)
    }
}

async fn inject<T>(fault: Fault, call: impl Future<Output = Result<T, StoreError>>) -> Result<T, StoreError> {
    let injected = || Err(StoreError::Failed("an injected failure".into()));
    match fault {
        Fault::None => call.await,
        Fault::Delay(delay) => {
            sleep(delay).await;
            let result = call.await;
            sleep(delay).await;
            result
        }
        Fault::Fail => injected(),
        Fault::FailAfterwards => call.await.and_then(|_| injected()),
        Fault::Hang => std::future::pending().await,
    }
}

#[async_trait]
impl Store for FaultyStore {
    async fn acquire(&self, backlog: &BacklogId) -> Result<Lease, StoreError> {
        inject(self.fault(Call::Acquire(backlog)), self.store.acquire(backlog)).await
    }

    async fn write(&self, backlog: &BacklogId, write: Write) -> Result<(), StoreError> {
        inject(self.fault(Call::Write(backlog, &write)), self.store.write(backlog, write)).await
    }

    async fn read(&self, backlog: &BacklogId, read: Read) -> Result<Vec<(Position, Bytes)>, StoreError> {
        inject(self.fault(Call::Read(backlog)), self.store.read(backlog, read)).await
    }

    async fn backlogs(&self, queue: &QueueId) -> Result<Vec<(BacklogId, Bytes)>, StoreError> {
        inject(self.fault(Call::Other), self.store.backlogs(queue)).await
    }

    async fn delete_expired(&self, now: SystemTime) -> Result<(), StoreError> {
        inject(self.fault(Call::Other), self.store.delete_expired(now)).await
    }

    async fn config(&self, queue: &QueueId) -> Result<Option<Bytes>, StoreError> {
        inject(self.fault(Call::Other), self.store.config(queue)).await
    }

    async fn set_config(&self, queue: &QueueId, version: u64, config: Bytes) -> Result<(), StoreError> {
        inject(self.fault(Call::Other), self.store.set_config(queue, version, config)).await
    }
}
