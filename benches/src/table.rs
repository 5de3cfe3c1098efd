//! The rows of the comparison table, in Markdown.

use std::fmt;

/// One figure of ours beside another.
pub struct Row<'a> {
    /// What was measured.
    pub work: &'a str,
    /// What it is compared with.
    pub beside: &'a str,
    /// Our figure, and then the other.
    pub figures: [f64; 2],
    /// The unit of both figures.
    pub unit: Unit,
    /// What the ratio of the figures should be.
    pub goal: Goal,
}

/// What a figure counts.
#[derive(Clone, Copy)]
pub enum Unit {
    /// A time.
    Seconds,
    /// A rate.
    PerSecond,
}

/// What a ratio should be.
#[derive(Clone, Copy)]
pub enum Goal {
    /// Our figure is at most this many times the other.
    AtMost(f64),
    /// Our figure is at least this many times the other.
    AtLeast(f64),
    /// The other figure is at least this many times ours.
    TimesLess(f64),
    /// The row only explains another.
    None,
}

impl Row<'_> {
    /// The table's first two lines.
    pub const HEAD: &'static str =
        "| Work | Takes | Beside | Takes | Ratio | Goal |\n|---|---|---|---|---|---|";

    /// Writes the row to standard output.
    pub fn print(&self) {
        let Self { work, beside, figures: [ours, other], unit, goal } = *self;
        let ratio = ours / other;
        let inverse = other / ours;

        let shown_ratio = match goal {
            Goal::TimesLess(_) => format!("{inverse:.1}x less"),
            _ => format!("{ratio:.2}x"),
        };
        let is_met = match goal {
            Goal::AtMost(most) => ratio <= most,
            Goal::AtLeast(least) => ratio >= least,
            Goal::TimesLess(times) => inverse >= times,
            Goal::None => true,
        };
        let verdict = if is_met { "" } else { ": **missed**" };

        println!(
            "| {work} | {} | {beside} | {} | {shown_ratio} | {goal}{verdict} |",
            unit.show(ours),
            unit.show(other)
        );
    }
}

impl fmt::Display for Goal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AtMost(most) => write!(out, "at most {most}x"),
            Self::AtLeast(least) => write!(out, "at least {least}x"),
            Self::TimesLess(times) => write!(out, "{times}x less"),
            Self::None => Ok(()),
        }
    }
}

impl Unit {
    fn show(self, value: f64) -> String {
        match self {
            Self::Seconds if value < 1e-6 => three_digits(value * 1e9, "ns"),
            Self::Seconds if value < 1e-3 => three_digits(value * 1e6, "µs"),
            Self::Seconds => three_digits(value * 1e3, "ms"),
            Self::PerSecond if value < 1e6 => three_digits(value * 1e-3, "k/s"),
            Self::PerSecond => three_digits(value * 1e-6, "M/s"),
        }
    }
}

fn three_digits(value: f64, suffix: &str) -> String {
    let decimals = match value {
        ..10.0 => 2,
        ..100.0 => 1,
        _ => 0,
    };
    format!("{value:.decimals$} {suffix}")
}
