//! Masks the variable parts of a line, for `similar:` and `| patterns`: numbers, paths, hashes and times.
//!
//! Masking only copies text or replaces it. So each piece of a masked line that has no space and no placeholder is also
//! in the line itself, and an index can look for it.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use regex_automata::meta::Regex;

/// Stands for each masked part. There is only one kind, since a short hash can look like a number.
pub const PLACEHOLDER: &str = "<*>";

/// Matches a URL, or else a word with a slash or a backslash.
static LOCATION: LazyLock<Regex> = LazyLock::new(|| {
    let letter = r#"[^ '"`‘’“”()\[\]{}<>,;=|:]"#;
    let url = r#"[a-zA-Z][a-zA-Z0-9+]*://[^ '"`‘’“”()<>]+"#;
    Regex::new(&format!(r"{url}|(?-u:\b[A-Za-z]:[/\\]){letter}*|{letter}*[/\\]{letter}*")).expect("valid")
});

/// Matches an error code, or else a run of variable parts with what joins them, such as `1.2.3` or `Apr 7 12:57:33 UTC`.
static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
    let code = r"\b[A-Z]{1,4}\d{3,4}\b";
    let uuid = r"[[:xdigit:]]{8}(?:-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}";
    let hash = r"\b(?:[[:xdigit:]]{7,}|[[:xdigit:]]{5}\d)\b";
    let random = r"\b[A-Za-z]+\d+[A-Za-z]+\d[[:alnum:]]*";
    let weekday = "(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? ";
    let month = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec) ";
    let number = format!(r"(?:\b(?:{weekday})?{month}|\b{weekday}|\B-)?\b\d[[:alnum:]]*|\d+");
    let unit = r" (?:[num]?s|secs?|seconds?|mins?|minutes?|hours?|[AP]M|UTC|GMT)\b";
    let part = format!(r"(?:<\*>|{uuid}|{hash}|{random}|{number})(?:{unit})?");
    Regex::new(&format!(r"(?-u:{code}|{part}(?:(?:[.,:/+-]| [+-]?){part})*)")).expect("valid")
});

/// Returns a line with single spaces, and with a [`PLACEHOLDER`] for each variable part.
///
/// An error code such as `E0308` is kept, since it names the error. So is the host of a URL.
pub fn mask(line: &str) -> String {
    let spaced = Vec::from_iter(line.split_whitespace()).join(" ");
    let without_paths = if spaced.contains(['/', '\\']) {
        replace(&spaced, &LOCATION, variable_part_of_location)
    } else {
        Cow::from(&spaced)
    };
    let is_error_code = |text: &str| {
        let digits = text.trim_start_matches(|letter: char| letter.is_ascii_uppercase());
        (1..=4).contains(&(text.len() - digits.len()))
            && (3..=4).contains(&digits.len())
            && digits.bytes().all(|byte| byte.is_ascii_digit())
    };
    replace(&without_paths, &VARIABLE, |text| (!is_error_code(text)).then_some(0..text.len())).into_owned()
}

/// Returns the part of a URL after its host, or a whole path. A word such as `I/O` or `3/4` is not a path.
fn variable_part_of_location(text: &str) -> Option<Range<usize>> {
    let text = text.trim_end_matches(['.', ':', ',', ';']);
    if let Some((_, address)) = text.split_once("://") {
        let (_, page) = address.split_once('/').filter(|(_, page)| !page.is_empty())?;
        return Some(text.len() - page.len()..text.len());
    }
    let is_short = |side: &str| (1..=2).contains(&side.len());
    let is_pair = text.split_once('/').is_some_and(|(left, right)| {
        (is_short(left) || is_short(right))
            && [left, right].iter().all(|side| !side.is_empty() && !side.contains(['/', '.', '~']))
    });
    (text.contains(char::is_alphabetic) && !is_pair).then_some(0..text.len())
}

/// Replaces the range that `variable_part` picks within each match of the regex.
fn replace<'a>(text: &'a str, regex: &Regex, variable_part: impl Fn(&str) -> Option<Range<usize>>) -> Cow<'a, str> {
    let mut replaced = String::new();
    let mut copied = 0;
    for found in regex.find_iter(text) {
        if let Some(part) = variable_part(&text[found.range()]) {
            replaced += &text[copied..found.start() + part.start];
            replaced += PLACEHOLDER;
            copied = found.start() + part.end;
        }
    }
    if copied == 0 { Cow::Borrowed(text) } else { Cow::Owned(replaced + &text[copied..]) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variable_parts_are_masked() {
        for (lines, expected) in [
            (&["took  12ms", "took 1m 30s", "took 1.5 seconds", "\ttook 00:01:02.5 "][..], "took <*>"),
            (&["src/gear.c:41:9: error: no gear", r"C:\w\a.c:3: error: no gear"], "<*>: error: no gear"),
            (&["cannot open '/tmp/x1'.", "cannot open 'build/out'.", "cannot open '~/a'."], "cannot open '<*>'."),
            (
                &["HEAD is at 1a2b3c4", "HEAD is at 1234567", "HEAD is at deadbee", "HEAD is at 0x7ffd"],
                "HEAD is at <*>",
            ),
            (&["id ab12cdef-beef-4abc-8def-0123456789ab gone", "id a5yhm5wyxutf6 gone"], "id <*> gone"),
            (
                &["at 2025-04-07T12:57:33.29Z", "at Mon Apr  7 12:57:33 UTC 2025", "at Tue, 08 Apr 2025 1:05 PM"],
                "at <*>",
            ),
            (&["worker3 exit -1 [2/10]", "worker12 exit 137 [10/10]"], "worker<*> exit <*> [<*>]"),
            (&["GET https://a.org/x?y=1 failed", "GET https://a.org/z/2 failed"], "GET https://a.org/<*> failed"),
            (&["error[E0308]: I/O is n/a at 5 MB/s"], "error[E0308]: I/O is n/a at <*> MB/s"),
            (&["tests/a.py::test_x[3] FAILED"], "<*>::test_x[<*>] FAILED"),
            (&["connect to 10.0.0.1:5432", "connect to 192.168.1.20:80"], "connect to <*>"),
        ] {
            for line in lines.iter().chain([&expected]) {
                assert_eq!(mask(line), expected, "{line}");
            }
        }
    }
}
