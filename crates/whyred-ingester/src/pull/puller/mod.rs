//! Decides what a source fetches next, and stores each checkpoint in the commit that stores its jobs.
//!
//! The work has two classes. Polls find out what has ended, and fetch failed jobs at once. Background work takes the
//! requests that polls can spare. In order of priority, that is sweeps, older runs with their failed jobs, the logs of
//! passing jobs, and gaps. Each step is short, and a failure in one repository or run only delays that one.

mod background;
mod jobs;
mod polling;
mod repo;
mod state;

use std::collections::{BTreeMap, VecDeque};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use self::repo::{Repo, RunCheckpoint};
pub(super) use self::state::Puller;
use self::state::{Polling, RepoNo};
use super::delivery::{Delivery, DeliverySink, KEY_PREFIX};
use super::error::{PullError, Result};
use super::forge::Forge;
use super::source::Source;
use super::webhook::RunUpdate;
use crate::entries::decode_entries;
use crate::{FileProblem, IngestReport, StatusReporter};

const DELIVERY_INTERVAL: SignedDuration = SignedDuration::from_secs(1);
const DELIVERY_BYTES: u64 = 32 << 20;
/// With so few requests left, the next job may have to wait for an hour, so what is fetched is stored first.
const FEW_REQUESTS: u64 = 10;
/// An idle daemon checks this often whether requests have become spare.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

impl<'a, F: Forge> Puller<'a, F> {
    pub(super) fn new(
        source: &'a Source,
        mut forge: F,
        sink: &'a dyn DeliverySink,
        reporter: &'a StatusReporter,
    ) -> Self {
        forge.api().reserves_last_requests = true;
        Self {
            source,
            forge,
            sink,
            reporter,
            repos: Vec::new(),
            polling: None,
            queue: VecDeque::new(),
            delivery: Delivery::default(),
            delivered_at: source.clock.now(),
            has_lost_delivery: false,
            report: IngestReport::default(),
        }
    }

    /// Fetches everything that is due, stores it, and returns the report.
    pub(super) fn pull_once(mut self) -> Result<IngestReport> {
        let result = self.fetch_all();
        let problem = |(name, reason): (String, &String)| FileProblem { name, reason: reason.clone() };
        self.report.failed.extend(self.repos.iter().flat_map(Repo::errors).map(problem));
        let last_reason = self.report.failed.last().map(|problem| problem.reason.clone());
        self.update_backlog();
        match result.as_ref().err().map(PullError::to_string).or(last_reason) {
            Some(error) => self.reporter.update(|status| {
                status.last_error = Some(error);
                status.last_error_at = Some(Timestamp::now());
                status.is_failing = true;
            }),
            None => self.reporter.catch_up(),
        }
        // A mistyped name would otherwise stay among the sources for good.
        if self.repos.iter().any(|repo| repo.swept_at.or(repo.cursor).is_some() || !repo.checkpoints.is_empty()) {
            self.delivery.add_checkpoints(self.reporter.to_entries());
        }
        let delivered = if self.has_lost_delivery { Ok(()) } else { self.deliver() };
        result.and(delivered)?;
        self.report.count_jobs();
        Ok(self.report)
    }

    /// Polls and does background work for as long as this process holds the source's lease.
    pub(super) fn keep_pulling(mut self, interval: Duration, run_updates: &Receiver<RunUpdate>) {
        // What fails is tried again in a later step, and meanwhile holds up nothing else.
        self.forge.api().retries = 1;
        self.polling = Some(Polling::new(interval, self.now()));
        while self.sink.holds_lease(self.reporter) {
            let wait = self.step().unwrap_or_else(|error| {
                self.recover_from(&error);
                interval
            });
            match self.source.clock.wait_for_run_update(run_updates, wait) {
                Ok(first) => self.note_run_updates([first].into_iter().chain(run_updates.try_iter())),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn fetch_all(&mut self) -> Result<()> {
        let names = self.forge.repos(&self.source.scope)?;
        for name in &names {
            let repo = self.repo(name)?;
            self.start_sweep_if_due(repo);
        }
        while self.work_in_background()? {
            self.deliver_if_due()?;
        }
        // A source of one repository that cannot be listed has nothing to report but that.
        if names.len() == 1
            && let Some(repo) = self.repos.first()
            && let Some(backoff) = &repo.sweep_backoff
            && let Some(error) = &backoff.error
        {
            return Err(PullError::Fatal(error.clone()));
        }
        Ok(())
    }

    /// Does one poll and one piece of background work, as far as either is due. Returns how long to wait afterwards.
    fn step(&mut self) -> Result<Duration> {
        let has_polled = self.poll_if_due()?;
        if has_polled {
            self.deliver()?;
        }
        let has_worked = self.work_in_background()?;
        if has_worked {
            self.deliver_if_due()?;
        } else {
            self.deliver()?;
        }
        self.end_round_if_done()?;
        Ok(if has_polled || has_worked { Duration::ZERO } else { self.time_to_next_poll().min(LONGEST_WAIT) })
    }

    /// After an error that stops the whole source, stores what was fetched, or else starts again from the stored checkpoints.
    fn recover_from(&mut self, error: &PullError) {
        self.reporter.fail(error);
        self.abandon_round();
        if self.has_lost_delivery || self.deliver().is_err() {
            self.repos.clear();
            self.queue.clear();
            self.delivery = Delivery::default();
            self.has_lost_delivery = false;
            self.polling = self.polling.take().map(|polling| Polling::new(polling.interval, self.now()));
        }
    }

    fn now(&self) -> Timestamp {
        self.source.clock.now()
    }

    /// Returns the index of a repository, and loads its checkpoints if the puller has not seen it before.
    fn repo(&mut self, name: &str) -> Result<RepoNo> {
        if let Some(known) = self.repos.iter().position(|repo| repo.name.eq_ignore_ascii_case(name)) {
            return Ok(known);
        }
        let Source { provider, base, .. } = self.source;
        let prefix = format!("{KEY_PREFIX}{}/{}/{}:", provider.name(), base.authority(), name.to_lowercase());
        let runs = format!("{prefix}run/");
        let runs: BTreeMap<String, RunCheckpoint> =
            decode_entries(&runs, self.sink.checkpoints(&runs)?).map_err(PullError::Fatal)?;
        let runs = runs.into_iter().filter_map(|(id, checkpoint)| Some((id.parse().ok()?, checkpoint))).collect();
        let time = |key: &str| -> Result<Option<Timestamp>> {
            let key = format!("{prefix}{key}");
            Ok(decode_entries(&key, self.sink.checkpoints(&key)?).map_err(PullError::Fatal)?.into_values().next())
        };
        let covered = [time("covered_since")?, time("cursor")?];
        self.repos.push(Repo::new(name, prefix, runs, covered));
        Ok(self.repos.len() - 1)
    }

    /// Returns the message of an error that concerns one repository, run or job. Fails if it stops the whole source.
    fn isolate_error(&mut self, subject: &str, error: PullError) -> Result<String> {
        match error {
            PullError::Fatal(_) => Err(error),
            PullError::Unavailable(_) if self.forge.api().is_down() => Err(error.into_fatal()),
            PullError::Unavailable(why) | PullError::Forbidden(why) | PullError::Unusable(why) => {
                if self.polling.is_some() {
                    self.reporter.fail(&format!("{subject}: {why}"));
                }
                Ok(why)
            }
        }
    }

    fn update_backlog(&self) {
        let backlog = self.repos.iter().map(|repo| repo.backlog.len() as u64).sum();
        let open_runs = self.repos.iter().flat_map(|repo| repo.open.values());
        let deferred_logs = open_runs.map(|open| open.deferred.len() as u64).sum();
        self.reporter.update(|status| {
            status.backlog = backlog;
            status.deferred_logs = deferred_logs;
        });
    }

    fn deliver_if_due(&mut self) -> Result<()> {
        let is_out_of_requests = self.forge.api().quota().is_some_and(|quota| quota.usable() < FEW_REQUESTS);
        let is_late = self.now().duration_since(self.delivered_at).abs() >= DELIVERY_INTERVAL;
        if is_late || is_out_of_requests || self.delivery.log_bytes() >= DELIVERY_BYTES {
            self.deliver()
        } else {
            Ok(())
        }
    }

    /// Stores the jobs that were fetched since the last delivery, with the checkpoints that have changed.
    fn deliver(&mut self) -> Result<()> {
        let mut delivery = std::mem::take(&mut self.delivery);
        for repo in &mut self.repos {
            repo.advance_cursor();
            delivery.add_checkpoints(std::mem::take(&mut repo.unsaved));
        }
        if !delivery.is_empty() {
            let stored = delivery.into_reader().map_err(PullError::from).and_then(|reader| self.sink.deliver(reader));
            let report = match stored {
                Ok(report) => report,
                Err(error) => {
                    self.has_lost_delivery = true;
                    return Err(error.into_fatal());
                }
            };
            if self.polling.is_none() {
                self.report.append(report);
            } else if let Some(FileProblem { name, reason }) = report.failed.first() {
                self.reporter.fail(&format!("{name}: {reason}"));
            }
        }
        self.update_backlog();
        self.delivered_at = self.now();
        Ok(())
    }
}
