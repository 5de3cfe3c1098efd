//! One client's connection. Its calls run inside its task, so they end, and are cancelled upstream, with it.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::budget::Budget;
use super::upstream::Misses;
use super::window::{StreamWindow, WIDE_WINDOW_BYTES};
use super::{CONNECTION_WINDOW_BYTES, Interceptor, Proxy, SEND_BUFFER_BYTES, call};
use crate::net::activity::Activity;
use crate::net::batch::Batched;
use crate::net::keepalive::until_dead;
use crate::net::listener::{Accepted, HANDSHAKE_TIMEOUT, MAX_REQUEST_HEADER_BYTES, MAX_STREAMS};
use crate::net::tls::ClientCertificate;

/// What the calls of one connection share.
pub(super) struct Client<I> {
    pub(super) proxy: Arc<Proxy<I>>,
    pub(super) address: SocketAddr,
    pub(super) certificate: ClientCertificate,
    pub(super) budget: Arc<Budget>,
    pub(super) misses: parking_lot::Mutex<Misses>,
    /// This is cancelled when a drain runs out of time.
    pub(super) end_calls: CancellationToken,
    pub(super) window: StreamWindow,
    activity: Arc<Activity>,
    max_header_bytes: OnceLock<usize>,
}

impl<I> Client<I> {
    /// Returns the most metadata that the client takes. Its settings come before its first call.
    pub(super) fn max_header_bytes(&self) -> usize {
        *self.max_header_bytes.get_or_init(|| self.activity.max_header_bytes().unwrap_or(usize::MAX))
    }
}

/// Serves a connection until it closes or fails a ping.
pub(super) async fn serve<I: Interceptor>(
    proxy: Arc<Proxy<I>>,
    accepted: Accepted,
    ping_interval: Duration,
    end_calls: CancellationToken,
) {
    let Accepted { io, certificate, retirement, peer } = accepted;
    let activity = io.activity();
    let io = Batched::new(io);
    let handshake = server_settings(proxy.config.max_connection_bytes).handshake::<_, Bytes>(io.clone());
    let handshake = timeout(HANDSHAKE_TIMEOUT, io.send_after_each_turn(handshake));
    let Ok(Ok(mut connection)) = handshake.await else { return };

    let budget = proxy.budget.child(proxy.config.max_connection_bytes);
    let client = Client {
        proxy,
        address: peer,
        certificate: ClientCertificate::new(certificate),
        budget,
        misses: Default::default(),
        end_calls,
        window: StreamWindow::new(),
        activity,
        max_header_bytes: OnceLock::new(),
    };
    let mut calls = FuturesUnordered::new();
    let mut dead =
        pin!(until_dead(connection.ping_pong(), &client.activity, || ping_interval, ping_interval));
    let mut retirement = pin!(retirement.due().fuse());

    let run = poll_fn(|context| {
        if dead.poll_unpin(context).is_ready() {
            client.proxy.dead_connections.increment();
            return Poll::Ready(());
        }
        if retirement.poll_unpin(context).is_ready() {
            connection.graceful_shutdown();
        }

        // Calls go first, so that what they queue is written in this same turn.
        advance(&mut calls, context);

        let calls_before = calls.len();
        while let Poll::Ready(next) = connection.poll_accept(context) {
            let Some(Ok((request, respond))) = next else { return Poll::Ready(()) };
            calls.push(call::serve(&client, request, respond));
        }
        if calls.len() > calls_before {
            advance(&mut calls, context);
        }
        client.window.update(context, |bytes| connection.set_initial_window_size(bytes));
        Poll::Pending
    });
    io.send_after_each_turn(run).await;
}

/// Runs each call as far as it can go, and removes those that have ended.
fn advance(calls: &mut FuturesUnordered<impl Future<Output = ()>>, context: &mut Context<'_>) {
    while let Poll::Ready(Some(())) = calls.poll_next_unpin(context) {}
}

fn server_settings(max_connection_bytes: usize) -> h2::server::Builder {
    // This bounds even a client that ignores the narrowing of its streams' windows.
    let connection_window_bytes = max_connection_bytes.min(CONNECTION_WINDOW_BYTES as usize) as u32;
    let mut settings = h2::server::Builder::new();
    settings
        .max_concurrent_streams(MAX_STREAMS)
        // A worker that shuts down cancels all its calls at once.
        .max_pending_accept_reset_streams(MAX_STREAMS as usize)
        .max_concurrent_reset_streams(MAX_STREAMS as usize)
        .initial_window_size(WIDE_WINDOW_BYTES)
        .initial_connection_window_size(connection_window_bytes)
        .max_send_buffer_size(SEND_BUFFER_BYTES)
        .max_header_list_size(MAX_REQUEST_HEADER_BYTES);
    settings
}
