//! How a host calls a policy. Policy authors need none of this.
//!
//! A host's parts know a policy only as a [`PollerHook`], a [`DispatchHook`], an [`AdmissionHook`] or a
//! [`ThrottleHook`], with its memory as bytes. The engine implements each for Wasm components, and [`Native`]
//! does so for a Rust type.

mod admission;
#[doc(hidden)]
pub mod buckets;
mod dispatch;
mod pointers;
mod poller;
mod throttle;

use std::time::Duration;

pub use admission::AdmissionHook;
pub use dispatch::{DispatchAnswer, DispatchHook, DispatchMemory, DispatchQuestion};
pub use poller::{PollerAnswer, PollerHook, PollerMemory, PollerQuestion, Words};
pub use throttle::{ThrottleAnswer, ThrottleHook, ThrottleMemory, ThrottleQuestion};
#[doc(hidden)]
pub use {dispatch::call as call_dispatch, poller::call as call_poller, throttle::call as call_throttle};
pub(crate) use {poller::read as read_words, throttle::read as read_bytes};

/// Stands for a run of policy versions that share their memory.
///
/// A hook passes it when it asks for the question. Memory and weights kept under another epoch must be
/// emptied first. As the hook has by then chosen the version that will answer, a swap cannot come
/// between the two.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemoryEpoch(pub u64);

/// A Rust policy as a hook, with no sandbox: nothing contains a panic or an endless loop.
#[derive(Debug)]
pub struct Native<P>(pub P);

/// A duration as the whole milliseconds that cross into the sandbox, saturating after 49 days.
#[doc(hidden)]
#[inline]
pub fn millis(duration: Duration) -> u32 {
    u32::try_from(duration.as_millis()).unwrap_or(u32::MAX)
}

/// A duration as a policy in the sandbox would see it, so that a native policy sees the same.
#[doc(hidden)]
#[inline]
pub fn whole_millis(duration: Duration) -> Duration {
    Duration::new(duration.as_secs(), duration.subsec_millis() * 1_000_000)
}
