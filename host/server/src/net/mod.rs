//! Listeners, dialling, TLS, pings and deadlines.

pub(crate) mod activity;
pub(crate) mod batch;
pub(crate) mod cores;
pub(crate) mod credential;
pub(crate) mod dial;
pub(crate) mod grpc_timeout;
pub(crate) mod keepalive;
pub(crate) mod listener;
pub(crate) mod tls;

/// Sets up a connected socket, in either direction.
fn tune(socket: &tokio::net::TcpStream) -> std::io::Result<()> {
    #[cfg(target_os = "linux")]
    {
        // Left alone, the kernel queues megabytes, behind which a ping waits and a slow peer's progress is hidden.
        const MAX_UNSENT_BYTES: u32 = 64 << 10;
        // Some sandboxes lack the option, and a connection works without it.
        let _ = socket2::SockRef::from(socket).set_tcp_notsent_lowat(MAX_UNSENT_BYTES);
    }
    socket.set_nodelay(true)
}
