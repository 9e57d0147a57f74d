//! Finds the stored runs of a commit, or of a pull request's head.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use whyred_model::{Job, JobSummary, RunId};
use whyred_query::{Expr, Field, Filter};
use whyred_store::{JobQuery, Snapshot, matching};

use crate::Service;
use crate::diagnosed_snapshot::undiagnosed_warning;
use crate::error::{Result, ServiceError};
use crate::wording::listed;

const NAMES_SHOWN: usize = 5;
/// Git cuts a commit's hash to this many digits at least.
const SHORTEST_SHA: usize = 7;
/// The event of a run in GitHub's merge queue. Such a run has a pull request, but tests another commit than its head.
const MERGE_QUEUE: &str = "merge_group";

/// Tells the runs apart, whatever their attempts.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum RunKey<'a> {
    Provider(&'a str),
    Number(Option<&'a str>, &'a str),
    Unnamed(RunId),
}

impl Service {
    /// Returns the jobs of a diagnosed snapshot that have this value in a field, and that are of `repo` if one is given.
    /// It fails if one of them has no diagnosis yet, since a red commit could then pass for a green one.
    pub fn jobs_with(
        &self,
        snapshot: &Snapshot<'_>,
        repo: Option<&str>,
        field: &Field,
        value: &str,
    ) -> Result<Vec<Arc<Job>>> {
        let filters =
            repo.map(|repo| Filter::equal_to(&Field::Repo, repo)).into_iter().chain([Filter::equal_to(field, value)]);
        let Some(filters) = filters.collect::<Option<Vec<_>>>() else { return Ok(Vec::new()) };
        let filter = Expr::and(filters.into_iter().map(Expr::Filter));
        // Filters on fields read no log, so they are not cut short.
        let found_in = |snapshot: &Snapshot<'_>| {
            matching(snapshot, &filter, JobQuery::ALL, Timestamp::now(), self.deadline()).map(|found| found.jobs)
        };
        if let Some((warning, undiagnosed)) = undiagnosed_warning(snapshot).zip(snapshot.undiagnosed())
            && !found_in(&self.snapshot()?)?.is_disjoint(&undiagnosed.overdue)
        {
            return Err(ServiceError::Unavailable(warning));
        }
        let jobs = found_in(snapshot)?;
        snapshot.preload(&jobs)?;
        Ok(jobs.iter().map(|job| snapshot.job(job)).collect::<whyred_store::Result<_>>()?)
    }

    /// Returns the jobs of a commit. It fails if the hash is short enough to fit several commits or repositories.
    pub(crate) fn jobs_of_commit(
        &self,
        snapshot: &Snapshot<'_>,
        repo: Option<&str>,
        sha: &str,
    ) -> Result<Vec<Arc<Job>>> {
        if sha.len() < SHORTEST_SHA || !sha.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            let why = format!("`{sha}` is no commit; give its hash, or at least the first {SHORTEST_SHA} digits");
            return Err(ServiceError::Invalid(why));
        }
        let jobs = in_one_repo(self.jobs_with(snapshot, repo, &Field::Sha, sha)?, &format!("commit {sha}"))?;
        let heads = jobs.iter().filter_map(|job| Some(job.summary.sha.as_ref()?.to_lowercase()));
        let heads = Vec::from_iter(BTreeSet::from_iter(heads.filter(|head| head.starts_with(&sha.to_lowercase()))));
        // One commit can be stored under a short hash and a long one.
        if heads.windows(2).any(|pair| !pair[1].starts_with(&pair[0])) {
            return Err(ServiceError::Invalid(format!("several commits start with {sha}; give more digits")));
        }
        Ok(jobs)
    }

    /// Returns the jobs of a pull request's head, which is the commit of its newest run. A CI system numbers its runs in
    /// order, whereas their jobs may wait for a runner. So the times count only for runs without such an id.
    pub(crate) fn jobs_of_head(
        &self,
        snapshot: &Snapshot<'_>,
        repo: Option<&str>,
        number: u64,
    ) -> Result<Vec<Arc<Job>>> {
        let jobs = self.jobs_with(snapshot, repo, &Field::Pr, &number.to_string())?;
        let mut jobs = in_one_repo(jobs, &format!("pull request {number}"))?;
        let all_have_ids = jobs.iter().all(|job| job.provider_run_id.is_some());
        let is_queued = |job: &Job| job.summary.event.as_deref() == Some(MERGE_QUEUE);
        let order = |run: &Vec<&Arc<Job>>| {
            let id = run[0].provider_run_id.as_ref().and_then(|id| id.parse::<u64>().ok());
            (!is_queued(run[0]), id.filter(|_| all_have_ids), run.iter().map(|job| job.summary.created).min())
        };
        let Some(latest) = by_run(&jobs).into_values().max_by_key(order) else { return Ok(Vec::new()) };
        let latest = Vec::from_iter(latest.into_iter().cloned());
        let Some(sha) = latest.iter().find_map(|job| job.summary.sha.as_deref()) else { return Ok(latest) };
        let repo = latest[0].summary.repo.as_deref();
        jobs = self.jobs_with(snapshot, repo, &Field::Sha, sha)?;
        jobs.retain(|job| {
            job.summary.repo.is_some() == repo.is_some() && belongs_to_pull_request(&job.summary, number)
        });
        Ok(jobs.into_iter().chain(latest).collect())
    }
}

/// Returns true if a job on a pull request's head commit counts for that pull request.
pub fn belongs_to_pull_request(job: &JobSummary, number: u64) -> bool {
    job.pr.map_or_else(|| is_push_or_pull_request(job), |own| own == number)
}

/// Returns true if a push or a pull request triggered the job. A scheduled or manual run only happens to have its commit.
pub fn is_push_or_pull_request(job: &JobSummary) -> bool {
    job.event.as_deref().is_some_and(|event| event == "push" || event.starts_with("pull_request"))
}

/// Returns the last attempt of each run that these jobs belong to, oldest first.
pub(crate) fn last_attempts(jobs: &[Arc<Job>]) -> Vec<RunId> {
    let last_job = |run: Vec<&Arc<Job>>| {
        let last = run.into_iter().map(|job| &job.summary).max_by_key(|job| (job.attempt, job.created))?;
        Some((last.created, last.run_id))
    };
    let mut runs = Vec::from_iter(by_run(jobs).into_values().filter_map(last_job));
    runs.sort_unstable();
    runs.into_iter().map(|(_, run_id)| run_id).collect()
}

fn by_run(jobs: &[Arc<Job>]) -> BTreeMap<RunKey<'_>, Vec<&Arc<Job>>> {
    let mut runs: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for job in jobs {
        let key = match (&job.provider_run_id, &job.summary.run) {
            (Some(id), _) => RunKey::Provider(id),
            (None, Some(number)) => RunKey::Number(job.summary.workflow.as_deref(), number),
            (None, None) => RunKey::Unnamed(job.summary.run_id),
        };
        runs.entry(key).or_default().push(job);
    }
    runs
}

/// Passes the jobs on unless they are of several repositories. `subject` names what they have in common.
fn in_one_repo(jobs: Vec<Arc<Job>>, subject: &str) -> Result<Vec<Arc<Job>>> {
    let name = |job: &Arc<Job>| job.summary.repo.as_deref().unwrap_or("no repository").to_lowercase();
    let repos = Vec::from_iter(BTreeSet::from_iter(jobs.iter().map(name)));
    if repos.len() > 1 {
        let names = listed(&repos[..repos.len().min(NAMES_SHOWN)], repos.len());
        return Err(ServiceError::Invalid(format!("{subject} has jobs in {names}; say which repo is meant")));
    }
    Ok(jobs)
}
