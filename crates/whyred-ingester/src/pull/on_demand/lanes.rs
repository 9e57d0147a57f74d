//! Lists the runs before a failed one, newest first, until each of its failed jobs has passed.
//!
//! A lane is one such list: the run's own branch, its base branch, or all branches. A lane is opened without gaps, since
//! a pass that was skipped would make an older failure look like the latest one.

use std::cmp::Reverse;
use std::collections::{HashSet, VecDeque};

use jiff::{SignedDuration, Timestamp};
use reqwest::Url;
use whyred_model::Conclusion;
use whyred_triage::{FLAKY_WITHIN, SIMULTANEOUS, TRUNK_NAMES};

use super::finder::{RunFilter, RunFinder, RunOutline};
use super::parallel;
use super::runs::{Fetcher, ListedRun};
use crate::pull::error::Result;
use crate::pull::forge::ForgeRun;

/// A lane lists the jobs of at most this many runs.
pub(super) const MAX_RUNS_OPENED: usize = 30;
const MAX_PAGES: usize = 4;
/// A job that this many runs in a row do not have, or have skipped, is taken not to run on their branch.
const MAX_RUNS_WITHOUT_JOB: usize = 5;
/// The run just before is mostly enough. Each further batch of runs that are opened at once is this many times larger.
const BATCH_GROWTH: usize = 3;
/// The most runs on the same commit that are opened, before and after the failed run.
const RUNS_ON_COMMIT: (usize, usize) = (2, 8);

/// Says what history is wanted for the failed jobs of one run.
#[derive(Clone, PartialEq)]
pub(super) struct Plan {
    pub(super) jobs: Vec<SoughtJob>,
    pub(super) pr: Option<u64>,
    pub(super) base: Option<String>,
    /// True if only a workflow file tells which jobs are the same as these, since their names do not show their matrix.
    pub(super) reads_definitions: bool,
}

/// A failed job whose earlier runs are wanted.
#[derive(Clone, PartialEq)]
pub(super) struct SoughtJob {
    pub(super) name: String,
    pub(super) started: Timestamp,
}

/// What one lane has shown of one job.
#[derive(Clone, Copy, Default)]
pub(super) struct Trace {
    has_passed: bool,
    /// The job has failed since its last pass.
    has_failed: bool,
    runs_without_job: usize,
    /// The lane ended at a limit, so it has older runs that were not opened.
    is_cut: bool,
}

/// What all lanes have shown of one job.
#[derive(Clone, Copy)]
pub(super) struct Reach {
    /// The job's own or base branch has failed for longer than was fetched, so its last pass is not known.
    pub(super) lacks_last_pass: bool,
    /// A lane has older runs that were not opened, with no pass before them.
    pub(super) is_open_ended: bool,
}

/// Yields the runs of one list, the one that started last first.
pub(super) struct RunQueue<'q, F: RunFinder> {
    fetcher: &'q Fetcher<'q, F>,
    like: &'q F::Run,
    filter: RunFilter<'q>,
    waiting: VecDeque<F::Run>,
    seen: HashSet<u64>,
    next_page: Option<Url>,
    pages: usize,
}

impl<'q, F: RunFinder> RunQueue<'q, F> {
    pub(super) fn new(fetcher: &'q Fetcher<'q, F>, like: &'q F::Run, filter: RunFilter<'q>) -> Self {
        let seen = HashSet::from([like.id()]);
        Self { fetcher, like, filter, waiting: VecDeque::new(), seen, next_page: None, pages: 0 }
    }

    /// Returns the runs of the first page.
    pub(super) fn first_page(mut self) -> Result<Vec<F::Run>> {
        self.add_page()?;
        Ok(self.waiting.into())
    }

    /// Returns the next run that `fits`, and fetches pages as needed.
    fn next(&mut self, fits: impl Fn(&RunOutline) -> bool) -> Result<Option<F::Run>> {
        loop {
            match self.waiting.pop_front() {
                Some(run) if fits(&F::outline(&run)) => return Ok(Some(run)),
                Some(_) => {}
                None if self.pages == 0 || (self.next_page.is_some() && self.pages < MAX_PAGES) => self.add_page()?,
                None => return Ok(None),
            }
        }
    }

    fn add_page(&mut self) -> Result<()> {
        let Fetcher { forge, repo, .. } = self.fetcher;
        let (runs, next_page) = forge.fork(false).list(repo, self.like, self.filter, self.next_page.take())?;
        (self.next_page, self.pages) = (next_page, self.pages + 1);
        self.add(runs);
        Ok(())
    }

    fn add(&mut self, runs: Vec<F::Run>) {
        self.waiting.extend(runs.into_iter().filter(|run| self.seen.insert(run.id())));
        // A re-run counts from its own start, unless that came after the failed run's.
        let own_start = F::outline(self.like).started;
        self.waiting.make_contiguous().sort_by_cached_key(|run| {
            let RunOutline { created, started, .. } = F::outline(run);
            Reverse((if started < own_start { started } else { created }, run.id()))
        });
    }
}

impl<F: RunFinder> Fetcher<'_, F> {
    /// Opens the runs that the failed jobs of `run` are judged by. Returns how far that got for each job of the plan.
    pub(super) fn open_history(&self, run: &F::Run, plan: &Plan) -> Result<Vec<Reach>> {
        if plan.jobs.is_empty() {
            return Ok(Vec::new());
        }
        let branches = || parallel::join(|| self.walk_own_branch(run, plan), || self.walk_base_branch(run, plan));
        let (on_commit, (own, base)) =
            parallel::join(|| self.open_runs_on_commit(run, plan.reads_definitions), branches);
        let traces = Vec::from_iter(own?.into_iter().zip(base?));
        on_commit?;
        let reach = |(own, base): &(Trace, Trace)| Reach {
            lacks_last_pass: (own.is_cut && own.has_failed) || (!own.has_passed && base.is_cut && base.has_failed),
            is_open_ended: own.is_cut || base.is_cut,
        };
        let is_without_pass =
            |traces: &(Trace, Trace)| !traces.0.has_passed && !traces.1.has_passed && !reach(traces).lacks_last_pass;
        let without_pass = plan.jobs.iter().zip(&traces).filter(|(_, traces)| is_without_pass(traces));
        self.walk_all_branches(
            run,
            &Plan { jobs: without_pass.map(|(job, _)| job.clone()).collect(), ..plan.clone() },
        )?;
        Ok(traces.iter().map(reach).collect())
    }

    /// Opens the runs of any branch, until each job has passed.
    pub(super) fn walk_all_branches(&self, run: &F::Run, plan: &Plan) -> Result<()> {
        let queue = RunQueue::new(self, run, plan.all_branches());
        self.walk(queue, plan, None, None, |_| true).map(drop)
    }

    fn walk_own_branch(&self, run: &F::Run, plan: &Plan) -> Result<Vec<Trace>> {
        let own = F::outline(run);
        let fits = |other: &RunOutline| {
            other.is_of_pull_request == own.is_of_pull_request && other.facts.branch == own.facts.branch
        };
        let queue =
            RunQueue::new(self, run, RunFilter::SameBranch(plan.last_start().filter(|_| !own.is_of_pull_request)));
        self.walk(queue, plan, Some(&self.list_jobs(run)?), plan.pr, fits)
    }

    /// Walks the base branch. For a branch without a pull request, that is the first usual trunk that has the jobs.
    fn walk_base_branch(&self, run: &F::Run, plan: &Plan) -> Result<Vec<Trace>> {
        let own = F::outline(run);
        let is_trunk = !own.is_of_pull_request && own.facts.branch.is_some_and(|name| TRUNK_NAMES.contains(&&*name));
        let bases = match &plan.base {
            Some(base) => vec![base.as_str()],
            None => TRUNK_NAMES.into_iter().filter(|_| !is_trunk).collect(),
        };
        let mut traces = vec![Trace::default(); plan.jobs.len()];
        for base in bases {
            let fits = |other: &RunOutline| !other.is_of_pull_request && other.facts.branch.as_deref() == Some(base);
            let queue = || RunQueue::new(self, run, RunFilter::Branch(base, plan.last_start().unwrap_or_default()));
            // A list with a filter can lag, and so lack the run that has fixed the branch. If the branch looks red, the list
            // without a filter is asked for at once.
            let unfiltered = || self.forge.fork(false).list(&self.repo, run, RunFilter::All(None), None);
            let ask_ahead = || {
                let latest = queue().next(fits).ok().flatten();
                _ = latest.filter(|latest| F::outline(latest).conclusion.is_red()).map(|_| unfiltered());
            };
            traces = parallel::join(ask_ahead, || self.walk(queue(), plan, None, None, fits)).1?;
            if traces.iter().any(|trace| trace.has_failed) {
                let mut queue = queue();
                queue.add_page()?;
                queue.add(unfiltered()?.0);
                traces = self.walk(queue, plan, None, None, fits)?;
            }
            if traces.iter().any(|trace| trace.has_passed || trace.has_failed) {
                break;
            }
        }
        Ok(traces)
    }

    /// Opens the runs that fit, until each job has passed. The attempts of `own_run` come before them. With `pr`, the jobs
    /// of other pull requests do not count.
    fn walk(
        &self,
        mut queue: RunQueue<'_, F>,
        plan: &Plan,
        own_run: Option<&ListedRun>,
        pr: Option<u64>,
        fits: impl Fn(&RunOutline) -> bool,
    ) -> Result<Vec<Trace>> {
        let mut traces = vec![Trace::default(); plan.jobs.len()];
        for (job, trace) in plan.jobs.iter().zip(&mut traces) {
            own_run.into_iter().for_each(|run| _ = trace.take_outcomes(job, run, None));
        }
        let (mut opened, mut batch_size) = (0, 1);
        let mut has_ended = false;
        while opened < MAX_RUNS_OPENED && !has_ended {
            let sought = plan.jobs.iter().zip(&traces).filter(|(_, trace)| trace.is_sought());
            let Some(until) = sought.map(|(job, _)| job.started).max() else { break };
            let is_wanted =
                |run: &RunOutline| fits(run) && run.created < until && run.conclusion != Conclusion::Skipped;
            let mut batch: Vec<F::Run> = Vec::new();
            // Nothing before a run that passed is likely to be needed.
            while batch.len() < batch_size.min(MAX_RUNS_OPENED - opened)
                && !has_ended
                && batch.last().is_none_or(|last| F::outline(last).conclusion != Conclusion::Success)
            {
                match queue.next(is_wanted)? {
                    Some(run) => batch.push(run),
                    None => has_ended = true,
                }
            }
            for (run, listed) in batch.iter().zip(parallel::map(&batch, |run| self.open(run, plan.reads_definitions))?)
            {
                let run = F::outline(run);
                let has_run_all = run.conclusion.has_outcome();
                for (job, trace) in plan.jobs.iter().zip(&mut traces).filter(|(_, trace)| !trace.has_passed) {
                    if trace.take_outcomes(job, &listed, pr) {
                        trace.runs_without_job = 0;
                    } else if has_run_all && run.created < job.started {
                        trace.runs_without_job += 1;
                    }
                }
            }
            opened += batch.len();
            batch_size = (batch_size * BATCH_GROWTH).min(MAX_RUNS_OPENED);
        }
        let has_older_runs = !has_ended || queue.next_page.is_some();
        traces.iter_mut().for_each(|trace| trace.is_cut = has_older_runs && !trace.has_passed);
        Ok(traces)
    }

    /// Opens the other runs that may have tested the same code: the nearest earlier ones, and later ones until one passed.
    pub(super) fn open_runs_on_commit(&self, run: &F::Run, reads_definitions: bool) -> Result<()> {
        let own = F::outline(run);
        // Only a run of the same pull request can have the same merge commit, and that list is fetched anyway.
        let filter = if own.is_of_pull_request { RunFilter::SameBranch(None) } else { RunFilter::SameCommit };
        let (mut runs, _) = self.forge.fork(false).list(&self.repo, run, filter, None)?;
        runs.retain(|other| {
            let theirs = F::outline(other);
            other.id() != run.id()
                && (&theirs.facts.sha, &theirs.facts.event) == (&own.facts.sha, &own.facts.event)
                && theirs.started.duration_since(own.started).abs() <= SignedDuration::from_micros(FLAKY_WITHIN)
        });
        runs.sort_by_cached_key(|other| F::outline(other).started);
        let (earlier, later) = runs.split_at(runs.partition_point(|other| F::outline(other).started < own.started));
        let first_pass = later.iter().position(|other| F::outline(other).conclusion == Conclusion::Success);
        let later = later.iter().take(first_pass.map_or(usize::MAX, |pass| pass + 1).min(RUNS_ON_COMMIT.1));
        let wanted = Vec::from_iter(earlier.iter().rev().take(RUNS_ON_COMMIT.0).chain(later));
        parallel::map(&wanted, |run| self.open(run, reads_definitions)).map(drop)
    }
}

impl Plan {
    /// Returns the filter for the runs of all branches. It reaches past the jobs, as far as a failure counts as simultaneous.
    pub(super) fn all_branches(&self) -> RunFilter<'static> {
        RunFilter::All(
            self.last_start().and_then(|start| start.checked_add(SignedDuration::from_micros(SIMULTANEOUS)).ok()),
        )
    }

    /// Returns when the last of the jobs started. No later run comes before any of them.
    pub(super) fn last_start(&self) -> Option<Timestamp> {
        self.jobs.iter().map(|job| job.started).max()
    }
}

impl Trace {
    fn is_sought(&self) -> bool {
        !self.has_passed && self.runs_without_job < MAX_RUNS_WITHOUT_JOB
    }

    /// Notes how the job ended in the attempts of a run, before it started itself. Returns false if it ended in none.
    fn take_outcomes(&mut self, job: &SoughtJob, run: &ListedRun, pr: Option<u64>) -> bool {
        let mut has_outcome = false;
        // Later attempts are listed after earlier ones.
        for other in run.jobs.iter().rev().map(|other| &other.record.api) {
            let is_earlier_run = other.name.as_ref() == Some(&job.name)
                && other.created < Some(job.started)
                && (pr.is_none() || other.pr == pr);
            let Some(conclusion) = other.conclusion.filter(|_| is_earlier_run && !self.has_passed) else { continue };
            self.has_passed |= conclusion == Conclusion::Success;
            self.has_failed |= conclusion.is_red();
            has_outcome |= conclusion.has_outcome();
        }
        has_outcome
    }
}
