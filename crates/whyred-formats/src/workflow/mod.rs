//! Uses workflow files to name a job's matrix axes and to tell whether the job may fail.
//!
//! All jobs that the files can start are listed, and a job is looked up among them by its name.

mod expression;
mod jobs;
mod matrix;
#[cfg(test)]
mod tests;
mod value;

use std::collections::HashMap;

use whyred_model::{Conclusion, Matrix, Record};

use self::jobs::{JobLister, PossibleJob, collapse_whitespace};
use self::value::{Value, WILDCARD};

/// `Workflows` holds the jobs that a set of GitHub workflows and GitLab pipelines can start.
#[derive(Default)]
pub struct Workflows {
    workflows: Vec<Workflow>,
    /// The path of each file that could not be used, with the reason.
    pub problems: Vec<(String, String)>,
}

/// `Workflow` holds the jobs that one workflow file can start.
struct Workflow {
    file: String,
    name: String,
    /// True if a run can appear under another name than `name`, because the file has a `run-name` or no name.
    runs_have_other_names: bool,
    jobs: Vec<PossibleJob>,
}

impl Workflows {
    /// Loads the GitHub workflows or GitLab pipelines at `paths`.
    ///
    /// `read` returns the text at a path, and is also asked for the workflows that these call. `max_aliases` limits the
    /// YAML aliases in each file.
    pub fn load<'a>(
        paths: impl IntoIterator<Item = &'a str>,
        max_aliases: usize,
        mut read: impl FnMut(&str) -> Option<String>,
    ) -> Self {
        let mut workflows = Vec::new();
        let mut problems = Vec::new();
        let mut parsed: HashMap<String, Option<Value>> = HashMap::new();
        let mut open = |path: &str| {
            let parse = || match Value::from_yaml(&read(path)?, max_aliases) {
                Ok(workflow) => Some(workflow),
                Err(why) => {
                    problems.push((path.to_owned(), why));
                    None
                }
            };
            parsed.entry(path.to_owned()).or_insert_with(parse).clone()
        };
        for path in paths {
            let Some(workflow) = open(path).filter(|workflow| !is_only_called(workflow)) else { continue };
            let mut lister = JobLister { open: &mut open, jobs: Vec::new() };
            // An incomplete list is dropped, since it could make an ambiguous name seem to fit only one job.
            let jobs = if lister.list(path, &workflow) { lister.jobs } else { Vec::new() };
            let file = path.rsplit('/').next().unwrap_or_default().to_owned();
            let runs_have_other_names =
                *workflow.get("run-name") != Value::Null || *workflow.get("name") == Value::Null;
            workflows.push(Workflow { file, runs_have_other_names, name: workflow.get("name").to_string(), jobs });
        }
        Self { workflows, problems }
    }

    /// Sets the record's matrix axes and `continue-on-error`, as far as all jobs that could have its name agree on
    /// them.
    pub fn apply_to(&self, record: &mut Record) {
        let Some(name) = record.best(|facts| &facts.name).map(|name| collapse_whitespace(name)) else { return };
        let jobs = || self.candidate_workflows(record).into_iter().flat_map(|workflow| &workflow.jobs);
        if name.contains("${{") {
            return;
        }
        // A name that is only wildcards fits anything, and so proves nothing.
        let has_text = |job: &&PossibleJob| !job.name.trim_matches([WILDCARD, ' ']).is_empty();
        let fits =
            |job: &&PossibleJob| job.name == name || job.truncated_name == name || matches_wildcards(&job.name, &name);
        let fitting: Vec<&PossibleJob> = jobs().filter(has_text).filter(fits).collect();
        let Some(first) = fitting.first() else { return };
        let has_passed = record.best(|facts| &facts.conclusion) == Some(&Conclusion::Success);
        record.api.is_tolerated |= !has_passed && fitting.iter().all(|job| job.may_fail);
        let mut matrix = Matrix::from_name(&name);
        matrix.axes = first.axes.clone();

        matrix.axes.retain(|axis, value| fitting.iter().all(|job| job.axes.get(axis) == Some(value)));
        if fitting.iter().all(|job| !job.lacks_values && job.values == first.values) {
            matrix.values = first.values.clone();
        }
        if !matrix.axes.is_empty() {
            record.api.matrix = Some(matrix);
        }
    }

    /// Returns the workflows that the record's job can belong to.
    fn candidate_workflows(&self, record: &Record) -> Vec<&Workflow> {
        let all = self.workflows.iter();
        if let Some(file) = record.best(|facts| &facts.workflow_file) {
            return all.filter(|workflow| workflow.file == *file).collect();
        }
        let Some(name) = record.best(|facts| &facts.workflow) else { return all.collect() };
        let named: Vec<&Workflow> =
            all.clone().filter(|workflow| workflow.name == *name || workflow.file == *name).collect();
        if !named.is_empty() {
            return named;
        }
        // A user can call a workflow anything. Any other unknown name must be a run's own.
        if record.given.workflow.is_some() {
            return all.collect();
        }
        all.filter(|workflow| workflow.runs_have_other_names).collect()
    }
}

/// Returns true for a workflow whose only trigger is `workflow_call`. Its jobs run only under a caller's name.
fn is_only_called(workflow: &Value) -> bool {
    let on = workflow.get("on");
    let mut events = on.entries().map(|(event, _)| event.clone()).collect::<Vec<_>>();
    if events.is_empty() {
        events.extend(on.items().iter().map(Value::to_string));
    }
    events == ["workflow_call"]
}

/// Returns true if `name` matches `pattern`, in which each wildcard stands for any text. Returns false without a
/// wildcard.
fn matches_wildcards(pattern: &str, name: &str) -> bool {
    if !pattern.contains(WILDCARD) {
        return false;
    }
    let pieces: Vec<&str> = pattern.split(WILDCARD).collect();
    let [first, middle @ .., last] = &pieces[..] else { return false };
    let Some(mut rest) = name.strip_prefix(first).and_then(|rest| rest.strip_suffix(last)) else { return false };
    for piece in middle {
        let Some((_, after)) = rest.split_once(piece) else { return false };
        rest = after;
    }
    true
}
