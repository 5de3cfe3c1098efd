//! A queue that keeps only its newest items.

use std::collections::VecDeque;

/// Appends an item, after dropping as many of the oldest as it takes to stay within the limit.
pub(crate) fn push_bounded<T>(queue: &mut VecDeque<T>, item: T, limit: usize) {
    let excess = (queue.len() + 1).saturating_sub(limit);
    queue.drain(..excess);
    queue.push_back(item);
}
