//! The labels and units that the sender's and the receiver's metrics have in common.

use crate::Lane;

/// The labels of a metric that has a series for each stream.
pub(crate) const STREAM_LABELS: &[&str] = &["stream"];
/// The labels of a metric that has a series for each lane.
pub(crate) const LANE_LABELS: &[&str] = &["stream", "lane", "namespace_id"];

/// Returns the values of [`LANE_LABELS`]. A shared lane has an empty namespace id.
pub(crate) fn lane_label_values<'a>(stream: &'a str, lane: &'a Lane) -> [&'a str; 3] {
    [stream, lane.kind(), lane.namespace_id().unwrap_or("")]
}

pub(crate) fn one_if(condition: bool) -> f64 {
    u8::from(condition).into()
}

pub(crate) fn millis_to_seconds(millis: u64) -> f64 {
    millis as f64 / 1000.0
}
