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

mod builtin;
mod control;
mod engine;
mod error;
mod exchange;
mod health;
mod history;
mod inspect;
mod library;
mod live;
mod metrics;
mod options;
pub mod recording;
mod rollout;
mod sandbox;
mod sandboxed;
mod scope;
mod settings;
pub mod signing;
mod state;
mod status;
mod store;
#[doc(hidden)]
pub mod trial;
mod upload;
mod version;

pub use builtin::Builtin;
pub use engine::Engine;
pub use error::{Error, Fault, Refusal};
pub use exchange::{Exchange, Explanation};
pub use history::{Change, HistoryEntry};
pub use inspect::{InspectedHook, Inspection};
pub use options::{Compiler, Options};
pub use rollout::{Action, Guards, Origin, Pauser, Stage};
pub use sandbox::{MAX_COMPONENT_BYTES, run_compiler};
pub use sandboxed::{Policy, Sandboxed};
pub use scope::Scope;
pub use settings::Settings;
pub use status::{
    Binding, CanaryStatus, CanarySubject, CandidateStatus, HookStatus, ShadowStatus, Status, Vitals,
};
pub use store::{DirectoryStore, MemoryStore, PolicyStore};
pub use upload::Upload;
pub use version::{Budgets, Digest, Hook, PerHook, Version};
