//! Renders groups, steps and tests as a table with bars, whose rows link to what they count.

use askama::Template;
use jiff::{SignedDuration, Timestamp};
use whyred_query::{Condition, Field, Grouping, Origin, Stage, Summary};
use whyred_service::links;
use whyred_service::wording::{Table, abridged, count};
use whyred_store::{Group, StepRow, TestRow};

use crate::refiner::{Refiner, having};

const MAX_ROWS: usize = 500;
const MAX_CELL_COLUMNS: usize = 400;
/// Longer links to hundreds of rows would make the page too large.
const MAX_LINK_BYTES: usize = 16_000;

/// A table of groups, steps or tests.
#[derive(Template)]
#[template(path = "result_table.html")]
pub(crate) struct ResultTable {
    label: &'static str,
    table: Table,
    /// For each row, where its name leads.
    links: Vec<Option<String>>,
    /// True if the bars are shares of a whole, which is drawn behind them.
    is_rate: bool,
    /// True if the rows are named by text from logs.
    has_log_text: bool,
    left_out: Option<String>,
}

impl ResultTable {
    /// Builds the table of the groups that the refiner's query gives.
    pub(crate) fn of_groups(grouping: &Grouping, groups: &[Group], refiner: &Refiner) -> Self {
        let shown = &groups[..groups.len().min(MAX_ROWS)];
        let mut table = Table::of_groups(grouping, shown);
        table.rows.iter_mut().flat_map(|row| &mut row.cells).for_each(|cell| *cell = abridged(cell, MAX_CELL_COLUMNS));
        Self {
            label: "Counts",
            table,
            links: shown
                .iter()
                .map(|group| members(grouping, group, refiner).filter(|link| link.len() <= MAX_LINK_BYTES))
                .collect(),
            is_rate: grouping.summary == Summary::Rate,
            has_log_text: grouping
                .keys
                .iter()
                .any(|key| matches!(key.origin, Origin::Capture | Origin::Pattern | Origin::Text)),
            left_out: (groups.len() > MAX_ROWS).then(|| count((groups.len() - MAX_ROWS) as u64, "more row")),
        }
    }

    /// Builds the table of a page of steps.
    pub(crate) fn of_steps(steps: &[&StepRow]) -> Self {
        let link = |step: &&StepRow| {
            let job = step.job.job_id;
            Some(step.lines.map_or_else(|| links::job(job), |[first, _]| links::line(job, first, "")))
        };
        Self::of_parts("Steps", Table::of_steps(steps), steps.iter().map(link).collect())
    }

    /// Builds the table of a page of test results.
    pub(crate) fn of_tests(tests: &[&TestRow]) -> Self {
        let links = tests.iter().map(|test| Some(links::test_in_log(test.job.job_id, &test.name, None))).collect();
        Self::of_parts("Tests", Table::of_test_results(tests), links)
    }

    fn of_parts(label: &'static str, mut table: Table, links: Vec<Option<String>>) -> Self {
        // The link stands in for the last column, which is the job's id.
        table.headings.pop();
        Self { label, table, links, is_rate: false, has_log_text: false, left_out: None }
    }
}

/// Returns the link to the rows that a group counts, if a query can select exactly those.
///
/// A key of a first stage becomes a filter where it can, and any other key a `where` before the grouping.
fn members(grouping: &Grouping, group: &Group, refiner: &Refiner) -> Option<String> {
    let stages = &refiner.query.stages;
    let position = stages.iter().rposition(|stage| matches!(stage, Stage::Group(_)))?;
    let mut filters = Vec::new();
    let mut conditions = Vec::new();
    for (key, value) in grouping.keys.iter().zip(group.key.values()) {
        match (&key.origin, value) {
            (Origin::Field(field), value) if position == 0 => filters.push(having(field, value.as_deref())?),
            (&Origin::Period { seconds, .. }, Some(start)) if position == 0 => {
                let start: Timestamp = start.parse().ok()?;
                let end = start.checked_add(SignedDuration::from_secs(seconds - 1)).ok()?;
                filters.push(having(&Field::Created, Some(&format!("{start}..{end}")))?);
            }
            (Origin::Period { .. }, _) | (_, None) => return None,
            (_, Some(value)) => conditions.push(Condition::equal_to(key, value)?),
        }
    }
    // A rate counts only the jobs that ran to an end.
    if grouping.summary == Summary::Rate {
        filters.push(whyred_query::parse("is:success,failure,timed_out").ok()?.query.filter);
    }
    let selection = (!conditions.is_empty()).then_some(Stage::Where(Condition::And(conditions)));
    Some(refiner.and_with_stages(filters, stages.prefix(position, selection)))
}
