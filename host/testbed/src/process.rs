//! The `evenkeel` binary as a child process.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};

use serde_json::Value;
use tempfile::TempDir;

/// A command in the repository's root that sees none of the caller's Evenkeel settings.
pub fn evenkeel(binary: &Path) -> Command {
    let mut command = Command::new(binary);
    for name in ["EVENKEEL_TOKEN", "EVENKEEL_ADMIN", "EVENKEEL_DATA_DIR", "TEMPORAL_API_KEY"] {
        command.env_remove(name);
    }
    command
        .current_dir(crate::repository())
        .env("XDG_CACHE_HOME", std::env::temp_dir().join("evenkeel-tests"));
    command
}

/// A child that is killed with SIGKILL when dropped.
pub struct Process(pub Child);

impl Process {
    /// Sends SIGTERM.
    pub fn terminate(&self) {
        succeed(Command::new("sh").args(["-c", &format!("kill {}", self.0.id())]));
    }

    /// Sends SIGHUP.
    pub fn hang_up(&self) {
        succeed(Command::new("sh").args(["-c", &format!("kill -HUP {}", self.0.id())]));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// `evenkeel serve` on free ports.
pub struct Server {
    /// The running binary.
    pub process: Process,
    /// Where workers connect.
    pub listen: String,
    /// Where the admin API is.
    pub admin: String,
    /// The data directory.
    pub data: TempDir,
    binary: PathBuf,
}

impl Server {
    /// Starts a server on a new data directory, and returns once its ports are open.
    pub fn start(binary: &Path, flags: &[&str]) -> Self {
        Self::start_with(evenkeel(binary), tempfile::tempdir().unwrap(), flags)
    }

    /// Starts a server from a command that the caller has prepared.
    pub fn start_with(mut command: Command, data: TempDir, flags: &[&str]) -> Self {
        command.args(["serve", "--json", "--admin=127.0.0.1:0", "--data-dir"]).arg(data.path()).args(flags);
        if !flags.contains(&"--listen") {
            command.arg("--listen=127.0.0.1:0");
        }

        // Compiling the built-ins is most of a start in a debug build, so servers pass the code on.
        let own_code = data.path().join("compiled");
        let shared_code = crate::repository().join("target/tmp/compiled");
        let is_new = !own_code.exists();
        if is_new {
            copy_code(&shared_code, &own_code);
        }

        let mut process = Process(command.stdout(Stdio::piped()).spawn().unwrap());
        let stdout = process.0.stdout.as_mut().unwrap();
        let line = BufReader::new(stdout).lines().next().unwrap().unwrap();
        let places: Value = serde_json::from_str(&line).unwrap();
        if is_new {
            copy_code(&own_code, &shared_code);
        }
        let address = |key: &str| places[key].as_str().unwrap_or_else(|| panic!("{line}")).to_owned();
        Self {
            process,
            listen: address("listen"),
            admin: address("admin"),
            data,
            binary: command.get_program().into(),
        }
    }

    /// Sends SIGKILL, and starts a server on the same data directory.
    pub fn kill_and_restart(self, flags: &[&str]) -> Self {
        drop(self.process);
        Self::start_with(evenkeel(&self.binary), self.data, flags)
    }

    /// Sends SIGTERM, and starts a server on the same data directory and the same port for workers.
    pub fn restart(mut self) -> Self {
        self.process.terminate();
        assert!(self.process.0.wait().unwrap().success());
        Self::start_with(evenkeel(&self.binary), self.data, &["--listen", &self.listen])
    }

    /// The secret of its `admin` or its `read` token.
    pub fn token(&self, name: &str) -> String {
        std::fs::read_to_string(self.data.path().join(format!("{name}-token"))).unwrap().trim().into()
    }

    /// A command that talks to this server.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = evenkeel(&self.binary);
        command.args(args).env("EVENKEEL_ADMIN", &self.admin).env("EVENKEEL_DATA_DIR", self.data.path());
        command
    }

    /// Runs a command against this server with `--json`, and returns its result.
    pub fn json(&self, args: &[&str]) -> Value {
        serde_json::from_str(&succeed(self.command(args).arg("--json"))).unwrap()
    }

    /// The samples of `/metrics`, without the comments, whose text can look like one.
    pub fn metrics(&self) -> String {
        let mut response = http().get(format!("http://{}/metrics", self.admin)).call().unwrap();
        let text = response.body_mut().read_to_string().unwrap();
        text.split_inclusive('\n').filter(|line| !line.starts_with('#')).collect()
    }
}

/// Copies the files that `to` lacks. A host checks each one, and compiles anew what is missing or torn.
fn copy_code(from: &Path, to: &Path) {
    let mut builder = std::fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    let _ = builder.recursive(true).create(to);

    for file in std::fs::read_dir(from).into_iter().flatten().flatten() {
        let copy = to.join(file.file_name());
        if !copy.exists() {
            let _ = std::fs::copy(file.path(), copy);
        }
    }
}

/// A client for which no status is an error.
pub fn http() -> ureq::Agent {
    ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().into()
}

/// Runs a command that must succeed, and returns its standard output.
pub fn succeed(command: &mut Command) -> String {
    let Output { status, stdout, stderr } =
        command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let stdout = String::from_utf8(stdout).unwrap();
    assert!(status.success(), "{command:?}: {status}\n{stdout}\n{}", String::from_utf8_lossy(&stderr));
    stdout
}

/// Checks the exit code, and that standard error has this text.
pub fn assert_fails(command: &mut Command, code: i32, message: &str) {
    let Output { status, stderr, .. } = command.output().unwrap();
    let stderr = String::from_utf8(stderr).unwrap();
    assert!(status.code() == Some(code) && stderr.contains(message), "{command:?}: {status}\n{stderr}");
}
