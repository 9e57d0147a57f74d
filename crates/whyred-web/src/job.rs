//! Renders `/jobs/{id}`, which shows a job and its log, and the fragments that the log viewer fetches.

use std::ops::RangeInclusive;

use askama::Template;
use serde::{Deserialize, Serialize};
use whyred_model::{Conclusion, Job, JobId, Level, Source};
use whyred_query::{ColumnType, Expr, Matcher, Pattern, Query, Term};
use whyred_service::ids::find_job;
use whyred_service::wording::{abridged, count, quantity};
use whyred_service::{Result, Service, ServiceError, links};
use whyred_store::{Deadline, JobNo, LogReader, Snapshot, matching_lines, timed_steps, with_history};

use crate::Page;
use crate::badges::Badges;
use crate::changes::BlameNote;
use crate::hits::Origin;
use crate::html::{Html, web_link, word};
use crate::log_line::LogLine;

const LINES_BEFORE: u64 = 20;
const FIRST_SCREEN: u64 = 100;
const MAX_LINES: u64 = 1000;
const MAX_FOUND: usize = 100_000;
const MAX_QUOTED_BYTES: usize = 500;
const NOTES_SHOWN: usize = 100;

/// The query string of a job's page and of its fragments.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Parameters {
    /// The selected lines, as `12` or `12-30`.
    lines: String,
    /// The text to highlight: text terms as in a query, or else literal text.
    find: String,
}

/// The page of one job.
#[derive(Template)]
#[template(path = "job.html")]
struct JobPage<'a> {
    job: &'a Job,
    icon: Html,
    origin: Origin,
    actions: Vec<(&'static str, String)>,
    /// The title and badges of the job's failure, and the link to the failure's page.
    failure: Option<(&'a str, Badges, Option<String>)>,
    blame: Option<BlameNote>,
    /// The job's annotations and failed tests, each with its kind. A test has the link to its history.
    notes: Vec<(&'static str, String, Option<String>)>,
    notes_heading: String,
    find: &'a str,
    selection: Option<[u64; 2]>,
    /// The line that the log opens at.
    focus: u64,
    steps: Vec<Step>,
    lines: Lines,
    /// The links to earlier and later lines, for a browser without scripts.
    neighbours: Vec<(&'static str, String)>,
}

/// A step of the job, with its first and last line.
struct Step {
    name: String,
    duration: Option<String>,
    icon: Html,
    is_red: bool,
    lines: [u64; 2],
}

/// A range of a log's lines.
#[derive(Template)]
#[template(path = "lines.html")]
struct Lines {
    id: JobId,
    total: u64,
    is_running: bool,
    /// The lines, each with whether it is in the failure's excerpt.
    lines: Vec<(LogLine, bool)>,
}

/// The numbers of the lines of one log that match `find`.
#[derive(Serialize)]
pub struct Found {
    lines: Vec<u64>,
    has_more: bool,
    /// A warning about text that looks like syntax but was read as text.
    warning: Option<String>,
}

/// Renders a job's page. The log opens at the selection, or else at the first match or the failure.
pub fn page(service: &Service, id: &str, parameters: &Parameters) -> Result<Page> {
    let snapshot = &service.diagnosed_snapshot()?;
    let no = find_job(snapshot, id)?;
    let job = &snapshot.job(no)?;
    let summary = &job.summary;
    let total = job.log.as_ref().map_or(0, |log| log.lines);
    let selection = parameters.range()?.map(|range| range.map(|number| number.min(total)));
    let first_match = if selection.is_none() { parameters.found(service, snapshot, no, 1)?.pop() } else { None };
    let at_end = (summary.conclusion != Conclusion::Success).then_some(total);
    let focus = selection.map(|[first, _]| first).or(first_match).or(excerpt(job).next()).or(at_end).unwrap_or(1);
    let first = focus.saturating_sub(LINES_BEFORE).min(total.saturating_sub(FIRST_SCREEN - 1)).max(1);
    let neighbour = |label, line: u64| (label, links::line(summary.id, line, &parameters.find));
    let neighbours = [
        (first > 1).then(|| neighbour("Earlier lines", (first + LINES_BEFORE).saturating_sub(FIRST_SCREEN).max(1))),
        (first + FIRST_SCREEN <= total).then(|| neighbour("Later lines", first + FIRST_SCREEN + LINES_BEFORE)),
    ];
    let actions = [
        Some(("Explain the run", links::run(summary.run_id))),
        (total > 0).then(|| ("What changed", links::diff(summary.id, None))),
        Some(("History", links::history(summary))),
        (total > 0).then(|| ("Raw log", format!("/api/v1/jobs/{}/log?raw=true", summary.id))),
        web_link(summary.url.as_ref()).map(|url| ("Open in CI", url)),
    ];
    let tests = job.diagnosis.as_ref().map_or(&[][..], |diagnosis| &diagnosis.tests);
    let annotations =
        Level::ALL.into_iter().flat_map(|level| job.annotations.iter().filter(move |note| note.level == level));
    let failed_tests = tests.iter().map(|name| ("test", name, Some(links::test_of_job(name, &job.summary))));
    let notes = failed_tests.chain(annotations.map(|note| (note.level.name(), &note.message, None)));
    let counts =
        [(tests.len(), "failed test"), (job.annotations.len(), "annotation")].into_iter().filter(|(size, _)| *size > 0);
    let page = JobPage {
        job,
        icon: Html::icon(summary.conclusion),
        origin: Origin::of_job(summary),
        actions: actions.into_iter().flatten().collect(),
        failure: job.diagnosis.as_ref().map(|diagnosis| {
            (
                diagnosis.title.as_str(),
                Badges::new(diagnosis.class, &Default::default()),
                diagnosis.signature.map(links::failure),
            )
        }),
        blame: with_history(snapshot, |history| history.attribute(job))?
            .map(|found| BlameNote::new(found.blame, &found.blame_reason)),
        notes: notes.take(NOTES_SHOWN).map(|(kind, text, link)| (kind, abridged(text, 2000), link)).collect(),
        notes_heading: counts.map(|(size, noun)| count(size as u64, noun)).collect::<Vec<_>>().join(" and "),
        find: &parameters.find,
        selection,
        focus,
        steps: steps(timed_steps(job, &LogReader::open(snapshot, no)?)?, total),
        lines: Lines::new(snapshot, no, first..=first + FIRST_SCREEN - 1, &parameters.terms(), service.deadline())?,
        neighbours: neighbours.into_iter().flatten().collect(),
    };
    let title = format!("{} {}", summary.display_name(), word(summary.conclusion));
    Ok(Page::new("", &title, &page).with_warnings(service.source_warnings_for(summary.repo.as_deref())?))
}

/// Renders the requested lines as an HTML fragment.
pub fn lines(service: &Service, id: &str, parameters: &Parameters) -> Result<String> {
    let snapshot = &service.snapshot()?;
    let [first, last] = parameters.range()?.unwrap_or([1, 1]);
    let wanted = first..=last.min(first.saturating_add(MAX_LINES));
    let job = find_job(snapshot, id)?;
    let lines = Lines::new(snapshot, job, wanted, &parameters.terms(), service.deadline())?;
    Ok(Html::of(&lines).into())
}

/// Searches one log for the viewer's find box.
pub fn find(service: &Service, id: &str, parameters: &Parameters) -> Result<Found> {
    let snapshot = &service.snapshot()?;
    let mut lines = parameters.found(service, snapshot, find_job(snapshot, id)?, MAX_FOUND + 1)?;
    let has_more = lines.len() > MAX_FOUND;
    lines.truncate(MAX_FOUND);
    let warning = whyred_query::parse(&parameters.find).ok().and_then(|parsed| parsed.warnings.into_iter().next());
    Ok(Found { lines, has_more, warning })
}

/// Returns the URL of a search for other jobs that printed the selected lines. If `find` is set, it searches for that
/// text instead.
pub fn elsewhere(service: &Service, id: &str, parameters: &Parameters) -> Result<String> {
    let snapshot = &service.snapshot()?;
    let [first, last] = parameters.range()?.unwrap_or([1, 1]);
    let lines = LogReader::open(snapshot, find_job(snapshot, id)?)?.lines(first..=last.min(first.saturating_add(9)))?;
    let texts: Vec<&str> = match parameters.find.trim() {
        "" => lines.iter().map(|line| line.text.strip_prefix(Level::Error.marker()).unwrap_or(&line.text)).collect(),
        part => part.lines().take(10).collect(),
    };
    let quotes = texts.into_iter().map(|text| text[..text.floor_char_boundary(MAX_QUOTED_BYTES)].trim());
    let quotes = quotes.filter(|text| !text.is_empty() && *text != "##[endgroup]");
    // A query of several lines counts as a paste, whose hits start where the lines stand together.
    let query = Vec::from_iter(quotes.map(|text| Expr::text(Pattern::Exact(text.to_owned())).to_string())).join("\n");
    if query.is_empty() {
        return Err(ServiceError::Invalid("the selected lines have no text to search for".to_owned()));
    }
    Ok(links::search(&query))
}

impl Parameters {
    /// Parses `lines` into the first and the last selected line.
    fn range(&self) -> Result<Option<[u64; 2]>> {
        let (first, last) = self.lines.split_once('-').unwrap_or((&self.lines, &self.lines));
        match [first, last].map(|number| number.trim().parse::<u64>()) {
            _ if self.lines.is_empty() => Ok(None),
            [Ok(first), Ok(last)] => Ok(Some([first.min(last).max(1), first.max(last).max(1)])),
            _ => Err(ServiceError::Invalid("lines: write it as 12 or 12-30".to_owned())),
        }
    }

    /// Parses `find` into terms on the log. Anything other than positive text terms is taken as literal text.
    fn terms(&self) -> Vec<Term> {
        let terms = |query: Query| {
            let term = |leaf: &Expr| if let Expr::Text(term) = leaf { Some(term.clone()) } else { None };
            let is_plain = query.stages == Default::default()
                && query.filter.positive_leaves().len() == query.filter.leaves().len();
            query.filter.leaves().into_iter().map(term).collect::<Option<Vec<Term>>>().filter(|_| is_plain)
        };
        let parsed = whyred_query::parse(&self.find).ok().and_then(|parsed| terms(parsed.query));
        let terms = parsed.or_else(|| terms(Query::literal(&self.find))).unwrap_or_default();
        terms.into_iter().map(|term| Term { scope: whyred_query::Scope::Log, ..term }).collect()
    }

    /// Returns the numbers of the first `limit` lines that match `find`.
    fn found(&self, service: &Service, snapshot: &Snapshot<'_>, job: JobNo, limit: usize) -> Result<Vec<u64>> {
        Ok(matching_lines(snapshot, job, &self.terms(), limit, service.deadline())?)
    }
}

impl Lines {
    fn new(
        snapshot: &Snapshot<'_>,
        no: JobNo,
        wanted: RangeInclusive<u64>,
        terms: &[Term],
        deadline: Deadline<'_>,
    ) -> Result<Self> {
        let job = snapshot.job(no)?;
        let log = LogReader::open(snapshot, no)?;
        let matchers: Vec<Matcher> = terms.iter().map(Matcher::new).collect();
        let mut lines = Vec::new();
        log.visit_bodies(wanted, |number, body| {
            lines.push((LogLine::new(number, body, &matchers, deadline), excerpt(&job).any(|quoted| quoted == number)));
        })?;
        Ok(Self {
            id: job.summary.id,
            total: log.line_count(),
            is_running: job.summary.conclusion == Conclusion::Running,
            lines,
        })
    }
}

/// Returns the numbers of the log lines in the job's excerpt.
fn excerpt(job: &Job) -> impl Iterator<Item = u64> {
    let lines = job.diagnosis.iter().flat_map(|diagnosis| &diagnosis.excerpt);
    lines.filter(|line| line.source == Source::Log).map(|line| line.line)
}

/// Returns the steps that have lines, with their ranges clipped so that they do not overlap.
fn steps(timed: Vec<whyred_model::Step>, total: u64) -> Vec<Step> {
    let mut steps: Vec<Step> = Vec::new();
    for step in timed {
        let start = steps.last().map_or(1, |previous| previous.lines[1] + 1);
        let lines =
            step.lines.map(|[first, last]| [first.max(start), last.min(total)]).filter(|[first, last]| first <= last);
        if let Some(lines) = lines {
            let icon = Html::icon(step.conclusion);
            steps.push(Step {
                name: step.name,
                duration: step.duration.map(|seconds| quantity(seconds, ColumnType::Duration)),
                icon,
                is_red: step.conclusion.is_red(),
                lines,
            });
        }
    }
    steps
}
