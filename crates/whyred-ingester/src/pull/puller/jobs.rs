//! Fetches the jobs of one run: the failed ones at once, and the passing ones as far as there are requests to spare.

use std::collections::BTreeSet;

use jiff::SignedDuration;
use whyred_model::Conclusion;
use whyred_model::messages::Meaning;

use super::background::REQUESTS_PER_JOB;
use super::repo::{Backoff, OpenRun};
use super::state::{Puller, QueuedJob, RepoNo};
use crate::pull::error::{PullError, Result};
use crate::pull::forge::{FetchedLog, Forge, ForgeRun, Gap, ListedJob};
use crate::pull::reply::Body;

/// How long after a job's end its log may still turn up.
const LOG_DELAY: SignedDuration = SignedDuration::from_mins(15);

impl<F: Forge> Puller<'_, F> {
    /// Lists an open run's jobs, and fetches or queues those that have ended. Returns the requests spent on listing.
    pub(super) fn fetch_run(&mut self, repo: RepoNo, id: u64) -> Result<u64> {
        let name = self.repos[repo].name.clone();
        let spent_before = self.forge.api().spent();
        let known = self.open_run(repo, id).run.clone();
        let listed = self.list_jobs(repo, id, known);
        let cost = self.forge.api().spent() - spent_before;
        let taken = match listed {
            Ok(Some((run, jobs))) => self.take_jobs(repo, run, jobs),
            Ok(None) => {
                self.repos[repo].finish(id, None);
                return Ok(cost);
            }
            Err(error) => Err(error),
        };
        let error = match taken {
            Ok(()) => None,
            Err(error) => Some(self.isolate_error(&format!("{name}, run {id}"), error)?),
        };
        let now = self.now();
        let open = self.open_run(repo, id);
        open.backoff = error.map(|error| Backoff::after(open.backoff.take(), Some(error), now));
        self.repos[repo].reschedule(id, now);
        Ok(cost)
    }

    /// Fetches a passing job from the queue, and reschedules its run.
    pub(super) fn fetch_queued(&mut self, QueuedJob { repo, run, job }: QueuedJob) -> Result<()> {
        // The run may have been deleted meanwhile.
        let Some(open) = self.repos[repo].open.get_mut(&run) else { return Ok(()) };
        open.queued.remove(&job.id);
        let fetched = self.fetch_job(repo, run, job);
        if fetched.is_err() {
            self.repos[repo].add_to_backlog(run);
            return fetched;
        }
        let now = self.now();
        self.repos[repo].reschedule(run, now);
        Ok(())
    }

    /// Fetches what a finished run's jobs were stored without, if the token may read it by now. Their logs are stored.
    pub(super) fn fill_gaps(&mut self, repo: RepoNo, id: u64) -> Result<()> {
        self.repos[repo].with_gaps.remove(&id);
        match self.try_to_fill_gaps(repo, id) {
            Err(error @ PullError::Fatal(_)) => return Err(error),
            // The checkpoint still has the gaps, so the next sweep comes back to them.
            Err(error) => self.reporter.warn(&error),
            Ok(()) => {}
        }
        Ok(())
    }

    fn try_to_fill_gaps(&mut self, repo: RepoNo, id: u64) -> Result<()> {
        let name = self.repos[repo].name.clone();
        let gaps = self.repos[repo].checkpoints[&id].gaps.clone();
        if gaps.is_subset(&self.forge.refusals(&name)) {
            return Ok(());
        }
        let Some((run, mut jobs)) = self.list_jobs(repo, id, None)? else {
            self.repos[repo].change_checkpoint(id, |checkpoint| checkpoint.gaps.clear());
            return Ok(());
        };
        let mut gaps_left = self.forge.describe(&name, &run, &mut jobs)?.gaps;
        let has_new_facts = gaps.iter().any(|gap| *gap != Gap::Annotations && !gaps_left.contains(gap));
        jobs.retain(|job| self.repos[repo].has_stored(id, job.id));
        for mut job in jobs {
            if gaps.contains(&Gap::Annotations) && job.may_have_log && !self.forge.annotate(&name, &mut job)? {
                gaps_left.insert(Gap::Annotations);
            }
            if has_new_facts || !job.record.api.annotations.is_empty() {
                self.delivery.add_job(job.record, None::<Body>)?;
            }
        }
        self.repos[repo].change_checkpoint(id, |checkpoint| checkpoint.gaps.retain(|gap| gaps_left.contains(gap)));
        Ok(())
    }

    fn open_run(&mut self, repo: RepoNo, id: u64) -> &mut OpenRun<F::Run> {
        self.repos[repo].open.entry(id).or_default()
    }

    /// Returns the run and its jobs, or None if the run was deleted. The run is read before the jobs, so if it is over,
    /// no job is left out.
    fn list_jobs(&mut self, repo: RepoNo, id: u64, known: Option<F::Run>) -> Result<Option<(F::Run, Vec<ListedJob>)>> {
        let name = &self.repos[repo].name;
        let none = BTreeSet::new();
        let stored = self.repos[repo].checkpoints.get(&id).map_or(&none, |checkpoint| &checkpoint.stored_jobs);
        let mut unchanged_jobs = None;
        if let Some(run) = known {
            let jobs = self.forge.jobs(name, &run, stored)?;
            // While one of its jobs is under way, so is the run, and asking for it would be a waste.
            if run.is_over() || jobs.iter().any(|job| !job.is_over) {
                return Ok(Some((run, jobs)));
            }
            unchanged_jobs = Some(jobs);
        }
        let Some(run) = self.forge.run(name, id)? else { return Ok(None) };
        let jobs = match unchanged_jobs.filter(|_| !run.is_over()) {
            Some(jobs) => jobs,
            None => self.forge.jobs(name, &run, stored)?,
        };
        Ok(Some((run, jobs)))
    }

    /// Fetches, queues or defers each job of a run that has ended and is not stored. Failed jobs go first.
    fn take_jobs(&mut self, repo: RepoNo, run: F::Run, mut jobs: Vec<ListedJob>) -> Result<()> {
        let id = run.id();
        let now = self.now();
        let has_ended = run.is_over() && jobs.iter().all(|job| job.is_over);
        let open = self.open_run(repo, id);
        open.run = Some(run.clone());
        open.ended_at_version = None;
        let known = &self.repos[repo];
        if run.is_over() || jobs.iter().any(|job| job.is_over && !known.has_stored(id, job.id)) {
            let description = self.forge.describe(&known.name, &run, &mut jobs)?;
            self.delivery.add_runs(description.run_facts);
            self.repos[repo].add_gaps(id, description.gaps);
        }
        jobs.retain(|job| job.is_over && !self.repos[repo].has_stored(id, job.id));
        jobs.sort_by_key(|job| !has_failed(job));

        let open = self.open_run(repo, id);
        open.missing = jobs.iter().map(|job| job.id).collect();
        let is_due = |job: &ListedJob| open.job_backoffs.get(&job.id).is_none_or(|backoff| backoff.until <= now);
        jobs.retain(|job| !open.queued.contains(&job.id) && is_due(job));
        open.deferred.retain(|job| open.missing.contains(job));
        open.job_backoffs.retain(|job, _| open.missing.contains(job));
        // This run's failed jobs are being fetched, so no requests need be kept for it.
        self.repos[repo].backlog.remove(&id);
        for job in jobs {
            let taken = self.take_job(repo, id, job).and_then(|()| self.deliver_if_due());
            if taken.is_err() {
                self.repos[repo].add_to_backlog(id);
                return taken;
            }
        }
        self.open_run(repo, id).ended_at_version = has_ended.then(|| run.version());
        Ok(())
    }

    /// Fetches a failed job at once. A passing job is queued if there are requests to spare, and deferred otherwise.
    fn take_job(&mut self, repo: RepoNo, run: u64, mut job: ListedJob) -> Result<()> {
        let was_deferred = self.open_run(repo, run).deferred.contains(&job.id);
        if job.may_have_log && job.record.api.conclusion == Some(Conclusion::Cancelled) && !was_deferred {
            // Only its annotations tell whether it ran out of time, or what cancelled it.
            // If they cannot be fetched now, that is found again and dealt with below.
            if self.annotate(repo, run, &mut job).is_err() {
                return self.fetch_job(repo, run, job);
            }
        }
        if has_failed(&job) || !job.may_have_log {
            return self.fetch_job(repo, run, job);
        }
        if self.requests_for_passing_jobs() >= REQUESTS_PER_JOB {
            let open = self.open_run(repo, run);
            open.deferred.remove(&job.id);
            open.queued.insert(job.id);
            self.queue.push_back(QueuedJob { repo, run, job });
        } else if self.open_run(repo, run).deferred.insert(job.id) {
            // Verdicts need to know that the job passed, and that costs no request.
            self.delivery.add_job(job.record, None::<Body>)?;
        }
        Ok(())
    }

    fn annotate(&mut self, repo: RepoNo, run: u64, job: &mut ListedJob) -> Result<()> {
        if job.record.api.annotations.is_empty() && !self.forge.annotate(&self.repos[repo].name, job)? {
            self.repos[repo].add_gaps(run, [Gap::Annotations]);
        }
        Ok(())
    }

    /// Stores the job with whatever can be fetched of it. If something is missing, the job is tried again later.
    fn fetch_job(&mut self, repo: RepoNo, run: u64, mut job: ListedJob) -> Result<()> {
        let name = self.repos[repo].name.clone();
        let now = self.now();
        let wants_log = self.source.passing_logs || job.record.api.conclusion != Some(Conclusion::Success);
        let annotated = if job.may_have_log { self.annotate(repo, run, &mut job) } else { Ok(()) };
        let needs_log = wants_log || (F::LOG_NAMES_ARTIFACTS && self.source.artifacts.is_some());
        let fetched =
            if job.may_have_log && needs_log { self.forge.log(&name, &mut job) } else { Ok(FetchedLog::Gone) };
        let has_just_ended = job.has_ended_within(LOG_DELAY, now);
        let (mut log, is_complete) = match fetched {
            Ok(FetchedLog::Found(log)) => (Some(log), Ok(true)),
            Ok(FetchedLog::Gone) => (None, Ok(true)),
            Ok(FetchedLog::Missing) => (None, Ok(!(job.has_started && has_just_ended))),
            Err(error) => (None, Err(error)),
        };
        let filter = self.source.artifacts.as_ref().filter(|_| job.may_have_log);
        let artifacts = filter.map_or(Ok(Vec::new()), |filter| self.forge.artifacts(&name, &job, log.as_mut(), filter));
        // Whatever becomes of its log and its artifacts, the job itself can be searched from now on.
        self.delivery.add_job(job.record, log.filter(|_| wants_log))?;
        let reports_added = artifacts.and_then(|artifacts| Ok(self.delivery.add_artifacts(artifacts)?));
        let (is_complete, error) = match annotated.and(reports_added).and(is_complete) {
            Ok(is_complete) => (is_complete, None),
            Err(error) => (false, Some(self.isolate_error(&format!("{name}, run {run}"), error)?)),
        };
        let open = self.open_run(repo, run);
        let earlier = open.job_backoffs.remove(&job.id);
        open.deferred.remove(&job.id);
        if is_complete {
            open.missing.remove(&job.id);
            self.repos[repo].change_checkpoint(run, |checkpoint| _ = checkpoint.stored_jobs.insert(job.id));
        } else {
            open.job_backoffs.insert(job.id, Backoff::after(earlier, error, now));
        }
        Ok(())
    }
}

fn has_failed(job: &ListedJob) -> bool {
    let api = &job.record.api;
    api.conclusion.is_some_and(Conclusion::is_red)
        || matches!(Meaning::of_annotations(&api.annotations), Some(Meaning::JobTimeout | Meaning::RunnerLost))
}
