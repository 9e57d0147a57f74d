//! Renders the ranked list of tests.

use std::fmt::Write;

use anyhow::Result;
use whyred_model::TestState;
use whyred_service::wording::{abridged, count, number, shortened, test_facts};
use whyred_service::{TestsReply, TestsRequest};
use whyred_triage::TestRecord;

use super::hits::plain;
use super::output::Output;
use super::style::{BOLD, CYAN, DIM, GREEN, RED, YELLOW};

/// The width of the longest state, `passing`.
const STATE_COLUMNS: usize = 7;

pub(crate) fn tests_reply(reply: &TestsReply, request: &TestsRequest, output: &Output) -> Result<()> {
    let query = Some(plain(reply.query.as_str())).filter(|query| !query.is_empty()).map(|query| format!(" · {query}"));
    let query = query.unwrap_or_default();
    let noun = request.state.map_or("test".to_owned(), |state| format!("{state} test"));
    if reply.period.is_none() {
        output.note(&format!("No test results are stored{}{query}", if query.is_empty() { "" } else { " for" }));
    } else if reply.total == 0 {
        let named = request.name.as_ref().map(|part| format!(" whose name has `{}`", plain(part)));
        output.note(&format!("There is no {noun}{}{query}", named.unwrap_or_default()));
    } else {
        let mut text = String::new();
        reply.tests.iter().for_each(|test| write(&mut text, test, output.width));
        let (shown, total) = (reply.tests.len() as u64, count(reply.total, &noun));
        let part = (shown < reply.total).then(|| format!("{} of {total} (-n shows more)", number(shown)));
        output.print(&format!("{text}{DIM}{}{query}{DIM:#}\n", part.unwrap_or(total)))?;
    }
    reply.warnings.iter().for_each(|warning| output.warn(warning));
    Ok(())
}

fn write(out: &mut String, test: &TestRecord, width: usize) {
    let style = match test.state {
        TestState::Broken => RED,
        TestState::Flaky => YELLOW,
        TestState::Fixed => GREEN,
        TestState::Passing => DIM,
    };
    let columns = width - STATE_COLUMNS - 2;
    _ = writeln!(
        out,
        "{style}{:>STATE_COLUMNS$}{style:#}  {BOLD}{}{BOLD:#}",
        test.state,
        abridged(&plain(&test.name), columns)
    );
    let facts = shortened(&plain(&test_facts(test).join(" · ")), 2 * columns);
    _ = writeln!(out, "{:STATE_COLUMNS$}  {facts}", "");
    if let Some(job) = test.last_failed_job {
        _ = writeln!(out, "{:STATE_COLUMNS$}  {DIM}last failed in job{DIM:#} {CYAN}{job}{CYAN:#}", "");
    }
    out.push('\n');
}
