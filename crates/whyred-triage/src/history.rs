//! The few facts about many jobs that baselines and verdicts need, by time.

use std::hash::Hash;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use jiff::Timestamp;
use whyred_model::{Conclusion, Job, JobId, Matrix, RunId, Signature};

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outline {
    pub id: JobId,
    pub run_id: RunId,
    pub created: Timestamp,
    pub conclusion: Conclusion,
    pub has_log: bool,
    /// In lower case.
    pub repo: Option<Arc<str>>,
    /// Its name and its file's, as far as they are known.
    pub workflows: Vec<Arc<str>>,
    pub run: Option<Arc<str>>,
    pub attempt: Option<u32>,
    pub name: Option<Arc<str>>,
    /// Its distinct matrix values, sorted.
    pub values: Vec<Arc<str>>,
    pub sha: Option<Arc<str>>,
    /// The merge commit that a pull request's job checked out.
    pub merge_sha: Option<Arc<str>>,
    pub event: Option<Arc<str>>,
    pub branch: Option<Arc<str>>,
    pub base: Option<Arc<str>>,
    pub pr: Option<Arc<str>>,
    /// None for a generic failure.
    pub signature: Option<Signature>,
    /// The job on the base branch that had all of this job's faults when it was diagnosed.
    pub inherited_from: Option<JobId>,
    /// The job has a fault that its signature does not stand for.
    pub has_second_fault: bool,
}

/// A key together with a repository.
type InRepo<K> = (Option<Arc<str>>, K);
type Index<K> = OnceLock<HashMap<InRepo<K>, Vec<usize>>>;

/// It must hold the jobs that bear on what it is asked. Each list of positions is oldest first, and made when first needed.
pub struct History {
    jobs: Vec<Outline>,
    by_id: HashMap<JobId, usize>,
    by_repo: Index<()>,
    by_run: Index<RunId>,
    by_name: Index<Arc<str>>,
    by_family: Index<String>,
    by_signature: Index<Signature>,
    /// For each signature of each repository, the position of the first pass that followed it on the same commit.
    pub(crate) recoveries: OnceLock<HashMap<InRepo<Signature>, usize>>,
}

impl Outline {
    /// With nothing else known.
    pub fn bare(id: JobId, run_id: RunId, created: Timestamp, has_log: bool) -> Self {
        let (conclusion, workflows, values, attempt, signature, inherited_from, has_second_fault) = Default::default();
        let [repo, run, name, sha, merge_sha, event, branch, base, pr] = Default::default();
        Self {
            id,
            run_id,
            created,
            conclusion,
            has_log,
            repo,
            workflows,
            run,
            attempt,
            name,
            values,
            sha,
            merge_sha,
            event,
            branch,
            base,
            pr,
            signature,
            inherited_from,
            has_second_fault,
        }
    }

    pub fn of(job: &Job) -> Self {
        let summary = &job.summary;
        let shared = |text: &Option<String>| text.as_deref().map(Arc::from);
        let mut values: Vec<Arc<str>> = summary.matrix.values.iter().map(|value| Arc::from(value.as_str())).collect();
        values.sort_unstable();
        values.dedup();
        Self {
            id: summary.id,
            run_id: summary.run_id,
            created: summary.created,
            conclusion: summary.conclusion,
            has_log: job.log.as_ref().is_some_and(|log| log.lines > 0),
            repo: summary.repo.as_ref().map(|repo| repo.to_lowercase().into()),
            workflows: [&summary.workflow, &job.workflow_file].into_iter().filter_map(shared).collect(),
            run: shared(&summary.run),
            attempt: summary.attempt,
            name: shared(&summary.job),
            values,
            sha: shared(&summary.sha),
            merge_sha: shared(&job.merge_sha),
            event: shared(&summary.event),
            branch: shared(&summary.branch),
            base: shared(&summary.base),
            pr: summary.pr.map(|number| number.to_string().into()),
            signature: job.diagnosis.as_ref().filter(|diagnosis| !diagnosis.generic).and_then(|found| found.signature),
            has_second_fault: job.diagnosis.as_ref().is_some_and(|diagnosis| diagnosis.has_second_fault()),
            inherited_from: job.diagnosis.as_ref().and_then(|diagnosis| diagnosis.inherited_from()),
        }
    }

    /// Whether the two are runs of one job.
    pub(crate) fn is_same_job(&self, other: &Self) -> bool {
        let may_share_workflow = self.workflows.is_empty()
            || other.workflows.is_empty()
            || self.workflows.iter().any(|workflow| other.workflows.contains(workflow));
        self.name.is_some()
            && (&self.repo, &self.name, &self.values) == (&other.repo, &other.name, &other.values)
            && may_share_workflow
    }

    pub(crate) fn has_same_sha(&self, other: &Self) -> bool {
        self.sha.as_ref().zip(other.sha.as_ref()).is_some_and(|(ours, theirs)| is_same_commit(ours, theirs))
    }
}

/// One of the two may be abbreviated.
pub(crate) fn is_same_commit(one: &str, other: &str) -> bool {
    let length = one.len().min(other.len());
    (one.len() == other.len() || length >= 7)
        && one.as_bytes()[..length].eq_ignore_ascii_case(&other.as_bytes()[..length])
}

impl History {
    pub fn new(mut jobs: Vec<Outline>) -> Self {
        // An id can depend on which of a job's files came first, so it is the last to break a tie.
        fn rank(job: &Outline) -> impl Ord {
            (job.created.as_microsecond(), job.run_id, &job.name, &job.values, job.id)
        }
        jobs.sort_unstable_by(|one, other| rank(one).cmp(&rank(other)));
        let by_id = jobs.iter().enumerate().map(|(position, job)| (job.id, position)).collect();
        let (by_repo, by_run, by_name, by_family, by_signature, recoveries) = Default::default();
        Self { jobs, by_id, by_repo, by_run, by_name, by_family, by_signature, recoveries }
    }

    /// Oldest first.
    pub fn jobs(&self) -> &[Outline] {
        &self.jobs
    }

    pub fn get(&self, id: JobId) -> Option<&Outline> {
        self.by_id.get(&id).map(|&position| &self.jobs[position])
    }

    pub(crate) fn of_repo(&self, job: &Outline) -> Timeline<'_> {
        self.timeline(&self.by_repo, job, |_| Some(()))
    }

    pub(crate) fn of_run(&self, job: &Outline) -> Timeline<'_> {
        self.timeline(&self.by_run, job, |job| Some(job.run_id))
    }

    pub(crate) fn of_name(&self, job: &Outline) -> Timeline<'_> {
        self.timeline(&self.by_name, job, |job| job.name.clone())
    }

    pub(crate) fn of_family(&self, job: &Outline) -> Timeline<'_> {
        self.timeline(&self.by_family, job, |job| job.name.as_deref().map(Matrix::family))
    }

    pub(crate) fn of_signature(&self, job: &Outline) -> Timeline<'_> {
        self.timeline(&self.by_signature, job, |job| job.signature)
    }

    /// The jobs of its repository that have the same key.
    fn timeline<'a, K: Eq + Hash>(
        &'a self,
        index: &'a Index<K>,
        job: &Outline,
        key: fn(&Outline) -> Option<K>,
    ) -> Timeline<'a> {
        let key = |job: &Outline| Some((job.repo.clone(), key(job)?));
        let index = index.get_or_init(|| {
            let mut index: HashMap<_, Vec<usize>> = HashMap::default();
            for (position, key) in
                self.jobs.iter().enumerate().filter_map(|(position, job)| Some((position, key(job)?)))
            {
                index.entry(key).or_default().push(position);
            }
            index
        });
        Timeline { jobs: &self.jobs, positions: key(job).and_then(|key| index.get(&key)).map_or(&[], Vec::as_slice) }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Timeline<'a> {
    jobs: &'a [Outline],
    positions: &'a [usize],
}

impl<'a> Timeline<'a> {
    /// Oldest first.
    pub(crate) fn iter(self) -> impl DoubleEndedIterator<Item = &'a Outline> + Clone {
        self.positions.iter().map(move |&position| &self.jobs[position])
    }

    /// The jobs that started before this one, and the rest.
    pub(crate) fn split(self, job: &Outline) -> (Self, Self) {
        let time = job.created.as_microsecond();
        let earlier = self.positions.partition_point(|&position| self.jobs[position].created.as_microsecond() < time);
        let (before, rest) = self.positions.split_at(earlier);
        (Self { positions: before, ..self }, Self { positions: rest, ..self })
    }
}
