//! Builds the relative URLs of the web pages.

use whyred_model::{JobId, JobSummary, RunId, Signature, Source};
use whyred_query::{Expr, Field, Filter};
use whyred_store::Hit;

/// The parameter value that stands for the jobs that lack a field.
pub const NONE: &str = "(none)";

/// Adds a query string to a path. Parameters with empty values are left out.
pub fn with_query(path: &str, parameters: &[(&str, &str)]) -> String {
    let given: Vec<_> = parameters.iter().filter(|(_, value)| !value.is_empty()).collect();
    match serde_urlencoded::to_string(given).unwrap_or_default() {
        query if query.is_empty() => path.to_owned(),
        query => format!("{path}?{query}"),
    }
}

pub fn search(query: &str) -> String {
    with_query("/", &[("q", query)])
}

pub fn run(id: RunId) -> String {
    format!("/runs/{id}")
}

pub fn job(id: JobId) -> String {
    format!("/jobs/{id}")
}

/// Links to one line of a job's log. `find` is the text to highlight.
pub fn line(id: JobId, line: u64, find: &str) -> String {
    with_query(&job(id), &[("lines", &line.to_string()), ("find", find)])
}

/// Links to a hit's first matching log line, or to its job if no log line matched.
pub fn hit(hit: &Hit, find: &str) -> String {
    let first = hit.matches.iter().find(|found| found.source == Source::Log);
    first.map_or_else(|| job(hit.summary.id), |found| line(hit.summary.id, found.line, find))
}

pub fn failure(signature: Signature) -> String {
    format!("/failures/{signature}")
}

/// Links to the page of a test, for all jobs of the same repository.
pub fn test_of_job(name: &str, job: &JobSummary) -> String {
    test(name, &Expr::and(in_repo(job.repo.as_deref())).to_string())
}

/// Returns the filter for the jobs of this repository in any letter case, or for those that name none.
pub fn in_repo(repo: Option<&str>) -> Option<Expr> {
    let filter = Expr::Filter(Filter::equal_to(&Field::Repo, repo.unwrap_or("*"))?);
    Some(if repo.is_some() { filter } else { Expr::Not(Box::new(filter)) })
}

/// Links to the page of a test, for the jobs that match a query.
pub fn test(name: &str, query: &str) -> String {
    with_query("/tests/history", &[("name", name), ("q", query)])
}

/// Links to a test in a job's log. Without a line, the log is searched for the test's own name, which every runner
/// prints with or without the file and the class before it.
pub fn test_in_log(id: JobId, name: &str, failed_at: Option<u64>) -> String {
    let end_of_path = name.find(['[', '(']).unwrap_or(name.len());
    let own_name = name[..end_of_path].rsplit([':', '.', '/', '>']).map(str::trim).find(|part| !part.is_empty());
    match failed_at {
        Some(number) => line(id, number, ""),
        None => with_query(&job(id), &[("find", own_name.unwrap_or_default())]),
    }
}

/// Links to the history of the job's workflow on the job's branch.
pub fn history(job: &JobSummary) -> String {
    let fields = [("repo", &job.repo), ("workflow", &job.workflow), ("branch", &job.branch)];
    with_query("/history", &fields.map(|(name, value)| (name, value.as_deref().unwrap_or(NONE))))
}

/// Links to the form that edits a saved query.
pub fn saved(name: &str) -> String {
    with_query("/saved/edit", &[("name", name)])
}

/// Links to a job's comparison with another, or else with its last pass.
pub fn diff(id: JobId, against: Option<JobId>) -> String {
    with_query(&format!("{}/diff", job(id)), &[("against", &against.map(|id| id.to_string()).unwrap_or_default())])
}
