//! Renders the ranked list of failures.

use std::fmt::Write;

use anyhow::Result;
use whyred_service::wording::{cost, count, day, number, rank, shortened, verdict_labels};
use whyred_service::{FailureOrder, FailuresReply, RankedFailure, ValueCount};

use super::hits::plain;
use super::output::Output;
use super::style::{BOLD, CYAN, DIM, RED};

const VALUES_SHOWN: usize = 4;

pub(crate) fn failures_reply(reply: &FailuresReply, order: FailureOrder, output: &Output) -> Result<()> {
    let query = match reply.query.as_str() {
        "" => String::new(),
        query => format!(" · {}", plain(query)),
    };
    if reply.total == 0 {
        output.note(&format!("No failure is stored{}{query}", if query.is_empty() { "" } else { " for" }));
    } else {
        let mut text = String::new();
        let rank_width = reply.failures.iter().map(|failure| rank_text(failure, order).len()).max().unwrap_or_default();
        for failure in &reply.failures {
            write(&mut text, failure, order, rank_width, output.width);
        }
        let shown = reply.failures.len() as u64;
        let total = count(reply.total, "failure");
        let found = if shown < reply.total { format!("{} of {total} (-n shows more)", number(shown)) } else { total };
        output.print(&format!("{text}{DIM}{found}{query}{DIM:#}\n"))?;
    }
    for warning in &reply.warnings {
        output.warn(warning);
    }
    Ok(())
}

fn rank_text(failure: &RankedFailure, order: FailureOrder) -> String {
    let (figure, unit) = rank(failure, order);
    format!("{figure} {unit}")
}

fn write(out: &mut String, failure: &RankedFailure, order: FailureOrder, rank_width: usize, width: usize) {
    let columns = width - rank_width - 2;
    _ = writeln!(
        out,
        "{BOLD}{:>rank_width$}{BOLD:#}  {}",
        rank_text(failure, order),
        shortened(&plain(&failure.title), columns)
    );
    let mut days: Vec<String> = [failure.first_seen, failure.last_seen].into_iter().flatten().map(day).collect();
    days.dedup();
    let verdicts = Vec::from_iter(verdict_labels(failure).into_iter().map(|(_, label)| label));
    let facts = [
        Some(format!("class {}", failure.class)),
        (!verdicts.is_empty()).then(|| verdicts.join(", ")),
        (order != FailureOrder::Runs).then(|| count(failure.runs, "run")),
        (order != FailureOrder::Jobs).then(|| count(failure.count, "job")),
        cost(failure),
        Some(days.join(" to ")),
        values(&failure.repos),
        values(&failure.matrix),
    ];
    let facts = shortened(&plain(&facts.into_iter().flatten().collect::<Vec<_>>().join(" · ")), columns);
    _ = writeln!(out, "{:rank_width$}  {DIM}{facts}{DIM:#}", "");
    let partial_match = failure.verdict.partial_matches.first();
    for title in partial_match.into_iter().flat_map(|evidence| &evidence.not_covered).take(1) {
        let line = shortened(&plain(&format!("The latest job also has: {title}")), columns);
        _ = writeln!(out, "{:rank_width$}  {RED}{line}{RED:#}", "");
    }
    _ = writeln!(
        out,
        "{:rank_width$}  {CYAN}signature:{}{CYAN:#}  {DIM}latest job{DIM:#} {CYAN}{}{CYAN:#}\n",
        "", failure.signature, failure.latest
    );
}

fn values(values: &[ValueCount]) -> Option<String> {
    let more = (values.len() > VALUES_SHOWN).then_some("…");
    let shown: Vec<&str> = values.iter().take(VALUES_SHOWN).map(|value| value.value.as_str()).chain(more).collect();
    (!shown.is_empty()).then(|| shown.join(", "))
}
