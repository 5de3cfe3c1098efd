//! The rows of the comparison table, in Markdown.

use std::fmt;

/// One figure of ours beside another.
pub struct Row<'a> {
    /// What was measured.
    pub work: &'a str,
    /// What it is compared with.
    pub beside: &'a str,
    /// Ours, then the other.
    pub figures: [f64; 2],
    /// Of both figures.
    pub unit: Unit,
    /// On the ratio.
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
    /// Ours over the other.
    AtMost(f64),
    /// Ours over the other.
    AtLeast(f64),
    /// The other over ours.
    TimesLess(f64),
    /// The row only explains another.
    None,
}

impl Row<'_> {
    /// The table's first two lines.
    pub const HEAD: &'static str =
        "| Work | Takes | Beside | Takes | Ratio | Goal |\n|---|---|---|---|---|---|";

    /// Writes it to standard output.
    pub fn print(&self) {
        let Self { work, beside, figures: [ours, other], unit, goal } = *self;
        let (ratio, inverse) = (ours / other, other / ours);
        let (ratio, goal, holds) = match goal {
            Goal::AtMost(most) => (format!("{ratio:.2}x"), format!("at most {most}x"), ratio <= most),
            Goal::AtLeast(least) => (format!("{ratio:.2}x"), format!("at least {least}x"), ratio >= least),
            Goal::TimesLess(times) => {
                (format!("{inverse:.1}x less"), format!("{times}x less"), inverse >= times)
            }
            Goal::None => (format!("{ratio:.2}x"), String::new(), true),
        };
        let (ours, other, verdict) =
            (Figure(ours, unit), Figure(other, unit), if holds { "" } else { ": **missed**" });
        println!("| {work} | {ours} | {beside} | {other} | {ratio} | {goal}{verdict} |");
    }
}

struct Figure(f64, Unit);

impl fmt::Display for Figure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scale, unit) = match *self {
            Self(..1e-6, Unit::Seconds) => (1e9, " ns"),
            Self(..1e-3, Unit::Seconds) => (1e6, " µs"),
            Self(_, Unit::Seconds) => (1e3, " ms"),
            Self(..1e6, Unit::PerSecond) => (1e-3, " k/s"),
            Self(_, Unit::PerSecond) => (1e-6, " M/s"),
        };
        let value = self.0 * scale;
        let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
        write!(out, "{value:.decimals$}{unit}")
    }
}
