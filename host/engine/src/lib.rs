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
mod health;
mod inspect;
mod lineage;
mod live;
mod metrics;
mod sandbox;
mod settings;
mod store;
#[doc(hidden)]
pub mod trial;
mod upload;
mod version;

pub use builtin::Builtin;
pub use engine::{Engine, HookStatus, Status};
pub use error::{Error, Fault, Refusal};
pub use inspect::{InspectedHook, Inspection, inspect};
pub use lineage::{Change, HistoryEntry};
pub use sandbox::MAX_COMPONENT_BYTES;
pub use settings::Settings;
pub use store::{DirectoryStore, PolicyStore};
pub use upload::Upload;
pub use version::{Budgets, Digest, Hook, PerHook, Version};
