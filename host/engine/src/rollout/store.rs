//! Where versions are kept between runs.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::Digest;

/// Keeps components by digest, and one record of which are active.
///
/// A write must be atomic and durable when it returns. One engine uses a store at a time.
pub trait PolicyStore: Send + 'static {
    /// The record last saved, if there is one.
    fn load_state(&mut self) -> io::Result<Option<Vec<u8>>>;
    /// Replaces the record. Every component that it names has been saved before.
    fn save_state(&mut self, state: &[u8]) -> io::Result<()>;
    /// Reads a component. The engine checks the digest.
    fn load_component(&mut self, digest: Digest) -> io::Result<Vec<u8>>;
    /// Saves a component, which may be there already.
    fn save_component(&mut self, digest: Digest, component: &[u8]) -> io::Result<()>;
    /// Deletes all other components.
    fn retain_components(&mut self, keep: &[Digest]) -> io::Result<()>;
}

/// A store can be chosen at run time.
impl PolicyStore for Box<dyn PolicyStore> {
    fn load_state(&mut self) -> io::Result<Option<Vec<u8>>> {
        (**self).load_state()
    }

    fn save_state(&mut self, state: &[u8]) -> io::Result<()> {
        (**self).save_state(state)
    }

    fn load_component(&mut self, digest: Digest) -> io::Result<Vec<u8>> {
        (**self).load_component(digest)
    }

    fn save_component(&mut self, digest: Digest, component: &[u8]) -> io::Result<()> {
        (**self).save_component(digest, component)
    }

    fn retain_components(&mut self, keep: &[Digest]) -> io::Result<()> {
        (**self).retain_components(keep)
    }
}

/// A [`PolicyStore`] in a directory: `state.json`, and a `.wasm` file for each digest.
#[derive(Debug)]
pub struct DirectoryStore {
    directory: PathBuf,
}

impl DirectoryStore {
    const STATE: &str = "state.json";
    const PARTIAL: &str = "partial";

    /// Creates the directory if need be.
    pub fn open(directory: impl Into<PathBuf>) -> io::Result<Self> {
        let directory = directory.into();
        fs::create_dir_all(&directory).map_err(naming(&directory))?;
        Ok(Self { directory })
    }

    fn component_path(&self, digest: Digest) -> PathBuf {
        self.directory.join(digest.hex()).with_extension("wasm")
    }
}

/// Writes a file atomically and durably. Only one writer may use its directory at a time.
#[doc(hidden)]
pub fn replace_file(path: &Path, content: &[u8]) -> io::Result<()> {
    let directory = path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
    // The partial file has a fixed name, so that crashes leave at most one behind.
    let _ = fs::remove_file(directory.join(DirectoryStore::PARTIAL));
    let mut partial = tempfile::Builder::new()
        .prefix(DirectoryStore::PARTIAL)
        .rand_bytes(0)
        .make_in(directory, |path| File::create_new(path))?;
    partial.write_all(content)?;
    partial.as_file().sync_all()?;
    partial.persist(path)?;

    // The rename is durable once the directory is. Windows cannot open one, and need not.
    if cfg!(unix) { File::open(directory)?.sync_all() } else { Ok(()) }
}

/// Adds the path to an error's message.
fn naming(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

impl PolicyStore for DirectoryStore {
    fn load_state(&mut self) -> io::Result<Option<Vec<u8>>> {
        // An engine is starting, so a partial file is what a crash has left.
        let _ = fs::remove_file(self.directory.join(Self::PARTIAL));

        let path = self.directory.join(Self::STATE);
        match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            read => read.map(Some).map_err(naming(&path)),
        }
    }

    fn save_state(&mut self, state: &[u8]) -> io::Result<()> {
        let path = self.directory.join(Self::STATE);
        replace_file(&path, state).map_err(naming(&path))
    }

    fn load_component(&mut self, digest: Digest) -> io::Result<Vec<u8>> {
        let path = self.component_path(digest);
        fs::read(&path).map_err(naming(&path))
    }

    fn save_component(&mut self, digest: Digest, component: &[u8]) -> io::Result<()> {
        let path = self.component_path(digest);
        replace_file(&path, component).map_err(naming(&path))
    }

    fn retain_components(&mut self, keep: &[Digest]) -> io::Result<()> {
        for entry in fs::read_dir(&self.directory)? {
            let path = entry?.path();
            // A file that is not named after a digest is an operator's own.
            let stem = path.file_stem().unwrap_or_default().to_string_lossy();
            if let Ok(digest) = Digest::try_from(format!("sha256:{stem}"))
                && path == self.component_path(digest)
                && !keep.contains(&digest)
            {
                fs::remove_file(&path).map_err(naming(&path))?;
            }
        }
        Ok(())
    }
}

/// A [`PolicyStore`] that keeps what a rollback needs, and nothing across a restart.
#[derive(Default)]
pub struct MemoryStore(HashMap<Digest, Vec<u8>>);

impl PolicyStore for MemoryStore {
    fn load_state(&mut self) -> io::Result<Option<Vec<u8>>> {
        Ok(None)
    }

    fn save_state(&mut self, _: &[u8]) -> io::Result<()> {
        Ok(())
    }

    fn load_component(&mut self, digest: Digest) -> io::Result<Vec<u8>> {
        self.0.get(&digest).cloned().ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    fn save_component(&mut self, digest: Digest, component: &[u8]) -> io::Result<()> {
        self.0.insert(digest, component.to_vec());
        Ok(())
    }

    fn retain_components(&mut self, keep: &[Digest]) -> io::Result<()> {
        self.0.retain(|digest, _| keep.contains(digest));
        Ok(())
    }
}
