//! The `as_of` of a dry run, by which a later deletion spares the jobs that were stored since.

use std::fmt;

use base64::Engine as _;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jiff::Timestamp;
use roaring::RoaringBitmap;
use whyred_store::JobRow;

/// Says which jobs a dry run has seen. It is written as `ARRIVAL@TIME`, with `@JOBS` after it if there are recent jobs.
pub(crate) struct AsOf {
    /// Every job with an arrival up to this one was stored before the dry run.
    settled_arrival: u64,
    /// The time from which the query's relative ages count.
    pub(crate) now: Timestamp,
    /// The matching jobs with a later arrival. Only a cluster has any, since its writes become visible out of order.
    recent_jobs: RoaringBitmap,
}

impl AsOf {
    /// Describes a dry run that has matched these jobs.
    pub(crate) fn new(settled_arrival: u64, now: Timestamp, matched: &[JobRow]) -> Self {
        let recent = matched.iter().filter(|row| row.arrival > settled_arrival);
        let mut recent_jobs: RoaringBitmap = recent.map(|row| row.no).collect();
        recent_jobs.optimize();
        Self { settled_arrival, now, recent_jobs }
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let mut parts = text.splitn(3, '@');
        let (settled_arrival, now) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
        let recent_jobs = match parts.next() {
            Some(jobs) => RoaringBitmap::deserialize_from(&BASE64_URL_SAFE_NO_PAD.decode(jobs).ok()?[..]).ok()?,
            None => RoaringBitmap::new(),
        };
        Some(Self { settled_arrival, now, recent_jobs })
    }

    /// Returns true if the job is known to have been stored before the dry run.
    pub(crate) fn covers(&self, job: &JobRow) -> bool {
        job.arrival <= self.settled_arrival || self.recent_jobs.contains(job.no)
    }
}

impl fmt::Display for AsOf {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}@{}", self.settled_arrival, self.now)?;
        if self.recent_jobs.is_empty() {
            return Ok(());
        }
        let mut bytes = Vec::new();
        self.recent_jobs.serialize_into(&mut bytes).expect("a vector takes all");
        write!(out, "@{}", BASE64_URL_SAFE_NO_PAD.encode(bytes))
    }
}
