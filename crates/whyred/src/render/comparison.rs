//! Renders the comparison of two jobs for a terminal.

use std::fmt::Write;

use anstyle::Style;
use whyred_model::{ChangeKind, JobSummary};
use whyred_service::DiffReply;
use whyred_service::wording::{abridged, blame_label, blocks, change_evidence, count, job_facts, number, shortened};
use whyred_triage::{Change, ChangedLine};

use super::hits::{conclusion_symbol, plain};
use super::output::Output;
use super::style::{BOLD, CYAN, DIM, GREEN, RED, YELLOW};

/// How much is printed without `--all`.
const CHANGES_SHOWN: usize = 30;
const NEW_LINES_SHOWN: usize = 120;
const MISSING_LINES_SHOWN: usize = 15;
/// A long line may wrap onto this many rows, and is shortened beyond that.
const ROWS_PER_LINE: usize = 3;
const MAX_COLUMN_WIDTH: usize = 36;

pub(crate) fn comparison(reply: &DiffReply, shows_all: bool, output: &Output) -> String {
    let width = output.width;
    let limit = |usual| if shows_all { usize::MAX } else { usual };
    let mut out = String::new();
    write_job(&mut out, &reply.job_summary, &reply.job);
    write_job(&mut out, &reply.against_summary, &reply.against);
    if let Some((blame, reason)) = reply.blame.zip(reply.blame_reason.as_ref()) {
        _ = writeln!(out, "\n{BOLD}{}{BOLD:#}: {}", blame_label(blame), plain(reason));
    }
    write_changes(&mut out, &reply.changes, limit(CHANGES_SHOWN));
    write_lines(&mut out, &reply.new_lines, ("new line", '+', RED), limit(NEW_LINES_SHOWN), width);
    write_lines(&mut out, &reply.missing_lines, ("missing line", '-', GREEN), limit(MISSING_LINES_SHOWN), width);
    out += if reply.notes.is_empty() { "" } else { "\n" };
    for note in &reply.notes {
        _ = writeln!(out, "{YELLOW}note:{YELLOW:#} {}", plain(note));
    }
    out
}

/// Writes one line about a job. `label` is its id, or the name of its file.
fn write_job(out: &mut String, job: &JobSummary, label: &str) {
    let facts = Vec::from_iter(job.job.clone().into_iter().chain(job_facts(job))).join(" · ");
    _ = writeln!(
        out,
        "{} {CYAN}{}{CYAN:#}  {DIM}{}{DIM:#}",
        conclusion_symbol(job.conclusion),
        plain(label),
        plain(&facts)
    );
}

fn write_changes(out: &mut String, changes: &[Change], limit: usize) {
    if changes.is_empty() {
        _ = writeln!(out, "\n{BOLD}No change{BOLD:#} in the commit or in any version that both logs show");
        return;
    }
    _ = writeln!(out, "\n{BOLD}{}{BOLD:#}", count(changes.len() as u64, "change"));
    let kind =
        |change: &Change| if change.kind == ChangeKind::Commit { String::new() } else { change.kind.to_string() };
    let shown = &changes[..changes.len().min(limit)];
    let width_of = |text: &dyn Fn(&Change) -> String| {
        shown.iter().map(|change| text(change).chars().count()).max().unwrap_or_default().min(MAX_COLUMN_WIDTH)
    };
    let (kinds, names, versions) =
        (width_of(&kind), width_of(&|change| change.name.clone()), width_of(&Change::versions));
    for change in shown {
        let mark = if change.suspect { format!("{RED}suspect{RED:#}") } else { " ".repeat("suspect".len()) };
        let more = Vec::from_iter(change.url.clone().into_iter().chain(change_evidence(change))).join("  ");
        let more = if more.is_empty() { more } else { format!("{DIM}{}{DIM:#}", plain(&more)) };
        let row = format!(
            "  {mark}  {DIM}{:kinds$}{DIM:#}  {:names$}  {:versions$}  {more}",
            kind(change),
            plain(&change.name),
            plain(&change.versions())
        );
        _ = writeln!(out, "{}", row.trim_end());
    }
    write_rest(out, changes.len() - shown.len());
}

/// Writes lines in blocks under the names of their steps. `kind` has their noun, their sign and its style.
fn write_lines(out: &mut String, lines: &[ChangedLine], kind: (&str, char, Style), limit: usize, width: usize) {
    let (noun, sign, style) = kind;
    if lines.is_empty() {
        _ = writeln!(out, "\n{BOLD}No {noun}s{BOLD:#}");
        return;
    }
    _ = writeln!(out, "\n{BOLD}{}{BOLD:#}", count(lines.len() as u64, noun));
    let shown = &lines[..lines.len().min(limit)];
    let gutter = shown.iter().map(|line| line.line.to_string().len()).max().unwrap_or_default();
    for (index, (step, block)) in blocks(shown).into_iter().enumerate() {
        match step {
            Some(step) => _ = writeln!(out, "  {DIM}step {}{DIM:#}", shortened(&plain(step), width - 7)),
            None if index > 0 => _ = writeln!(out, "  {DIM}{:>gutter$}{DIM:#}", "⋮"),
            None => {}
        }
        for line in block {
            let text = abridged(&plain(&line.text.replace('\t', "    ")), ROWS_PER_LINE * width.min(160));
            _ = writeln!(out, "  {DIM}{:>gutter$}{DIM:#} {style}{sign}{style:#} {text}", line.line);
        }
    }
    write_rest(out, lines.len() - shown.len());
}

fn write_rest(out: &mut String, left_out: usize) {
    if left_out > 0 {
        _ = writeln!(out, "  {DIM}and {} more, which --all prints{DIM:#}", number(left_out as u64));
    }
}
