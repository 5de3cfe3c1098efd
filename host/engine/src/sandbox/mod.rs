//! Everything that names wasmtime.

mod guest;
mod instance;
mod interface;
mod poller;
mod throttle;

use wasmtime::component::{Component, HasSelf, InstancePre, Linker};

use guest::Guest;
pub(crate) use guest::GuestLog;
pub(crate) use instance::{Description, Instance};

use crate::{Digest, Error, Hook, Refusal};

/// The largest component that is compiled.
pub const MAX_COMPONENT_BYTES: usize = 32 << 20;

mod bindings {
    wasmtime::component::bindgen!({ world: "policy", imports: { default: trappable } });
}

/// The compiler, and the imports that a policy gets.
pub(crate) struct Sandbox {
    linker: Linker<Guest>,
}

/// A compiled component whose imports are satisfied.
pub(crate) struct Program {
    pub(crate) digest: Digest,
    pub(crate) hooks: Vec<Hook>,
    linked: InstancePre<Guest>,
}

impl Sandbox {
    pub(crate) fn new() -> Result<Self, Error> {
        Self::build().map_err(|error| Error::Sandbox(format!("{error:#}")))
    }

    fn build() -> wasmtime::Result<Self> {
        let mut config = wasmtime::Config::new();
        config
            .consume_fuel(true)
            // The same question must get the same answer on any machine.
            .cranelift_nan_canonicalization(true)
            .wasm_relaxed_simd(false)
            // It adds 500 ns to every call, and is on if another crate enables wasmtime's async support.
            .concurrency_support(false)
            .wasm_backtrace_max_frames(None);
        let mut linker = Linker::new(&wasmtime::Engine::new(&config)?);
        bindings::Policy::add_to_linker::<_, HasSelf<_>>(&mut linker, |guest| guest)?;
        Ok(Self { linker })
    }

    /// Takes from milliseconds to many seconds, so it never runs on a request's path.
    pub(crate) fn compile(&self, bytes: &[u8]) -> Result<Program, Refusal> {
        interface::check_header(bytes)?;
        let engine = self.linker.engine();
        let component =
            Component::from_binary(engine, bytes).map_err(|error| Refusal::Invalid(summary(&error)))?;
        let ty = component.component_type();
        let hooks = interface::exported_hooks(ty.exports(engine).map(|(name, _)| name))?;
        interface::check_imports(ty.imports(engine).map(|(name, _)| name))?;
        let linked =
            self.linker.instantiate_pre(&component).map_err(|error| Refusal::WrongTypes(summary(&error)))?;
        Ok(Program { digest: Digest::of(bytes), hooks, linked })
    }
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
