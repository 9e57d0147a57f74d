//! The columns of each kind of CSV file.

use serde_json::Value;
use whyred_query::Grouping;
use whyred_store::{Group, Hit, JobFields, LineRow, ResultRow, StepRow, TestRow};
use whyred_triage::TestRecord;

use crate::wording::{axes_of, only_where};
use crate::{RankedFailure, ValueCount};

/// The heading of a table, and its rows.
pub(super) type Table = (Vec<String>, Vec<Vec<String>>);
/// The name of a column, and the function that gives an item's value in it.
type Column<T> = (&'static str, fn(&T) -> Option<String>);

const JOB_COLUMNS: [Column<Hit>; 20] = [
    ("id", |hit| text(Some(hit.summary.id))),
    ("run_id", |hit| text(Some(hit.summary.run_id))),
    ("created", |hit| text(Some(hit.summary.created))),
    ("conclusion", |hit| text(Some(hit.summary.conclusion))),
    ("repo", |hit| hit.summary.repo.clone()),
    ("workflow", |hit| hit.summary.workflow.clone()),
    ("run", |hit| hit.summary.run.clone()),
    ("attempt", |hit| text(hit.summary.attempt)),
    ("job", |hit| hit.summary.job.clone()),
    ("matrix", |hit| Some(hit.summary.matrix.values.join(", "))),
    ("axes", |hit| Some(axes_of(&hit.summary.matrix))),
    ("branch", |hit| hit.summary.branch.clone()),
    ("pr", |hit| text(hit.summary.pr)),
    ("sha", |hit| hit.summary.sha.clone()),
    ("duration", |hit| text(hit.summary.duration)),
    ("exit_code", |hit| text(hit.summary.exit_code)),
    ("url", |hit| hit.summary.url.clone()),
    ("source", |hit| Some(json_text(&serde_json::json!(hit.matches.first()?.source)))),
    ("line", |hit| text(hit.matches.first().map(|found| found.line))),
    ("text", |hit| hit.matches.first().map(|found| found.text.clone())),
];

const LINE_COLUMNS: [Column<LineRow>; 6] = [
    ("job_id", |row| text(Some(row.job_id))),
    ("job", |row| row.job.clone()),
    ("source", |row| Some(json_text(&serde_json::json!(row.source)))),
    ("line", |row| text(Some(row.line))),
    ("time", |row| text(row.time)),
    ("text", |row| Some(row.text.clone())),
];

const STEP_COLUMNS: [Column<StepRow>; 6] = [
    ("name", |row| Some(row.name.clone())),
    ("conclusion", |row| text(Some(row.conclusion))),
    ("started", |row| text(row.started)),
    ("duration", |row| text(row.duration)),
    ("exit_code", |row| text(row.exit_code)),
    ("line", |row| text(row.lines.map(|[first, _]| first))),
];

const TEST_RESULT_COLUMNS: [Column<TestRow>; 4] = [
    ("name", |row| Some(row.name.clone())),
    ("conclusion", |row| text(Some(row.conclusion))),
    ("duration", |row| text(row.duration)),
    ("attempts", |row| text(Some(row.attempts))),
];

/// The columns that follow those of a step or of a test's result.
const JOB_FIELD_COLUMNS: [Column<JobFields>; 15] = [
    ("job_id", |row| text(Some(row.job_id))),
    ("run_id", |row| text(Some(row.run_id))),
    ("job", |row| row.name.clone()),
    ("job_conclusion", |row| text(Some(row.job_conclusion))),
    ("created", |row| text(Some(row.created))),
    ("repo", |row| row.repo.clone()),
    ("workflow", |row| row.workflow.clone()),
    ("run", |row| row.run.clone()),
    ("attempt", |row| text(row.attempt)),
    ("matrix", |row| Some(row.matrix.values.join(", "))),
    ("axes", |row| Some(axes_of(&row.matrix))),
    ("branch", |row| row.branch.clone()),
    ("pr", |row| text(row.pr)),
    ("sha", |row| row.sha.clone()),
    ("url", |row| row.url.clone()),
];

const GROUP_COLUMNS: [Column<Group>; 6] = [
    ("count", |group| text(Some(group.count))),
    ("of", |group| text(group.of)),
    ("runs", |group| text(group.runs)),
    ("first_seen", |group| text(group.first_seen)),
    ("last_seen", |group| text(group.last_seen)),
    ("jobs", |group| text(group.jobs)),
];

const FAILURE_COLUMNS: [Column<RankedFailure>; 14] = [
    ("signature", |failure| text(Some(failure.signature))),
    ("title", |failure| Some(failure.title.clone())),
    ("class", |failure| text(Some(failure.class))),
    ("verdict", |failure| text(Some(failure.verdict.kind))),
    ("runs", |failure| text(Some(failure.runs))),
    ("count", |failure| text(Some(failure.count))),
    ("minutes", |failure| text(Some(failure.minutes))),
    ("cancelled_jobs", |failure| text(Some(failure.cancelled_jobs))),
    ("untimed_jobs", |failure| text(Some(failure.untimed_jobs))),
    ("first_seen", |failure| text(failure.first_seen)),
    ("last_seen", |failure| text(failure.last_seen)),
    ("repos", |failure| Some(joined(&failure.repos))),
    ("matrix", |failure| Some(joined(&failure.matrix))),
    ("latest", |failure| text(Some(failure.latest))),
];

const TEST_COLUMNS: [Column<TestRecord>; 13] = [
    ("name", |test| Some(test.name.clone())),
    ("repo", |test| test.repo.clone()),
    ("state", |test| text(Some(test.state))),
    ("ran", |test| text(Some(test.ran))),
    ("failed", |test| text(Some(test.failed))),
    ("passed_on_retry", |test| text(Some(test.passed_on_retry))),
    ("flips", |test| text(Some(test.flips))),
    ("estimated", |test| text(Some(test.estimated))),
    ("first_failed", |test| text(test.first_failed)),
    ("last_failed", |test| text(test.last_failed)),
    ("last_failed_job", |test| text(test.last_failed_job)),
    ("only_in", |test| only_where(&test.only_in, &str::to_owned)),
    ("median_duration", |test| text(test.median_duration)),
];

pub(super) fn jobs(hits: &[Hit]) -> Table {
    table(&JOB_COLUMNS, hits)
}

pub(super) fn failures(failures: &[RankedFailure]) -> Table {
    table(&FAILURE_COLUMNS, failures)
}

pub(super) fn tests(tests: &[TestRecord]) -> Table {
    table(&TEST_COLUMNS, tests)
}

pub(super) fn steps(rows: &[ResultRow]) -> Table {
    let steps = || rows.iter().filter_map(ResultRow::as_step);
    with_jobs(table(&STEP_COLUMNS, steps()), steps().map(|step| &step.job))
}

pub(super) fn test_results(rows: &[ResultRow]) -> Table {
    let tests = || rows.iter().filter_map(ResultRow::as_test);
    with_jobs(table(&TEST_RESULT_COLUMNS, tests()), tests().map(|test| &test.job))
}

/// Adds the fields of each row's job.
fn with_jobs<'a>((heading, rows): Table, jobs: impl Iterator<Item = &'a JobFields>) -> Table {
    let (job_heading, job_rows) = table(&JOB_FIELD_COLUMNS, jobs);
    ([heading, job_heading].concat(), rows.into_iter().zip(job_rows).map(|(own, job)| [own, job].concat()).collect())
}

/// Each named group of the query's regexes is a further column.
pub(super) fn lines(rows: &[ResultRow]) -> Table {
    let lines = || rows.iter().filter_map(ResultRow::as_line);
    let (mut heading, mut cells) = table(&LINE_COLUMNS, lines());
    heading.extend(lines().take(1).flat_map(|line| line.captures.keys().cloned()));
    for (line, cells) in lines().zip(&mut cells) {
        cells.extend(line.captures.values().map(json_text));
    }
    (heading, cells)
}

/// The keys and the results of `stats` come first. A figure whose name one of those has is `group.NAME`.
pub(super) fn groups(grouping: &Grouping, groups: &[Group]) -> Table {
    let keys = grouping.keys.iter().map(|key| key.name.clone());
    let own = Vec::from_iter(keys.chain(grouping.statistics().iter().map(|statistic| statistic.name.clone())));
    let has_jobs = grouping.input.is_part_of_job();
    let is_shown = |(name, _): &Column<Group>| *name != "jobs" || has_jobs;
    let (heading, cells) = table(&Vec::from_iter(GROUP_COLUMNS.into_iter().filter(is_shown)), groups);
    let heading = Vec::from_iter(
        heading.into_iter().map(|name| if own.contains(&name) { format!("group.{name}") } else { name }),
    );
    let row = |(group, figures): (&Group, Vec<String>)| {
        let keys = group.key.values().map(|value| value.clone().unwrap_or_default());
        keys.chain(group.values.values().map(json_text)).chain(figures).collect()
    };
    ([own, heading].concat(), groups.iter().zip(cells).map(row).collect())
}

fn table<'a, T: 'a>(columns: &[Column<T>], items: impl IntoIterator<Item = &'a T>) -> Table {
    let row = |item| columns.iter().map(|(_, cell)| cell(item).unwrap_or_default()).collect();
    (columns.iter().map(|&(name, _)| name.to_owned()).collect(), items.into_iter().map(row).collect())
}

fn text(value: Option<impl ToString>) -> Option<String> {
    value.map(|value| value.to_string())
}

fn joined(values: &[ValueCount]) -> String {
    Vec::from_iter(values.iter().map(|entry| entry.value.as_str())).join(", ")
}

/// Returns the cell for a value of JSON. That of a list has its items with commas between them.
fn json_text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => Vec::from_iter(items.iter().map(json_text)).join(", "),
        other => other.to_string(),
    }
}
