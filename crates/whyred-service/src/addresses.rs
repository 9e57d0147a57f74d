//! Looks up the runs that a pasted address names: in the store, or else through a configured source.

use std::sync::Arc;

use parking_lot::MutexGuard;
use whyred_ingester::pull::{Address, FetchOptions, FetchReport, Purpose, Source, Subject};
use whyred_model::advice;
use whyred_model::{Job, JobId, RunId};
use whyred_query::Field;
use whyred_store::Snapshot;

use crate::commits::last_attempts;
use crate::error::{Result, ServiceError};
use crate::{ExplainReply, FailOn, FetchedRuns, Service, fetch_delivery};

/// The stored runs that an address or a request names.
pub struct StoredRuns {
    /// The runs, oldest first. There is at least one.
    pub runs: Vec<RunId>,
    /// The job that is meant, if it is only one job of the run.
    pub job: Option<JobId>,
}

impl Service {
    /// Finds the stored runs that an address names, in a new snapshot and with the whole timeout.
    pub fn stored_runs_at(&self, address: &Address) -> Result<Option<StoredRuns>> {
        let service = self.with_new_deadline();
        service.runs_at(&service.diagnosed_snapshot()?, address)
    }

    /// Finds the stored runs that an address names.
    pub(crate) fn runs_at(&self, snapshot: &Snapshot<'_>, address: &Address) -> Result<Option<StoredRuns>> {
        let source = self.source_of(address);
        let repo = source.map_or(address.repo.as_str(), |source| source.repo_of(address));
        let with_id = |field: Field, id: u64, own_id: fn(&Job) -> &Option<String>| -> Result<Vec<Arc<Job>>> {
            let mut jobs = self.jobs_with(snapshot, Some(repo), &field, &id.to_string())?;
            jobs.retain(|job| *own_id(job) == Some(id.to_string()));
            Ok(jobs)
        };
        let mut jobs = match &address.subject {
            Subject::Run { id, .. } => with_id(Field::Run, *id, |job| &job.provider_run_id)?,
            Subject::Job { id, .. } => with_id(Field::Id, *id, |job| &job.provider_job_id)?,
            Subject::PullRequest(number) => self.jobs_of_head(snapshot, Some(repo), *number)?,
            Subject::Commit(sha) => self.jobs_of_commit(snapshot, Some(repo), sha)?,
            Subject::Branch { .. } => Vec::new(),
        };
        // A mirror on another server has the same name and the same commits, and pull requests with the same numbers.
        let is_elsewhere = |job: &Job| {
            let own = job.summary.url.as_deref().and_then(|url| Address::parse(url).ok());
            own.is_some_and(|own| own.provider != address.provider || (own.site != address.site && source.is_none()))
        };
        match address.subject {
            Subject::Run { attempt, .. } => jobs.retain(|job| attempt.is_none() || job.summary.attempt == attempt),
            Subject::PullRequest(_) | Subject::Commit(_) => jobs.retain(|job| !is_elsewhere(job)),
            Subject::Job { .. } | Subject::Branch { .. } => {}
        }
        let job = jobs.first().filter(|_| matches!(address.subject, Subject::Job { .. })).map(|job| job.summary.id);
        Ok((!jobs.is_empty()).then(|| StoredRuns { runs: last_attempts(&jobs), job }))
    }

    /// Returns the configured source that covers an address, if the caller may know of its repository.
    pub fn source_of(&self, address: &Address) -> Option<&Source> {
        self.sources
            .iter()
            .find(|source| source.covers_address(address) && self.repos.allows(Some(source.repo_of(address))))
    }

    /// Fetches the runs of an address through the source that covers it, and stores them with their history.
    pub fn fetch_into_store(&self, address: &Address) -> Result<()> {
        let (delivery, report) = self.fetch_with(address, Purpose::Store, |source, options| {
            fetch_delivery(source, address, options, &self.rules)
        })?;
        self.check_repo(address, &report)?;
        self.ingester.take_delivery(delivery)?;
        Ok(())
    }

    /// Fetches the runs of an address through the source that covers it, and explains them without storing anything.
    pub(crate) fn explain_by_fetching(&self, address: &Address, fail_on: Option<FailOn>) -> Result<ExplainReply> {
        let fetched = self.fetch_with(address, Purpose::Explain, |source, options| {
            FetchedRuns::fetch(source, address, options, &self.rules)
        })?;
        self.check_repo(address, &fetched.report)?;
        let mut reply = fetched.explain()?.checked(fail_on);
        // What could not be fetched may hide a failure.
        reply.fails = reply.fails.map(|fails| fails || !fetched.report.errors.is_empty());
        reply.warnings.extend(fetched.report.errors);
        reply.warnings.push(
            "this is not stored, so no known issue applies and its ids lead nowhere; `whyred ingest URL` stores it"
                .to_owned(),
        );
        Ok(reply)
    }

    fn fetch_with<T>(
        &self,
        address: &Address,
        purpose: Purpose,
        fetch: impl FnOnce(&Source, &FetchOptions<'_>) -> Result<T>,
    ) -> Result<T> {
        let source = self.source_of(address).ok_or_else(|| not_covered(address))?;
        let _turn = self.turn_to_fetch()?;
        let safeguards = self.ingester.safeguards();
        fetch(source, &FetchOptions { purpose, safeguards, cache: None, own_job: None, on_progress: &|_| {} })
    }

    /// Waits until no other request is fetching. Fetches share the quota of the sources, and each takes many threads.
    fn turn_to_fetch(&self) -> Result<MutexGuard<'_, ()>> {
        let turn = self.fetching.try_lock_until(self.started_at() + self.limits.search_timeout);
        turn.ok_or_else(|| ServiceError::Busy("the daemon is fetching other runs; try again shortly".to_owned()))
    }

    /// Refuses what was fetched if it is of a repository beyond the source or the caller, as a fork's pipeline is.
    fn check_repo(&self, address: &Address, report: &FetchReport) -> Result<()> {
        let fetched = Address { repo: report.repo.clone(), ..address.clone() };
        let why =
            || format!("{address} was built in a fork, which no source of this daemon covers; {}", advice::FETCH_FORK);
        self.source_of(&fetched).map(drop).ok_or_else(|| ServiceError::NotFound(why()))
    }
}

/// Builds the error for an address that is neither stored nor covered by a source.
pub fn not_covered(address: &Address) -> ServiceError {
    ServiceError::NotFound(format!("{address} is not stored, and no source covers it; {}", advice::FETCH_ADDRESS))
}
