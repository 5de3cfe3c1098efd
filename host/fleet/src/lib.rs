//! Evenkeel's view of worker fleets, and the guards around the poller, dispatch and admission hooks.
//!
//! A *pool* is the pollers of one kind in one worker. A *fleet* is the pools of one kind on one queue
//! and deployment version. Whoever serves polls tells [`Fleets`] of each poll and heartbeat, and asks
//! it what suggestion to send with each task.
//!
//! ```
//! use std::time::Instant;
//! use evenkeel_fleet::{Fleets, Poll, Worker};
//!
//! fn serve_poll(fleets: &Fleets) -> Option<i32> {
//!     let worker = Worker::new("default", "orders", "4242@host");
//!     let poll = fleets.open_poll(Instant::now(), &Poll::activity(worker).target(5));
//!     // A task arrives, and the server would suggest one more poller.
//!     poll.answer(Instant::now(), 1, None)
//! }
//! ```

#[doc(hidden)]
pub mod admission;
mod config;
#[doc(hidden)]
pub mod dispatch;
mod figures;
mod fleet;
mod fleets;
#[doc(hidden)]
pub mod group;
mod guard;
mod input;
mod metrics;
mod pool;
mod register;
mod snapshot;
mod traffic;
mod window;

pub use config::FleetConfig;
pub use dispatch::{FleetLoad, Load};
pub use fleets::{Fleets, OpenPoll};
pub use guard::GuardLimits;
pub use input::{Heartbeat, MAX_NAME_BYTES, Poll, PoolHeartbeat, Worker};
pub use snapshot::{Counts, FleetId, FleetSnapshot, LeftOut, PoolSnapshot, Wait};
