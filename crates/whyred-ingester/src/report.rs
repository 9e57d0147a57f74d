//! Reports the outcome of an ingestion for each file.

use std::collections::HashMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use whyred_formats::{Format, Outcome, ParsedFile, Secrets};
use whyred_model::Record;
use whyred_store::{Change, Stored};

use crate::IngestOptions;

// The outcome of an ingestion. Doc comments on this type and the next two go into the OpenAPI document.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct IngestReport {
    /// Distinct jobs in the files. Each is one of added, merged and unchanged.
    pub jobs: u64,
    pub added: u64,
    pub merged: u64,
    pub unchanged: u64,
    /// The size of the logs that were read, unpacked.
    pub log_bytes: u64,
    pub files: Vec<FileReport>,
    /// Files in a folder or an archive that are no logs.
    pub skipped: Vec<FileProblem>,
    pub failed: Vec<FileProblem>,
    /// Workflow files that name no axes because they cannot be read.
    pub unused_workflows: Vec<FileProblem>,
    /// A file failed because its jobs are beyond the sender's repositories.
    #[serde(skip)]
    pub is_out_of_bounds: bool,
}

// A file that was read, with the jobs that it held.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct FileReport {
    pub name: String,
    /// `actions_log`, `run_archive`, `gh_log`, `gh_view`, `run_page`, `github_json`, `junit`, `trx`, `nunit`, `xunit`,
    /// `ctrf`, `tap`, `go_json` or `plain_log`.
    pub format: String,
    pub jobs: Vec<Stored>,
    pub warnings: Vec<String>,
}

// A file that was skipped or could not be read, with the reason.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct FileProblem {
    pub name: String,
    pub reason: String,
}

impl IngestReport {
    pub(crate) fn new(options: &IngestOptions) -> Self {
        let mut report = Self::default();
        report.list_unused_workflows(options);
        report
    }

    /// Lists the workflow files of `options` that cannot be read, unless they are listed already.
    pub(crate) fn list_unused_workflows(&mut self, options: &IngestOptions) {
        for (name, reason) in options.workflows.problems.iter().cloned() {
            if !self.unused_workflows.iter().any(|listed| listed.name == name) {
                self.unused_workflows.push(FileProblem { name, reason });
            }
        }
    }

    /// Iterates over the warnings of all files that were read, each after the name of its file.
    pub fn file_warnings(&self) -> impl Iterator<Item = String> {
        self.files.iter().flat_map(|file| file.warnings.iter().map(|warning| format!("{}: {warning}", file.name)))
    }

    /// Lists a file that was skipped or failed, and returns None. For a file that was read, it applies the options to
    /// the records, masks their secrets, and returns them with the file's report.
    pub(crate) fn receive(
        &mut self,
        name: &str,
        outcome: Outcome,
        options: &IngestOptions,
        secrets: &Secrets,
    ) -> Option<(FileReport, ParsedFile)> {
        let name = &*secrets.masked(name);
        let problem =
            |reason: String| FileProblem { name: name.to_owned(), reason: secrets.masked(&reason).into_owned() };
        match outcome {
            Outcome::Read(parsed) if let Some(why) = options.permission_error(&parsed) => {
                self.is_out_of_bounds = true;
                self.failed.push(problem(why.clone()));
                for (further_name, ..) in &parsed.further_files {
                    self.failed.push(FileProblem { name: secrets.masked(further_name).into(), ..problem(why.clone()) });
                }
            }
            Outcome::Skipped(reason) => self.skipped.push(problem(reason)),
            Outcome::Failed(reason) => self.failed.push(problem(reason)),
            Outcome::Read(ParsedFile { records, .. }) if options.facts.name.is_some() && records.len() > 1 => {
                self.failed.push(problem(format!(
                    "it holds {} jobs, which cannot all have the one job name that was given",
                    records.len()
                )))
            }
            Outcome::Read(mut parsed) => {
                Record::assign_listings(&mut parsed.records, &options.facts);
                let received = Timestamp::now();
                for record in &mut parsed.records {
                    options.workflows.apply_to(record);
                    secrets.mask_record(record);
                    record.is_confined = options.repos.is_limited();
                    record.received = received;
                    record.file = Some(name.to_owned()).filter(|name| !name.is_empty());
                    self.log_bytes += record.log.as_ref().map_or(0, |log| log.bytes);
                }
                for run in &mut parsed.runs {
                    secrets.mask_facts(run);
                }
                for (name, ..) in &mut parsed.further_files {
                    secrets.mask(name);
                }
                let format = parsed.format.name().to_owned();
                let warnings = std::mem::take(&mut parsed.warnings);
                return Some((FileReport { name: name.to_owned(), format, jobs: Vec::new(), warnings }, parsed));
            }
        }
        None
    }

    /// Lists a file that was read, and the files whose logs were joined to its own.
    pub(crate) fn add_file(&mut self, file: FileReport, further_files: Vec<(String, Format, Vec<String>)>) {
        let jobs = file.jobs.clone();
        let further = |(name, format, warnings): (String, Format, _)| FileReport {
            name,
            format: format.name().to_owned(),
            jobs: jobs.clone(),
            warnings,
        };
        self.files.push(file);
        self.files.extend(further_files.into_iter().map(further));
    }

    /// Adds the files of another report. Call [`Self::count_jobs`] afterwards to update the totals.
    pub fn append(&mut self, other: Self) {
        self.log_bytes += other.log_bytes;
        self.files.extend(other.files);
        self.skipped.extend(other.skipped);
        self.failed.extend(other.failed);
        if self.unused_workflows.is_empty() {
            self.unused_workflows = other.unused_workflows;
        }
    }

    /// Sets the totals from the files.
    pub fn count_jobs(&mut self) {
        let mut changes = HashMap::new();
        for stored in self.files.iter().flat_map(|file| &file.jobs) {
            let change: &mut Change = changes.entry(stored.id).or_insert(stored.change);
            *change = stored.change.max(*change);
        }
        let count = |wanted| changes.values().filter(|&&change| change == wanted).count() as u64;
        self.added = count(Change::Added);
        self.merged = count(Change::Merged);
        self.unchanged = count(Change::Unchanged);
        self.jobs = changes.len() as u64;
    }
}
