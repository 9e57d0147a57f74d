//! Fetches a run that is to be explained: its failed jobs, and meanwhile the lists of jobs of its history.

use std::sync::Arc;

use whyred_model::messages::Meaning;
use whyred_model::{Conclusion, Job, JobId, Matrix, Record};
use whyred_triage::count;

use super::cancellations::{PERMISSION_ADVICE, has_failed_sibling};
use super::finder::RunFinder;
use super::lanes::{MAX_RUNS_OPENED, Plan, Reach, SoughtJob};
use super::runs::{Fetcher, ListedRun};
use super::texts::NoLog;
use super::{Purpose, parallel};
use crate::pull::address::Subject;
use crate::pull::error::{PullError, Result};
use crate::pull::forge::{ForgeRun, Gap, ListedJob};

/// A run that is to be explained.
pub(super) struct OwnRun<R> {
    pub(super) run: R,
    pub(super) listed: Arc<ListedRun>,
    /// The attempt to explain. It is None if the run has no job yet.
    pub(super) attempt: Option<u32>,
    /// The id of the job that the address names. For a later attempt's copy of a job, it is the original's.
    pub(super) named_job: Option<u64>,
    /// The id of each job of the plan.
    pub(super) failed_jobs: Vec<u64>,
    pub(super) plan: Plan,
    /// How far the history of each job of the plan goes, or why it could not be fetched.
    pub(super) reach: Result<Vec<Reach>>,
}

impl<R> OwnRun<R> {
    /// Iterates over the failed jobs, each with its id and the reach of its history.
    pub(super) fn failed(&self) -> impl Iterator<Item = (u64, &SoughtJob, Reach)> {
        let jobs = self.failed_jobs.iter().zip(&self.plan.jobs).zip(self.reach.as_deref().unwrap_or_default());
        jobs.map(|((&id, job), &reach)| (id, job, reach))
    }
}

impl<F: RunFinder> Fetcher<'_, F> {
    /// Fetches the failed jobs of a run, and opens the runs of their history.
    pub(super) fn fetch_own_run(&self, run: &F::Run, subject: &Subject) -> Result<OwnRun<F::Run>> {
        let bare = self.list_jobs(run)?;
        let (attempt, named_job) = chosen_attempt(&bare, subject)?;
        let jobs = self.jobs_of_attempt(&bare, attempt);
        let has_trouble = jobs.iter().any(|(_, job)| is_trouble(job.summary.conclusion));
        // The history is asked for at once, on a guess. It is wrong only where the run's own facts are not enough.
        let guess = plan(&jobs, &Job::merge(JobId(0), Vec::new(), &[&Record::of_api(F::outline(run).facts)]));
        let own = || parallel::join(|| self.open(run, has_trouble), || self.read_failures(&bare, attempt));
        let (guessed_reach, (listed, read)) = parallel::join(|| self.open_history(run, &guess), own);
        let (listed, ()) = (listed?, read?);

        // An attempt that failed before it started any job has only now got the job that stands for it.
        let (attempt, _) = chosen_attempt(&listed, subject)?;
        let jobs = self.jobs_of_attempt(&listed, attempt);
        let plan = jobs.first().map_or_else(|| guess.clone(), |(_, job)| plan(&jobs, job));
        // A store takes such a run as it does from a source, which fills the gap later.
        let needs_base = !plan.jobs.is_empty() && self.options.purpose == Purpose::Explain;
        let reach = if needs_base && listed.gaps.contains(&Gap::PullRequest) {
            Err(PullError::Unusable(
                "the run's pull request cannot be read, so its base branch is not known".to_owned(),
            ))
        } else if plan == guess {
            guessed_reach
        } else {
            self.open_history(run, &plan)
        };
        let failed_jobs = jobs.iter().filter(|(listed, job)| is_sought(listed, job)).map(|(job, _)| job.id).collect();
        Ok(OwnRun { run: run.clone(), listed: listed.clone(), attempt, named_job, failed_jobs, plan, reach })
    }

    /// Reads the failed jobs of an attempt, or of all attempts. That includes those which GitHub calls cancelled.
    pub(super) fn read_failures(&self, run: &ListedRun, attempt: Option<u32>) -> Result<()> {
        let with = |is_wanted: fn(Conclusion) -> bool| {
            let jobs = self.jobs_of_attempt(run, attempt).into_iter();
            Vec::from_iter(jobs.filter(|(_, job)| is_wanted(job.summary.conclusion)).map(|(listed, _)| listed))
        };
        // A job that timed out in an earlier attempt still counts if it was not run again.
        let is_last = |job: &&ListedJob| {
            let (own, others) = (&job.record.api, run.jobs.iter().filter(|other| other.may_have_log));
            let mut later = others.map(|other| &other.record.api).filter(|other| other.attempt > own.attempt);
            attempt.is_none()
                || (own.attempt <= attempt && !later.any(|other| other.name == own.name && other.attempt <= attempt))
        };
        let (failed, last) = (with(Conclusion::is_red), Vec::from_iter(run.jobs.iter().filter(is_last)));
        let (read, annotated) = parallel::join(|| self.read(&failed), || self.annotate_cancelled(&last));
        read.and(annotated)?;
        self.read(&with(Conclusion::is_red))
    }

    /// Returns the jobs that the explanation of an attempt has, or with None the jobs of all attempts.
    fn jobs_of_attempt<'r>(&self, run: &'r ListedRun, attempt: Option<u32>) -> Vec<(&'r ListedJob, Job)> {
        let all = self.merged(run);
        let counts = |job: &Job| job.summary.counts_in_attempt(attempt, all.iter().map(|(_, job)| &job.summary));
        all.iter().filter(|(_, job)| attempt.is_none() || counts(job)).cloned().collect()
    }

    /// Returns the ids of the child pipelines with which the run's trigger jobs have failed.
    pub(super) fn failed_children(&self, own: &OwnRun<F::Run>) -> Vec<u64> {
        self.jobs_of_attempt(&own.listed, own.attempt).iter().filter_map(|(job, _)| job.failed_child).collect()
    }

    /// Says that the run has not ended, and for which jobs the history ended too soon.
    pub(super) fn notes_on(&self, own: &OwnRun<F::Run>) -> Vec<String> {
        let facts = F::outline(&own.run).facts;
        let number = facts.run.unwrap_or_else(|| own.run.id().to_string());
        let name = format!("{} #{number}", facts.workflow.as_deref().unwrap_or("run"));
        let jobs = self.jobs_of_attempt(&own.listed, own.attempt);
        let unfinished = jobs.iter().filter(|(job, _)| !job.is_over).count() as u64;
        let is_last_attempt = self.merged(&own.listed).iter().all(|(_, job)| job.summary.attempt <= own.attempt);
        let mut notes = Vec::new();
        if unfinished > 0 {
            let jobs = count(jobs.len() as u64, "job");
            notes.push(format!(
                "{name} is still in progress, with {unfinished} of {jobs} to go; this is how far it has got"
            ));
        } else if !is_last_attempt {
            notes.push(format!("{name} has been run again since this attempt"));
        } else if !own.run.is_over() && !own.listed.has_own_job {
            notes.push(format!("{name} is still in progress; this is how far it has got"));
        } else if jobs.is_empty() && own.run.is_over() {
            notes.push(format!("{name} ended before it started any job"));
        }
        let named = jobs.iter().find(|(listed, _)| Some(listed.id) == own.named_job).map(|(_, job)| &job.summary);
        if let Some(job) = named.filter(|job| job.conclusion == Conclusion::Success && !own.failed_jobs.is_empty()) {
            notes.push(format!(
                "`{}` has passed; the address of its run explains the jobs that failed",
                job.display_name()
            ));
        }
        for (_, job, _) in own.failed().filter(|(.., reach)| reach.lacks_last_pass) {
            notes.push(format!(
                "`{}` has no pass in the runs that were fetched, up to {MAX_RUNS_OPENED} of each branch, so what changed is \
                 not known; `whyred sync` fetches all runs",
                job.name
            ));
        }
        notes
    }

    /// Returns an error message if the run has a cancelled job that may have timed out, and the token cannot find out.
    pub(super) fn unknown_cancellation(&self, own: &OwnRun<F::Run>) -> Option<String> {
        let jobs = Vec::from_iter(self.jobs_of_attempt(&own.listed, own.attempt).into_iter().map(|(listed, _)| listed));
        let is_unknown = |job: &&&ListedJob| {
            job.has_started
                && job.record.api.conclusion == Some(Conclusion::Cancelled)
                && !has_failed_sibling(job, &jobs)
        };
        let job = jobs.iter().find(is_unknown).filter(|_| self.texts.are_annotations_refused())?;
        let name = job.record.api.name.as_deref()?;
        Some(format!("only its annotations tell whether `{name}` was cancelled or timed out; {PERMISSION_ADVICE}"))
    }

    /// Returns the failed jobs that should have a log and have none, each with the reason.
    pub(super) fn missing_logs<'r>(&self, own: &'r OwnRun<F::Run>) -> impl Iterator<Item = (&'r ListedJob, NoLog)> {
        let has_lost_runner = |job: &ListedJob| {
            let meaning = Meaning::of_annotations(&self.texts.annotated(job).api.annotations);
            matches!(meaning, Some(Meaning::RunnerLost | Meaning::JobTimeout))
        };
        let failed = own.listed.jobs.iter().filter(|job| own.failed_jobs.contains(&job.id) && job.has_started);
        let failed = failed.filter(|job| own.named_job.is_none_or(|id| id == job.id));
        let missing = failed.filter_map(|job| Some((job, self.texts.why_no_log(job)?)));
        missing.filter(move |&(job, why)| why == NoLog::Expired || !has_lost_runner(job))
    }
}

/// Returns the attempt that an address asks for, and the job if it names one.
fn chosen_attempt(run: &ListedRun, subject: &Subject) -> Result<(Option<u32>, Option<u64>)> {
    let attempt_of = |job: &ListedJob| job.record.api.attempt.unwrap_or(1);
    let original = |job: &'_ ListedJob| {
        let is_same =
            |other: &&ListedJob| job.record.execution.is_some() && other.record.execution == job.record.execution;
        let original = run.jobs.iter().find(is_same).filter(|_| !job.may_have_log).unwrap_or(job);
        (attempt_of(original), original.id)
    };
    let attempts = || run.jobs.iter().map(|job| original(job).0);
    match *subject {
        Subject::Run { attempt: Some(wanted), .. } if attempts().any(|attempt| attempt == wanted) => {
            Ok((Some(wanted), None))
        }
        Subject::Run { attempt: Some(wanted), .. } if !run.jobs.is_empty() => Err(PullError::Unusable(format!(
            "the run has no job of attempt {wanted}; leave `/attempts/{wanted}` out to explain its last"
        ))),
        Subject::Job { id, .. } => {
            let (attempt, id) = run.jobs.iter().find(|job| job.id == id).map(original).ok_or_else(|| {
                PullError::Unusable(format!("the run has no job {id} that has started; give the address of the run"))
            })?;
            Ok((Some(attempt), Some(id)))
        }
        Subject::Run { .. } | Subject::PullRequest(_) | Subject::Commit(_) | Subject::Branch { .. } => {
            Ok((attempts().max(), None))
        }
    }
}

/// Builds the plan for the failed ones among `jobs`. `place` is any job that has the facts of their run.
fn plan(jobs: &[(&ListedJob, Job)], place: &Job) -> Plan {
    let failed = || jobs.iter().filter(|(listed, job)| is_sought(listed, job)).map(|(_, job)| &job.summary);
    Plan {
        jobs: failed().map(|job| SoughtJob { name: job.display_name().to_owned(), started: job.created }).collect(),
        pr: place.summary.pr,
        base: place.summary.base.clone(),
        reads_definitions: failed().any(|job| job.matrix.values != Matrix::from_name(job.display_name()).values),
    }
}

/// Returns true for a failed job that can have a history. A trigger job, or one that stands for its run, has none.
fn is_sought(listed: &ListedJob, job: &Job) -> bool {
    listed.may_have_log && job.summary.conclusion.is_red()
}

fn is_trouble(conclusion: Conclusion) -> bool {
    conclusion.is_red() || conclusion == Conclusion::Cancelled
}
