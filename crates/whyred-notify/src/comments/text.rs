//! Writes the comment's Markdown. New failures come first, followed by flaky, inherited and known ones.

use std::fmt::Write;

use whyred_model::{Conclusion, VerdictKind};
use whyred_service::links;
use whyred_service::wording::markdown::{self, code, link, write_section};
use whyred_service::wording::{Section, count, run_name, sections, short_sha};
use whyred_triage::{Failure, RunExplanation};

/// The size budget of a comment. GitHub accepts at most 65,536 characters.
const MAX_BYTES: usize = 55_000;
const RUNS_LISTED: usize = 20;

/// The groups of failures in order, each with its word in the headline and its heading.
const GROUPS: [(VerdictKind, &str, &str); 4] = [
    (VerdictKind::New, "to look at", "New or unexplained"),
    (VerdictKind::Flaky, "flaky", "Flaky: also passed on this commit"),
    (VerdictKind::Inherited, "inherited", "Inherited: also fails on the base branch"),
    (VerdictKind::Known, "known", "Known issues"),
];

/// Returns the comment for these runs of one commit.
pub(super) fn render(runs: &[RunExplanation], sha: &str, site: Option<&str>, notes: &[String]) -> String {
    let sections: Vec<Section<'_>> = runs.iter().flat_map(|run| sections(run, &code)).collect();
    let in_group = |kind| sections.iter().filter(move |section| section.failure.map(group_of) == Some(kind));
    let mut out = format!("## {}\n\n", headline(runs, sha, GROUPS.map(|(kind, ..)| in_group(kind).count())));
    out += &markdown::notes(&notes[..notes.len().min(RUNS_LISTED)]);
    for run in runs.iter().take(RUNS_LISTED) {
        let name = code(&run.jobs.iter().find_map(|job| run_name(&job.summary)).unwrap_or_else(|| "run".to_owned()));
        let name = site.map_or_else(|| name.clone(), |site| link(&name, &format!("{site}{}", links::run(run.run_id))));
        _ = writeln!(out, "- {name}: {}", run.summary);
    }
    let (mut number, mut left_out) = (0, 0);
    for (kind, _, heading) in GROUPS.into_iter().filter(|&(kind, ..)| in_group(kind).next().is_some()) {
        let is_collapsed = kind != VerdictKind::New;
        _ = write!(out, "\n### {heading}\n\n");
        if is_collapsed {
            _ = write!(out, "<details><summary>{}</summary>\n\n", count(in_group(kind).count() as u64, "failure"));
        }
        for section in in_group(kind) {
            number += 1;
            let mut text = String::new();
            write_section(&mut text, "####", number, section, false);
            if out.len() + text.len() <= MAX_BYTES { out += &text } else { left_out += 1 }
        }
        if is_collapsed {
            out += "</details>\n";
        }
    }
    if left_out > 0 {
        _ = write!(out, "\nLeft out, to fit a comment: {}.\n", count(left_out, "failure"));
    }
    out + "\n<sub>whyred updates this comment as jobs end.</sub>\n"
}

fn group_of(failure: &Failure) -> VerdictKind {
    let kind = failure.verdict.kind;
    if kind.is_excuse() { kind } else { VerdictKind::New }
}

fn headline(runs: &[RunExplanation], sha: &str, sizes: [usize; 4]) -> String {
    let commit = code(&short_sha(sha));
    let total = sizes.iter().sum::<usize>() as u64;
    if total == 0 {
        let jobs = || runs.iter().flat_map(|run| &run.jobs).map(|job| &job.summary);
        let red = jobs().filter(|job| job.fails_its_run()).count() as u64;
        let cancelled = jobs().filter(|job| job.conclusion == Conclusion::Cancelled).count() as u64;
        return match (red, cancelled) {
            (0, 0) => format!("No failure on {commit} so far"),
            (0, cancelled) => format!("No full result on {commit}: {} cancelled", count(cancelled, "job")),
            _ => format!("{} failed on {commit}, with no error to show for it", count(red, "job")),
        };
    }
    let parts =
        GROUPS.iter().zip(sizes).filter(|(_, size)| *size > 0).map(|((_, word, _), size)| format!("{size} {word}"));
    format!("{} on {commit}: {}", count(total, "failure"), parts.collect::<Vec<_>>().join(", "))
}
