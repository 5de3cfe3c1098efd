//! A real Valkey server that stores nothing on disk.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Stdio;

use crate::{Process, free_address, tool};

/// The server is killed when this is dropped.
pub struct Valkey {
    /// Where it takes plain connections.
    pub address: SocketAddr,
    _process: Process,
}

impl Valkey {
    /// Starts a server on a free port.
    pub fn start(flags: &[&str]) -> Self {
        Self::start_at(free_address(), flags)
    }

    /// Starts an empty server, and returns once it takes connections.
    pub fn start_at(address: SocketAddr, flags: &[&str]) -> Self {
        let mut command = tool("EVENKEEL_VALKEY");
        command
            .args(["--bind", "127.0.0.1", "--port", &address.port().to_string(), "--save", ""])
            .args(flags);
        let mut process = Process(command.stdout(Stdio::piped()).spawn().unwrap());

        let mut log = BufReader::new(process.0.stdout.as_mut().unwrap()).lines();
        assert!(log.any(|line| line.unwrap().contains("Ready to accept")), "Valkey did not start");
        Self { address, _process: process }
    }

    /// Sends one command, and returns the first line of its answer.
    pub fn command(&self, words: &[&str]) -> String {
        let mut socket = TcpStream::connect(self.address).unwrap();
        let parts: String = words.iter().map(|word| format!("${}\r\n{word}\r\n", word.len())).collect();
        write!(socket, "*{}\r\n{parts}", words.len()).unwrap();
        BufReader::new(socket).lines().next().unwrap().unwrap()
    }
}
