//! Compiles, caches, instantiates and calls policies. Nothing outside this folder names wasmtime.

mod address_space;
mod bindings;
mod cache;
mod child;
mod guest_log;
mod host_state;
mod instance;
mod interface;

use std::collections::HashMap;
use std::sync::LazyLock;

use parking_lot::Mutex;
use wasmtime::component::{Component, InstancePre, Linker};

pub(crate) use bindings::Bindings;
use cache::Cache;
pub use child::run_compiler;
pub(crate) use guest_log::GuestLog;
use host_state::HostState;
pub(crate) use instance::{Description, Instance};

use crate::{Builtin, Digest, Error, Hook, Options, Refusal};

/// The largest component that is compiled.
pub const MAX_COMPONENT_BYTES: usize = 32 << 20;

/// The compiler, and the imports that a policy gets.
pub(crate) struct Sandbox {
    pub(crate) options: Options,
    linker: Linker<HostState>,
    cache: Option<Cache>,
}

/// A compiled component whose imports are satisfied.
pub(crate) struct Program {
    pub(crate) digest: Digest,
    pub(crate) hooks: Vec<Hook>,
    pub(crate) component: Box<[u8]>,
    linked: InstancePre<HostState>,
}

impl Sandbox {
    pub(crate) fn new(options: Options) -> Result<Self, Error> {
        let linker = new_linker().map_err(|error| Error::Sandbox(format!("{error:#}")))?;
        let cache = options.cache.clone().map(|directory| Cache::new(directory, linker.engine()));
        Ok(Self { options, linker, cache })
    }

    /// Checks a new component's size, header and signature, before any work is spent on it.
    pub(crate) fn admit(&self, bytes: &[u8]) -> Result<(), Refusal> {
        if Builtin::is(bytes) {
            return Ok(());
        }
        interface::check_header(bytes, self.options.max_component_bytes.min(MAX_COMPONENT_BYTES))?;
        crate::signing::verify(bytes, &self.options.trusted_keys)
    }

    /// A compile takes from milliseconds to many seconds, so it never runs on a request's path.
    pub(crate) fn compile(&self, bytes: &[u8], digest: Digest) -> Result<Program, Error> {
        let component = match self.load_cached(digest) {
            Some(cached) => cached,
            None => self.compile_afresh(bytes, digest)?,
        };

        let engine = self.linker.engine();
        let component_type = component.component_type();
        let hooks = interface::exported_hooks(component_type.exports(engine).map(|(name, _)| name))?;
        interface::check_imports(component_type.imports(engine).map(|(name, _)| name))?;

        let linked =
            self.linker.instantiate_pre(&component).map_err(|error| Refusal::WrongTypes(summary(&error)))?;
        Ok(Program { digest, hooks, component: bytes.into(), linked })
    }

    pub(crate) fn delete_cached_code(&self, digest: Digest) {
        if let Some(cache) = &self.cache {
            cache.delete(digest);
        }
    }

    /// Deletes what a crash in the middle of a write has left in the cache.
    pub(crate) fn delete_partial_code(&self) {
        if let Some(cache) = &self.cache {
            cache.delete_partial_files();
        }
    }

    fn load_cached(&self, digest: Digest) -> Option<Component> {
        let code = self.cache.as_ref()?.get(digest)?;
        self.load(&code).ok()
    }

    fn compile_afresh(&self, bytes: &[u8], digest: Digest) -> Result<Component, Error> {
        let code = match &self.options.compiler {
            _ if Builtin::is(bytes) => self.compile_builtin(bytes, digest)?,
            Some(compiler) => child::compile(compiler, bytes)?,
            None => self.compile_here(bytes)?,
        };
        if let Some(cache) = &self.cache {
            cache.put(digest, &code);
        }
        let explain = |error| address_space::explain_failure(&error).unwrap_or_else(|| summary(&error));
        self.load(&code).map_err(explain).map_err(Error::Sandbox)
    }

    /// Every engine starts with built-ins, so a process compiles each once, however many engines it has.
    fn compile_builtin(&self, bytes: &[u8], digest: Digest) -> Result<Vec<u8>, Refusal> {
        static COMPILED: LazyLock<Mutex<HashMap<Digest, Vec<u8>>>> = LazyLock::new(Mutex::default);

        if let Some(code) = COMPILED.lock().get(&digest) {
            return Ok(code.clone());
        }
        let code = self.compile_here(bytes)?;
        COMPILED.lock().insert(digest, code.clone());
        Ok(code)
    }

    fn compile_here(&self, bytes: &[u8]) -> Result<Vec<u8>, Refusal> {
        self.linker.engine().precompile_component(bytes).map_err(|error| Refusal::Invalid(summary(&error)))
    }

    #[allow(unsafe_code)]
    fn load(&self, code: &[u8]) -> wasmtime::Result<Component> {
        // SAFETY: the code is wasmtime's own output: from this process, from the compiler that the embedder
        // named, or from the cache, which is private and has a checksum. An upload never gets here as code.
        unsafe { Component::deserialize(self.linker.engine(), code) }
    }
}

fn new_linker() -> wasmtime::Result<Linker<HostState>> {
    let mut linker = Linker::new(&wasmtime_engine()?);
    bindings::add_host_functions(&mut linker)?;
    Ok(linker)
}

fn wasmtime_engine() -> wasmtime::Result<wasmtime::Engine> {
    let mut config = wasmtime::Config::new();
    config
        .consume_fuel(true)
        // The same question must get the same answer on any machine.
        .cranelift_nan_canonicalization(true)
        .wasm_relaxed_simd(false)
        // It adds 500 ns to every call, and is on if another crate enables wasmtime's async support.
        .concurrency_support(false)
        .wasm_backtrace_max_frames(None);
    address_space::fit_to_limit(&mut config);
    wasmtime::Engine::new(&config)
}

/// An error's chain of causes on one line. It may quote names from the component.
fn summary(error: &wasmtime::Error) -> String {
    printable(&format!("{error:#}"))
}

/// A policy's text, cut to a bounded length and unable to forge a log line or drive a terminal.
fn printable(text: &str) -> String {
    const MAX_CHARS: usize = 500;
    text.chars().take(MAX_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect()
}
