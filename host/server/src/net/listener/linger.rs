//! Closes a connection without losing what was sent last.
//!
//! If a peer writes to a closed socket, even a ping, the kernel resets the connection and discards the
//! unsent tail, which may be a task. So a close waits for the peer to close too.

use std::io::{IoSlice, Result};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Sleep, sleep};

/// How long a close waits for the peer.
const PATIENCE: Duration = Duration::from_secs(10);

/// A stream whose shutdown reads on until the peer has closed too.
pub(crate) struct Linger<T> {
    io: T,
    /// The timer for giving up on the peer, which starts once this side has shut down.
    give_up: Option<Pin<Box<Sleep>>>,
}

impl<T> Linger<T> {
    pub(super) fn new(io: T) -> Self {
        Self { io, give_up: None }
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Linger<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<Result<()>> {
        Pin::new(&mut self.io).poll_read(context, buffer)
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin> AsyncWrite for Linger<T> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<Result<usize>> {
        Pin::new(&mut self.io).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<Result<usize>> {
        Pin::new(&mut self.io).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        Pin::new(&mut self.io).poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        let Self { io, give_up } = self.get_mut();
        if give_up.is_none() {
            ready!(Pin::new(&mut *io).poll_shutdown(context))?;
        }

        let give_up = give_up.get_or_insert_with(|| Box::pin(sleep(PATIENCE)));
        while give_up.as_mut().poll(context).is_pending() {
            let mut buffer = [0; 1024];
            let mut discarded = ReadBuf::new(&mut buffer);
            let read = ready!(Pin::new(&mut *io).poll_read(context, &mut discarded));
            let has_peer_closed = read.is_err() || discarded.filled().is_empty();
            if has_peer_closed {
                break;
            }
        }
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_close_waits_for_the_peer_but_not_for_ever() {
        for (peer_stays, expected) in [(3, 3), (60, 10)] {
            let (ours, mut theirs) = duplex(4);
            let start = Instant::now();
            let peer = async move {
                assert_eq!(theirs.read(&mut [0]).await.unwrap(), 0);
                theirs.write_all(b"a late ping").await.unwrap();
                sleep(Duration::from_secs(peer_stays)).await;
            };
            let close = async {
                Linger::new(ours).shutdown().await.unwrap();
                start.elapsed().as_secs()
            };
            let (seconds_to_close, ()) = tokio::join!(close, peer);
            assert_eq!(seconds_to_close, expected);
        }
    }
}
