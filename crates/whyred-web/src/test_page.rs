//! Renders `/tests/history`, the page of one test.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use askama::Template;
use indexmap::IndexMap;
use serde::Deserialize;
use whyred_model::{Conclusion, TestState};
use whyred_query::ColumnType;
use whyred_service::wording::{count, day, number, quantity, sanitized, short_sha, test_facts};
use whyred_service::{FAILURES_READ, Result, TestDetail, links};
use whyred_triage::{Outline, TestRun};

use crate::chart::{fitting_step, note_on_undated, short_day, start_of_step};
use crate::html::Html;
use crate::line_chart::{AllSeries, LineChart};
use crate::natural_order::natural_key;
use crate::page::Choice;
use crate::test_list::TAB;
use crate::{Page, Visit};

const COMMITS_PER_PAGE: usize = 16;
const MAX_CONFIGURATIONS: usize = 200;
const MAX_MESSAGES: usize = 20;

/// The query string of the page.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Parameters {
    name: String,
    q: String,
    /// The branch or pull request whose commits the table shows. If it is empty, the table shows all.
    branch: String,
    /// The number of newest commits to skip.
    skip: usize,
}

/// The page of one test.
#[derive(Template)]
#[template(path = "test_page.html")]
struct TestPage<'a> {
    parameters: &'a Parameters,
    name: String,
    state: TestState,
    facts: Vec<String>,
    list: String,
    branches: Vec<Choice>,
    outcomes: Outcomes,
    messages: Vec<Message>,
    /// Says which failures the messages are from, if those are not all.
    sample: Option<String>,
    durations: Option<LineChart>,
    /// The sentence that says how many of the jobs have no date, if any has none.
    undated: Option<String>,
}

/// The table of outcomes by configuration and commit.
struct Outcomes {
    /// The columns, newest commit first.
    commits: Vec<Commit>,
    rows: Vec<Row>,
    left_out: usize,
    /// The label and the link of each button that leads to other commits.
    pages: Vec<(&'static str, String)>,
}

struct Commit {
    name: String,
    branch: String,
    day: String,
    link: String,
}

struct Row {
    name: String,
    /// How often the test failed in this configuration, on all pages.
    record: Option<String>,
    cells: Vec<Option<Cell>>,
}

struct Cell {
    conclusion: Conclusion,
    was_retried: bool,
    is_estimated: bool,
    label: String,
    link: String,
}

struct Message {
    text: Option<String>,
    facts: Vec<String>,
    link: String,
}

/// A run of the test, with its job.
type Run = (TestRun, Outline);

/// Renders the history of one test, among the jobs that match a query.
pub fn page(Visit { service, .. }: Visit<'_>, parameters: &Parameters) -> Result<Page> {
    let detail = service.test_detail(&parameters.q, &parameters.name)?;
    let record = &detail.record;
    let mut branches =
        Vec::from_iter(detail.runs.iter().map(|(_, job)| branch_of(job)).filter(|name| !name.is_empty()));
    branches.sort_by_cached_key(|name| natural_key(name));
    branches.dedup();
    let branches = branches.into_iter().map(|name| (name.clone(), sanitized(&name).into_owned()));
    let message = |message: &whyred_service::TestMessage| Message {
        text: message.text.as_deref().map(|text| sanitized(text).into_owned()),
        facts: vec![count(message.jobs, "job"), format!("last seen {}", day(message.last_seen))],
        link: links::test_in_log(message.newest_job, &record.name, detail.lines.get(&message.newest_job).copied()),
    };
    let page = TestPage {
        parameters,
        name: sanitized(&record.name).into_owned(),
        state: record.state,
        facts: test_facts(record).iter().map(|fact| sanitized(fact).into_owned()).collect(),
        list: links::with_query("/tests", &[("q", &parameters.q)]),
        branches: Choice::list([(String::new(), "all".to_owned())].into_iter().chain(branches), &parameters.branch),
        outcomes: Outcomes::new(&detail, parameters),
        messages: detail.messages.iter().take(MAX_MESSAGES).map(message).collect(),
        sample: (record.failed > FAILURES_READ as u64).then(|| format!("of the newest {FAILURES_READ} failures")),
        undated: note_on_undated(detail.runs.iter().filter(|(_, job)| job.undated).count() as u64),
        durations: duration_chart(&detail.runs),
    };
    Ok(Page::new(TAB, &record.name, &page).with_warnings(detail.warnings.clone()))
}

impl Outcomes {
    fn new(detail: &TestDetail, parameters: &Parameters) -> Self {
        let runs =
            detail.runs.iter().filter(|(_, job)| parameters.branch.is_empty() || branch_of(job) == parameters.branch);
        // Each commit has the job that tested it first. A run of CI without a commit gets a column of its own.
        let mut commits = IndexMap::new();
        let mut by_configuration: HashMap<String, BTreeMap<usize, Vec<&Run>>> = HashMap::new();
        for run @ (_, job) in runs {
            let entry = commits.entry((job.sha.as_deref().map(short_sha).ok_or(job.run_id), branch_of(job)));
            by_configuration.entry(configuration_of(job)).or_default().entry(entry.index()).or_default().push(run);
            entry.or_insert(job);
        }
        let end = commits.len().saturating_sub(parameters.skip);
        let shown = end.saturating_sub(COMMITS_PER_PAGE)..end;
        let is_troubled = |runs: &Vec<&Run>| runs.iter().any(|(run, _)| run.is_troubled());
        let troubled = by_configuration.values().flatten().filter(|(_, runs)| is_troubled(runs));
        let earlier_failure = troubled.map(|(&position, _)| position).filter(|&position| position < shown.start).max();
        let mut rows = Vec::new();
        for (name, cells) in &by_configuration {
            let all = || cells.values().flatten();
            let failed = all().filter(|(run, _)| run.has_failed).count() as u64;
            let record = (failed > 0).then(|| format!("failed {} of {}", number(failed), number(all().count() as u64)));
            let cells =
                Vec::from_iter(shown.clone().rev().map(|position| Some(Cell::new(cells.get(&position)?, detail))));
            if failed > 0 || cells.iter().any(Option::is_some) {
                rows.push((Reverse(failed), Row { name: sanitized(name).into_owned(), record, cells }));
            }
        }
        rows.sort_by_cached_key(|(failed, row)| (*failed, natural_key(&row.name)));
        let at = |skip: usize| {
            let Parameters { name, q, branch, .. } = parameters;
            links::with_query(
                "/tests/history",
                &[("name", name), ("q", q), ("branch", branch), ("skip", &skip.to_string())],
            )
        };
        let pages = [
            (parameters.skip > 0).then(|| ("Newer commits", at(parameters.skip.saturating_sub(COMMITS_PER_PAGE)))),
            (shown.start > 0).then(|| ("Older commits", at(parameters.skip + COMMITS_PER_PAGE))),
            earlier_failure.map(|position| ("The failure before these", at(commits.len() - 1 - position))),
        ];
        Self {
            commits: commits[shown.clone()].values().rev().map(|job| Commit::new(job)).collect(),
            left_out: rows.len().saturating_sub(MAX_CONFIGURATIONS),
            rows: rows.into_iter().take(MAX_CONFIGURATIONS).map(|(_, row)| row).collect(),
            pages: pages.into_iter().flatten().collect(),
        }
    }
}

impl Commit {
    fn new(job: &Outline) -> Self {
        let name = job.sha.as_deref().map(short_sha).or_else(|| job.run.as_ref().map(|run| format!("#{run}")));
        Self {
            name: sanitized(name.as_deref().unwrap_or("run")).into_owned(),
            branch: sanitized(&branch_of(job)).into_owned(),
            day: short_day(job.created, job.undated),
            link: links::run(job.run_id),
        }
    }
}

impl Cell {
    /// Sums up the runs of one configuration on one commit. The last decides, and the link leads to a failure if any.
    fn new(runs: &[&Run], detail: &TestDetail) -> Self {
        let last = runs[runs.len() - 1];
        let (linked, job) = runs.iter().copied().rfind(|(run, _)| run.is_troubled()).unwrap_or(last);
        let (run, was_retried) = (&last.0, !last.0.has_failed && linked.is_troubled());
        let outcome = match (run.has_failed, was_retried, run.is_estimated) {
            (true, ..) => "failed",
            (_, true, _) => "passed on a retry",
            (.., true) => "not among the failures",
            _ => "passed",
        };
        let duration =
            TestRun::median_seconds([run]).map(|seconds| format!(", {}", quantity(seconds, ColumnType::Duration)));
        Self {
            conclusion: if run.has_failed { Conclusion::Failure } else { Conclusion::Success },
            was_retried,
            is_estimated: run.is_estimated,
            label: format!("{outcome}{}", duration.unwrap_or_default()),
            link: links::test_in_log(job.id, &detail.record.name, detail.lines.get(&job.id).copied()),
        }
    }
}

/// Names the pull request or the branch of a job. The name is empty if it has neither.
fn branch_of(job: &Outline) -> String {
    job.pr.map(|number| format!("PR {number}")).or_else(|| job.branch.clone()).unwrap_or_default()
}

/// Names a job, with those of its matrix values that its name does not show.
fn configuration_of(job: &Outline) -> String {
    let name = job.name.as_deref().unwrap_or("unnamed job");
    let hidden = Vec::from_iter(job.values.iter().map(String::as_str).filter(|value| !name.contains(value)));
    let name = if hidden.is_empty() { name.to_owned() } else { format!("{name} ({})", hidden.join(", ")) };
    job.workflows.first().map_or_else(|| name.clone(), |workflow| format!("{workflow} / {name}"))
}

/// Draws the median duration of the passes in each configuration. A failure can end a test early, or at its timeout.
fn duration_chart(runs: &[Run]) -> Option<LineChart> {
    let timed = || runs.iter().filter(|(run, _)| run.millis.is_some() && !run.has_failed);
    let second_of = |job: &Outline| job.created.div_euclid(1_000_000);
    let starts = || timed().map(|(_, job)| second_of(job));
    let step = fitting_step([starts().min()?, starts().max()?]);
    let mut periods: BTreeMap<(String, i64), Vec<&TestRun>> = BTreeMap::new();
    for (run, job) in timed() {
        periods.entry((configuration_of(job), start_of_step(second_of(job), step))).or_default().push(run);
    }
    let mut series = AllSeries::new();
    for ((name, start), runs) in periods {
        let (size, medians) = series.entry(name).or_default();
        *size += runs.len() as u64;
        medians.extend(TestRun::median_seconds(runs).map(|median| (start, median)));
    }
    LineChart::of_series("Median duration of its passes", ColumnType::Duration, step, series)
}
