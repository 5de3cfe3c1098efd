//! Compiled code on disk. A failure here costs only a compile.

use std::fs::{self, DirBuilder, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::SystemTime;

use crate::Digest;

/// Beyond this many files, the least recently used are deleted.
const MAX_FILES: usize = 32;
const EXTENSION: &str = "code";
const PARTIAL_PREFIX: &str = "partial-";

pub(super) struct Cache {
    directory: PathBuf,
    /// A hash of wasmtime's version, its settings and the processor.
    compatibility: u64,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct CachedFile {
    last_used: SystemTime,
    path: PathBuf,
}

impl Cache {
    pub(super) fn new(directory: PathBuf, engine: &wasmtime::Engine) -> Self {
        let mut hasher = DefaultHasher::new();
        engine.precompile_compatibility_hash().hash(&mut hasher);
        Self { directory, compatibility: hasher.finish() }
    }

    pub(super) fn get(&self, digest: Digest) -> Option<Vec<u8>> {
        if !self.is_private() {
            return None;
        }
        let path = self.path(digest);
        let mut code = fs::read(&path).ok()?;
        let code_length = code.len().checked_sub(size_of::<u32>())?;
        let checksum = code.split_off(code_length);

        // Eviction goes by the time of the last change, so a file that is used counts as changed.
        let _ = File::options().append(true).open(path).and_then(|file| file.set_modified(SystemTime::now()));
        (checksum == crc32fast::hash(&code).to_le_bytes()).then_some(code)
    }

    pub(super) fn put(&self, digest: Digest, code: &[u8]) {
        if let Err(error) = self.write(digest, code).and_then(|()| self.evict()) {
            tracing::warn!(directory = ?self.directory, %error, "cannot cache compiled code");
        }
    }

    pub(super) fn delete(&self, digest: Digest) {
        let _ = fs::remove_file(self.path(digest));
    }

    pub(super) fn delete_partial_files(&self) {
        for entry in fs::read_dir(&self.directory).into_iter().flatten().flatten() {
            let path = entry.path();
            let is_partial = entry.file_name().to_string_lossy().starts_with(PARTIAL_PREFIX);
            if is_partial && path.extension() == Some(EXTENSION.as_ref()) {
                let _ = fs::remove_file(path);
            }
        }
    }

    fn write(&self, digest: Digest, code: &[u8]) -> io::Result<()> {
        let mut builder = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(&self.directory)?;
        if !self.is_private() {
            return Err(io::Error::other("others can write there; make it private"));
        }

        // With this extension, a partial file that a crash leaves behind is evicted like any other.
        let suffix = format!(".{EXTENSION}");
        let mut partial = tempfile::Builder::new()
            .prefix(PARTIAL_PREFIX)
            .suffix(&suffix)
            .make_in(&self.directory, |path| File::create_new(path))?;
        partial.write_all(code)?;
        partial.write_all(&crc32fast::hash(code).to_le_bytes())?;
        partial.persist(self.path(digest))?;
        Ok(())
    }

    fn evict(&self) -> io::Result<()> {
        let mut files = Vec::new();
        for entry in fs::read_dir(&self.directory)?.flatten() {
            let path = entry.path();
            if path.extension() == Some(EXTENSION.as_ref())
                && let Ok(last_used) = entry.metadata().and_then(|metadata| metadata.modified())
            {
                files.push(CachedFile { last_used, path });
            }
        }

        files.sort();
        files.iter().rev().skip(MAX_FILES).try_for_each(|file| fs::remove_file(&file.path))
    }

    fn is_private(&self) -> bool {
        #[cfg(unix)]
        return fs::metadata(&self.directory)
            .is_ok_and(|metadata| std::os::unix::fs::MetadataExt::mode(&metadata) & 0o022 == 0);
        #[cfg(not(unix))]
        true
    }

    fn path(&self, digest: Digest) -> PathBuf {
        self.directory.join(format!("{}-{:016x}.{EXTENSION}", digest.hex(), self.compatibility))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_bounded_and_never_returns_damaged_code() {
        let directory = tempfile::tempdir().unwrap();
        let cache = Cache { directory: directory.path().join("cache"), compatibility: 1 };
        let digest = Digest::of(b"");
        for byte in 0..50 {
            cache.put(Digest::of(&[byte]), b"other");
        }
        assert_eq!(fs::read_dir(&cache.directory).unwrap().count(), MAX_FILES);
        cache.write(digest, b"code").unwrap();
        assert_eq!(cache.get(digest).unwrap(), b"code");
        for damaged in [&b"cade1234"[..], b""] {
            fs::write(cache.path(digest), damaged).unwrap();
            assert_eq!(cache.get(digest), None);
        }
    }
}
