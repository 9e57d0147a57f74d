//! A view of the store at one commit, which may leave jobs out: those beyond a token's repositories, or those that
//! have no diagnosis yet. Nothing that is worked out from a snapshot can tell of a job that it leaves out.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashSet;
use roaring::RoaringBitmap;
use whyred_model::{Job, JobId, Repos, RunId};
use whyred_query::{Field, KEYED_FIELDS_COLUMN};
use whyred_triage::{Outline, TimelineId};

use crate::backend::{Column, StoreReader};
use crate::error::{Result, StoreError};
use crate::health::Totals;
use crate::job_query::{JobQuery, Number};
use crate::job_row::{JobNo, JobRow, JobRows, Order};

/// Each page of [`Snapshot::in_order`] is this many times as long as the one before, up to the largest.
const PAGE_GROWTH: usize = 8;
const LARGEST_PAGE: usize = 1 << 16;

/// The store as it was at one commit. All reads of jobs go through a snapshot.
pub struct Snapshot<'a> {
    reader: Box<dyn StoreReader + 'a>,
    /// The jobs that the snapshot shows.
    scope: JobQuery,
    undiagnosed: Option<Undiagnosed>,
}

/// The jobs that a snapshot leaves out because their diagnoses are missing or outdated.
pub struct Undiagnosed {
    pub jobs: RoaringBitmap,
    /// Those of the jobs that were stored before the request began, and so are missing from its answer.
    pub overdue: RoaringBitmap,
    /// The runs of the overdue jobs.
    pub overdue_runs: HashSet<RunId>,
    /// The last error in diagnosing, if the cause is not a lack of time.
    pub cause: Option<StoreError>,
}

impl Undiagnosed {
    /// Says what is missing from an answer, if anything is.
    pub fn warning(&self) -> Option<String> {
        if self.overdue.is_empty() {
            return None;
        }
        let advice = match &self.cause {
            None => "try again shortly".to_owned(),
            Some(damage @ StoreError::Damaged(_)) => format!("{damage}; run `whyred check`"),
            Some(cause) => cause.to_string(),
        };
        let jobs = whyred_triage::count(self.overdue.len(), "job");
        Some(format!("{jobs} could not be diagnosed yet, and had to be left out: {advice}"))
    }
}

impl<'a> Snapshot<'a> {
    /// Makes a snapshot that shows all jobs of a reader.
    pub fn new(reader: Box<dyn StoreReader + 'a>) -> Self {
        Self { reader, scope: JobQuery::ALL, undiagnosed: None }
    }

    /// Leaves out the jobs that a token which is limited to these repositories may not see.
    pub fn confined_to(self, repos: &Repos) -> Self {
        Self { scope: self.scope.and(JobQuery::in_repos(repos)), ..self }
    }

    /// Leaves out the jobs that have no diagnosis yet.
    pub fn without(self, undiagnosed: Undiagnosed) -> Self {
        if undiagnosed.jobs.is_empty() {
            return self;
        }
        let scope = self.scope.and(JobQuery::among(&undiagnosed.jobs).negated());
        Self { reader: self.reader, scope, undiagnosed: Some(undiagnosed) }
    }

    /// Returns the jobs that were left out because they have no diagnosis yet, if there are any.
    pub fn undiagnosed(&self) -> Option<&Undiagnosed> {
        self.undiagnosed.as_ref()
    }

    /// Returns the number of the snapshot's commit.
    pub fn generation(&self) -> u64 {
        self.reader.generation()
    }

    /// Returns the jobs that have changed since diagnoses were last brought up to date. Some may be gone.
    pub fn stale(&self) -> Result<RoaringBitmap> {
        let stale = self.reader.stale(u32::MAX)?;
        if self.scope.is_all() || stale.is_empty() { Ok(stale) } else { self.find(&JobQuery::among(&stale)) }
    }

    /// Returns true if any job has changed since diagnoses were last brought up to date.
    pub fn has_stale(&self) -> Result<bool> {
        let stale = if self.scope.is_all() { self.reader.stale(1)? } else { self.stale()? };
        Ok(!stale.is_empty())
    }

    /// Returns the numbers of the jobs that match.
    pub fn find(&self, query: &JobQuery) -> Result<RoaringBitmap> {
        self.reader.job_index()?.find(&self.scoped(query))
    }

    /// Returns true if any job matches.
    pub fn any(&self, query: &JobQuery) -> Result<bool> {
        Ok(!self.first(query, Order::NewestFirst, 1)?.is_empty())
    }

    /// Returns the rows of the first `limit` jobs that match, in this order.
    pub fn first(&self, query: &JobQuery, order: Order, limit: usize) -> Result<Vec<JobRow>> {
        self.reader.job_index()?.first(&self.scoped(query), order, limit)
    }

    /// Goes through the jobs that match in this order, in growing pages. The first page has `page_size` rows.
    pub fn in_order(&self, query: JobQuery, order: Order, page_size: usize) -> Pages<'_> {
        Pages { snapshot: self, query, rest: Some(JobQuery::ALL), order, page_size, ties: RoaringBitmap::new() }
    }

    /// Returns the values that the matching jobs have in a column, each with those of them that have it.
    pub fn values(&self, column: &str, query: &JobQuery) -> Result<Column> {
        self.reader.job_index()?.values(column, &self.scoped(query))
    }

    /// Returns the values that these jobs show for a field, each with those of them that have it.
    pub fn values_among(&self, field: &Field, jobs: &RoaringBitmap) -> Result<Column> {
        self.values(&field.column(), &JobQuery::among(jobs))
    }

    /// Returns the names of the matrix axes and labels that the matching jobs have, such as `matrix.os`.
    pub fn keyed_fields(&self, query: &JobQuery) -> Result<BTreeSet<String>> {
        self.reader.job_index()?.distinct(KEYED_FIELDS_COLUMN, &self.scoped(query))
    }

    /// Returns the rows of those of these jobs that the snapshot shows.
    pub fn rows(&self, jobs: &RoaringBitmap) -> Result<JobRows> {
        Ok(JobRows::new(self.reader.job_index()?.rows(&*self.shown(jobs)?)?))
    }

    /// Returns the row of a job, if the snapshot shows it.
    pub fn row(&self, job: JobNo) -> Result<Option<JobRow>> {
        Ok(self.rows(&RoaringBitmap::from([job]))?.get(job).copied())
    }

    /// Returns the outlines of those of these jobs that the snapshot shows, in any order.
    pub(crate) fn outlines(&self, jobs: &RoaringBitmap) -> Result<Vec<(JobNo, Outline)>> {
        self.reader.job_index()?.outlines(&*self.shown(jobs)?)
    }

    /// Returns sums over all jobs that the snapshot shows.
    pub fn totals(&self) -> Result<Totals> {
        if self.scope.is_all()
            && let Some(totals) = self.reader.totals()?
        {
            return Ok(totals);
        }
        let jobs = self.find(&JobQuery::ALL)?;
        let rows = self.rows(&jobs)?;
        let conclusions = self.values(&Field::Conclusion.column(), &JobQuery::ALL)?;
        Ok(Totals {
            conclusions: conclusions.into_iter().map(|(name, jobs)| (name, jobs.len())).collect(),
            runs: count_runs(rows.iter()),
            log_lines: rows.iter().map(|row| row.log_lines).sum(),
            log_bytes: rows.iter().map(|row| row.log_bytes).sum(),
            last_job: jobs.max().unwrap_or_default(),
        })
    }

    /// Counts the runs on a repository's timeline that started before `time`, if that needs no pass over their jobs.
    pub(crate) fn listed_runs_before(&self, repo: TimelineId, time: i64) -> Result<Option<u64>> {
        if let Some(undiagnosed) = &self.undiagnosed {
            let earlier = JobQuery::on_timeline(repo).and(JobQuery::Range(Number::Created, i64::MIN..time));
            let left_out = self.reader.job_index()?.find(&JobQuery::among(&undiagnosed.jobs).and(earlier))?;
            if !left_out.is_empty() {
                return Ok(None);
            }
        }
        self.reader.runs_before(repo, time)
    }

    /// Returns the number of the job that has, or once had, this id.
    pub fn resolve(&self, id: JobId) -> Result<Option<JobNo>> {
        let jobs = RoaringBitmap::from_iter(self.reader.resolve(id)?);
        Ok(self.shown(&jobs)?.min())
    }

    /// Loads a job with its diagnosis.
    pub fn job(&self, job: JobNo) -> Result<Arc<Job>> {
        if self.shown(&RoaringBitmap::from([job]))?.is_empty() {
            return Err(StoreError::Failed("a job that the snapshot leaves out was asked for".to_owned()));
        }
        self.reader.job(job)
    }

    /// Announces that these jobs are about to be loaded, so that a remote backend can fetch them in one request.
    pub fn preload(&self, jobs: &RoaringBitmap) -> Result<()> {
        self.reader.preload(jobs)
    }

    /// Returns the jobs that cannot be reached, if part of the backend is down. Later answers leave those jobs out.
    pub(crate) fn give_up_on_unreachable(&self) -> Result<Option<RoaringBitmap>> {
        self.reader.give_up_on_unreachable()
    }

    /// Returns the reader, for the segments and block indexes of jobs that the snapshot has shown.
    pub(crate) fn logs(&self) -> &dyn StoreReader {
        &*self.reader
    }

    fn scoped<'q>(&self, query: &'q JobQuery) -> Cow<'q, JobQuery> {
        if self.scope.is_all() { Cow::Borrowed(query) } else { Cow::Owned(query.clone().and(self.scope.clone())) }
    }

    /// Drops the jobs that lie outside the scope.
    fn shown<'j>(&self, jobs: &'j RoaringBitmap) -> Result<Cow<'j, RoaringBitmap>> {
        if self.scope.is_all() { Ok(Cow::Borrowed(jobs)) } else { self.find(&JobQuery::among(jobs)).map(Cow::Owned) }
    }
}

/// Counts the distinct runs of these jobs.
pub fn count_runs<'a>(rows: impl Iterator<Item = &'a JobRow>) -> u64 {
    rows.map(|row| row.run_id).collect::<HashSet<RunId>>().len() as u64
}

/// The pages of rows that [`Snapshot::in_order`] gives. No page is empty.
pub struct Pages<'a> {
    snapshot: &'a Snapshot<'a>,
    query: JobQuery,
    /// Matches the jobs that come after the pages so far. It is None after the last page.
    rest: Option<JobQuery>,
    order: Order,
    page_size: usize,
    /// The jobs so far that started at the same time as the last job of a page.
    ties: RoaringBitmap,
}

impl Iterator for Pages<'_> {
    type Item = Result<Vec<JobRow>>;

    fn next(&mut self) -> Option<Self::Item> {
        let query = self.rest.take()?.and(self.query.clone());
        let rows = match self.snapshot.first(&query, self.order, self.page_size) {
            Ok(rows) => rows,
            Err(error) => return Some(Err(error)),
        };
        let time = rows.last()?.created;
        if rows.len() == self.page_size {
            self.ties.extend(rows.iter().filter(|row| row.created == time).map(|row| row.no));
            let period = match self.order {
                Order::NewestFirst => i64::MIN..time + 1,
                Order::OldestFirst => time..i64::MAX,
            };
            self.rest = Some(JobQuery::Range(Number::Created, period).and(JobQuery::among(&self.ties).negated()));
            self.page_size = (self.page_size * PAGE_GROWTH).min(LARGEST_PAGE);
        }
        Some(Ok(rows))
    }
}
