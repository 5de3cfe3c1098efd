//! A slow network between a client and a server.

use std::time::Duration;

use bytes::BytesMut;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

const MAX_CHUNKS_IN_FLIGHT: usize = 10_000;
const CHUNK_BYTES: usize = 16 << 10;

/// A TCP relay that delays everything that the server sends. Dropping it ends its connections.
pub struct DelayRelay {
    /// Where clients connect.
    pub address: String,
    _runtime: Runtime,
}

impl DelayRelay {
    /// Starts a relay in front of `server`.
    pub fn start(server: &str, delay: Duration) -> Self {
        let runtime = Runtime::new().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap().to_string();

        let server = server.to_owned();
        runtime.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let upstream = TcpStream::connect(&server).await.unwrap();
                tokio::spawn(relay(client, upstream, delay));
            }
        });
        Self { address, _runtime: runtime }
    }
}

/// Bytes from the server that wait for their time.
struct DelayedChunk {
    due: Instant,
    bytes: BytesMut,
}

async fn relay(mut client: TcpStream, mut server: TcpStream, delay: Duration) -> std::io::Result<()> {
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (mut from_client, mut to_client) = client.split();
    let (mut from_server, mut to_server) = server.split();

    let (delayed, mut waiting) = mpsc::channel(MAX_CHUNKS_IN_FLIGHT);
    let read = async move {
        let mut chunk = BytesMut::with_capacity(CHUNK_BYTES);
        while from_server.read_buf(&mut chunk).await.is_ok_and(|count| count > 0) {
            let _ = delayed.send(DelayedChunk { due: Instant::now() + delay, bytes: chunk.split() }).await;
            chunk.reserve(CHUNK_BYTES);
        }
    };
    let write = async {
        while let Some(chunk) = waiting.recv().await {
            sleep_until(chunk.due).await;
            to_client.write_all(&chunk.bytes).await?;
        }
        Ok(())
    };
    tokio::select! {
        copied = tokio::io::copy(&mut from_client, &mut to_server) => copied.map(drop),
        ((), written) = async { tokio::join!(read, write) } => written,
    }
}
