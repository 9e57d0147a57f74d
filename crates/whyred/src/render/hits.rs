//! Renders a search hit, which is a job with its matching lines.

use std::collections::BTreeMap;
use std::fmt::Write;

use anstyle::Style;
use whyred_model::{Conclusion, JobSummary, Source};
use whyred_service::wording::{self, fitting, job_facts, sanitized, shortened};
use whyred_store::{Hit, Match};

use super::style::{BOLD, CYAN, DIM, GREEN, RED, YELLOW};

const HIGHLIGHT: Style = RED.bold();
const GUTTER: usize = 10;

/// Writes a hit's heading and its matches, for a terminal of this width.
pub(super) fn write(out: &mut String, hit: &Hit, width: usize) {
    let job = &hit.summary;
    let name = job.display_name();
    let in_name = hit.matches.iter().find(|found| found.source == Source::Name && found.window.is_none());
    let name = highlighted(name, in_name.map_or(&[], |found| &found.ranges), BOLD);
    _ = writeln!(out, "{} {name}{}  {CYAN}{}{CYAN:#}", conclusion_symbol(job.conclusion), axes(job), job.id);
    _ = writeln!(out, "  {DIM}{}{DIM:#}", sanitized(&job_facts(job).join(" · ")));

    let columns = width - GUTTER - 2;
    // The place of a paste comes first, so lines of the log may stand on both sides of the annotations.
    let is_one_stretch = |one: &Match, next: &Match| one.source == next.source && one.line < next.line;
    let mut last_line = None;
    for stretch in hit.matches.chunk_by(is_one_stretch) {
        if stretch[0].source == Source::Log {
            write_log_lines(out, stretch, columns, &mut last_line);
        } else if stretch[0].source != Source::Name {
            let label = if stretch[0].source == Source::Test { "test" } else { "annot." };
            for found in stretch {
                _ = writeln!(out, "  {GREEN}{label:>7}{GREEN:#}: {}", windowed(found, columns));
            }
        }
    }
    if hit.more_matches && !hit.matches.is_empty() {
        _ = writeln!(out, "  {DIM}{:>7}  more lines match (-m shows more){DIM:#}", "…");
    }
    out.push('\n');
}

/// Writes ascending matches with their context. `last_line` is the number of the line that was written last.
fn write_log_lines(out: &mut String, matches: &[Match], columns: usize, last_line: &mut Option<u64>) {
    let context = matches.iter().flat_map(|found| found.before.iter().chain(&found.after));
    let mut lines: BTreeMap<u64, String> =
        context.map(|line| (line.line, format!("- {DIM}{}{DIM:#}", shortened(&plain(&line.text), columns)))).collect();
    let has_context = !lines.is_empty();
    lines.extend(matches.iter().map(|found| (found.line, format!(": {}", windowed(found, columns)))));
    for (number, text) in lines {
        if last_line.replace(number).is_some_and(|last| has_context && last + 1 != number) {
            _ = writeln!(out, "  {DIM}{:>7}{DIM:#}", "--");
        }
        _ = writeln!(out, "  {GREEN}{number:>7}{GREEN:#}{text}");
    }
}

/// Returns the coloured symbol for a conclusion.
pub(super) fn conclusion_symbol(conclusion: Conclusion) -> String {
    let (symbol, colour) = match conclusion {
        Conclusion::Success => ('✓', GREEN),
        Conclusion::Failure | Conclusion::TimedOut => ('✗', RED),
        Conclusion::Cancelled => ('⊘', YELLOW),
        Conclusion::Running => ('*', YELLOW),
        Conclusion::Skipped => ('-', DIM),
        Conclusion::Unknown => ('?', DIM),
    };
    format!("{colour}{symbol}{colour:#}")
}

/// Returns a job's matrix values in brackets, or an empty string if it has none.
pub(super) fn axes(job: &JobSummary) -> String {
    if job.matrix.axes.is_empty() { String::new() } else { format!(" [{}]", sanitized(&wording::axes(job))) }
}

/// Returns as much of a matching line as fits, with its longest match in sight.
pub(super) fn windowed(found: &Match, columns: usize) -> String {
    let text = found.text.as_str();
    let [from, to] = found.ranges.iter().rev().max_by_key(|[from, to]| to - from).copied().unwrap_or_default();
    let mut start = 0;
    if fitting(text.chars(), columns - 1) < to {
        let before_match = from - fitting(text[..from].chars().rev(), columns / 4);
        start = before_match.min(text.len() - fitting(text.chars().rev(), columns - 1));
    }
    let is_cut_before = start > 0 || found.window.is_some_and(|window| window.offset > 0);
    let end = start + fitting(text[start..].chars(), columns - usize::from(is_cut_before));
    let is_cut_after =
        end < text.len() || found.window.is_some_and(|window| window.offset + text.len() < window.line_length);
    let ranges: Vec<[usize; 2]> =
        found.ranges.iter().map(|range| range.map(|offset| offset.clamp(start, end) - start)).collect();
    let ellipsis = |is_cut| if is_cut { format!("{DIM}…{DIM:#}") } else { String::new() };
    format!(
        "{}{}{}",
        ellipsis(is_cut_before),
        highlighted(&text[start..end], &ranges, Style::new()),
        ellipsis(is_cut_after)
    )
}

fn highlighted(text: &str, ranges: &[[usize; 2]], style: Style) -> String {
    let mut out = String::new();
    let mut done = 0;
    for &[from, to] in ranges.iter().filter(|[from, to]| from < to) {
        _ = write!(
            out,
            "{style}{}{style:#}{HIGHLIGHT}{}{HIGHLIGHT:#}",
            plain(&text[done..from]),
            plain(&text[from..to])
        );
        done = to;
    }
    format!("{out}{style}{}{style:#}", plain(&text[done..]))
}

/// Makes text safe to print, and replaces tabs. A tab's width depends on where it falls, which would spoil the layout.
pub(super) fn plain(text: &str) -> String {
    sanitized(text).replace('\t', " ")
}
