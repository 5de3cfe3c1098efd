//! Each of an embedder's traits also holds behind a pointer, so that an impl can be chosen at run time.
//!
//! Of boxes, only `Box<dyn Trait>` has an impl. One for every `Box<T>` could overlap an impl that an embedder
//! has written for a box of their own type.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use evenkeel_policy::throttle::StreamId;

use crate::sender::{Page, Read, ReceiverId, TaskLog};
use crate::{
    Acks, Applier, ApplyError, Batches, BoxError, DeadLetter, DeadLetters, NamespaceNames, Source, Task,
};

macro_rules! for_arc_and_box {
    (impl $name:ident $methods:tt) => {
        #[async_trait]
        impl<T: $name + ?Sized> $name for Arc<T> $methods

        #[async_trait]
        impl $name for Box<dyn $name> $methods
    };
}

for_arc_and_box!(impl Applier {
    async fn apply(&self, stream: StreamId, task: &Task) -> Result<(), ApplyError> {
        (**self).apply(stream, task).await
    }
});

for_arc_and_box!(impl Source {
    async fn connect(&self, stream: StreamId, acks: Acks) -> Result<Batches, BoxError> {
        (**self).connect(stream, acks).await
    }

    async fn shards(&self) -> Option<u32> {
        (**self).shards().await
    }
});

for_arc_and_box!(impl NamespaceNames {
    fn name(&self, id: &str) -> Option<String> {
        (**self).name(id)
    }
});

for_arc_and_box!(impl DeadLetters {
    async fn put(&self, stream: StreamId, task: &Task, reason: &str) -> Result<(), BoxError> {
        (**self).put(stream, task, reason).await
    }

    async fn list(&self, after: i64) -> Result<Vec<DeadLetter>, BoxError> {
        (**self).list(after).await
    }

    async fn remove(&self, numbers: Vec<i64>) -> Result<(), BoxError> {
        (**self).remove(numbers).await
    }

    async fn count_letters(&self) -> Result<u64, BoxError> {
        (**self).count_letters().await
    }

    fn damaged_letters(&self) -> u64 {
        (**self).damaged_letters()
    }
});

for_arc_and_box!(impl TaskLog {
    fn shards(&self) -> u32 {
        (**self).shards()
    }

    async fn append(&self, tasks: Vec<Task>) -> Result<Vec<(u32, i64)>, BoxError> {
        (**self).append(tasks).await
    }

    async fn end_above(&self, shard: u32, known: i64) -> Result<i64, BoxError> {
        (**self).end_above(shard, known).await
    }

    async fn read(&self, shard: u32, read: &Read) -> Result<Page, BoxError> {
        (**self).read(shard, read).await
    }

    async fn delete_below(&self, shard: u32, id: i64) -> Result<(), BoxError> {
        (**self).delete_below(shard, id).await
    }

    async fn cursors(&self, receiver: ReceiverId) -> Result<Option<Bytes>, BoxError> {
        (**self).cursors(receiver).await
    }

    async fn save_cursors(&self, receiver: ReceiverId, cursors: Bytes) -> Result<(), BoxError> {
        (**self).save_cursors(receiver, cursors).await
    }

    fn damaged_rows(&self) -> u64 {
        (**self).damaged_rows()
    }

    fn why_writes_fail(&self) -> Option<String> {
        (**self).why_writes_fail()
    }
});
