//! Defines the MCP tools: their arguments, and their replies as text within a size budget.

use std::fmt::Write;

use rmcp::schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use whyred_model::Source;
use whyred_service::wording::markdown::{code, heading, write_section};
use whyred_service::wording::{axes, count, day, job_facts, sanitized, sections};
use whyred_service::{FailuresRequest, LogRange, RankedFailure, SearchRequest};
use whyred_store::{Group, Hit};

use super::lookup::{Answer, Lookup};

const DEFAULT_BUDGET: usize = 16_000;
const BUDGETS: std::ops::RangeInclusive<usize> = 2000..=200_000;
/// This much of the budget is kept for the last sentence, which may hold a cursor.
const RESERVE: usize = 600;
const JOBS_OFFERED: usize = 10;
const MAX_LINE_BYTES: usize = 500;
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
    /// Jobs to list. The default is 20.
    limit: Option<usize>,
    /// Lines of the log to show around each match.
    context: Option<u64>,
    /// From the end of an earlier reply, to go on.
    cursor: Option<String>,
    /// The most bytes of the reply, from 2,000 to 200,000. The default is 16,000.
    max_bytes: Option<usize>,
}

// The arguments of the tool `explain`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(crate = "rmcp::schemars")]
pub(super) struct Explain {
    /// A run's or a job's id from search, a run's number, or the CI system's id for either.
    id: String,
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
    /// The most bytes of the reply, from 2,000 to 200,000. The default is 16,000.
    max_bytes: Option<usize>,
}

/// Text that stays within a budget.
struct Reply {
    text: String,
    capacity: usize,
}

impl Reply {
    fn new(max_bytes: Option<usize>, heading: &str, warnings: &[String]) -> Self {
        let budget = max_bytes.unwrap_or(DEFAULT_BUDGET).clamp(*BUDGETS.start(), *BUDGETS.end());
        let notes = Some(warnings.join("; ")).filter(|notes| !notes.is_empty());
        let notes = notes.map(|notes| format!("Note: {}\n", clipped(&notes))).unwrap_or_default();
        Self { text: format!("{}\n{notes}\n", clipped(heading)), capacity: budget - RESERVE }
    }

    /// Adds items while they fit, and returns their number. The first is cut if need be, so that paging makes progress.
    fn take(&mut self, items: impl IntoIterator<Item = String>) -> usize {
        let mut taken = 0;
        for item in items {
            let capacity = self.capacity.saturating_sub(self.text.len());
            if item.len() > capacity {
                if taken == 0 {
                    let kept = item.floor_char_boundary(capacity);
                    let advice = if self.capacity + RESERVE < *BUDGETS.end() { "; raise max_bytes" } else { "" };
                    _ = writeln!(self.text, "{}\n[{} bytes left out{advice}]", &item[..kept], item.len() - kept);
                }
                return taken.max(1);
            }
            self.text += &item;
            taken += 1;
        }
        taken
    }

    /// Returns the text, with a last sentence on how many items were left out and how to get them.
    fn end(self, left_out: u64, noun: &str, advice: &str) -> Answer<String> {
        let last =
            if left_out == 0 { String::new() } else { format!("\n\nLeft out: {}. {advice}", count(left_out, noun)) };
        Ok(format!("{}{last}\n", self.text.trim_end()))
    }
}

impl McpTool for Search {
    const NAME: &str = "search";
    const DESCRIPTION: &str = "Find CI jobs by log text and fields, newest first. Paste a log line as it is, or combine: \
        bare words (a phrase, in that order on one line), words:\"in any order\", \"exact text\", /regex/, \
        error:\"text\", is:failure, is:tolerated, is:flaky, is:new, repo:, branch:, job:, test:, pr:, sha:, signature:, matrix:VALUE, \
        matrix.AXIS:VALUE, since:7d, OR, NOT. A stage sums up instead: \
        `| count by matrix.os`, `| rate by matrix.os`, `| timeline 1d`.";

    fn answer(self, lookup: &dyn Lookup) -> Answer<String> {
        let Self { query: q, limit, context, cursor, max_bytes } = self;
        let context = context.unwrap_or_default();
        let request = SearchRequest { q, limit, context, cursor, max_matches: Some(3), ..SearchRequest::default() };
        let found = lookup.search(&request)?;
        let heading = format!("Matching jobs: {}. Read as: {}", found.total, found.query);
        let mut reply = Reply::new(max_bytes, &heading, &found.warnings);
        let stages = &found.query.typed().stages;
        if let Some(groups) = &found.groups {
            let left_out = groups.len() - reply.take(groups.iter().map(group));
            if stages.limit == Some(groups.len()) && left_out == 0 {
                reply.text += "The query's limit is reached, so there may be more groups.";
            }
            return reply.end(left_out as u64, "group", "Add a filter, or raise max_bytes.");
        } else if stages.aggregate.is_some() {
            return reply.end(0, "job", "");
        }
        let is_first_page = request.cursor.is_none();
        let shown = reply.take(found.hits.iter().map(hit));
        let next = match shown == found.hits.len() {
            true => found.next,
            false => lookup.search(&SearchRequest { limit: Some(shown), max_matches: Some(0), ..request })?.next,
        };
        let advice = match next {
            Some(cursor) if cursor.len() < RESERVE / 2 => {
                format!("For the next ones, repeat the call with cursor \"{cursor}\".")
            }
            Some(_) => "Add a filter, or raise limit and max_bytes.".to_owned(),
            None if shown > 0 => return reply.end(0, "job", ""),
            None => "Raise limit.".to_owned(),
        };
        let noun = if is_first_page { "job" } else { "earlier or later job" };
        reply.end(found.total - shown as u64, noun, &advice)
    }
}

impl McpTool for Explain {
    const NAME: &str = "explain";
    const DESCRIPTION: &str = "Say why a CI run or job is red: each distinct failure with the log lines that show it, \
        the matrix values that it is confined to, whether it is new, flaky, inherited or known, and which jobs were \
        only cancelled.";

    fn answer(self, lookup: &dyn Lookup) -> Answer<String> {
        let explained = lookup.explain(self.id.trim())?;
        let run = explained.runs.first().ok_or("there is no such run")?;
        let mut reply = Reply::new(self.max_bytes, &heading(run).trim_end().replace("\n\n", ": "), &explained.warnings);
        let sections = sections(run, &code);
        let texts = (1..).zip(&sections).map(|(number, section)| {
            let mut text = String::new();
            write_section(&mut text, "###", number, section);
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
        let jobs = left_out.iter().filter_map(|section| Some(section.jobs.first()?.summary.id.to_string()));
        let jobs = jobs.take(JOBS_OFFERED).collect::<Vec<_>>().join(", ");
        reply.end(left_out.len() as u64, "section", &format!("Raise max_bytes, or explain one of their jobs: {jobs}."))
    }
}

impl McpTool for Failures {
    const NAME: &str = "list_failures";
    const DESCRIPTION: &str = "Rank distinct CI failures by the runs that they hit, with first and last seen, matrix \
        values and verdict.";

    fn answer(self, lookup: &dyn Lookup) -> Answer<String> {
        let found = lookup.failures(&FailuresRequest { q: self.query.unwrap_or_default(), limit: self.limit })?;
        let heading = format!("Distinct failures: {}. Read as: {}", found.total, found.query);
        let mut reply = Reply::new(self.max_bytes, &heading, &found.warnings);
        let shown = reply.take(found.failures.iter().map(failure));
        reply.end(found.total - shown as u64, "rarer failure", "Add a filter, or raise limit and max_bytes.")
    }
}

impl McpTool for ReadLog {
    const NAME: &str = "read_log";
    const DESCRIPTION: &str = "Read a range of a job's log, with line numbers and without times and colours.";

    fn answer(self, lookup: &dyn Lookup) -> Answer<String> {
        let from = self.from.unwrap_or_else(|| self.to.map_or(1, |to| to.saturating_sub(DEFAULT_LINES) + 1));
        let to = self.to.unwrap_or(from.saturating_add(DEFAULT_LINES - 1)).min(from.saturating_add(MAX_LINES));
        let page = lookup.log_page(self.id.trim(), LogRange { from: Some(from), to: Some(to), raw: false })?;
        let mut reply = Reply::new(self.max_bytes, &format!("The log has {}.", count(page.total, "line")), &[]);
        // A line that is asked for alone gets the whole budget.
        let text = |text: &str| if from == to { sanitized(text).into_owned() } else { clipped(text) };
        let shown = reply.take(page.lines.iter().map(|line| format!("{}: {}\n", line.line, text(&line.text)))) as u64;
        let next = from.saturating_add(shown);
        reply.end((page.total + 1).saturating_sub(next), "later line", &format!("To go on, call with from {next}."))
    }
}

fn hit(hit: &Hit) -> String {
    let job = &hit.summary;
    let facts = [
        vec![job.display_name().to_owned()],
        Vec::from_iter(Some(axes(job)).filter(|axes| !axes.is_empty())),
        job_facts(job),
    ];
    let mut text = format!("job {}, run {}: {}\n", job.id, job.run_id, clipped(&facts.concat().join(" · ")));
    for found in hit.matches.iter().filter(|found| found.source != Source::Name) {
        let start = found.ranges.first().filter(|[_, end]| *end > MAX_LINE_BYTES).map_or(0, |[start, _]| *start);
        let start = found.text.floor_char_boundary(start.saturating_sub(MAX_LINE_BYTES / 5));
        let place = if found.source == Source::Log { found.line.to_string() } else { format!("{:?}", found.source) };
        for line in &found.before {
            _ = writeln!(text, "  {}- {}", line.line, clipped(&line.text));
        }
        _ = writeln!(text, "  {place}: {}{}", if start > 0 { "…" } else { "" }, clipped(&found.text[start..]));
        for line in &found.after {
            _ = writeln!(text, "  {}- {}", line.line, clipped(&line.text));
        }
    }
    text + if hit.more_matches { "  [more lines match]\n" } else { "" }
}

fn group(group: &Group) -> String {
    let key = group.key.iter().map(|(field, value)| format!("{field}={}", value.as_deref().unwrap_or("(none)")));
    let of = group.of.map(|of| format!(" of {of}")).unwrap_or_default();
    format!(
        "{}: {}{of} in {}\n",
        clipped(&key.collect::<Vec<_>>().join(", ")),
        count(group.count, "job"),
        count(group.runs, "run")
    )
}

fn failure(failure: &RankedFailure) -> String {
    let [first, last] = [failure.first_seen, failure.last_seen].map(|time| time.map(day).unwrap_or_default());
    let values: Vec<&str> = failure.repos.iter().chain(&failure.matrix).map(|value| value.value.as_str()).collect();
    format!(
        "{}: {}\n  class {}, verdict {}, {first} to {last}, signature:{}, latest job {}\n  in {}\n",
        count(failure.runs, "run"),
        clipped(&failure.title),
        failure.class,
        failure.verdict.kind,
        failure.signature,
        failure.latest,
        clipped(&values.join(", "))
    )
}

/// Makes control characters sanitized, and cuts the text to [`MAX_LINE_BYTES`].
pub(super) fn clipped(text: &str) -> String {
    let text = text.split('\n').map(sanitized).collect::<Vec<_>>().join("\n");
    match text.floor_char_boundary(MAX_LINE_BYTES) {
        kept if kept == text.len() => text,
        kept => format!("{}… [{} more bytes]", &text[..kept], text.len() - kept),
    }
}
