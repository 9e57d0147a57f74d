//! Reads API replies and webhook payloads that were saved as files.

use std::sync::LazyLock;

use regex::Regex;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use whyred_model::Record;
use whyred_model::messages::Meaning;

use super::annotation::Annotation;
use super::job::Job;
use super::run::Run;
use crate::error::ReadError;
use crate::format::Format;
use crate::sink::ParsedFile;

/// Pages of results and webhook payloads hold their jobs and runs under these keys.
const WRAPPER_KEYS: [&str; 4] = ["jobs", "workflow_runs", "workflow_job", "workflow_run"];

/// Matches the start of a JSON object, or of a list of objects, with a key that is peculiar to GitHub.
static REPLY_START: LazyLock<Regex> = LazyLock::new(|| {
    let keys = "workflow_runs|workflow_job|workflow_run|run_url|run_number|annotation_level|check_run|check_suite";
    Regex::new(&format!(r#"\A(\[\s*)*\{{\s*"(?s:.*)({keys})"\s*:"#)).expect("valid")
});
static EMPTY_LIST: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"\A(\[\s*\]|\{\s*"total_count":\s*0,\s*"(jobs|workflow_runs)":\s*\[\s*\]\s*\})\s*\z"#).expect("valid")
});
/// A list of annotations does not name its job, so the job's id is taken from the file's name.
static JOB_ID_IN_FILE_NAME: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)(?:^|[/\\]|(?:job|check|check.run)[-_]?)([0-9]{6,})(?:[-_]annotations)?\.json(?:\.gz|\.zst)?$")
        .expect("valid")
});

/// Returns true if a text that starts with `head` looks like JSON from GitHub.
pub(crate) fn is_reply(head: &str) -> bool {
    REPLY_START.is_match(head) || EMPTY_LIST.is_match(head)
}

/// `Objects` collects the jobs, runs and annotations that one file holds.
#[derive(Default)]
struct Objects {
    jobs: Vec<Job>,
    runs: Vec<Run>,
    annotations: Vec<Annotation>,
    warnings: Vec<String>,
}

/// Parses the JSON in the file `name`. Returns `None` if the text is a log or other JSON that only starts like a reply.
pub(crate) fn read(name: &str, text: &str) -> Result<Option<ParsedFile>, ReadError> {
    if EMPTY_LIST.is_match(text) {
        return Err(ReadError::NoLog("it is an empty list".to_owned()));
    }
    let mut objects = Objects::default();
    // `gh api --paginate` prints one page after another.
    for (index, value) in serde_json::Deserializer::from_str(text).into_iter().enumerate() {
        match value {
            Ok(value) => objects.add(value),
            Err(error) if index > 0 && !error.is_eof() => return Ok(None),
            Err(error) => return Err(ReadError::Unreadable(format!("this JSON is truncated or damaged: {error}"))),
        }
    }
    let Objects { jobs, runs, annotations, mut warnings } = objects;
    let mut records: Vec<Record> =
        Job::find_copies(jobs).iter().filter(|(_, is_copy)| !is_copy).map(|(job, _)| job.record()).collect();
    if !annotations.is_empty() {
        let annotations: Vec<whyred_model::Annotation> = annotations.into_iter().map(Into::into).collect();
        let provider_job_id = JOB_ID_IN_FILE_NAME.captures(name).map(|found| found[1].to_owned());
        if provider_job_id.is_none() {
            warnings.push(
                "annotations do not name their job; call the file JOB_ID.json, or give the repo, run and job"
                    .to_owned(),
            );
        }
        let mut record = Record::default();
        record.inferred.provider_job_id = provider_job_id;
        record.inferred.conclusion = Meaning::of_annotations(&annotations).map(Meaning::conclusion);
        record.api.annotations = annotations;
        records.push(record);
    }
    let not_started = runs.iter().filter(|run| run.has_failed_to_start());
    records.extend(not_started.map(|run| run.failure_record(run.facts(), false)));
    if records.is_empty() && runs.is_empty() {
        return match warnings.pop() {
            Some(why) => Err(ReadError::Unreadable(why)),
            None => Ok(None),
        };
    }
    let runs = runs.iter().map(Run::facts_with_outcome).collect();
    Ok(Some(ParsedFile { runs, warnings, ..ParsedFile::new(Format::GithubJson, records) }))
}

impl Objects {
    /// Adds `value` if it is a job, a run or an annotation, and otherwise looks for those inside it.
    fn add(&mut self, value: Value) {
        let has = |key: &str| value.get(key).is_some();
        if has("annotation_level") {
            let annotation = self.parse_or_warn(value);
            self.annotations.extend(annotation);
        } else if has("run_id") && has("run_url") {
            let job = self.parse_or_warn(value);
            self.jobs.extend(job);
        } else if has("run_number") && has("id") {
            let run = self.parse_or_warn(value);
            self.runs.extend(run);
        } else if let Value::Array(items) = value {
            for item in items {
                self.add(item);
            }
        } else if let Value::Object(fields) = value {
            self.add_wrapped(fields);
        }
    }

    /// Adds the objects in a page of results or a webhook payload.
    fn add_wrapped(&mut self, mut fields: Map<String, Value>) {
        let runs_before = self.runs.len();
        for key in WRAPPER_KEYS {
            if let Some(inner) = fields.remove(key) {
                self.add(inner);
            }
        }
        // A webhook's payload has the run's workflow beside the run.
        if let Some(name) = fields.get("workflow").and_then(|workflow| workflow["name"].as_str()) {
            for run in &mut self.runs[runs_before..] {
                run.workflow_name = Some(name.to_owned());
            }
        }
    }

    fn parse_or_warn<T: DeserializeOwned>(&mut self, value: Value) -> Option<T> {
        let id = value.get("id").map(Value::to_string).unwrap_or_default();
        match serde_json::from_value(value) {
            Ok(object) => Some(object),
            Err(error) => {
                self.warnings.push(format!("record {id} is not as GitHub writes it, and was left out: {error}"));
                None
            }
        }
    }
}
