//! A store that fails on demand, and a compiler that waits on demand.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use evenkeel_engine::{Digest, DirectoryStore, PolicyStore};

/// Waits for what another thread brings about.
pub(crate) fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Makes every save of the state fail while it is full.
#[derive(Clone, Default)]
pub(crate) struct Disk {
    is_full: Arc<AtomicBool>,
}

pub(crate) struct StoreOnDisk {
    store: DirectoryStore,
    disk: Disk,
}

impl Disk {
    pub(crate) fn store(&self, directory: &Path) -> StoreOnDisk {
        StoreOnDisk { store: DirectoryStore::open(directory).unwrap(), disk: self.clone() }
    }

    pub(crate) fn set_full(&self, is_full: bool) {
        self.is_full.store(is_full, SeqCst);
    }
}

impl PolicyStore for StoreOnDisk {
    fn load_state(&mut self) -> io::Result<Option<Vec<u8>>> {
        self.store.load_state()
    }

    fn save_state(&mut self, state: &[u8]) -> io::Result<()> {
        if self.disk.is_full.load(SeqCst) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.store.save_state(state)
    }

    fn load_component(&mut self, digest: Digest) -> io::Result<Vec<u8>> {
        self.store.load_component(digest)
    }

    fn save_component(&mut self, digest: Digest, component: &[u8]) -> io::Result<()> {
        self.store.save_component(digest, component)
    }

    fn retain_components(&mut self, keep: &[Digest]) -> io::Result<()> {
        self.store.retain_components(keep)
    }
}

#[cfg(target_os = "linux")]
pub(crate) mod slow_compiler {
    use std::ffi::OsStr;
    use std::fs;

    use evenkeel_engine::{Compiler, Engine, MemoryStore, Options, Upload};
    use tempfile::TempDir;

    /// It answers with the code in a cache file, which ends with a checksum of four bytes.
    const SCRIPT: &str = r#"
        cd "$0"
        digest=$(head -c "$EVENKEEL_COMPILER_INPUT_BYTES" | sha256sum | cut -c 1-64)
        while [ -d stalled ]; do touch stalled/waiting; sleep 0.02; done
        head -c -4 cache/"$digest"-*.code"#;

    /// A compiler of a few known components, which can be stalled for any length of time.
    pub(crate) struct SlowCompiler {
        directory: TempDir,
    }

    /// Keeps the compiler stalled until it is dropped.
    pub(crate) struct Stall<'a>(&'a SlowCompiler);

    impl SlowCompiler {
        pub(crate) fn of(components: &[Vec<u8>]) -> Self {
            let directory = tempfile::tempdir().unwrap();
            let mut options = Options::default();
            options.cache = Some(directory.path().join("cache"));
            let engine = Engine::open(MemoryStore::default(), options).unwrap();
            for component in components {
                engine.upload(Upload::new(component.clone())).unwrap();
            }
            Self { directory }
        }

        pub(crate) fn options(&self) -> Options {
            let arguments = [OsStr::new("-c"), OsStr::new(SCRIPT), self.directory.path().as_os_str()];
            let mut options = Options::default();
            options.compiler = Some(Compiler::new("/bin/sh", arguments));
            options
        }

        pub(crate) fn stall(&self) -> Stall<'_> {
            fs::create_dir(self.directory.path().join("stalled")).unwrap();
            Stall(self)
        }
    }

    impl Stall<'_> {
        pub(crate) fn holds_a_compile(&self) -> bool {
            self.0.directory.path().join("stalled/waiting").exists()
        }
    }

    impl Drop for Stall<'_> {
        fn drop(&mut self) {
            let directory = self.0.directory.path();
            fs::rename(directory.join("stalled"), directory.join("released")).unwrap();
            while fs::remove_dir_all(directory.join("released")).is_err() {}
        }
    }
}
