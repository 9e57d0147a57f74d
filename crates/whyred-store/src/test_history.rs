//! Loads the history of the tests that some jobs ran.

use std::sync::Arc;

use foldhash::HashMap;
use roaring::RoaringBitmap;
use whyred_model::JobId;
use whyred_triage::{TestHistory, TestHistoryBuilder};

use crate::{Deadline, JobNo, JobSet, Order, Result, Snapshot, StoreError};

const JOBS_PER_BATCH: usize = 1024;

/// The history of the tests of stored jobs.
pub struct StoredTests {
    pub history: TestHistory,
    /// The number of each job of the history.
    pub numbers: HashMap<JobId, JobNo>,
    /// Why the history has only the newest jobs, if that is so.
    pub cut_short_by: Option<StoreError>,
}

/// Loads the results of these jobs, newest first, until the deadline has passed or they take `max_memory` bytes.
pub fn test_history(
    snapshot: &Snapshot<'_>,
    jobs: &JobSet,
    deadline: Deadline<'_>,
    max_memory: u64,
) -> Result<StoredTests> {
    let mut builder = TestHistoryBuilder::default();
    let (mut numbers, mut cut_short_by) = (HashMap::default(), None);
    'pages: for page in snapshot.in_order(jobs.query(), Order::NewestFirst, JOBS_PER_BATCH) {
        for rows in page?.chunks(JOBS_PER_BATCH) {
            let too_large = || StoreError::OverLimit("the results take too much memory (search.max_memory)".to_owned());
            cut_short_by = deadline.check().err().or_else(|| (builder.size() as u64 > max_memory).then(too_large));
            if cut_short_by.is_some() {
                break 'pages;
            }
            let batch = RoaringBitmap::from_iter(rows.iter().map(|row| row.no));
            let mut results = HashMap::from_iter(snapshot.test_results(&batch)?);
            for (no, outline) in snapshot.outlines(&batch)? {
                numbers.insert(outline.id, no);
                builder.add(Arc::new(outline), results.remove(&no))?;
            }
        }
    }
    Ok(StoredTests { history: builder.finish(), numbers, cut_short_by })
}
