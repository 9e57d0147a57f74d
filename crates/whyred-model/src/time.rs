//! Parses times and durations as people type them. Each error is a message for the user.

use std::ops::Range;

use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};

/// These date formats spell out the month, and so are unambiguous.
const SPELT_DATES: [&str; 4] = ["%B %d %Y", "%b %d %Y", "%d %B %Y", "%d %b %Y"];
const SPELT_CLOCKS: [&str; 4] = [" %H:%M:%S", " %H:%M", " %I:%M %p", ""];

/// Parses an ISO 8601 time as the period that it covers: `2024-11` is a month, and `2024-11-14T08:55` is a minute.
pub fn parse_period(text: &str) -> Result<Range<Timestamp>, String> {
    iso_period(text.trim()).ok_or_else(|| {
        format!("`{text}` is not a time; write it as 2024-11-14, 2024-11-14T08:55 or 2024-11-14T08:55:00+01:00")
    })
}

/// Parses a time in ISO 8601, or with the month's name as on GitHub's pages. A time without an offset is in UTC.
pub fn parse_moment(text: &str) -> Result<Timestamp, String> {
    match spelt_moment(text) {
        Some(time) => Ok(time),
        None => Ok(parse_period(text)?.start),
    }
}

/// Parses a duration such as `90` (seconds), `10m`, `1h30m`, `7d` or `2w`. A negative duration is an error.
pub fn parse_duration(text: &str) -> Result<SignedDuration, String> {
    let seconds = text.parse::<u32>().ok().map(|seconds| SignedDuration::from_secs(seconds.into()));
    let with_units = || {
        let span: Span = text.to_ascii_lowercase().parse().ok()?;
        span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()
    };
    seconds
        .or_else(with_units)
        .filter(|duration| !duration.is_negative())
        .ok_or_else(|| format!("`{text}` is not a duration; write it as 90s, 10m, 1h30m, 7d or 2w"))
}

fn iso_period(text: &str) -> Option<Range<Timestamp>> {
    let text = text.to_ascii_uppercase().replace('/', "-");
    let text = text.strip_suffix(" UTC").unwrap_or(&text);
    let (date, rest) = text.split_at_checked(text.len().min(10))?;
    let (clock, offset) = rest.split_at(rest.find(['Z', '+', '-']).unwrap_or(rest.len()));
    let (start, length) = match (date.len(), clock.trim_end().len()) {
        (4, 0) => (format!("{date}-01-01T00"), Span::new().years(1)),
        (7, 0) => (format!("{date}-01T00"), Span::new().months(1)),
        (10, 0) => (format!("{date}T00"), Span::new().days(1)),
        (10, 3) => (format!("{date}{clock}"), Span::new().hours(1)),
        (10, 6) => (format!("{date}{clock}"), Span::new().minutes(1)),
        (10, 9) => (format!("{date}{clock}"), Span::new().seconds(1)),
        (10, _) => (format!("{date}{clock}"), Span::new().microseconds(1)),
        _ => return None,
    };
    let start: DateTime = start.trim_end().parse().ok()?;
    let offset = if offset.is_empty() { "Z" } else { offset };
    let with_offset = |civil: DateTime| format!("{civil}{offset}").parse::<Timestamp>().ok();
    Some(with_offset(start)?..with_offset(start.checked_add(length).ok()?)?)
}

fn spelt_moment(text: &str) -> Option<Timestamp> {
    let is_filler = |word: &&str| word.is_empty() || ["at", "utc"].contains(&word.to_ascii_lowercase().as_str());
    let words: Vec<&str> = text.split([' ', ',', '-', '\u{a0}', '\u{202f}']).filter(|word| !is_filler(word)).collect();
    let text = words.join(" ");
    let mut formats = SPELT_DATES.iter().flat_map(|date| SPELT_CLOCKS.map(|clock| format!("{date}{clock}")));
    let civil = formats.find_map(|format| {
        DateTime::strptime(&format, &text).or_else(|_| Date::strptime(&format, &text).map(DateTime::from)).ok()
    })?;
    // A two-digit year would otherwise be read as one of the first century.
    if civil.year() < 1970 {
        return None;
    }
    TimeZone::UTC.to_timestamp(civil).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_period_is_as_long_as_its_last_unit() {
        for (text, start, end) in [
            ("2024", "2024-01-01T00:00:00Z", "2025-01-01T00:00:00Z"),
            ("2024-02", "2024-02-01T00:00:00Z", "2024-03-01T00:00:00Z"),
            ("2024/02/29", "2024-02-29T00:00:00Z", "2024-03-01T00:00:00Z"),
            ("2024-11-14+02:00", "2024-11-13T22:00:00Z", "2024-11-14T22:00:00Z"),
            ("2024-11-14 08:55", "2024-11-14T08:55:00Z", "2024-11-14T08:56:00Z"),
            ("2024-11-14t08:55:10-01:00", "2024-11-14T09:55:10Z", "2024-11-14T09:55:11Z"),
        ] {
            assert_eq!(parse_period(text), Ok(start.parse().unwrap()..end.parse().unwrap()), "{text}");
        }
    }

    #[test]
    fn spelt_dates_are_read_and_ambiguous_ones_refused() {
        for text in
            ["November 4, 2024 18:55", "4 nov 2024, 18:55", "NOV 04, 2024 at 6:55 PM", "2024-11-04 18:55:00 UTC"]
        {
            assert_eq!(parse_moment(text), Ok("2024-11-04T18:55:00Z".parse().unwrap()), "{text}");
        }
        for text in ["01/02/2024", "04-Nov-24", "soon", "2024-13-01", "2024-11-1é", ""] {
            assert!(parse_moment(text).is_err(), "{text}");
        }
    }

    #[test]
    fn durations() {
        for (text, seconds) in
            [("90", 90), ("10m", 600), ("1h30m", 5400), ("1.5h", 5400), ("7D", 604_800), ("2w", 1_209_600)]
        {
            assert_eq!(parse_duration(text), Ok(SignedDuration::from_secs(seconds)), "{text}");
        }
        assert!(parse_duration("-5m").is_err() && parse_duration("1mo").is_err());
    }
}
