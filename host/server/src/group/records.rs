//! Keeps a record, such as the policies, the same on every member. Whichever has the higher [`Stamp`], this member or
//! the store, gives its copy to the other.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use evenkeel_engine::{Digest, Engine, MAX_COMPONENT_BYTES, SharedState};
use evenkeel_fleet::group::Stamp;
use evenkeel_runtime::now;
use parking_lot::Mutex;
use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::{AsyncCommands, AsyncConnectionConfig, RedisError};
use sha2::{Digest as _, Sha256};
use tokio::time::sleep;

use super::store::{Away, RETRY_AFTER, Store};
use crate::Drains;

const LOOK_EVERY: Duration = Duration::from_millis(200);
/// A copy that could not be taken is tried again after this long, as it may have cost a compile.
const RETRY_COPY_AFTER: Duration = Duration::from_secs(2);
/// A component can be large.
const TRANSFER_PATIENCE: Duration = Duration::from_secs(20);
const MAX_DOCUMENT_BYTES: usize = 32 << 20;
/// The most bytes of components that are fetched for one change.
const MAX_FETCHED_BYTES: usize = 512 << 20;

/// The fields of a record's hash. Every other field is a component, under its digest.
const STAMP: &str = "stamp";
const DOCUMENT: &str = "document";

type Problem = Box<dyn std::error::Error + Send + Sync>;

/// What a host has that the group shares. All but [`Record::revision`] may block.
pub(super) trait Record: Send + Sync + 'static {
    const NAME: &str;

    fn revision(&self) -> u64;
    fn export(&self) -> Result<Document, Problem>;
    /// Returns what a document says of itself.
    fn read(bytes: Vec<u8>) -> Result<Document, Problem>;
    fn component(&self, digest: Digest) -> std::io::Result<Vec<u8>>;
    fn adopt(&self, bytes: &[u8], components: &[Vec<u8>], replacing: u64) -> Result<(), Problem>;
}

#[derive(Default)]
pub(super) struct Document {
    stamp: Stamp,
    bytes: Vec<u8>,
    components: Vec<Digest>,
}

/// How one record stands on this member.
#[derive(Clone, Default)]
pub(super) struct Progress {
    pub(super) stamp: Stamp,
    /// Whether it has ever been the same as the store's.
    pub(super) has_caught_up: bool,
    pub(super) problem: Option<String>,
}

pub(super) struct Shared<R> {
    record: Arc<R>,
    pub(super) progress: Mutex<Progress>,
}

/// Why one look at the store did not bring the two together.
enum Failure {
    Store(RedisError),
    Copy(Problem),
}

/// What one look leaves for the next.
#[derive(Default)]
struct Memory {
    own: Arc<Document>,
    failed: Option<FailedCopy>,
}

struct FailedCopy {
    stamp: Option<Stamp>,
    retry_at: Instant,
}

impl<R: Record> Shared<R> {
    pub(super) fn new(record: Arc<R>) -> Self {
        Self { record, progress: Mutex::default() }
    }

    /// It never returns.
    pub(super) async fn keep_in_step(&self, store: &Store) {
        let key = store.key(R::NAME);
        let mut memory = Memory::default();
        loop {
            let config = AsyncConnectionConfig::new().set_response_timeout(Some(TRANSFER_PATIENCE));
            let away =
                store.session(config, |connection| self.keep_looking(connection, &key, &mut memory)).await;
            // The store may take reports and refuse this, as when it is full.
            if let Away::Refused(error) = away
                && error.code().is_some()
            {
                self.set_problem(Some(format!("the store refuses the group's {}: {error}", R::NAME)));
            }
            sleep(RETRY_AFTER).await;
        }
    }

    async fn keep_looking(
        &self,
        mut store: MultiplexedConnection,
        key: &str,
        memory: &mut Memory,
    ) -> Result<Infallible, Away> {
        loop {
            let (stamp, fields): (Option<Vec<u8>>, Vec<Vec<u8>>) =
                redis::pipe().hget(key, STAMP).hkeys(key).query_async(&mut store).await?;
            // A stamp that cannot be read is written over.
            let stamp = stamp.and_then(|stamp| str::from_utf8(&stamp).ok()?.parse().ok());

            let has_changed_here = memory.own.stamp.revision != self.record.revision();
            memory
                .failed
                .take_if(|failed| has_changed_here || failed.stamp != stamp || now() >= failed.retry_at);
            if memory.failed.is_none() {
                match self.bring_together(&mut store, key, stamp, &fields, &mut memory.own).await {
                    Ok(()) => self.set_problem(None),
                    Err(Failure::Store(error)) => return Err(error.into()),
                    Err(Failure::Copy(problem)) => {
                        memory.failed = Some(FailedCopy { stamp, retry_at: now() + RETRY_COPY_AFTER });
                        self.set_problem(Some(format!("cannot share the group's {}: {problem}", R::NAME)));
                    }
                }
            }
            sleep(LOOK_EVERY).await;
        }
    }

    async fn bring_together(
        &self,
        store: &mut MultiplexedConnection,
        key: &str,
        stored: Option<Stamp>,
        fields: &[Vec<u8>],
        own: &mut Arc<Document>,
    ) -> Result<(), Failure> {
        if own.stamp.revision != self.record.revision() {
            *own = Arc::new(self.blocking(|record| record.export()).await?);
            self.progress.lock().stamp = own.stamp;
        }

        if stored > Some(own.stamp) {
            // The store's bytes are kept, as this host may write the same record otherwise.
            *own = self.take(store, key, own).await?;
            self.progress.lock().stamp = own.stamp;
        } else if own.stamp.revision > 0 {
            self.give(store, key, own, stored, fields).await?;
        }
        self.progress.lock().has_caught_up = true;
        Ok(())
    }

    /// Writes what the store lacks. A member that is behind may write at the same time, which the next look mends.
    async fn give(
        &self,
        store: &mut MultiplexedConnection,
        key: &str,
        own: &Document,
        stored: Option<Stamp>,
        fields: &[Vec<u8>],
    ) -> Result<(), Failure> {
        let mut needed = vec![STAMP.as_bytes().to_vec(), DOCUMENT.as_bytes().to_vec()];
        for &digest in &own.components {
            let field = digest.to_string().into_bytes();
            if !fields.contains(&field) {
                let component = self.blocking(move |record| Ok(record.component(digest)?)).await?;
                () = store.hset(key, &field, component).await?;
            }
            needed.push(field);
        }
        if stored == Some(own.stamp) && fields.iter().any(|field| field == DOCUMENT.as_bytes()) {
            return Ok(());
        }

        let stamp = own.stamp.to_string();
        () = store.hset_multiple(key, &[(STAMP, stamp.as_bytes()), (DOCUMENT, &own.bytes)]).await?;
        for field in fields.iter().filter(|field| !needed.contains(field)) {
            () = store.hdel(key, field).await?;
        }
        Ok(())
    }

    async fn take(
        &self,
        store: &mut MultiplexedConnection,
        key: &str,
        own: &Document,
    ) -> Result<Arc<Document>, Failure> {
        let bytes = fetch(store, key, DOCUMENT, MAX_DOCUMENT_BYTES).await?;
        let document = Arc::new(self.blocking(|_| R::read(bytes)).await?);
        if document.stamp <= own.stamp {
            // The stamp was wrong, or has just been replaced. With none, the newest member writes its copy.
            () = store.hdel(key, STAMP).await?;
            return Err(Failure::Copy("the store's copy is older than its stamp says".into()));
        }

        let mut components = Vec::new();
        let mut room = MAX_FETCHED_BYTES;
        for digest in document.components.iter().filter(|digest| !own.components.contains(digest)) {
            let component = fetch(store, key, &digest.to_string(), MAX_COMPONENT_BYTES.min(room)).await?;
            if Digest::of(&component) != *digest {
                // A member that has the component puts it back.
                () = store.hdel(key, digest.to_string()).await?;
                return Err(Failure::Copy(
                    format!("the component {digest} has been altered in the store").into(),
                ));
            }
            room -= component.len();
            components.push(component);
        }

        let replacing = own.stamp.revision;
        let adopted = document.clone();
        self.blocking(move |record| record.adopt(&adopted.bytes, &components, replacing)).await?;
        tracing::info!(revision = document.stamp.revision, "took the group's {}", R::NAME);
        Ok(document)
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&R) -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, Failure> {
        let record = self.record.clone();
        let outcome = tokio::task::spawn_blocking(move || work(&record)).await;
        outcome.unwrap_or_else(|error| Err(error.into())).map_err(Failure::Copy)
    }

    fn set_problem(&self, problem: Option<String>) {
        let mut progress = self.progress.lock();
        if let Some(new) = problem.as_ref().filter(|_| progress.problem != problem) {
            tracing::warn!(problem = new, "this member is out of step with its group");
        }
        progress.problem = problem;
    }
}

/// Reads one field, unless it is too large.
async fn fetch(
    store: &mut (impl ConnectionLike + Send + Sync),
    key: &str,
    field: &str,
    max_bytes: usize,
) -> Result<Vec<u8>, Failure> {
    let length: usize = redis::cmd("HSTRLEN").arg(key).arg(field).query_async(store).await?;
    let value: Option<Vec<u8>> = if length <= max_bytes { store.hget(key, field).await? } else { None };
    let problem = || format!("`{field}` is missing from `{key}` in the store, or has over {max_bytes} bytes");
    value.filter(|value| value.len() <= max_bytes).ok_or_else(|| Failure::Copy(problem().into()))
}

impl From<RedisError> for Failure {
    fn from(error: RedisError) -> Self {
        Self::Store(error)
    }
}

impl Document {
    fn new(revision: u64, bytes: Vec<u8>, components: Vec<Digest>) -> Self {
        let hash = Sha256::digest(&bytes);
        let digest = u64::from_be_bytes(std::array::from_fn(|index| hash[index]));
        Self { stamp: Stamp { revision, digest }, bytes, components }
    }
}

impl Record for Engine {
    const NAME: &str = "policies";

    fn revision(&self) -> u64 {
        self.revision()
    }

    fn export(&self) -> Result<Document, Problem> {
        let state = self.shared_state();
        Ok(Document::new(state.revision(), state.encode()?, state.components()))
    }

    fn read(bytes: Vec<u8>) -> Result<Document, Problem> {
        let state = SharedState::decode(&bytes)?;
        Ok(Document::new(state.revision(), bytes, state.components()))
    }

    fn component(&self, digest: Digest) -> std::io::Result<Vec<u8>> {
        self.stored_component(digest)
    }

    fn adopt(&self, bytes: &[u8], components: &[Vec<u8>], replacing: u64) -> Result<(), Problem> {
        Ok(self.adopt(SharedState::decode(bytes)?, components, replacing)?)
    }
}

impl Record for Drains {
    const NAME: &str = "drains";

    fn revision(&self) -> u64 {
        self.revision()
    }

    fn export(&self) -> Result<Document, Problem> {
        Self::read(serde_json::to_vec(&self.stored())?)
    }

    fn read(bytes: Vec<u8>) -> Result<Document, Problem> {
        let drains: crate::drains::StoredDrains = serde_json::from_slice(&bytes)?;
        Ok(Document::new(drains.revision, bytes, Vec::new()))
    }

    fn component(&self, _: Digest) -> std::io::Result<Vec<u8>> {
        Err(std::io::ErrorKind::NotFound.into())
    }

    fn adopt(&self, bytes: &[u8], _: &[Vec<u8>], replacing: u64) -> Result<(), Problem> {
        Ok(self.adopt(serde_json::from_slice(bytes)?, replacing)?)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use redis::{Cmd, Pipeline, RedisFuture, Value};

    use super::*;

    /// Gives its replies in order, whatever it is asked.
    struct ScriptedStore {
        replies: VecDeque<Value>,
    }

    impl ScriptedStore {
        /// A store that says that a field has one length, and then sends a value of another.
        fn with_field(said_bytes: usize, sent_bytes: usize) -> Self {
            let replies = [Value::Int(said_bytes as i64), Value::BulkString(vec![0; sent_bytes])];
            Self { replies: replies.into() }
        }
    }

    impl ConnectionLike for ScriptedStore {
        fn req_packed_command<'a>(&'a mut self, _: &'a Cmd) -> RedisFuture<'a, Value> {
            let reply = self.replies.pop_front().unwrap();
            Box::pin(async move { Ok(reply) })
        }

        fn req_packed_commands<'a>(
            &'a mut self,
            _: &'a Pipeline,
            _: usize,
            _: usize,
        ) -> RedisFuture<'a, Vec<Value>> {
            unreachable!("a fetch sends no pipeline")
        }

        fn get_db(&self) -> i64 {
            0
        }
    }

    #[tokio::test]
    async fn a_field_past_its_bound_is_not_fetched() {
        const BOUND: usize = 100;
        let mut fitting = ScriptedStore::with_field(BOUND, BOUND);
        assert!(fetch(&mut fitting, "key", DOCUMENT, BOUND).await.is_ok());

        let mut large = ScriptedStore::with_field(BOUND + 1, BOUND + 1);
        assert!(matches!(fetch(&mut large, "key", DOCUMENT, BOUND).await, Err(Failure::Copy(_))));
        assert_eq!(large.replies.len(), 1, "the value is never asked for");

        // Another member may write between the two commands.
        let mut grown = ScriptedStore::with_field(BOUND, BOUND + 1);
        assert!(matches!(fetch(&mut grown, "key", DOCUMENT, BOUND).await, Err(Failure::Copy(_))));
    }
}
