//! The `grpc-timeout` header.

use std::time::Duration;

use http::{HeaderMap, HeaderValue};

const NAME: &str = "grpc-timeout";
/// The header has at most eight digits.
const MAX_AMOUNT: u128 = 99_999_999;

/// Returns the time that the caller had left.
pub(crate) fn read(headers: &HeaderMap) -> Option<Duration> {
    let header = headers.get(NAME)?.to_str().ok()?;
    let (amount, unit) = header.split_at_checked(header.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(amount.parse().ok()?)
}

/// Takes off the time that a call was held up. A deadline that is days away is left alone.
pub(crate) fn shorten(headers: &mut HeaderMap, by: Duration) {
    let Some(before) = read(headers) else { return };
    let millis_left = before.saturating_sub(by).as_millis().max(1);
    if millis_left <= MAX_AMOUNT
        && let Ok(value) = HeaderValue::try_from(format!("{millis_left}m"))
    {
        headers.insert(NAME, value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_in_any_unit_is_shortened_and_nonsense_is_left() {
        for (before, after) in
            [("70S", "69000m"), ("2500000u", "1500m"), ("5n", "1m"), ("999H", "999H"), ("S", "S"), ("", "")]
        {
            let mut headers =
                HeaderMap::from_iter([(NAME.parse().unwrap(), HeaderValue::from_static(before))]);
            shorten(&mut headers, Duration::from_secs(1));
            assert_eq!(headers[NAME], after);
        }
    }
}
