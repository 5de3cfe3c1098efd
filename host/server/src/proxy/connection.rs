//! One worker connection. Its calls run inside its task, so they end, and are cancelled upstream, with it.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use h2::{Ping, PingPong};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::budget::Budget;
use super::{CONNECTION_WINDOW_BYTES, MAX_HEADER_BYTES, SEND_BUFFER_BYTES, STREAM_WINDOW_BYTES, call};
use crate::Gateway;
use crate::net::listener::{Accepted, HANDSHAKE_TIMEOUT, MAX_STREAMS};

/// What the calls of one connection share.
pub(crate) struct Client {
    pub(crate) gateway: Arc<Gateway>,
    pub(crate) certificate: Vec<u8>,
    pub(crate) budget: Arc<Budget>,
    /// Cancelled when a drain runs out of time.
    pub(crate) end_calls: CancellationToken,
}

pub(crate) async fn serve(
    gateway: Arc<Gateway>,
    accepted: Accepted,
    pings: Duration,
    end_calls: CancellationToken,
) {
    let Accepted { io, certificate, retirement } = accepted;
    let handshake = h2::server::Builder::new()
        .max_concurrent_streams(MAX_STREAMS)
        // A worker that shuts down cancels all its polls at once.
        .max_pending_accept_reset_streams(MAX_STREAMS as usize)
        .max_concurrent_reset_streams(MAX_STREAMS as usize)
        .initial_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_send_buffer_size(SEND_BUFFER_BYTES)
        .max_header_list_size(MAX_HEADER_BYTES)
        .handshake::<_, Bytes>(io);
    let Ok(Ok(mut connection)) = timeout(HANDSHAKE_TIMEOUT, handshake).await else { return };

    let budget = gateway.budget.child(gateway.config.max_connection_bytes);
    let client = Client { gateway, certificate, budget, end_calls };
    let mut calls = FuturesUnordered::new();
    let mut dead = pin!(until_dead(connection.ping_pong(), pings));
    let mut retirement = pin!(retirement.due().fuse());

    poll_fn(|context| {
        if dead.poll_unpin(context).is_ready() {
            client.gateway.counters.dead_connections.increment();
            return Poll::Ready(());
        }
        if retirement.poll_unpin(context).is_ready() {
            connection.graceful_shutdown();
        }
        // Calls go first, so that what they queue is written in this same turn.
        while let Poll::Ready(Some(())) = calls.poll_next_unpin(context) {}
        let known = calls.len();
        while let Poll::Ready(next) = connection.poll_accept(context) {
            let Some(Ok((request, respond))) = next else { return Poll::Ready(()) };
            calls.push(call::relay(&client, request, respond));
        }
        if calls.len() > known {
            while let Poll::Ready(Some(())) = calls.poll_next_unpin(context) {}
        }
        Poll::Pending
    })
    .await;
}

/// Returns when a ping has gone unanswered for as long as the pause between two.
pub(crate) async fn until_dead(ping_pong: Option<PingPong>, interval: Duration) {
    let Some(mut ping_pong) = ping_pong else { return };
    loop {
        sleep(interval).await;
        if !matches!(timeout(interval, ping_pong.ping(Ping::opaque())).await, Ok(Ok(_))) {
            return;
        }
    }
}
