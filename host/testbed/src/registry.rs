//! A real OCI registry that wants a password, and `oras` to publish to it.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;

use crate::{Process, free_address, succeed, tool};

const PASSWORD: &str = "opensesame";
const HTPASSWD: &str = "publisher:$2y$05$abcdefghijklmnopqrstuuQbLfdQZSxZ9gjhA5V9o8Tyc6aQRO0Qi";

/// A registry whose contents outlast a [stop](Self::stop).
pub struct Registry {
    address: SocketAddr,
    directory: TempDir,
    process: Option<Process>,
}

impl Registry {
    /// Starts a registry, and logs in.
    pub fn start() -> Self {
        let mut registry =
            Self { address: free_address(), directory: tempfile::tempdir().unwrap(), process: None };
        let path = |name| registry.directory.path().join(name);
        let config = serde_json::json!({
            "version": "0.1",
            "http": { "addr": registry.address.to_string() },
            "storage": { "filesystem": { "rootdirectory": path("blobs") } },
            "auth": { "htpasswd": { "realm": "tests", "path": path("htpasswd") } },
        });
        fs::write(path("registry.yml"), config.to_string()).unwrap();
        fs::write(path("htpasswd"), HTPASSWD).unwrap();
        registry.resume();

        let address = registry.address.to_string();
        succeed(registry.oras("login").args(["--username=publisher", "--password", PASSWORD, &address]));
        registry
    }

    /// Kills the registry, as in an outage.
    pub fn stop(&mut self) {
        self.process = None;
    }

    /// Starts the registry's process, and returns once its port is open.
    pub fn resume(&mut self) {
        let mut command = tool("EVENKEEL_REGISTRY");
        command.arg("serve").arg(self.directory.path().join("registry.yml"));
        self.process = Some(Process(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()));
        let is_up = |_| {
            std::thread::sleep(Duration::from_millis(50));
            TcpStream::connect(self.address).is_ok()
        };
        assert!((0..600).any(is_up), "the registry did not start");
    }

    /// Returns the folder with the credentials, for `DOCKER_CONFIG`.
    pub fn docker_config(&self) -> &Path {
        self.directory.path()
    }

    /// Publishes a component in the CNCF Wasm layout, and returns its `oci://` reference.
    pub fn push(&self, tag: &str, component: &[u8]) -> String {
        let reference = format!("{}/policies/poller:{tag}", self.address);
        fs::write(self.directory.path().join("policy.wasm"), component).unwrap();
        fs::write(self.directory.path().join("wasm.json"), r#"{"architecture": "wasm", "os": "wasip2"}"#)
            .unwrap();
        succeed(self.oras("push").args([
            &reference,
            "--config=wasm.json:application/vnd.wasm.config.v0+json",
            "policy.wasm:application/wasm",
        ]));
        format!("oci://{reference}")
    }

    fn oras(&self, action: &str) -> Command {
        let mut command = tool("EVENKEEL_ORAS");
        command.current_dir(&self.directory).args([action, "--plain-http", "--registry-config=config.json"]);
        command
    }
}
