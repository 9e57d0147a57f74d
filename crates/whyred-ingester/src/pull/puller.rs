//! Decides which runs and jobs to fetch, and notes each as done in the commit that stores it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use whyred_model::Conclusion;

use super::delivery::Delivery;
use super::{Depot, FetchedLog, Forge, ForgeRun, ListedJob, Nudge, PullError, Result, Source};
use crate::inlet::{decode_marks, mark};
use crate::{FileProblem, Gauge, IngestReport};

pub(super) const MARKS: &str = "pull/";
/// A sweep lists all runs of the period, and so finds the re-runs that began and ended between two polls.
const SWEEP_INTERVAL: SignedDuration = SignedDuration::from_hours(1);
/// For clocks that differ, and lists that lag.
const OVERLAP: SignedDuration = SignedDuration::from_mins(10);
/// How long after a job's end its log may still turn up.
const LOG_PATIENCE: SignedDuration = SignedDuration::from_mins(15);
const DELIVERY_INTERVAL: Duration = Duration::from_secs(1);
const DELIVERY_BYTES: u64 = 32 << 20;
/// A daemon's backfill leaves this many requests for new jobs.
const RESERVED_REQUESTS: u64 = 200;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct RunMark {
    /// That of the run when all its jobs were stored. None while there is more to come.
    finished_at_version: Option<String>,
    stored_jobs: BTreeSet<u64>,
}

struct Repo<R> {
    /// What the keys of its marks start with.
    prefix: String,
    runs: BTreeMap<String, RunMark>,
    /// Up to here, every run has a mark.
    cursor: Option<Timestamp>,
    polled_at: Option<Timestamp>,
    swept_at: Option<Timestamp>,
    backlog: VecDeque<R>,
}

pub(super) struct Puller<'a, F: Forge> {
    source: &'a Source,
    forge: F,
    depot: &'a dyn Depot,
    gauge: &'a Gauge,
    /// By name in lower case.
    repos: BTreeMap<String, Repo<F::Run>>,
    delivery: Delivery,
    delivered_at: Instant,
    report: IngestReport,
}

impl<'a, F: Forge> Puller<'a, F> {
    pub(super) fn new(source: &'a Source, forge: F, depot: &'a dyn Depot, gauge: &'a Gauge) -> Self {
        let (repos, delivery, report) = Default::default();
        Self { source, forge, depot, gauge, repos, delivery, delivered_at: Instant::now(), report }
    }

    pub(super) fn pull_once(mut self) -> Result<IngestReport> {
        let result = self.poll(false).and_then(|()| self.backfill(|_| true));
        match result.as_ref().err().map(|error| &error.0).or(self.report.failed.last().map(|problem| &problem.reason)) {
            Some(error) => self.gauge.update(|status| {
                (status.last_error, status.last_error_at) = (Some(error.clone()), Some(Timestamp::now()));
                status.is_failing = true;
            }),
            None => self.gauge.catch_up(),
        }
        // A mistyped name would otherwise stay among the sources for good.
        if self.repos.values().any(|repo| repo.cursor.is_some() || !repo.runs.is_empty()) {
            self.delivery.add_marks(self.gauge.to_marks());
        }
        result.and(self.deliver())?;
        self.report.count_jobs();
        Ok(self.report)
    }

    pub(super) fn keep_pulling(mut self, interval: Duration, nudges: &Receiver<Nudge>) {
        while self.depot.is_in_charge(self.gauge) {
            let next_poll = Instant::now() + interval;
            let polled = self.poll(true);
            if self.settle(polled) {
                self.gauge.catch_up();
            }
            let mut may_backfill = true;
            loop {
                let has_quota =
                    |gauge: &Gauge| gauge.read().rate_limit_remaining.is_none_or(|left| left > RESERVED_REQUESTS);
                may_backfill &= self.backlog() > 0 && has_quota(self.gauge);
                if may_backfill {
                    let slice_end = Instant::now() + DELIVERY_INTERVAL;
                    let filled = self.backfill(|gauge| Instant::now() < slice_end && has_quota(gauge));
                    may_backfill = self.settle(filled);
                }
                let wait =
                    if may_backfill { Duration::ZERO } else { next_poll.saturating_duration_since(Instant::now()) };
                match nudges.recv_timeout(wait) {
                    Ok(first) => {
                        let runs: BTreeSet<Nudge> = [first].into_iter().chain(nudges.try_iter()).collect();
                        let looked = runs.iter().try_for_each(|Nudge { repo, run }| self.take_by_id(repo, *run));
                        self.settle(looked);
                    }
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => return,
                }
                if Instant::now() >= next_poll || !self.depot.is_in_charge(self.gauge) {
                    break;
                }
            }
        }
    }

    /// Delivers what there is, shows what failed, and tells whether all went well.
    fn settle(&mut self, result: Result<()>) -> bool {
        let delivered = self.deliver();
        let problems = std::mem::take(&mut self.report).failed;
        let error = result.and(delivered).err().map(|error| error.0);
        let error = error.or_else(|| problems.first().map(|problem| format!("{}: {}", problem.name, problem.reason)));
        error.inspect(|error| self.gauge.fail(error)).is_none()
    }

    /// Takes the runs that are under way and, `with_new_runs`, the new ones. Older ones join the backlog.
    fn poll(&mut self, with_new_runs: bool) -> Result<()> {
        let names = self.forge.repos(&self.source.scope)?;
        for name in &names {
            let result = self.poll_repo(name, with_new_runs);
            match result {
                Err(error) if names.len() > 1 && !self.forge.is_down() => {
                    self.report.failed.push(FileProblem { name: name.clone(), reason: error.0 })
                }
                result => result?,
            }
        }
        Ok(())
    }

    fn poll_repo(&mut self, name: &str, with_new_runs: bool) -> Result<()> {
        let now = Timestamp::now();
        let period_start = now.checked_sub(self.source.since).unwrap_or(Timestamp::MIN).max(Timestamp::UNIX_EPOCH);
        let repo = self.repo(name)?;
        let (polled_at, start) = (
            repo.polled_at.unwrap_or(now),
            repo.cursor.map_or(period_start, |cursor| period_start.min(cursor - OVERLAP)),
        );
        let is_sweep_due =
            repo.backlog.is_empty() && repo.swept_at.is_none_or(|time| now.duration_since(time) >= SWEEP_INTERVAL);
        let unfinished = repo.runs.iter().filter(|(_, known)| known.finished_at_version.is_none());
        let mut unfinished: BTreeSet<u64> = unfinished.filter_map(|(id, _)| id.parse().ok()).collect();
        if with_new_runs {
            for run in self.forge.runs(name, polled_at - OVERLAP, false)? {
                unfinished.remove(&run.id());
                self.take(name, &run)?;
            }
            self.repo(name)?.polled_at = Some(now);
        }
        if is_sweep_due {
            let mut runs = self.forge.runs(name, start, true)?;
            runs.iter().for_each(|run| _ = unfinished.remove(&run.id()));
            let repo = self.repo(name)?;
            runs.retain(|run| !repo.has_all_of(run));
            (repo.backlog, repo.swept_at) = (runs.into(), Some(now));
            self.advance_cursor(name)?;
        }
        unfinished.into_iter().try_for_each(|id| self.take_by_id(name, id))
    }

    fn backfill(&mut self, may_go_on: impl Fn(&Gauge) -> bool) -> Result<()> {
        for name in self.repos.keys().cloned().collect::<Vec<_>>() {
            while may_go_on(self.gauge)
                && let Some(run) = self.repo(&name)?.backlog.pop_front()
            {
                self.take(&name, &run)?;
                self.advance_cursor(&name)?;
            }
        }
        Ok(())
    }

    fn backlog(&self) -> u64 {
        self.repos.values().map(|repo| repo.backlog.len() as u64).sum()
    }

    fn advance_cursor(&mut self, name: &str) -> Result<()> {
        let backlog = self.backlog();
        self.gauge.update(|status| status.backlog = backlog);
        let repo = self.repo(name)?;
        if let Some(time) = repo.swept_at.filter(|_| repo.backlog.is_empty()) {
            repo.cursor = Some(time);
            let cursor = mark(format!("{}cursor", repo.prefix), &time);
            self.delivery.add_marks([cursor]);
        }
        Ok(())
    }

    fn repo(&mut self, name: &str) -> Result<&mut Repo<F::Run>> {
        use std::collections::btree_map::Entry;
        let new = match self.repos.entry(name.to_lowercase()) {
            Entry::Occupied(known) => return Ok(known.into_mut()),
            Entry::Vacant(new) => new,
        };
        let Source { provider, base, .. } = self.source;
        let prefix = format!("{MARKS}{}/{}/{}:", provider.name(), base.authority(), new.key());
        let [runs, cursor] = ["run/", "cursor"].map(|kind| format!("{prefix}{kind}"));
        let runs = decode_marks(&runs, self.depot.marks(&runs)?).map_err(PullError)?;
        let cursor = decode_marks(&cursor, self.depot.marks(&cursor)?).map_err(PullError)?.into_values().next();
        Ok(new.insert(Repo { prefix, runs, cursor, polled_at: None, swept_at: None, backlog: VecDeque::new() }))
    }

    fn take_by_id(&mut self, name: &str, id: u64) -> Result<()> {
        match self.forge.run(name, id) {
            Ok(Some(run)) => self.take(name, &run),
            Ok(None) => self.note(name, id, |known| known.finished_at_version = Some(String::new())),
            Err(error) => self.tolerate(name, id, Err(error)),
        }
    }

    fn take(&mut self, name: &str, run: &F::Run) -> Result<()> {
        if self.repo(name)?.has_all_of(run) {
            return Ok(());
        }
        // With this mark, a run that fails now is tried again at each poll.
        self.note(name, run.id(), |known| known.finished_at_version = None)?;
        let jobs = match self.forge.jobs(name, run) {
            Ok(jobs) => jobs,
            Err(error) => return self.tolerate(name, run.id(), Err(error)),
        };
        let mut is_finished = run.is_over();
        for job in jobs {
            let id = job.id;
            let has = |repo: &Repo<F::Run>| {
                repo.runs.get(&run.id().to_string()).is_some_and(|known| known.stored_jobs.contains(&id))
            };
            if job.is_over && !has(self.repo(name)?) {
                let result = self.take_job(name, run, job);
                self.tolerate(name, run.id(), result)?;
                self.deliver_if_due()?;
            }
            is_finished &= has(self.repo(name)?);
        }
        self.note(name, run.id(), |known| known.finished_at_version = is_finished.then(|| run.version()))
    }

    fn take_job(&mut self, name: &str, run: &F::Run, mut job: ListedJob) -> Result<()> {
        let has_run = !job.is_copy && job.record.api.conclusion != Some(Conclusion::Skipped);
        let wants_log = self.source.passing_logs || job.record.api.conclusion != Some(Conclusion::Success);
        let completed = if has_run { self.forge.complete(name, run, &mut job) } else { Ok(()) };
        let fetched = if has_run && wants_log { self.forge.log(name, job.id) } else { Ok(FetchedLog::Gone) };
        let api = &job.record.api;
        let ran_for = SignedDuration::from_secs(api.duration.unwrap_or_default().into());
        let has_just_ended =
            api.created.is_some_and(|start| Timestamp::now().duration_since(start) < ran_for + LOG_PATIENCE);
        // Whatever becomes of its log, the job itself can be searched from now on.
        let (log, is_whole) = match fetched {
            Ok(FetchedLog::Here(log)) => (Some(log), Ok(true)),
            Ok(FetchedLog::Gone) => (None, Ok(true)),
            Ok(FetchedLog::Missing) => (None, Ok(!has_just_ended)),
            Err(error) => (None, Err(error)),
        };
        self.delivery.add_job(job.record, log)?;
        if completed.and(is_whole)? {
            self.note(name, run.id(), |known| _ = known.stored_jobs.insert(job.id))
        } else {
            Ok(())
        }
    }

    /// One run's failure stops no other, unless nothing works any more.
    fn tolerate(&mut self, name: &str, run: u64, result: Result<()>) -> Result<()> {
        match result {
            Err(error) if !self.forge.is_down() => {
                self.report.failed.push(FileProblem { name: format!("{name}, run {run}"), reason: error.0 });
                Ok(())
            }
            result => result,
        }
    }

    fn note(&mut self, name: &str, run: u64, change: impl FnOnce(&mut RunMark)) -> Result<()> {
        let repo = self.repo(name)?;
        let before = repo.runs.get(&run.to_string()).cloned();
        let known = repo.runs.entry(run.to_string()).or_default();
        change(known);
        let changed = (before.as_ref() != Some(known)).then(|| mark(format!("{}run/{run}", repo.prefix), known));
        self.delivery.add_marks(changed);
        Ok(())
    }

    fn deliver_if_due(&mut self) -> Result<()> {
        // The next request may have to wait for an hour.
        let is_out_of_requests = self.gauge.read().rate_limit_remaining.is_some_and(|left| left < 10);
        let is_due = self.delivered_at.elapsed() >= DELIVERY_INTERVAL || self.delivery.log_bytes() >= DELIVERY_BYTES;
        if is_due || is_out_of_requests { self.deliver() } else { Ok(()) }
    }

    fn deliver(&mut self) -> Result<()> {
        let delivery = std::mem::take(&mut self.delivery);
        if !delivery.is_empty() {
            let stored = delivery.into_reader().map_err(PullError::from).and_then(|reader| self.depot.deliver(reader));
            // The marks in memory would claim what was not stored.
            self.report.append(stored.inspect_err(|_| self.repos.clear())?);
        }
        self.delivered_at = Instant::now();
        Ok(())
    }
}

impl<R: ForgeRun> Repo<R> {
    fn has_all_of(&self, run: &R) -> bool {
        self.runs.get(&run.id().to_string()).is_some_and(|known| known.finished_at_version == Some(run.version()))
    }
}
