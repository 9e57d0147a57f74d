//! The addresses of pages.

use whyred_model::{JobId, JobSummary, RunId, Signature, Source};
use whyred_store::Hit;

/// As a parameter, it stands for the jobs that lack the field.
pub(crate) const NONE: &str = "(none)";

/// Empty values are left out.
pub(crate) fn with(path: &str, parameters: &[(&str, &str)]) -> String {
    let given: Vec<_> = parameters.iter().filter(|(_, value)| !value.is_empty()).collect();
    match serde_urlencoded::to_string(given).unwrap_or_default() {
        query if query.is_empty() => path.to_owned(),
        query => format!("{path}?{query}"),
    }
}

pub(crate) fn search(query: &str) -> String {
    with("/", &[("q", query)])
}

pub(crate) fn run(id: RunId) -> String {
    format!("/runs/{id}")
}

pub(crate) fn job(id: JobId) -> String {
    format!("/jobs/{id}")
}

/// `find` is what to highlight in the log.
pub(crate) fn line(id: JobId, line: u64, find: &str) -> String {
    with(&job(id), &[("lines", &line.to_string()), ("find", find)])
}

/// The job's log at its first match.
pub(crate) fn hit(hit: &Hit, find: &str) -> String {
    let first = hit.matches.iter().find(|found| found.source == Source::Log);
    first.map_or_else(|| job(hit.summary.id), |found| line(hit.summary.id, found.line, find))
}

pub(crate) fn failure(signature: Signature) -> String {
    format!("/failures/{signature}")
}

/// Of the job's workflow on its branch.
pub(crate) fn history(job: &JobSummary) -> String {
    let fields = [("repo", &job.repo), ("workflow", &job.workflow), ("branch", &job.branch)];
    with("/history", &fields.map(|(name, value)| (name, value.as_deref().unwrap_or(NONE))))
}

pub(crate) fn saved(name: &str) -> String {
    with("/saved/edit", &[("name", name)])
}
