//! One HTTP/2 connection to upstream.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use evenkeel_runtime::Spawner;
use h2::Ping;
use h2::client::SendRequest;
use tower::BoxError;

use crate::net::dial::{PING_INTERVAL, Target};
use crate::net::listener::MAX_STREAMS;
use crate::proxy::{
    CONNECTION_WINDOW_BYTES, MAX_HEADER_BYTES, SEND_BUFFER_BYTES, STREAM_WINDOW_BYTES, until_dead,
};

/// A connection that many clients' calls share. It closes once this and all its calls are dropped.
pub(super) struct Link {
    sender: SendRequest<Bytes>,
    pub(super) open_calls: AtomicUsize,
}

impl Link {
    /// Connects, and runs the connection in one of `tasks`. That task calls `on_close` when the connection ends.
    pub(super) async fn open(
        target: &Target,
        address: SocketAddr,
        tasks: &Spawner,
        on_close: impl FnOnce() + Send + 'static,
    ) -> Result<Self, BoxError> {
        let io = target.dial(address).await?;
        let (sender, mut connection) = client_settings().handshake(io).await?;

        // Only an answer shows that the peer speaks HTTP/2 and has accepted our certificate.
        let mut ping_pong = connection.ping_pong().ok_or("the connection has no pings")?;
        tokio::select! {
            biased;
            ended = &mut connection => {
                ended?;
                return Err("it hung up".into());
            }
            answer = ping_pong.ping(Ping::opaque()) => {
                answer?;
            }
        }

        tasks.spawn("link", async move {
            tokio::select! {
                _ = connection => {}
                () = until_dead(Some(ping_pong), PING_INTERVAL) => {}
            }
            on_close();
        });
        Ok(Self { sender, open_calls: AtomicUsize::new(0) })
    }

    /// Returns a handle that can send a call, or `None` after a GOAWAY or an error.
    pub(super) fn sender(&self) -> Option<SendRequest<Bytes>> {
        let mut sender = self.sender.clone();
        match sender.poll_ready(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Ok(())) => Some(sender),
            Poll::Ready(Err(_)) | Poll::Pending => None,
        }
    }

    /// Whether the link is near upstream's cap on streams, past which short calls would queue behind long ones.
    pub(super) fn is_crowded(&self) -> bool {
        self.open_calls.load(Relaxed) >= self.sender.current_max_send_streams() / 2
    }
}

fn client_settings() -> h2::client::Builder {
    let mut settings = h2::client::Builder::new();
    settings
        .initial_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_send_buffer_size(SEND_BUFFER_BYTES)
        .max_header_list_size(MAX_HEADER_BYTES)
        // Clients share this connection, so no number of cancelled calls may bring it down.
        .max_concurrent_reset_streams(MAX_STREAMS as usize)
        .max_local_error_reset_streams(None)
        .enable_push(false);
    settings
}
