//! A gRPC client and server at the level of HTTP/2, so that a test sees and sets every byte.

use std::future::{pending, poll_fn};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::{BufMut, Bytes};
use h2::client::{ResponseFuture, SendRequest};
use h2::server::SendResponse;
use h2::{RecvStream, SendStream};
use http::{HeaderMap, Request, Response};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

/// The start of the path of each method of Temporal's workflow service.
pub const WORKFLOW_SERVICE: &str = "/temporal.api.workflowservice.v1.WorkflowService/";
/// The response of `grpc.health.v1` that says SERVING.
pub const SERVING: &[u8] = &[0x08, 1];
/// The response of `grpc.health.v1` that says NOT_SERVING.
pub const NOT_SERVING: &[u8] = &[0x08, 2];
const MAX_STREAMS: usize = 20_000;
const CONNECTION_WINDOW_BYTES: u32 = 1 << 30;
/// This is above any window, so that a stream's capacity shows the window that its peer has given it.
const SEND_BUFFER_BYTES: usize = 1 << 30;
/// How long a test waits for something that should come at once.
const PATIENCE: Duration = Duration::from_secs(30);

/// A message with gRPC's prefix.
pub fn frame(compressed: bool, message: &[u8]) -> Bytes {
    let mut framed = vec![compressed.into()];
    framed.put_u32(message.len() as u32);
    framed.put_slice(message);
    framed.into()
}

fn header_map(pairs: &[(&str, &str)]) -> HeaderMap {
    pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
}

fn with_content_type(pairs: &[(&str, &str)]) -> HeaderMap {
    header_map(&[&[("content-type", "application/grpc")], pairs].concat())
}

async fn read_all(body: &mut RecvStream) -> Result<Bytes, h2::Error> {
    let mut all = Vec::new();
    while let Some(chunk) = body.data().await.transpose()? {
        body.flow_control().release_capacity(chunk.len())?;
        all.put(chunk);
    }
    Ok(all.into())
}

/// A server that hands each call to the test, but passes a gateway's probes by itself. Dropping it cuts its
/// connections.
pub struct Stub {
    /// Where it listens.
    pub address: String,
    /// The calls that have arrived.
    pub calls: mpsc::Receiver<Incoming>,
    go_away: watch::Sender<()>,
    hands_over_probes: Arc<AtomicBool>,
    server: JoinSet<()>,
}

/// A call as the server sees it.
pub struct Incoming {
    /// The headers, and the body as it arrives.
    pub request: Request<RecvStream>,
    /// Which of the stub's connections it came on.
    pub connection: usize,
    respond: SendResponse<Bytes>,
}

impl Stub {
    /// Starts a stub on a free port.
    pub async fn start() -> Self {
        Self::start_at("127.0.0.1:0", MAX_STREAMS as u32).await
    }

    /// Starts a stub at this address, which allows this many streams on each connection.
    pub async fn start_at(address: &str, max_streams: u32) -> Self {
        let listener = TcpListener::bind(address).await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let (arrived, calls) = mpsc::channel(MAX_STREAMS);
        let go_away = watch::Sender::new(());

        let signal = go_away.clone();
        let hands_over_probes = Arc::new(AtomicBool::new(false));
        let probe_switch = hands_over_probes.clone();
        let mut server = JoinSet::new();
        server.spawn(async move {
            let mut connections = JoinSet::new();
            for number in 0.. {
                let (socket, _) = listener.accept().await.unwrap();
                connections.spawn(serve(
                    socket,
                    number,
                    max_streams,
                    arrived.clone(),
                    signal.subscribe(),
                    probe_switch.clone(),
                ));
            }
        });
        Self { address, calls, go_away, hands_over_probes, server }
    }

    /// From now on, a gateway's probes arrive like any other call.
    pub fn hand_over_probes(&self) {
        self.hands_over_probes.store(true, Relaxed);
    }

    /// Waits for a call.
    pub async fn next(&mut self) -> Incoming {
        tokio::time::timeout(PATIENCE, self.calls.recv()).await.expect("no call came").unwrap()
    }

    /// Sends GOAWAY on every connection, as Temporal does when they are five minutes old.
    pub fn go_away(&self) {
        self.go_away.send_replace(());
    }

    /// Stops the stub, and returns once its port is free again.
    pub async fn stop(mut self) {
        self.server.shutdown().await;
    }
}

async fn serve(
    socket: TcpStream,
    number: usize,
    max_streams: u32,
    arrived: mpsc::Sender<Incoming>,
    mut go_away: watch::Receiver<()>,
    hands_over_probes: Arc<AtomicBool>,
) -> Option<()> {
    socket.set_nodelay(true).ok()?;
    let mut builder = h2::server::Builder::new();
    builder.max_send_buffer_size(SEND_BUFFER_BYTES);
    builder.max_concurrent_streams(max_streams).max_pending_accept_reset_streams(MAX_STREAMS);
    let mut connection =
        builder.initial_connection_window_size(CONNECTION_WINDOW_BYTES).handshake(socket).await.ok()?;
    loop {
        tokio::select! {
            Ok(()) = go_away.changed() => connection.graceful_shutdown(),
            call = connection.accept() => {
                let (request, respond) = call?.ok()?;
                let incoming = Incoming { request, connection: number, respond };
                if incoming.is_probe() && !hands_over_probes.load(Relaxed) {
                    incoming.answer(&[], frame(false, SERVING));
                } else {
                    arrived.try_send(incoming).ok()?;
                }
            }
        }
    }
}

impl Incoming {
    /// Whether this is a gateway's own health check.
    pub fn is_probe(&self) -> bool {
        self.request.headers().get("user-agent").is_some_and(|agent| agent == "evenkeel-probe")
    }

    /// Waits for the whole request.
    pub async fn body(&mut self) -> Bytes {
        read_all(self.request.body_mut()).await.unwrap()
    }

    /// Sends the response's headers.
    pub fn begin(&mut self, headers: &[(&str, &str)]) -> SendStream<Bytes> {
        self.send_headers(headers, false).unwrap()
    }

    /// Sends a whole response with status OK, unless the call has been cancelled.
    pub fn answer(mut self, headers: &[(&str, &str)], body: Bytes) {
        let _ = self.send_headers(headers, false).and_then(|mut stream| {
            stream.send_data(body, false)?;
            stream.send_trailers(header_map(&[("grpc-status", "0")]))
        });
    }

    /// Sends an error, as one frame of headers.
    pub fn fail(mut self, headers: &[(&str, &str)]) {
        self.send_headers(headers, true).unwrap();
    }

    /// Waits for the caller to cancel.
    pub async fn cancelled(mut self) {
        let reset = poll_fn(|context| self.respond.poll_reset(context));
        let reason = tokio::time::timeout(PATIENCE, reset).await.expect("the call was not cancelled");
        assert_eq!(reason.unwrap(), h2::Reason::CANCEL);
    }

    fn send_headers(
        &mut self,
        headers: &[(&str, &str)],
        ends_response: bool,
    ) -> Result<SendStream<Bytes>, h2::Error> {
        let mut response = Response::new(());
        *response.headers_mut() = with_content_type(headers);
        self.respond.send_response(response, ends_response)
    }
}

/// A client on one connection. Dropping it cuts the connection.
pub struct Peer {
    sender: SendRequest<Bytes>,
    freeze: CancellationToken,
    _driver: JoinSet<()>,
}

/// A call as the client sees it. Dropping it cancels it.
pub struct Call {
    /// The response's headers.
    pub response: ResponseFuture,
    /// The request's body.
    pub body: SendStream<Bytes>,
}

/// A whole response.
#[derive(Debug)]
pub struct Reply {
    /// The headers, which hold the status if the response has nothing else.
    pub headers: HeaderMap,
    /// The messages, each with gRPC's prefix.
    pub body: Bytes,
    /// The trailers, or `None` if the response was only headers.
    pub trailers: Option<HeaderMap>,
}

impl Peer {
    /// Connects without TLS.
    pub async fn connect(address: impl ToString) -> Self {
        Self::connect_with(address, |_| ()).await
    }

    /// Connects without TLS, and with other settings of HTTP/2.
    pub async fn connect_with(
        address: impl ToString,
        configure: impl FnOnce(&mut h2::client::Builder),
    ) -> Self {
        let socket = TcpStream::connect(address.to_string()).await.unwrap();
        socket.set_nodelay(true).unwrap();
        let mut builder = h2::client::Builder::new();
        builder
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_send_buffer_size(SEND_BUFFER_BYTES);
        configure(&mut builder);
        let (sender, mut connection) = builder.handshake(socket).await.unwrap();

        let freeze = CancellationToken::new();
        let frozen = freeze.clone();
        let mut driver = JoinSet::new();
        driver.spawn(async move {
            if frozen.run_until_cancelled(&mut connection).await.is_none() {
                pending::<()>().await;
            }
        });
        Self { sender, freeze, _driver: driver }
    }

    /// Stops reading and writing, and leaves the socket open, like a process that is suspended.
    pub fn freeze(&self) {
        self.freeze.cancel();
    }

    /// Whether the server has closed the connection or sent GOAWAY.
    pub fn is_going_away(&self) -> bool {
        let ready = self.sender.clone().poll_ready(&mut Context::from_waker(Waker::noop()));
        matches!(ready, Poll::Ready(Err(_)))
    }

    /// Sends a call's headers.
    pub fn open(&self, path: &str, headers: &[(&str, &str)]) -> Call {
        let usual = [("content-type", "application/grpc"), ("te", "trailers")];
        self.open_exactly(&format!("http://peer{path}"), &[&usual, headers].concat())
    }

    /// Sends a call to this URI, with these headers and no others.
    pub fn open_exactly(&self, uri: &str, headers: &[(&str, &str)]) -> Call {
        let mut request = Request::post(uri).body(()).unwrap();
        *request.headers_mut() = header_map(headers);
        let (response, body) = self.sender.clone().send_request(request, false).unwrap();
        Call { response, body }
    }

    /// Sends a whole request.
    pub fn call(&self, path: &str, headers: &[(&str, &str)], body: Bytes) -> Call {
        let mut call = self.open(path, headers);
        call.body.send_data(body, true).unwrap();
        call
    }
}

impl Call {
    /// Waits for the whole response.
    pub async fn reply(self) -> Reply {
        self.try_reply().await.unwrap()
    }

    /// Waits for the whole response, or for the stream or its connection to fail.
    pub async fn try_reply(self) -> Result<Reply, h2::Error> {
        let (head, mut stream) = self.response.await?.into_parts();
        Ok(Reply {
            headers: head.headers,
            body: read_all(&mut stream).await?,
            trailers: stream.trailers().await?,
        })
    }
}

impl Reply {
    /// The gRPC status code.
    pub fn status(&self) -> u8 {
        let with_status = self.trailers.as_ref().unwrap_or(&self.headers);
        with_status["grpc-status"].to_str().unwrap().parse().unwrap()
    }
}
