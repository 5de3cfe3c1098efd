//! Scenario files. One that is accepted, and is small, is also run.

use std::time::Duration;

use evenkeel_sim::{Options, Scenario};

const LONGEST_RUN: Duration = Duration::from_secs(3);

/// The input is the file.
pub fn check(input: &[u8]) {
    let Some(scenario) = str::from_utf8(input).ok().and_then(|text| text.parse::<Scenario>().ok()) else {
        return;
    };

    if scenario.duration() <= LONGEST_RUN && !has_large_number(input) {
        let comparison =
            scenario.compare(&[], &Options { seeds: 1..2, guard: true, progress: &|_| () }).unwrap();
        evenkeel_sim::page::html(1, [("name", &scenario.description[..], &comparison)]);
    }
}

/// Whether the text has three digits in a row, an exponent, or a number in hexadecimal or octal.
fn has_large_number(text: &[u8]) -> bool {
    let is_in_number = |byte: &u8| byte.is_ascii_digit() || *byte == b'_';
    text.windows(3).any(|bytes| {
        let has_three_digits = bytes.iter().all(is_in_number);
        let has_exponent_or_base = bytes[0].is_ascii_digit() && b"eExo".contains(&bytes[1]);
        has_three_digits || has_exponent_or_base
    })
}
