//! Runs the stages of a query on its matching jobs.
//!
//! The job index counts and orders jobs by their fields. For everything else, a [`Scan`] turns the matching jobs into
//! rows while they are being found, newest first, and pushes each row through a [`Chain`] of operators. Only a sort or
//! a grouping holds rows, within a budget.

mod aggregator;
mod budget;
mod captures;
mod chain;
mod comparison;
mod indexed_groups;
mod job_values;
mod line_reader;
mod output;
mod piece;
mod rate;
mod row;
mod scan;
mod statistic;
mod step_reader;
mod test_rate;
mod test_reader;
mod value_notes;

use std::cmp::Reverse;
use std::ops::ControlFlow;

use whyred_query::{JobOrder, RowKind, Stage, Summary};

use self::budget::Budget;
pub(super) use self::captures::Capture;
use self::captures::Families;
use self::chain::Chain;
pub use self::output::{Group, JobFields, LineRow, ResultRow, StepRow, TestRow};
pub use self::row::RowPosition;
use self::row::{Row, Subject};
use self::scan::Scan;
use super::order::{self, Position};
use super::plan::{Consumer, Context, Outcome, Plan};
use super::request::{PageEnd, Search, Total};
use crate::{JobQuery, JobRow, Number, Result, Snapshot};

/// What the stages give.
#[derive(Default)]
pub(super) struct Output {
    /// The jobs to show as hits.
    pub(super) jobs: Vec<JobRow>,
    pub(super) next: Option<PageEnd>,
    pub(super) groups: Option<Vec<Group>>,
    pub(super) rows: Option<Vec<ResultRow>>,
    pub(super) count: Option<u64>,
}

/// Returns the jobs that a search has to look at. One that wants no total can skip those of its earlier pages.
pub(super) fn jobs_ahead(search: &Search<'_>) -> JobQuery {
    let created = match search.after.filter(|_| search.total == Total::Unwanted && is_newest_first(search)) {
        Some(PageEnd::Job(Position(_, created, _))) => *created,
        Some(PageEnd::Row { position: Some(position), .. }) => position.created,
        Some(PageEnd::Row { position: None, .. }) | None => return JobQuery::ALL,
    };
    JobQuery::Range(Number::Created, i64::MIN..created.saturating_add(1))
}

/// Returns true if each row of the result follows from its own job alone, so that they come in the order of the jobs.
fn is_newest_first(search: &Search<'_>) -> bool {
    search.query.stages.before_limit().iter().all(|stage| stage.expands_jobs() || matches!(stage, Stage::Where(_)))
}

/// Runs a plan, and the query's stages on the jobs that it finds.
pub(super) fn run(
    snapshot: &Snapshot<'_>,
    search: &Search<'_>,
    plan: &mut Plan<'_>,
    warnings: &mut Vec<String>,
) -> Result<(Outcome, Output)> {
    let stages = &search.query.stages;
    let budget = &Budget::new(search.limits);
    let job_order = stages.job_order();
    let after_job = search.after.and_then(|end| if let PageEnd::Job(position) = end { Some(position) } else { None });
    let mut output = Output::default();
    let (outcome, chain) = match (stages.first(), &job_order) {
        (Some(Stage::Group(grouping)), _) if grouping.is_indexed() || grouping.summary == Summary::Rate => {
            let mut outcome = plan.run()?;
            let most = budget.most_groups(&stages[1..]);
            let groups = if grouping.summary == Summary::Rate {
                rate::groups(snapshot, search, plan, &mut outcome, budget, warnings)?
            } else {
                indexed_groups::count(snapshot, grouping, &outcome.matched, true, most, budget)?
            };
            warnings.extend(value_notes::missing_keys(grouping, &groups));
            let mut chain = Chain::for_result(&stages[1..], &Families::default(), search, budget);
            _ = chain.push_all(aggregator::in_default_order(grouping, groups))?;
            (outcome, Some(chain))
        }
        (Some(Stage::Count), Some(_)) => {
            let outcome = plan.run()?;
            output.count = Some(snapshot.len_of(&outcome.matched)?);
            (outcome, None)
        }
        (_, Some(order)) if search.total != Total::Exact && *order == JobOrder::NEWEST_FIRST => {
            (plan.run_for(Some(&mut PageFiller { after: after_job, wanted: search.limit + 1 }), false)?, None)
        }
        (_, Some(_)) => (plan.run()?, None),
        (_, None) => {
            let mut scan = Scan::for_result(snapshot, search, plan, budget);
            let mut outcome = plan.run_for(Some(&mut scan), search.total == Total::Exact)?;
            let chain = scan.finish(plan, &mut outcome, warnings)?;
            (outcome, Some(chain))
        }
    };
    if let Some(order) = &job_order {
        let (jobs, next) = order::page(snapshot, &outcome.matched, order, after_job, search.limit)?;
        (output.jobs, output.next) = (jobs, next.map(PageEnd::Job));
    }
    if let Some(chain) = chain {
        let (mut rows, has_more) = chain.finish(warnings)?;
        let contexts = output::contexts(snapshot, search, &rows)?;
        let has_more = has_more || contexts.len() < rows.len();
        rows.truncate(contexts.len());
        let rows_given = rows.len().saturating_add(search.after_row().map_or(0, |(_, given)| given));
        if has_more && stages.limit().is_none_or(|limit| rows_given < limit) {
            let position = rows.last().and_then(Row::position).or_else(|| search.after_row()?.0.cloned());
            output.next = Some(PageEnd::Row { position, rows_given });
        }
        let groups = || {
            rows.iter().filter_map(|row| if let Subject::Group(group) = &row.subject { Some(&**group) } else { None })
        };
        match (stages.result(), stages.grouping()) {
            (_, Some(_)) if rows.len() > search.limits.max_groups => return Err(budget.too_many_groups()),
            (_, Some(grouping)) => output.groups = Some(groups().map(|group| Group::new(grouping, group)).collect()),
            (RowKind::Count, _) => output.count = Some(groups().map(|group| group.count).sum()),
            (RowKind::Jobs, _) => output.jobs = rows.iter().filter_map(|row| Some(row.job()?.row)).collect(),
            _ => output.rows = Some(output::rows(search, plan, rows, contexts)?),
        }
    }
    Ok((outcome, output))
}

/// Ends a search for jobs, newest first, once a page of them has been found.
struct PageFiller<'a> {
    after: Option<&'a Position>,
    /// How many more jobs it takes to fill the page and to know that another follows.
    wanted: usize,
}

impl Consumer for PageFiller<'_> {
    fn take(&mut self, jobs: &[JobRow], _: &mut Context<'_>) -> Result<ControlFlow<()>> {
        let is_ahead =
            |job: &&JobRow| self.after.is_none_or(|Position(_, created, id)| job.rank() > (Reverse(*created), *id));
        self.wanted = self.wanted.saturating_sub(jobs.iter().filter(is_ahead).count());
        Ok(if self.wanted == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    }
}
