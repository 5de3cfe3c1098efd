//! Guesses what was meant by a name or a line that was refused.

const INVISIBLE_SPACES: [char; 3] = ['\u{a0}', '\u{200b}', '\u{202f}'];
/// A name is suggested only above this likeness, on a scale from 0 to 1.
const MIN_LIKENESS: f64 = 0.75;
/// A name that contains the unknown one has at least this likeness.
const LIKENESS_OF_A_PART: f64 = 0.9;

/// Adds a line to an error's message that points out an invisible character or the nearest valid name.
pub(crate) fn with_suggestion(message: String) -> String {
    if message.contains("parse error") && message.contains(INVISIBLE_SPACES) {
        let hint = "that line has a no-break or zero-width space; type it again";
        return format!("{}\n{hint}", message.trim_end());
    }

    match nearest_expected(&message) {
        Some(name) => format!("{}\ndid you mean `{name}`?", message.trim_end()),
        None => message,
    }
}

/// Picks the nearest name from serde's "unknown field `x`, expected one of `a`, `b`".
fn nearest_expected(message: &str) -> Option<&str> {
    let (_, rest) =
        message.split_once("unknown field `").or_else(|| message.split_once("unknown variant `"))?;
    let (unknown, expected) = rest.lines().next()?.split_once("`, expected")?;
    let quoted_names = expected.split('`').skip(1).step_by(2);
    nearest(unknown, quoted_names)
}

/// Picks the known name that is most like the unknown one, if any is like it at all.
pub(crate) fn nearest<'a>(unknown: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let unknown = unknown.to_lowercase();
    let likeness = |name: &str| {
        let by_spelling = strsim::jaro_winkler(&unknown, name);
        if name.contains(&unknown) { by_spelling.max(LIKENESS_OF_A_PART) } else { by_spelling }
    };

    let best = known.max_by(|left, right| likeness(left).total_cmp(&likeness(right)))?;
    (likeness(best) > MIN_LIKENESS).then_some(best)
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_invisible_space_is_pointed_out() {
        let error = toml::from_str::<toml::Table>("paused\u{a0}= false").unwrap_err();
        assert!(super::with_suggestion(error.to_string()).ends_with("type it again"));
    }
}
