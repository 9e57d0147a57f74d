//! Defines the MCP tools: their arguments, and their replies as text.

use std::fmt::Write;

use rmcp::schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use whyred_ingester::pull::Address;
use whyred_model::{Source, TestState};
use whyred_service::wording::markdown::{code, heading, write_section};
use whyred_service::wording::{blame_label, count, sanitized, sections, worth_showing};
use whyred_service::{
    DiffRequest, ExplainRequest, FailureOrder, FailuresRequest, LogRange, SearchRequest, TestOrder, TestsRequest,
};
use whyred_triage::ChangedLine;

use super::items::{change, clipped, failure, group, hit, row, test};
use super::lookup::{Answer, Lookup};
use super::reply::{RESERVE, Reply};

/// A search counts the matching jobs for this many milliseconds. A second call costs an agent far more than that.
const COUNT_MS: usize = 500;

const JOBS_OFFERED: usize = 10;
const CHANGES_BEFORE_LINES: usize = 15;
const DEFAULT_LINES: u64 = 200;
const MAX_LINES: u64 = 10_000;

/// An MCP tool. The implementing type holds its arguments, and its doc comments go into the tool's schema.
pub(super) trait McpTool: DeserializeOwned + JsonSchema + 'static {
    /// The name by which a client calls the tool.
    const NAME: &str;
    /// The text that tells a model when and how to use the tool.
    const DESCRIPTION: &str;

    /// Runs the tool and returns its reply as text.
    fn answer(self, lookup: &dyn Lookup) -> Answer<String>;
}

// The arguments of the tool `search`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(crate = "rmcp::schemars")]
pub(super) struct Search {
    /// A pasted log line, or a query. An empty one matches every job.
    query: String,
    /// Jobs, lines, steps or tests to list. The default is 20.
    limit: Option<usize>,
    /// Lines of the log to show around each match.
    context: Option<u64>,
    /// From the end of an earlier reply, to go on.
    cursor: Option<String>,
    /// True to count all matching jobs, even if that takes seconds in a large store.
    exact_total: Option<bool>,
    /// The most bytes of the reply, from 2,000 to 200,000. The default is 16,000.
    max_bytes: Option<usize>,
}

// The arguments of the tool `explain`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(crate = "rmcp::schemars")]
pub(super) struct Explain {
    /// A run's or a job's id from search, a run's number, or the CI system's id for either.
    id: Option<String>,
    /// The address of a run, a job or a pull request on GitHub or GitLab, as a browser shows it.
    url: Option<String>,
    /// A pull request's number, for all stored runs of its head commit.
    pr: Option<u64>,
    /// A commit, for all its stored runs.
    sha: Option<String>,
    /// The repository of `pr` or `sha`, as OWNER/NAME.
    repo: Option<String>,
    /// The most bytes of the reply, from 2,000 to 200,000. The default is 16,000.
    max_bytes: Option<usize>,
}

// The arguments of the tool `diff`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(crate = "rmcp::schemars")]
pub(super) struct Diff {
    /// A job's id.
    id: String,
    /// The id of the job to compare with. The default is the job's last pass.
    against: Option<String>,
    /// The most bytes of the reply, from 2,000 to 200,000. The default is 16,000.
    max_bytes: Option<usize>,
}

// The arguments of the tool `list_failures`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(crate = "rmcp::schemars")]
pub(super) struct Failures {
    /// Only count jobs that match this query, such as `repo:acme/app since:7d`.
    query: Option<String>,
    /// Failures to list. The default is 20.
    limit: Option<usize>,
    /// True to rank by the minutes that each failure cost, with the jobs that it cancelled.
    by_minutes: Option<bool>,
    /// The most bytes of the reply, from 2,000 to 200,000. The default is 16,000.
    max_bytes: Option<usize>,
}

// The arguments of the tool `list_tests`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(crate = "rmcp::schemars")]
pub(super) struct Tests {
    /// Only count jobs that match this query, such as `repo:acme/app since:30d`.
    query: Option<String>,
    /// Only list tests whose names have this text.
    name: Option<String>,
    /// Only list tests in this state: `broken`, `flaky`, `fixed` or `passing`.
    #[schemars(with = "Option<String>")]
    state: Option<TestState>,
    /// What to rank by: `failed`, which is the default, `flips` or `duration`.
    #[schemars(with = "Option<String>")]
    sort: Option<TestOrder>,
    /// Tests to list. The default is 20.
    limit: Option<usize>,
    /// The most bytes of the reply, from 2,000 to 200,000. The default is 16,000.
    max_bytes: Option<usize>,
}

// The arguments of the tool `read_log`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(crate = "rmcp::schemars")]
pub(super) struct ReadLog {
    /// A job's id.
    id: String,
    /// The first line, counting from 1.
    from: Option<u64>,
    /// The last line. The default gives 200 lines.
    to: Option<u64>,
    /// The number of lines to read from the end of the log, in place of `from` and `to`.
    tail: Option<u64>,
    /// The most bytes of the reply, from 2,000 to 200,000. The default is 16,000.
    max_bytes: Option<usize>,
}

impl McpTool for Search {
    const NAME: &str = "search";
    const DESCRIPTION: &str = "Find CI jobs by log text and fields, newest first. Paste a log line as it is, or combine: \
        bare words (a phrase, in that order on one line), words:\"in any order\", \"exact text\", /regex/, \
        error:\"text\", is:failure, is:tolerated, is:flaky, is:new, repo:, branch:, job:, test:, pr:, sha:, signature:, \
        blame:infrastructure, version.numpy:2.1.*, matrix:VALUE, \
        matrix.AXIS:VALUE, job:=\"exact name\", since:7d, until:1d, similar:\"a line with other numbers or paths\", OR, NOT. \
        Stages follow, and each takes the rows of the one before: `| count by matrix.os`, `| rate by time(1d), matrix.os`, \
        `| timeline 1d by class`, `| lines`, `| patterns`, `| steps`, `| tests`, `| stats sum(duration), p95(duration) as slow by job`, \
        `| where count > 10`, `| sort slow desc`, `| limit 5`. A named group of a regex is a column: \
        `/timeout: (?<host>\\S+)/ | count by host`.";

    fn answer(self, lookup: &dyn Lookup) -> Answer<String> {
        let Self { query: q, limit, context, cursor, exact_total, max_bytes } = self;
        let context = context.unwrap_or_default();
        let total_within_ms = (exact_total != Some(true)).then_some(COUNT_MS);
        let request = SearchRequest {
            q,
            limit,
            context,
            cursor,
            max_matches: Some(3),
            total_within_ms,
            ..SearchRequest::default()
        };
        let found = lookup.search(&request)?;
        let is_uncounted = found.is_uncounted();
        let total = match is_uncounted {
            true => format!("at least {} (exact_total counts them all)", found.total),
            false => found.total.to_string(),
        };
        let heading = format!("Matching jobs: {total}. Read as: {}", found.query);
        let mut reply = Reply::new(max_bytes, &heading, &found.warnings);
        let stages = &found.query.typed().stages;
        // After other stages, the number of matching jobs says nothing of how many rows there are.
        let has_rows_for_jobs = stages.job_order().is_some();
        if let Some((grouping, groups)) = stages.grouping().zip(found.groups.as_ref()) {
            let left_out = groups.len() - reply.take(groups.iter().map(|own| group(grouping, own)));
            if stages.limit() == Some(groups.len()) && left_out == 0 {
                reply.text += "The query's limit is reached, so there may be more groups.";
            }
            return reply.end(left_out as u64, "group", "Add a filter, or raise max_bytes.");
        } else if let Some(rows) = found.count {
            if !has_rows_for_jobs {
                reply.text += &format!("Count: {}", count(rows, stages.counted().noun()));
            }
            return reply.end(0, "job", "");
        }
        let is_first_page = request.cursor.is_none();
        let items = Vec::from_iter(found.hits.iter().map(hit).chain(found.rows.iter().flatten().map(row)));
        let shown = reply.take(items.iter().cloned());
        let next = match shown == items.len() {
            true => found.next,
            false => lookup.search(&SearchRequest { limit: Some(shown), max_matches: Some(0), ..request })?.next,
        };
        let advice = match next {
            Some(cursor) if cursor.len() < RESERVE / 2 => {
                format!("For the next ones, repeat the call with cursor \"{cursor}\".")
            }
            Some(_) => "Add a filter, or raise limit and max_bytes.".to_owned(),
            None if shown > 0 || !has_rows_for_jobs => return reply.end(0, "job", ""),
            None => "Raise limit.".to_owned(),
        };
        if !has_rows_for_jobs || is_uncounted {
            reply.text += &format!("\nMore {}s follow. {advice}", stages.result().noun());
            return reply.end(0, "job", "");
        }
        let noun = if is_first_page { "job" } else { "earlier or later job" };
        reply.end(found.total - shown as u64, noun, &advice)
    }
}

impl McpTool for Explain {
    const NAME: &str = "explain";
    const DESCRIPTION: &str = "Say why a CI run, job, pull request or commit is red. Give one of id, url, pr and sha. \
        The reply has each distinct failure with whose fault it is, the suspects among \
        what changed, the log lines that show it, \
        the matrix values that it is confined to, whether it is new, flaky, inherited or known, and which jobs were \
        only cancelled.";

    fn answer(self, lookup: &dyn Lookup) -> Answer<String> {
        let Self { mut id, url, pr, sha, repo, max_bytes } = self;
        let url = url.or_else(|| id.take_if(|id| Address::is_meant(id)));
        let id = id.map(|id| id.trim().to_owned());
        let explained = lookup.explain(&ExplainRequest { id, url, pr, sha, repo, fail_on: None })?;
        let (runs, rest) = worth_showing(&explained.runs);
        let title = match &explained.runs[..] {
            [run] => heading(run).trim_end().replace("\n\n", ": "),
            all => format!("{}. {}", count(all.len() as u64, "run"), rest.unwrap_or_default()),
        };
        let mut reply = Reply::new(max_bytes, &title, &explained.warnings);
        let numbered = |run| (1..).zip(sections(run, &code)).map(move |(number, section)| (run, number, section));
        let sections = Vec::from_iter(runs.into_iter().flat_map(numbered));
        let texts = sections.iter().map(|(run, number, section)| {
            let mut text = if *number == 1 && explained.runs.len() > 1 { heading(run) } else { String::new() };
            write_section(&mut text, "###", *number, section, true);
            let job = section.jobs.iter().find(|job| !job.excerpt.is_empty()).filter(|_| section.failure.is_some());
            if let Some((job, failure)) = job.zip(section.failure) {
                let in_log = job.excerpt.iter().find(|line| line.source == Source::Log);
                let place = in_log.map(|first| format!(", from line {}", first.line)).unwrap_or_default();
                _ = writeln!(
                    text,
                    "Job {}{place}. Search for signature:{} to see it elsewhere.\n",
                    job.summary.id, failure.signature
                );
            }
            text
        });
        let left_out = &sections[reply.take(texts)..];
        let jobs = left_out.iter().filter_map(|(.., section)| Some(section.jobs.first()?.summary.id.to_string()));
        let jobs = jobs.take(JOBS_OFFERED).collect::<Vec<_>>().join(", ");
        reply.end(left_out.len() as u64, "section", &format!("Raise max_bytes, or explain one of their jobs: {jobs}."))
    }
}

impl McpTool for Diff {
    const NAME: &str = "diff";
    const DESCRIPTION: &str = "Say what has changed since a job last passed: whose fault its failure is, the commit and \
        the versions of images, actions, toolchains and packages that differ, with the suspects first, and the lines \
        that are new or missing in its log.";

    fn answer(self, lookup: &dyn Lookup) -> Answer<String> {
        let found = lookup.diff(self.id.trim(), &DiffRequest { against: self.against })?;
        let blame = found
            .blame
            .zip(found.blame_reason.as_ref())
            .map(|(blame, reason)| format!("{}: {reason}\n", blame_label(blame)));
        let heading = format!("{}Job {} against job {}.", blame.unwrap_or_default(), found.job, found.against);
        let mut reply = Reply::new(self.max_bytes, &heading, &found.notes);
        // The new lines say more than a long list of harmless changes does.
        let (first_changes, later_changes) = found.changes.split_at(found.changes.len().min(CHANGES_BEFORE_LINES));
        let line = |word| move |line: &ChangedLine| format!("{word} {}: {}\n", line.line, clipped(&line.text));
        let items = (first_changes.iter().map(change))
            .chain(found.new_lines.iter().map(line("new")))
            .chain(later_changes.iter().map(change))
            .chain(found.missing_lines.iter().map(line("missing")));
        let total = found.changes.len() + found.new_lines.len() + found.missing_lines.len();
        let left_out = total - reply.take(items);
        reply.end(left_out as u64, "difference", "Raise max_bytes.")
    }
}

impl McpTool for Failures {
    const NAME: &str = "list_failures";
    const DESCRIPTION: &str = "Rank distinct CI failures by the runs that they hit, with first and last seen, matrix \
        values, verdict and the minutes that each one cost.";

    fn answer(self, lookup: &dyn Lookup) -> Answer<String> {
        let sort = (self.by_minutes == Some(true)).then_some(FailureOrder::Minutes);
        let found = lookup.failures(&FailuresRequest { q: self.query.unwrap_or_default(), limit: self.limit, sort })?;
        let heading = format!("Distinct failures: {}. Read as: {}", found.total, found.query);
        let mut reply = Reply::new(self.max_bytes, &heading, &found.warnings);
        let shown = reply.take(found.failures.iter().map(failure));
        reply.end(found.total - shown as u64, "rarer failure", "Add a filter, or raise limit and max_bytes.")
    }
}

impl McpTool for Tests {
    const NAME: &str = "list_tests";
    const DESCRIPTION: &str = "Rank tests by how often they fail, or look one up by its name: whether it is broken, \
        flaky, fixed or passing, how many of its runs failed or passed on a retry, since when, on which matrix values, \
        and how long it takes.";

    fn answer(self, lookup: &dyn Lookup) -> Answer<String> {
        let Self { query, name, state, sort, limit, max_bytes } = self;
        let found = lookup.tests(&TestsRequest { q: query.unwrap_or_default(), limit, sort, state, name })?;
        let mut reply =
            Reply::new(max_bytes, &format!("Tests: {}. Read as: {}", found.total, found.query), &found.warnings);
        let shown = reply.take(found.tests.iter().map(test));
        reply.end(found.total - shown as u64, "test", "Give a name or a state, or raise limit and max_bytes.")
    }
}

impl McpTool for ReadLog {
    const NAME: &str = "read_log";
    const DESCRIPTION: &str =
        "Read a range or the end of a job's log, with line numbers and without times and colours.";

    fn answer(self, lookup: &dyn Lookup) -> Answer<String> {
        if self.tail.is_some() {
            return self.answer_with_end(lookup);
        }
        let from = self.from.unwrap_or_else(|| self.to.map_or(1, |to| to.saturating_sub(DEFAULT_LINES) + 1));
        let to = self.to.unwrap_or(from.saturating_add(DEFAULT_LINES - 1)).min(from.saturating_add(MAX_LINES));
        let page =
            lookup.log_page(self.id.trim(), LogRange { from: Some(from), to: Some(to), tail: None, raw: false })?;
        let mut reply = Reply::new(self.max_bytes, &format!("The log has {}.", count(page.total, "line")), &[]);
        // A line that is asked for alone gets the whole budget.
        let text = |text: &str| if from == to { sanitized(text).into_owned() } else { clipped(text) };
        let shown = reply.take(page.lines.iter().map(|line| format!("{}: {}\n", line.line, text(&line.text)))) as u64;
        let next = from.saturating_add(shown);
        reply.end((page.total + 1).saturating_sub(next), "later line", &format!("To go on, call with from {next}."))
    }
}

impl ReadLog {
    /// Reads the end of the log. If that exceeds the budget, its first lines are left out.
    fn answer_with_end(self, lookup: &dyn Lookup) -> Answer<String> {
        let Self { id, from, to, tail, max_bytes } = self;
        let range = LogRange { from, to, tail: tail.map(|lines| lines.min(MAX_LINES)), raw: false };
        let page = lookup.log_page(id.trim(), range)?;
        let mut reply = Reply::new(max_bytes, &format!("The log has {}.", count(page.total, "line")), &[]);
        let lines = Vec::from_iter(page.lines.iter().map(|line| format!("{}: {}\n", line.line, clipped(&line.text))));
        let mut size = reply.text.len();
        let fits = |line: &&String| {
            size += line.len();
            size <= reply.capacity
        };
        let shown = lines.iter().rev().take_while(fits).count();
        reply.take(lines[lines.len() - shown..].iter().cloned());
        let earlier = page.total - shown as u64;
        reply.end(earlier, "earlier line", &format!("To go back, call with to {earlier}."))
    }
}
