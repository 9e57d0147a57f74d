//! The numbers that a search needs about a job before it loads the job.

use std::cmp::Reverse;

use jiff::Timestamp;
use roaring::RoaringBitmap;
use whyred_model::{Job, JobId, RunId};

/// A job's number within its store. Sets of jobs are bitmaps of these numbers.
pub type JobNo = u32;

/// A job's ids, times and sizes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct JobRow {
    pub no: JobNo,
    pub id: JobId,
    pub run_id: RunId,
    /// When the job started, in microseconds since 1970.
    pub created: i64,
    /// How long the job ran, in seconds.
    pub duration: Option<u32>,
    pub log_lines: u64,
    pub log_bytes: u64,
    /// The stamp of the job's last change. Each change to a job gives it a higher stamp.
    pub changed: u64,
    /// Orders jobs by when they were first stored.
    pub arrival: u64,
}

/// An order of jobs by the time at which they started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    NewestFirst,
    OldestFirst,
}

/// The rows of some jobs, which can be looked up by job number.
#[derive(Debug, Default)]
pub struct JobRows(Vec<JobRow>);

impl JobRow {
    /// Takes the row of a job that last changed at the stamp `changed`, in a store that numbers jobs as they arrive.
    pub fn of(no: JobNo, job: &Job, changed: u64) -> Self {
        Self {
            no,
            id: job.summary.id,
            run_id: job.summary.run_id,
            created: job.summary.created.as_microsecond(),
            duration: job.summary.duration,
            log_lines: job.log.as_ref().map_or(0, |log| log.lines),
            log_bytes: job.log.as_ref().map_or(0, |log| log.bytes),
            changed,
            arrival: no.into(),
        }
    }

    /// Returns a key that sorts the newest job first.
    pub fn rank(&self) -> (Reverse<i64>, JobId) {
        (Reverse(self.created), self.id)
    }

    /// Returns when the job ended, in microseconds since 1970. A job of unknown duration ends when it starts.
    pub fn ended(&self) -> i64 {
        self.created + i64::from(self.duration.unwrap_or(0)) * 1_000_000
    }

    pub fn created_at(&self) -> Option<Timestamp> {
        Timestamp::from_microsecond(self.created).ok()
    }

    pub fn ended_at(&self) -> Option<Timestamp> {
        Timestamp::from_microsecond(self.ended()).ok()
    }
}

impl Order {
    /// Sorts the rows in this order, and keeps the first `limit` of them.
    pub fn keep_first(self, rows: &mut Vec<JobRow>, limit: usize) {
        let compare = |one: &JobRow, other: &JobRow| match self {
            Self::NewestFirst => one.rank().cmp(&other.rank()),
            Self::OldestFirst => other.rank().cmp(&one.rank()),
        };
        if rows.len() > limit {
            rows.select_nth_unstable_by(limit, compare);
            rows.truncate(limit);
        }
        rows.sort_unstable_by(compare);
    }
}

impl JobRows {
    pub(crate) fn new(mut rows: Vec<JobRow>) -> Self {
        rows.sort_by_key(|row| row.no);
        Self(rows)
    }

    /// Returns all rows, in the order of their job numbers.
    pub fn iter(&self) -> impl Iterator<Item = &JobRow> + Clone {
        self.0.iter()
    }

    /// Returns the row of a job, if it is among these rows.
    pub fn get(&self, job: JobNo) -> Option<&JobRow> {
        let position = self.0.binary_search_by_key(&job, |row| row.no).ok()?;
        Some(&self.0[position])
    }

    /// Returns the rows of those of `jobs` that are among these rows.
    pub fn of<'a>(&'a self, jobs: &'a RoaringBitmap) -> impl Iterator<Item = &'a JobRow> {
        jobs.iter().filter_map(|job| self.get(job))
    }

    /// Returns all rows in an order of time.
    pub fn sorted(&self, order: Order) -> Vec<JobRow> {
        let mut rows = self.0.clone();
        order.keep_first(&mut rows, usize::MAX);
        rows
    }
}
