//! Finds the jobs that known issues match, and the faults that each issue accounts for there.

use std::collections::HashMap;

use roaring::{MultiOps, RoaringBitmap};
use whyred_model::JobId;
use whyred_query::{Expr, RULES_COLUMN};
use whyred_triage::{Coverage, FaultMatcher};

use crate::deadline::Deadline;
use crate::error::{Result, StoreError};
use crate::job_query::JobQuery;
use crate::log::LogReader;
use crate::snapshot::Snapshot;

/// Runs a query among some jobs. Returns the matching jobs, and true if time ran out before all were searched.
pub(crate) type RunQuery<'a> = &'a dyn Fn(&Expr, &RoaringBitmap) -> Result<(RoaringBitmap, bool)>;

/// The jobs that one known issue matches, each with the faults that the issue accounts for.
#[derive(Default)]
pub struct IssueMatches {
    pub jobs: HashMap<JobId, Coverage>,
    /// True if the deadline passed before all jobs were examined.
    pub partial: bool,
}

/// Returns, for the query of each known issue, its matches among those of `jobs` that have a diagnosis.
pub(crate) fn match_issues(
    snapshot: &Snapshot<'_>,
    queries: &[Expr],
    jobs: &RoaringBitmap,
    run_query: RunQuery<'_>,
    deadline: Deadline<'_>,
) -> Result<Vec<IssueMatches>> {
    if queries.is_empty() {
        return Ok(Vec::new());
    }
    let diagnosed = snapshot.find(&JobQuery::among(jobs).and(JobQuery::has(RULES_COLUMN)))?;
    let found = queries.iter().map(|query| run_query(query, &diagnosed)).collect::<Result<Vec<_>>>()?;
    let matched_by_any = found.iter().map(|(matched, _)| matched).union();
    snapshot.preload(&matched_by_any)?;
    let mut issues = Vec::new();
    for (query, (matched, is_partial)) in queries.iter().zip(&found) {
        let matcher = FaultMatcher::new(query);
        let mut issue = IssueMatches { partial: *is_partial, ..IssueMatches::default() };
        let candidates = if matcher.is_only_signatures() { &matched_by_any } else { matched };
        for no in candidates {
            let job = snapshot.job(no)?;
            let open = || if matcher.has_text() { LogReader::open(snapshot, no) } else { Ok(LogReader::default()) };
            match open().and_then(|log| matcher.coverage(&job, &log, &|| deadline.check())) {
                Ok(coverage) if matched.contains(no) || coverage.has_a_fault() => {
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

/// Returns those of `jobs` whose faults the known issues account for together.
pub(crate) fn known_jobs(
    snapshot: &Snapshot<'_>,
    queries: &[Expr],
    jobs: &RoaringBitmap,
    run_query: RunQuery<'_>,
    deadline: Deadline<'_>,
) -> Result<RoaringBitmap> {
    let issues = match_issues(snapshot, queries, jobs, run_query, deadline)?;
    if issues.iter().any(|issue| issue.partial) {
        return Err(StoreError::OutOfTime);
    }
    let mut known = RoaringBitmap::new();
    for row in snapshot.rows(jobs)?.iter() {
        let coverages: Vec<&Coverage> = issues.iter().filter_map(|issue| issue.jobs.get(&row.id)).collect();
        if !coverages.is_empty() {
            let job = snapshot.job(row.no)?;
            if job.diagnosis.as_ref().is_some_and(|diagnosis| Coverage::is_complete(diagnosis, &coverages)) {
                known.insert(row.no);
            }
        }
    }
    Ok(known)
}
