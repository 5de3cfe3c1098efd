//! Looking at single decisions: recent ones, and a recording of those to come.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::rejection::{JsonRejection, QueryRejection};
use axum::extract::{Path, Query};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use evenkeel_engine::Explanation;
use evenkeel_policy::Pattern;
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::deadline::Deadline;
use super::{Admin, AdminState, ApiError, Outcome, policies, run_blocking};
use crate::remedy;

const DEFAULT_EXPLAINED: usize = 20;
const MAX_EXPLAINED: usize = 1000;
const MAX_RECORDING_SECONDS: u64 = 3600;
const CHUNK_BYTES: usize = 64 << 10;
const MAX_QUEUED_CHUNKS: usize = 4;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ExplainQuery {
    worker: Option<Pattern>,
    namespace: Option<Pattern>,
    limit: Option<usize>,
}

/// The body of `POST /v1/policies/{hook}/record`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RecordRequest {
    /// How long to record.
    pub seconds: u64,
}

pub(super) async fn explain(
    state: AdminState,
    query: Result<Query<ExplainQuery>, QueryRejection>,
) -> Result<Json<Vec<Explanation>>, ApiError> {
    let Query(ExplainQuery { worker, namespace, limit }) = query?;
    let limit = limit.unwrap_or(DEFAULT_EXPLAINED);
    if limit > MAX_EXPLAINED {
        let message = format!("the limit is at most {MAX_EXPLAINED}; for more, {}", remedy::MAKE_RECORDING);
        return Err(ApiError::bad_request(message));
    }

    let explain = move |admin: &Admin| Ok(admin.engine.explain(worker.as_ref(), namespace.as_ref(), limit));
    run_blocking(state, explain).await.map(Json)
}

pub(super) async fn record(
    state: AdminState,
    name: Path<String>,
    request: Result<Json<RecordRequest>, JsonRejection>,
) -> Result<Response, ApiError> {
    let hook = policies::parse_hook(name)?;
    let seconds = request?.seconds;
    if !(1..=MAX_RECORDING_SECONDS).contains(&seconds) {
        return Err(ApiError::bad_request(format!(
            "a recording lasts from 1 to {MAX_RECORDING_SECONDS} seconds"
        )));
    }

    let (sender, mut chunks) = mpsc::channel(MAX_QUEUED_CHUNKS);
    let length = Duration::from_secs(seconds);
    let draining = state.draining.clone();
    let writer =
        ChunkWriter { sender, draining, deadline: Deadline::after(length), runtime: Handle::current() };
    let recorder = run_blocking(state, move |admin| Ok(admin.engine.record(hook)?)).await?;
    let writing = tokio::task::spawn_blocking(move || {
        let mut buffered = BufWriter::with_capacity(CHUNK_BYTES, writer);
        let written = recorder.write(&mut buffered, length);
        // To drop the buffer would flush it, and so wait once more for a client that has stalled.
        drop(buffered.into_parts());
        written
    });

    // The body owns the writing task, which ends within a flush of the body being dropped.
    let end_of_writing =
        stream::once(AbortOnDropHandle::new(writing)).filter_map(|_| std::future::ready(None));
    let chunks = stream::poll_fn(move |context| chunks.poll_recv(context)).chain(end_of_writing);
    let body = Body::from_stream(chunks.map(Ok::<_, io::Error>));

    let outcome = Outcome(format!("recorded the {hook} hook for up to {seconds} s"));
    Ok((Extension(outcome), body).into_response())
}

/// Passes what a blocking thread writes to the response's body.
struct ChunkWriter {
    sender: mpsc::Sender<Bytes>,
    draining: CancellationToken,
    deadline: Deadline,
    runtime: Handle,
}

impl Write for ChunkWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(CHUNK_BYTES)];
        let send = self.sender.send(Bytes::copy_from_slice(chunk));
        self.runtime.block_on(self.deadline.step(send))?.map_err(io::Error::other)?;
        Ok(chunk.len())
    }

    /// Fails once the caller has left or the host is draining, which ends the recording.
    fn flush(&mut self) -> io::Result<()> {
        if self.sender.is_closed() || self.draining.is_cancelled() {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_write_fails_once_the_client_has_stopped_reading() {
        let (sender, _unread) = mpsc::channel(1);
        let mut writer = ChunkWriter {
            sender,
            draining: CancellationToken::new(),
            deadline: Deadline::after(Duration::from_secs(MAX_RECORDING_SECONDS)),
            runtime: Handle::current(),
        };
        let writing = tokio::task::spawn_blocking(move || writer.write_all(&vec![0; 2 * CHUNK_BYTES]));

        // Paused time does not move by itself while a blocking task runs.
        while !writing.is_finished() {
            tokio::time::advance(Duration::from_secs(1)).await;
        }
        assert_eq!(writing.await.unwrap().unwrap_err().kind(), io::ErrorKind::TimedOut);
    }
}
