//! A view of the store at one commit, which may leave jobs out: those beyond a token's repositories, or those that
//! have no diagnosis yet. Nothing that is worked out from a snapshot can tell of a job that it leaves out.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use roaring::RoaringBitmap;
use whyred_model::{Digest, Job, JobId, PackedTests, Packet, Repos, RunId, VersionList, Versions};
use whyred_query::{Field, KEYED_FIELDS_COLUMN};
use whyred_triage::{Outline, TimelineId};

use crate::backend::{Column, StoreReader};
use crate::bucket::{Aggregation, Bucket, BucketKey, Statistics};
use crate::error::{Result, StoreError};
use crate::health::Totals;
use crate::job_query::{JobQuery, Number};
use crate::job_row::{JobNo, JobRow, JobRows, Order};
use crate::job_set::JobSet;
use crate::partition;
use crate::search::Position;

/// Each page of [`Snapshot::in_order`] is this many times as long as the one before, up to the largest.
const PAGE_GROWTH: usize = 8;
const LARGEST_PAGE: usize = 1 << 16;
/// The most lists of versions that a snapshot keeps decoded.
const MAX_VERSION_LISTS: usize = 1024;

/// The store as it was at one commit. All reads of jobs go through a snapshot.
pub struct Snapshot<'a> {
    reader: Box<dyn StoreReader + 'a>,
    /// The jobs that the snapshot shows.
    scope: JobQuery,
    /// Jobs that were found to lie within the scope, so that the index need not be asked about them again.
    known_shown: RefCell<RoaringBitmap>,
    undiagnosed: Option<Undiagnosed>,
    /// The lists of versions that have been decoded, by the digests of their packets.
    version_lists: RefCell<HashMap<Digest, Arc<VersionList>>>,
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
            Some(damage @ StoreError::Damaged(_)) => format!("{damage}; {}", whyred_model::advice::CHECK),
            Some(cause) => cause.to_string(),
        };
        let jobs = whyred_triage::count(self.overdue.len(), "job");
        Some(format!("{jobs} could not be diagnosed yet, and had to be left out: {advice}"))
    }
}

impl<'a> Snapshot<'a> {
    /// Makes a snapshot that shows all jobs of a reader.
    pub fn new(reader: Box<dyn StoreReader + 'a>) -> Self {
        Self {
            reader,
            scope: JobQuery::ALL,
            known_shown: RefCell::default(),
            undiagnosed: None,
            version_lists: RefCell::default(),
        }
    }

    /// Leaves out the jobs that a token which is limited to these repositories may not see.
    pub fn confined_to(self, repos: &Repos) -> Self {
        Self { scope: self.scope.and(JobQuery::in_repos(repos)), known_shown: RefCell::default(), ..self }
    }

    /// Leaves out the jobs that have no diagnosis yet.
    pub fn without(self, undiagnosed: Undiagnosed) -> Self {
        if undiagnosed.jobs.is_empty() {
            return self;
        }
        let scope = self.scope.and(JobQuery::among(&undiagnosed.jobs).negated());
        Self { scope, known_shown: RefCell::default(), undiagnosed: Some(undiagnosed), ..self }
    }

    /// Returns the jobs that were left out because they have no diagnosis yet, if there are any.
    pub fn undiagnosed(&self) -> Option<&Undiagnosed> {
        self.undiagnosed.as_ref()
    }

    /// Returns a number that two snapshots of one process share only if no job has changed between them.
    pub fn generation(&self) -> u64 {
        self.reader.generation()
    }

    /// See [`StoreReader::watermark`].
    pub(crate) fn watermark(&self) -> u64 {
        self.reader.watermark()
    }

    /// Returns a number that the [`JobRow::arrival`] of no job exceeds.
    pub fn last_arrival(&self) -> Result<u64> {
        self.reader.last_arrival()
    }

    /// See [`StoreReader::settled_arrival`].
    pub fn settled_arrival(&self) -> Result<u64> {
        self.reader.settled_arrival()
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

    /// Returns the jobs that match, without listing them where that is costly.
    pub fn select(&self, query: &JobQuery) -> Result<JobSet> {
        self.reader.job_index()?.select(&self.scoped(query))
    }

    /// Returns the numbers of the jobs in a set.
    pub fn list(&self, jobs: &JobSet) -> Result<RoaringBitmap> {
        match jobs {
            JobSet::Listed(jobs) => Ok(RoaringBitmap::clone(jobs)),
            JobSet::Matching(query) => self.find(query),
        }
    }

    /// Counts the jobs in a set.
    pub fn len_of(&self, jobs: &JobSet) -> Result<u64> {
        match jobs {
            JobSet::Listed(jobs) => Ok(jobs.len()),
            JobSet::Matching(query) => self.count(query),
        }
    }

    /// Counts the jobs that match.
    pub fn count(&self, query: &JobQuery) -> Result<u64> {
        self.reader.job_index()?.count(&self.scoped(query))
    }

    /// Returns sums and extremes over some jobs.
    pub fn statistics(&self, jobs: &JobSet) -> Result<Statistics> {
        let all = Aggregation { keys: &[], has_statistics: true, most: 1 };
        Ok(self.buckets(all, jobs)?.and_then(|mut buckets| buckets.pop()).unwrap_or_default().statistics)
    }

    /// Counts jobs by their values of these fields, in the order of the values. A missing value comes last.
    pub fn counts_by(&self, fields: &[Field], jobs: &JobSet) -> Result<Vec<Bucket>> {
        let keys = Vec::from_iter(fields.iter().map(|field| BucketKey::Column(field.column())));
        Ok(self.buckets(Aggregation::counting(&keys), jobs)?.unwrap_or_default())
    }

    /// Returns the values that jobs have for a field, in order, each with the number of jobs that have it.
    pub fn value_counts(&self, field: &Field, jobs: &JobSet) -> Result<Vec<(String, u64)>> {
        let buckets = self.counts_by(std::slice::from_ref(field), jobs)?;
        Ok(buckets.into_iter().filter_map(|mut bucket| Some((bucket.key.pop()??, bucket.count))).collect())
    }

    /// Returns those of these jobs that match a query.
    pub fn narrowed(&self, jobs: &JobSet, query: JobQuery) -> Result<JobSet> {
        self.select(&jobs.query().and(query))
    }

    /// Sorts jobs into buckets, in the order of their keys. Returns None if there are more buckets than are wanted.
    pub fn buckets(&self, aggregation: Aggregation<'_>, jobs: &JobSet) -> Result<Option<Vec<Bucket>>> {
        match self.reader.job_index()?.buckets(aggregation, &self.scoped(&jobs.query()))? {
            Some(buckets) => Ok((buckets.len() <= aggregation.most).then_some(buckets)),
            None => partition::buckets(self, aggregation, &self.list(jobs)?),
        }
    }

    /// See [`crate::JobIndex::sorted_by`].
    pub(crate) fn sorted_by(
        &self,
        field: &Field,
        is_descending: bool,
        jobs: &JobSet,
        after: Option<&Position>,
        limit: usize,
    ) -> Result<Option<Vec<(Position, JobRow)>>> {
        self.reader.job_index()?.sorted_by(field, is_descending, &self.scoped(&jobs.query()), after, limit)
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
        let all = self.select(&JobQuery::ALL)?;
        let conclusions = self.value_counts(&Field::Conclusion, &all)?.into_iter().collect();
        let Statistics { runs, log_lines, log_bytes, .. } = self.statistics(&all)?;
        Ok(Totals { conclusions, runs, log_lines, log_bytes })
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

    /// Returns the numbers of the jobs that have, or once had, these ids.
    pub fn resolve_all(&self, ids: &[JobId]) -> Result<RoaringBitmap> {
        Ok(self.shown(&self.reader.resolve_all(ids)?)?.into_owned())
    }

    /// Loads a job with its diagnosis.
    pub fn job(&self, job: JobNo) -> Result<Arc<Job>> {
        if self.shown(&RoaringBitmap::from([job]))?.is_empty() {
            return Err(StoreError::Failed("a job that the snapshot leaves out was asked for".to_owned()));
        }
        self.reader.job(job)
    }

    /// Returns the test results of those of these jobs that have any, in any order. A stale job may lack its results.
    pub(crate) fn test_results(&self, jobs: &RoaringBitmap) -> Result<Vec<(JobNo, PackedTests)>> {
        self.reader.test_results(&*self.shown(jobs)?)
    }

    /// Returns the versions of these jobs, in any order. Jobs share the lists that they have in common.
    pub fn versions(&self, jobs: &RoaringBitmap) -> Result<Vec<(JobNo, Versions)>> {
        let mut known = self.version_lists.borrow_mut();
        if known.len() > MAX_VERSION_LISTS {
            known.clear();
        }
        let mut list = |packet: &Packet| -> Result<Arc<VersionList>> {
            Ok(match known.entry(packet.digest()) {
                Entry::Occupied(entry) => entry.get().clone(),
                Entry::Vacant(entry) => entry.insert(Arc::new(VersionList::unpack(packet)?)).clone(),
            })
        };
        let packed = self.reader.versions(&*self.shown(jobs)?)?;
        packed
            .iter()
            .map(|(no, packets)| Ok((*no, Versions(packets.iter().map(&mut list).collect::<Result<_>>()?))))
            .collect()
    }

    /// Announces that these jobs are about to be loaded, so that a remote backend can fetch them in one request.
    pub fn preload(&self, jobs: &RoaringBitmap) -> Result<()> {
        self.reader.preload(&*self.shown(jobs)?)
    }

    /// If part of the backend is down, returns the reason. Later answers then leave out its jobs, and do not fail.
    pub(crate) fn give_up_on_unreachable(&self) -> Option<StoreError> {
        self.reader.tolerate_unreachable(true)
    }

    /// Reads from the jobs that can be reached, for a request that may go on to a search and end up `partial`.
    pub fn among_reachable<T>(&self, read: impl FnOnce(&Self) -> T) -> T {
        self.reader.tolerate_unreachable(true);
        let result = read(self);
        self.reader.tolerate_unreachable(false);
        result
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
        if self.scope.is_all() || jobs.is_subset(&self.known_shown.borrow()) {
            return Ok(Cow::Borrowed(jobs));
        }
        let shown = self.find(&JobQuery::among(jobs))?;
        *self.known_shown.borrow_mut() |= &shown;
        Ok(Cow::Owned(shown))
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

    fn size_hint(&self) -> (usize, Option<usize>) {
        (0, self.rest.is_none().then_some(0))
    }
}
