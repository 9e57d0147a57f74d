//! Timelines: the lists of jobs, in order of time, through which one job finds the others that bear on it.
//!
//! A store indexes each job under the ids of its timelines. So "the last pass of this job" is one lookup, however
//! many jobs are stored.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use whyred_model::{Conclusion, Digest, JobId, Matrix, PackedTests, Versions};

use super::outline::{Outline, SHORTEST_SHA};

/// A kind of timeline, named from the point of view of one job. All but the last stay within that job's repository.
///
/// "The same job" here means the same name and matrix values. The kind's number goes into stored ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Timeline {
    /// All jobs.
    Repo,
    /// The jobs of the same attempt of the same run.
    Run,
    /// The jobs on the same commit.
    Commit,
    /// The jobs on the same commit that name no run.
    CommitWithoutRun,
    /// The jobs with the same signature.
    Signature,
    /// The passing jobs of the same matrix that have a log.
    MatrixPasses,
    /// The jobs of the same matrix that may have failed.
    MatrixSuspects,
    /// The passing runs of the same job that have a log.
    Passes,
    /// The runs of the same job that may have failed.
    Suspects,
    /// The passes and failures of the same job on the same pull request, or else on the same branch.
    Branch,
    /// The jobs that cannot be told from this job within its run.
    Namesakes,
    /// The same job in all attempts of the run.
    Attempts,
    /// The runs of the same job on the same commit.
    SameHead,
    /// The runs of the same job on the same merge commit.
    SameMerge,
    /// The passes and failures of the same job, on any branch.
    Outcomes,
    /// The jobs with the same signature, in any repository.
    SignatureAnywhere,
}

/// A hash that stands for one timeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TimelineId(pub u64);

/// The jobs of a timeline, which may be loaded as the iterator advances.
pub type Outlines<'a> = Box<dyn Iterator<Item = Arc<Outline>> + 'a>;

/// Supplies the jobs of each timeline, in the order of [`Outline::sort_key`]. Times are microseconds since 1970.
pub trait Timelines {
    /// Returns all jobs of a short timeline, oldest first.
    fn whole(&self, timeline: TimelineId) -> Arc<[Arc<Outline>]>;

    /// Returns the jobs that started before `time`, newest first.
    fn before(&self, timeline: TimelineId, time: i64) -> Outlines<'_>;

    /// Returns the jobs that started at `time` or later, oldest first.
    fn since(&self, timeline: TimelineId, time: i64) -> Outlines<'_>;

    /// Returns the jobs of these timelines that started nearest to `time`, oldest first: `limit` before it and `limit`
    /// from it on, with any that started at the same time as the furthest.
    fn around(&self, timelines: &[TimelineId], time: i64, limit: usize) -> Vec<Arc<Outline>>;

    /// Counts the distinct runs among the jobs that started before `time`. `kind` is the kind of `timeline`.
    fn runs_before(&self, kind: Timeline, timeline: TimelineId, time: i64) -> u64;

    /// Returns the test results of each of these jobs, which came from these timelines.
    fn test_results(&self, jobs: &[Arc<Outline>]) -> Vec<Option<PackedTests>>;

    /// Returns the versions of each of these jobs, or None for a job whose log has yet to be read.
    fn versions(&self, jobs: &[JobId]) -> Vec<Option<Versions>>;
}

impl Timeline {
    const ALL: [Self; 16] = [
        Self::Repo,
        Self::Run,
        Self::Commit,
        Self::CommitWithoutRun,
        Self::Signature,
        Self::MatrixPasses,
        Self::MatrixSuspects,
        Self::Passes,
        Self::Suspects,
        Self::Branch,
        Self::Namesakes,
        Self::Attempts,
        Self::SameHead,
        Self::SameMerge,
        Self::Outcomes,
        Self::SignatureAnywhere,
    ];

    /// The timelines that hold the runs of a job which may have tested the same code.
    pub const SAME_CODE: [Self; 3] = [Self::Attempts, Self::SameHead, Self::SameMerge];

    /// Returns the id of this kind of timeline for `job`, which need not be on that timeline itself.
    ///
    /// Returns None if the job lacks the fact that the timeline goes by.
    pub fn of(self, job: &Outline) -> Option<TimelineId> {
        let same_job = || Some((job.name.as_ref()?, &job.values));
        Some(match self {
            Self::Repo => self.id(job, ()),
            Self::Run => self.id(job, job.run_id.0),
            Self::Commit | Self::CommitWithoutRun => self.id(job, abbreviated(job.sha.as_ref()?)),
            Self::Signature => self.id(job, job.signature?),
            Self::MatrixPasses | Self::MatrixSuspects => self.id(job, Matrix::family(job.name.as_ref()?)),
            Self::Passes | Self::Suspects | Self::Outcomes => self.id(job, same_job()?),
            Self::SignatureAnywhere => TimelineId(Digest::of_value(&(self as u8, job.signature?)).short()),
            Self::Branch => self.id(job, (same_job()?, job.pr, job.branch.as_ref().filter(|_| job.pr.is_none()))),
            Self::Namesakes => self.id(job, (same_job()?, job.run_id.0)),
            Self::Attempts => self.id(job, (same_job()?, job.run.as_ref()?)),
            Self::SameHead => self.id(job, (same_job()?, abbreviated(job.sha.as_ref()?))),
            Self::SameMerge => self.id(job, (same_job()?, abbreviated(job.merge_sha.as_ref()?))),
        })
    }

    /// Returns the ids of all timelines that `job` is on.
    pub fn all_of(job: &Outline) -> Vec<TimelineId> {
        Self::ALL.into_iter().filter(|kind| kind.allows(job)).filter_map(|kind| kind.of(job)).collect()
    }

    /// Returns the id of the [`Self::Branch`] timeline of the same job on another branch.
    pub(crate) fn of_branch(job: &Outline, branch: &str) -> Option<TimelineId> {
        Self::Branch.of(&Outline { pr: None, branch: Some(branch.to_owned()), ..job.clone() })
    }

    /// Returns true if `job` is on its own timeline of this kind.
    fn allows(self, job: &Outline) -> bool {
        match self {
            Self::Repo | Self::Run | Self::Commit | Self::Signature | Self::SignatureAnywhere | Self::Namesakes => true,
            Self::CommitWithoutRun => job.run.is_none(),
            Self::MatrixPasses | Self::Passes => job.is_baseline(),
            Self::MatrixSuspects | Self::Suspects => SUSPECT_CONCLUSIONS.contains(&job.conclusion),
            Self::Branch | Self::Attempts | Self::SameHead | Self::SameMerge | Self::Outcomes => job.has_outcome(),
        }
    }

    fn id(self, job: &Outline, key: impl Serialize) -> TimelineId {
        TimelineId(Digest::of_value(&(self as u8, &job.repo, key)).short())
    }
}

/// The conclusions of the jobs that may have failed, and so may get a diagnosis.
pub const SUSPECT_CONCLUSIONS: [Conclusion; 4] =
    [Conclusion::Failure, Conclusion::TimedOut, Conclusion::Cancelled, Conclusion::Unknown];

/// Returns the digits that all spellings of a commit's hash share.
pub(crate) fn abbreviated(sha: &str) -> String {
    sha[..sha.floor_char_boundary(SHORTEST_SHA)].to_ascii_lowercase()
}
