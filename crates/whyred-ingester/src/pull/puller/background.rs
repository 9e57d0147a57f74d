//! Does the work that can wait for spare requests: sweeps, older runs, the logs of passing jobs, and gaps.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};

use super::polling::was_active_since;
use super::repo::{Backoff, Repo, Sweep};
use super::state::{OVERLAP, Polling, Puller, RepoNo};
use crate::pull::error::Result;
use crate::pull::forge::{Forge, ForgeRun};

/// A sweep finds what polls have missed: a re-run that began and ended between two of them, or a run that a list
/// showed late. Most re-runs follow their run within a day, so only the runs of the last day are swept often.
const SWEEP_INTERVAL: SignedDuration = SignedDuration::from_hours(1);
const FULL_SWEEP_INTERVAL: SignedDuration = SignedDuration::from_hours(24);
/// A run can be active, or be run again, this long after it was created.
const RUN_LIFETIME: SignedDuration = SignedDuration::from_hours(35 * 24);
/// The estimated cost of an older run without its passing jobs: its lists, its workflow file and a share of a failure.
const REQUESTS_PER_RUN: u64 = 4;
/// A job takes one request for its annotations and one for its log.
pub(super) const REQUESTS_PER_JOB: u64 = 2;

impl<F: Forge> Puller<'_, F> {
    /// Does the most urgent piece of work that the quota allows. Returns false if there is none.
    pub(super) fn work_in_background(&mut self) -> Result<bool> {
        if let Some(job) = self.queue.pop_front() {
            self.fetch_queued(job)?;
            return Ok(true);
        }
        if self.polling.is_some() && self.spare_requests() == 0 {
            return Ok(false);
        }
        if let Some(repo) = self.repos.iter().position(|repo| repo.sweep.is_some()) {
            self.continue_sweep(repo)?;
        } else if let Some((repo, id)) = self.newest(|repo| &repo.backlog) {
            self.fetch_run(repo, id)?;
        } else if let Some((repo, id)) = self.newest(|repo| &repo.deferred) {
            // The run's jobs must be listed again, which pays only if many of their logs can follow.
            let wanted = REQUESTS_PER_RUN + REQUESTS_PER_JOB * self.repos[repo].open[&id].deferred.len() as u64;
            let tenth_of_quota = self.forge.api().quota().map_or(0, |quota| quota.limit / 10);
            if self.requests_for_passing_jobs() < wanted.min(tenth_of_quota).max(REQUESTS_PER_RUN) {
                return Ok(false);
            }
            self.fetch_run(repo, id)?;
        } else if let Some((repo, id)) = self.newest(|repo| &repo.with_gaps) {
            self.fill_gaps(repo, id)?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// Returns the requests that are left after polls, the backlog's failed jobs, and the queue's passing jobs.
    pub(super) fn requests_for_passing_jobs(&mut self) -> u64 {
        let backlog: u64 = self.repos.iter().map(|repo| repo.backlog.len() as u64).sum();
        // A single pull that has nothing else left takes them all, and waits for the quota's reset where it must.
        if self.polling.is_none() && backlog == 0 {
            return u64::MAX;
        }
        self.spare_requests().saturating_sub(REQUESTS_PER_RUN * backlog + REQUESTS_PER_JOB * self.queue.len() as u64)
    }

    /// Starts a sweep of a repository, unless one is under way, is backing off, or has run recently.
    pub(super) fn start_sweep_if_due(&mut self, no: RepoNo) {
        let now = self.now();
        let repo = &mut self.repos[no];
        let is_older = |time: Option<Timestamp>, age| time.is_none_or(|time| now.duration_since(time) >= age);
        let is_backing_off = repo.sweep_backoff.as_ref().is_some_and(|backoff| now < backoff.until);
        if repo.sweep.is_some() || is_backing_off || !is_older(repo.swept_at, SWEEP_INTERVAL) {
            return;
        }
        let period_start = now.checked_sub(self.source.since).unwrap_or(Timestamp::MIN).max(Timestamp::UNIX_EPOCH);
        // After a long stop, the period reaches back to where the last pull ended.
        let active_since = repo.cursor.map_or(period_start, |cursor| period_start.min(cursor - OVERLAP));
        let is_full = is_older(repo.fully_swept_at, FULL_SWEEP_INTERVAL);
        let is_covered = repo.covered_since.is_some_and(|start| start <= active_since);
        let created_since = match (repo.fully_swept_at, is_full) {
            // If an earlier pull has covered the period, only the runs that can have changed since are listed.
            (None, _) => repo.cursor.filter(|_| is_covered).unwrap_or(active_since) - RUN_LIFETIME,
            (Some(last), true) => last - RUN_LIFETIME,
            (Some(_), false) => now - FULL_SWEEP_INTERVAL,
        };
        self.forge.forget(&repo.name);
        let pages = self.forge.all_runs(&repo.name, created_since, active_since).into();
        repo.sweep = Some(Sweep { pages, started_at: now, active_since, is_full, error: None });
        resume_checkpointed_runs(repo, active_since);
    }

    /// Returns the number of requests that background work may make now.
    fn spare_requests(&mut self) -> u64 {
        let now = self.now();
        let polls_per_hour = self.polling.as_ref().map(Polling::requests_per_hour);
        match (self.forge.api().quota(), polls_per_hour) {
            (None, _) => u64::MAX,
            (Some(quota), None) => quota.usable(),
            (Some(quota), Some(polls_per_hour)) => quota.spare(polls_per_hour, now),
        }
    }

    /// Returns the run with the highest id in any repository. That is the newest, since a server numbers the runs of
    /// all its repositories together.
    fn newest(&self, runs: impl Fn(&Repo<F>) -> &BTreeSet<u64>) -> Option<(RepoNo, u64)> {
        let newest = self.repos.iter().enumerate().filter_map(|(no, repo)| Some((no, *runs(repo).last()?)));
        newest.max_by_key(|&(_, id)| id)
    }

    /// Lists one page of a repository's sweep.
    fn continue_sweep(&mut self, no: RepoNo) -> Result<()> {
        let now = self.now();
        let name = self.repos[no].name.clone();
        let Some(mut sweep) = self.repos[no].sweep.take() else { return Ok(()) };
        let listed = sweep.pages.pop_front().map(|page| self.forge.runs(&name, page)).transpose();
        let (runs, further) = match listed {
            Ok(listed) => listed.unwrap_or_default(),
            Err(error) => {
                sweep.error = Some(self.isolate_error(&name, error)?);
                Default::default()
            }
        };
        let repo = &mut self.repos[no];
        for run in runs.into_iter().filter(|run| was_active_since(run, sweep.active_since)) {
            let id = run.id();
            let is_live = !run.is_over() && self.polling.is_some();
            if repo.open_if_changed(run) {
                if is_live { repo.make_live(id) } else { repo.add_to_backlog(id) }
            }
        }
        sweep.pages.extend(further);
        if !sweep.pages.is_empty() {
            repo.sweep = Some(sweep);
        } else if sweep.error.is_some() {
            repo.sweep_backoff = Some(Backoff::after(repo.sweep_backoff.take(), sweep.error, now));
        } else {
            repo.swept_at = Some(sweep.started_at);
            repo.sweep_backoff = None;
            if sweep.is_full {
                repo.fully_swept_at = repo.swept_at;
                repo.covered_since = Some(repo.covered_since.unwrap_or(Timestamp::MAX).min(sweep.active_since));
            }
        }
        Ok(())
    }
}

/// Takes up the runs that only their checkpoints tell of: those that were left unfinished, and those with gaps.
fn resume_checkpointed_runs<F: Forge>(repo: &mut Repo<F>, active_since: Timestamp) {
    let mut unfinished = Vec::new();
    for (&id, checkpoint) in repo.checkpoints.iter().filter(|(id, _)| !repo.open.contains_key(id)) {
        if checkpoint.finished_at_version.is_none() {
            unfinished.push(id);
        } else if !checkpoint.gaps.is_empty() && checkpoint.updated_at.is_none_or(|time| time >= active_since) {
            repo.with_gaps.insert(id);
        }
    }
    for id in unfinished {
        repo.add_to_backlog(id);
    }
}
