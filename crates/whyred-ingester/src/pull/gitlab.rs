//! GitLab CI. A pipeline is a run, and each retry of a job is its next attempt.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use jiff::Timestamp;
use quick_cache::unsync::Cache;
use reqwest::{StatusCode, Url};
use serde::Deserialize;
use whyred_formats::Workflows;
use whyred_model::{Conclusion, Facts, Record, is_web_link};

use super::{Api, FetchedLog, Forge, ForgeRun, ListedJob, PullError, Result};

const DEFINITION: &str = ".gitlab-ci.yml";

pub(super) struct Gitlab {
    api: Api,
    definitions: Cache<String, Arc<Workflows>>,
}

#[derive(Deserialize)]
struct Project {
    path_with_namespace: String,
}

#[derive(Deserialize)]
pub(super) struct Pipeline {
    id: u64,
    iid: Option<u64>,
    sha: Option<String>,
    #[serde(rename = "ref")]
    git_ref: Option<String>,
    status: String,
    source: Option<String>,
    name: Option<String>,
    updated_at: Option<Timestamp>,
}

#[derive(Deserialize)]
struct Job {
    id: u64,
    name: String,
    stage: Option<String>,
    status: String,
    failure_reason: Option<String>,
    created_at: Option<Timestamp>,
    started_at: Option<Timestamp>,
    duration: Option<f64>,
    web_url: Option<String>,
    tag_list: Option<Vec<String>>,
    runner: Option<Runner>,
    user: Option<User>,
    commit: Option<Commit>,
}

#[derive(Deserialize)]
struct Runner {
    description: Option<String>,
}

#[derive(Deserialize)]
struct User {
    username: Option<String>,
}

#[derive(Deserialize)]
struct Commit {
    title: Option<String>,
}

impl ForgeRun for Pipeline {
    fn id(&self) -> u64 {
        self.id
    }

    fn version(&self) -> String {
        format!("{} {}", self.status, self.updated_at.unwrap_or_default())
    }

    /// One that waits for a person changes its version when they act.
    fn is_over(&self) -> bool {
        ["success", "failed", "canceled", "skipped", "manual"].contains(&self.status.as_str())
    }
}

impl Forge for Gitlab {
    type Run = Pipeline;

    fn repos(&mut self, scope: &str) -> Result<Vec<String>> {
        let url = self.api.url(["projects", scope], &[]);
        if let Some(project) = self.api.page(&url)?.json::<Project>(&url)? {
            return Ok(vec![project.path_with_namespace]);
        }
        let url =
            self.api.url(["groups", scope, "projects"], &[("include_subgroups", "true"), ("with_shared", "false")]);
        let pages = self.api.pages::<Vec<Project>>(url)?.ok_or_else(|| not_found(scope))?;
        Ok(pages.into_iter().flatten().map(|project| project.path_with_namespace).collect())
    }

    fn runs(&mut self, repo: &str, start: Timestamp, _thorough: bool) -> Result<Vec<Pipeline>> {
        let start = Timestamp::from_second(start.as_second() / 3600 * 3600).unwrap_or_default().to_string();
        let mut pipelines = BTreeMap::new();
        // Child pipelines may be listed only on request.
        for query in [&[("updated_after", &*start)][..], &[("updated_after", &start), ("source", "parent_pipeline")]] {
            let pages = self.api.pages::<Vec<Pipeline>>(self.api.url(["projects", repo, "pipelines"], query))?;
            pipelines.extend(
                pages.ok_or_else(|| not_found(repo))?.into_iter().flatten().map(|pipeline| (pipeline.id, pipeline)),
            );
        }
        Ok(pipelines.into_values().rev().collect())
    }

    fn run(&mut self, repo: &str, id: u64) -> Result<Option<Pipeline>> {
        let url = self.url(repo, &format!("pipelines/{id}"), &[]);
        self.api.page(&url)?.json(&url)
    }

    fn jobs(&mut self, repo: &str, pipeline: &Pipeline) -> Result<Vec<ListedJob>> {
        let url = self.url(repo, &format!("pipelines/{}/jobs", pipeline.id), &[("include_retried", "true")]);
        let jobs = self.api.pages::<Vec<Job>>(url)?.into_iter().flatten().flatten();
        let jobs: BTreeMap<u64, Job> = jobs.map(|job| (job.id, job)).collect();
        let mut attempts: HashMap<String, u32> = HashMap::new();
        // These may still be started under the same id.
        let is_dormant = |job: &Job| {
            job.status == "manual" || (pipeline.is_over() && job.status == "created") || job.status == "skipped"
        };
        let listed = |job: Job| {
            let attempt = *attempts.entry(job.name.clone()).and_modify(|attempt| *attempt += 1).or_insert(1);
            let (id, mut api) = (job.id, job.facts(pipeline));
            (api.repo, api.attempt) = (Some(repo.to_owned()), Some(attempt));
            ListedJob {
                id,
                is_over: api.conclusion.is_some(),
                is_copy: false,
                record: Record::of_api(api),
                check_id: None,
            }
        };
        Ok(jobs.into_values().filter(|job| !is_dormant(job)).map(listed).collect())
    }

    fn is_down(&self) -> bool {
        self.api.is_down()
    }

    fn complete(&mut self, repo: &str, pipeline: &Pipeline, job: &mut ListedJob) -> Result<()> {
        let has_matrix = job.record.api.name.as_ref().is_some_and(|name| name.ends_with(']'));
        if let Some(sha) =
            pipeline.sha.as_ref().filter(|_| has_matrix && pipeline.source.as_deref() != Some("parent_pipeline"))
        {
            self.definition(repo, sha)?.name_axes(&mut job.record);
        }
        Ok(())
    }

    fn log(&mut self, repo: &str, job: u64) -> Result<FetchedLog> {
        let url = self.url(repo, &format!("jobs/{job}/trace"), &[]);
        let reply = self.api.get(&url, None)?;
        let log = if reply.status == StatusCode::NOT_FOUND { None } else { reply.into_body(&url)? };
        Ok(log.map_or(FetchedLog::Missing, FetchedLog::Here))
    }
}

impl Gitlab {
    pub(super) fn new(api: Api) -> Self {
        Self { api, definitions: Cache::new(32) }
    }

    fn url(&self, repo: &str, path: &str, query: &[(&str, &str)]) -> Url {
        self.api.url(["projects", repo].into_iter().chain(path.split('/')), query)
    }

    fn definition(&mut self, repo: &str, sha: &str) -> Result<Arc<Workflows>> {
        let url = self.url(repo, &format!("repository/files/{DEFINITION}/raw"), &[("ref", sha)]);
        if let Some(known) = self.definitions.get(url.as_str()) {
            return Ok(known.clone());
        }
        let page = self.api.page(&url)?;
        let text = page.status.is_success().then(|| String::from_utf8_lossy(&page.body).into_owned());
        let definition = Arc::new(Workflows::load([DEFINITION], self.api.source.max_yaml_aliases, |_| text.clone()));
        definition.problems.iter().for_each(|(path, why)| self.api.gauge.warn(&format!("{repo}/{path}: {why}")));
        self.definitions.insert(url.into(), definition.clone());
        Ok(definition)
    }
}

impl Job {
    /// It has a conclusion once it is over.
    fn facts(self, pipeline: &Pipeline) -> Facts {
        let conclusion = match (self.status.as_str(), self.failure_reason.as_deref().unwrap_or_default()) {
            ("failed", reason) if reason.contains("timeout") => Some(Conclusion::TimedOut),
            (status, _) => status.parse().ok().filter(|conclusion: &Conclusion| conclusion.is_final()),
        };
        let request = pipeline.git_ref.as_deref().and_then(|name| name.strip_prefix("refs/merge-requests/"));
        let labels = [("stage", self.stage), ("failure_reason", self.failure_reason)];
        let runner = self.runner.and_then(|runner| runner.description);
        let mut facts = Facts::default();
        facts.provider_job_id = Some(self.id.to_string());
        facts.provider_run_id = Some(pipeline.id.to_string());
        facts.workflow = pipeline.name.clone();
        facts.run = pipeline.iid.map(|number| number.to_string());
        facts.name = Some(self.name);
        facts.title = self.commit.and_then(|commit| commit.title);
        facts.branch = pipeline.git_ref.clone().filter(|_| request.is_none());
        facts.sha = pipeline.sha.clone();
        facts.pr = request.and_then(|rest| rest.split('/').next()?.parse().ok());
        facts.event = pipeline.source.clone();
        facts.actor = self.user.and_then(|user| user.username);
        facts.runner_names = self.tag_list.into_iter().flatten().chain(runner).collect();
        facts.url = self.web_url.filter(|url| is_web_link(url));
        facts.conclusion = conclusion;
        facts.created = self.started_at.or(self.created_at);
        facts.duration = self.duration.map(|seconds| seconds as u32);
        facts.labels = labels.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect();
        facts
    }
}

fn not_found(name: &str) -> PullError {
    PullError(format!("{name} was not found (404); check its path, and that the token has the read_api scope"))
}
