//! Reads the logs of the opened runs that bear on the failed jobs: first those that every answer needs, and then those
//! that may settle a doubt.

use std::sync::Arc;

use jiff::Timestamp;
use whyred_model::Conclusion;
use whyred_triage::{Doubts, Outline};

use super::cancellations::PERMISSION_ADVICE;
use super::finder::RunFinder;
use super::lanes::{Plan, Reach, RunQueue};
use super::own_run::OwnRun;
use super::runs::{Fetcher, ListedRun};
use super::skeleton::Skeleton;
use super::{Purpose, parallel};
use crate::pull::error::{PullError, Result};
use crate::pull::forge::ForgeRun;

/// Other failures are looked for only while a fetch stays within this many requests, or this many for each failed job.
const REQUEST_BUDGET: usize = 30;
const REQUESTS_PER_FAILED_JOB: usize = 10;
/// GitHub answers the request for a log with a redirect to it.
const REQUESTS_PER_LOG: usize = 2;
/// A log that has expired is replaced by the next best. Older ones have expired too, so that is soon given up.
const MAX_ROUNDS: usize = 3;

/// Picks the jobs to read for one failed job.
type Choice<'c> = &'c dyn Fn(&Skeleton<'_>, &Outline) -> Vec<Arc<Outline>>;

impl<F: RunFinder> Fetcher<'_, F> {
    /// Reads the logs without which the failed jobs of these runs have no excerpt, excuse or changes to rely on.
    pub(super) fn read_essential_logs(&self, own_runs: &[OwnRun<F::Run>]) -> Result<()> {
        let failed = Vec::from_iter(own_runs.iter().flat_map(|own| own.failed().map(|(id, _, reach)| (id, reach))));
        self.annotate_possible_timeouts(&Vec::from_iter(failed.iter().map(|&(id, _)| id)))?;
        let lacks_last_pass = |id: u64| failed.iter().any(|(other, reach)| *other == id && reach.lacks_last_pass);
        self.read_chosen(&Vec::from_iter(failed.iter().map(|&(id, _)| id)), &|skeleton, job| {
            let mut wanted = skeleton.history().essential_logs(job);
            if lacks_last_pass(skeleton.listed(job).id) {
                // Another branch's pass would be taken for the last one, so only a sibling serves as the baseline.
                wanted.extend(skeleton.history().nearest_passes(job));
                wanted.retain(|other| {
                    other.conclusion.is_red() || other.run_id == job.run_id || other.created > job.created
                });
            }
            wanted
        })?;
        self.complete_runs_to_store()
    }

    /// Reads what may settle the doubts about the failed jobs of one run. Returns when each failed run started that
    /// the budget has left unread.
    pub(super) fn settle_doubts(
        &self,
        own: &OwnRun<F::Run>,
        doubts: &dyn Fn(u64) -> Doubts,
        failed_jobs: usize,
    ) -> Result<Vec<Timestamp>> {
        let in_doubt = |is_wanted: &dyn Fn(Doubts, Reach) -> bool| {
            let (ids, jobs): (Vec<u64>, _) = own
                .failed()
                .filter(|&(id, _, reach)| is_wanted(doubts(id), reach))
                .map(|(id, job, _)| (id, job.clone()))
                .unzip();
            (ids, Plan { jobs, ..own.plan.clone() })
        };
        let (ids, _) = in_doubt(&|doubts, _| doubts.needs_whole_streak);
        self.read_chosen(&ids, &|skeleton, job| skeleton.history().streaks(job).concat())?;

        let (ids, plan) = in_doubt(&|doubts, reach| doubts.needs_nearest_passes && !reach.lacks_last_pass);
        self.walk_all_branches(&own.run, &plan)?;
        self.read_chosen(&ids, &|skeleton, job| skeleton.history().nearest_passes(job))?;

        let (ids, plan) = in_doubt(&|doubts, _| doubts.needs_other_failures);
        let budget = REQUEST_BUDGET.max(REQUESTS_PER_FAILED_JOB * failed_jobs);
        let unread = self.read_other_failures(own, &ids, &plan, budget)?;
        self.complete_runs_to_store()?;
        Ok(unread)
    }

    /// Reads the failures of these jobs in the recent runs that failed or were run again, the nearest first and as far as
    /// the budget goes. Returns when each of the others started.
    fn read_other_failures(
        &self,
        own: &OwnRun<F::Run>,
        ids: &[u64],
        plan: &Plan,
        budget: usize,
    ) -> Result<Vec<Timestamp>> {
        let Some(start) = plan.last_start() else { return Ok(Vec::new()) };
        // A log from the cache counts too, so that the cache never changes an answer.
        let requests_left =
            || budget.saturating_sub(self.session.page_count() + REQUESTS_PER_LOG * self.texts.logs_read());
        let mut recent = RunQueue::new(self, &own.run, plan.all_branches()).first_page()?;
        recent.retain(|run| F::outline(run).conclusion.is_red() || F::outline(run).was_run_again);
        recent.sort_by_cached_key(|run| F::outline(run).created.duration_since(start).abs());
        // Where a lane is open-ended, an old failure of the base branch could pass for its latest run.
        let is_open_ended = own.failed().any(|(.., reach)| reach.is_open_ended);
        let is_on_base = |run: &F::Run| plan.base.is_some() && F::outline(run).facts.branch == plan.base;
        recent.retain(|run| !(is_open_ended && is_on_base(run)));
        // The lanes have read as much of the failures since the last pass as tells anything.
        let own_branch = F::outline(&own.run).facts;
        let is_in_lane = |run: &F::Run| {
            let facts = F::outline(run).facts;
            let is_on_own_branch =
                facts.branch == own_branch.branch && (facts.branch.is_some() || facts.pr == own_branch.pr);
            (is_on_own_branch || is_on_base(run)) && self.runs.lock().contains_key(&run.id())
        };
        recent.retain(|run| F::outline(run).was_run_again || !is_in_lane(run));

        // A run costs its jobs, its pull request and its workflow file, and a failure its log and its annotations.
        let cost_of_run = 2 + usize::from(plan.reads_definitions) + (REQUESTS_PER_LOG + 1) * ids.len();
        let mut waiting = &recent[..];
        while let Some(batch @ [_, ..]) = waiting.split_off(..waiting.len().min(requests_left() / cost_of_run)) {
            let opened = parallel::map(batch, |run| self.open(run, plan.reads_definitions))?;
            self.read_chosen(ids, &|skeleton, job| {
                let in_batch = opened.iter().flat_map(|run| &run.jobs).filter_map(|listed| skeleton.outline(listed.id));
                let failures = in_batch.filter(|other| other.name == job.name && other.conclusion.is_red());
                let with_cure = |failure: &Outline| {
                    let mut passes = skeleton.history().passes_on_same_commit(failure).into_iter();
                    passes.find(|pass| pass.created > failure.created).into_iter().chain([Arc::new(failure.clone())])
                };
                failures.flat_map(with_cure).collect()
            })?;
        }
        Ok(waiting.iter().map(|run| F::outline(run).created).collect())
    }

    /// Asks why earlier runs of these jobs were cancelled, where a timeout among them would change the verdict: for a job
    /// that timed out itself, and on the base branch since a failure there.
    fn annotate_possible_timeouts(&self, ids: &[u64]) -> Result<()> {
        let runs = self.opened_runs();
        let skeleton = Skeleton::new(self, &runs);
        let mut wanted = Vec::new();
        for job in ids.iter().filter_map(|&id| skeleton.outline(id)) {
            let [_, on_base] = skeleton.history().streaks(job);
            let follows_failure = |other: &Outline| {
                on_base.first().is_some_and(|failure| other.branch == failure.branch && other.created > failure.created)
            };
            let may_matter = |other: &Outline| {
                (other.conclusion, &other.name) == (Conclusion::Cancelled, &job.name)
                    && other.created < job.created
                    && (job.conclusion == Conclusion::TimedOut || follows_failure(other))
            };
            wanted.extend(skeleton.jobs().filter(|(_, other)| may_matter(other)).map(|(listed, _)| listed));
        }
        self.annotate(&wanted)?;
        if !wanted.is_empty() && self.texts.are_annotations_refused() && self.options.purpose == Purpose::Explain {
            let why =
                format!("only annotations tell whether the base branch's latest job timed out; {PERMISSION_ADVICE}");
            return Err(PullError::Forbidden(why));
        }
        Ok(())
    }

    /// Reads the logs that `choose` picks for each of these jobs. It asks again if some of them turn out to be gone.
    fn read_chosen(&self, ids: &[u64], choose: Choice<'_>) -> Result<()> {
        let runs = self.opened_runs();
        for _ in 0..MAX_ROUNDS {
            let skeleton = Skeleton::new(self, &runs);
            let chosen = ids.iter().filter_map(|&id| skeleton.outline(id)).flat_map(|job| choose(&skeleton, job));
            let unread =
                Vec::from_iter(chosen.map(|job| skeleton.listed(&job)).filter(|job| self.texts.is_unread(job)));
            self.read(&unread)?;
            if unread.iter().all(|job| self.texts.why_no_log(job).is_none()) {
                break;
            }
        }
        Ok(())
    }

    /// Reads all failures of the runs that are to be stored. A store takes a pass on the same commit for proof that a
    /// failure is flaky unless its log shows other versions, so those passes are read too.
    fn complete_runs_to_store(&self) -> Result<()> {
        if self.options.purpose != Purpose::Store {
            return Ok(());
        }
        // The store may have a failure that one of these runs has passed.
        let opened = Vec::from_iter(self.opened.lock().values().cloned());
        parallel::map(&opened, |run| self.open_runs_on_commit(run, true))?;
        let runs = self.opened_runs();
        runs.iter().try_for_each(|run| self.read_failures(run, None))?;
        let skeleton = Skeleton::new(self, &runs);
        let failed = skeleton.jobs().filter(|(_, job)| job.conclusion.is_red()).map(|(listed, _)| listed.id);
        self.read_chosen(&Vec::from_iter(failed), &|skeleton, job| skeleton.history().passes_on_same_commit(job))
    }

    fn opened_runs(&self) -> Vec<Arc<ListedRun>> {
        self.runs.lock().values().cloned().collect()
    }
}
