//! Finds the job or the run that a user's id means.

use std::collections::BTreeMap;

use roaring::RoaringBitmap;
use whyred_model::{Job, JobId, JobSummary, RunId};
use whyred_query::{Field, LOWERCASE_REPO_COLUMN};
use whyred_store::{JobNo, JobQuery, Snapshot};

use crate::diagnosed_snapshot::undiagnosed_warning;
use crate::error::{Result, ServiceError};

const MAX_RUNS_LISTED: usize = 5;

/// Finds a job by whyred's id, old or current, or by the provider's id.
pub fn find_job(snapshot: &Snapshot<'_>, id: &str) -> Result<JobNo> {
    if let Ok(job_id) = id.parse()
        && let Some(job) = snapshot.resolve(job_id)?
    {
        return Ok(job);
    }
    let job = snapshot.find(&JobQuery::is(Field::Id.alias_column(), id))?.min();
    job.ok_or_else(|| missing(snapshot, format!("there is no job `{id}`; use the id that a search shows")))
}

/// Finds a run by whyred's id, old or current, by the provider's id, or by a number that only one run has. If several
/// attempts match, it returns the last.
pub(crate) fn find_run(snapshot: &Snapshot<'_>, id: &str) -> Result<RunId> {
    if let Ok(current) = id.parse()
        && !jobs_of_run(snapshot, current)?.is_empty()
    {
        return Ok(current);
    }
    let number = id.trim_start_matches('#');
    let by_id_or_number = [Field::Run.alias_column(), Field::Run.column()].map(|column| JobQuery::is(column, number));
    let jobs = snapshot.find(&JobQuery::Or(by_id_or_number.into()))?;
    let one_of_each: BTreeMap<RunId, JobNo> = snapshot.rows(&jobs)?.iter().map(|row| (row.run_id, row.no)).collect();
    let mut runs = BTreeMap::new();
    for (run_id, no) in one_of_each {
        let job = snapshot.job(no)?;
        let name =
            [&job.summary.repo, &job.summary.workflow].into_iter().flatten().cloned().collect::<Vec<_>>().join(" ");
        let latest = runs.entry(name).or_insert((job.summary.attempt, run_id));
        *latest = (job.summary.attempt, run_id).max(*latest);
    }
    let listed = runs.iter().take(MAX_RUNS_LISTED).map(|(name, (_, run_id))| format!("{run_id} ({name})"));
    match runs.values().collect::<Vec<_>>()[..] {
        [] => Err(missing(snapshot, format!("there is no run `{id}`; use the id that a search shows"))),
        [&(_, run_id)] => Ok(run_id),
        _ => Err(ServiceError::Invalid(format!(
            "{} runs go by `{id}`; use the id of one, such as {}",
            runs.len(),
            listed.collect::<Vec<_>>().join(", ")
        ))),
    }
}

/// Finds the run that `id` names. If `id` names a job instead, returns the job's run and the job.
pub fn find_run_or_job(snapshot: &Snapshot<'_>, id: &str) -> Result<(RunId, Option<JobId>)> {
    match (find_run(snapshot, id), find_job(snapshot, id)) {
        (Err(ServiceError::NotFound(_)), Err(ServiceError::NotFound(_))) => Err(ServiceError::NotFound(format!(
            "there is no run or job `{id}`; use a run's number, or the id that a search shows"
        ))),
        (Err(ServiceError::NotFound(_) | ServiceError::Unavailable(_)), job) => {
            let job = snapshot.job(job?)?;
            Ok((job.summary.run_id, Some(job.summary.id)))
        }
        (run, _) => Ok((run?, None)),
    }
}

/// Returns the error for something that a snapshot lacks: `Unavailable` if undiagnosed jobs were left out, or else
/// `NotFound`.
pub fn missing(snapshot: &Snapshot<'_>, why: String) -> ServiceError {
    undiagnosed_warning(snapshot).map_or(ServiceError::NotFound(why), ServiceError::Unavailable)
}

/// Returns the jobs of the run that has this id now.
pub fn jobs_of_run(snapshot: &Snapshot<'_>, run_id: RunId) -> Result<RoaringBitmap> {
    Ok(jobs_of_runs(snapshot, &[run_id])?.remove(0))
}

/// Returns the jobs of each of the runs that have these ids now.
pub fn jobs_of_runs(snapshot: &Snapshot<'_>, run_ids: &[RunId]) -> Result<Vec<RoaringBitmap>> {
    // The column also has the ids that a job's run had before.
    let rows = snapshot.rows(&snapshot.find(&JobQuery::is_one_of(&Field::Run.alias_column(), run_ids))?)?;
    let of_run = |&run_id| rows.iter().filter(move |row| row.run_id == run_id).map(|row| row.no).collect();
    Ok(run_ids.iter().map(of_run).collect())
}

/// Returns the jobs of a run, and those that failed in an earlier attempt and were not run again.
pub fn jobs_with_unretried_failures(snapshot: &Snapshot<'_>, run_id: RunId) -> Result<RoaringBitmap> {
    let mut jobs = jobs_of_run(snapshot, run_id)?;
    let Some(own) = jobs.min().map(|no| snapshot.job(no)).transpose()? else { return Ok(jobs) };
    let Some(attempts) = in_any_attempt(&own).filter(|_| own.summary.attempt > Some(1)) else { return Ok(jobs) };
    let mut earlier = Vec::new();
    for no in snapshot.find(&attempts)? {
        let job = snapshot.job(no)?;
        if job.summary.attempt <= own.summary.attempt {
            earlier.push((no, job));
        }
    }
    let run = || earlier.iter().map(|(_, job)| &job.summary);
    let stands =
        |job: &JobSummary| job.attempt < own.summary.attempt && job.counts_in_attempt(own.summary.attempt, run());
    jobs.extend(earlier.iter().filter(|(_, job)| stands(&job.summary)).map(|(no, _)| *no));
    Ok(jobs)
}

/// Returns the latest stored run of each attempt of a job's run, by the attempt's number.
pub fn attempts_of_run(snapshot: &Snapshot<'_>, job: &Job) -> Result<BTreeMap<u32, RunId>> {
    let Some(attempts) = in_any_attempt(job) else { return Ok(BTreeMap::new()) };
    let jobs = snapshot.find(&attempts)?;
    let rows = snapshot.rows(&jobs)?;
    let attempt = |(number, members): (String, RoaringBitmap)| {
        Some((number.parse().ok()?, rows.of(&members).min_by_key(|row| row.rank())?.run_id))
    };
    Ok(snapshot.values_among(&Field::Attempt, &jobs)?.into_iter().filter_map(attempt).collect())
}

/// Returns the query for the jobs of all attempts of a job's run. Without a repository, a run's number tells too little.
fn in_any_attempt(job: &Job) -> Option<JobQuery> {
    let JobSummary { repo, workflow, run, .. } = &job.summary;
    let same_run = match &job.provider_run_id {
        Some(id) => JobQuery::is(Field::Run.alias_column(), id),
        None => JobQuery::is(Field::Run.column(), repo.as_ref().and(run.as_ref())?)
            .and(JobQuery::in_bucket(Field::Workflow.column(), workflow.as_deref())),
    };
    Some(same_run.and(JobQuery::in_bucket(LOWERCASE_REPO_COLUMN, repo.as_deref().map(str::to_lowercase).as_deref())))
}
