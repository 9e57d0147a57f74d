//! Gives requests a snapshot in which every visible job has its diagnosis.

use whyred_query::Query;
use whyred_store::{
    Result, Snapshot, StoreError, Undiagnosed, awaiting_diagnosis, awaiting_first_diagnosis, awaiting_reading,
};

use crate::Service;

/// A request waits for at most this share of its timeout, so that it can still search the jobs that are ready.
const WAITING_SHARE: f64 = 0.8;

/// The most diagnosis passes that a request waits for while the jobs that it needs keep changing.
const MAX_PASSES: usize = 4;

impl Service {
    /// Returns a snapshot in which every visible job has its diagnosis.
    ///
    /// Jobs that arrive during the call may be left out, as if they had come a moment later. A job that was stored
    /// before is only left out if it cannot be diagnosed in time, and [`Snapshot::undiagnosed`] then lists it as overdue.
    pub fn diagnosed_snapshot(&self) -> Result<Snapshot<'_>> {
        self.diagnosed_from(self.snapshot()?, false)
    }

    /// Does what [`Self::diagnosed_snapshot`] does, and also leaves out any job that passed whose log is unread.
    pub fn fully_read_snapshot(&self) -> Result<Snapshot<'_>> {
        self.diagnosed_from(self.snapshot()?, true)
    }

    /// Returns `first` if none of its jobs is stale. Otherwise, waits for the diagnoser and takes a new snapshot.
    fn diagnosed_from<'a>(&'a self, first: Snapshot<'a>, needs_passing_logs: bool) -> Result<Snapshot<'a>> {
        if !first.among_reachable(Snapshot::has_stale)? {
            return Ok(first);
        }
        let newest_at_start = first.among_reachable(Snapshot::last_arrival)?;
        drop(first);
        let deadline = self.deadline_at(WAITING_SHARE);
        let mut passes = 0;
        loop {
            passes += 1;
            let outcome = self.without_permit(|| self.diagnoser.catch_up(Some(deadline)));
            let snapshot = self.snapshot()?;
            // After a whole pass, a diagnosis only lacks the comparison with passing jobs that came during this call.
            let awaiting = if outcome.is_ok() { awaiting_first_diagnosis } else { awaiting_diagnosis };
            let mut jobs = snapshot.among_reachable(awaiting)?;
            // Verdicts and blame compare with the versions of jobs that passed. They can do without if time is short.
            if needs_passing_logs || outcome.is_ok() {
                jobs |= snapshot.among_reachable(awaiting_reading)?;
            }
            let rows = snapshot.among_reachable(|snapshot| snapshot.rows(&jobs))?;
            let overdue_rows = rows.iter().filter(|row| row.arrival <= newest_at_start);
            let overdue: roaring::RoaringBitmap = overdue_rows.clone().map(|row| row.no).collect();
            if overdue.is_empty() || outcome.is_err() || passes == MAX_PASSES {
                let overdue_runs = overdue_rows.map(|row| row.run_id).collect();
                let cause = outcome.err().filter(|error| *error != StoreError::OutOfTime);
                return Ok(snapshot.without(Undiagnosed { jobs, overdue, overdue_runs, cause }));
            }
        }
    }

    /// Returns `latest` if the query needs no diagnoses, and otherwise a snapshot in which every job has one.
    pub(crate) fn diagnosed_if_needed<'a>(&'a self, query: &Query, latest: Snapshot<'a>) -> Result<Snapshot<'a>> {
        if query.needs_diagnoses() { self.diagnosed_from(latest, query.needs_passing_logs()) } else { Ok(latest) }
    }

    /// Returns a snapshot for a query. It waits for diagnoses only if the query needs them.
    pub(crate) fn snapshot_for(&self, query: &Query) -> Result<Snapshot<'_>> {
        self.diagnosed_if_needed(query, self.snapshot()?)
    }
}

/// Returns the warning for an answer from this snapshot, if jobs are missing from it for lack of a diagnosis.
pub fn undiagnosed_warning(snapshot: &Snapshot<'_>) -> Option<String> {
    snapshot.undiagnosed().and_then(Undiagnosed::warning)
}
