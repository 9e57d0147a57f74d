//! Cleans pasted text as log lines are cleaned.

use whyred_model::line::{self, RawLine};

const WORD_JOINER: char = '\u{2060}';

/// Splits `text` into lines without timestamps, `gh` columns, escapes and outer space. Empty lines are dropped.
pub(crate) fn clean_lines(text: &str) -> Vec<String> {
    let text = without_own_word_joiners(text);
    let mut known_jobs = Vec::new();
    let mut lines = Vec::new();
    for row in line::split(text.as_bytes()) {
        let content = strip_proven_gh_columns(row, &mut known_jobs);
        let cleaned = line::clean(content.trim_ascii_start()).trim().to_owned();
        if !cleaned.is_empty() {
            lines.push(cleaned);
        }
    }
    lines
}

/// Strips the job and step columns that `gh run view --log` puts before a line, and adds the job to `known_jobs`.
///
/// Two tabs can also be the log's own. Only a timestamp after them, `gh`'s placeholder for a step, or a job from an
/// earlier row proves that they are columns.
fn strip_proven_gh_columns<'a>(row: &'a [u8], known_jobs: &mut Vec<&'a [u8]>) -> &'a [u8] {
    let Some((job, step, rest)) = line::gh_columns(row) else { return row };
    let is_proven = RawLine::parse(rest).stamp.is_some() || step == line::GH_UNKNOWN_STEP || known_jobs.contains(&job);
    let starts_with_timestamp = RawLine::parse(job).stamp.is_some();
    if !is_proven || starts_with_timestamp {
        return row;
    }
    known_jobs.push(job);
    rest
}

/// Undoes what whyred's alerts and comments do to quoted text. They put an invisible word joiner after each character
/// that could start a mention or a link, and write a backtick as an apostrophe with a word joiner.
fn without_own_word_joiners(text: &str) -> String {
    let mut restored = String::with_capacity(text.len());
    for letter in text.chars() {
        match letter {
            WORD_JOINER if restored.ends_with(['@', '#', '.', ':']) => {}
            WORD_JOINER if restored.ends_with('\'') => restored.replace_range(restored.len() - 1.., "`"),
            _ => restored.push(letter),
        }
    }
    restored
}

/// Escapes printed query text so that [`clean_lines`] gives it back unchanged.
///
/// A query can hold `^[[`, which is how `gh` spells a terminal escape, and cleaning would remove it. So each is split
/// by a dummy escape, which cleaning removes instead.
pub(crate) fn escape_for_cleaning(text: String) -> String {
    if line::clean_body(text.as_bytes(), |_| {}) == text { text } else { text.replace("^[[", "^^[[m[[") }
}

/// Guesses the log text in a row of `gh run view --log` that the parser does not recognise as one: a row with no
/// timestamp after its columns, or with spaces for its tabs. Returns `None` for any other text.
pub fn without_gh_columns(text: &str) -> Option<&str> {
    let row = text.trim();
    let has_time = |rest: &&str| RawLine::parse(rest.as_bytes()).stamp.is_some();
    if has_time(&row) || row.contains('\n') {
        return None;
    }
    let after_spaces = || row.match_indices(' ').map(|(space, _)| &row[space + 1..]).find(has_time);
    row.splitn(3, '\t').nth(2).or_else(after_spaces)
}
