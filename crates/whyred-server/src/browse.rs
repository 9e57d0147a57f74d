//! Looking things up: jobs, logs, runs, fields and the store's status.

use std::ops::RangeInclusive;

use indexmap::IndexMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use whyred_ingester::SourceStatus;
use whyred_model::{Job, JobSummary, NumberedLine, RunId};
use whyred_query::{Aggregate, Expr, Field, Filter, Query, Stages};
use whyred_store::{JobRow, LogReader, Usage};

use crate::error::{Result, ServiceError};
use crate::ids::{find_job, find_run};
use crate::{Service, saved};

const MAX_PAGE_LINES: u64 = 100_000;
const DEFAULT_VALUES: usize = 100;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
#[non_exhaustive]
pub struct LogRange {
    /// The first line, counting from 1.
    #[param(minimum = 1)]
    pub from: Option<u64>,
    /// The last line.
    #[param(minimum = 1)]
    pub to: Option<u64>,
    /// Reply with the bytes that the CI system wrote, instead of JSON.
    pub raw: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct LogPage {
    /// The lines of the whole log.
    pub total: u64,
    /// The `from` of the next page, if the range has more than 100,000 lines.
    pub next: Option<u64>,
    pub lines: Vec<NumberedLine>,
}

#[derive(Debug, Serialize, ToSchema)]
pub(crate) struct Run {
    run_id: RunId,
    repo: Option<String>,
    workflow: Option<String>,
    run: Option<String>,
    attempt: Option<u32>,
    title: Option<String>,
    /// Jobs by conclusion.
    conclusions: IndexMap<String, u64>,
    /// Oldest first.
    jobs: Vec<JobSummary>,
}

#[derive(Debug, Serialize, ToSchema)]
pub(crate) struct FieldList {
    pub(crate) fields: Vec<FieldEntry>,
}

#[derive(Debug, Serialize, ToSchema)]
pub(crate) struct FieldEntry {
    pub(crate) name: String,
    /// Its values can be listed and counted, which those of times and durations cannot.
    pub(crate) countable: bool,
}

#[derive(Debug, Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct ValuesRequest {
    /// Only count jobs that match this query.
    #[serde(alias = "query")]
    q: String,
    /// Only values that start like this, in any case.
    prefix: String,
    /// 100 unless given.
    limit: Option<usize>,
}

#[derive(Debug, Serialize, ToSchema)]
pub(crate) struct ValueList {
    /// The most common first.
    values: Vec<ValueCount>,
    /// Not all jobs were counted, as in a search that is `partial`.
    partial: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct ValueCount {
    pub value: String,
    pub count: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Status {
    pub version: String,
    pub jobs: u64,
    pub runs: u64,
    /// Jobs by conclusion.
    pub conclusions: IndexMap<String, u64>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub oldest: Option<Timestamp>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub newest: Option<Timestamp>,
    pub saved_queries: u64,
    /// New logs are refused for lack of room.
    #[serde(rename = "disk_full")]
    pub is_full: bool,
    pub sources: Vec<SourceStatus>,
    #[serde(flatten)]
    pub usage: Usage,
}

impl Service {
    pub(crate) fn job(&self, id: &str) -> Result<Job> {
        let snapshot = self.diagnosed_snapshot()?;
        let mut job = Job::clone(&*snapshot.job(find_job(&*snapshot, id)?)?);
        // How a log is stored is no part of the API.
        if let Some(log) = &mut job.log {
            log.chunks.clear();
            log.error_details.clear();
            log.first_errors.clear();
        }
        Ok(job)
    }

    pub fn log_page(&self, id: &str, range: LogRange) -> Result<LogPage> {
        let (log, wanted) = self.open_log(id, range)?;
        let last = (*wanted.end()).min(wanted.start().saturating_add(MAX_PAGE_LINES - 1));
        let next = (last < log.line_count().min(*wanted.end())).then(|| last + 1);
        Ok(LogPage { total: log.line_count(), next, lines: log.lines(*wanted.start()..=last)? })
    }

    /// The bytes that the CI system wrote, a few megabytes at a time.
    pub fn raw_log(
        &self,
        id: &str,
        range: LogRange,
    ) -> Result<impl Iterator<Item = whyred_store::Result<Vec<u8>>> + Send + use<>> {
        let (log, wanted) = self.open_log(id, range)?;
        Ok(log.into_raw(wanted))
    }

    pub(crate) fn run(&self, id: &str) -> Result<Run> {
        let snapshot = self.snapshot()?;
        let roster = snapshot.roster()?;
        let run_id = find_run(&*snapshot, id)?;
        let rows = roster.newest_first().rev().filter(|row| row.run_id == run_id);
        snapshot.preload(&rows.clone().map(|row| row.no).collect())?;
        let jobs = rows.map(|row| Ok(snapshot.job(row.no)?.summary.clone())).collect::<Result<Vec<_>>>()?;
        let mut conclusions = IndexMap::new();
        jobs.iter().for_each(|job| *conclusions.entry(job.conclusion.to_string()).or_default() += 1);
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

    pub(crate) fn fields(&self) -> Result<FieldList> {
        let names = self.snapshot()?.column_names()?;
        let keyed = names.iter().filter(|name| name.contains('.')).filter_map(|name| Field::from_name(name));
        let entry = |field: Field| FieldEntry { name: field.to_string(), countable: field.has_column() };
        Ok(FieldList { fields: Field::fixed().chain(keyed).map(entry).collect() })
    }

    pub(crate) fn field_values(&self, name: &str, request: &ValuesRequest) -> Result<ValueList> {
        let field = Field::from_name(name).filter(Field::has_column);
        let field = field.ok_or_else(|| {
            ServiceError::NotFound(format!("`{name}` is not a countable field; /api/v1/fields lists them"))
        })?;
        let filter = saved::expand(&self.parse(&request.q)?.query.filter, self)?;
        // Narrowed first, since only so many groups are kept.
        let narrowing = Filter::equal_to(&field, &format!("{}*", request.prefix)).map(Expr::Filter);
        let filter = Expr::and(narrowing.into_iter().chain([filter]));
        let mut query = Query { filter, stages: Stages::default() };
        query.stages.aggregate = Some(Aggregate::Count(vec![field]));
        query.stages.limit = Some(self.limits.max_groups);
        let found = whyred_store::search(&*self.snapshot_for(&query)?, &self.bare_search(&query))?;
        self.check_groups(&found)?;
        let prefix = whyred_model::fold(&request.prefix);
        let values = (found.groups.into_iter().flatten())
            .filter_map(|group| Some(ValueCount { value: group.key.into_values().next()??, count: group.count }))
            .filter(|entry| whyred_model::fold(&entry.value).starts_with(&prefix));
        Ok(ValueList { values: values.take(request.limit.unwrap_or(DEFAULT_VALUES)).collect(), partial: found.partial })
    }

    pub fn status(&self) -> Result<Status> {
        let snapshot = self.snapshot()?;
        let roster = snapshot.roster()?;
        let rows = roster.newest_first();
        let conclusions = snapshot.column(&Field::Conclusion.column())?;
        let (sources, usage) = if self.repos.is_limited() {
            let mut usage = Usage::default();
            usage.format_version = self.backend.usage()?.format_version;
            usage.log_lines = rows.clone().map(|row| row.log_lines).sum();
            usage.log_bytes = rows.clone().map(|row| row.log_bytes).sum();
            (Vec::new(), usage)
        } else {
            let failing =
                [self.alert_gauge.read(), self.upkeep_gauge.read()].into_iter().filter(|task| task.is_failing);
            (self.inlet.sources()?.into_iter().chain(failing).collect(), self.backend.usage()?)
        };
        Ok(Status {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            jobs: roster.all().len(),
            runs: roster.rows(roster.all()).map(|row| row.run_id).collect::<std::collections::HashSet<_>>().len()
                as u64,
            conclusions: conclusions.iter().map(|(name, jobs)| (name.clone(), jobs.len())).collect(),
            oldest: rows.clone().next_back().and_then(JobRow::created_at),
            newest: rows.clone().next().and_then(JobRow::created_at),
            saved_queries: self.saved_queries()?.saved.len() as u64,
            is_full: matches!(self.backend.ensure_room(), Err(whyred_store::StoreError::Full)),
            sources,
            usage,
        })
    }

    fn open_log(&self, id: &str, range: LogRange) -> Result<(LogReader, RangeInclusive<u64>)> {
        let wanted = range.from.unwrap_or(1)..=range.to.unwrap_or(u64::MAX);
        if *wanted.start() == 0 || wanted.is_empty() {
            return Err(ServiceError::Invalid("lines count from 1, and `from` cannot be after `to`".to_owned()));
        }
        let snapshot = self.snapshot()?;
        let log = LogReader::open(&*snapshot, find_job(&*snapshot, id)?)?;
        if log.line_count() == 0 {
            return Err(ServiceError::NotFound(format!("job {id} has no log: only facts about it were ingested")));
        }
        Ok((log, wanted))
    }
}
