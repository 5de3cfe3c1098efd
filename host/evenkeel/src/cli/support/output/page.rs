//! Cuts a long listing to one page.

use crate::args::Page;

impl Page {
    /// Cuts the entries to the limit. It returns a footer that says how to see the rest, if there are more.
    pub(crate) fn cut<T>(self, entries: &mut Vec<T>, number_of: impl Fn(&T) -> i64) -> String {
        let has_more = entries.len() > self.limit;
        entries.truncate(self.limit);

        match entries.last() {
            Some(last) if has_more => format!("There are more: add --after {}", number_of(last)),
            _ => String::new(),
        }
    }
}
