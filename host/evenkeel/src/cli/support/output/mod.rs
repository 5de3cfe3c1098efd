//! Prints results as text or JSON, and keeps users' text as text.

mod hints;
mod page;
mod suggestion;
mod table;

use std::io::{self, Write};

use serde::Serialize;

pub(crate) use suggestion::nearest;
use suggestion::with_suggestion;
pub(crate) use table::{grid, table};

/// A parser's message quotes a line of its input however long that is, so an error's lines are cut here.
const MAX_ERROR_LINE_CHARS: usize = 1000;

/// How a command prints.
#[derive(Clone, Copy)]
pub(crate) struct Output {
    pub(crate) json: bool,
}

impl Output {
    /// Prints a command's result on standard output.
    pub(crate) fn result<T: Serialize>(
        self,
        value: &T,
        as_text: impl FnOnce(&T) -> String,
    ) -> anyhow::Result<()> {
        let text = if self.json { serde_json::to_string(value)? } else { as_text(value) };
        writeln!(io::stdout(), "{}", text.trim_end()).map_err(|error| StdoutFailed(error).into())
    }

    /// Prints a result that is followed by a verdict, which stands even if the reader has gone.
    pub(crate) fn findings<T: Serialize>(
        self,
        value: &T,
        as_text: impl FnOnce(&T) -> String,
    ) -> anyhow::Result<()> {
        self.result(value, as_text).or_else(ignore_closed_pipe)
    }

    /// Prints commentary, which makes way for JSON on standard output. The work goes on if the reader has gone.
    pub(crate) fn progress(self, line: &str) -> anyhow::Result<()> {
        let written =
            if self.json { writeln!(io::stderr(), "{line}") } else { writeln!(io::stdout(), "{line}") };
        written.or_else(|error| ignore_closed_pipe(StdoutFailed(error).into()))
    }

    /// Prints a warning on standard error.
    pub(crate) fn warn(self, warning: &str) {
        let _ = writeln!(io::stderr(), "warning: {}", printable(warning));
    }

    /// Prints an error and its causes on standard error, and with `--json` on standard output too.
    pub(crate) fn error(self, error: &anyhow::Error) {
        let message = full_message(error);
        let lines: Vec<_> = message.lines().map(|line| printable(&shortened(line))).collect();

        // There is nowhere left to report a failure to report.
        let _ = writeln!(io::stderr(), "error: {}", lines.join("\n"));
        if self.json {
            let _ = writeln!(io::stdout(), "{}", serde_json::json!({ "error": message }));
        }
    }
}

fn full_message(error: &anyhow::Error) -> String {
    with_suggestion(hints::with_hints(format!("{error:#}")))
}

/// Words an error and its causes as a command would, for a log or a status.
pub(crate) fn error_text(error: &anyhow::Error) -> String {
    Vec::from_iter(full_message(error).lines().map(shortened)).join("\n")
}

#[derive(Debug, thiserror::Error)]
#[error("cannot write the output: {0}")]
struct StdoutFailed(io::Error);

/// Whether the reader of the output has gone, as `head` does once it has its lines.
pub(crate) fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let failed = error.downcast_ref::<StdoutFailed>();
    failed.is_some_and(|StdoutFailed(cause)| cause.kind() == io::ErrorKind::BrokenPipe)
}

fn ignore_closed_pipe(error: anyhow::Error) -> anyhow::Result<()> {
    if is_closed_pipe(&error) { Ok(()) } else { Err(error) }
}

fn shortened(line: &str) -> String {
    match line.char_indices().nth(MAX_ERROR_LINE_CHARS) {
        Some((end, _)) => format!("{} ...", &line[..end]),
        None => line.into(),
    }
}

/// Escapes what could start a new line or drive the terminal.
pub(crate) fn printable(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}
