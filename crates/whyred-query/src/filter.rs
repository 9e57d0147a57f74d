//! Filters on fields: which values they accept.

use std::ops::Range;

use jiff::{SignedDuration, Timestamp};
use memchr::memmem;
use whyred_model::{Blame, Class, Conclusion, VerdictKind, fold, time};

use crate::{Column, ColumnType, Field, TOLERATED};

/// Names that filter without being a field's own.
const OTHER_NAMES: [&str; 6] = ["is", "since", "until", "saved", "log", "error"];
/// What people call a filter elsewhere, and what it is called here.
const SYNONYMS: [(&str, &str); 11] = [
    ("after", "since"),
    ("before", "until"),
    ("conclusion", "is"),
    ("status", "is"),
    ("result", "is"),
    ("repository", "repo"),
    ("commit", "sha"),
    ("name", "job"),
    ("date", "created"),
    ("author", "actor"),
    ("exit_code", "exit"),
];

/// A filter such as `name:a,b`, which holds when any of its values does.
#[derive(Clone, Debug, PartialEq)]
pub struct Filter {
    pub(crate) name: String,
    values: Vec<String>,
    field: Field,
    tests: Vec<Test>,
}

/// What one value of a filter asks of a job.
#[derive(Clone, Debug, PartialEq)]
enum Test {
    /// The folded pieces between the `*`s.
    Glob(Vec<Vec<u8>>),
    /// The whole value of `name:=value`, in its exact case.
    Verbatim(String),
    Between(Range<i64>),
    NoOlderThan(SignedDuration),
    OlderThan(SignedDuration),
    Verdict(VerdictKind),
}

impl Filter {
    pub(crate) fn is_name(name: &str) -> bool {
        OTHER_NAMES.contains(&name) || Field::from_name(name).is_some_and(|field| field != Field::Conclusion)
    }

    /// Builds the filter `name:values`. An error has the index of the unusable value, and says what would work.
    pub(crate) fn new(name: &str, values: Vec<String>) -> Result<Self, (usize, String)> {
        let field = match name {
            "is" => Field::Conclusion,
            "since" | "until" => Field::Created,
            _ => Field::from_name(name).ok_or_else(|| (0, format!("there is no field `{name}`")))?,
        };
        let tests =
            values.iter().enumerate().map(|(index, value)| test(name, &field, value).map_err(|why| (index, why)));
        let tests = tests.collect::<Result<_, _>>()?;
        Ok(Self { name: name.to_owned(), values, field, tests })
    }

    /// Returns true if `name:=value` asks for a whole text. For a number or a time, the `=` is a comparison.
    pub(crate) fn can_be_verbatim(name: &str) -> bool {
        let is_text = |field: Field| matches!(Column::of_field(field).kind, ColumnType::Text | ColumnType::Untyped);
        name == "is" || Field::from_name(name).is_some_and(is_text)
    }

    /// Builds the filter `name:=values`, for a name that [`Self::can_be_verbatim`] accepts.
    pub(crate) fn verbatim(name: &str, values: Vec<String>) -> Result<Self, (usize, String)> {
        match Field::from_name(name) {
            // These have fixed values, which are whole already.
            None | Some(Field::Class | Field::Blame) => Self::new(name, values),
            Some(field) => {
                let tests = values.iter().cloned().map(Test::Verbatim).collect();
                Ok(Self { name: name.to_owned(), values, field, tests })
            }
        }
    }

    /// Builds the filter that finds exactly the jobs which `count by` counts under this value of a field.
    pub fn exactly(field: &Field, value: &str) -> Option<Self> {
        Self::exactly_one_of(field, vec![value.to_owned()])
    }

    /// Does what [`Self::exactly`] does, for the jobs that have any of several values.
    pub fn exactly_one_of(field: &Field, values: Vec<String>) -> Option<Self> {
        let name = Self::name_for(field);
        let is_text = Self::is_name(&name) && Self::can_be_verbatim(&name) && !values.iter().any(String::is_empty);
        if is_text { Self::verbatim(&name, values).ok() } else { Self::new(&name, values).ok() }
    }

    /// Returns the name under which a query filters by a field.
    fn name_for(field: &Field) -> String {
        if *field == Field::Conclusion { "is".to_owned() } else { field.to_string() }
    }

    /// Returns true for `name:=values`. It compares the values that jobs show, and not their other names.
    pub fn is_verbatim(&self) -> bool {
        matches!(self.tests.first(), Some(Test::Verbatim(_)))
    }

    /// Builds the filter `field:value`, if that can be written.
    pub fn equal_to(field: &Field, value: &str) -> Option<Self> {
        Self::new(&Self::name_for(field), vec![value.to_owned()]).ok()
    }

    pub fn field(&self) -> &Field {
        &self.field
    }

    /// Returns the values as they were typed.
    pub fn values(&self) -> &[String] {
        &self.values
    }

    /// Returns the verdicts among the values of `is:`. No column holds them.
    pub fn verdicts(&self) -> impl Iterator<Item = VerdictKind> {
        self.tests.iter().filter_map(|test| if let Test::Verdict(kind) = test { Some(*kind) } else { None })
    }

    /// Returns this filter without one verdict, or None if no value would be left.
    pub fn without(&self, verdict: VerdictKind) -> Option<Self> {
        let others = self.values.iter().zip(&self.tests).filter(|(_, test)| **test != Test::Verdict(verdict));
        let (values, tests): (Vec<_>, Vec<_>) = others.map(|(value, test)| (value.clone(), test.clone())).unzip();
        (!values.is_empty()).then(|| Self { values, tests, ..self.clone() })
    }

    /// Returns true if a value from the field's column passes.
    pub fn accepts(&self, value: &str) -> bool {
        let folded = fold(value);
        self.tests.iter().any(|test| match test {
            Test::Glob(pieces) => glob_matches(pieces, &folded),
            Test::Between(range) => value.parse().is_ok_and(|number| range.contains(&number)),
            Test::Verbatim(whole) => whole == value,
            Test::NoOlderThan(_) | Test::OlderThan(_) | Test::Verdict(_) => false,
        })
    }

    /// Returns true if each of the filter's values stands for one whole value of the field, in any letter case.
    pub fn is_exact(&self) -> bool {
        self.tests.iter().all(|test| matches!(test, Test::Glob(pieces) if pieces.len() == 1))
    }

    /// Returns a pattern for each value, as the folded pieces between its `*`s. An index uses them to skip values.
    ///
    /// Returns None if the filter compares with a range of numbers, which no pattern can stand for.
    pub fn globs(&self) -> Option<Vec<Vec<Vec<u8>>>> {
        let mut globs = Vec::new();
        for test in &self.tests {
            match test {
                Test::Glob(pieces) => globs.push(pieces.clone()),
                Test::Between(range) if range.start.checked_add(1) == Some(range.end) => {
                    globs.push(vec![range.start.to_string().into_bytes()]);
                }
                Test::Verbatim(whole) => globs.push(vec![fold(whole)]),
                Test::Between(_) | Test::NoOlderThan(_) | Test::OlderThan(_) => return None,
                Test::Verdict(_) => {}
            }
        }
        Some(globs)
    }

    /// Returns the values that are patterns, each as the folded pieces between its `*`s.
    pub fn patterns(&self) -> impl Iterator<Item = &[Vec<u8>]> {
        self.tests.iter().filter_map(|test| if let Test::Glob(pieces) = test { Some(&pieces[..]) } else { None })
    }

    /// Returns the values that are ranges of whole numbers. A value of the column passes if it matches one of
    /// [`Self::patterns`], or is a number in one of these.
    pub fn number_ranges(&self) -> impl Iterator<Item = &Range<i64>> {
        self.tests.iter().filter_map(|test| if let Test::Between(range) = test { Some(range) } else { None })
    }

    /// Returns the ranges of durations in seconds, or of times in microseconds, that pass.
    pub fn ranges(&self, now: Timestamp) -> impl Iterator<Item = Range<i64>> {
        let before_now = move |age: &SignedDuration| {
            (i128::from(now.as_microsecond()) - age.as_micros()).try_into().unwrap_or(i64::MIN)
        };
        self.tests.iter().filter_map(move |test| match test {
            Test::Glob(_) => Some(i64::MIN..i64::MAX),
            Test::Verbatim(_) | Test::Verdict(_) => None,
            Test::Between(range) => Some(range.clone()),
            Test::NoOlderThan(age) => Some(before_now(age)..i64::MAX),
            Test::OlderThan(age) => Some(i64::MIN..before_now(age)),
        })
    }
}

/// Returns the filter that a word such as `brnach:main` was probably meant to be.
pub fn suggest_filter(word: &str) -> Option<String> {
    let (negation, word) = word.split_at(usize::from(word.starts_with('-')));
    let (typed, value) =
        word.split_once([':', '=']).filter(|(_, value)| !value.is_empty() && !value.starts_with([':', '/']))?;
    let (typed, key) = typed.split_at(typed.find('.').unwrap_or(typed.len()));
    let typed = typed.to_lowercase();
    let fields = Field::fixed().map(|field| field.to_string());
    let names = fields.chain(OTHER_NAMES.iter().chain(&["label"]).map(|&name| name.to_owned()));
    let tolerance = (typed.len() / 3).min(2);
    let nearest = names
        .map(|name| (strsim::osa_distance(&typed, &name), name))
        .min()
        .filter(|(distance, _)| *distance <= tolerance);
    let name = nearest.map_or(typed, |(_, name)| name);
    let name = SYNONYMS.iter().find(|(synonym, _)| *synonym == name).map_or(name.as_str(), |(_, name)| name);
    Filter::is_name(&format!("{name}{key}")).then(|| format!("{negation}{name}{key}:{value}"))
}

/// Returns the verdicts that `is:` can name. `is:unknown` names a conclusion.
fn verdicts() -> impl Iterator<Item = VerdictKind> {
    VerdictKind::ALL.iter().copied().filter(|&kind| kind != VerdictKind::Unknown)
}

fn test(name: &str, field: &Field, value: &str) -> Result<Test, String> {
    let glob = |pattern: &str| Test::Glob(pattern.split('*').map(fold).collect());
    let integer = |text: &str| match text.trim_start_matches('#').parse::<i64>() {
        Ok(number) => Ok(number..number.saturating_add(1)),
        Err(_) => Err(format!("`{name}:` takes a whole number, as in {name}:2, {name}:>2 or {name}:2..5")),
    };
    let seconds = |text: &str| time::parse_duration(text).map(|span| span.as_secs()..span.as_secs().saturating_add(1));
    let period =
        |text: &str| time::parse_period(text).map(|period| period.start.as_microsecond()..period.end.as_microsecond());
    match field {
        _ if value == "*" => Ok(glob(value)),
        Field::Created if name != "created" => match (period(value), time::parse_duration(value)) {
            _ if value.parse::<u64>().is_ok() => {
                Err(format!("`{value}` could be a year or an age; write {name}:{value}d or {name}:2024-01"))
            }
            (Ok(period), _) if name == "until" => Ok(Test::Between(i64::MIN..period.start)),
            (_, Ok(age)) if name == "until" => Ok(Test::OlderThan(age)),
            (Ok(period), _) => Ok(Test::Between(period.start..i64::MAX)),
            (_, Ok(age)) => Ok(Test::NoOlderThan(age)),
            _ => Err(format!(
                "`{value}` is neither an age nor a date; try {name}:30m, {name}:7d, {name}:2w or {name}:2024-11-14"
            )),
        },
        Field::Created => comparison(value, period),
        Field::Duration => comparison(value, seconds),
        Field::Pr | Field::Attempt if value.contains('*') && !value.contains("..") => Ok(glob(value)),
        Field::Pr | Field::Attempt | Field::Exit => comparison(value, integer),
        Field::Conclusion if value.eq_ignore_ascii_case(TOLERATED) => Ok(glob(TOLERATED)),
        Field::Conclusion => match (verdicts().find(|kind| kind.name().eq_ignore_ascii_case(value)), value.parse()) {
            (Some(verdict), _) => Ok(Test::Verdict(verdict)),
            (None, Ok(conclusion)) => Ok(glob(Conclusion::name(conclusion))),
            (None, Err(why)) => Err(format!(
                "{why}, {TOLERATED}, or a verdict: {}",
                verdicts().map(VerdictKind::name).collect::<Vec<_>>().join(", ")
            )),
        },
        Field::Class if !value.contains('*') => value.parse::<Class>().map(|class| glob(class.name())),
        Field::Blame if !value.contains('*') => value.parse::<Blame>().map(|blame| glob(blame.name())),
        Field::Sha if value.chars().all(|digit| digit.is_ascii_hexdigit() || digit == '*') => {
            Ok(glob(&format!("{value}*")))
        }
        Field::Sha => Err("`sha:` takes the first hex digits of a commit, as in sha:1a2b3c".to_owned()),
        Field::Job | Field::Step | Field::Title | Field::Test => Ok(glob(&format!("*{value}*"))),
        Field::Run => Ok(glob(value.trim_start_matches('#'))),
        _ => Ok(glob(value)),
    }
}

/// Reads `x`, `>x`, `>=x`, `<x`, `<=x` and `x..y`, where each value is itself a stretch, such as a day.
fn comparison(text: &str, read: impl Fn(&str) -> Result<Range<i64>, String>) -> Result<Test, String> {
    let (operator, value) = text.split_at(text.len() - text.trim_start_matches(['<', '>', '=']).len());
    let everything = i64::MIN..i64::MAX;
    let read_end = |end: &str| if matches!(end, "" | "*") { Ok(everything.clone()) } else { read(end) };
    let range = match (operator, value.split_once("..")) {
        (">", None) => read(value)?.end..i64::MAX,
        (">=", None) => read(value)?.start..i64::MAX,
        ("<", None) => i64::MIN..read(value)?.start,
        ("<=", None) => i64::MIN..read(value)?.end,
        ("" | "=", None) => read(value)?,
        ("", Some((low, high))) => match read_end(low)?.start..read_end(high)?.end {
            range if range.is_empty() => return Err(format!("this range runs backwards; try {high}..{low}")),
            range => range,
        },
        _ => return Err("compare with one of >, >=, <, <= or a range such as a..b".to_owned()),
    };
    Ok(Test::Between(range))
}

fn glob_matches(pieces: &[Vec<u8>], text: &[u8]) -> bool {
    let [first, middle @ .., last] = pieces else {
        return pieces == [text];
    };
    let between = text.strip_prefix(first.as_slice()).and_then(|rest| rest.strip_suffix(last.as_slice()));
    let skip_past = |rest: &'_ [u8], piece: &Vec<u8>| memmem::find(rest, piece).map(|at| at + piece.len());
    between.is_some_and(|between| {
        middle
            .iter()
            .try_fold(0, |from, piece| skip_past(&between[from..], piece).map(|length| from + length))
            .is_some()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filter(text: &str) -> Filter {
        let (name, value) = text.split_once(':').unwrap();
        Filter::new(name, vec![value.to_owned()]).unwrap()
    }

    #[test]
    fn accepted_and_refused_values() {
        for (text, accepted, refused) in [
            ("matrix:clang", "CLANG", "clang++"),
            ("matrix.os:ubuntu-*", "ubuntu-22.04", "xubuntu-1"),
            ("branch:a*b*a", "a-b-a", "aba-"),
            ("branch:a*a", "aa", "a"),
            ("job:test", "Unit Tests (x)", "tes t"),
            ("sha:1A2b", "1a2b3c", "01a2b"),
            ("is:canceled", "cancelled", "failure"),
            ("exit:>128", "129", "128"),
            ("exit:<=-1", "-1073741819", "0"),
            ("exit:1..2", "2", "3"),
            ("pr:#12", "12", "120"),
            ("pr:12*", "120", "212"),
        ] {
            assert!(filter(text).accepts(accepted), "{text}");
            assert!(!filter(text).accepts(refused), "{text}");
        }
    }

    #[test]
    fn times_compare_by_whole_periods() {
        let now: Timestamp = "2024-11-20T00:00Z".parse().unwrap();
        for (text, accepted, refused) in [
            ("created:2024-11-14", "2024-11-14T23:59Z", "2024-11-15T00:00Z"),
            ("created:>2024-11-14", "2024-11-15T00:00Z", "2024-11-14T23:59Z"),
            ("created:<2024-11-14", "2024-11-13T23:59Z", "2024-11-14T00:00Z"),
            ("created:2024-01-01..2024-06-30", "2024-06-30T12:00Z", "2024-07-01T00:00Z"),
            ("created:2024-11..", "2030-01-01T00:00Z", "2024-10-31T00:00Z"),
            ("since:7d", "2024-11-13T00:00Z", "2024-11-12T23:59Z"),
            ("until:7d", "2024-11-12T23:59Z", "2024-11-13T00:00Z"),
            ("until:2024-11-14", "2024-11-13T23:59Z", "2024-11-14T00:00Z"),
            ("since:2024-11-14", "2024-11-14T00:00Z", "2024-11-13T23:59Z"),
        ] {
            let passes = |time: &str| {
                filter(text)
                    .ranges(now)
                    .any(|range| range.contains(&time.parse::<Timestamp>().unwrap().as_microsecond()))
            };
            assert!(passes(accepted) && !passes(refused), "{text}");
        }
    }

    #[test]
    fn misspelt_filters() {
        for (word, suggestion) in [
            ("brnach:main", Some("branch:main")),
            ("-Branch:main", Some("-branch:main")),
            ("matirx.os:linux", Some("matrix.os:linux")),
            ("status:failed", Some("is:failed")),
            ("conclusion:failure", Some("is:failure")),
            ("repo=a/b", Some("repo:a/b")),
            ("https://example.org", None),
            ("warning:unused", None),
        ] {
            assert_eq!(suggest_filter(word).as_deref(), suggestion);
        }
    }
}
