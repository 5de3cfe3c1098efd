//! Reading files as people save them, and writing them.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use anyhow::{Context, anyhow, ensure};

const MAX_TEXT_BYTES: usize = 1 << 20;

/// Reads up to one byte past `limit`, so that the caller can tell a file that is too large.
pub(crate) fn read_at_most(path: &Path, limit: usize) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    Ok(bytes)
}

/// UTF-8, or UTF-16 with a byte-order mark, as Notepad and PowerShell write it.
pub(crate) fn read(path: &Path) -> anyhow::Result<String> {
    let bytes = read_at_most(path, MAX_TEXT_BYTES)?;
    ensure!(
        bytes.len() <= MAX_TEXT_BYTES,
        "{} is over the limit of 1 MiB; check that it is the right file",
        path.display()
    );
    let text =
        decode(&bytes).ok_or_else(|| anyhow!("{} is not UTF-8 text; save it as UTF-8", path.display()))?;
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// As text if it is PEM, and otherwise as it is.
pub(crate) fn read_key(path: &Path) -> anyhow::Result<Vec<u8>> {
    read(path)
        .ok()
        .filter(|text| text.contains("-----BEGIN"))
        .map_or_else(|| read_at_most(path, MAX_TEXT_BYTES), |pem| Ok(pem.into()))
}

/// Writes a file so that nobody, such as a host that follows it, sees half of it.
pub(crate) fn replace(path: &Path, content: &[u8]) -> anyhow::Result<()> {
    let partial = path.with_added_extension("partial");
    let written = if path.is_file() || !path.exists() {
        fs::write(&partial, content).and_then(|()| fs::rename(&partial, path))
    } else {
        fs::write(path, content)
    };
    written.with_context(|| format!("cannot write {}", path.display()))
}

fn decode(bytes: &[u8]) -> Option<String> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| match bytes.as_chunks() {
        (units, []) => char::decode_utf16(units.iter().copied().map(unit)).collect::<Result<_, _>>().ok(),
        _ => None,
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => {
            String::from_utf8(rest.into()).ok().filter(|text| !text.contains('\0'))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::decode;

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
