//! The counts of calls, and the rule that says which names may become labels.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tonic::Code;

use super::CODE_NAMES;
use super::latency::Latency;

/// The label of a method that is not Temporal's, and of a namespace that has never been accepted.
pub(super) const UNKNOWN: &str = "(unknown)";
/// The label of the namespaces that a bound has left without a row, or without a histogram.
pub(super) const OTHER: &str = "(other)";

const MAX_NAMESPACES: usize = 1000;
/// Past this many rows, only those of [`OTHER`] are added, of which there are as many as methods.
const MAX_ROWS: usize = 3000;
/// The most rows that are exported with a histogram of their own.
pub(super) const MAX_HISTOGRAMS: usize = 500;

/// A method, as a long poll or not. Some methods can be either.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Operation {
    pub(super) method: &'static str,
    pub(super) is_long_poll: bool,
}

/// A call that is to be counted.
#[derive(Clone, Copy)]
pub(super) struct EndedCall<'a> {
    pub(super) operation: Operation,
    pub(super) namespace: Option<&'a str>,
    /// Whether the server has surely read the same namespace, so that its OK shows that the namespace exists.
    pub(super) is_namespace_certain: bool,
    pub(super) code: Code,
    pub(super) duration: Duration,
}

/// The calls of one operation in one namespace.
#[derive(Clone)]
pub(super) struct Row {
    pub(super) namespace: Arc<str>,
    pub(super) operation: Operation,
    pub(super) calls_by_code: [u64; CODE_NAMES.len()],
    pub(super) latency: Latency,
    pub(super) has_own_histogram: bool,
}

/// Nothing is ever removed, so that every counter only rises.
pub(super) struct Table {
    /// For each namespace that may be a label, where in `rows` each of its operations is.
    namespaces: BTreeMap<Arc<str>, BTreeMap<Operation, usize>>,
    rows: Vec<Row>,
    histograms: usize,
}

impl Table {
    /// The labels that exist from the start. The empty one is for calls that name no namespace.
    const FIXED_LABELS: [&str; 3] = ["", UNKNOWN, OTHER];

    pub(super) fn new() -> Self {
        let namespaces = Self::FIXED_LABELS.map(|label| (label.into(), BTreeMap::new()));
        Self { namespaces: namespaces.into(), rows: Vec::new(), histograms: 0 }
    }

    pub(super) fn knows(&self, namespace: &str) -> bool {
        self.namespaces.contains_key(namespace)
    }

    /// Returns the rows in the order of their first calls.
    pub(super) fn rows(&self) -> Vec<Row> {
        self.rows.clone()
    }

    pub(super) fn count(&mut self, call: EndedCall<'_>) {
        let existing = call.namespace.and_then(|namespace| self.find_row(namespace, call.operation));
        let index = existing.unwrap_or_else(|| self.choose_row(call));

        let row = &mut self.rows[index];
        row.calls_by_code[call.code as usize] += 1;
        row.latency.record(call.duration);
    }

    fn find_row(&self, namespace: &str, operation: Operation) -> Option<usize> {
        self.namespaces.get(namespace)?.get(&operation).copied()
    }

    /// Finds or makes the row of a call that has none under its own namespace.
    fn choose_row(&mut self, call: EndedCall<'_>) -> usize {
        // Anybody can be refused, so refusals may fill only half of the room.
        let is_refused = matches!(call.code, Code::Unauthenticated | Code::PermissionDenied);
        let room = |bound: usize| if is_refused { bound / 2 } else { bound };

        let mut label = self.label_of(call);
        if self.find_row(label, call.operation).is_none() && self.rows.len() >= room(MAX_ROWS) {
            label = OTHER;
        }
        if let Some(index) = self.find_row(label, call.operation) {
            return index;
        }

        let has_own_histogram = label != OTHER && self.histograms < room(MAX_HISTOGRAMS);
        self.histograms += usize::from(has_own_histogram);

        let index = self.rows.len();
        let namespace = Arc::<str>::from(label);
        self.namespaces.entry(namespace.clone()).or_default().insert(call.operation, index);
        self.rows.push(Row {
            namespace,
            operation: call.operation,
            calls_by_code: Default::default(),
            latency: Latency::default(),
            has_own_histogram,
        });
        index
    }

    fn label_of<'a>(&self, call: EndedCall<'a>) -> &'a str {
        let Some(namespace) = call.namespace else { return UNKNOWN };
        let is_accepted = call.code == Code::Ok && call.is_namespace_certain;
        let has_room = self.namespaces.len() < MAX_NAMESPACES + Self::FIXED_LABELS.len();

        if self.knows(namespace) || (is_accepted && has_room) {
            namespace
        } else if is_accepted {
            OTHER
        } else {
            UNKNOWN
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const METHODS: [&str; 4] = ["A", "B", "C", "D"];

    fn count(table: &mut Table, namespace: usize, method: &'static str, code: Code) {
        table.count(EndedCall {
            operation: Operation { method, is_long_poll: false },
            namespace: Some(&namespace.to_string()),
            is_namespace_certain: true,
            code,
            duration: Duration::ZERO,
        });
    }

    fn calls_under(table: &Table, label: &str) -> u64 {
        table.rows.iter().filter(|row| &*row.namespace == label).map(|row| row.latency.count()).sum()
    }

    #[test]
    fn calls_past_the_bounds_are_counted_as_other() {
        let mut table = Table::new();
        for namespace in 0..MAX_NAMESPACES + 5 {
            count(&mut table, namespace, "A", Code::Ok);
        }
        assert_eq!((table.rows.len(), calls_under(&table, OTHER)), (MAX_NAMESPACES + 1, 5));

        for method in METHODS {
            (0..MAX_NAMESPACES).for_each(|namespace| count(&mut table, namespace, method, Code::Ok));
        }
        let calls: u64 = table.rows.iter().map(|row| row.latency.count()).sum();
        assert_eq!(calls as usize, 5 * MAX_NAMESPACES + 5);
        assert!((MAX_ROWS..=MAX_ROWS + METHODS.len()).contains(&table.rows.len()));
        assert_eq!(table.rows.iter().filter(|row| row.has_own_histogram).count(), MAX_HISTOGRAMS);
    }

    #[test]
    fn refused_calls_leave_room_for_accepted_ones() {
        let mut table = Table::new();
        (0..MAX_NAMESPACES).for_each(|namespace| count(&mut table, namespace, "A", Code::Ok));
        for method in METHODS {
            (0..MAX_NAMESPACES)
                .for_each(|namespace| count(&mut table, namespace, method, Code::Unauthenticated));
        }

        let before = calls_under(&table, "999");
        count(&mut table, 999, "D", Code::Ok);
        assert_eq!(calls_under(&table, "999"), before + 1);
    }
}
