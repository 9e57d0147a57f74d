//! Pulls from GitLab CI. A pipeline is a run, and each retry of a job is its next attempt.

mod failure_reason;
mod finder;
mod replies;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use jiff::Timestamp;
use quick_cache::unsync::Cache;
use reqwest::{StatusCode, Url};
use whyred_formats::{Workflows, run_failure};
use whyred_model::{Conclusion, Record};

use self::replies::{Job, MergeRequest, Pipeline, Project};
use super::api::{Api, PAGE_SIZE};
use super::artifacts::{Artifact, ArtifactFilter};
use super::error::{PullError, Result};
use super::forge::{Description, FetchedLog, Forge, Gap, ListedArtifact, ListedJob};
use super::refusals::Refusals;
use super::reply::Body;

const DEFINITION: &str = ".gitlab-ci.yml";
/// The route of a pipeline's trigger jobs, and the name that it had before GitLab 19.2.
const TRIGGER_ROUTES: [&str; 2] = ["trigger_jobs", "bridges"];
const HOUR: i64 = 3600;

/// Implements [`Forge`] on GitLab's REST API.
pub(super) struct Gitlab {
    api: Api,
    refusals: Refusals,
    /// A cache of parsed `.gitlab-ci.yml` files, by their addresses.
    definitions: Cache<Url, Arc<Workflows>>,
    /// A cache of merge requests by the pipeline's id. A value is None if GitLab does not know the merge request.
    merge_requests: Cache<u64, Option<MergeRequest>>,
    /// The index in [`TRIGGER_ROUTES`] of the route that this server has.
    trigger_route: usize,
    /// If false, jobs are described without their `.gitlab-ci.yml`.
    reads_definitions: bool,
}

impl Forge for Gitlab {
    type Run = Pipeline;
    type RunPage = Url;

    const LOG_NAMES_ARTIFACTS: bool = false;

    fn api(&mut self) -> &mut Api {
        &mut self.api
    }

    fn repos(&mut self, scope: &str) -> Result<Vec<String>> {
        if let Some(project) = self.project(scope)? {
            if !project.has_ci() {
                return Err(PullError::Unusable(format!("{scope} has CI/CD switched off, so it has no pipelines")));
            }
            return Ok(vec![project.path_with_namespace]);
        }
        let url =
            self.api.url(["groups", scope, "projects"], &[("include_subgroups", "true"), ("with_shared", "false")]);
        let pages = self.api.pages::<Vec<Project>>(url)?.ok_or_else(|| not_found(scope))?;
        Ok(pages.into_iter().flatten().filter(Project::has_ci).map(|project| project.path_with_namespace).collect())
    }

    fn recent_runs(&self, repo: &str, since: Timestamp) -> Vec<Url> {
        // A round time keeps the address the same from poll to poll, so that its ETag counts.
        let since = Timestamp::from_second(since.as_second() / HOUR * HOUR).unwrap_or_default().to_string();
        let all = [("updated_after", &*since), ("per_page", &PAGE_SIZE.to_string())];
        // Child pipelines are listed only on request.
        let children = [&all[..], &[("source", "parent_pipeline")]].concat();
        vec![self.url(repo, "pipelines", &all), self.url(repo, "pipelines", &children)]
    }

    /// GitLab lists by the time of the last change, so that finds every retry.
    fn all_runs(&self, repo: &str, created_since: Timestamp, active_since: Timestamp) -> Vec<Url> {
        self.recent_runs(repo, created_since.max(active_since))
    }

    fn runs(&mut self, repo: &str, url: Url) -> Result<(Vec<Pipeline>, Vec<Url>)> {
        let page = self.api.page(&url)?;
        // A project with CI/CD switched off answers just as it does to a token that lacks the right.
        if page.status == StatusCode::FORBIDDEN && self.project(repo)?.is_some_and(|project| !project.has_ci()) {
            return Ok(Default::default());
        }
        let pipelines = page.json(&url)?.ok_or_else(|| not_found(repo))?;
        Ok((pipelines, Vec::from_iter(page.next.clone())))
    }

    fn run(&mut self, repo: &str, id: u64) -> Result<Option<Pipeline>> {
        self.api.json(&self.url(repo, &format!("pipelines/{id}"), &[]))
    }

    fn jobs(&mut self, repo: &str, pipeline: &Pipeline, stored: &BTreeSet<u64>) -> Result<Vec<ListedJob>> {
        let builds = self.list(repo, pipeline, "jobs")?.into_iter().flatten().map(|job| (job.id, (job, false)));
        let triggers = self.trigger_jobs(repo, pipeline)?.into_iter().map(|job| (job.id, (job, true)));
        let jobs: BTreeMap<u64, (Job, bool)> = builds.chain(triggers).collect();
        let mut attempts: HashMap<String, u32> = HashMap::new();
        let listed = |(mut job, is_trigger): (Job, bool)| {
            let artifacts = job.artifacts.take().unwrap_or_default();
            let (id, earlier_ends) = if is_trigger { job.end_among(stored) } else { (job.id, 0) };
            let attempt = attempts.entry(job.name.clone()).or_default();
            *attempt += 1 + earlier_ends;
            let failed_child = job.failed_child(pipeline);
            let has_started = job.started_at.is_some();
            let mut api = job.facts(pipeline);
            api.repo = Some(repo.to_owned());
            api.attempt = Some(*attempt);
            if earlier_ends > 0 {
                api.provider_job_id = api.provider_job_id.map(|own| format!("{own}-{}", earlier_ends + 1));
            }
            if is_trigger {
                failure_reason::stand_in_for_log(&mut api);
            }
            let is_over = api.conclusion.is_some();
            let record = Record::of_api(api);
            ListedJob {
                id,
                is_over,
                may_have_log: !is_trigger,
                has_started,
                record,
                check_id: None,
                artifacts,
                failed_child,
            }
        };
        Ok(jobs.into_values().filter(|(job, _)| !job.is_dormant(pipeline)).map(listed).collect())
    }

    fn describe(&mut self, repo: &str, pipeline: &Pipeline, jobs: &mut Vec<ListedJob>) -> Result<Description> {
        let mut description = Description::default();
        let passed = |job: &ListedJob| job.record.api.conclusion == Some(Conclusion::Success);
        if pipeline.has_failed() && jobs.iter().all(|job| passed(job) || job.record.api.is_tolerated) {
            jobs.extend(self.failure_of(repo, pipeline.id, !jobs.is_empty())?);
        }
        if let Some(number) = pipeline.merge_request_number().filter(|_| !jobs.is_empty()) {
            match self.merge_request(repo, pipeline.id, number)? {
                Some(Some(request)) => jobs.iter_mut().for_each(|job| request.apply_to(&mut job.record.api)),
                Some(None) => {}
                None => _ = description.gaps.insert(Gap::PullRequest),
            }
        }
        let has_matrix = |job: &ListedJob| job.record.api.name.as_ref().is_some_and(|name| name.ends_with(']'));
        if let Some(sha) =
            pipeline.commit_of_definition().filter(|_| self.reads_definitions && jobs.iter().any(has_matrix))
        {
            match self.definition(repo, sha)? {
                Some(definition) => jobs.iter_mut().for_each(|job| definition.apply_to(&mut job.record)),
                None => _ = description.gaps.insert(Gap::WorkflowFile),
            }
        }
        Ok(description)
    }

    /// GitLab has no annotations to fetch.
    fn annotate(&mut self, _repo: &str, _job: &mut ListedJob) -> Result<bool> {
        Ok(true)
    }

    fn log(&mut self, repo: &str, job: &mut ListedJob) -> Result<FetchedLog> {
        let url = self.url(repo, &format!("jobs/{}/trace", job.id), &[]);
        let reply = self.api.get(&url, None)?;
        let log = if reply.status == StatusCode::NOT_FOUND { None } else { reply.into_body(&url)? };
        if log.is_none() {
            failure_reason::stand_in_for_log(&mut job.record.api);
        }
        Ok(log.map_or(FetchedLog::Missing, FetchedLog::Found))
    }

    fn artifacts(
        &mut self,
        repo: &str,
        job: &ListedJob,
        _: Option<&mut Body>,
        filter: &ArtifactFilter,
    ) -> Result<Vec<Artifact>> {
        let of_type = |kind: &str| job.artifacts.iter().find(|artifact| artifact.file_type.as_deref() == Some(kind));
        let size_of =
            |artifact: Option<&ListedArtifact>| artifact.and_then(|artifact| artifact.size).unwrap_or_default();
        let mut artifacts = Vec::new();
        for (kind, query) in [("junit", &[("file_type", "junit")][..]), ("archive", &[])] {
            let name = of_type(kind).and_then(|artifact| artifact.filename.as_deref());
            let Some(name) = name.filter(|name| filter.matches(name)) else { continue };
            // An older server ignores `file_type`, and sends the archive.
            let size = size_of(of_type(kind)).max(size_of(of_type("archive")));
            let url = self.url(repo, &format!("jobs/{}/artifacts", job.id), query);
            artifacts.extend(filter.download(&mut self.api, &url, name, size)?);
        }
        Ok(artifacts)
    }

    fn refusals(&self, repo: &str) -> BTreeSet<Gap> {
        self.refusals.of(repo)
    }

    fn forget(&mut self, repo: &str) {
        self.refusals.forget(repo);
        self.trigger_route = 0;
    }
}

impl Gitlab {
    pub(super) fn new(api: Api) -> Self {
        let definitions = Cache::new(32);
        let merge_requests = Cache::new(512);
        Self {
            api,
            refusals: Refusals::default(),
            definitions,
            merge_requests,
            trigger_route: 0,
            reads_definitions: true,
        }
    }

    fn url(&self, repo: &str, path: &str, query: &[(&str, &str)]) -> Url {
        self.api.url(["projects", repo].into_iter().chain(path.split('/')), query)
    }

    fn project(&mut self, path: &str) -> Result<Option<Project>> {
        self.api.json(&self.api.url(["projects", path], &[]))
    }

    /// Lists a pipeline's jobs under `route`. Returns None if the server has no such route.
    fn list(&mut self, repo: &str, pipeline: &Pipeline, route: &str) -> Result<Option<Vec<Job>>> {
        let url = self.url(repo, &format!("pipelines/{}/{route}", pipeline.id), &[("include_retried", "true")]);
        Ok(self.api.pages::<Vec<Job>>(url)?.map(|pages| pages.into_iter().flatten().collect()))
    }

    fn trigger_jobs(&mut self, repo: &str, pipeline: &Pipeline) -> Result<Vec<Job>> {
        for (index, route) in TRIGGER_ROUTES.iter().enumerate().skip(self.trigger_route) {
            if let Some(jobs) = self.list(repo, pipeline, route)? {
                self.trigger_route = index;
                return Ok(jobs);
            }
        }
        Ok(Vec::new())
    }

    /// Returns the job that stands for a failed pipeline. It fetches the pipeline again, since lists omit
    /// `yaml_errors`.
    fn failure_of(&mut self, repo: &str, id: u64, has_jobs: bool) -> Result<Option<ListedJob>> {
        let Some(pipeline) = self.run(repo, id)?.filter(Pipeline::has_failed) else { return Ok(None) };
        let mut facts = pipeline.facts();
        facts.repo = Some(repo.to_owned());
        facts.created = pipeline.created_at;
        facts.url = pipeline.web_url;
        let what = if has_jobs { "although none of its jobs made it fail" } else { "before it started any job" };
        let cause = pipeline.yaml_errors.map(|errors| format!(": {errors}")).unwrap_or_default();
        Ok(Some(ListedJob::of_run_failure(run_failure::record(facts, format!("The pipeline failed {what}{cause}")))))
    }

    /// Returns a pipeline's merge request: None if it cannot be fetched now, and `Some(None)` if it does not exist.
    fn merge_request(&mut self, repo: &str, pipeline: u64, number: u64) -> Result<Option<Option<MergeRequest>>> {
        if let Some(known) = self.merge_requests.get(&pipeline) {
            return Ok(Some(known.clone()));
        }
        let url = self.url(repo, &format!("merge_requests/{number}"), &[]);
        let fetched = self.refusals.if_possible(&mut self.api, (repo, Gap::PullRequest), |api| api.json(&url))?;
        if let Some(request) = &fetched {
            self.merge_requests.insert(pipeline, request.clone());
        }
        Ok(fetched)
    }

    /// Returns the parsed `.gitlab-ci.yml` at a commit, or None if it cannot be fetched now.
    fn definition(&mut self, repo: &str, sha: &str) -> Result<Option<Arc<Workflows>>> {
        let url = self.url(repo, &format!("repository/files/{DEFINITION}/raw"), &[("ref", sha)]);
        if let Some(known) = self.definitions.get(&url) {
            return Ok(Some(known.clone()));
        }
        let load = |api: &mut Api| {
            let page = api.page(&url)?;
            if page.status == StatusCode::FORBIDDEN {
                return Err(page.error(&url));
            }
            let text = page.status.is_success().then(|| String::from_utf8_lossy(&page.body).into_owned());
            let definition = Workflows::load([DEFINITION], api.source.max_yaml_aliases, |_| text.clone());
            for (path, why) in &definition.problems {
                api.warn(&format!("{repo}/{path}: {why}"));
            }
            Ok(Arc::new(definition))
        };
        let definition = self.refusals.if_possible(&mut self.api, (repo, Gap::WorkflowFile), load)?;
        if let Some(definition) = &definition {
            self.definitions.insert(url, definition.clone());
        }
        Ok(definition)
    }
}

fn not_found(name: &str) -> PullError {
    PullError::Unusable(format!(
        "{name} was not found (404); check its path, and that the token has the read_api scope"
    ))
}
