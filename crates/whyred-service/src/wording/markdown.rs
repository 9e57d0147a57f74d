//! Writes an explanation as GitHub's Markdown. Text from logs only appears in code spans and code blocks.

use std::fmt::Write;

use whyred_model::ExcerptLine;
use whyred_triage::{Attribution, Evidence, RunExplanation};

use super::changes::blame_label;
use super::explanation::{Section, exit_code, run_facts, sections, shown_text, tags, worth_showing};
use super::text::{abridged, sanitized};

/// GitHub refuses a job summary of more than 1 MiB.
const MAX_SUMMARY_BYTES: usize = 900_000;
const MAX_LINE_COLUMNS: usize = 500;

/// Formats runs as a GitHub Actions job summary, cut off to fit GitHub's size limit. The `notes` come first.
pub fn job_summary(runs: &[RunExplanation], notes: &[String]) -> String {
    let (shown, rest) = worth_showing(runs);
    let mut out = self::notes(notes);
    for run in shown {
        out += &heading(run);
        for (number, section) in (1..).zip(sections(run, &code)) {
            if out.len() > MAX_SUMMARY_BYTES {
                return format!("{out}The rest is left out, to fit a job summary.\n");
            }
            write_section(&mut out, "###", number, &section, false);
        }
    }
    if let Some(rest) = rest {
        _ = writeln!(out, "{rest}.");
    }
    out
}

/// Formats notes as a quotation. What a note has between backticks becomes code.
pub fn notes(notes: &[String]) -> String {
    let piece = |(position, text): (usize, &str)| match position % 2 {
        0 => text.split(' ').map(escaped).collect::<Vec<_>>().join(" "),
        _ => code(text),
    };
    let quoted = |note: &String| format!("> Note: {}\n\n", String::from_iter(note.split('`').enumerate().map(piece)));
    notes.iter().map(quoted).collect()
}

/// Formats a run's summary as a heading, followed by the facts that identify the run.
pub fn heading(run: &RunExplanation) -> String {
    let facts: Vec<String> = run_facts(run).iter().map(|fact| code(fact)).collect();
    format!("## {}\n\n{}\n\n", run.summary, facts.join(" · "))
}

/// Appends one section to `out`. `level` is the `#`s of its heading. With `shows_ids`, each job has its id.
pub fn write_section(out: &mut String, level: &str, number: usize, section: &Section<'_>, shows_ids: bool) {
    match section.failure {
        Some(failure) => _ = writeln!(out, "{level} {number}. {}\n\n{}\n", section.heading, tags(failure).join(" · ")),
        None => _ = writeln!(out, "{level} {}\n", section.heading),
    }
    if let Some(Attribution { blame, blame_reason, .. }) = section.failure.map(|failure| &failure.attribution) {
        _ = writeln!(out, "- **{}**: {}", blame_label(*blame), escaped(blame_reason));
    }
    for (sentence, range) in &section.changes {
        let range = range.map(|url| format!(" ({})", link("commits", url))).unwrap_or_default();
        _ = writeln!(out, "- {sentence}{range}");
    }
    for (label, evidence) in &section.evidence {
        write_evidence(out, label, evidence);
    }
    for fact in &section.facts {
        _ = writeln!(out, "- {fact}");
    }
    for job in &section.jobs {
        let name = code(job.summary.display_name());
        let name = job.summary.url.as_ref().map_or_else(|| name.clone(), |url| link(&name, url));
        let exit = exit_code(job, section).map(|exit| format!(", {exit}")).unwrap_or_default();
        let axes = job.summary.matrix.axes.iter().map(|(axis, value)| format!(" {}", code(&format!("{axis}={value}"))));
        let id = if shows_ids { format!(" (job {})", job.summary.id) } else { String::new() };
        _ = writeln!(
            out,
            "- {name}{}: {}{exit}{id}",
            axes.collect::<String>(),
            job.summary.conclusion.name().replace('_', " ")
        );
    }
    if section.more_jobs > 0 {
        _ = writeln!(out, "- and {} more", section.more_jobs);
    }
    for sentence in &section.consequences {
        _ = writeln!(out, "- {sentence}");
    }
    if let Some((heading, names)) = &section.tests {
        _ = writeln!(out, "- {heading}:");
        for name in names {
            _ = writeln!(out, "  - {name}");
        }
    }
    out.push('\n');
    for (caption, _, lines) in &section.excerpts {
        write_excerpt(out, caption, lines);
    }
}

fn write_evidence(out: &mut String, label: &str, evidence: &Evidence) {
    let issue = evidence.issue.as_ref().map(|url| format!(" ({})", link("issue", url))).unwrap_or_default();
    _ = writeln!(out, "- **{label}**: {}{issue}", escaped(&evidence.text));
    if let Some(remedy) = &evidence.remedy {
        _ = writeln!(out, "  - Remedy: {}", escaped(remedy));
    }
    for title in &evidence.not_covered {
        _ = writeln!(out, "  - **It does not cover** {}", code(title));
    }
}

fn write_excerpt(out: &mut String, caption: &str, lines: &[ExcerptLine]) {
    let text: String =
        lines.iter().map(|line| abridged(&sanitized(&shown_text(line)), MAX_LINE_COLUMNS) + "\n").collect();
    let fence = fence(&text, 3);
    if let Some((first, rest)) = caption.split_at_checked(1) {
        _ = writeln!(out, "{}{rest}:\n", first.to_uppercase());
    }
    _ = writeln!(out, "{fence}text\n{text}{fence}\n");
}

/// Wraps untrusted text in a code span that the text cannot escape from.
pub fn code(text: &str) -> String {
    let text = sanitized(text);
    let fence = fence(&text, 1);
    let padding = if text.contains('`') || text.is_empty() { " " } else { "" };
    format!("{fence}{padding}{text}{padding}{fence}")
}

/// Returns a row of backticks that is longer than any such row in `text`.
fn fence(text: &str, shortest: usize) -> String {
    "`".repeat(text.split(|letter| letter != '`').map(|run| run.len() + 1).fold(shortest, usize::max))
}

/// Puts text on one line, and escapes its Markdown, mentions and issue references.
fn escaped(text: &str) -> String {
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    let mut escaped = String::new();
    for letter in sanitized(&text).chars() {
        if "\\`*_[]<>&~|$#@!".contains(letter) {
            escaped.push('\\');
        }
        escaped.push(letter);
    }
    // GitHub looks for mentions and references once the backslashes are gone.
    escaped.replace('@', "@\u{2060}").replace('#', "#\u{2060}")
}

/// Formats a link. If `url` is not a web address, returns the label alone.
pub fn link(label: &str, url: &str) -> String {
    match url::Url::parse(url) {
        Ok(url) if whyred_model::is_web_link(url.as_str()) => {
            format!("[{label}](<{}>)", url.as_str().replace('\\', "%5C"))
        }
        _ => label.to_owned(),
    }
}
