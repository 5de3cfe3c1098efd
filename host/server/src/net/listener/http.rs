//! A tower service behind a listener.

use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use bytes::Bytes;
use evenkeel_runtime::{Spawner, TaskGroup};
use http::{Request, Response};
use hyper::body::Incoming;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use tokio_util::sync::CancellationToken;
use tower::{Service, ServiceExt};

use super::{Accepted, Listener, MAX_REQUEST_HEADER_BYTES, MAX_STREAMS};
use crate::net::activity::Activity;
use crate::net::tls::ClientCertificate;

/// How long calls in flight may take once the listener has stopped.
const GRACE: Duration = Duration::from_secs(2);
/// hyper would close a slow reader whose ping is late, so it only sends the pings, and [`until_dead`] judges.
const HYPER_PING_TIMEOUT: Duration = Duration::from_secs(86_400);
/// The largest request fits in this, and so needs one round trip. It is also a stream's window.
const CONNECTION_WINDOW_BYTES: u32 = 4 << 20;

impl Listener {
    /// Serves HTTP/1.1 and HTTP/2 until `stop`, and returns once every connection has ended.
    ///
    /// Each request has its client's address and certificate among its extensions.
    pub(crate) async fn serve<S, B>(self, service: S, stop: &CancellationToken)
    where
        S: Service<Request<Incoming>, Response = Response<B>, Error = Infallible, Future: Send>,
        S: Clone + Send + 'static,
        B: http_body::Body<Data = Bytes, Error: std::error::Error + Send + Sync> + Send + 'static,
    {
        let tasks = TaskGroup::default();
        let ping_interval = self.options.ping_interval;
        let mut http = auto::Builder::new(CallExecutor(tasks.spawner().clone()));
        http.http1().timer(TokioTimer::new());
        http.http2()
            .timer(TokioTimer::new())
            .max_concurrent_streams(MAX_STREAMS)
            .max_pending_accept_reset_streams(MAX_STREAMS as usize)
            .max_header_list_size(MAX_REQUEST_HEADER_BYTES)
            .initial_stream_window_size(CONNECTION_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .keep_alive_interval(ping_interval)
            .keep_alive_timeout(HYPER_PING_TIMEOUT);

        let serve = move |accepted: Accepted| {
            let Accepted { io, retirement, peer, certificate } = accepted;
            let certificate = ClientCertificate::new(certificate);
            let service = service.map_request(move |mut request: Request<Incoming>| {
                request.extensions_mut().insert(peer);
                request.extensions_mut().insert(certificate.clone());
                request
            });
            let activity = io.activity();
            let connection =
                http.serve_connection(TokioIo::new(io), TowerToHyperService::new(service)).into_owned();
            let run = async move {
                let mut connection = std::pin::pin!(connection);
                // A peer that goes away abruptly is not ours to report.
                tokio::select! {
                    _ = connection.as_mut() => return,
                    () = retirement.due() => connection.as_mut().graceful_shutdown(),
                }
                let _ = connection.await;
            };
            async move {
                tokio::select! {
                    () = run => {}
                    () = until_dead(&activity, ping_interval) => {}
                }
            }
        };
        self.accept_until(stop, &tasks, &[Default::default()], serve).await;
        tasks.join_within(GRACE).await;
    }
}

/// Returns once a peer has been silent for one interval before a ping, and one after it.
async fn until_dead(activity: &Activity, ping_interval: Duration) {
    activity.silent_around_ping(ping_interval).await;
    // HTTP/1.1 has no pings, so its client is silent for as long as it waits for an answer.
    if !activity.is_http_2() {
        pending::<()>().await;
    }
}

/// Lets hyper spawn each HTTP/2 call into the listener's task group.
#[derive(Clone)]
struct CallExecutor(Spawner);

impl<F: Future<Output: Send> + Send + 'static> hyper::rt::Executor<F> for CallExecutor {
    fn execute(&self, call: F) {
        self.0.spawn("call", async { drop(call.await) });
    }
}
