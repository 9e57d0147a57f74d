//! Finds the jobs that known issues match, and the faults that each issue accounts for there.

use std::collections::HashMap;

use jiff::Timestamp;
use roaring::{MultiOps, RoaringBitmap};
use whyred_model::JobId;
use whyred_query::{Expr, RULES_COLUMN};
use whyred_triage::{Coverage, FaultMatcher};

use crate::{Deadline, LogReader, Result, Snapshot, StoreError, matching};

/// What one known issue accounts for.
#[derive(Default)]
pub struct IssueMatches {
    pub jobs: HashMap<JobId, Coverage>,
    /// The deadline passed before all jobs were examined.
    pub partial: bool,
}

/// For the query of each known issue, its matches among those of `jobs` that have a diagnosis.
pub fn match_known_issues(
    snapshot: &dyn Snapshot,
    queries: &[Expr],
    jobs: &RoaringBitmap,
    now: Timestamp,
    deadline: Deadline<'_>,
) -> Result<Vec<IssueMatches>> {
    if queries.is_empty() {
        return Ok(Vec::new());
    }
    let diagnosed = jobs & snapshot.column(RULES_COLUMN)?.iter().map(|(_, jobs)| jobs).union();
    let find = |query| matching(snapshot, query, &diagnosed, now, deadline);
    let found = queries.iter().map(find).collect::<Result<Vec<_>>>()?;
    let matched_by_any = found.iter().map(|found| &found.jobs).union();
    snapshot.preload(&matched_by_any)?;
    let mut issues = Vec::new();
    for (query, found) in queries.iter().zip(&found) {
        let matcher = FaultMatcher::new(query);
        let mut issue = IssueMatches { partial: found.partial, ..IssueMatches::default() };
        for no in if matcher.is_only_signatures() { &matched_by_any } else { &found.jobs } {
            let job = snapshot.job(no)?;
            let open = || if matcher.has_text() { LogReader::open(snapshot, no) } else { Ok(LogReader::default()) };
            match open().and_then(|log| matcher.coverage(&job, &log, &|| deadline.check())) {
                Ok(coverage) if found.jobs.contains(no) || coverage.has_a_fault() => {
                    issue.jobs.insert(job.summary.id, coverage);
                }
                // A log that cannot be read proves nothing.
                Ok(_) | Err(StoreError::Damaged(_)) => {}
                Err(StoreError::OutOfTime) => {
                    issue.partial = true;
                    break;
                }
                Err(error) => return Err(error),
            }
        }
        issues.push(issue);
    }
    Ok(issues)
}

/// Those of `jobs` whose faults the known issues account for together.
pub(crate) fn known_jobs(
    snapshot: &dyn Snapshot,
    queries: &[Expr],
    jobs: &RoaringBitmap,
    now: Timestamp,
    deadline: Deadline<'_>,
) -> Result<RoaringBitmap> {
    let issues = match_known_issues(snapshot, queries, jobs, now, deadline)?;
    if issues.iter().any(|issue| issue.partial) {
        return Err(StoreError::OutOfTime);
    }
    let mut known = RoaringBitmap::new();
    for row in snapshot.roster()?.rows(jobs) {
        let coverages: Vec<&Coverage> = issues.iter().filter_map(|issue| issue.jobs.get(&row.id)).collect();
        if !coverages.is_empty() {
            let job = snapshot.job(row.no)?;
            let is_known = job.diagnosis.as_ref().is_some_and(|diagnosis| Coverage::is_complete(diagnosis, &coverages));
            known.extend(is_known.then_some(row.no));
        }
    }
    Ok(known)
}
