//! Accepts connections, and owns every task that serves them.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower::Service;

/// Further connections wait in the kernel's queue.
const MAX_CONNECTIONS: usize = 10_000;
/// Each open poll is a stream, and one connection may carry many workers.
const MAX_STREAMS: u32 = 20_000;
/// A poll on a dead connection would swallow a task, so dead connections are looked for.
const PING_INTERVAL: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(10);
/// How long calls in flight may take once the listener has stopped.
const GRACE: Duration = Duration::from_secs(2);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// Spawns tasks that can be ended and awaited together. Dropping a clone ends nothing.
#[derive(Clone, Default)]
pub(crate) struct Tasks {
    tracker: TaskTracker,
    abort: CancellationToken,
}

impl Tasks {
    pub(crate) fn spawn(&self, task: impl Future<Output: Send> + Send + 'static) {
        self.tracker.spawn(self.abort.clone().run_until_cancelled_owned(async { drop(task.await) }));
    }

    /// Waits for the tasks, and aborts those that outlast `grace`.
    pub(crate) async fn finish(&self, grace: Duration) {
        self.tracker.close();
        if timeout(grace, self.tracker.wait()).await.is_err() {
            self.abort.cancel();
            self.tracker.wait().await;
        }
    }
}

impl<F: Future<Output: Send> + Send + 'static> hyper::rt::Executor<F> for Tasks {
    fn execute(&self, task: F) {
        self.spawn(task);
    }
}

/// Serves HTTP/1.1 and HTTP/2 until `stop`, and returns once every connection has ended.
pub(crate) async fn serve<S, B>(listener: TcpListener, service: S, stop: &CancellationToken)
where
    S: Service<Request<Incoming>, Response = Response<B>, Error = Infallible, Future: Send>
        + Clone
        + Send
        + 'static,
    B: http_body::Body<Data = Bytes, Error: std::error::Error + Send + Sync> + Send + 'static,
{
    let (tasks, slots) = (Tasks::default(), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
    let _abort_if_dropped = tasks.abort.drop_guard_ref();
    let mut http = auto::Builder::new(tasks.clone());
    http.http1().timer(TokioTimer::new());
    http.http2()
        .timer(TokioTimer::new())
        .max_concurrent_streams(MAX_STREAMS)
        .max_pending_accept_reset_streams(MAX_STREAMS as usize)
        .keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT);

    let next = || async { (slots.clone().acquire_owned().await, accept(&listener).await) };
    while let Some((slot, socket)) = stop.run_until_cancelled(next()).await {
        let connection = http
            .serve_connection(TokioIo::new(socket), TowerToHyperService::new(service.clone()))
            .into_owned();
        let stop = stop.clone();
        tasks.spawn(async move {
            let (_slot, mut connection) = (slot, std::pin::pin!(connection));
            if stop.run_until_cancelled(connection.as_mut()).await.is_none() {
                connection.as_mut().graceful_shutdown();
                // A peer that goes away abruptly is not ours to report.
                let _ = connection.await;
            }
        });
    }
    drop(listener);
    tasks.finish(GRACE).await;
}

async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await.and_then(|(socket, _)| socket.set_nodelay(true).map(|()| socket)) {
            Ok(socket) => return socket,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(ACCEPT_RETRY).await;
            }
        }
    }
}
