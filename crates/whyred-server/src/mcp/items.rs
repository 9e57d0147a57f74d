//! Writes the items of a tool's reply as text: jobs, lines, steps, tests, groups, failures and changes.

use std::fmt::Write;

use whyred_model::{ChangeKind, Source};
use whyred_query::Grouping;
use whyred_service::wording::{
    axes, change_evidence, change_name, cost, count, day, job_facts, sanitized, test_facts, verdict_labels,
};
use whyred_service::{RankedFailure, TestRecord};
use whyred_store::{Group, Hit, Match, ResultRow};
use whyred_triage::Change;

const MAX_LINE_BYTES: usize = 500;

pub(super) fn hit(hit: &Hit) -> String {
    let job = &hit.summary;
    let facts = [
        vec![job.display_name().to_owned()],
        Vec::from_iter(Some(axes(job)).filter(|axes| !axes.is_empty())),
        job_facts(job),
    ];
    let mut text = format!("job {}, run {}: {}\n", job.id, job.run_id, clipped(&facts.concat().join(" · ")));
    text.extend(hit.matches.iter().filter(|found| found.source != Source::Name).map(matching_line));
    text + if hit.more_matches { "  [more lines match]\n" } else { "" }
}

/// Writes a matching line with its context. Of a long line, it takes the part that has the first match.
fn matching_line(found: &Match) -> String {
    let start = found.ranges.first().filter(|[_, end]| *end > MAX_LINE_BYTES).map_or(0, |[start, _]| *start);
    let start = found.text.floor_char_boundary(start.saturating_sub(MAX_LINE_BYTES / 5));
    let place = if found.source == Source::Log { found.line.to_string() } else { format!("{:?}", found.source) };
    let mut text = String::new();
    for line in &found.before {
        _ = writeln!(text, "  {}- {}", line.line, clipped(&line.text));
    }
    _ = writeln!(text, "  {place}: {}{}", if start > 0 { "…" } else { "" }, clipped(&found.text[start..]));
    for line in &found.after {
        _ = writeln!(text, "  {}- {}", line.line, clipped(&line.text));
    }
    text
}

pub(super) fn row(row: &ResultRow) -> String {
    match row {
        ResultRow::Line(line) => {
            let time = line.time.map(|time| format!(" at {time:.0}")).unwrap_or_default();
            format!("job {}{time}\n{}", line.job_id, matching_line(&line.as_match()))
        }
        ResultRow::Step(step) => {
            let facts = [
                Some(step.conclusion.to_string()),
                step.duration.map(|seconds| format!("{seconds} s")),
                step.started.map(|time| format!("started {time:.0}")),
                step.lines.map(|[first, last]| format!("lines {first} to {last}")),
            ];
            let facts = Vec::from_iter(facts.into_iter().flatten()).join(", ");
            let job = clipped(step.job.name.as_deref().unwrap_or_default());
            format!("{}: {facts}, in job {} {job}\n", clipped(&step.name), step.job.job_id)
        }
        ResultRow::Test(test) => {
            let duration = test.duration.map(|seconds| format!(", {seconds} s")).unwrap_or_default();
            let (name, attempts) = (clipped(&test.name), count(test.attempts.into(), "attempt"));
            let job = clipped(test.job.name.as_deref().unwrap_or_default());
            format!("{name}: {}{duration}, {attempts}, in job {} {job}\n", test.conclusion, test.job.job_id)
        }
    }
}

pub(super) fn group(grouping: &Grouping, group: &Group) -> String {
    let key = group.key.iter().map(|(field, value)| format!("{field}={}", value.as_deref().unwrap_or("(none)")));
    let key = if group.key.is_empty() { "all".to_owned() } else { Vec::from_iter(key).join(", ") };
    let values = String::from_iter(group.values.iter().map(|(name, value)| format!("{}={value}, ", clipped(name))));
    let of = group.of.map(|of| format!(" of {of}")).unwrap_or_default();
    let jobs = group.jobs.map(|jobs| format!(" of {}", count(jobs, "job"))).unwrap_or_default();
    let runs = group.runs.map(|runs| format!(" in {}", count(runs, "run"))).unwrap_or_default();
    format!("{}: {values}{}{of}{jobs}{runs}\n", clipped(&key), count(group.count, grouping.input.noun()))
}

pub(super) fn failure(failure: &RankedFailure) -> String {
    let [first, last] = [failure.first_seen, failure.last_seen].map(|time| time.map(day).unwrap_or_default());
    let verdicts = Vec::from_iter(verdict_labels(failure).into_iter().map(|(_, label)| label));
    let values: Vec<&str> = failure.repos.iter().chain(&failure.matrix).map(|value| value.value.as_str()).collect();
    format!(
        "{}: {}\n  class {}, verdict {}, {first} to {last}, {}signature:{}, latest job {}\n  in {}\n",
        count(failure.runs, "run"),
        clipped(&failure.title),
        failure.class,
        if verdicts.is_empty() { "unknown".to_owned() } else { verdicts.join(" and ") },
        cost(failure).map(|cost| format!("cost {cost}, ")).unwrap_or_default(),
        failure.signature,
        failure.latest,
        clipped(&values.join(", "))
    )
}

pub(super) fn change(change: &Change) -> String {
    let word = if change.suspect { "suspect" } else { "changed" };
    let more = String::from_iter(
        change_evidence(change).into_iter().chain(change.url.clone()).map(|text| format!(", {text}")),
    );
    let kind = if change.kind == ChangeKind::Commit { String::new() } else { format!(" {}", change.kind) };
    clipped(&format!("{word}{kind}: {}{more}", change_name(change))) + "\n"
}

pub(super) fn test(test: &TestRecord) -> String {
    let last = test.last_failed_job.map(|job| format!(", last failed in job {job}")).unwrap_or_default();
    format!("{}: {}\n  {}{last}\n", test.state, clipped(&test.name), clipped(&test_facts(test).join(", ")))
}

/// Makes control characters harmless, and cuts the text to [`MAX_LINE_BYTES`].
pub(super) fn clipped(text: &str) -> String {
    let text = text.split('\n').map(sanitized).collect::<Vec<_>>().join("\n");
    match text.floor_char_boundary(MAX_LINE_BYTES) {
        kept if kept == text.len() => text,
        kept => format!("{}… [{} more bytes]", &text[..kept], text.len() - kept),
    }
}
