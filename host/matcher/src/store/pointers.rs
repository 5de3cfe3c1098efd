//! A store behind a pointer is a store, so that one can be chosen at run time.

use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use bytes::Bytes;

use super::{BacklogId, Lease, Position, Read, Store, StoreError, Write};
use crate::QueueId;

macro_rules! forward_store {
    ($($header:tt)*) => {
        #[async_trait]
        $($header)* {
            async fn acquire(&self, backlog: &BacklogId) -> Result<Lease, StoreError> {
                (**self).acquire(backlog).await
            }

            async fn write(&self, backlog: &BacklogId, write: Write) -> Result<(), StoreError> {
                (**self).write(backlog, write).await
            }

            async fn read(&self, backlog: &BacklogId, read: Read) -> Result<Vec<(Position, Bytes)>, StoreError> {
                (**self).read(backlog, read).await
            }

            async fn backlogs(&self, queue: &QueueId) -> Result<Vec<(BacklogId, Bytes)>, StoreError> {
                (**self).backlogs(queue).await
            }

            async fn delete_expired(&self, now: SystemTime) -> Result<(), StoreError> {
                (**self).delete_expired(now).await
            }

            async fn config(&self, queue: &QueueId) -> Result<Option<Bytes>, StoreError> {
                (**self).config(queue).await
            }

            async fn set_config(&self, queue: &QueueId, version: u64, config: Bytes) -> Result<(), StoreError> {
                (**self).set_config(queue, version, config).await
            }

            fn why_writes_fail(&self) -> Option<String> {
                (**self).why_writes_fail()
            }
        }
    };
}

forward_store!(impl<T: Store + ?Sized> Store for Arc<T>);
// An impl for every `Box<T>` could overlap one that an embedder has written for a box of their own type.
forward_store!(impl Store for Box<dyn Store>);
