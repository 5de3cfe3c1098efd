//! What a connection's bytes say about its peer: whether it lives, and how it opened.
//!
//! A ping alone cannot tell that a peer is dead, as it queues behind all that a slow peer has yet to read.

use std::io::{IoSlice, Result};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, sleep};

/// This holds a client's preface and its first settings, several times over.
const OPENING_BYTES: usize = 256;
const HTTP_2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const FRAME_HEADER_BYTES: usize = 9;
const SETTING_BYTES: usize = 6;
const SETTINGS_MAX_HEADER_LIST_SIZE: u16 = 6;

/// What a [`Watched`] stream has seen of its peer.
pub(crate) struct Activity {
    /// When the peer last sent bytes, or made room for ours.
    last_progress: Mutex<Instant>,
    /// The first bytes that the peer sent.
    opening: Mutex<Vec<u8>>,
}

impl Activity {
    /// Returns once the peer has made no progress for `patience`, counted from now at the earliest.
    pub(crate) async fn silent_for(&self, patience: Duration) {
        let mut left = patience;
        while !left.is_zero() {
            sleep(left).await;
            left = patience.saturating_sub(self.last_progress.lock().elapsed());
        }
    }

    /// Returns once the peer has been silent for two intervals, between which somebody else pings it.
    ///
    /// The second is waited for in full, so that a peer is not blamed for a time in which this process stood still.
    pub(crate) async fn silent_around_ping(&self, interval: Duration) {
        loop {
            let last_progress = *self.last_progress.lock();
            sleep(interval.saturating_sub(last_progress.elapsed())).await;
            if *self.last_progress.lock() != last_progress {
                continue;
            }
            sleep(interval).await;
            if *self.last_progress.lock() == last_progress {
                return;
            }
        }
    }

    /// Whether the peer has opened as a client of HTTP/2.
    pub(crate) fn is_http_2(&self) -> bool {
        self.opening.lock().starts_with(HTTP_2_PREFACE)
    }

    /// Returns the limit on headers that a client's first settings name. The `h2` crate neither obeys nor shows it.
    pub(crate) fn max_header_bytes(&self) -> Option<usize> {
        let opening = self.opening.lock();
        let (header, payload) = opening.strip_prefix(HTTP_2_PREFACE)?.split_at_checked(FRAME_HEADER_BYTES)?;
        let length = u32::from_be_bytes([0, header[0], header[1], header[2]]) as usize;

        let mut settings = payload.get(..length)?.chunks_exact(SETTING_BYTES);
        let limit = settings.rfind(|setting| setting[..2] == SETTINGS_MAX_HEADER_LIST_SIZE.to_be_bytes())?;
        Some(u32::from_be_bytes(*limit.last_chunk()?) as usize)
    }

    fn note_progress(&self) {
        *self.last_progress.lock() = Instant::now();
    }
}

/// A stream that keeps an [`Activity`] up to date.
pub(crate) struct Watched<T> {
    io: T,
    activity: Arc<Activity>,
    opening_bytes_left: usize,
    /// Whether the last write had to wait. One that did not proves nothing, as the kernel takes bytes for a dead
    /// peer too.
    is_blocked: bool,
}

impl<T> Watched<T> {
    pub(crate) fn new(io: T) -> Self {
        let activity = Activity { last_progress: Mutex::new(Instant::now()), opening: Mutex::default() };
        Self { io, activity: Arc::new(activity), opening_bytes_left: OPENING_BYTES, is_blocked: false }
    }

    pub(crate) fn activity(&self) -> Arc<Activity> {
        self.activity.clone()
    }

    fn note_read(&mut self, bytes: &[u8]) {
        self.activity.note_progress();
        let kept = bytes.len().min(self.opening_bytes_left);
        if kept > 0 {
            self.activity.opening.lock().extend_from_slice(&bytes[..kept]);
            self.opening_bytes_left -= kept;
        }
    }

    fn note_write(&mut self, outcome: Poll<Result<usize>>) -> Poll<Result<usize>> {
        if self.is_blocked && outcome.is_ready() {
            self.activity.note_progress();
        }
        self.is_blocked = outcome.is_pending();
        outcome
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Watched<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<Result<()>> {
        let filled_before = buffer.filled().len();
        ready!(Pin::new(&mut self.io).poll_read(context, buffer))?;
        self.note_read(&buffer.filled()[filled_before..]);
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Watched<T> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<Result<usize>> {
        let outcome = Pin::new(&mut self.io).poll_write(context, bytes);
        self.note_write(outcome)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<Result<usize>> {
        let outcome = Pin::new(&mut self.io).poll_write_vectored(context, slices);
        self.note_write(outcome)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        Pin::new(&mut self.io).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    const PATIENCE: Duration = Duration::from_secs(10);

    #[tokio::test(start_paused = true)]
    async fn a_peer_lives_while_it_reads_at_40_kb_a_second() {
        let (ours, mut theirs) = duplex(64 << 10);
        let mut ours = Watched::new(ours);
        let activity = ours.activity();
        let start = Instant::now();

        let task = vec![0; 1_900_000];
        let read_for_30_seconds = async {
            let mut buffer = vec![0; 40_000];
            for _ in 0..30 {
                sleep(Duration::from_secs(1)).await;
                theirs.read_exact(&mut buffer).await.unwrap();
            }
        };
        tokio::select! {
            _ = async { tokio::join!(ours.write_all(&task), read_for_30_seconds) } => panic!("all was read"),
            () = activity.silent_for(PATIENCE) => assert_eq!(start.elapsed().as_secs(), 40),
        }
    }

    #[tokio::test(start_paused = true)]
    async fn writes_that_never_wait_are_no_sign_of_life() {
        let (ours, _theirs) = duplex(64 << 10);
        let mut ours = Watched::new(ours);
        let activity = ours.activity();
        let start = Instant::now();

        let write_for_a_minute = async {
            for _ in 0..60 {
                sleep(Duration::from_secs(1)).await;
                ours.write_all(b"a small task").await.unwrap();
            }
        };
        tokio::select! {
            () = write_for_a_minute => panic!("the peer was never found silent"),
            () = activity.silent_around_ping(PATIENCE) => assert_eq!(start.elapsed().as_secs(), 20),
        }
    }
}
