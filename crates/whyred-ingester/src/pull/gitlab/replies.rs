//! Decodes the projects, pipelines, jobs and merge requests of GitLab's REST API, and turns them into facts.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::Deserialize;
use whyred_model::{Annotation, Conclusion, Digest, Facts, Level, is_web_link, messages};

use super::failure_reason;
use crate::pull::forge::{ForgeRun, ListedArtifact};

/// A project, which is GitLab's word for a repository.
#[derive(Deserialize)]
pub(super) struct Project {
    pub(super) path_with_namespace: String,
    builds_access_level: Option<String>,
    repository_access_level: Option<String>,
    /// The only switch that older servers send. It is also false for a caller who may not see the jobs.
    jobs_enabled: Option<bool>,
}

/// A pipeline, which is GitLab's word for a run.
#[derive(Clone, Deserialize)]
pub(in crate::pull) struct Pipeline {
    pub(super) id: u64,
    pub(super) created_at: Option<Timestamp>,
    pub(super) web_url: Option<String>,
    pub(super) yaml_errors: Option<String>,
    pub(super) project_id: Option<u64>,
    iid: Option<u64>,
    pub(super) sha: Option<String>,
    /// A branch, a tag, or `refs/merge-requests/NUMBER/` and then `head`, `merge` or `train`.
    #[serde(rename = "ref")]
    pub(super) git_ref: Option<String>,
    pub(super) status: String,
    pub(super) source: Option<String>,
    name: Option<String>,
    updated_at: Option<Timestamp>,
}

/// A job that a runner executes, or a trigger job.
#[derive(Deserialize)]
pub(super) struct Job {
    pub(super) id: u64,
    pub(super) name: String,
    pub(super) started_at: Option<Timestamp>,
    pub(super) artifacts: Option<Vec<ListedArtifact>>,
    stage: Option<String>,
    status: String,
    allow_failure: Option<bool>,
    failure_reason: Option<String>,
    created_at: Option<Timestamp>,
    finished_at: Option<Timestamp>,
    duration: Option<f64>,
    web_url: Option<String>,
    tag_list: Option<Vec<String>>,
    runner: Option<Runner>,
    user: Option<User>,
    commit: Option<Commit>,
    downstream_pipeline: Option<Downstream>,
}

/// A merge request, which is GitLab's word for a pull request.
#[derive(Clone, Deserialize)]
pub(super) struct MergeRequest {
    target_branch: String,
    source_branch: Option<String>,
    source_project_id: Option<u64>,
    pub(super) target_project_id: Option<u64>,
    author: Option<User>,
    /// The latest pipeline of the merge request.
    pub(super) head_pipeline: Option<Pipeline>,
}

/// The pipeline that a trigger job started.
#[derive(Deserialize)]
struct Downstream {
    id: u64,
    project_id: Option<u64>,
    status: Option<String>,
    web_url: Option<String>,
}

/// The runner that executed a job.
#[derive(Deserialize)]
struct Runner {
    description: Option<String>,
}

/// The user who started a job or opened a merge request.
#[derive(Clone, Deserialize)]
struct User {
    username: Option<String>,
}

/// The commit that a job ran on.
#[derive(Deserialize)]
struct Commit {
    title: Option<String>,
    parent_ids: Option<Vec<String>>,
}

impl Project {
    /// Returns true if the project has CI/CD switched on. Switching the repository off switches CI/CD off too.
    pub(super) fn has_ci(&self) -> bool {
        match self.builds_access_level.as_deref() {
            Some(level) => level != "disabled" && self.repository_access_level.as_deref() != Some("disabled"),
            None => self.jobs_enabled != Some(false),
        }
    }
}

impl ForgeRun for Pipeline {
    fn id(&self) -> u64 {
        self.id
    }

    fn version(&self) -> String {
        format!("{} {}", self.status, self.updated_at.unwrap_or_default())
    }

    fn updated_at(&self) -> Option<Timestamp> {
        self.updated_at
    }

    /// A pipeline that waits for a person counts as over, since its version changes when they act.
    fn is_over(&self) -> bool {
        ["success", "failed", "canceled", "skipped", "manual"].contains(&self.status.as_str())
    }
}

impl Pipeline {
    /// Returns true if GitLab CI failed the pipeline. An external pipeline only holds the statuses of other systems.
    pub(super) fn has_failed(&self) -> bool {
        self.status == "failed" && self.source.as_deref() != Some("external")
    }

    pub(super) fn merge_request_number(&self) -> Option<u64> {
        self.git_ref.as_deref()?.strip_prefix("refs/merge-requests/")?.split('/').next()?.parse().ok()
    }

    /// Returns the commit of the pipeline's `.gitlab-ci.yml`, or None for a child pipeline, which another file defines.
    pub(super) fn commit_of_definition(&self) -> Option<&str> {
        self.sha.as_deref().filter(|_| self.source.as_deref() != Some("parent_pipeline"))
    }

    /// Returns the facts that hold for all jobs of the pipeline.
    pub(super) fn facts(&self) -> Facts {
        let pr = self.merge_request_number();
        Facts {
            provider_run_id: Some(self.id.to_string()),
            workflow: self.name.clone(),
            run: self.iid.map(|number| number.to_string()),
            pr,
            branch: self.git_ref.clone().filter(|_| pr.is_none()),
            sha: self.sha.clone(),
            event: self.source.clone(),
            ..Facts::default()
        }
    }

    /// Returns true if the pipeline tests a merge request's head merged into the target branch.
    fn tests_merged_result(&self) -> bool {
        self.merge_request_number().is_some() && self.git_ref.as_ref().is_some_and(|name| name.ends_with("/merge"))
    }
}

impl Job {
    /// Returns true if the job has not run, and may still be started under the same id.
    pub(super) fn is_dormant(&self, pipeline: &Pipeline) -> bool {
        ["manual", "skipped"].contains(&self.status.as_str()) || (pipeline.is_over() && self.status == "created")
    }

    /// Returns the id of the pipeline that this trigger job started in its own project, if both have failed.
    pub(super) fn failed_child(&self, parent: &Pipeline) -> Option<u64> {
        let child = self.downstream_pipeline.as_ref().filter(|child| child.status.as_deref() == Some("failed"))?;
        (self.status == "failed" && child.project_id.is_some() && child.project_id == parent.project_id)
            .then_some(child.id)
    }

    /// Returns an id for this ending of a trigger job, and the number of its other endings among `stored`.
    ///
    /// When a job of its downstream pipeline is retried, a trigger job starts again under the same id. So each of its ends
    /// counts as an attempt, under an id that has the job's own in its upper bits and a hash of the end in the lower.
    pub(super) fn end_among(&self, stored: &BTreeSet<u64>) -> (u64, u32) {
        let first = 1 << 63 | self.id << 16;
        let id = first | Digest::of_value(&(&self.status, self.finished_at)).short() & 0xffff;
        (id, stored.range(first..=first | 0xffff).filter(|&&other| other != id).count() as u32)
    }

    /// Returns the job's facts. They have a conclusion once the job is over.
    pub(super) fn facts(self, pipeline: &Pipeline) -> Facts {
        let conclusion = match (self.status.as_str(), self.failure_reason.as_deref().unwrap_or_default()) {
            ("failed", reason) if reason.contains("timeout") => Some(Conclusion::TimedOut),
            (status, _) => status.parse().ok().filter(|conclusion: &Conclusion| conclusion.is_final()),
        };
        let has_failed = conclusion.is_some_and(Conclusion::is_red);
        let downstream = self.downstream_pipeline.filter(|_| has_failed).and_then(Downstream::message);
        let message = downstream.or_else(|| failure_reason::message_beside_log(self.failure_reason.as_deref()?));
        let labels = [("stage", self.stage), (failure_reason::LABEL, self.failure_reason)];
        let runner = self.runner.and_then(|runner| runner.description);
        let (title, parents) = self.commit.map(|commit| (commit.title, commit.parent_ids)).unwrap_or_default();

        let mut facts = pipeline.facts();
        if let Some([_target, head]) = parents.as_deref().filter(|_| pipeline.tests_merged_result()) {
            facts.merge_sha = facts.sha.replace(head.clone());
        }
        facts.provider_job_id = Some(self.id.to_string());
        facts.name = Some(self.name);
        facts.title = title;
        facts.actor = self.user.and_then(|user| user.username);
        facts.runner_names = self.tag_list.into_iter().flatten().chain(runner).collect();
        facts.url = self.web_url.filter(|url| is_web_link(url));
        facts.conclusion = conclusion;
        facts.is_tolerated = has_failed && self.allow_failure == Some(true);
        facts.created = self.started_at.or(self.created_at);
        facts.duration = self.duration.map(|seconds| seconds as u32);
        facts.labels = labels.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect();
        if let Some(message) = message {
            facts.annotations.push(Annotation::new(Level::Error, message, None, None));
        }
        facts
    }
}

impl Downstream {
    /// Says why its trigger job failed. None if the pipeline has since been retried with success.
    fn message(self) -> Option<String> {
        let status = self.status.filter(|status| status != "success")?;
        let link = self.web_url.map(|url| format!(": {url}")).unwrap_or_default();
        Some(format!("{}{} has the status {status}{link}", messages::DOWNSTREAM, self.id))
    }
}

impl MergeRequest {
    /// Sets a job's branch and base. A fork's branch is `AUTHOR:BRANCH`, so that it is not taken for the project's own.
    pub(super) fn apply_to(&self, facts: &mut Facts) {
        let author = self.author.as_ref().and_then(|author| author.username.as_deref()).unwrap_or("unknown");
        let is_of_fork = self.source_project_id != self.target_project_id;
        let name = |branch: &String| if is_of_fork { format!("{author}:{branch}") } else { branch.clone() };
        facts.branch = self.source_branch.as_ref().map(name);
        facts.base = Some(self.target_branch.clone());
    }
}
