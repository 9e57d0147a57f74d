//! Leads a fetch on demand through its steps, and puts together what it has got.

use std::collections::BTreeSet;
use std::io::Read;

use jiff::Timestamp;
use parking_lot::Mutex;
use whyred_model::Conclusion;
use whyred_triage::{Doubts, count};

use super::finder::{Found, RunFinder};
use super::own_run::OwnRun;
use super::runs::Fetcher;
use super::texts::{NoLog, Texts};
use super::{Fetch, FetchOptions, FetchReport, FetchedAttempt, Purpose, parallel, series};
use crate::pull::address::{Address, Subject};
use crate::pull::delivery::Delivery;
use crate::pull::error::{PullError, Result};
use crate::pull::forge::{ForgeRun, ListedJob};

/// The runs of one address are fetched this many at a time, since each has many requests under way.
const RUNS_AT_ONCE: usize = 4;

/// A fetch that has its own runs.
struct Underway<'a, F: RunFinder> {
    fetcher: Fetcher<'a, F>,
    own_runs: Vec<OwnRun<F::Run>>,
    unread_failures: Vec<Timestamp>,
    history_error: Option<String>,
}

/// Fetches the runs of an address with their essential history. Only a failure to get the runs themselves is an error.
pub(in crate::pull) fn fetch<'a, F: RunFinder + 'a>(
    mut forge: F,
    address: &Address,
    options: &'a FetchOptions<'a>,
) -> Result<Box<dyn Fetch + 'a>> {
    (options.on_progress)(&format!("looking up {address}"));
    let Found { repo, runs } = forge.find(address)?;
    let session = forge.api().session.clone().unwrap_or_default();
    let fetcher = Fetcher {
        forge,
        session,
        repo,
        options,
        runs: Mutex::default(),
        opened: Mutex::default(),
        texts: Texts::default(),
    };
    let mut fetch = Underway { fetcher, own_runs: Vec::new(), unread_failures: Vec::new(), history_error: None };
    fetch.fetcher.trim_cache();
    fetch.add_own_runs(runs, &address.subject)?;
    fetch.add_failed_children(&address.subject)?;
    if fetch.own_runs.iter().all(|own| own.attempt.is_none()) {
        let advice = match fetch.own_runs.iter().all(|own| own.run.is_over()) {
            true => "it was skipped, cancelled or never approved, so there is nothing to explain",
            false => "it is still in progress, so try again once a job has started",
        };
        return Err(PullError::Unusable(format!("{address} has no jobs; {advice}")));
    }
    let first_error = fetch.own_runs.iter().find_map(|own| own.reach.as_ref().err().map(PullError::to_string));
    fetch.history_error =
        first_error.or_else(|| fetch.fetcher.read_essential_logs(&fetch.own_runs).err().map(|error| error.to_string()));
    Ok(Box::new(fetch))
}

impl<F: RunFinder> Fetcher<'_, F> {
    fn trim_cache(&self) {
        if let Some(cache) = &self.options.cache {
            cache.trim();
        }
    }
}

impl<F: RunFinder> Underway<'_, F> {
    /// Fetches these runs, and keeps those that the address means.
    fn add_own_runs(&mut self, runs: Vec<F::Run>, subject: &Subject) -> Result<()> {
        self.own_runs = self.fetch_all(&runs, subject)?;
        if let Subject::PullRequest(number) = *subject {
            // Two pull requests can have the same head.
            let is_of_another = |job: &ListedJob| job.record.api.pr.is_some_and(|own| own != number);
            self.own_runs.retain(|own| !own.listed.jobs.iter().any(is_of_another));
        }
        series::drop_replaced::<F>(&mut self.own_runs);
        Ok(())
    }

    /// Fetches the child pipelines with which the runs have failed, and then theirs.
    fn add_failed_children(&mut self, subject: &Subject) -> Result<()> {
        let mut checked = 0;
        while checked < self.own_runs.len() {
            let whole_runs = self.own_runs[checked..].iter().filter(|own| own.named_job.is_none());
            let mut ids = BTreeSet::from_iter(whole_runs.flat_map(|own| self.fetcher.failed_children(own)));
            ids.retain(|&id| !self.is_own_run(id));
            checked = self.own_runs.len();
            let Fetcher { forge, repo, .. } = &self.fetcher;
            let children = parallel::map(&Vec::from_iter(ids), |&id| forge.fork(false).run(repo, id))?;
            let fetched = self.fetch_all(&Vec::from_iter(children.into_iter().flatten()), subject)?;
            self.own_runs.extend(fetched);
        }
        Ok(())
    }

    fn fetch_all(&self, runs: &[F::Run], subject: &Subject) -> Result<Vec<OwnRun<F::Run>>> {
        let mut fetched = Vec::new();
        for batch in runs.chunks(RUNS_AT_ONCE) {
            fetched.extend(parallel::map(batch, |run| self.fetcher.fetch_own_run(run, subject))?);
        }
        Ok(fetched)
    }

    fn is_own_run(&self, id: u64) -> bool {
        self.own_runs.iter().any(|own| own.run.id() == id)
    }

    /// Says which of the failed jobs have no log, or may be hidden among cancelled ones, and what to do about it.
    fn errors(&self) -> Vec<String> {
        let missing = Vec::from_iter(self.own_runs.iter().flat_map(|own| self.fetcher.missing_logs(own)));
        let error = |(reason, words): (NoLog, &str)| {
            let jobs = Vec::from_iter(missing.iter().filter(|(_, why)| *why == reason).map(|(job, _)| job));
            let first = jobs.first()?.record.api.name.as_deref()?;
            let others = (jobs.len() > 1).then(|| format!(" and {}", count(jobs.len() as u64 - 1, "other failed job")));
            Some(format!(
                "the log of `{first}`{} {words}; run the job again to get a new log",
                others.unwrap_or_default()
            ))
        };
        [(NoLog::Expired, "has expired"), (NoLog::Missing, "has expired, was deleted or never arrived")]
            .into_iter()
            .filter_map(error)
            .chain(self.own_runs.iter().find_map(|own| self.fetcher.unknown_cancellation(own)))
            .collect()
    }

    /// Says how much history the explanation rests on, if it has a failure that needs any.
    fn extent(&self) -> Option<String> {
        let is_needed = self.history_error.is_none() && self.own_runs.iter().any(|own| !own.failed_jobs.is_empty());
        let runs = self.fetcher.runs.lock();
        let others = Vec::from_iter(runs.iter().filter(|(id, _)| !self.is_own_run(**id)).map(|(_, run)| run));
        let jobs = || others.iter().flat_map(|run| &run.jobs);
        let oldest = jobs().filter_map(|job| job.record.api.created).min();
        let since = oldest.map(|time| format!(", back to {}", time.strftime("%Y-%m-%d"))).unwrap_or_default();
        let gone = match jobs().filter(|job| self.fetcher.texts.why_no_log(job).is_some()).count() {
            0 => String::new(),
            gone => format!(", of which {} had expired", count(gone as u64, "log")),
        };
        is_needed.then(|| match others.len() {
            0 => "no other run was found to compare with".to_owned(),
            runs => format!("the history is {}{since}{gone}", count(runs as u64, "other run")),
        })
    }
}

impl<F: RunFinder> Fetch for Underway<'_, F> {
    fn settle(&mut self, doubts: &[(String, Doubts)]) -> bool {
        if self.history_error.is_some() {
            return false;
        }
        let size = || (self.fetcher.runs.lock().len(), self.fetcher.texts.logs_read());
        let size_before = size();
        let doubts_of = |id: u64| {
            doubts.iter().find(|(job, _)| job.parse() == Ok(id)).map(|(_, doubts)| *doubts).unwrap_or_default()
        };
        let failed_jobs = self.own_runs.iter().map(|own| own.failed_jobs.len()).sum();
        let settle = |own| self.fetcher.settle_doubts(own, &doubts_of, failed_jobs);
        let settled = self.own_runs.iter().map(settle).collect::<Result<Vec<_>>>();
        let has_changed = settled.is_err() || size() != size_before;
        self.unread_failures = settled.as_deref().unwrap_or_default().concat();
        self.history_error = settled.err().map(|error| error.to_string());
        has_changed
    }

    fn delivery(&self) -> Result<Box<dyn Read + Send>> {
        let sought = BTreeSet::from_iter(self.own_runs.iter().flat_map(|own| &own.plan.jobs).map(|job| &job.name));
        let bears_on_failure = |job: &ListedJob| {
            let was_read = job.may_be_read() && !self.fetcher.texts.is_unread(job);
            let api = &job.record.api;
            api.conclusion != Some(Conclusion::Running)
                && (was_read || api.name.as_ref().is_some_and(|name| sought.contains(name)))
        };
        let mut delivery = Delivery::default();
        for (&id, run) in self.fetcher.runs.lock().iter() {
            let is_whole = self.is_own_run(id) || self.fetcher.options.purpose == Purpose::Store;
            if self.is_own_run(id) || self.history_error.is_none() {
                delivery.add_runs(run.facts.clone());
                for job in run.jobs.iter().filter(|job| is_whole || bears_on_failure(job)) {
                    self.fetcher.texts.add_to(&mut delivery, job)?;
                }
            }
        }
        Ok(delivery.into_reader()?)
    }

    fn report(&self) -> FetchReport {
        let attempt =
            |own: &OwnRun<F::Run>| FetchedAttempt { provider_run_id: own.run.id().to_string(), attempt: own.attempt };
        let notes_on_runs = self.own_runs.iter().flat_map(|own| self.fetcher.notes_on(own));
        FetchReport {
            repo: self.fetcher.repo.clone(),
            runs: self.own_runs.iter().map(attempt).collect(),
            job: self.own_runs.iter().find_map(|own| Some(own.named_job?.to_string())),
            notes: notes_on_runs.chain(self.fetcher.session.notes()).chain(self.extent()).collect(),
            errors: self.errors(),
            unread_failures: self.unread_failures.clone(),
            history_error: self.history_error.clone(),
        }
    }
}

impl<F: RunFinder> Drop for Underway<'_, F> {
    fn drop(&mut self) {
        self.fetcher.trim_cache();
    }
}
