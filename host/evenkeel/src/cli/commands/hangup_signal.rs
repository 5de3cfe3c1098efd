//! The signal that asks `serve` to read its files again.

use futures_util::stream::{self, Stream};

/// Yields at each SIGHUP. It listens from this call on, so that a signal during start-up is not fatal.
#[cfg(unix)]
pub(super) fn hangups() -> std::io::Result<impl Stream<Item = ()> + Unpin> {
    use tokio::signal::unix::{SignalKind, signal};

    let mut hangup = signal(SignalKind::hangup())?;
    Ok(stream::poll_fn(move |context| hangup.poll_recv(context)))
}

/// Windows has no such signal.
#[cfg(windows)]
pub(super) fn hangups() -> std::io::Result<impl Stream<Item = ()> + Unpin> {
    Ok(stream::pending())
}
