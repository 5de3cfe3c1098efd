//! Every dev server calls itself `active`, and its peer `standby`. This proxy between two of them swaps the names.

use bytes::Bytes;
use h2::client::SendRequest;
use h2::server::SendResponse;
use h2::{RecvStream, SendStream};
use http::{Request, Response};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{Duration, sleep};

use crate::frame;
use crate::protobuf::edit;

type Paths = &'static [&'static [u32]];
type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Returns where a method's request and its response hold a cluster's name.
fn names_in(method: &str) -> (Paths, Paths) {
    match method.rsplit('/').next() {
        Some("DescribeCluster") => (&[], &[&[5]]),
        Some("GetNamespace") => (&[], &[&[5, 1], &[5, 2, 1]]),
        Some("GetNamespaceReplicationMessages") => (&[&[3]], &[&[1, 1, 3, 5, 1], &[1, 1, 3, 5, 2, 1]]),
        _ => (&[], &[]),
    }
}

fn swap(name: &[u8]) -> Vec<u8> {
    match name {
        b"active" => b"standby".to_vec(),
        b"standby" => b"active".to_vec(),
        other => other.to_vec(),
    }
}

/// Passes each connection on to `server`. What that sends comes at `bytes_per_second`, if there is such a limit.
pub(crate) async fn serve(listener: TcpListener, server: String, bytes_per_second: Option<u32>) {
    let mut connections = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        connections.spawn(serve_connection(client, server.clone(), bytes_per_second));
    }
}

async fn serve_connection(
    client: TcpStream,
    server: String,
    bytes_per_second: Option<u32>,
) -> Result<(), Failure> {
    let mut tasks = JoinSet::new();
    let mut upstream = TcpStream::connect(server).await?;
    if let Some(rate) = bytes_per_second {
        upstream = slowed(upstream, rate, &mut tasks).await?;
    }
    upstream.set_nodelay(true)?;
    client.set_nodelay(true)?;

    let mut settings = h2::client::Builder::new();
    settings.initial_window_size(4 << 20).initial_connection_window_size(64 << 20);
    let (sender, mut to_server) = settings.handshake(upstream).await?;
    let mut to_client = h2::server::handshake(client).await?;
    loop {
        tokio::select! {
            ended = &mut to_server => return Ok(ended?),
            call = to_client.accept() => {
                let (request, respond) = call.ok_or("the client has gone")??;
                tasks.spawn(serve_call(request, respond, sender.clone()));
            }
        }
    }
}

/// Returns a connection that stands for `server`, and whose bytes from there come at this rate.
async fn slowed(
    server: TcpStream,
    bytes_per_second: u32,
    tasks: &mut JoinSet<Result<(), Failure>>,
) -> Result<TcpStream, Failure> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let near = TcpSocket::new_v4()?.connect(listener.local_addr()?).await?;
    let (far, _) = listener.accept().await?;
    far.set_nodelay(true)?;
    server.set_nodelay(true)?;

    let (mut from_server, mut to_server) = server.into_split();
    let (mut from_near, mut to_near) = far.into_split();
    tasks.spawn(async move { Ok(tokio::io::copy(&mut from_near, &mut to_server).await.map(drop)?) });
    tasks.spawn(async move {
        let mut chunk = [0; 4096];
        while let count @ 1.. = from_server.read(&mut chunk).await? {
            sleep(Duration::from_secs(1) * count as u32 / bytes_per_second).await;
            to_near.write_all(&chunk[..count]).await?;
        }
        Ok(())
    });
    Ok(near)
}

async fn serve_call(
    request: Request<RecvStream>,
    mut respond: SendResponse<Bytes>,
    sender: SendRequest<Bytes>,
) -> Result<(), Failure> {
    let (in_request, in_response) = names_in(request.uri().path());
    let (head, body) = request.into_parts();
    let (response, sink) = sender.ready().await?.send_request(Request::from_parts(head, ()), false)?;

    let answer = async {
        let (head, body) = response.await?.into_parts();
        let is_whole = body.is_end_stream();
        let sink = respond.send_response(Response::from_parts(head, ()), is_whole)?;
        if is_whole { Ok(()) } else { pass(body, sink, in_response).await }
    };
    tokio::try_join!(pass(body, sink, in_request), answer).map(drop)
}

async fn pass(mut body: RecvStream, mut sink: SendStream<Bytes>, names: Paths) -> Result<(), Failure> {
    let mut whole = Vec::new();
    while let Some(chunk) = body.data().await.transpose()? {
        body.flow_control().release_capacity(chunk.len())?;
        if names.is_empty() {
            sink.send_data(chunk, false)?;
        } else {
            whole.extend(chunk);
        }
    }
    if let Some(message) = whole.get(5..) {
        let renamed = names.iter().fold(message.to_vec(), |message, path| edit(&message, path, &swap));
        sink.send_data(frame(false, &renamed), false)?;
    }

    match body.trailers().await? {
        Some(trailers) => Ok(sink.send_trailers(trailers)?),
        None => Ok(sink.send_data(Bytes::new(), true)?),
    }
}
