//! nginx and HAProxy, each with a thread for each core, no log, and its upstream connections kept open.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;

use evenkeel_benches::cpu_time;
use evenkeel_testbed::{Process, free_address, tool};
use tempfile::TempDir;

pub(crate) struct Rival {
    process: Process,
    pub(crate) address: String,
    _directory: TempDir,
}

impl Rival {
    pub(crate) async fn nginx(upstream: &str) -> Self {
        let address = free_address();
        let threads = cores();
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path .;"))
            .concat();
        let config = format!(
            "daemon off; worker_processes {threads}; pid nginx.pid; error_log stderr error; events {{}}
             http {{
               access_log off; keepalive_requests 100000000; client_max_body_size 0; {temporary}
               upstream stub {{ server {upstream}; keepalive 64; keepalive_requests 100000000; }}
               server {{ listen {address} http2; location / {{ grpc_pass grpc://stub; grpc_buffer_size 64k; }} }}
             }}"
        );
        let mut command = tool("EVENKEEL_NGINX");
        command.args(["-e", "stderr", "-p", ".", "-c", "config"]);
        Self::start(command, address, &config).await
    }

    pub(crate) async fn haproxy(upstream: &str) -> Self {
        let address = free_address();
        let threads = cores();
        let config = format!(
            "global\n nbthread {threads}\n tune.bufsize 65536\n tune.h2.initial-window-size 1048576
             defaults\n mode http\n timeout connect 2s\n timeout client 90s\n timeout server 90s\n http-reuse always
             listen proxy\n bind {address} proto h2\n server stub {upstream} proto h2\n"
        );
        let mut command = tool("EVENKEEL_HAPROXY");
        command.args(["-db", "-f", "config"]);
        Self::start(command, address, &config).await
    }

    async fn start(mut command: Command, address: SocketAddr, config: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join("config"), config).unwrap();
        let mut process = Process(command.current_dir(&directory).spawn().unwrap());
        while tokio::net::TcpStream::connect(address).await.is_err() {
            assert!(process.0.try_wait().unwrap().is_none(), "{command:?} did not start");
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Self { process, address: address.to_string(), _directory: directory }
    }

    pub(crate) fn process_id(&self) -> u32 {
        self.process.0.id()
    }
}

impl Drop for Rival {
    fn drop(&mut self) {
        // SIGKILL would leave nginx's workers behind.
        self.process.terminate();
        let _ = self.process.0.wait();
    }
}

/// The CPU time of a process and its children.
pub(crate) fn cpu_of_family(process: u32) -> Duration {
    let is_child = |id: &u32| {
        let status = fs::read_to_string(format!("/proc/{id}/status")).unwrap_or_default();
        status.contains(&format!("PPid:\t{process}\n"))
    };
    let all =
        fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    all.filter(is_child).chain([process]).map(cpu_time).sum()
}

fn cores() -> usize {
    std::thread::available_parallelism().unwrap().get()
}
