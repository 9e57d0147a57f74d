//! A set of jobs, which need not be listed to be counted, paged or grouped.

use std::sync::Arc;

use roaring::RoaringBitmap;

use crate::job_query::JobQuery;

/// Some jobs of one snapshot. [`crate::Snapshot::list`] gives their numbers.
#[derive(Clone, Debug)]
pub enum JobSet {
    /// The jobs with these numbers.
    Listed(Arc<RoaringBitmap>),
    /// The jobs that match this query. A remote index answers questions about them without sending them all.
    Matching(JobQuery),
}

impl JobSet {
    /// Returns a query that matches these jobs.
    pub fn query(&self) -> JobQuery {
        match self {
            Self::Listed(jobs) => JobQuery::Among(jobs.clone()),
            Self::Matching(query) => query.clone(),
        }
    }

    /// Returns the jobs that are in both sets.
    pub(crate) fn and(&self, other: &Self) -> Self {
        match (self, other) {
            (Self::Listed(ours), Self::Listed(theirs)) => Self::from(&**ours & &**theirs),
            _ => Self::Matching(self.query().and(other.query())),
        }
    }

    /// Returns the jobs that are in either set.
    pub fn or(&self, other: &Self) -> Self {
        match (self, other) {
            (Self::Listed(ours), Self::Listed(theirs)) => Self::from(&**ours | &**theirs),
            _ => Self::Matching(JobQuery::Or(vec![self.query(), other.query()])),
        }
    }

    /// Returns the jobs of this set that are not in the other.
    pub(crate) fn without(&self, other: &Self) -> Self {
        match (self, other) {
            (_, Self::Listed(theirs)) if theirs.is_empty() => self.clone(),
            (Self::Listed(ours), Self::Listed(theirs)) => Self::from(&**ours - &**theirs),
            _ => Self::Matching(self.query().and(other.query().negated())),
        }
    }
}

impl From<RoaringBitmap> for JobSet {
    fn from(jobs: RoaringBitmap) -> Self {
        Self::Listed(Arc::new(jobs))
    }
}

impl Default for JobSet {
    fn default() -> Self {
        Self::from(RoaringBitmap::new())
    }
}
