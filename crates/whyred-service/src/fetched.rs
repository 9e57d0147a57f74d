//! Fetches the runs of an address from their CI system, and explains them without a store.

use std::io::Read;

use whyred_ingester::pull::{Address, Fetch, FetchOptions, FetchReport, PullError, Source};
use whyred_ingester::{BufferedLog, IngestOptions, MemoryIngester};
use whyred_model::{Job, JobId, NumberedLine};
use whyred_store::StoreError;
use whyred_triage::{Doubts, History, InMemoryTimelines, LogText, Outline, Rules, compare_logs, explain};

use crate::error::{Result, ServiceError};
use crate::explain::examine_unstored;
use crate::{DiffReply, DiffRequest, ExplainReply, LogPage, LogRange, diff};

/// The runs of one address with their history, diagnosed and held in memory.
pub struct FetchedRuns {
    jobs: Vec<(Job, BufferedLog)>,
    timelines: InMemoryTimelines,
    pub report: FetchReport,
}

/// Fetches what [`FetchedRuns::fetch`] does, and encodes it for a store. It fails without the history, since a store
/// would judge the runs by whatever older runs it has.
pub fn fetch_delivery(
    source: &Source,
    address: &Address,
    options: &FetchOptions<'_>,
    rules: &Rules,
) -> Result<(Box<dyn Read + Send>, FetchReport)> {
    let mut fetch = source.fetch(address, options)?;
    let (_, doubts) = FetchedRuns::examine(&*fetch, options, rules)?;
    fetch.settle(&doubts);
    let report = fetch.report();
    if let Some(why) = report.history_error {
        let why = format!("{address} was not stored, since its history could not be fetched: {why}");
        return Err(ServiceError::Unavailable(why));
    }
    Ok((fetch.delivery()?, report))
}

impl FetchedRuns {
    /// Fetches the runs of an address. It diagnoses them once to learn what more they need, and again if it got any.
    pub fn fetch(source: &Source, address: &Address, options: &FetchOptions<'_>, rules: &Rules) -> Result<Self> {
        let mut fetch = std::thread::scope(|scope| {
            scope.spawn(|| rules.prepare());
            source.fetch(address, options)
        })?;
        let (runs, doubts) = Self::examine(&*fetch, options, rules)?;
        if fetch.settle(&doubts) {
            return Ok(Self::examine(&*fetch, options, rules)?.0);
        }
        Ok(Self { report: fetch.report(), ..runs })
    }

    /// Diagnoses what a fetch has so far. Returns the doubts about each failed job too, by the provider's id for it.
    fn examine(fetch: &dyn Fetch, options: &FetchOptions<'_>, rules: &Rules) -> Result<(Self, Vec<(String, Doubts)>)> {
        let mut ingester = MemoryIngester::new(IngestOptions::default(), options.safeguards.clone());
        ingester.take_delivery(fetch.delivery()?)?;
        let (mut jobs, _) = ingester.finish().map_err(StoreError::from)?;
        let (timelines, doubts) = examine_unstored(&mut jobs, rules).map_err(StoreError::from)?;
        let history = History::of_sample(&timelines, &[]);
        let failed = jobs.iter().zip(doubts).filter(|((job, _), _)| job.diagnosis.is_some());
        let of_job = |((job, _), doubts): (&(Job, BufferedLog), Doubts)| {
            Some((job.provider_job_id.clone()?, history.doubts(job, doubts)))
        };
        let doubts = failed.filter_map(of_job).collect();
        Ok((Self { jobs, timelines, report: fetch.report() }, doubts))
    }

    /// Explains the runs, or the one job that the address names. The report's errors are not among the warnings.
    pub fn explain(&self) -> Result<ExplainReply> {
        let history = self.history();
        let named_job = self.report.job.as_ref().and_then(|id| self.find(id)).map(|(job, _)| job.summary.id);
        let mut runs = Vec::new();
        for wanted in &self.report.runs {
            let is_of_run =
                |(job, _): &&(Job, BufferedLog)| job.provider_run_id.as_ref() == Some(&wanted.provider_run_id);
            let attempts = || self.jobs.iter().filter(is_of_run).map(|(job, log)| (job, log));
            let summaries = || attempts().map(|(job, _)| &job.summary);
            let Some(own) = summaries().find(|job| job.attempt == wanted.attempt) else { continue };
            let members = attempts().filter(|(job, _)| job.summary.counts_in_attempt(wanted.attempt, summaries()));
            let mut run = explain(&Vec::from_iter(members), &history, &[]).map_err(StoreError::from)?;
            run.run_id = own.run_id;
            if self.report.history_error.is_some() {
                run.forget_history();
            }
            if let Some(id) = named_job {
                run.narrow_to(id);
            }
            runs.push(run);
        }
        let no_history = self.report.history_error.iter();
        let no_history =
            no_history.map(|why| format!("there is no verdict, since the history could not be fetched: {why}"));
        Ok(ExplainReply::new(runs, self.report.notes.iter().cloned().chain(no_history).collect()))
    }

    /// Returns lines of a job's log, or None if that log was not fetched.
    pub fn log_page(&self, id: &str, range: LogRange) -> Option<Result<LogPage>> {
        let (job, log) = self.find(id)?;
        let total = job.log.as_ref()?.lines;
        Some(range.lines_of(total).and_then(|wanted| {
            let mut lines = Vec::new();
            let mut keep = |line, text: &str| lines.push(NumberedLine { line, text: text.to_owned() });
            log.visit(wanted, &mut keep).map_err(StoreError::from)?;
            Ok(LogPage { total, next: None, lines })
        }))
    }

    /// Compares a job with its last pass or with another job. Returns None unless both were fetched.
    pub fn diff(&self, id: &str, request: &DiffRequest, rules: &Rules) -> Option<Result<DiffReply>> {
        let history = self.history();
        let (job, log) = self.find(id)?;
        let last_pass = || Some(history.last_pass(&Outline::of(job))?.id.to_string());
        let (other, other_log) = self.find(&request.against.clone().or_else(last_pass)?)?;
        job.log.as_ref().and(other.log.as_ref())?;
        let lines = compare_logs(rules, (job, log), (other, other_log), &|| Ok(())).map_err(StoreError::from);
        Some(lines.map(|lines| diff::reply(&history, job, other, lines)).map_err(ServiceError::from))
    }

    fn history(&self) -> History<'_> {
        History::of_sample(&self.timelines, &self.report.unread_failures)
    }

    /// Finds a job by whyred's id or by the provider's.
    fn find(&self, id: &str) -> Option<&(Job, BufferedLog)> {
        let own_id: Option<JobId> = id.parse().ok();
        self.jobs.iter().find(|(job, _)| Some(job.summary.id) == own_id || job.provider_job_id.as_deref() == Some(id))
    }
}

impl From<PullError> for ServiceError {
    fn from(error: PullError) -> Self {
        match error {
            PullError::Unusable(why) => Self::NotFound(why),
            PullError::Fatal(why) | PullError::Unavailable(why) | PullError::Forbidden(why) => Self::Unavailable(why),
        }
    }
}
