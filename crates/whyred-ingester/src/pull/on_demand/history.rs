//! Reads the logs of the opened runs that bear on the failed jobs: first those that every answer needs, and then those
//! that may settle a doubt.

use std::sync::Arc;

use whyred_model::Conclusion;
use whyred_triage::{Doubts, Outline};

use super::finder::{RunFilter, RunFinder, RunOutline};
use super::lanes::{Plan, Reach, RunQueue};
use super::own_run::OwnRun;
use super::runs::{Fetcher, ListedRun};
use super::skeleton::Skeleton;
use super::{Purpose, parallel};
use crate::pull::error::Result;
use crate::pull::forge::ListedJob;

/// Other failures are looked for only while a fetch stays within this many requests, or this many for each failed job.
const REQUEST_BUDGET: usize = 30;
const REQUESTS_PER_FAILED_JOB: usize = 10;
/// A diagnosis draws on this many other failures at most.
const MAX_OTHER_FAILURES: usize = 8;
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
                // Another branch's pass would be taken for the last one, and the oldest failure for the first.
                wanted.retain(|other| {
                    other.conclusion.is_red() || other.run_id == job.run_id || other.created > job.created
                });
            }
            wanted
        })?;
        self.complete_runs_to_store()
    }

    /// Reads what may settle the doubts about the failed jobs of one run.
    pub(super) fn settle_doubts(
        &self,
        own: &OwnRun<F::Run>,
        doubts: &dyn Fn(u64) -> Doubts,
        failed_jobs: usize,
    ) -> Result<()> {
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

        let (ids, plan) = in_doubt(&|doubts, reach| doubts.needs_nearest_pass && !reach.lacks_last_pass);
        self.walk_all_branches(&own.run, &plan)?;
        self.read_chosen(&ids, &|skeleton, job| skeleton.history().nearest_passes(job))?;

        // Where a lane is open-ended, an old failure of the base branch could pass for its latest run.
        let (ids, plan) = in_doubt(&|doubts, reach| doubts.needs_other_failures && !reach.is_open_ended);
        let budget = REQUEST_BUDGET.max(REQUESTS_PER_FAILED_JOB * failed_jobs);
        self.read_other_failures(own, &ids, &plan, budget)?;
        self.complete_runs_to_store()
    }

    /// Reads the failures of these jobs in the latest runs that failed or were run again, as far as the budget goes.
    fn read_other_failures(&self, own: &OwnRun<F::Run>, ids: &[u64], plan: &Plan, budget: usize) -> Result<()> {
        let Some(until) = plan.last_start() else { return Ok(()) };
        // A run costs its jobs, its pull request and its workflow file, and each failure its log and its annotations.
        let cost_of_run = 2 + usize::from(plan.reads_definitions) + 2 * ids.len();
        let affordable = budget.saturating_sub(self.session.requests() + 1) / cost_of_run;
        let has_unknown_base = own.failed().any(|(_, _, reach)| reach.is_open_ended);
        let may_have_failure = |run: &RunOutline| {
            let is_on_base = plan.base.is_some() && run.facts.branch == plan.base && !run.is_of_pull_request;
            (run.conclusion.is_red() || run.was_run_again) && run.created < until && !(is_on_base && has_unknown_base)
        };
        let (mut queue, mut runs) = (RunQueue::new(self, &own.run, RunFilter::All(Some(until))), Vec::new());
        while runs.len() < affordable.min(MAX_OTHER_FAILURES)
            && let Some(run) = queue.next(may_have_failure)?
        {
            runs.push(run);
        }
        let opened = parallel::map(&runs, |run| self.open(run, plan.reads_definitions))?;
        let is_opened = |job: &ListedJob| opened.iter().flat_map(|run| &run.jobs).any(|other| other.id == job.id);
        self.read_chosen(ids, &|skeleton, job| {
            let history = skeleton.history();
            let mut failures = history.related(job).failed;
            failures.retain(|failure| is_opened(skeleton.listed(failure)));
            let cure = |failure: &Arc<Outline>| {
                history.passes_on_same_commit(failure).into_iter().find(|pass| pass.created > failure.created)
            };
            let cures = Vec::from_iter(failures.iter().filter_map(cure));
            [failures, cures].concat()
        })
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
        self.annotate(&wanted)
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
