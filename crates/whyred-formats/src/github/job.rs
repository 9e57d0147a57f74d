//! Parses a job of a workflow run.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use serde::Deserialize;
use whyred_model::{Conclusion, Digest, Facts, Record, is_web_link};

use super::run::COMPLETED;

/// `Job` holds a job as GitHub's API and webhooks describe it.
#[derive(Clone, Debug, Deserialize)]
pub struct Job {
    pub id: u64,
    pub check_run_url: Option<String>,
    run_id: u64,
    run_attempt: Option<u32>,
    run_url: Option<String>,
    html_url: Option<String>,
    name: String,
    workflow_name: Option<String>,
    head_branch: Option<String>,
    head_sha: Option<String>,
    status: Option<String>,
    conclusion: Option<String>,
    started_at: Option<Timestamp>,
    completed_at: Option<Timestamp>,
    labels: Option<Vec<String>>,
    runner_name: Option<String>,
    steps: Option<Vec<Step>>,
}

/// `Step` holds a step as GitHub lists it in a job.
#[derive(Clone, Debug, Deserialize)]
struct Step {
    name: String,
    conclusion: Option<String>,
    started_at: Option<Timestamp>,
    completed_at: Option<Timestamp>,
}

impl Step {
    fn converted(&self) -> whyred_model::Step {
        let mut step =
            whyred_model::Step::new(&self.name, self.conclusion.as_deref().map_or(Conclusion::Unknown, conclusion));
        // GitHub gives a skipped step times too, which would pull every average towards zero.
        if let Some(start) = self.started_at.filter(|_| step.conclusion != Conclusion::Skipped) {
            step.set_times(start, self.completed_at);
        }
        step
    }
}

impl Job {
    /// Removes duplicate jobs, and pairs each remaining job with true if it is a copy.
    ///
    /// When only some jobs of a run are run again, GitHub lists the others under the new attempt too, with new ids.
    pub fn find_copies(mut jobs: Vec<Self>) -> Vec<(Self, bool)> {
        jobs.sort_by_key(|job| (job.run_attempt, !job.is_over()));
        let mut seen_ids = HashSet::new();
        let mut first_attempts = HashMap::new();
        let mut distinct = Vec::new();
        for job in jobs {
            if !seen_ids.insert(job.id) {
                continue;
            }
            let is_copy = match job.execution() {
                Some(execution) => *first_attempts.entry(execution).or_insert(job.run_attempt) != job.run_attempt,
                None => false,
            };
            distinct.push((job, is_copy));
        }
        distinct
    }

    /// Returns true if the job has ended.
    pub fn is_over(&self) -> bool {
        self.status.as_deref() == Some(COMPLETED) || self.conclusion.is_some()
    }

    /// Converts the job to a record that has only API facts.
    pub fn record(&self) -> Record {
        let elapsed = self.completed_at.zip(self.started_at).map(|(end, start)| end.duration_since(start).as_secs());
        let runner_names = self.labels.iter().flatten().chain(&self.runner_name).filter(|name| !name.is_empty());
        let unconcluded = if self.is_over() { Conclusion::Unknown } else { Conclusion::Running };
        // The steps of an unfinished job change with every webhook delivery, so they are left out.
        let steps =
            if self.is_over() { self.steps.iter().flatten().map(Step::converted).collect() } else { Vec::new() };
        let api = Facts {
            provider_job_id: Some(self.id.to_string()),
            provider_run_id: Some(self.run_id.to_string()),
            repo: self.repo().map(str::to_owned),
            workflow: self.workflow_name.clone(),
            attempt: self.run_attempt,
            name: Some(self.name.clone()),
            branch: self.head_branch.clone(),
            sha: self.head_sha.clone(),
            runner_names: runner_names.cloned().collect(),
            url: self.html_url.clone().filter(|url| is_web_link(url)),
            conclusion: Some(self.conclusion.as_deref().map_or(unconcluded, conclusion)),
            created: self.started_at,
            duration: elapsed.and_then(|seconds| seconds.try_into().ok()),
            steps,
            ..Facts::default()
        };
        Record { api, execution: self.execution(), ..Record::default() }
    }

    fn repo(&self) -> Option<&str> {
        Some(self.run_url.as_deref()?.split_once("/repos/")?.1.rsplit_once("/actions/runs/")?.0)
    }

    /// Hashes what a job shares with its copies in later attempts. Returns `None` for a job that has not ended.
    fn execution(&self) -> Option<Digest> {
        Some(Digest::of_value(&("execution", self.run_id, &self.name, self.started_at?, self.completed_at?)))
    }
}

fn conclusion(name: &str) -> Conclusion {
    match name {
        "neutral" => Conclusion::Success,
        "startup_failure" => Conclusion::Failure,
        "action_required" | "stale" => Conclusion::Skipped,
        _ => name.parse().unwrap_or_default(),
    }
}
