//! Comparisons as one HTML page that needs no script and no other file.

use std::fmt::{self, Write};

use crate::plot::{self, Chart, Escaped};
use crate::{Comparison, Row};

const HEAD: &str = r#"<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>Evenkeel simulation</title>
<style>
:root{color-scheme:light dark;font:15px/1.5 system-ui,sans-serif;background:light-dark(#fff,#14181d);color:light-dark(#24292f,#dde3ea)}
body{max-width:84rem;margin:2rem auto;padding:0 1rem}h2{margin:2.5rem 0 0}svg{max-width:100%}
table{border-collapse:collapse;margin:1rem 0;font-variant-numeric:tabular-nums}
th,td{padding:.2rem .7rem;text-align:right;border-bottom:1px solid #8884}tr>:first-child{text-align:left}
.failed{color:light-dark(#b3261e,#ff8a80)}
</style>
<h1>Evenkeel simulation</h1>
"#;

/// Renders the page. Each section is a scenario's name, its description and its comparison.
pub fn html<'a>(
    seeds: u64,
    sections: impl IntoIterator<Item = (&'a str, &'a str, &'a Comparison)>,
) -> String {
    let mut page = format!(
        "{HEAD}<p>The tables cover {seeds} seeds, and the plots show the first. Charts side by side share their scale.</p>\n"
    );
    for (name, description, comparison) in sections {
        section(&mut page, name, description, comparison).expect("a string takes any text");
    }
    page + "</html>\n"
}

fn section(page: &mut String, name: &str, description: &str, comparison: &Comparison) -> fmt::Result {
    writeln!(page, "<h2>{}</h2>\n<p>{}</p>", Escaped(name), Escaped(description))?;
    figures_table(page, &comparison.rows)?;

    for row in &comparison.rows {
        for failure in &row.failures {
            writeln!(page, r#"<p class="failed">{} failed: {}</p>"#, Escaped(&row.policy), Escaped(failure))?;
        }
    }

    page.write_str(&plot::svg(&chart_grid(&comparison.rows)))
}

fn figures_table(page: &mut String, rows: &[Row]) -> fmt::Result {
    page.write_str("<table><tr><th>policy")?;
    for figure in rows[0].figures.keys() {
        write!(page, "<th>{}", figure.label())?;
    }

    for row in rows {
        write!(page, "\n<tr><td>{}", Escaped(&row.policy))?;
        for (figure, &value) in &row.figures {
            write!(page, "<td>{}", figure.show(value))?;
        }
    }
    page.write_str("</table>\n")
}

/// The grid has a line for each kind of chart, and a column for each policy.
fn chart_grid(rows: &[Row]) -> Vec<Vec<Chart>> {
    let titled_chart = |row: &Row, kind: usize| {
        let chart = row.first.charts[kind].clone();
        Chart { title: format!("{}: {}", row.policy, chart.title), ..chart }
    };
    let kinds = 0..rows[0].first.charts.len();
    kinds.map(|kind| rows.iter().map(|row| titled_chart(row, kind)).collect()).collect()
}
