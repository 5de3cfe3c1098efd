//! Sends what a connection writes in one turn of its task with one system call.
//!
//! The `h2` crate writes and flushes each frame of data by itself, and a write to a socket costs more than a copy.

use std::cell::Cell;
use std::future::poll_fn;
use std::io::{Error, ErrorKind, IoSlice, Result};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// This holds all that one stream may have queued, with the headers of its frames.
const MAX_BATCH_BYTES: usize = 80 << 10;

thread_local! {
    /// A connection has a buffer only while it has bytes to send, so those of one thread mostly share this one.
    static SPARE_BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// A stream whose flush sends nothing. It must be used within [`Batched::send_after_each_turn`], of itself or a clone.
pub(crate) struct Batched<T>(Arc<Mutex<Batch<T>>>);

struct Batch<T> {
    io: T,
    bytes: Vec<u8>,
    sent_bytes: usize,
    /// Why the send after the last turn failed. The next write or flush returns it.
    error: Option<Error>,
}

impl<T> Clone for Batched<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: AsyncWrite + Unpin> Batched<T> {
    pub(crate) fn new(io: T) -> Self {
        Self(Arc::new(Mutex::new(Batch { io, bytes: Vec::new(), sent_bytes: 0, error: None })))
    }

    /// Runs `work`, and sends what it has written each time that it waits or ends.
    pub(crate) async fn send_after_each_turn<R>(&self, work: impl Future<Output = R>) -> R {
        let mut work = pin!(work);
        poll_fn(|context| {
            let turn = work.as_mut().poll(context);
            let mut batch = self.0.lock();
            if batch.error.is_none()
                && let Poll::Ready(Err(error)) = batch.poll_send(context)
            {
                batch.error = Some(error);
                context.waker().wake_by_ref();
            }
            turn
        })
        .await
    }
}

impl<T: AsyncWrite + Unpin> Batch<T> {
    fn check(&mut self) -> Result<()> {
        self.error.take().map_or(Ok(()), Err)
    }

    fn add(&mut self, slice: &[u8]) -> usize {
        if self.bytes.capacity() == 0 {
            self.bytes = SPARE_BUFFER.take();
            self.bytes.reserve_exact(MAX_BATCH_BYTES);
        }
        let added_bytes = slice.len().min(MAX_BATCH_BYTES - self.bytes.len());
        self.bytes.extend_from_slice(&slice[..added_bytes]);
        added_bytes
    }

    fn poll_send(&mut self, context: &mut Context<'_>) -> Poll<Result<()>> {
        while self.sent_bytes < self.bytes.len() {
            match ready!(Pin::new(&mut self.io).poll_write(context, &self.bytes[self.sent_bytes..]))? {
                0 => return Poll::Ready(Err(ErrorKind::WriteZero.into())),
                written_bytes => self.sent_bytes += written_bytes,
            }
        }
        if self.bytes.capacity() > 0 {
            self.sent_bytes = 0;
            self.bytes.clear();
            SPARE_BUFFER.set(std::mem::take(&mut self.bytes));
        }
        // TLS has a buffer of its own.
        Pin::new(&mut self.io).poll_flush(context)
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Batched<T> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<Result<()>> {
        Pin::new(&mut self.0.lock().io).poll_read(context, buffer)
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Batched<T> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<Result<usize>> {
        let mut batch = self.0.lock();
        batch.check()?;
        if batch.bytes.len() == MAX_BATCH_BYTES {
            ready!(batch.poll_send(context))?;
        }
        Poll::Ready(Ok(slices.iter().map(|slice| batch.add(slice)).sum()))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Result<()>> {
        Poll::Ready(self.0.lock().check())
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        let mut batch = self.0.lock();
        batch.check()?;
        ready!(batch.poll_send(context))?;
        Pin::new(&mut batch.io).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    #[tokio::test]
    async fn what_a_turn_writes_is_sent_when_it_waits_and_not_before() {
        let (ours, mut theirs) = duplex(100);
        let mut ours = Batched::new(ours);
        let batch = ours.clone();
        let mut received = [0; 100];
        let work = async {
            for frame in ["one ", "two"] {
                ours.write_all(frame.as_bytes()).await.unwrap();
                ours.flush().await.unwrap();
            }
            assert!(theirs.read_u8().now_or_never().is_none());
            theirs.read(&mut received).await.unwrap()
        };
        let length = batch.send_after_each_turn(work).await;
        assert_eq!(&received[..length], b"one two");
    }

    #[tokio::test]
    async fn a_writer_waits_once_the_batch_is_full_and_a_slow_peer_gets_every_byte_in_order() {
        const SOCKET_BYTES: usize = 1000;
        let (ours, mut theirs) = duplex(SOCKET_BYTES);
        let mut ours = Batched::new(ours);
        let batch = ours.clone();
        let bytes = Vec::from_iter((0..3 * MAX_BATCH_BYTES).map(|place| (place % 251) as u8));

        let mut unwritten = &bytes[..];
        assert!(batch.send_after_each_turn(ours.write_all_buf(&mut unwritten)).now_or_never().is_none());
        assert_eq!(bytes.len() - unwritten.len(), MAX_BATCH_BYTES);

        let write_the_rest = batch.send_after_each_turn(async {
            ours.write_all(unwritten).await?;
            ours.shutdown().await
        });
        let mut received = Vec::new();
        tokio::try_join!(write_the_rest, theirs.read_to_end(&mut received)).unwrap();
        assert!(received == bytes);
        assert_eq!(batch.0.lock().bytes.capacity(), 0);
    }

    #[tokio::test]
    async fn a_send_that_fails_wakes_the_writer_and_fails_its_next_flush() {
        let (ours, _) = duplex(100);
        let mut ours = Batched::new(ours);
        let batch = ours.clone();
        ours.write_all(b"a frame").await.unwrap();

        let until_it_fails = poll_fn(|context| match Pin::new(&mut ours).poll_flush(context) {
            Poll::Ready(Err(error)) => Poll::Ready(error),
            Poll::Ready(Ok(())) | Poll::Pending => Poll::Pending,
        });
        assert_eq!(batch.send_after_each_turn(until_it_fails).await.kind(), ErrorKind::BrokenPipe);
    }
}
