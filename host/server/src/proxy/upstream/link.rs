//! One HTTP/2 connection to upstream.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use evenkeel_runtime::Spawner;
use futures_util::FutureExt;
use h2::Ping;
use h2::client::SendRequest;
use tower::BoxError;

use crate::net::activity::Watched;
use crate::net::batch::Batched;
use crate::net::dial::Target;
use crate::net::keepalive::until_dead;
use crate::net::listener::MAX_STREAMS;
use crate::proxy::window::{StreamWindow, WIDE_WINDOW_BYTES};
use crate::proxy::{CONNECTION_WINDOW_BYTES, MAX_RESPONSE_HEADER_BYTES, SEND_BUFFER_BYTES};

/// How long upstream may stay silent after a ping.
const PING_PATIENCE: Duration = Duration::from_secs(15);

/// A connection that many clients' calls share. It closes once this and all its calls are dropped.
pub(super) struct Link {
    sender: SendRequest<Bytes>,
    /// The number of the core that runs it.
    pub(super) core: usize,
    pub(super) open_calls: AtomicUsize,
    pub(super) window: Arc<StreamWindow>,
}

impl Link {
    /// Connects, and runs the connection in one of `tasks`. That task calls `on_close` when the connection ends.
    pub(super) async fn open(
        target: &Target,
        address: SocketAddr,
        core: usize,
        tasks: &Spawner,
        on_close: impl FnOnce() + Send + 'static,
    ) -> Result<Self, BoxError> {
        let io = Watched::new(target.dial(address).await?);
        let activity = io.activity();
        let io = Batched::new(io);
        let (sender, mut connection) =
            io.send_after_each_turn(client_settings().handshake(io.clone())).await?;

        // Only an answer shows that the peer speaks HTTP/2 and has accepted our certificate.
        let mut ping_pong = connection.ping_pong().ok_or("the connection has no pings")?;
        tokio::select! {
            biased;
            ended = io.send_after_each_turn(&mut connection) => {
                ended?;
                return Err("it hung up".into());
            }
            answer = ping_pong.ping(Ping::opaque()) => {
                answer?;
            }
        }

        let window = Arc::new(StreamWindow::new());
        let link = Self { sender, core, open_calls: AtomicUsize::new(0), window: window.clone() };
        let ping_interval = target.ping_interval.clone();
        tasks.spawn("link", async move {
            let first_interval = ping_interval.get();
            let run = poll_fn(|context| {
                let ended = connection.poll_unpin(context);
                window.update(context, |bytes| connection.set_initial_window_size(bytes));
                ended
            });
            let ended = tokio::select! {
                ended = io.send_after_each_turn(run) => ended,
                () = until_dead(Some(ping_pong), &activity, || ping_interval.get(), PING_PATIENCE) => Ok(()),
            };
            if let Err(error) = ended {
                ping_interval.handle_error(first_interval, &error);
            }
            // From here on the link gives out no sender, which is how its owner finds it closed.
            drop((connection, io));
            on_close();
        });
        Ok(link)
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
        .initial_window_size(WIDE_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .max_send_buffer_size(SEND_BUFFER_BYTES)
        .max_header_list_size(MAX_RESPONSE_HEADER_BYTES)
        // Clients share this connection, so no number of cancelled calls may bring it down.
        .max_concurrent_reset_streams(MAX_STREAMS as usize)
        .max_local_error_reset_streams(None)
        .enable_push(false);
    settings
}
