//! The few facts about every job that a search needs before it loads any.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use jiff::Timestamp;
use roaring::RoaringBitmap;
use whyred_model::{JobId, RunId};

/// A job's number within its backend, as sets of jobs hold it.
pub type JobNo = u32;
pub type SegmentId = u64;

#[derive(Clone, Copy, Debug)]
pub struct ChunkPlace {
    pub segment: SegmentId,
    pub slot: u32,
}

#[derive(Clone, Debug)]
pub struct JobRow {
    pub no: JobNo,
    pub id: JobId,
    pub run_id: RunId,
    /// In microseconds since 1970.
    pub created: i64,
    /// In seconds.
    pub duration: Option<u32>,
    pub log_lines: u64,
    pub log_bytes: u64,
    /// The first generation in which it was as it is now.
    pub changed: u64,
    pub chunks: Vec<ChunkPlace>,
}

const PAGE_ROWS: usize = 512;
/// For one job in this many or fewer, sorting them is faster than going through all in order.
const SPARSE: u64 = 64;

/// That of the next commit shares the pages that did not change.
#[derive(Debug, Default)]
pub struct Roster {
    /// By job number.
    pages: Vec<Arc<Vec<Option<JobRow>>>>,
    newest_first: Vec<JobNo>,
    all: RoaringBitmap,
    /// Its pages have rows beyond `all`.
    is_restricted: bool,
}

impl JobRow {
    /// It sorts the newest first.
    pub fn rank(&self) -> (Reverse<i64>, JobId) {
        (Reverse(self.created), self.id)
    }

    pub fn created_at(&self) -> Option<Timestamp> {
        Timestamp::from_microsecond(self.created).ok()
    }

    /// Its start, if its duration is unknown.
    pub fn ended_at(&self) -> Option<Timestamp> {
        Timestamp::from_microsecond(self.created + i64::from(self.duration.unwrap_or(0)) * 1_000_000).ok()
    }
}

impl Roster {
    /// Without the jobs that are `gone`, and with `rows` added or in place of their old ones.
    pub fn updated(&self, gone: &RoaringBitmap, rows: Vec<JobRow>) -> Self {
        let new: RoaringBitmap = rows.iter().map(|row| row.no).collect();
        let leaving = (gone | &new) & &self.all;
        let position = |rank| self.newest_first.partition_point(|&job| self.known(job).rank() < rank);
        let mut edits: Vec<_> = self.rows(&leaving).map(|row| (position(row.rank()), None)).collect();
        edits.extend(rows.iter().map(|row| (position(row.rank()), Some((row.rank(), row.no)))));
        edits.sort_unstable();
        let (mut newest_first, mut copied) = (Vec::with_capacity(self.newest_first.len() + rows.len()), 0);
        for (position, arrival) in edits {
            newest_first.extend(&self.newest_first[copied.min(position)..position]);
            newest_first.extend(arrival.map(|(_, job)| job));
            copied = copied.max(position + usize::from(arrival.is_none()));
        }
        newest_first.extend(&self.newest_first[copied..]);

        let mut pages = self.pages.clone();
        let page_count = new.max().map_or(0, |last| last as usize / PAGE_ROWS + 1).max(pages.len());
        pages.resize(page_count, Arc::new(vec![None; PAGE_ROWS]));
        for (job, row) in leaving.iter().map(|job| (job, None)).chain(rows.into_iter().map(|row| (row.no, Some(row)))) {
            Arc::make_mut(&mut pages[job as usize / PAGE_ROWS])[job as usize % PAGE_ROWS] = row;
        }
        Self { pages, newest_first, all: (&self.all - leaving) | new, is_restricted: self.is_restricted }
    }

    pub(crate) fn restricted(&self, jobs: &RoaringBitmap) -> Self {
        let newest_first = self.newest_of(jobs).map(|row| row.no).collect();
        Self { pages: self.pages.clone(), newest_first, all: jobs & &self.all, is_restricted: true }
    }

    pub fn newest_first(&self) -> impl DoubleEndedIterator<Item = &JobRow> + Clone {
        self.newest_first.iter().map(|&job| self.known(job))
    }

    /// These jobs, newest first.
    pub fn newest_of<'a>(&'a self, jobs: &'a RoaringBitmap) -> impl Iterator<Item = &'a JobRow> {
        let is_sparse = jobs.len() * SPARSE <= self.all.len();
        let mut few: Vec<&JobRow> = if is_sparse { self.rows(jobs).collect() } else { Vec::new() };
        few.sort_unstable_by_key(|row| row.rank());
        let many = if is_sparse { &[] } else { &self.newest_first[..] };
        few.into_iter().chain(many.iter().filter(|&&job| jobs.contains(job)).map(|&job| self.known(job)))
    }

    /// `period` is in microseconds.
    pub fn created_within(&self, period: Range<i64>) -> RoaringBitmap {
        let position = |time| self.newest_first.partition_point(|&job| self.known(job).created >= time);
        let mut jobs = self.newest_first.get(position(period.end)..position(period.start)).unwrap_or_default().to_vec();
        jobs.sort_unstable();
        RoaringBitmap::from_sorted_iter(jobs).expect("they are sorted")
    }

    pub fn all(&self) -> &RoaringBitmap {
        &self.all
    }

    pub fn row(&self, job: JobNo) -> Option<&JobRow> {
        self.pages.get(job as usize / PAGE_ROWS)?[job as usize % PAGE_ROWS]
            .as_ref()
            .filter(|_| !self.is_restricted || self.all.contains(job))
    }

    fn known(&self, job: JobNo) -> &JobRow {
        self.row(job).expect("each job in the order has a row")
    }

    pub fn rows<'a>(&'a self, jobs: &'a RoaringBitmap) -> impl Iterator<Item = &'a JobRow> {
        jobs.iter().filter_map(|job| self.row(job))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn updates_give_what_sorting_would() {
        let (mut rng, mut roster, mut expected) = (fastrand::Rng::with_seed(6), Roster::default(), BTreeMap::new());
        for _ in 0..300 {
            let mut some = |most| (0..rng.usize(..most)).map(|_| rng.u32(..700)).collect::<RoaringBitmap>();
            let (gone, new, wanted) = (some(20), some(40), some(30));
            let row = |no| {
                let (id, run_id, created) = (JobId(u64::from(no)), RunId(0), rng.i64(0..30));
                JobRow {
                    no,
                    id,
                    run_id,
                    created,
                    duration: None,
                    log_lines: 0,
                    log_bytes: 0,
                    changed: 0,
                    chunks: Vec::new(),
                }
            };
            let rows: Vec<JobRow> = new.iter().map(row).collect();
            expected.retain(|job, _| !gone.contains(*job));
            expected.extend(rows.iter().map(|row| (row.no, row.rank())));
            roster = roster.updated(&gone, rows);

            let mut order: Vec<JobNo> = expected.keys().copied().collect();
            order.sort_by_key(|job| expected[job]);
            assert_eq!(Vec::from_iter(roster.newest_first().map(|row| row.no)), order);
            assert_eq!(*roster.all(), RoaringBitmap::from_iter(&order));
            let within = order.iter().filter(|job| (5..9).contains(&expected[job].0.0));
            assert_eq!(roster.created_within(5..9), RoaringBitmap::from_iter(within));
            order.retain(|&job| wanted.contains(job));
            assert_eq!(Vec::from_iter(roster.newest_of(&wanted).map(|row| row.no)), order);
        }
    }
}
