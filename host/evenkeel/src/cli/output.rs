//! Results as text or JSON, and users' text kept as text.

use std::io::{self, IsTerminal, Write};

use serde::Serialize;

use crate::args::Page;

#[derive(Clone, Copy)]
pub(crate) struct Output {
    pub(crate) json: bool,
}

impl Output {
    pub(crate) fn result<T: Serialize>(
        self,
        value: &T,
        as_text: impl FnOnce(&T) -> String,
    ) -> anyhow::Result<()> {
        let text = if self.json { serde_json::to_string(value)? } else { as_text(value) };
        writeln!(io::stdout(), "{}", text.trim_end()).map_err(|error| StdoutFailed(error).into())
    }

    /// Commentary, which makes way for JSON on standard output.
    pub(crate) fn progress(self, line: &str) -> anyhow::Result<()> {
        let written =
            if self.json { writeln!(io::stderr(), "{line}") } else { writeln!(io::stdout(), "{line}") };
        written.map_err(|error| StdoutFailed(error).into())
    }

    pub(crate) fn error(self, error: &anyhow::Error) {
        let message = format!("{error:#}");
        // There is nowhere left to report a failure to report.
        let _ = writeln!(
            io::stderr(),
            "error: {}",
            message.lines().map(printable).collect::<Vec<_>>().join("\n")
        );
        if self.json {
            let _ = writeln!(io::stdout(), "{}", serde_json::json!({ "error": message }));
        }
    }
}

impl Page {
    /// Cuts the entries to the limit, and says how to see the rest.
    pub(crate) fn cut<T>(self, entries: &mut Vec<T>, number: impl Fn(&T) -> i64) -> String {
        let has_more = entries.len() > self.limit;
        entries.truncate(self.limit);
        entries
            .last()
            .filter(|_| has_more)
            .map(|last| format!("There are more: add --after {}", number(last)))
            .unwrap_or_default()
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot write the output: {0}")]
struct StdoutFailed(io::Error);

/// As when the output goes to `head`.
pub(crate) fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<StdoutFailed>().is_some_and(|failed| failed.0.kind() == io::ErrorKind::BrokenPipe)
}

pub(crate) fn start_logging() {
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .with_target(false)
        .init();
}

/// Escapes what could start a new line or drive the terminal.
pub(crate) fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.into() }).collect()
}

/// Left-aligned columns under a header.
pub(crate) fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rows: Vec<_> = [header.map(String::from)]
        .into_iter()
        .chain(rows)
        .map(|row| row.map(|cell| printable(&cell)))
        .collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let pad = |(cell, width): (&String, usize)| {
            format!("{cell}{}", " ".repeat(width + 2 - cell.chars().count()))
        };
        row.iter().zip(widths).map(pad).collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_table_keeps_names_as_text() {
        let table =
            super::table(["NAME", "N"], [["a\n\x1b[2J".into(), "1".into()], ["é".into(), "2".into()]]);
        assert_eq!(table, "NAME          N\na\\n\\u{1b}[2J  1\né             2\n");
    }
}
