//! Line charts as SVG that needs no script, font or other file, and follows the reader's colour scheme.

use std::fmt::{self, Display, Write};
use std::time::Duration;

const WIDTH: f64 = 440.0;
const HEIGHT: f64 = 250.0;
const LEFT: f64 = 52.0;
const RIGHT: f64 = WIDTH - 18.0;
const TOP: f64 = 52.0;
const BOTTOM: f64 = HEIGHT - 38.0;
/// Okabe and Ito's, which colour-blind readers can tell apart. Further lines are grey and unnamed.
const COLOURS: [&str; 6] = ["#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9"];
/// Lines that coincide still show.
const DASHES: [&str; 3] = ["none", "7 3", "2 3"];
const CHARACTER_WIDTH: f64 = 6.2;
const STYLE: &str = "svg.plot{font:11px system-ui,sans-serif;fill:#24292f}.plot .back{fill:#fff}\
    .plot .grid{stroke:#8883}.plot .title{font-size:13px;font-weight:600}\
    .plot polyline{fill:none;stroke-width:1.8;stroke-linejoin:round}\
    @media(prefers-color-scheme:dark){svg.plot{fill:#dde3ea}.plot .back{fill:#14181d}}";

/// One panel. Both axes start at zero, and the horizontal one is in seconds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Chart {
    /// What is drawn, with its unit.
    pub title: String,
    /// Each line's name and points.
    pub lines: Vec<(String, Vec<(f64, f64)>)>,
}

impl Chart {
    fn points(&self) -> impl Iterator<Item = &(f64, f64)> {
        self.lines.iter().flat_map(|(_, points)| points)
    }

    fn highest(&self) -> f64 {
        self.points().map(|point| point.1).fold(0.0, f64::max)
    }

    fn draw(&self, svg: &mut String, highest: f64) -> fmt::Result {
        let latest = self.points().map(|point| point.0).fold(1.0, f64::max);
        let (x_step, y_step) = (round_step(latest / 6.0), round_step(highest / 4.0));
        let top = y_step * (highest / y_step).ceil().max(1.0);
        let x = |value: f64| LEFT + (RIGHT - LEFT) * value / latest;
        let y = |value: f64| BOTTOM - (BOTTOM - TOP) * value / top;

        write!(svg, r#"<text class="title" x="12" y="20">{}</text>"#, Escaped(&self.title))?;
        for value in ticks(y_step, top) {
            let (y, label_x) = (y(value), LEFT - 6.0);
            write!(svg, r#"<path class="grid" d="M{LEFT} {y:.1}H{RIGHT}"/>"#)?;
            write!(svg, r#"<text x="{label_x}" y="{y:.1}" dy="4" text-anchor="end">{value}</text>"#)?;
        }
        for value in ticks(x_step, latest) {
            write!(
                svg,
                r#"<text x="{:.1}" y="{BOTTOM}" dy="16" text-anchor="middle">{value} s</text>"#,
                x(value)
            )?;
        }
        // The first lines are drawn last, on top.
        for (index, (name, points)) in self.lines.iter().enumerate().rev() {
            write!(svg, r#"<polyline {} points=""#, stroke(index))?;
            points.iter().try_for_each(|point| write!(svg, "{:.1},{:.1} ", x(point.0), y(point.1)))?;
            write!(svg, r#""><title>{}</title></polyline>"#, Escaped(name))?;
        }
        self.draw_legend(svg)
    }

    fn draw_legend(&self, svg: &mut String) -> fmt::Result {
        let mut x = 12.0;
        for (index, (name, _)) in self.lines.iter().enumerate() {
            let width = 28.0 + CHARACTER_WIDTH * name.chars().count() as f64;
            let left = self.lines.len() - index;
            if index == COLOURS.len() || x + width > WIDTH - if left > 1 { 66.0 } else { 0.0 } {
                return write!(svg, r#"<text x="{x}" y="39">+{left} more</text>"#);
            }
            write!(svg, r#"<polyline {} points="{x},35 {},35"/>"#, stroke(index), x + 16.0)?;
            write!(svg, r#"<text x="{}" y="39">{}</text>"#, x + 20.0, Escaped(name))?;
            x += width;
        }
        Ok(())
    }
}

/// Makes a [`Chart`] of bounded size from a sample each second.
pub(crate) struct Tracer {
    chart: Chart,
    line_stride: usize,
    seconds_per_point: u64,
}

impl Tracer {
    const MAX_LINES: usize = 40;
    const MAX_POINTS: u64 = 400;

    pub(crate) fn new(
        title: &str,
        names: impl IntoIterator<Item: ToString, IntoIter: ExactSizeIterator>,
        duration: Duration,
    ) -> Self {
        let names = names.into_iter();
        let line_stride = names.len().div_ceil(Self::MAX_LINES).max(1);
        let title = if line_stride > 1 { format!("{title} (1 in {line_stride})") } else { title.into() };
        let lines = names.step_by(line_stride).map(|name| (name.to_string(), Vec::new())).collect();
        Self {
            chart: Chart { title, lines },
            line_stride,
            seconds_per_point: duration.as_secs().div_ceil(Self::MAX_POINTS),
        }
    }

    /// Takes a value for each name, if it has one.
    pub(crate) fn add(&mut self, at: Duration, values: impl IntoIterator<Item = Option<f64>>) {
        if at.as_secs().is_multiple_of(self.seconds_per_point) {
            for ((_, points), value) in
                self.chart.lines.iter_mut().zip(values.into_iter().step_by(self.line_stride))
            {
                points.extend(value.map(|value| (at.as_secs_f64(), value)));
            }
        }
    }

    pub(crate) fn finish(self) -> Chart {
        self.chart
    }
}

/// Draws rows of charts. Those in one row share a vertical scale, so that they can be compared.
pub fn svg(rows: &[Vec<Chart>]) -> String {
    let width = WIDTH * rows.iter().map(Vec::len).max().unwrap_or(0) as f64;
    let height = HEIGHT * rows.len() as f64;
    let mut svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" class="plot" role="img" width="{width}" viewBox="0 0 {width} {height}"><style>{STYLE}</style><rect class="back" width="{width}" height="{height}"/>"#
    );
    for (row, charts) in rows.iter().enumerate() {
        let highest = charts.iter().map(Chart::highest).fold(0.0, f64::max);
        for (column, chart) in charts.iter().enumerate() {
            svg +=
                &format!("\n<g transform=\"translate({} {})\">", WIDTH * column as f64, HEIGHT * row as f64);
            chart.draw(&mut svg, highest).expect("a string takes any text");
            svg += "</g>";
        }
    }
    svg + "\n</svg>\n"
}

fn stroke(line: usize) -> String {
    match COLOURS.get(line) {
        Some(colour) => format!(r#"stroke="{colour}" stroke-dasharray="{}""#, DASHES[line % DASHES.len()]),
        None => r##"stroke="#8886""##.into(),
    }
}

/// The least of 1, 2 and 5 times a power of ten that is at least this.
fn round_step(least: f64) -> f64 {
    let power = if least > 0.0 { 10_f64.powf(least.log10().floor()) } else { 1.0 };
    [1.0, 2.0, 5.0].into_iter().map(|digit| digit * power).find(|step| *step >= least).unwrap_or(10.0 * power)
}

fn ticks(step: f64, last: f64) -> impl Iterator<Item = f64> {
    (0..=(last / step + 1e-9) as u32).map(move |tick| (f64::from(tick) * step * 1e9).round() / 1e9)
}

/// Text that stays text in HTML and SVG.
pub(crate) struct Escaped<'a>(pub(crate) &'a str);

impl Display for Escaped<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| match character {
            '<' | '>' | '&' | '"' | '\'' => write!(out, "&#{};", character as u32),
            _ if character.is_control() => out.write_char(' '),
            _ => out.write_char(character),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_text_and_an_empty_or_flat_chart_has_real_coordinates() {
        let flat =
            Chart { title: "a & b".into(), lines: vec![("<script>".into(), vec![(0.0, 0.0), (2.0, 0.0)])] };
        let svg = svg(&[vec![flat, Chart::default()]]);
        assert!(svg.contains("&#60;script&#62;") && svg.contains("a &#38; b") && !svg.contains("NaN"));
    }

    #[test]
    fn ticks_are_round() {
        assert_eq!(Vec::from_iter(ticks(round_step(0.3 / 4.0), 0.3)), [0.0, 0.1, 0.2, 0.3]);
        assert_eq!([round_step(24.0), round_step(51.0), round_step(0.0)], [50.0, 100.0, 1.0]);
    }
}
