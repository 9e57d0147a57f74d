//! Renders the rows of `| lines`.

use std::collections::BTreeMap;
use std::fmt::Write;

use whyred_model::Source;
use whyred_service::wording::{sanitized, second, shortened};
use whyred_store::{LineRow, ResultRow};

use super::hits::{plain, windowed};
use super::style::{BOLD, CYAN, DIM, GREEN};

const ID_COLUMNS: usize = 16;
const TIME_COLUMNS: usize = 19;
const MIN_TEXT_COLUMNS: usize = 40;

/// Draws lines as a table, for a terminal of this width. As in a hit, `:` follows the number of a matching line, and
/// `-` that of its context.
pub(super) fn table(lines: &[&LineRow], terminal_width: usize) -> String {
    let label = |source, number: u64| if source == Source::Log { number.to_string() } else { "annot.".to_owned() };
    let last_number = |line: &&LineRow| label(line.source, line.after.last().map_or(line.line, |last| last.line)).len();
    let number_width = lines.iter().map(last_number).fold("line".len(), usize::max);
    let time_width = if lines.iter().any(|line| line.time.is_some()) { TIME_COLUMNS + 2 } else { 0 };
    let text_width = terminal_width.saturating_sub(ID_COLUMNS + time_width + number_width + 4).max(MIN_TEXT_COLUMNS);
    let time_heading = if time_width > 0 { "time" } else { "" };
    let mut out =
        format!("{BOLD}{:ID_COLUMNS$}  {time_heading:time_width$}{:>number_width$}  text{BOLD:#}\n", "job id", "line");
    let has_context = lines.iter().any(|line| !line.before.is_empty() || !line.after.is_empty());
    let mut last_shown = None;
    let is_one_stretch = |one: &&LineRow, next: &&LineRow| {
        (one.job_id, one.source) == (next.job_id, next.source) && one.line < next.line
    };
    for stretch in lines.chunk_by(is_one_stretch) {
        let LineRow { job_id, source, .. } = *stretch[0];
        let context = stretch.iter().flat_map(|line| line.before.iter().chain(&line.after));
        let mut shown =
            BTreeMap::from_iter(context.map(|line| {
                (line.line, (None, format!("- {DIM}{}{DIM:#}", shortened(&plain(&line.text), text_width))))
            }));
        shown.extend(
            stretch
                .iter()
                .map(|line| (line.line, (line.time, format!(": {}", windowed(&line.as_match(), text_width))))),
        );
        for (number, (time, text)) in shown {
            if last_shown.replace((job_id, number + 1)).is_some_and(|next| has_context && next != (job_id, number)) {
                _ = writeln!(out, "{DIM}--{DIM:#}");
            }
            let (time, number) = (time.map(second).unwrap_or_default(), label(source, number));
            _ = writeln!(
                out,
                "{CYAN}{job_id}{CYAN:#}  {DIM}{time:time_width$}{DIM:#}{GREEN}{number:>number_width$}{GREEN:#}{text}"
            );
        }
    }
    out
}

/// Returns each matching part of these lines on a line of its own.
pub(crate) fn matching_parts(rows: &[ResultRow]) -> String {
    let lines = rows.iter().filter_map(ResultRow::as_line);
    let parts = lines.flat_map(|line| line.ranges.iter().filter_map(|&[start, end]| line.text.get(start..end)));
    parts.map(|part| format!("{}\n", sanitized(part))).collect()
}
