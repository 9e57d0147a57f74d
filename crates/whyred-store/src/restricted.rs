//! Snapshots in which only some jobs exist: those of a token's repositories, or those that have their diagnoses.
//! Whatever is worked out from such a snapshot can tell of no other job.

use std::cell::RefCell;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use roaring::{MultiOps, RoaringBitmap};
use whyred_model::{Job, JobId, Repos, RunId};
use whyred_query::{Field, Filter, Needs};

use crate::history::common;
use crate::{Column, Deadline, JobNo, Result, Roster, Segment, SegmentId, Snapshot, StoreError};

struct Restricted<'a> {
    whole: Box<dyn Snapshot + 'a>,
    roster: Arc<Roster>,
    columns: RefCell<HashMap<String, Arc<Column>>>,
    undiagnosed: Option<Undiagnosed>,
}

/// The jobs that a snapshot leaves out because their diagnoses are missing or outdated.
pub struct Undiagnosed {
    pub jobs: RoaringBitmap,
    /// Those of them that were stored before the request began, and so are missing from its answer.
    pub overdue: RoaringBitmap,
    /// The runs of the overdue jobs.
    pub overdue_runs: HashSet<RunId>,
    /// The last error in diagnosing, if the cause is not a lack of time.
    pub cause: Option<StoreError>,
}

impl Undiagnosed {
    /// Says what is missing from an answer, if anything is.
    pub fn warning(&self) -> Option<String> {
        let advice = match &self.cause {
            None => "try again shortly".to_owned(),
            Some(damage @ StoreError::Damaged(_)) => format!("{damage}; run `whyred check`"),
            Some(cause) => cause.to_string(),
        };
        let jobs = whyred_triage::count(self.overdue.len(), "job");
        (!self.overdue.is_empty())
            .then(|| format!("{jobs} could not be diagnosed yet, and had to be left out: {advice}"))
    }
}

pub fn without_undiagnosed<'a>(
    whole: Box<dyn Snapshot + 'a>,
    undiagnosed: Undiagnosed,
) -> Result<Box<dyn Snapshot + 'a>> {
    if undiagnosed.jobs.is_empty() {
        return Ok(whole);
    }
    let roster = whole.roster()?;
    let roster = Arc::new(roster.restricted(&(roster.all() - &undiagnosed.jobs)));
    Ok(Box::new(Restricted { whole, roster, columns: RefCell::default(), undiagnosed: Some(undiagnosed) }))
}

pub fn confined<'a>(whole: Box<dyn Snapshot + 'a>, repos: &Repos) -> Result<Box<dyn Snapshot + 'a>> {
    if !repos.is_limited() {
        return Ok(whole);
    }
    let column = whole.column(&Field::Repo.column())?;
    let admitted = column.iter().filter(|(repo, _)| repos.admits(Some(repo))).map(|(_, jobs)| jobs).union();
    let roster = Arc::new(whole.roster()?.restricted(&admitted));
    Ok(Box::new(Restricted { whole, roster, columns: RefCell::default(), undiagnosed: None }))
}

impl Restricted<'_> {
    fn narrowed(&self, column: &Column) -> Arc<Column> {
        let narrowed = |(value, jobs): &(String, RoaringBitmap)| {
            Some(common(jobs, self.roster.all())).filter(|jobs| !jobs.is_empty()).map(|jobs| (value.clone(), jobs))
        };
        Arc::new(column.iter().filter_map(narrowed).collect())
    }
}

impl Snapshot for Restricted<'_> {
    fn generation(&self) -> u64 {
        self.whole.generation()
    }

    fn stale(&self, limit: u32) -> Result<RoaringBitmap> {
        Ok((self.whole.stale(u32::MAX)? & self.roster.all()).into_iter().take(limit as usize).collect())
    }

    fn roster(&self) -> Result<Arc<Roster>> {
        Ok(self.roster.clone())
    }

    fn column(&self, name: &str) -> Result<Arc<Column>> {
        if let Some(known) = self.columns.borrow().get(name) {
            return Ok(known.clone());
        }
        let column = self.narrowed(&*self.whole.column(name)?);
        self.columns.borrow_mut().insert(name.to_owned(), column.clone());
        Ok(column)
    }

    fn column_names(&self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for name in self.whole.column_names()? {
            if self.whole.column(&name)?.iter().any(|(_, jobs)| !jobs.is_disjoint(self.roster.all())) {
                names.push(name);
            }
        }
        Ok(names)
    }

    fn resolve(&self, id: JobId) -> Result<Option<JobNo>> {
        Ok(self.whole.resolve(id)?.filter(|&job| self.roster.all().contains(job)))
    }

    fn job(&self, job: JobNo) -> Result<Arc<Job>> {
        if !self.roster.all().contains(job) {
            return Err(StoreError::Failed("a job that the snapshot leaves out was asked for".to_owned()));
        }
        self.whole.job(job)
    }

    fn segment(&self, segment: SegmentId) -> Result<Arc<Segment>> {
        self.whole.segment(segment)
    }

    fn candidates(&self, segment: SegmentId, needs: &Needs, deadline: Deadline<'_>) -> Result<Option<RoaringBitmap>> {
        self.whole.candidates(segment, needs, deadline)
    }

    fn passing(&self, column: &str, filter: &Filter) -> Result<RoaringBitmap> {
        Ok(self.whole.passing(column, filter)? & self.roster.all())
    }

    fn column_among(&self, name: &str, jobs: &RoaringBitmap) -> Result<Arc<Column>> {
        Ok(self.narrowed(&*self.whole.column_among(name, jobs)?))
    }

    fn preload(&self, jobs: &RoaringBitmap) -> Result<()> {
        self.whole.preload(jobs)
    }

    fn undiagnosed(&self) -> Option<&Undiagnosed> {
        self.undiagnosed.as_ref()
    }

    fn settle_for_reachable(&self) -> Result<Option<RoaringBitmap>> {
        Ok(self.whole.settle_for_reachable()?.map(|jobs| jobs & self.roster.all()))
    }
}
