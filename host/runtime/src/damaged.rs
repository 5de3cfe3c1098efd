//! The count of a table's rows that do not decode.

use std::collections::HashSet;
use std::fmt::Display;

use parking_lot::Mutex;

/// Past this many rows, a further one is counted and logged each time that it is met.
const MAX_REMEMBERED: usize = 10_000;

/// Counts and logs each damaged row once, however often it is read.
#[derive(Default)]
pub struct DamagedRows {
    found: Mutex<Found>,
}

#[derive(Default)]
struct Found {
    rows: HashSet<i64>,
    count: u64,
}

impl DamagedRows {
    /// Notes that the row with this key does not decode. `what` says what the row holds.
    pub fn note(&self, what: &str, row: i64, cause: &dyn Display) {
        let mut found = self.found.lock();
        if found.rows.contains(&row) {
            return;
        }
        if found.rows.len() < MAX_REMEMBERED {
            found.rows.insert(row);
        }
        found.count += 1;
        tracing::error!(row, "a stored {what} is damaged, and is set aside: {cause}");
    }

    /// Whether this row is known to be damaged.
    pub fn contains(&self, row: i64) -> bool {
        self.found.lock().rows.contains(&row)
    }

    /// How many damaged rows have been met.
    pub fn count(&self) -> u64 {
        self.found.lock().count
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_counts_once_and_only_so_many_are_remembered() {
        let damaged = DamagedRows::default();
        for row in (0..=MAX_REMEMBERED as i64).chain([0, 1]) {
            damaged.note("note", row, &"torn");
        }
        assert_eq!(damaged.count(), MAX_REMEMBERED as u64 + 1);
        assert!(damaged.contains(0) && !damaged.contains(MAX_REMEMBERED as i64));
    }
}
