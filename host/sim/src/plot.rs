//! Line charts as SVG that needs no script, font or other file, and follows the reader's colour scheme.

use std::fmt::{self, Display, Write};

const WIDTH: f64 = 440.0;
const HEIGHT: f64 = 250.0;
const LEFT: f64 = 52.0;
const RIGHT: f64 = WIDTH - 18.0;
const TOP: f64 = 52.0;
const BOTTOM: f64 = HEIGHT - 38.0;
/// These are Okabe and Ito's colours, which colour-blind readers can tell apart. Further lines are grey and unnamed.
const COLOURS: [&str; 6] = ["#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9"];
/// The dashes differ so that lines that coincide still show.
const DASHES: [&str; 3] = ["none", "7 3", "2 3"];
const CHARACTER_WIDTH: f64 = 6.2;
/// The legend keeps this much room for its "+N more".
const MORE_WIDTH: f64 = 66.0;
const STYLE: &str = "svg.plot{font:11px system-ui,sans-serif;fill:#24292f}.plot .back{fill:#fff}\
    .plot .grid{stroke:#8883}.plot .title{font-size:13px;font-weight:600}\
    .plot polyline{fill:none;stroke-width:1.8;stroke-linejoin:round}\
    @media(prefers-color-scheme:dark){svg.plot{fill:#dde3ea}.plot .back{fill:#14181d}}";

/// One panel. Both axes start at zero, and the horizontal one is in seconds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Chart {
    /// What is drawn, with its unit.
    pub title: String,
    /// The lines, in the order of the legend.
    pub lines: Vec<Line>,
}

/// One line of a [`Chart`].
#[derive(Clone, Debug, PartialEq)]
pub struct Line {
    /// The line's name in the legend.
    pub name: String,
    /// The points, in order of time.
    pub points: Vec<Point>,
}

/// One point of a [`Line`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    /// The place on the horizontal axis.
    pub seconds: f64,
    /// The place on the vertical axis.
    pub value: f64,
}

impl Chart {
    fn points(&self) -> impl Iterator<Item = &Point> {
        self.lines.iter().flat_map(|line| &line.points)
    }

    fn highest(&self) -> f64 {
        self.points().map(|point| point.value).fold(0.0, f64::max)
    }

    fn draw(&self, svg: &mut String, highest: f64) -> fmt::Result {
        let latest = self.points().map(|point| point.seconds).fold(1.0, f64::max);
        let x_step = round_step(latest / 6.0);
        let y_step = round_step(highest / 4.0);
        let top = y_step * (highest / y_step).ceil().max(1.0);
        let x = |value: f64| LEFT + (RIGHT - LEFT) * value / latest;
        let y = |value: f64| BOTTOM - (BOTTOM - TOP) * value / top;

        write!(svg, r#"<text class="title" x="12" y="20">{}</text>"#, Escaped(&self.title))?;
        for value in ticks(y_step, top) {
            let y = y(value);
            let label_x = LEFT - 6.0;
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
        for (index, Line { name, points }) in self.lines.iter().enumerate().rev() {
            write!(svg, r#"<polyline {} points=""#, stroke(index))?;
            for point in points {
                write!(svg, "{:.1},{:.1} ", x(point.seconds), y(point.value))?;
            }
            write!(svg, r#""><title>{}</title></polyline>"#, Escaped(name))?;
        }
        self.draw_legend(svg)
    }

    fn draw_legend(&self, svg: &mut String) -> fmt::Result {
        let mut x = 12.0;
        for (index, Line { name, .. }) in self.lines.iter().enumerate() {
            let width = 28.0 + CHARACTER_WIDTH * name.chars().count() as f64;
            let remaining = self.lines.len() - index;
            let reserved = if remaining > 1 { MORE_WIDTH } else { 0.0 };
            if index == COLOURS.len() || x + width > WIDTH - reserved {
                return write!(svg, r#"<text x="{x}" y="39">+{remaining} more</text>"#);
            }

            write!(svg, r#"<polyline {} points="{x},35 {},35"/>"#, stroke(index), x + 16.0)?;
            write!(svg, r#"<text x="{}" y="39">{}</text>"#, x + 20.0, Escaped(name))?;
            x += width;
        }
        Ok(())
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

/// Rounds up to 1, 2 or 5 times a power of ten.
fn round_step(least: f64) -> f64 {
    let power = if least > 0.0 { 10_f64.powf(least.log10().floor()) } else { 1.0 };
    [1.0, 2.0, 5.0].into_iter().map(|digit| digit * power).find(|step| *step >= least).unwrap_or(10.0 * power)
}

/// Returns the multiples of `step` up to `last`, rounded so that 0.3 is not printed as 0.30000000000000004.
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
        let points = [0.0, 2.0].map(|seconds| Point { seconds, value: 0.0 }).into();
        let flat = Chart { title: "a & b".into(), lines: vec![Line { name: "<script>".into(), points }] };
        let svg = svg(&[vec![flat, Chart::default()]]);
        assert!(svg.contains("&#60;script&#62;") && svg.contains("a &#38; b") && !svg.contains("NaN"));
    }

    #[test]
    fn ticks_are_round() {
        assert_eq!(Vec::from_iter(ticks(round_step(0.3 / 4.0), 0.3)), [0.0, 0.1, 0.2, 0.3]);
        assert_eq!([round_step(24.0), round_step(51.0), round_step(0.0)], [50.0, 100.0, 1.0]);
    }
}
