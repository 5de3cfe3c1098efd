//! Makes a chart of bounded size from a sample each second.

use std::time::Duration;

use crate::plot::{Chart, Line, Point};

const MAX_LINES: usize = 40;
const MAX_POINTS: u64 = 400;

pub(crate) struct Tracer {
    chart: Chart,
    /// One name in this many gets a line.
    line_stride: usize,
    seconds_per_point: u64,
}

impl Tracer {
    pub(crate) fn new(
        title: &str,
        names: impl IntoIterator<Item: ToString, IntoIter: ExactSizeIterator>,
        duration: Duration,
    ) -> Self {
        let names = names.into_iter();
        let line_stride = names.len().div_ceil(MAX_LINES).max(1);
        let title = if line_stride > 1 { format!("{title} (1 in {line_stride})") } else { title.into() };
        let lines = names
            .step_by(line_stride)
            .map(|name| Line { name: name.to_string(), points: Vec::new() })
            .collect();

        let seconds_per_point = duration.as_secs().div_ceil(MAX_POINTS);
        Self { chart: Chart { title, lines }, line_stride, seconds_per_point }
    }

    /// Takes a value for each name, if it has one.
    pub(crate) fn add(&mut self, at: Duration, values: impl IntoIterator<Item = Option<f64>>) {
        if !at.as_secs().is_multiple_of(self.seconds_per_point) {
            return;
        }

        let drawn_values = values.into_iter().step_by(self.line_stride);
        for (line, value) in self.chart.lines.iter_mut().zip(drawn_values) {
            if let Some(value) = value {
                line.points.push(Point { seconds: at.as_secs_f64(), value });
            }
        }
    }

    pub(crate) fn finish(self) -> Chart {
        self.chart
    }
}
