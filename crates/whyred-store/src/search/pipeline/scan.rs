//! Turns matching jobs into rows of jobs, lines, steps or tests, and pushes those through the query's stages.

use std::cmp::Reverse;
use std::ops::ControlFlow;
use std::rc::Rc;

use foldhash::HashSet;
use whyred_query::{Column, Field, Origin, RowKind, Stage};

use super::budget::Budget;
use super::captures::{Captured, Families, join_equal};
use super::chain::Chain;
use super::is_newest_first;
use super::job_values::{JobValueReader, JobValues};
use super::line_reader::LineReader;
use super::piece::{Event, LineParts};
use super::row::{Row, RowPosition, Subject};
use super::step_reader::{JOBS_LOADED, step_names, steps_of};
use super::test_reader::TestReader;
use crate::search::plan::{Consumer, Context, Outcome, Plan};
use crate::search::request::Search;
use crate::{JobRow, Result, Snapshot, StoreError};

/// The terms of a query share this many bytes for the text of their matching lines.
const KEPT_TEXT_BYTES: usize = 24 << 20;
/// The same for a search that ends when its page is full.
const KEPT_TEXT_BYTES_FOR_PAGE: usize = 4 << 20;
/// Equal matches of a job are only joined once it has this many, which bounds its memory.
const MIN_MATCHES_BEFORE_JOINING: usize = 16_384;

const NO_LINES: &str = "these jobs have no matching line: they match by their names or fields, or have no log";
const NO_STEPS: &str = "no steps are known for these jobs: their logs show none, and no API listed them";
const NO_TESTS: &str = "no test is named for these jobs: their logs list none, and they have no report";

/// Feeds a pipeline while its plan runs.
pub(super) struct Scan<'a> {
    snapshot: &'a Snapshot<'a>,
    search: &'a Search<'a>,
    budget: &'a Budget,
    job_values: JobValueReader,
    families: Families,
    /// True if the rows of jobs need their captures.
    jobs_have_captures: bool,
    /// The stages before the one that turns jobs into their parts, or all stages if there is none.
    job_chain: Chain<'a>,
    /// What each job becomes, with the stages that follow.
    expansion: Option<(Expansion, Chain<'a>)>,
    /// The end of the page before, if the rows up to there need not be made again.
    resumes_after: Option<&'a RowPosition>,
    /// True once a job has been turned into its parts.
    has_expanded: bool,
    /// The number of jobs that were turned into tests, but whose passes are not all named.
    jobs_lacking_passes: u64,
}

/// The row of a job, and that job.
type RowOfJob<'r> = (&'r Row, &'r Rc<JobValues>);

/// What each job becomes, and what is needed of that.
#[derive(Clone, Copy)]
enum Expansion {
    Lines { parts: LineParts, needs_steps: bool },
    Steps { needs_times: bool },
    Tests { needs_jobs: bool },
}

impl<'a> Scan<'a> {
    /// Prepares to run all stages of a query.
    pub(super) fn for_result(
        snapshot: &'a Snapshot<'a>,
        search: &'a Search<'a>,
        plan: &mut Plan<'_>,
        budget: &'a Budget,
    ) -> Self {
        let stages = &search.query.stages;
        let split = stages.iter().position(Stage::expands_jobs);
        let (on_jobs, later) = stages.split_at(split.unwrap_or(stages.len()));
        // A reply's lines show every named group, and the name of their job.
        let shows_lines = stages.result() == RowKind::Lines;
        let job_name = Column::of_field(Field::Job);
        let columns = || stages.iter().flat_map(Stage::columns).chain(shows_lines.then_some(&job_name));
        let families =
            Families::new(&search.query.filter, |name| shows_lines || columns().any(|column| is_capture(column, name)));
        let mut scan = Self::new(snapshot, search, budget, on_jobs, families, columns());
        let reads = |origin: Origin| columns().any(|column| column.origin == origin);
        let reads_time = reads(Origin::Time) || columns().any(|column| matches!(column.origin, Origin::Period { .. }));
        match later.split_first() {
            None => scan.job_chain = Chain::for_result(on_jobs, &scan.families, search, budget),
            Some((stage, on_rows)) => {
                let expansion = if *stage == Stage::Lines {
                    let text = shows_lines || reads(Origin::Text);
                    let parts = LineParts { time: shows_lines || reads_time, text, pattern: reads(Origin::Pattern) };
                    Expansion::Lines { parts, needs_steps: reads(Origin::StepName) }
                } else if *stage == Stage::Tests {
                    scan.jobs_have_captures = !scan.families.is_empty();
                    Expansion::Tests { needs_jobs: stages.result() == RowKind::Tests }
                } else {
                    scan.jobs_have_captures = !scan.families.is_empty();
                    Expansion::Steps {
                        needs_times: stages.result() == RowKind::Steps || reads_time || reads(Origin::StepDuration),
                    }
                };
                scan.expansion = Some((expansion, Chain::for_result(on_rows, &scan.families, search, budget)));
            }
        }
        scan.resumes_after = search.after_row().filter(|_| is_newest_first(search)).and_then(|(position, _)| position);
        scan.prepare_terms(plan);
        scan
    }

    /// Prepares to run only one stage, which makes groups of jobs.
    pub(super) fn for_grouping(
        snapshot: &'a Snapshot<'a>,
        search: &'a Search<'a>,
        first: &'a [Stage; 1],
        plan: &mut Plan<'_>,
        budget: &'a Budget,
    ) -> Self {
        let columns = || first.iter().flat_map(Stage::columns);
        let families = Families::new(&search.query.filter, |name| columns().any(|column| is_capture(column, name)));
        let scan = Self::new(snapshot, search, budget, first, families, columns());
        scan.prepare_terms(plan);
        scan
    }

    fn new<'c>(
        snapshot: &'a Snapshot<'a>,
        search: &'a Search<'a>,
        budget: &'a Budget,
        on_jobs: &'a [Stage],
        families: Families,
        columns: impl Iterator<Item = &'c Column>,
    ) -> Self {
        Self {
            snapshot,
            search,
            budget,
            job_values: JobValueReader::new(columns),
            jobs_have_captures: on_jobs.iter().flat_map(Stage::columns).any(|column| column.origin == Origin::Capture),
            job_chain: Chain::new(on_jobs, &families, budget, search.deadline),
            families,
            expansion: None,
            resumes_after: None,
            has_expanded: false,
            jobs_lacking_passes: 0,
        }
    }

    /// Tells the plan's terms what will be read of the lines that they find.
    fn prepare_terms(&self, plan: &mut Plan<'_>) {
        let needs_all =
            matches!(self.expansion, Some((Expansion::Lines { parts, .. }, _)) if parts.text || parts.pattern);
        let terms = Vec::from_iter(
            plan.wanted_terms().filter(|search| needs_all || self.families.of_term(&search.term).is_some()),
        );
        let bytes = if is_newest_first(self.search) { KEPT_TEXT_BYTES_FOR_PAGE } else { KEPT_TEXT_BYTES };
        terms.iter().for_each(|search| search.keep_texts(bytes / terms.len()));
        // A page may be full after a few jobs, and a second term or a limit may rule out most jobs.
        let stages = &self.search.query.stages;
        let sums_up = stages
            .iter()
            .take_while(|stage| !matches!(stage, Stage::Limit(_)))
            .any(|stage| matches!(stage, Stage::Group(_) | Stage::Count));
        let reads_lines = matches!(self.expansion, Some((Expansion::Lines { .. }, _))) || !self.families.is_empty();
        if let [only] = &mut Vec::from_iter(plan.wanted_terms())[..] {
            only.is_read_in_full = sums_up && reads_lines;
        }
    }

    /// Expands the jobs that a sort has held back, and returns the chain that has the result.
    pub(super) fn finish(
        mut self,
        plan: &mut Plan<'_>,
        outcome: &mut Outcome,
        warnings: &mut Vec<String>,
    ) -> Result<Chain<'a>> {
        if self.expansion.is_none() {
            return Ok(self.job_chain);
        }
        let spent = Chain::new(&[], &self.families, self.budget, self.search.deadline);
        let (mut jobs, _) = std::mem::replace(&mut self.job_chain, spent).finish(warnings)?;
        while !jobs.is_empty() {
            let batch = jobs.drain(..jobs.len().min(JOBS_LOADED)).collect();
            match self.expand(batch, &mut plan.context(&mut outcome.unreadable)) {
                Ok(ControlFlow::Continue(())) => continue,
                Ok(ControlFlow::Break(())) => {}
                Err(StoreError::OutOfTime) => outcome.is_out_of_time = true,
                Err(error) => return Err(error),
            }
            break;
        }
        let Some((expansion, chain)) = self.expansion else { return Ok(self.job_chain) };
        if self.has_expanded && self.search.after.is_none() && chain.has_had_no_rows() {
            let reason = match expansion {
                Expansion::Lines { .. } => NO_LINES,
                Expansion::Steps { .. } => NO_STEPS,
                Expansion::Tests { .. } => NO_TESTS,
            };
            warnings.push(reason.to_owned());
        } else if self.jobs_lacking_passes > 0 {
            warnings.push(format!(
                "the logs of {} leave out tests that passed, so those have no rows; `rate by test` estimates them",
                whyred_triage::count(self.jobs_lacking_passes, "job")
            ));
        }
        Ok(chain)
    }

    /// Pushes the rows of these jobs through the stages that take jobs.
    fn push_jobs(&mut self, jobs: &[JobRow], context: &mut Context<'_>) -> Result<ControlFlow<()>> {
        let values = self.job_values.read(self.snapshot, self.search, jobs)?;
        if !self.jobs_have_captures {
            return self.job_chain.push_all(values.into_iter().map(|job| Row::new(Subject::Job(job), Vec::new())));
        }
        let reader = LineReader {
            snapshot: self.snapshot,
            deadline: self.search.deadline,
            families: &self.families,
            parts: None,
        };
        let (mut of_job, mut most_unjoined, mut bytes_spent) = (Vec::new(), MIN_MATCHES_BEFORE_JOINING, 0);
        reader.read(jobs, 0, context, |position, event, unreadable| {
            if let Event::Captures(captured) = event {
                of_job.extend(captured);
                if of_job.len() > most_unjoined {
                    join_equal(&mut of_job);
                    most_unjoined = MIN_MATCHES_BEFORE_JOINING.max(2 * of_job.len());
                    self.budget.refund(bytes_spent);
                    bytes_spent = of_job.iter().map(Captured::size).sum();
                    self.budget.spend(bytes_spent)?;
                }
                return Ok(ControlFlow::Continue(()));
            }
            self.budget.refund(std::mem::take(&mut bytes_spent));
            most_unjoined = MIN_MATCHES_BEFORE_JOINING;
            let row = Row::new(Subject::Job(values[position].clone()), std::mem::take(&mut of_job));
            if unreadable.jobs.contains(jobs[position].no) {
                Ok(ControlFlow::Continue(()))
            } else {
                self.job_chain.push(row)
            }
        })
    }

    /// Turns rows of jobs into their parts, and pushes those through the stages that follow.
    fn expand(&mut self, rows: Vec<Row>, context: &mut Context<'_>) -> Result<ControlFlow<()>> {
        let rows = Vec::from_iter(rows.iter().filter_map(|row| Some((row, row.job()?))));
        self.has_expanded |= !rows.is_empty();
        match self.expansion {
            Some((Expansion::Lines { parts, needs_steps }, _)) => self.push_lines(&rows, parts, needs_steps, context),
            Some((Expansion::Steps { needs_times }, _)) => self.push_steps(&rows, needs_times, context),
            Some((Expansion::Tests { needs_jobs }, _)) => self.push_tests(&rows, needs_jobs, context),
            None => Ok(ControlFlow::Continue(())),
        }
    }

    fn push_lines(
        &mut self,
        rows: &[RowOfJob<'_>],
        parts: LineParts,
        needs_steps: bool,
        context: &mut Context<'_>,
    ) -> Result<ControlFlow<()>> {
        let Some((_, chain)) = &mut self.expansion else { return Ok(ControlFlow::Continue(())) };
        let (snapshot, deadline) = (self.snapshot, self.search.deadline);
        let jobs = Vec::from_iter(rows.iter().map(|(_, job)| job.row));
        let in_first_job = self.resumes_after.filter(|after| jobs.first().is_some_and(|job| job.id == after.job));
        let lines_skipped = in_first_job.map_or(0, RowPosition::log_lines_passed);
        let steps = if needs_steps { step_names(snapshot, &jobs, deadline, context.unreadable)? } else { Vec::new() };
        let mut kept_matches = None;
        let reader = LineReader { snapshot, deadline, families: &self.families, parts: Some(parts) };
        reader.read(&jobs, lines_skipped, context, |position, event, _| {
            let Event::Line(mut line, mut captured) = event else {
                kept_matches = None;
                return Ok(ControlFlow::Continue(()));
            };
            let (row, job) = rows[position];
            // A `where` on the job's captures has dropped some of its matches, and their lines go with them.
            if self.jobs_have_captures && !captured.is_empty() {
                let kept =
                    kept_matches.get_or_insert_with(|| HashSet::from_iter(row.captured.iter().map(|own| &own.capture)));
                captured.retain(|own| kept.contains(&own.capture));
                if captured.is_empty() {
                    return Ok(ControlFlow::Continue(()));
                }
            }
            if let Some(steps) = steps.get(position).filter(|_| line.outside_log.is_none()) {
                line.step = steps.iter().find(|(lines, _)| lines.contains(&line.number)).map(|(_, name)| name.clone());
            }
            chain.push(Row { subject: Subject::Line(job.clone(), line), captured, sorted_by: row.sorted_by.clone() })
        })
    }

    fn push_steps(
        &mut self,
        rows: &[RowOfJob<'_>],
        needs_times: bool,
        context: &mut Context<'_>,
    ) -> Result<ControlFlow<()>> {
        let Some((_, chain)) = &mut self.expansion else { return Ok(ControlFlow::Continue(())) };
        for rows in rows.chunks(JOBS_LOADED) {
            let jobs = Vec::from_iter(rows.iter().map(|(_, job)| job.row));
            for (&(row, job), steps) in
                rows.iter().zip(steps_of(self.snapshot, &jobs, needs_times, self.search.deadline)?)
            {
                let steps = context.unreadable.or_nothing(job.row.no, steps)?;
                let step_row = |step| row.part(Subject::Step(job.clone(), Box::new(step)));
                if chain.push_all(steps.into_iter().map(step_row))?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    fn push_tests(
        &mut self,
        rows: &[RowOfJob<'_>],
        needs_jobs: bool,
        context: &mut Context<'_>,
    ) -> Result<ControlFlow<()>> {
        let Some((_, chain)) = &mut self.expansion else { return Ok(ControlFlow::Continue(())) };
        for rows in rows.chunks(JOBS_LOADED) {
            let reader = TestReader::new(self.snapshot, &rows.iter().map(|(_, job)| job.row.no).collect(), needs_jobs)?;
            for &(row, job) in rows {
                self.search.deadline.check()?;
                self.jobs_lacking_passes += u64::from(reader.lacks_passes(job.row.no));
                let tests = context.unreadable.or_nothing(job.row.no, reader.tests_of(job.row.no))?;
                if chain.push_all(tests.into_iter().map(|test| row.part(Subject::Test(job.clone(), test))))?.is_break()
                {
                    return Ok(ControlFlow::Break(()));
                }
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}

impl Consumer for Scan<'_> {
    fn take(&mut self, mut jobs: &[JobRow], context: &mut Context<'_>) -> Result<ControlFlow<()>> {
        if let Some(after) = self.resumes_after {
            jobs = &jobs[jobs.partition_point(|job| job.rank() < (Reverse(after.created), after.job))..];
        }
        if jobs.is_empty() {
            return Ok(ControlFlow::Continue(()));
        }
        self.search.deadline.check()?;
        let flow = self.push_jobs(jobs, context)?;
        if self.expansion.is_none() {
            return Ok(flow);
        }
        let rows = self.job_chain.take_rows();
        Ok(if self.expand(rows, context)?.is_break() { ControlFlow::Break(()) } else { flow })
    }
}

fn is_capture(column: &Column, name: &str) -> bool {
    column.origin == Origin::Capture && column.name == name
}
