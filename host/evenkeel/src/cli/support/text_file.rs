//! Reads files as people save them, and replaces files in one step.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use encoding_rs::UTF_8;

pub(crate) const MAX_TEXT_BYTES: usize = 1 << 20;

/// Reads up to one byte past `limit`, so that the caller can tell a file that is too large.
pub(crate) fn read_at_most(path: &Path, limit: usize) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    Ok(bytes)
}

/// Reads UTF-8, or UTF-16 with a byte-order mark, as Notepad and PowerShell write it. Lines end in `\n`.
pub(crate) fn read(path: &Path) -> anyhow::Result<String> {
    to_text(path, &read_at_most(path, MAX_TEXT_BYTES)?)
}

/// Does what [`read`] does, to bytes that have been read from `path` already.
pub(crate) fn to_text(path: &Path, bytes: &[u8]) -> anyhow::Result<String> {
    ensure!(
        bytes.len() <= MAX_TEXT_BYTES,
        "{} is over the limit of 1 MiB; check that it is the right file",
        path.display()
    );

    let text =
        decode(bytes).ok_or_else(|| anyhow!("{} is not UTF-8 text; save it as UTF-8", path.display()))?;
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Reads a key as text if it is PEM, and otherwise byte for byte.
pub(crate) fn read_key(path: &Path) -> anyhow::Result<Vec<u8>> {
    match read(path) {
        Ok(text) if text.contains("-----BEGIN") => Ok(text.into()),
        _ => read_at_most(path, MAX_TEXT_BYTES),
    }
}

/// Writes a file so that nobody, such as a host that follows it, sees half of it.
pub(crate) fn replace(path: &Path, content: &[u8]) -> anyhow::Result<()> {
    // A device or a pipe, such as `/dev/stdout`, must be written to and not replaced.
    let is_special = path.exists() && !path.is_file();
    let written = if is_special { fs::write(path, content) } else { write_and_persist(path, content) };
    written.with_context(|| format!("cannot write {}", path.display()))
}

fn write_and_persist(path: &Path, content: &[u8]) -> io::Result<()> {
    let directory = path.parent().unwrap_or(Path::new("."));
    // The file is created as any other is. By default only its owner could read it.
    let mut file = tempfile::Builder::new().make_in(directory, |partial| File::create_new(partial))?;
    file.write_all(content)?;
    file.persist(path)?;
    Ok(())
}

/// Refuses bytes that do not decode, and UTF-8 with a NUL, which is not text.
fn decode(bytes: &[u8]) -> Option<String> {
    let (text, encoding, is_malformed) = UTF_8.decode(bytes);
    let is_binary = encoding == UTF_8 && text.contains('\0');
    (!is_malformed && !is_binary).then(|| text.into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replaced_file_has_the_usual_permissions_and_nothing_is_left_beside_it() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("policy.wasm");
        fs::write(&path, "old").unwrap();
        let usual = fs::metadata(&path).unwrap().permissions();

        replace(&path, b"new").unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"new");
        assert_eq!(fs::metadata(&path).unwrap().permissions(), usual);
        assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
    }

    #[test]
    fn utf_16_that_ends_in_a_nul_is_read() {
        assert_eq!(decode(b"\xff\xfea\x00\x00\x00").as_deref(), Some("a\0"));
    }

    #[test]
    fn marks_are_dropped_and_other_encodings_refused() {
        for bytes in [&b"\xc3\xa9"[..], b"\xef\xbb\xbf\xc3\xa9", b"\xff\xfe\xe9\x00", b"\xfe\xff\x00\xe9"] {
            assert_eq!(decode(bytes).as_deref(), Some("é"));
        }
        for bytes in [&b"\xe9"[..], b"a\x00", b"\xff\xfe\xe9"] {
            assert_eq!(decode(bytes), None);
        }
    }
}
