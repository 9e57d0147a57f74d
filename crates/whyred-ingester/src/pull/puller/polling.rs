//! Schedules a daemon's polls in rounds. A round looks once at each repository's recent runs and at each run that is
//! under way.
//!
//! A round starts every `interval`. Where the quota cannot pay for that, pauses between the polls stretch the round.

use std::collections::VecDeque;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::repo::Repo;
use super::state::{OVERLAP, Poll, Polling, Puller, RepoNo, TARGET_ROUND};
use crate::pull::clock::time_until;
use crate::pull::error::Result;
use crate::pull::forge::{Forge, ForgeRun};
use crate::pull::webhook::RunUpdate;

/// Each push changes the list of an owner's repositories, so asking for it is seldom free.
const REPO_LIST_INTERVAL: SignedDuration = SignedDuration::from_mins(5);

impl<F: Forge> Puller<'_, F> {
    pub(super) fn note_run_updates(&mut self, run_updates: impl Iterator<Item = RunUpdate>) {
        self.polling().run_updates.extend(run_updates);
    }

    pub(super) fn time_to_next_poll(&mut self) -> Duration {
        let now = self.now();
        let polling = self.polling();
        let is_waiting = !polling.round.is_empty() || !polling.run_updates.is_empty();
        time_until(if is_waiting { polling.paused_until } else { polling.next_round_at }, now)
    }

    /// Makes the next poll, if one is due and the quota allows it. Returns whether it did.
    pub(super) fn poll_if_due(&mut self) -> Result<bool> {
        let now = self.now();
        let polling = self.polling();
        if polling.round_started_at.is_none() && now >= polling.next_round_at {
            self.start_round()?;
        }
        if now < self.polling().paused_until {
            return Ok(false);
        }
        let Some(poll) = self.next_poll()? else { return Ok(false) };
        let cost = match poll {
            Poll::RecentRuns(repo) => self.poll_recent_runs(repo)?,
            Poll::Run(repo, id) if self.repos[repo].live.contains(&id) => self.fetch_run(repo, id)?,
            Poll::Run(..) => 0,
        };
        let pause = self.forge.api().quota().map(|quota| quota.pause_after_polls(cost, now));
        let polling = self.polling();
        polling.paused_until = now + pause.unwrap_or_default();
        if !polling.was_last_from_webhook {
            polling.round_cost += cost;
        }
        Ok(true)
    }

    /// Shows in the source's status that it has caught up, or what it could not fetch.
    pub(super) fn end_round_if_done(&mut self) -> Result<()> {
        let now = self.now();
        let reporter = self.reporter;
        let polling = self.polling();
        if polling.round.is_empty()
            && let Some(start) = polling.round_started_at.take()
        {
            polling.last_round_cost = std::mem::take(&mut polling.round_cost);
            polling.is_status_due = true;
            // A source counts as stale after a few intervals, so this must allow for rounds that the quota stretches.
            let interval = time_until(now, start).min(TARGET_ROUND).max(polling.interval);
            reporter.update(|status| status.interval_seconds = Some(interval.as_secs_f64().ceil() as u32));
        }
        // Until its first sweep has ended, nothing shows how many older runs a repository has.
        let is_starting = |repo: &Repo<F>| repo.swept_at.is_none() && repo.sweep.is_some();
        if !self.polling().is_status_due || self.repos.iter().any(is_starting) {
            return Ok(());
        }
        self.polling().is_status_due = false;
        self.deliver()?;
        match self.repos.iter().flat_map(Repo::errors).next() {
            Some((subject, why)) => reporter.fail(&format!("{subject}: {why}")),
            None => reporter.catch_up(),
        }
        Ok(())
    }

    /// Drops a round that an error has cut short, so that it does not count as catching up.
    pub(super) fn abandon_round(&mut self) {
        let polling = self.polling();
        polling.round.clear();
        polling.round_started_at = None;
        polling.is_status_due = false;
        polling.round_cost = 0;
    }

    fn polling(&mut self) -> &mut Polling {
        self.polling.as_mut().expect("only a daemon polls")
    }

    fn start_round(&mut self) -> Result<()> {
        let now = self.now();
        self.polling().next_round_at = now.checked_add(self.polling().interval).unwrap_or(Timestamp::MAX);
        let repos = self.repos_in_scope()?;
        for &repo in repos.iter() {
            self.start_sweep_if_due(repo);
        }
        let mut round = VecDeque::from_iter(repos.into_iter().map(Poll::RecentRuns));
        for (no, repo) in self.repos.iter_mut().enumerate() {
            repo.wake_retries(now);
            // A new run is first looked at early in its round. It stays early, or its next look would be two rounds away.
            round.extend(repo.live.iter().rev().map(|&id| Poll::Run(no, id)));
        }
        let polling = self.polling();
        polling.round = round;
        polling.round_started_at = Some(now);
        Ok(())
    }

    fn repos_in_scope(&mut self) -> Result<Vec<RepoNo>> {
        let now = self.now();
        let source = self.source;
        let known = self.polling().repos.clone();
        let names = match known {
            Some((repos, listed_at)) if now.duration_since(listed_at) < REPO_LIST_INTERVAL => return Ok(repos),
            Some((repos, _)) => match self.forge.repos(&source.scope) {
                Ok(names) => names,
                // The repositories that are known can be polled meanwhile.
                Err(error) => return self.isolate_error(&source.scope, error).map(|_| repos),
            },
            None => self.forge.repos(&source.scope)?,
        };
        let repos = names.iter().map(|name| self.repo(name)).collect::<Result<Vec<_>>>()?;
        // A repository that has left the scope is no longer listed, so its errors would never be cleared.
        for (_, repo) in self.repos.iter_mut().enumerate().filter(|(no, _)| !repos.contains(no)) {
            repo.poll_error = None;
            repo.sweep_backoff = None;
        }
        self.polling().repos = Some((repos.clone(), now));
        Ok(repos)
    }

    /// Returns the next poll. It alternates between the runs that webhooks have named and the current round.
    fn next_poll(&mut self) -> Result<Option<Poll>> {
        let polling = self.polling();
        let is_turn_of_webhook = !polling.was_last_from_webhook || polling.round.is_empty();
        let run_update = if is_turn_of_webhook { polling.run_updates.shift_remove_index(0) } else { None };
        polling.was_last_from_webhook = run_update.is_some();
        let Some(RunUpdate { repo, run: id }) = run_update else { return Ok(polling.round.pop_front()) };
        let no = self.repo(&repo)?;
        let repo = &mut self.repos[no];
        repo.make_live(id);
        // A run that was over has been started again, so what is known of it is out of date.
        repo.open.entry(id).or_default().run.take_if(|run| run.is_over());
        self.polling().round.retain(|poll| *poll != Poll::Run(no, id));
        Ok(Some(Poll::Run(no, id)))
    }

    /// Lists a repository's recent runs, and puts the new or changed ones first in the round. Returns the requests
    /// spent.
    fn poll_recent_runs(&mut self, no: RepoNo) -> Result<u64> {
        let now = self.now();
        let spent_before = self.forge.api().spent();
        let name = self.repos[no].name.clone();
        let since = self.repos[no].polled_at.unwrap_or(now) - OVERLAP;
        let mut pages = VecDeque::from(self.forge.recent_runs(&name, since));
        self.repos[no].poll_error = None;
        while let Some(page) = pages.pop_front() {
            let (runs, further) = match self.forge.runs(&name, page) {
                Ok(listed) => listed,
                Err(error) => {
                    self.repos[no].poll_error = Some(self.isolate_error(&name, error)?);
                    return Ok(self.forge.api().spent() - spent_before);
                }
            };
            pages.extend(further);
            for run in runs.into_iter().filter(|run| was_active_since(run, since)) {
                let id = run.id();
                let repo = &mut self.repos[no];
                if repo.open_if_changed(run) && !repo.live.contains(&id) {
                    repo.make_live(id);
                    self.polling().round.push_front(Poll::Run(no, id));
                }
            }
        }
        self.repos[no].polled_at = Some(now);
        Ok(self.forge.api().spent() - spent_before)
    }
}

/// Returns true if the run is under way, or may have changed since this time.
pub(super) fn was_active_since(run: &impl ForgeRun, since: Timestamp) -> bool {
    !run.is_over() || run.updated_at().is_none_or(|time| time >= since)
}
