//! What Evenkeel's async drivers share. It is internal: nothing here is covered by the promise of
//! compatibility.

mod clock;
#[cfg(feature = "sqlite")]
mod damaged;
#[cfg(feature = "sqlite")]
pub mod sqlite;
mod task_group;
mod waiters;

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash};

pub use clock::{Clock, from_micros, now, sleep_until, to_micros};
pub use task_group::{Spawner, TaskFailure, TaskGroup};
pub use waiters::{Waiter, Waiters};

/// Gives back the memory of a map that was once much fuller, at an amortised cost of O(1) a removal.
pub fn shrink_if_sparse<K: Eq + Hash, V, S: BuildHasher>(map: &mut HashMap<K, V, S>) {
    if map.capacity() > 16 && map.len() < map.capacity() / 8 {
        map.shrink_to(2 * map.len());
    }
}
