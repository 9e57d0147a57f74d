//! Parses a page's annotations. Each is a job's name and a message, in table cells or in plain lines.

use std::collections::HashMap;

use whyred_model::messages::Meaning;
use whyred_model::{Annotation, Level};

use super::prefix::after_prefix;

const CELL_BORDER: &str = "|";
const BUTTONS: [&str; 2] = ["Show more", "Show less"];

/// Returns the index of the "Annotations" heading.
pub(super) fn find(lines: &[&str]) -> Option<usize> {
    lines.windows(2).position(|pair| pair[0].eq_ignore_ascii_case("Annotations") && counts(pair[1]).is_some())
}

/// Returns each annotation with the name of its job. `section` must start with the heading.
pub(super) fn read<'a>(
    section: &[&'a str],
    is_job: &dyn Fn(&str) -> bool,
    warnings: &mut Vec<String>,
) -> Vec<(&'a str, Annotation)> {
    let counts = counts(section[1]).unwrap_or_default();
    let announced = counts.iter().fold(0usize, |sum, (_, count)| sum.saturating_add(*count));
    let body = &section[2..];
    let artifacts = body.windows(2).position(|pair| {
        pair[0].eq_ignore_ascii_case("Artifacts") && after_prefix(pair[1], "Produced during").is_some()
    });
    let body: Vec<&str> =
        body[..artifacts.unwrap_or(body.len())].iter().copied().filter(|line| !BUTTONS.contains(line)).collect();
    let entries =
        if body.first() == Some(&CELL_BORDER) { table_entries(&body) } else { plain_entries(&body, announced, is_job) };
    if entries.len() != announced {
        warnings.push(format!("the page announces {announced} annotations, but {} could be told apart", entries.len()));
    }
    // Errors come first, then warnings, then notices.
    let mut levels = counts.iter().flat_map(|&(level, count)| std::iter::repeat_n(level, count));
    let last_level = counts.last().map_or(Level::Error, |&(level, _)| level);
    let annotation = |entry: &[&'a str]| {
        let (name, location) = split_title(entry[0]);
        let (path, line) = location.map(|(path, line)| (path.to_owned(), line)).unzip();
        let level = levels.next().unwrap_or(last_level);
        (name, Annotation { level, message: entry[1..].join("\n"), path, line })
    };
    entries.into_iter().map(annotation).collect()
}

/// Parses a line such as `42 errors, 1 warning, and 2 notices`.
fn counts(line: &str) -> Option<Vec<(Level, usize)>> {
    let line = line.to_lowercase();
    let words: Vec<&str> =
        line.split(' ').map(|word| word.trim_end_matches(',')).filter(|word| !["", "and"].contains(word)).collect();
    let count = |pair: &[&str]| {
        let level = Level::ALL
            .into_iter()
            .find(|level| Some(level.name()) == pair.get(1).map(|word| word.trim_end_matches('s')))?;
        Some((level, pair[0].replace(',', "").parse().ok()?))
    };
    words.chunks(2).map(count).collect::<Option<Vec<_>>>().filter(|counts| !counts.is_empty())
}

/// Splits a table into entries at each pair of borders. A single border is a line of a message, as in rustc's
/// diagnostics.
fn table_entries<'a, 'b>(body: &'b [&'a str]) -> Vec<&'b [&'a str]> {
    let is_border = |index: usize| body[index] == CELL_BORDER;
    let mut starts: Vec<usize> = (1..body.len())
        .filter(|&index| !is_border(index) && is_border(index - 1) && (index == 1 || is_border(index - 2)))
        .collect();
    let last_start = starts.last().copied().unwrap_or_default();
    let end = (last_start..body.len()).rfind(|&index| is_border(index)).unwrap_or(body.len());
    starts.push(end + 2);
    starts.windows(2).map(|bounds| &body[bounds[0]..bounds[1] - 2]).filter(|entry| entry.len() > 1).collect()
}

/// Splits plain lines into entries. Nothing marks where a multi-line message ends, so the likeliest titles are picked.
fn plain_entries<'a, 'b>(body: &'b [&'a str], announced: usize, is_job: &dyn Fn(&str) -> bool) -> Vec<&'b [&'a str]> {
    if body.len() / 2 == announced && body.len().is_multiple_of(2) {
        return body.chunks(2).collect();
    }
    let is_known_message = |index: usize| body.get(index).is_some_and(|line| Meaning::of(line).is_some());
    let mut is_sure_title: HashMap<&str, bool> = HashMap::new();
    for (index, line) in body.iter().enumerate() {
        let (name, location) = split_title(line);
        let is_title = is_sure_title.entry(name).or_insert_with(|| is_job(name));
        *is_title |= index == 0 || location.is_some() || is_known_message(index + 1);
    }
    let mut starts: Vec<usize> = Vec::new();
    for index in 0..body.len().saturating_sub(1) {
        let follows_title = starts.last().is_some_and(|&title| title + 1 == index);
        if is_sure_title[split_title(body[index]).0] && !follows_title && !is_known_message(index) {
            starts.push(index);
        }
    }
    starts.push(body.len());
    // If entries are still missing, lines that look like `name (values)` are taken for titles too.
    let mut missing = announced.saturating_sub(starts.len() - 1);
    let mut entries = Vec::new();
    for bounds in starts.windows(2) {
        let mut entry = &body[bounds[0]..bounds[1]];
        let looks_like_job =
            |line: &str| line.len() <= 100 && line.contains(" (") && (line.ends_with(')') || line.ends_with("..."));
        while let Some(title) = (2..entry.len() - 1).find(|&index| missing > 0 && looks_like_job(entry[index])) {
            entries.push(&entry[..title]);
            entry = &entry[title..];
            missing -= 1;
        }
        entries.push(entry);
    }
    entries
}

/// Splits a title of the form `JOB: PATH#L12` into the job's name and the location. Any other title is all name.
fn split_title(title: &str) -> (&str, Option<(&str, u64)>) {
    let location = || {
        let (name, location) = title.rsplit_once(": ")?;
        let (path, line) = location.rsplit_once("#L")?;
        Some((name, Some((path, line.parse().ok()?))))
    };
    location().unwrap_or((title, None))
}
