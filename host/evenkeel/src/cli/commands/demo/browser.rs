//! Opens the dashboard for a person at a terminal.

use std::io::IsTerminal;
use std::process::{Command, Stdio};

use tokio::task::spawn_blocking;

const OPENER: &str = if cfg!(target_os = "macos") {
    "open"
} else if cfg!(windows) {
    "explorer"
} else {
    "xdg-open"
};

pub(super) async fn open(address: String) {
    if !std::io::stdout().is_terminal() {
        return;
    }

    let mut opener = Command::new(OPENER);
    opener.arg(address).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    // A machine without a browser is no failure, as the address has been printed.
    let _ = spawn_blocking(move || opener.status()).await;
}
