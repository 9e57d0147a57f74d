//! Looks up jobs, logs and runs by their ids.

use std::ops::RangeInclusive;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use whyred_model::{Blame, ChangeKind, Job, JobSummary, NumberedLine, RunId};
use whyred_store::{JobNo, LogReader, Order, Snapshot, StoreError, has_steps_to_time, timed_steps, with_history};

use crate::Service;
use crate::error::{Result, ServiceError};
use crate::ids::{find_job, find_run, jobs_of_run};

const MAX_PAGE_LINES: u64 = 100_000;

/// The lines of a log that a request asks for.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct LogRange {
    /// The first line, counting from 1.
    #[param(minimum = 1)]
    pub from: Option<u64>,
    /// The last line.
    #[param(minimum = 1)]
    pub to: Option<u64>,
    /// The number of lines to give from the end of the log, in place of `from` and `to`.
    #[param(minimum = 1)]
    pub tail: Option<u64>,
    /// Reply with the bytes that the CI system wrote, instead of JSON.
    pub raw: bool,
}

/// One page of a job's log.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct LogPage {
    /// The number of lines in the whole log.
    pub total: u64,
    /// The `from` of the next page, if the range has more than 100,000 lines.
    pub next: Option<u64>,
    pub lines: Vec<NumberedLine>,
}

/// A job with all that is known about it.
#[derive(Debug, Serialize, ToSchema)]
pub struct JobDetail {
    #[serde(flatten)]
    pub job: Job,
    /// Whose fault the job's failure is. Null if it has none of its own.
    pub blame: Option<Blame>,
    /// What the job ran with, as far as its log shows.
    pub versions: Vec<JobVersion>,
}

/// The version of one thing that a job ran with.
#[derive(Debug, Serialize, ToSchema)]
pub struct JobVersion {
    pub kind: ChangeKind,
    /// Where the name comes from, such as `pypi` or `deb`.
    pub source: String,
    pub name: String,
    pub version: String,
}

/// One attempt of a workflow run, with its jobs.
#[derive(Debug, Serialize, ToSchema)]
pub struct Run {
    run_id: RunId,
    repo: Option<String>,
    workflow: Option<String>,
    run: Option<String>,
    attempt: Option<u32>,
    title: Option<String>,
    /// The number of jobs with each conclusion.
    conclusions: IndexMap<String, u64>,
    /// The run's jobs, oldest first.
    jobs: Vec<JobSummary>,
}

impl LogRange {
    /// Returns the numbers of the lines that are asked for, in a log with `total` lines.
    pub(crate) fn lines_of(self, total: u64) -> Result<RangeInclusive<u64>> {
        let wanted = self.from.unwrap_or(1)..=self.to.unwrap_or(u64::MAX);
        if *wanted.start() == 0 || wanted.is_empty() {
            return Err(ServiceError::Invalid("lines count from 1, and `from` cannot be after `to`".to_owned()));
        }
        if self.tail == Some(0) || (self.tail.is_some() && self.from.or(self.to).is_some()) {
            return Err(ServiceError::Invalid("`tail` is at least 1, and does not go with `from` or `to`".to_owned()));
        }
        Ok(self.tail.map_or(wanted, |lines| total.saturating_sub(lines) + 1..=total))
    }
}

impl Service {
    /// Returns a job with its diagnosis, its versions and the times of its steps, by whyred's id or the provider's.
    pub fn job(&self, id: &str) -> Result<JobDetail> {
        let snapshot = self.diagnosed_snapshot()?;
        let no = find_job(&snapshot, id)?;
        let mut job = Job::clone(&*snapshot.job(no)?);
        if has_steps_to_time(&job) {
            match LogReader::open(&snapshot, no).and_then(|log| timed_steps(&job, &log)) {
                // All else about a job is known even if its log is damaged.
                Err(StoreError::Damaged(_)) => {}
                steps => job.steps = steps?,
            }
        }
        // How a log is stored is no part of the API.
        if let Some(log) = &mut job.log {
            log.chunks.clear();
            log.error_details.clear();
            log.first_errors.clear();
        }
        let blame = with_history(&snapshot, |history| history.attribute(&job))?.map(|attribution| attribution.blame);
        Ok(JobDetail { job, blame, versions: versions_of(&snapshot, no)? })
    }

    /// Returns the requested lines of a job's log, at most 100,000 at a time.
    pub fn log_page(&self, id: &str, range: LogRange) -> Result<LogPage> {
        let (log, wanted) = self.open_log(id, range)?;
        let last = (*wanted.end()).min(wanted.start().saturating_add(MAX_PAGE_LINES - 1));
        let next = (last < log.line_count().min(*wanted.end())).then(|| last + 1);
        Ok(LogPage { total: log.line_count(), next, lines: log.lines(*wanted.start()..=last)? })
    }

    /// Returns the bytes that the CI system wrote, a few megabytes at a time.
    pub fn raw_log(
        &self,
        id: &str,
        range: LogRange,
    ) -> Result<impl Iterator<Item = whyred_store::Result<Vec<u8>>> + Send + use<>> {
        let (log, wanted) = self.open_log(id, range)?;
        Ok(log.into_raw(wanted))
    }

    /// Returns a run with its jobs, by its id or number.
    pub fn run(&self, id: &str) -> Result<Run> {
        let snapshot = self.snapshot()?;
        let run_id = find_run(&snapshot, id)?;
        let members = jobs_of_run(&snapshot, run_id)?;
        snapshot.preload(&members)?;
        let rows = snapshot.rows(&members)?.sorted(Order::OldestFirst);
        let jobs = rows.iter().map(|row| Ok(snapshot.job(row.no)?.summary.clone())).collect::<Result<Vec<_>>>()?;
        let mut conclusions = IndexMap::new();
        for job in &jobs {
            *conclusions.entry(job.conclusion.to_string()).or_default() += 1;
        }
        let first = |field: fn(&JobSummary) -> &Option<String>| jobs.iter().find_map(|job| field(job).clone());
        Ok(Run {
            run_id,
            repo: first(|job| &job.repo),
            workflow: first(|job| &job.workflow),
            run: first(|job| &job.run),
            attempt: jobs.iter().find_map(|job| job.attempt),
            title: first(|job| &job.title),
            conclusions,
            jobs,
        })
    }

    fn open_log(&self, id: &str, range: LogRange) -> Result<(LogReader, RangeInclusive<u64>)> {
        // A range that is not valid is refused before any job is looked up.
        range.lines_of(0)?;
        let snapshot = self.snapshot()?;
        let log = LogReader::open(&snapshot, find_job(&snapshot, id)?)?;
        if log.line_count() == 0 {
            return Err(ServiceError::NotFound(format!("job {id} has no log: only facts about it were ingested")));
        }
        let wanted = range.lines_of(log.line_count())?;
        Ok((log, wanted))
    }
}

/// Returns the versions that a job ran with, sorted by kind, source and name.
pub fn versions_of(snapshot: &Snapshot<'_>, job: JobNo) -> Result<Vec<JobVersion>> {
    let mut versions = Vec::new();
    for list in snapshot.versions(&[job].into())?.into_iter().flat_map(|(_, versions)| versions.0) {
        versions.extend(list.kept().map(|entry| JobVersion {
            kind: list.kind,
            source: list.source.clone(),
            name: entry.name.clone(),
            version: entry.version.clone(),
        }));
    }
    versions.sort_by_key(|version| version.kind);
    Ok(versions)
}
