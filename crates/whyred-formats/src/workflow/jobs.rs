//! Lists every job that a workflow can start, under the name that it would get.

use indexmap::IndexMap;
use whyred_model::Matrix;

use super::expression::Context;
use super::matrix::{self, Combination};
use super::value::{Value, WILDCARD};

const MAX_CALL_DEPTH: usize = 10;
const MAX_JOBS: usize = 50_000;
/// A longer value is a script or the like, which nobody would group by.
const MAX_VALUE_BYTES: usize = 200;

/// `PossibleJob` describes a job that a workflow can start. Its names have a [`WILDCARD`] for each part that depends on
/// run time.
#[derive(Clone, Default)]
pub(super) struct PossibleJob {
    pub(super) name: String,
    /// The name as GitHub shows it, with long parts truncated.
    pub(super) truncated_name: String,
    pub(super) values: Vec<String>,
    pub(super) axes: IndexMap<String, String>,
    /// True if some of the job's matrix values are known only at run time.
    pub(super) lacks_values: bool,
    /// True if the job's `continue-on-error` is known to be true.
    pub(super) may_fail: bool,
}

/// `JobLister` collects the possible jobs of one workflow, following its calls of reusable workflows.
pub(super) struct JobLister<'a> {
    /// Returns the parsed workflow at a path, if it is available.
    pub(super) open: &'a mut dyn FnMut(&str) -> Option<Value>,
    pub(super) jobs: Vec<PossibleJob>,
}

impl JobLister<'_> {
    /// Adds the jobs of the workflow at `path` to `self.jobs`. Returns false if there are too many to list them all.
    pub(super) fn list(&mut self, path: &str, workflow: &Value) -> bool {
        if *workflow.get("jobs") == Value::Null {
            self.list_gitlab(workflow);
        }
        self.list_github(&[], path, workflow, &Value::unknown());
        self.jobs.len() < MAX_JOBS
    }

    fn list_gitlab(&mut self, pipeline: &Value) {
        for (name, job) in pipeline.entries() {
            let entries = job.get("parallel").get("matrix").items();
            for combination in entries.iter().filter_map(|entry| matrix::product(entry.entries())).flatten() {
                let shown = combination.shown.values().filter(|value| **value != Value::Null);
                let name = format!("{name}: [{}]", shown.map(Value::to_string).collect::<Vec<_>>().join(", "));
                if self.jobs.len() < MAX_JOBS {
                    self.jobs.push(PossibleJob::new(&name, Some(&combination)));
                }
            }
        }
    }

    /// Adds the jobs of a GitHub workflow. `callers` are the jobs through which it is called, outermost first.
    fn list_github(&mut self, callers: &[&PossibleJob], path: &str, workflow: &Value, inputs: &Value) {
        for (id, job) in workflow.get("jobs").entries() {
            let uses = job.get("uses").to_string();
            let is_call = !uses.is_empty();
            let called_path = called_path_from(path, &uses);
            let called = if is_call && callers.len() < MAX_CALL_DEPTH { (self.open)(&called_path) } else { None };
            for combination in combinations_of(job, inputs) {
                let matrix = match &combination {
                    Some(known) => Value::Map(known.shown.clone().into_iter().chain(known.extras.clone()).collect()),
                    None => Value::unknown(),
                };
                let context = Context { matrix: &matrix, inputs };
                for name in names(id, job.get("name"), context, combination.as_ref()) {
                    if self.jobs.len() >= MAX_JOBS {
                        return;
                    }
                    let may_fail = context.resolve(job.get("continue-on-error")) == Value::Bool(true);
                    let own = PossibleJob { may_fail, ..PossibleJob::new(&name, combination.as_ref()) };
                    let chain = [callers, &[&own]].concat();
                    if !is_call {
                        self.jobs.push(PossibleJob::joined(&chain));
                        continue;
                    }
                    let jobs_before = self.jobs.len();
                    if let Some(called) = &called {
                        let called_inputs = inputs_of(called, context.resolve(job.get("with")));
                        self.list_github(&chain, &called_path, called, &called_inputs);
                    }
                    if self.jobs.len() == jobs_before {
                        self.add_unknown_callee(&chain);
                    }
                }
            }
        }
    }

    /// Adds a job with a wildcard name, which stands for all jobs of a called workflow that is not available.
    fn add_unknown_callee(&mut self, callers: &[&PossibleJob]) {
        let callee = PossibleJob::new(&WILDCARD.to_string(), None);
        self.jobs.push(PossibleJob::joined(&[callers, &[&callee]].concat()));
    }
}

impl PossibleJob {
    fn new(name: &str, combination: Option<&Combination>) -> Self {
        let mut job = Self {
            name: name.to_owned(),
            truncated_name: Matrix::truncate_part(name),
            lacks_values: true,
            ..Self::default()
        };
        let Some(Combination { shown, extras }) = combination.filter(|known| known.shown.values().all(Value::is_known))
        else {
            return job;
        };
        let leaves = |(axis, value): (&String, &Value)| value.leaves(axis);
        let is_usable =
            |(_, value): &(String, String)| value.len() <= MAX_VALUE_BYTES && !value.contains(char::is_control);
        job.values = shown.iter().flat_map(leaves).map(|(_, value)| value.trim().to_owned()).collect();
        job.axes = shown.iter().chain(extras).flat_map(leaves).filter(is_usable).collect();
        for value in job.axes.values_mut() {
            *value = value.trim().to_owned();
        }
        Self { lacks_values: false, ..job }
    }

    /// Combines a chain of callers and their callee into one job, named `caller / callee`. Conflicting axes are
    /// dropped.
    fn joined(parts: &[&Self]) -> Self {
        let join = |name: fn(&Self) -> &str| parts.iter().map(|part| name(part)).collect::<Vec<_>>().join(" / ");
        let axes = || parts.iter().flat_map(|part| &part.axes);
        let is_undisputed =
            |(axis, value): &(&String, &String)| axes().all(|other| other.0 != *axis || other.1 == *value);
        Self {
            name: collapse_whitespace(&join(|part| &part.name)),
            truncated_name: collapse_whitespace(&join(|part| &part.truncated_name)),
            values: parts.iter().flat_map(|part| part.values.clone()).collect(),
            axes: axes().filter(is_undisputed).map(|(axis, value)| (axis.clone(), value.clone())).collect(),
            lacks_values: parts.iter().any(|part| part.lacks_values),
            may_fail: parts.last().is_some_and(|part| part.may_fail),
        }
    }
}

/// Collapses each run of white space to one space, since pages and logs do not preserve the white space in a name.
pub(super) fn collapse_whitespace(name: &str) -> String {
    name.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Returns the combinations of a job's matrix. A matrix that cannot be expanded gives a single `None`.
fn combinations_of(job: &Value, inputs: &Value) -> Vec<Option<Combination>> {
    let strategy = job.get("strategy");
    let is_expression = matches!(strategy, Value::Text(_));
    if is_expression {
        return vec![None];
    }
    let declared = strategy.get("matrix");
    if *declared == Value::Null {
        return vec![Some(Combination::default())];
    }
    let resolved = Context { matrix: &Value::Null, inputs }.resolve(declared);
    match matrix::expand(&resolved) {
        Some(combinations) => combinations.into_iter().map(Some).collect(),
        None => vec![None],
    }
}

/// Returns the names that GitHub may give the job with the key `id` and the `name:` in `template`.
fn names(id: &str, template: &Value, context: Context<'_>, combination: Option<&Combination>) -> Vec<String> {
    let leaves =
        |known: &Combination| Value::Map(known.shown.clone()).leaves("").into_iter().map(|(_, value)| value).collect();
    let segments: Vec<String> = combination.map_or_else(|| vec![WILDCARD.to_string()], leaves);
    let suffixed =
        |base: &str| if segments.is_empty() { base.to_owned() } else { format!("{base} ({})", segments.join(", ")) };
    let source = template.to_string();
    let name = context.resolve(template).to_string();
    if name.trim().is_empty() {
        vec![suffixed(id)]
    } else if !source.contains("${{") {
        vec![suffixed(&name)]
    } else if ["matrix.", "matrix[", "matrix)"].iter().any(|use_of| source.contains(use_of)) || segments.is_empty() {
        vec![name]
    } else {
        // GitHub does not document whether such a name gets the values.
        vec![suffixed(&name), name]
    }
}

/// Resolves `uses` from the workflow at `path`. The path of a remote workflow has the form `owner/repo/path@ref`.
fn called_path_from(path: &str, uses: &str) -> String {
    let Some(local) = uses.strip_prefix("./") else { return uses.to_owned() };
    let extension = path.rfind(".yml@").or(path.rfind(".yaml@"));
    let version_start = extension.and_then(|start| Some(start + path[start..].find('@')?));
    let (file_path, version) = path.split_at(version_start.unwrap_or(path.len()));
    let folder = &file_path[..file_path.rfind('/').map_or(0, |slash| slash + 1)];
    format!("{folder}{}{version}", local.rsplit('/').next().unwrap_or_default())
}

/// Builds the `inputs` context of a called workflow. Each input is the given value, its default, or its type's zero
/// value.
fn inputs_of(workflow: &Value, given: Value) -> Value {
    let input = |(name, declared): (&String, &Value)| {
        let blank = match declared.get("type").to_string().as_str() {
            "boolean" => Value::Bool(false),
            "number" => Value::Number(0.0),
            _ => Value::Text(String::new()),
        };
        let default = Context { matrix: &Value::Null, inputs: &Value::unknown() }.resolve(declared.get("default"));
        let value = [given.get(name).clone(), default].into_iter().find(|value| *value != Value::Null);
        (name.clone(), value.unwrap_or(blank))
    };
    Value::Map(workflow.get("on").get("workflow_call").get("inputs").entries().map(input).collect())
}
