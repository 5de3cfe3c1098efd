//! The metric of a store's damaged rows.

use std::sync::Arc;

use evenkeel_metrics::{DAMAGED_ROWS, Report, Sink};
use evenkeel_runtime::sqlite::DamagedRows;

pub(crate) struct StoreDamage {
    /// The metric's label.
    store: &'static str,
    pub(crate) rows: DamagedRows,
}

impl StoreDamage {
    pub(crate) fn of(store: &'static str) -> Arc<Self> {
        Arc::new(Self { store, rows: DamagedRows::default() })
    }
}

impl Report for StoreDamage {
    fn report(&self, sink: &mut dyn Sink) {
        sink.sample(&DAMAGED_ROWS, &[self.store], self.rows.count() as f64);
    }
}
