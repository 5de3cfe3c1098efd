//! Whose turn it is: stride scheduling over the fairness keys of one priority.
//!
//! One counter serves all of a queue's partitions, so their passes can be compared.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

const STRIDE_AT_WEIGHT_ONE: f64 = 1000.0;
/// Further keys share the cells of a sketch, which can put a key behind its turn but never ahead.
const MAX_EXACT_KEYS: usize = 1000;
const SKETCH_ROWS: usize = 4;
const SKETCH_WIDTH: usize = 4096;

#[derive(Default)]
pub(super) struct Strides {
    /// The highest pass that has gone out. An idle key starts here, and so earns no credit.
    base: i64,
    /// The last pass of each key that is counted exactly.
    last_passes: HashMap<String, i64>,
    /// The base at which `last_passes` was last cleared of keys that had fallen behind it.
    pruned_at: i64,
    /// The last passes of the other keys, as a count-min sketch. It is made when first needed.
    sketch: Option<Box<[i64]>>,
}

/// A key that still has tasks waiting.
pub(super) struct KeyAhead<'a> {
    /// How far its last pass is past the base.
    pub(super) lead: i64,
    pub(super) key: &'a str,
    pub(super) last_pass: i64,
}

impl Strides {
    pub(super) fn base(&self) -> i64 {
        self.base
    }

    pub(super) fn advance_to(&mut self, pass: i64) {
        self.base = self.base.max(pass);
    }

    /// Gives a new task of this key its pass.
    pub(super) fn next_pass(&mut self, key: &str, weight: f64) -> i64 {
        let stride = ((STRIDE_AT_WEIGHT_ONE / weight) as i64).max(1);
        let pass = self.base.max(self.last_pass(key) + stride);
        self.record(key, pass);
        pass
    }

    /// Notes that a key has reached this pass.
    pub(super) fn record(&mut self, key: &str, pass: i64) {
        if let Some(last) = self.last_passes.get_mut(key) {
            *last = pass.max(*last);
            return;
        }

        if self.last_passes.len() >= MAX_EXACT_KEYS && self.pruned_at < self.base {
            self.pruned_at = self.base;
            self.last_passes.retain(|_, last| *last >= self.base);
        }

        if self.last_passes.len() < MAX_EXACT_KEYS {
            self.last_passes.insert(key.into(), pass);
        } else {
            let sketch = self.sketch.get_or_insert_with(|| vec![0; SKETCH_ROWS * SKETCH_WIDTH].into());
            for cell in cells(key) {
                sketch[cell] = sketch[cell].max(pass);
            }
        }
    }

    /// Returns the keys that still have tasks waiting.
    pub(super) fn ahead(&self) -> impl Iterator<Item = KeyAhead<'_>> {
        self.last_passes.iter().filter(|(_, last)| **last > self.base).map(|(key, &last_pass)| KeyAhead {
            lead: last_pass - self.base,
            key,
            last_pass,
        })
    }

    fn last_pass(&self, key: &str) -> i64 {
        let estimate = || self.sketch.as_ref().and_then(|sketch| cells(key).map(|cell| sketch[cell]).min());
        self.last_passes.get(key).copied().or_else(estimate).unwrap_or(0)
    }
}

/// Returns the key's cell in each row of the sketch.
fn cells(key: &str) -> impl Iterator<Item = usize> + use<> {
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    let hash = hasher.finish();
    (0..SKETCH_ROWS).map(move |row| row * SKETCH_WIDTH + (hash >> (16 * row)) as usize % SKETCH_WIDTH)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_idle_key_earns_no_credit() {
        let mut strides = Strides::default();
        strides.advance_to(50_000);
        assert_eq!([0; 3].map(|_| strides.next_pass("late", 2.0)), [50_000, 50_500, 51_000]);
    }

    #[test]
    fn past_the_exact_keys_a_flood_still_falls_behind_a_newcomer() {
        let mut strides = Strides::default();
        (0..3 * MAX_EXACT_KEYS).for_each(|key| assert!(strides.next_pass(&key.to_string(), 1.0) <= 3000));
        let flood = (0..500).map(|_| strides.next_pass("flood", 1.0)).max().unwrap();
        assert!(flood >= 500_000 && strides.next_pass("newcomer", 1.0) <= 3000);
        assert_eq!(strides.last_passes.len(), MAX_EXACT_KEYS);

        strides.advance_to(4000);
        assert!(strides.next_pass("flood", 1.0) > flood && strides.last_passes.len() == 1);
    }
}
