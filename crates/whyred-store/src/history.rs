//! Supplies triage with the timelines of stored jobs, which it loads from the job index as they are read.

use std::cell::{OnceCell, RefCell};
use std::collections::VecDeque;
use std::iter;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use roaring::RoaringBitmap;
use whyred_model::{Job, JobId, PackedTests, Versions};
use whyred_triage::{History, Outline, Outlines, Timeline, TimelineId, Timelines};

use crate::error::{Result, StoreError};
use crate::job_query::{JobQuery, Number};
use crate::job_row::{JobNo, JobRow, Order};
use crate::snapshot::{Pages, Snapshot};

/// Most questions are settled by the first few jobs of a timeline.
const FIRST_PAGE: usize = 12;

/// Calls `work` with the history of the snapshot's jobs. Fails if any part of the history could not be loaded.
pub fn with_history<T>(snapshot: &Snapshot<'_>, work: impl FnOnce(&History<'_>) -> T) -> Result<T> {
    StoredTimelines::read(snapshot, |timelines| Ok(work(&History::new(timelines))))
}

/// Announces that the verdicts of these jobs are about to be worked out, so that a remote index can send their short
/// timelines at once.
pub fn preload_history<'j>(snapshot: &Snapshot<'_>, jobs: impl Iterator<Item = &'j Job>) -> Result<()> {
    snapshot.logs().preload_timelines(&Vec::from_iter(jobs.flat_map(|job| Timeline::all_of(&Outline::of(job)))))
}

/// The timelines of a snapshot, with a cache of what has been loaded.
pub(crate) struct StoredTimelines<'a> {
    snapshot: &'a Snapshot<'a>,
    outlines: RefCell<HashMap<JobNo, Arc<Outline>>>,
    numbers: RefCell<HashMap<JobId, JobNo>>,
    /// The timelines that have been loaded whole.
    whole: RefCell<HashMap<TimelineId, Arc<[Arc<Outline>]>>>,
    versions: RefCell<HashMap<JobId, Option<Versions>>>,
    /// The jobs whose logs have yet to be read.
    stale: OnceCell<RoaringBitmap>,
    /// The first error in loading. Triage does no I/O and knows no errors, so it sees a timeline that ends early.
    error: RefCell<Option<StoreError>>,
}

impl<'a> StoredTimelines<'a> {
    /// Calls `work` with the timelines, and discards its result if any timeline could not be loaded.
    pub(crate) fn read<T>(snapshot: &'a Snapshot<'a>, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let timelines = Self {
            snapshot,
            outlines: RefCell::default(),
            numbers: RefCell::default(),
            whole: RefCell::default(),
            versions: RefCell::default(),
            stale: OnceCell::new(),
            error: RefCell::default(),
        };
        let result = work(&timelines);
        timelines.error.into_inner().map_or(result, Err)
    }

    /// Returns the outlines of these jobs, oldest first.
    pub(crate) fn outlines(&self, jobs: &RoaringBitmap) -> Result<Vec<Arc<Outline>>> {
        let mut known = self.outlines.borrow_mut();
        let missing: RoaringBitmap = jobs.iter().filter(|job| !known.contains_key(job)).collect();
        if !missing.is_empty() {
            for (no, outline) in self.snapshot.outlines(&missing)? {
                self.numbers.borrow_mut().insert(outline.id, no);
                known.insert(no, Arc::new(outline));
            }
        }
        let mut outlines: Vec<Arc<Outline>> = jobs.iter().filter_map(|job| known.get(&job).cloned()).collect();
        outlines.sort_unstable_by(|one, other| one.sort_key().cmp(&other.sort_key()));
        Ok(outlines)
    }

    /// Returns the number of a job whose outline came from these timelines.
    pub(crate) fn number_of(&self, job: &Outline) -> JobNo {
        self.numbers.borrow()[&job.id]
    }

    /// Loads whole timelines in one query, which is faster than a query for each.
    pub(crate) fn prefetch(&self, timelines: impl IntoIterator<Item = TimelineId>) -> Result<()> {
        let mut members: HashMap<TimelineId, Vec<Arc<Outline>>> =
            timelines.into_iter().map(|timeline| (timeline, Vec::new())).collect();
        let jobs = self.snapshot.find(&JobQuery::on_timelines(members.keys().copied()))?;
        for job in self.outlines(&jobs)? {
            for timeline in Timeline::all_of(&job) {
                if let Some(members) = members.get_mut(&timeline) {
                    members.push(job.clone());
                }
            }
        }
        self.whole.borrow_mut().extend(members.into_iter().map(|(timeline, jobs)| (timeline, jobs.into())));
        Ok(())
    }

    /// Returns the jobs of a timeline that started within `period`.
    fn walk(&self, timeline: TimelineId, period: Range<i64>, order: Order) -> Outlines<'_> {
        if let Some(jobs) = self.whole.borrow().get(&timeline).cloned() {
            let [start, end] = [period.start, period.end].map(|time| jobs.partition_point(|job| job.created < time));
            let within = (start..end).map(move |position| jobs[position].clone());
            return if order == Order::OldestFirst { Box::new(within) } else { Box::new(within.rev()) };
        }
        let query = JobQuery::on_timeline(timeline).and(JobQuery::Range(Number::Created, period));
        let mut pages = self.snapshot.in_order(query, order, FIRST_PAGE);
        let mut rows = VecDeque::new();
        let next_outlines = move || {
            let jobs = self.or_note_error(take_simultaneous(&mut rows, &mut pages));
            let mut outlines = self.or_note_error(self.outlines(&jobs));
            if order == Order::NewestFirst {
                outlines.reverse();
            }
            (!jobs.is_empty()).then_some(outlines)
        };
        Box::new(iter::from_fn(next_outlines).flatten())
    }

    fn load_around(&self, timelines: &[TimelineId], time: i64, limit: usize) -> Result<Vec<Arc<Outline>>> {
        if timelines.is_empty() {
            return Ok(Vec::new());
        }
        let within =
            |period| JobQuery::on_timelines(timelines.iter().copied()).and(JobQuery::Range(Number::Created, period));
        let mut jobs = RoaringBitmap::new();
        for (period, order) in [(i64::MIN..time, Order::NewestFirst), (time..i64::MAX, Order::OldestFirst)] {
            let rows = self.snapshot.first(&within(period), order, limit)?;
            jobs.extend(rows.iter().map(|row| row.no));
            if let Some(furthest) = rows.get(limit - 1) {
                jobs |= self.snapshot.find(&within(furthest.created..furthest.created + 1))?;
            }
        }
        self.outlines(&jobs)
    }

    /// Loads the versions of those of these jobs whose versions are not at hand.
    fn load_versions(&self, jobs: &[JobId]) -> Result<()> {
        let mut ids = HashMap::default();
        for &id in jobs.iter().filter(|id| !self.versions.borrow().contains_key(id)) {
            let known = self.numbers.borrow().get(&id).copied();
            let no = if known.is_some() { known } else { self.snapshot.resolve(id)? };
            ids.extend(no.map(|no| (no, id)));
        }
        if ids.is_empty() {
            return Ok(());
        }
        let stale = self.stale.get_or_init(|| self.or_note_error(self.snapshot.stale()));
        for (no, versions) in self.snapshot.versions(&ids.keys().collect())? {
            // A job that is stale only because another has changed still has its versions.
            let is_read = !versions.0.is_empty() || !stale.contains(no);
            self.versions.borrow_mut().insert(ids[&no], is_read.then_some(versions));
        }
        Ok(())
    }

    fn count_runs_before(&self, kind: Timeline, timeline: TimelineId, time: i64) -> Result<u64> {
        if kind == Timeline::Repo
            && let Some(runs) = self.snapshot.listed_runs_before(timeline, time)?
        {
            return Ok(runs);
        }
        let earlier = JobQuery::on_timeline(timeline).and(JobQuery::Range(Number::Created, i64::MIN..time));
        Ok(self.snapshot.statistics(&self.snapshot.select(&earlier)?)?.runs)
    }

    fn or_note_error<T: Default>(&self, result: Result<T>) -> T {
        result.unwrap_or_else(|error| {
            self.error.borrow_mut().get_or_insert(error);
            T::default()
        })
    }
}

/// Takes the next job off `rows`, with all that started at the same time. It refills `rows` from `pages`.
///
/// The index and triage break ties in different ways, so such jobs have to be sorted together.
fn take_simultaneous(rows: &mut VecDeque<JobRow>, pages: &mut Pages<'_>) -> Result<RoaringBitmap> {
    let mut jobs = RoaringBitmap::new();
    let mut time = None;
    loop {
        if rows.is_empty() {
            rows.extend(pages.next().transpose()?.unwrap_or_default());
        }
        match rows.pop_front_if(|row| *time.get_or_insert(row.created) == row.created) {
            Some(row) => jobs.insert(row.no),
            None => return Ok(jobs),
        };
    }
}

impl Timelines for StoredTimelines<'_> {
    fn whole(&self, timeline: TimelineId) -> Arc<[Arc<Outline>]> {
        let load = || {
            let jobs = self.snapshot.find(&JobQuery::on_timeline(timeline));
            self.or_note_error(jobs.and_then(|jobs| self.outlines(&jobs))).into()
        };
        self.whole.borrow_mut().entry(timeline).or_insert_with(load).clone()
    }

    fn before(&self, timeline: TimelineId, time: i64) -> Outlines<'_> {
        self.walk(timeline, i64::MIN..time, Order::NewestFirst)
    }

    fn since(&self, timeline: TimelineId, time: i64) -> Outlines<'_> {
        self.walk(timeline, time..i64::MAX, Order::OldestFirst)
    }

    fn around(&self, timelines: &[TimelineId], time: i64, limit: usize) -> Vec<Arc<Outline>> {
        self.or_note_error(self.load_around(timelines, time, limit))
    }

    fn versions(&self, jobs: &[JobId]) -> Vec<Option<Versions>> {
        self.or_note_error(self.load_versions(jobs));
        jobs.iter().map(|job| self.versions.borrow().get(job).cloned().flatten()).collect()
    }

    fn runs_before(&self, kind: Timeline, timeline: TimelineId, time: i64) -> u64 {
        self.or_note_error(self.count_runs_before(kind, timeline, time))
    }

    fn test_results(&self, jobs: &[Arc<Outline>]) -> Vec<Option<PackedTests>> {
        let numbers = Vec::from_iter(jobs.iter().map(|job| self.numbers.borrow().get(&job.id).copied()));
        let results = self.snapshot.test_results(&numbers.iter().flatten().collect());
        let mut results = HashMap::from_iter(self.or_note_error(results));
        numbers.into_iter().map(|no| results.remove(&no?)).collect()
    }
}
