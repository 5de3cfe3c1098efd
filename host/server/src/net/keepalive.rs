//! Pings, which find a dead peer on an idle connection.

use std::future::pending;
use std::time::Duration;

use h2::{Ping, PingPong, Reason};
use parking_lot::Mutex;

use super::activity::Activity;

/// Temporal's SDKs ping this often, so a cluster that serves them accepts it.
pub(crate) const UPSTREAM_PING_INTERVAL: Duration = Duration::from_secs(30);
/// Backing off stops here, at twice the 5 min that a gRPC server asks for by default.
const MAX_BACKED_OFF_INTERVAL: Duration = Duration::from_secs(600);

/// Pings a peer that has been silent for `interval`, and returns if it then stays silent for `patience`.
pub(crate) async fn until_dead(
    ping_pong: Option<PingPong>,
    activity: &Activity,
    interval: impl Fn() -> Duration,
    patience: Duration,
) {
    let Some(mut ping_pong) = ping_pong else { return };
    loop {
        activity.silent_for(interval()).await;
        let answer = tokio::select! {
            biased;
            answer = ping_pong.ping(Ping::opaque()) => answer,
            () = activity.silent_for(patience) => return,
        };
        if answer.is_err() {
            // The connection has ended, and its driver knows why.
            pending::<()>().await;
        }
    }
}

/// How long a connection to upstream may be silent before it is pinged. It grows when upstream objects.
pub(crate) struct PingInterval(Mutex<Duration>);

impl PingInterval {
    pub(crate) fn new(interval: Duration) -> Self {
        Self(Mutex::new(interval))
    }

    pub(crate) fn get(&self) -> Duration {
        *self.0.lock()
    }

    /// Backs off if `error`, which ended a connection that began with the interval `used`, is gRPC's
    /// `too_many_pings`. Connections that are ended together double the interval only once.
    pub(crate) fn handle_error(&self, used: Duration, error: &h2::Error) {
        let is_objection =
            error.is_go_away() && error.is_remote() && error.reason() == Some(Reason::ENHANCE_YOUR_CALM);
        let doubled = used.saturating_mul(2).min(MAX_BACKED_OFF_INTERVAL);

        let mut interval = self.0.lock();
        if is_objection && doubled > *interval {
            *interval = doubled;
            tracing::warn!(
                %error,
                interval = ?doubled,
                "upstream closed a connection for too many pings, so they are now further apart; \
                 set `gateway.ping_interval` above its `frontend.keepAliveMinTime`"
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use tokio::io::duplex;

    use super::*;

    /// Returns the error of a client whose server sends GOAWAY with this reason.
    async fn go_away(reason: Reason) -> h2::Error {
        let (ours, theirs) = duplex(1 << 16);
        let server = async {
            let mut connection = h2::server::Builder::new().handshake::<_, Bytes>(theirs).await.unwrap();
            connection.abrupt_shutdown(reason);
            assert!(connection.accept().await.is_none());
            connection
        };
        let client = async {
            let (_sender, connection) = h2::client::handshake(ours).await.unwrap();
            connection.await.unwrap_err()
        };
        let (error, _server) = tokio::join!(client, server);
        error
    }

    #[tokio::test]
    async fn each_round_of_objections_doubles_the_interval_up_to_its_cap() {
        let interval = PingInterval::new(UPSTREAM_PING_INTERVAL);
        interval.handle_error(interval.get(), &go_away(Reason::INTERNAL_ERROR).await);
        assert_eq!(interval.get(), UPSTREAM_PING_INTERVAL);

        let objection = go_away(Reason::ENHANCE_YOUR_CALM).await;
        for expected_seconds in [60, 120, 240, 480, 600, 600] {
            let used = interval.get();
            for _connection in 0..4 {
                interval.handle_error(used, &objection);
            }
            assert_eq!(interval.get().as_secs(), expected_seconds);
        }
    }
}
