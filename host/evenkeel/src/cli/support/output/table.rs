//! Lays out text in columns for a terminal.

use unicode_width::UnicodeWidthStr;

use super::printable;

const COLUMN_GAP: usize = 2;

/// Lays out left-aligned columns under a header.
pub(crate) fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let header = header.map(String::from);
    grid([header].into_iter().chain(rows).map(Vec::from))
}

/// Lays out a table whose header is its first row.
pub(crate) fn grid(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let rows: Vec<Vec<_>> =
        rows.into_iter().map(|row| row.iter().map(|cell| printable(cell)).collect()).collect();

    let mut widths = vec![0; rows.first().map_or(0, Vec::len)];
    for row in &rows {
        for (cell, width) in row.iter().zip(&mut widths) {
            *width = cell.width().max(*width);
        }
    }

    rows.iter().map(|row| line(row, &widths)).collect()
}

fn line(row: &[String], widths: &[usize]) -> String {
    let mut line = String::new();
    for (cell, width) in row.iter().zip(widths) {
        line += cell;
        line += &" ".repeat(width + COLUMN_GAP - cell.width());
    }
    format!("{}\n", line.trim_end())
}

#[cfg(test)]
mod tests {
    use super::table;

    #[test]
    fn a_table_keeps_names_as_text() {
        let text = table(["NAME", "N"], [["a\n\x1b[2J".into(), "1".into()], ["é".into(), "2".into()]]);
        assert_eq!(text, "NAME          N\na\\n\\u{1b}[2J  1\né             2\n");
    }

    #[test]
    fn wide_characters_and_combining_marks_keep_the_columns_in_line() {
        let text = table(["NAME", "N"], [["注文票".into(), "1".into()], ["e\u{301}".into(), "2".into()]]);
        assert_eq!(text, "NAME    N\n注文票  1\ne\u{301}       2\n");
    }
}
