use std::time::Duration;

use bytes::BytesMut;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

const MAX_CHUNKS_IN_FLIGHT: usize = 10_000;

/// A TCP relay that delays everything that the server sends. Dropping it ends its connections.
pub struct DelayRelay {
    /// Where clients connect.
    pub address: String,
    _runtime: Runtime,
}

impl DelayRelay {
    /// In front of `server`.
    pub fn start(server: &str, delay: Duration) -> Self {
        let (runtime, server) = (Runtime::new().unwrap(), server.to_owned());
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap().to_string();
        runtime.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, TcpStream::connect(&server).await.unwrap(), delay));
            }
        });
        Self { address, _runtime: runtime }
    }
}

async fn relay(mut client: TcpStream, mut server: TcpStream, delay: Duration) -> std::io::Result<()> {
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.split(), server.split());
    let (delayed, mut due) = mpsc::channel(MAX_CHUNKS_IN_FLIGHT);
    let read = async move {
        let mut chunk = BytesMut::with_capacity(16 << 10);
        while from_server.read_buf(&mut chunk).await.is_ok_and(|count| count > 0) {
            let _ = delayed.send((Instant::now() + delay, chunk.split())).await;
            chunk.reserve(16 << 10);
        }
    };
    let write = async {
        while let Some((at, chunk)) = due.recv().await {
            sleep_until(at).await;
            to_client.write_all(&chunk).await?;
        }
        Ok(())
    };
    tokio::select! {
        copied = tokio::io::copy(&mut from_client, &mut to_server) => copied.map(drop),
        ((), written) = async { tokio::join!(read, write) } => written,
    }
}
