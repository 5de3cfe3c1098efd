//! One receiver's stream, across its connections: runs an outflow against the log and the transport.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use evenkeel_runtime::{Clock, now, sleep_until};
use futures_util::stream::{BoxStream, StreamExt};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tokio::sync::{Notify, mpsc};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::buffer::ReadBuffer;
use super::cursors::{Cursors, DecodedCursors};
use super::outflow::{Next, Outflow};
use super::{Config, Page, Read, ReceiverId, StreamStatus, TaskLog};
use crate::{Ack, Batch, BoxError, shards};

const SAVE_EVERY: Duration = Duration::from_secs(1);
/// How long a closing connection waits for its last save, and then for its last message to the receiver.
const CLOSING_TIMEOUT: Duration = Duration::from_secs(2);
/// After this many connections in a row that ended before the receiver took the saved lanes, as when they
/// are over its cap, those go back into the shared lane.
const MAX_REFUSALS: u32 = 3;

type Outbox = mpsc::Sender<Result<Batch, BoxError>>;
type Inbox = BoxStream<'static, Result<Ack, BoxError>>;
/// A part of a connection runs until the connection must end, and returns the cause.
type Ended = Result<Infallible, BoxError>;

pub(super) struct OutgoingStream {
    id: ReceiverId,
    config: Arc<Config>,
    log: Arc<dyn TaskLog>,
    buffer: Arc<Mutex<ReadBuffer>>,
    state: Mutex<ConnectionState>,
    /// A connection holds this lock for its whole life, so that the next one waits for it.
    connection_lock: tokio::sync::Mutex<()>,
    /// Wakes the sending loop after an ack or an append.
    changed: Notify,
}

#[derive(Default)]
struct ConnectionState {
    /// The token that ends the newest connection.
    stop: CancellationToken,
    outflow: Option<Outflow>,
    saved: Option<Cursors>,
    last_error: Option<String>,
    /// How many connections in a row have ended before the receiver took their lanes.
    refusals: u32,
    had_damaged_cursors: bool,
}

impl OutgoingStream {
    pub(super) fn new(
        id: ReceiverId,
        config: Arc<Config>,
        log: Arc<dyn TaskLog>,
        buffer: Arc<Mutex<ReadBuffer>>,
    ) -> Self {
        Self {
            id,
            config,
            log,
            buffer,
            state: Mutex::default(),
            connection_lock: Default::default(),
            changed: Notify::new(),
        }
    }

    /// Ends the present connection, and keeps the token that will end the next.
    pub(super) fn replace_connection(&self, stop: CancellationToken) {
        let previous = std::mem::replace(&mut self.state.lock().stop, stop);
        previous.cancel();
    }

    /// Serves one connection until it ends, saves its cursors, and tells the receiver why it ended.
    pub(super) async fn serve(self: Arc<Self>, acks: Inbox, batches: Outbox, stop: CancellationToken) {
        let Some(connection_guard) = stop.run_until_cancelled(self.connection_lock.lock()).await else {
            return;
        };
        let cause = match stop.run_until_cancelled(self.run_connection(acks, &batches)).await {
            Some(Err(cause)) => cause,
            None => "the sender stopped, or this receiver connected again".into(),
        };
        tracing::info!(stream = %self.id, cause = cause.to_string(), "stopped sending");

        // If this fails, some tasks are sent again.
        let _ = timeout(CLOSING_TIMEOUT, self.save()).await;
        self.record_end(&cause);
        drop(connection_guard);

        stop.run_until_cancelled(timeout(CLOSING_TIMEOUT, batches.send(Err(cause)))).await;
    }

    fn record_end(&self, cause: &BoxError) {
        let mut state = self.state.lock();
        state.last_error = Some(cause.to_string());

        let Some(outflow) = state.outflow.take() else { return };
        let was_acked = outflow.has_lanes().is_some();
        if outflow.is_accepted() {
            state.refusals = 0;
        } else if was_acked {
            state.refusals += 1;
        }
    }

    async fn run_connection(&self, acks: Inbox, batches: &Outbox) -> Ended {
        let mut saved = self.saved_cursors().await?;
        let end = self.log.end_above(self.id.source_shard, 0).await?;
        if self.state.lock().refusals >= MAX_REFUSALS {
            saved.high = saved.all_high();
            saved.lanes.clear();
        }
        let outflow = Outflow::new(now(), Clock::start(), self.config.clone(), self.id, saved, end)?;
        self.state.lock().outflow = Some(outflow);

        tokio::select! {
            biased;
            ended = self.take_acks(acks) => ended,
            ended = self.follow_log(end) => ended,
            ended = self.keep_saving() => ended,
            ended = self.send(batches) => ended,
        }
    }

    async fn take_acks(&self, mut acks: Inbox) -> Ended {
        let liveness_timeout = self.config.liveness_timeout;
        loop {
            let ack = timeout(liveness_timeout, acks.next())
                .await
                .map_err(|_| format!("the receiver did not ack for {liveness_timeout:?}"))?;
            let ack = ack.ok_or("the receiver closed the stream")??;
            self.outflow().handle_ack(now(), &ack)?;
            self.changed.notify_one();
        }
    }

    async fn follow_log(&self, mut end: i64) -> Ended {
        loop {
            end = self.log.end_above(self.id.source_shard, end).await?;
            self.outflow().handle_end(end);
            self.changed.notify_one();
        }
    }

    async fn keep_saving(&self) -> Ended {
        let mut was_failing = false;
        loop {
            sleep(SAVE_EVERY).await;
            // On a full disk, sending goes on.
            let saved = self.save().await;
            if !was_failing && let Err(error) = &saved {
                tracing::warn!(stream = %self.id, "cannot save the cursors: {error}");
            }
            was_failing = saved.is_err();
        }
    }

    async fn send(&self, batches: &Outbox) -> Ended {
        loop {
            let next = self.outflow().poll(now());
            let batch = match next {
                Next::Send(batch) => Some(batch),
                Next::Read(request) => {
                    let page = self.read(&request.read).await?;
                    self.check_shards(&page)?;
                    self.outflow().handle_page(now(), request, &page)
                }
                Next::Wait(until) => tokio::select! {
                    () = self.changed.notified() => None,
                    () = sleep_until(Some(until)) => None,
                },
            };
            match batch {
                Some(batch) => batches.send(Ok(batch)).await.map_err(|_| "the receiver has gone")?,
                // A long scan in memory must not keep the acks waiting.
                None => tokio::task::consume_budget().await,
            }
        }
    }

    /// Reads from the shared buffer if it has the range, and else from the log.
    async fn read(&self, read: &Read) -> Result<Page, BoxError> {
        let buffered = self.buffer.lock().get(read);
        let read = match buffered {
            Ok(page) => return Ok(page),
            Err(read) => read,
        };
        let page = self.log.read(self.id.source_shard, &read).await?;
        self.buffer.lock().put(&read, &page)?;
        Ok(page)
    }

    /// Refuses a page with a task that no stream of this receiver would send, as the ack would pass it.
    fn check_shards(&self, page: &Page) -> Result<(), BoxError> {
        let found_in = self.id.source_shard;
        let log_shards = self.log.shards();
        let receiving_shards = self.config.shards_of(self.id.cluster).unwrap_or(1);
        let misplaced = page
            .tasks
            .iter()
            .find(|task| !shards::has_stream_for(task, found_in, log_shards, receiving_shards));
        let Some(task) = misplaced else { return Ok(()) };

        let problem = format!(
            "the task log has task {} in shard {found_in}, and it belongs in shard {}; \
             move it, and place tasks with `sender::shard_of`",
            task.id,
            shards::shard_of(task, log_shards)
        );
        Err(problem.into())
    }

    async fn save(&self) -> Result<(), BoxError> {
        if let Some(cursors) = self.unsaved_cursors() {
            self.log.save_cursors(self.id, cursors.encode()).await?;
            self.state.lock().saved = Some(cursors);
        }
        Ok(())
    }

    /// Returns the connection's cursors, if they differ from the saved ones.
    fn unsaved_cursors(&self) -> Option<Cursors> {
        let state = self.state.lock();
        let cursors = state.outflow.as_ref()?.cursors();
        (state.saved.as_ref() != Some(&cursors)).then_some(cursors)
    }

    /// Returns the saved cursors. The first call reads them from the log.
    pub(super) async fn saved_cursors(&self) -> Result<Cursors, BoxError> {
        if let Some(known) = self.state.lock().saved.clone() {
            return Ok(known);
        }
        let record = self.log.cursors(self.id).await?;
        let DecodedCursors { cursors, damage } = match &record {
            Some(record) => Cursors::decode(record)?,
            None => DecodedCursors::default(),
        };

        let mut state = self.state.lock();
        if let Some(damage) = damage {
            // The next save replaces the record, so the log keeps it.
            tracing::error!(stream = %self.id, ?record, "{damage}");
            state.had_damaged_cursors = true;
            state.last_error = Some(damage);
        }
        Ok(state.saved.get_or_insert(cursors).clone())
    }

    pub(super) fn had_damaged_cursors(&self) -> bool {
        self.state.lock().had_damaged_cursors
    }

    pub(super) fn status(&self) -> StreamStatus {
        let ConnectionState { outflow, saved, last_error, .. } = &*self.state.lock();
        let has_lanes = outflow.as_ref().and_then(Outflow::has_lanes);
        StreamStatus {
            id: self.id,
            connected: has_lanes.is_some(),
            isolation: has_lanes == Some(true),
            saved: saved.as_ref().map(Cursors::overall),
            ready_through: saved.as_ref().map(|saved| saved.all_high() - 1),
            last_error: last_error.clone(),
            lanes: outflow.as_ref().map(|outflow| outflow.lane_status(now())).unwrap_or_default(),
        }
    }

    fn outflow(&self) -> MappedMutexGuard<'_, Outflow> {
        MutexGuard::map(self.state.lock(), |state| {
            state.outflow.as_mut().expect("a connection has one until it ends")
        })
    }
}
