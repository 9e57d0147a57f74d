//! The job table is the daemon's in-memory copy of the few facts about each job that a search needs before it loads the
//! job.

use std::collections::BTreeMap;
use std::sync::Arc;

use roaring::RoaringBitmap;
use whyred_store::{ChunkPlace, JobNo, JobRow};
use whyred_triage::TimelineId;

const JOBS_PER_PAGE: u32 = 512;

/// The facts that the table holds about one job.
pub(crate) struct JobEntry {
    pub(crate) row: JobRow,
    pub(crate) chunks: Arc<[ChunkPlace]>,
    pub(crate) timelines: Box<[TimelineId]>,
    /// The job's outline in postcard's encoding. It is empty for a job that has yet to be migrated from format 1.
    pub(crate) outline: Box<[u8]>,
}

/// The jobs of one generation. The table of the next generation shares the pages that did not change.
#[derive(Clone, Default)]
pub(crate) struct JobTable {
    pages: BTreeMap<u32, Arc<Page>>,
    all: RoaringBitmap,
}

/// The jobs in one range of job numbers. A page is the unit of copy-on-write.
#[derive(Default)]
struct Page {
    /// Sorted by job number.
    jobs: Vec<Arc<JobEntry>>,
    /// Each timeline of each job, sorted.
    timelines: Vec<(TimelineId, JobNo)>,
}

impl JobTable {
    /// Returns this table without the jobs that are `gone`, and with the `new` entries added or in place of old ones.
    pub(crate) fn updated(&self, gone: &RoaringBitmap, new: Vec<JobEntry>) -> Self {
        let new_numbers: RoaringBitmap = new.iter().map(|entry| entry.row.no).collect();
        let leaving = gone | &new_numbers;
        let mut changed_pages: BTreeMap<u32, Vec<Arc<JobEntry>>> = BTreeMap::new();
        for job in &leaving {
            changed_pages.entry(job / JOBS_PER_PAGE).or_default();
        }
        for entry in new {
            changed_pages.entry(entry.row.no / JOBS_PER_PAGE).or_default().push(Arc::new(entry));
        }
        let mut pages = self.pages.clone();
        for (number, mut jobs) in changed_pages {
            if let Some(old) = pages.remove(&number) {
                jobs.extend(old.jobs.iter().filter(|entry| !leaving.contains(entry.row.no)).cloned());
            }
            if !jobs.is_empty() {
                pages.insert(number, Arc::new(Page::new(jobs)));
            }
        }
        Self { pages, all: (&self.all - gone) | new_numbers }
    }

    /// Returns the numbers of all jobs.
    pub(crate) fn all(&self) -> &RoaringBitmap {
        &self.all
    }

    pub(crate) fn get(&self, job: JobNo) -> Option<&JobEntry> {
        let jobs = &self.pages.get(&(job / JOBS_PER_PAGE))?.jobs;
        Some(&jobs[jobs.binary_search_by_key(&job, |entry| entry.row.no).ok()?])
    }

    /// Returns the entries of the given jobs, skipping those that do not exist.
    pub(crate) fn entries<'a>(&'a self, jobs: &'a RoaringBitmap) -> impl Iterator<Item = &'a JobEntry> {
        jobs.iter().filter_map(|job| self.get(job))
    }

    /// Returns all entries, in the order of their job numbers.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &JobEntry> {
        self.pages.values().flat_map(|page| &page.jobs).map(|entry| &**entry)
    }

    /// Returns the jobs on any of these timelines, which are sorted.
    pub(crate) fn on_timelines(&self, wanted: &[TimelineId]) -> RoaringBitmap {
        let mut jobs = RoaringBitmap::new();
        for Page { timelines, .. } in self.pages.values().map(|page| &**page) {
            let candidates = match wanted {
                [only] => {
                    &timelines[timelines.partition_point(|(own, _)| own < only)
                        ..timelines.partition_point(|(own, _)| own <= only)]
                }
                _ => &timelines[..],
            };
            jobs.extend(candidates.iter().filter(|(own, _)| wanted.binary_search(own).is_ok()).map(|&(_, job)| job));
        }
        jobs
    }
}

impl Page {
    fn new(mut jobs: Vec<Arc<JobEntry>>) -> Self {
        jobs.sort_unstable_by_key(|entry| entry.row.no);
        let mut timelines = Vec::new();
        for entry in &jobs {
            timelines.extend(entry.timelines.iter().map(|&timeline| (timeline, entry.row.no)));
        }
        timelines.sort_unstable();
        Self { jobs, timelines }
    }
}
