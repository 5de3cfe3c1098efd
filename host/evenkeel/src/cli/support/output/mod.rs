//! Results as text or JSON, and users' text kept as text.

use std::io::{self, Write};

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

    /// A result that is followed by a verdict, which stands even if the reader has gone.
    pub(crate) fn findings<T: Serialize>(
        self,
        value: &T,
        as_text: impl FnOnce(&T) -> String,
    ) -> anyhow::Result<()> {
        self.result(value, as_text).or_else(unless_closed_pipe)
    }

    /// Commentary, which makes way for JSON on standard output. The work goes on if the reader has gone.
    pub(crate) fn progress(self, line: &str) -> anyhow::Result<()> {
        let written =
            if self.json { writeln!(io::stderr(), "{line}") } else { writeln!(io::stdout(), "{line}") };
        written.or_else(|error| unless_closed_pipe(StdoutFailed(error).into()))
    }

    pub(crate) fn error(self, error: &anyhow::Error) {
        let message = with_suggestion(format!("{error:#}"));
        // There is nowhere left to report a failure to report.
        let _ = writeln!(
            io::stderr(),
            "error: {}",
            message.lines().map(|line| printable(&shortened(line))).collect::<Vec<_>>().join("\n")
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

fn unless_closed_pipe(error: anyhow::Error) -> anyhow::Result<()> {
    if is_closed_pipe(&error) { Ok(()) } else { Err(error) }
}

/// A parser's message quotes a line, however long.
fn shortened(line: &str) -> String {
    const MAX_CHARS: usize = 1000;
    line.char_indices().nth(MAX_CHARS).map_or_else(|| line.into(), |(end, _)| format!("{} ...", &line[..end]))
}

/// Points out a character that cannot be seen, or adds the nearest valid name to serde's "unknown field `x`, expected one of `a`, `b`".
pub(crate) fn with_suggestion(message: String) -> String {
    if message.contains("parse error") && message.contains(['\u{a0}', '\u{200b}', '\u{202f}']) {
        return format!(
            "{}\nthat line has a no-break or zero-width space; type it again",
            message.trim_end()
        );
    }
    let nearest = || {
        let (_, rest) =
            message.split_once("unknown field `").or_else(|| message.split_once("unknown variant `"))?;
        let (unknown, known) = rest.lines().next()?.split_once("`, expected")?;
        nearest(unknown, known.split('`').skip(1).step_by(2))
    };
    nearest().map_or_else(
        || message.clone(),
        |nearest| format!("{}\ndid you mean `{nearest}`?", message.trim_end()),
    )
}

pub(crate) fn nearest<'a>(unknown: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let unknown = unknown.to_lowercase();
    let likeness = |name: &str| {
        strsim::jaro_winkler(&unknown, name).max(if name.contains(&unknown) { 0.9 } else { 0.0 })
    };
    known
        .map(|name| (likeness(name), name))
        .filter(|(likeness, _)| *likeness > 0.75)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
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
    grid([header.map(String::from)].into_iter().chain(rows).map(Vec::from))
}

/// A table whose header is its first row.
pub(crate) fn grid(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let rows: Vec<Vec<_>> =
        rows.into_iter().map(|row| row.iter().map(|cell| printable(cell)).collect()).collect();
    let width = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max().unwrap_or(0)
    };
    let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let line = |row: &Vec<String>| {
        let pad = |(cell, width): (&String, &usize)| {
            format!("{cell}{}", " ".repeat(width + 2 - cell.chars().count()))
        };
        row.iter().zip(&widths).map(pad).collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_invisible_space_is_pointed_out() {
        let error = toml::from_str::<toml::Table>("paused\u{a0}= false").unwrap_err();
        assert!(super::with_suggestion(error.to_string()).ends_with("type it again"));
    }

    #[test]
    fn a_table_keeps_names_as_text() {
        let table =
            super::table(["NAME", "N"], [["a\n\x1b[2J".into(), "1".into()], ["é".into(), "2".into()]]);
        assert_eq!(table, "NAME          N\na\\n\\u{1b}[2J  1\né             2\n");
    }
}
