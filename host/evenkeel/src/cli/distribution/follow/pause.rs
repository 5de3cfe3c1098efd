//! Finds a pause in text that was written in a hurry, and so may not be what TOML expects.

/// Returns whether any line of a file that cannot be used asks for a pause.
pub(super) fn is_in_broken_file(bytes: &[u8]) -> bool {
    // PowerShell appends UTF-16 to any file, so only the printable ASCII is looked at.
    let is_kept = |byte: &&u8| byte.is_ascii_graphic() || b"\r\n".contains(byte);
    let text: String = bytes.iter().filter(is_kept).map(|&byte| char::from(byte)).collect();
    text.split(['\r', '\n']).any(ends_in_pause)
}

/// Returns whether the last statement of a file is `paused = true`, whatever table that puts it in.
pub(super) fn is_last_statement(text: &str) -> bool {
    let last = text.lines().rev().map(without_comment).find(|line| !line.trim().is_empty());
    last.is_some_and(|line| String::from_iter(line.split_whitespace()) == "paused=true")
}

/// Returns whether `paused = true` seems to have been appended to a comment that had no final newline.
pub(super) fn is_joined_to_last_comment(text: &str) -> bool {
    let comment = text.trim_end().lines().last().and_then(|line| line.rsplit_once('#'));
    let start = comment.and_then(|(_, comment)| comment.strip_suffix("paused = true"));
    start.is_some_and(|start| start.ends_with(|last: char| !last.is_whitespace()))
}

/// Only a line's end counts, as what is appended to a file with no final newline joins its last line.
fn ends_in_pause(line: &str) -> bool {
    let statement = without_comment(line).to_lowercase().replace(['"', '\'', ',', ';'], "");
    let Some((key, value)) = statement.rsplit_once(['=', ':']) else { return false };
    (key.ends_with("paused") || key.ends_with("pause")) && ["true", "yes", "on", "1"].contains(&value)
}

fn without_comment(line: &str) -> &str {
    line.split_once('#').map_or(line, |(statement, _)| statement)
}
