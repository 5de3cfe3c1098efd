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
use super::cursors::Cursors;
use super::outflow::{Next, Outflow};
use super::{Config, Page, Read, ReceiverId, StreamStatus, TaskLog};
use crate::{Ack, Batch, BoxError};

const SAVE_EVERY: Duration = Duration::from_secs(1);
/// For the last save, and for the last word to the receiver.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(2);
/// After this many connections in a row that ended before the receiver took the saved lanes, as when they
/// are over its cap, those go back into the shared lane.
const MAX_REFUSALS: u32 = 3;

type Outbox = mpsc::Sender<Result<Batch, BoxError>>;
type Inbox = BoxStream<'static, Result<Ack, BoxError>>;
type Ended = Result<Infallible, BoxError>;

pub(super) struct Stream {
    id: ReceiverId,
    config: Arc<Config>,
    log: Arc<dyn TaskLog>,
    buffer: Arc<Mutex<ReadBuffer>>,
    state: Mutex<State>,
    /// Held for the whole of a connection.
    turn: tokio::sync::Mutex<()>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    stop: CancellationToken,
    outflow: Option<Outflow>,
    saved: Option<Cursors>,
    last_error: Option<String>,
    refusals: u32,
}

impl Stream {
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
            turn: Default::default(),
            changed: Notify::new(),
        }
    }

    pub(super) fn replace_connection(&self, stop: CancellationToken) {
        std::mem::replace(&mut self.state.lock().stop, stop).cancel();
    }

    pub(super) async fn serve(self: Arc<Self>, acks: Inbox, batches: Outbox, stop: CancellationToken) {
        let Some(turn) = stop.run_until_cancelled(self.turn.lock()).await else { return };
        let ended = stop.run_until_cancelled(self.converse(acks, &batches)).await;
        let cause =
            ended.map_or("the sender stopped, or this receiver connected again".into(), |Err(cause)| cause);
        tracing::info!(stream = %self.id, cause = cause.to_string(), "stopped sending");
        // If this fails, some tasks are sent again.
        let _ = timeout(FAREWELL_TIMEOUT, self.save()).await;
        {
            let mut state = self.state.lock();
            if let Some(outflow) = state.outflow.take().filter(|outflow| outflow.has_lanes().is_some()) {
                state.refusals = if outflow.is_accepted() { 0 } else { state.refusals + 1 };
            }
            state.last_error = Some(cause.to_string());
        }
        drop(turn);
        stop.run_until_cancelled(timeout(FAREWELL_TIMEOUT, batches.send(Err(cause)))).await;
    }

    async fn converse(&self, acks: Inbox, batches: &Outbox) -> Ended {
        let (mut saved, end) = (self.saved().await?, self.log.end_above(self.id.source_shard, 0).await?);
        if self.state.lock().refusals >= MAX_REFUSALS {
            saved = Cursors { high: saved.all_high(), lanes: Default::default(), ..saved };
        }
        self.state.lock().outflow =
            Some(Outflow::new(now(), Clock::start(), self.config.clone(), self.id, saved, end)?);
        tokio::select! {
            biased;
            ended = self.take_acks(acks) => ended,
            ended = self.follow_log(end) => ended,
            ended = self.keep_saving() => ended,
            ended = self.send(batches) => ended,
        }
    }

    async fn take_acks(&self, mut acks: Inbox) -> Ended {
        let patience = self.config.liveness_timeout;
        loop {
            let ack = timeout(patience, acks.next())
                .await
                .map_err(|_| format!("the receiver did not ack for {patience:?}"))?;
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
            if let (Err(error), false) = (&saved, was_failing) {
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

    async fn read(&self, read: &Read) -> Result<Page, BoxError> {
        let buffered = self.buffer.lock().get(read);
        let read = match buffered {
            Ok(page) => return Ok(page),
            Err(read) => read,
        };
        let page = self.log.read(self.id.source_shard, &read).await?;
        self.buffer.lock().put(&read, &page).map(|()| page)
    }

    async fn save(&self) -> Result<(), BoxError> {
        let news = {
            let state = self.state.lock();
            state
                .outflow
                .as_ref()
                .map(Outflow::cursors)
                .filter(|cursors| Some(cursors) != state.saved.as_ref())
        };
        if let Some(cursors) = news {
            self.log.save_cursors(self.id, cursors.encode()).await?;
            self.state.lock().saved = Some(cursors);
        }
        Ok(())
    }

    pub(super) async fn saved(&self) -> Result<Cursors, BoxError> {
        if let Some(known) = self.state.lock().saved.clone() {
            return Ok(known);
        }
        let stored = self.log.cursors(self.id).await?;
        let (cursors, damage) = stored.map(|bytes| Cursors::decode(&bytes)).transpose()?.unwrap_or_default();
        let mut state = self.state.lock();
        if let Some(damage) = damage {
            tracing::error!(stream = %self.id, "{damage}");
            state.last_error = Some(damage);
        }
        Ok(state.saved.get_or_insert(cursors).clone())
    }

    pub(super) fn status(&self) -> StreamStatus {
        let State { outflow, saved, last_error, .. } = &*self.state.lock();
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
