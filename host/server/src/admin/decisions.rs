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
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::{ApiError, Outcome, Shared, blocking, policies};

const MAX_EXPLAINED: usize = 1000;
const MAX_RECORDING_SECONDS: u64 = 3600;
const CHUNK_BYTES: usize = 64 << 10;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Explain {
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
    state: Shared,
    query: Result<Query<Explain>, QueryRejection>,
) -> Result<Json<Vec<Explanation>>, ApiError> {
    let Explain { worker, namespace, limit } = query?.0;
    let limit = Some(limit.unwrap_or(20)).filter(|limit| *limit <= MAX_EXPLAINED);
    let limit = limit.ok_or_else(|| {
        ApiError::bad_request(format!(
            "the limit is at most {MAX_EXPLAINED}; for more, use `evenkeel record`"
        ))
    })?;
    blocking(state, move |admin| Ok(Json(admin.engine.explain(worker.as_ref(), namespace.as_ref(), limit))))
        .await
}

pub(super) async fn record(
    state: Shared,
    name: Path<String>,
    request: Result<Json<RecordRequest>, JsonRejection>,
) -> Result<Response, ApiError> {
    let (hook, seconds, draining) = (policies::hook(name)?, request?.seconds, state.draining.clone());
    if !(1..=MAX_RECORDING_SECONDS).contains(&seconds) {
        return Err(ApiError::bad_request(format!(
            "a recording lasts from 1 to {MAX_RECORDING_SECONDS} seconds"
        )));
    }
    let recorder = blocking(state, move |admin| Ok(admin.engine.record(hook)?)).await?;
    let (chunks, mut outbox) = mpsc::channel(4);
    let write = move || {
        recorder.write(
            &mut BufWriter::with_capacity(CHUNK_BYTES, Chunks(chunks, draining)),
            Duration::from_secs(seconds),
        )
    };
    // The body owns the writer, which ends within a flush of the body being dropped.
    let writer = AbortOnDropHandle::new(tokio::task::spawn_blocking(write));
    let end = stream::once(writer).filter_map(|_| std::future::ready(None));
    let body = stream::poll_fn(move |context| outbox.poll_recv(context)).chain(end).map(Ok::<_, io::Error>);
    Ok((
        Extension(Outcome(format!("recorded the {hook} hook for up to {seconds} s"))),
        Body::from_stream(body),
    )
        .into_response())
}

struct Chunks(mpsc::Sender<Bytes>, CancellationToken);

impl Write for Chunks {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(CHUNK_BYTES)];
        self.0.blocking_send(Bytes::copy_from_slice(chunk)).map(|()| chunk.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.0.is_closed() || self.1.is_cancelled() {
            Err(io::ErrorKind::BrokenPipe.into())
        } else {
            Ok(())
        }
    }
}
