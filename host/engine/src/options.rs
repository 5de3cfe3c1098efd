//! The limits and the compiler that an engine is opened with.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use crate::signing::PublicKey;
use crate::{Budgets, Hook, MAX_COMPONENT_BYTES, PerHook};

/// What an operator allows of a policy, and how it is compiled.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The size of the largest component. [`MAX_COMPONENT_BYTES`] is both its default and its limit.
    pub max_component_bytes: usize,
    /// The most fuel that an upload may ask for. By default, ten times [the usual](Budgets::default_for).
    pub max_fuel: PerHook<u64>,
    /// The most memory that an upload may ask for. Default 256 MiB.
    pub max_memory_bytes: u64,
    /// If there are any, only the built-ins run without a signature from one of them.
    pub trusted_keys: Vec<PublicKey>,
    /// Where compiled code is kept between runs. It is run as it is found, so nobody else may write there.
    pub cache: Option<PathBuf>,
    /// Compiles uploads in another process. By default they compile in this one, with no bound on time or memory.
    pub compiler: Option<Compiler>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            max_component_bytes: MAX_COMPONENT_BYTES,
            max_fuel: PerHook::from_fn(|hook: Hook| 10 * Budgets::default_for(hook).fuel),
            max_memory_bytes: 256 << 20,
            trusted_keys: Vec::new(),
            cache: None,
            compiler: None,
        }
    }
}

/// A program that calls [`run_compiler`](crate::run_compiler), from the same build of Evenkeel.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Compiler {
    /// The path of the program.
    pub program: PathBuf,
    /// The arguments that it is started with.
    pub arguments: Vec<OsString>,
    /// It is killed after this long. Default 2 min.
    pub timeout: Duration,
    /// On Unix, it can allocate no more than this. Default 2 GiB.
    pub memory_bytes: u64,
}

impl Compiler {
    /// Names a compiler, with the default limits.
    pub fn new(program: impl Into<PathBuf>, arguments: impl IntoIterator<Item: Into<OsString>>) -> Self {
        let arguments = arguments.into_iter().map(Into::into).collect();
        Self { program: program.into(), arguments, timeout: Duration::from_secs(120), memory_bytes: 2 << 30 }
    }
}
