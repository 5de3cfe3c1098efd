//! Runs Evenkeel policies in a Wasm sandbox and swaps them while they run.
//!
//! ```
//! use evenkeel_engine::{Builtin, Engine, Hook, Upload};
//!
//! let engine = Engine::in_memory()?;
//! engine.upload(Upload::new(Builtin::PassThrough.component()).hook(Hook::Poller))?;
//! assert_eq!(engine.status().poller.active.name, "pass-through");
//! engine.rollback(Hook::Poller)?;
//! assert_eq!(engine.status().poller.active.name, "fair-share");
//! # Ok::<(), evenkeel_engine::Error>(())
//! ```
//!
//! A policy runs on the caller's thread and may use 512 KiB of its stack. The default threads of Rust
//! and tokio have enough.

mod bounded;
mod builtin;
mod engine;
mod error;
mod hook;
mod live;
mod metrics;
mod offline;
mod options;
#[doc(hidden)]
pub mod remedy;
mod rollout;
mod sandbox;
mod settings;
mod thread;
mod version;

pub use builtin::Builtin;
pub use engine::Engine;
pub use error::{Error, Fault, Refusal};
pub use hook::exchange::Explanation;
pub use hook::{Exchange, Hook, PerHook};
pub use offline::inspect::{InspectedHook, Inspection};
pub use offline::recording;
pub use offline::sandboxed::{Policy, Sandboxed};
#[doc(hidden)]
pub use offline::trial;
pub use options::{Compiler, Options};
pub use rollout::action::{Action, Guards, Origin, Pauser, Stage};
pub use rollout::history::{Change, HistoryEntry};
pub use rollout::scope::{BindingScope, BindingScope as Scope};
#[doc(hidden)]
pub use rollout::shared::SharedState;
pub use rollout::signing;
pub use rollout::status::{
    Barred, Binding, CanaryStatus, CanarySubject, CandidateStatus, HookStatus, RefusalCounts, RefusalStatus,
    ShadowStatus, Status, TenantRefusals, Vitals,
};
#[doc(hidden)]
pub use rollout::store::replace_file;
pub use rollout::store::{DirectoryStore, MemoryStore, PolicyStore};
pub use rollout::upload::Upload;
pub use sandbox::{MAX_COMPONENT_BYTES, run_compiler};
pub use settings::Settings;
pub use version::{Budgets, Digest, Version};
