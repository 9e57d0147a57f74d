//! Pulls from GitHub Actions, on github.com and on Enterprise Server.

mod artifacts;
mod finder;
mod pull_request;
mod repos;
mod run_list;
pub(super) mod urls;
mod workflow_files;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use jiff::Timestamp;
use quick_cache::unsync::Cache;
use reqwest::StatusCode;
use serde::Deserialize;
use whyred_formats::Workflows;
use whyred_formats::github::{Annotation, Job, Run};
use whyred_model::{Conclusion, Facts};

use self::run_list::RunPage;
use self::urls::repo_url;
use self::workflow_files::WorkflowFiles;
use super::api::{Api, PAGE_SIZE};
use super::artifacts::{Artifact, ArtifactFilter};
use super::error::{PullError, Result};
use super::forge::{Description, FetchedLog, Forge, ForgeRun, Gap, ListedJob};
use super::refusals::Refusals;
use super::reply::Body;

/// GitHub ends a request after ten seconds with a 502, and a full page of a large run's jobs can take that long each time.
const JOB_PAGE_SIZES: [usize; 3] = [PAGE_SIZE, 30, 10];
/// The capacity of the cache of run details. It exceeds the number of runs that are under way at a time.
const CACHED_RUNS: usize = 512;

/// Implements [`Forge`] on GitHub's REST API.
pub(super) struct Github {
    api: Api,
    refusals: Refusals,
    workflow_files: WorkflowFiles,
    /// Cached details by the run's id. Only details without gaps are cached.
    details: Cache<u64, Arc<RunDetails>>,
    /// The cache of each repository, by its name.
    repos: HashMap<String, RepoCache>,
    /// If false, jobs are described without their workflow file.
    reads_definitions: bool,
}

/// Caches what was learned about one repository, until [`Forge::forget`].
#[derive(Default)]
struct RepoCache {
    /// Names by the workflow's id. A name is None if GitHub does not know the workflow.
    workflow_names: HashMap<u64, Option<String>>,
    /// The index in [`JOB_PAGE_SIZES`] of the size that last worked.
    job_page_size: usize,
}

/// The facts about a run that take further requests to learn.
struct RunDetails {
    facts: Facts,
    workflows: Arc<Workflows>,
    gaps: BTreeSet<Gap>,
}

/// One page of GitHub's list of a run's jobs.
#[derive(Deserialize)]
struct JobPage {
    jobs: Vec<Job>,
}

/// The part of GitHub's JSON for a workflow that is read.
#[derive(Deserialize)]
struct Workflow {
    name: String,
}

impl ForgeRun for Run {
    fn id(&self) -> u64 {
        self.id
    }

    fn version(&self) -> String {
        format!("{} {} {}", self.run_attempt.unwrap_or(1), self.updated_at.unwrap_or_default(), self.is_over())
    }

    fn updated_at(&self) -> Option<Timestamp> {
        self.updated_at.max(self.created_at)
    }

    fn is_over(&self) -> bool {
        self.is_over()
    }
}

impl Forge for Github {
    type Run = Run;
    type RunPage = RunPage;

    const LOG_NAMES_ARTIFACTS: bool = true;

    fn api(&mut self) -> &mut Api {
        &mut self.api
    }

    fn repos(&mut self, scope: &str) -> Result<Vec<String>> {
        if scope.contains('/') { Ok(vec![scope.to_owned()]) } else { repos::of_owner(&mut self.api, scope) }
    }

    fn recent_runs(&self, repo: &str, since: Timestamp) -> Vec<RunPage> {
        RunPage::recent(&self.api, repo, since)
    }

    fn all_runs(&self, repo: &str, created_since: Timestamp, _active_since: Timestamp) -> Vec<RunPage> {
        vec![RunPage::created_since(&self.api, repo, created_since)]
    }

    fn runs(&mut self, repo: &str, page: RunPage) -> Result<(Vec<Run>, Vec<RunPage>)> {
        page.fetch(&mut self.api, repo)
    }

    fn run(&mut self, repo: &str, id: u64) -> Result<Option<Run>> {
        self.api.json(&repo_url(&self.api, repo, &format!("actions/runs/{id}"), &[]))
    }

    fn jobs(&mut self, repo: &str, run: &Run, _stored: &BTreeSet<u64>) -> Result<Vec<ListedJob>> {
        let pages = match self.job_pages(repo, run.id)? {
            None if self.run(repo, run.id)?.is_some() => {
                return Err(PullError::Unusable("its jobs were not found (404)".to_owned()));
            }
            pages => pages.unwrap_or_default(),
        };
        let listed = |(job, is_copy): (Job, bool)| {
            let record = job.record();
            ListedJob {
                id: job.id,
                is_over: job.is_over(),
                may_have_log: !is_copy && record.api.conclusion != Some(Conclusion::Skipped),
                has_started: !record.api.steps.is_empty(),
                check_id: job.check_run_url.as_ref().and_then(|url| url.rsplit('/').next()?.parse().ok()),
                artifacts: Vec::new(),
                failed_child: None,
                record,
            }
        };
        let jobs = pages.into_iter().flat_map(|page| page.jobs).collect();
        Ok(Job::find_copies(jobs).into_iter().map(listed).collect())
    }

    fn describe(&mut self, repo: &str, run: &Run, jobs: &mut Vec<ListedJob>) -> Result<Description> {
        // A run that was cancelled or skipped as a whole has nothing to describe.
        if jobs.is_empty() && !run.has_failed() {
            return Ok(Description::default());
        }
        let details = self.details(repo, run)?;
        for job in jobs.iter_mut() {
            let mut own = std::mem::replace(&mut job.record.api, details.facts.clone());
            // A job's `workflow_name` may be the run's title, and its `head_branch` does not show a fork.
            own.workflow = None;
            if details.facts.branch.is_some() {
                own.branch = None;
            }
            job.record.api.overlay(own);
            details.workflows.apply_to(&mut job.record);
        }
        if run.has_failed() && !is_explained_by(run, jobs) {
            jobs.push(ListedJob::of_run_failure(run.failure_record(details.facts.clone(), !jobs.is_empty())));
        }
        let mut run_facts = None;
        if run.has_passed() && jobs.iter().any(went_wrong) {
            let mut facts = details.facts.clone();
            facts.passed_attempt = Some(run.run_attempt.unwrap_or(1));
            run_facts = Some(facts);
        }
        Ok(Description { gaps: details.gaps.clone(), run_facts })
    }

    fn annotate(&mut self, repo: &str, job: &mut ListedJob) -> Result<bool> {
        let url = repo_url(&self.api, repo, &format!("check-runs/{}/annotations", job.check_id.unwrap_or(job.id)), &[]);
        let fetch = |api: &mut Api| api.pages::<Vec<Annotation>>(url);
        let Some(pages) = self.refusals.unless_refused(&mut self.api, (repo, Gap::Annotations), fetch)? else {
            return Ok(false);
        };
        job.record.api.annotations = pages.into_iter().flatten().flatten().map(Into::into).collect();
        Ok(true)
    }

    fn log(&mut self, repo: &str, job: &mut ListedJob) -> Result<FetchedLog> {
        let url = repo_url(&self.api, repo, &format!("actions/jobs/{}/logs", job.id), &[]);
        let reply = self.api.get(&url, None)?;
        Ok(match reply.status {
            StatusCode::GONE => FetchedLog::Gone,
            StatusCode::NOT_FOUND => FetchedLog::Missing,
            _ => reply.into_body(&url)?.map_or(FetchedLog::Missing, FetchedLog::Found),
        })
    }

    fn artifacts(
        &mut self,
        repo: &str,
        job: &ListedJob,
        log: Option<&mut Body>,
        filter: &ArtifactFilter,
    ) -> Result<Vec<Artifact>> {
        log.map_or(Ok(Vec::new()), |log| artifacts::of_job(&mut self.api, repo, job, log, filter))
    }

    fn refusals(&self, repo: &str) -> BTreeSet<Gap> {
        self.refusals.of(repo)
    }

    fn forget(&mut self, repo: &str) {
        self.refusals.forget(repo);
        self.repos.remove(repo);
    }
}

impl Github {
    pub(super) fn new(api: Api) -> Self {
        Self {
            api,
            refusals: Refusals::default(),
            workflow_files: WorkflowFiles::default(),
            details: Cache::new(CACHED_RUNS),
            repos: HashMap::new(),
            reads_definitions: true,
        }
    }

    /// Lists a run's jobs. If the server fails, it tries smaller pages, and remembers the size that worked.
    fn job_pages(&mut self, repo: &str, run: u64) -> Result<Option<Vec<JobPage>>> {
        let url = repo_url(&self.api, repo, &format!("actions/runs/{run}/jobs"), &[("filter", "all")]);
        let remembered = &mut self.repos.entry(repo.to_owned()).or_default().job_page_size;
        let mut index = *remembered;
        let retries = self.api.retries;
        loop {
            let is_smallest = index + 1 == JOB_PAGE_SIZES.len();
            self.api.retries = if is_smallest { retries } else { retries.min(1) };
            let pages = self.api.pages_of_size(url.clone(), JOB_PAGE_SIZES[index]);
            self.api.retries = retries;
            match pages {
                Err(PullError::Unavailable(_)) if !is_smallest => index += 1,
                Err(error) => return Err(error),
                Ok(pages) => {
                    *remembered = index;
                    return Ok(pages);
                }
            }
        }
    }

    /// Fetches a run's workflow name, pull request and workflow file, unless they are cached.
    fn details(&mut self, repo: &str, run: &Run) -> Result<Arc<RunDetails>> {
        if let Some(known) = self.details.get(&run.id) {
            return Ok(known.clone());
        }
        let mut facts = run.facts();
        let mut gaps = BTreeSet::new();
        facts.repo.get_or_insert_with(|| repo.to_owned());
        let names = &mut self.repos.entry(repo.to_owned()).or_default().workflow_names;
        // Only `run-name` can hide the workflow's name. A session spares the request where that is ruled out.
        let has_own_name = self.api.session.is_some() && facts.workflow.is_some() && facts.workflow != facts.title;
        let look_up = |api: &mut Api| if has_own_name { Ok(None) } else { workflow_name(api, repo, run, names) };
        match self.refusals.if_possible(&mut self.api, (repo, Gap::WorkflowName), look_up)? {
            Some(name) => facts.workflow = name.or(facts.workflow),
            None if facts.workflow.is_none() || facts.workflow == facts.title => {
                facts.workflow = None;
                gaps.insert(Gap::WorkflowName);
            }
            None => {}
        }
        if run.is_of_pull_request() {
            let find = |api: &mut Api| pull_request::find(api, repo, run);
            match self.refusals.if_possible(&mut self.api, (repo, Gap::PullRequest), find)? {
                Some(Some(found)) => (facts.pr, facts.base) = found,
                Some(None) => {}
                None if facts.pr.is_none() => {
                    gaps.insert(Gap::PullRequest);
                }
                None => {}
            }
        }
        let load = |api: &mut Api| {
            if self.reads_definitions { self.workflow_files.load(api, repo, run) } else { Ok(Arc::default()) }
        };
        let workflows = self.refusals.if_possible(&mut self.api, (repo, Gap::WorkflowFile), load)?;
        if workflows.is_none() {
            gaps.insert(Gap::WorkflowFile);
        }
        let details = Arc::new(RunDetails { facts, workflows: workflows.unwrap_or_default(), gaps });
        if details.gaps.is_empty() {
            self.details.insert(run.id, details.clone());
        }
        Ok(details)
    }
}

/// Looks up the name of a run's workflow, with `names` as a cache. The run's own `name` will not do, since `run-name`
/// replaces it.
fn workflow_name(
    api: &mut Api,
    repo: &str,
    run: &Run,
    names: &mut HashMap<u64, Option<String>>,
) -> Result<Option<String>> {
    let Some(id) = run.workflow_id else { return Ok(None) };
    if let Some(known) = names.get(&id) {
        return Ok(known.clone());
    }
    let workflow: Option<Workflow> = api.json(&repo_url(api, repo, &format!("actions/workflows/{id}"), &[]))?;
    let name = workflow.map(|workflow| workflow.name).filter(|name| !name.is_empty());
    names.insert(id, name.clone());
    Ok(name)
}

fn went_wrong(job: &ListedJob) -> bool {
    job.record.api.conclusion.is_some_and(|ending| ending.is_red() || ending == Conclusion::Cancelled)
}

/// Returns true if one of the jobs accounts for the run's failure, or may yet do so.
fn is_explained_by(run: &Run, jobs: &[ListedJob]) -> bool {
    // The run may have been started again since it was listed.
    let jobs = || jobs.iter().filter(|job| run.run_attempt.is_none() || job.record.api.attempt <= run.run_attempt);
    let was_run_again = |job: &ListedJob| {
        let own = &job.record.api;
        jobs().any(|other| other.record.api.name == own.name && other.record.api.attempt > own.attempt)
    };
    jobs().any(|job| !job.is_over || (went_wrong(job) && !job.record.api.is_tolerated && !was_run_again(job)))
}
