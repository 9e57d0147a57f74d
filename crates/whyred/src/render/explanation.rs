//! Renders the explanation of a run for a terminal.

use std::fmt::Write;

use whyred_model::ExcerptLine;
use whyred_service::wording::{
    Section, abridged, blame_label, exit_code, gutter, run_facts, sections, shortened, shown_text, tags, worth_showing,
};
use whyred_triage::{Attribution, Evidence, RunExplanation};

use super::hits::{axes, conclusion_symbol, plain};
use super::output::Output;
use super::style::{BOLD, CYAN, DIM, GREEN, RED, YELLOW};

const INDENT: &str = "   ";
/// A long line may wrap onto this many rows, and is shortened beyond that.
const ROWS_PER_LINE: usize = 3;

/// What leads from a job in an explanation to its log.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum JobReference {
    /// The log is in a file that the user has named.
    None,
    /// The job's id, which is only of use where a store knows it.
    Id,
    /// The job's page in the CI system.
    Link,
}

/// Renders the explanations of runs.
pub(crate) fn text(runs: &[RunExplanation], reference: JobReference, output: &Output) -> String {
    let shows_ids = reference == JobReference::Id;
    let (shown, rest) = worth_showing(runs);
    let mut parts: Vec<String> = Vec::new();
    for run in shown {
        let mut out = String::new();
        let id = if shows_ids { format!("  {CYAN}{}{CYAN:#}", run.run_id) } else { String::new() };
        _ = writeln!(out, "{DIM}{}{DIM:#}{id}", plain(&run_facts(run).join(" · ")));
        _ = writeln!(out, "{BOLD}{}{BOLD:#}", run.summary);
        for (index, section) in sections(run, &plain).iter().enumerate() {
            write_section(&mut out, index + 1, section, reference, output.width);
        }
        parts.push(out);
    }
    if let Some(rest) = rest {
        parts.push(format!("{rest}\n"));
    }
    parts.join("\n\n")
}

fn write_section(out: &mut String, number: usize, section: &Section<'_>, reference: JobReference, width: usize) {
    let shows_ids = reference == JobReference::Id;
    let id = |id: &dyn std::fmt::Display| if shows_ids { format!("  {CYAN}{id}{CYAN:#}") } else { String::new() };
    match section.failure {
        Some(failure) => {
            let style = RED.bold();
            _ = writeln!(out, "\n{style}{number}. {}{style:#}", section.heading);
            let signature = id(&format_args!("signature:{}", failure.signature));
            _ = writeln!(out, "{INDENT}{DIM}{}{DIM:#}{signature}", tags(failure).join(" · "));
        }
        None => _ = writeln!(out, "\n{YELLOW}{}{YELLOW:#}", section.heading),
    }
    if let Some(Attribution { blame, blame_reason, .. }) = section.failure.map(|failure| &failure.attribution) {
        _ = writeln!(out, "{INDENT}{BOLD}{}{BOLD:#}: {}", blame_label(*blame), plain(blame_reason));
    }
    for (sentence, range) in &section.changes {
        let range = range.map(|url| format!("  {DIM}{}{DIM:#}", plain(url))).unwrap_or_default();
        _ = writeln!(out, "{INDENT}{sentence}{range}");
    }
    for (label, evidence) in &section.evidence {
        write_evidence(out, label, evidence);
    }
    for fact in &section.facts {
        _ = writeln!(out, "{INDENT}{fact}");
    }
    for job in &section.jobs {
        let summary = &job.summary;
        let exit = exit_code(job, section).map(|exit| format!("  {DIM}{exit}{DIM:#}"));
        let name = plain(summary.display_name());
        let link = summary.url.as_ref().filter(|_| reference == JobReference::Link);
        let link = link.map(|url| format!("  {DIM}{}{DIM:#}", plain(url))).unwrap_or_default();
        _ = writeln!(
            out,
            "{INDENT}{} {name}{}{}{}{link}",
            conclusion_symbol(summary.conclusion),
            axes(summary),
            exit.unwrap_or_default(),
            id(&summary.id)
        );
    }
    if section.more_jobs > 0 {
        _ = writeln!(out, "{INDENT}  {DIM}and {} more{DIM:#}", section.more_jobs);
    }
    for sentence in &section.consequences {
        _ = writeln!(out, "{INDENT}{YELLOW}⊘{YELLOW:#} {sentence}");
    }
    if let Some((heading, names)) = &section.tests {
        _ = writeln!(out, "\n{INDENT}{DIM}{heading}{DIM:#}");
        for name in names.iter() {
            _ = writeln!(out, "{INDENT}  {}", shortened(name, ROWS_PER_LINE * width));
        }
    }
    for (caption, _, lines) in &section.excerpts {
        out.push('\n');
        if !caption.is_empty() {
            _ = writeln!(out, "{INDENT}{DIM}{}{DIM:#}", shortened(caption, width - INDENT.len()));
        }
        write_excerpt(out, lines, width);
    }
}

fn write_evidence(out: &mut String, label: &str, evidence: &Evidence) {
    let issue = evidence.issue.as_ref().map(|link| format!(", {}", plain(link))).unwrap_or_default();
    _ = writeln!(out, "{INDENT}{BOLD}{label}{BOLD:#}: {}{issue}", plain(&evidence.text));
    for line in evidence.remedy.iter().flat_map(|remedy| remedy.lines()) {
        _ = writeln!(out, "{INDENT}  {GREEN}→{GREEN:#} {}", plain(line));
    }
    for title in &evidence.not_covered {
        _ = writeln!(out, "{INDENT}  {RED}It does not cover:{RED:#} {}", plain(title));
    }
}

fn write_excerpt(out: &mut String, lines: &[ExcerptLine], width: usize) {
    let gutter_width = lines.iter().map(|line| gutter(line).len()).max().unwrap_or_default();
    for line in lines {
        let text = abridged(&plain(&shown_text(line).replace('\t', "    ")), ROWS_PER_LINE * width.min(160));
        _ = writeln!(out, "{INDENT}{GREEN}{:>gutter_width$}{GREEN:#} {DIM}│{DIM:#} {text}", gutter(line));
    }
}
