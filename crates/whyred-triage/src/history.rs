//! The few facts about many jobs that baselines and verdicts need, by time.

use std::sync::Arc;

use foldhash::HashMap;
use jiff::Timestamp;
use whyred_model::{Conclusion, Diagnosis, Job, JobId, Matrix, RunId, Signature};

#[derive(Clone, Debug)]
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
    pub branch: Option<Arc<str>>,
    pub base: Option<Arc<str>>,
    pub pr: Option<Arc<str>>,
    /// None for a generic failure.
    pub signature: Option<Signature>,
}

type Repo = Option<Arc<str>>;

/// It must hold all jobs of a repository, or none. Each list of positions is oldest first.
pub struct History {
    jobs: Vec<Outline>,
    by_id: HashMap<JobId, usize>,
    by_repo: HashMap<Repo, Vec<usize>>,
    by_run: HashMap<(Repo, RunId), Vec<usize>>,
    by_name: HashMap<(Repo, Arc<str>), Vec<usize>>,
    by_family: HashMap<(Repo, String), Vec<usize>>,
    by_signature: HashMap<(Repo, Signature), Vec<usize>>,
    /// Those that [`Self::recall`] has loaded.
    pub(crate) diagnoses: HashMap<JobId, Diagnosis>,
}

impl Outline {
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
            branch: shared(&summary.branch),
            base: shared(&summary.base),
            pr: summary.pr.map(|number| number.to_string().into()),
            signature: job.diagnosis.as_ref().filter(|diagnosis| !diagnosis.generic).and_then(|found| found.signature),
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

    /// One of them may be abbreviated.
    pub(crate) fn has_same_sha(&self, other: &Self) -> bool {
        self.sha.as_ref().zip(other.sha.as_ref()).is_some_and(|(ours, theirs)| {
            let length = ours.len().min(theirs.len());
            (ours.len() == theirs.len() || length >= 7)
                && ours.as_bytes()[..length].eq_ignore_ascii_case(&theirs.as_bytes()[..length])
        })
    }
}

impl History {
    pub fn new(mut jobs: Vec<Outline>) -> Self {
        // An id can depend on which of a job's files came first, so it is the last to break a tie.
        jobs.sort_by_cached_key(|job| {
            (job.created.as_microsecond(), job.run_id, job.name.clone(), job.values.clone(), job.id)
        });
        let mut history = Self {
            by_id: jobs.iter().enumerate().map(|(position, job)| (job.id, position)).collect(),
            jobs: Vec::new(),
            by_repo: HashMap::default(),
            by_run: HashMap::default(),
            by_name: HashMap::default(),
            by_family: HashMap::default(),
            by_signature: HashMap::default(),
            diagnoses: HashMap::default(),
        };
        for (position, job) in jobs.iter().enumerate() {
            let repo = || job.repo.clone();
            history.by_repo.entry(repo()).or_default().push(position);
            history.by_run.entry((repo(), job.run_id)).or_default().push(position);
            if let Some(name) = &job.name {
                history.by_name.entry((repo(), name.clone())).or_default().push(position);
                history.by_family.entry((repo(), Matrix::family(name))).or_default().push(position);
            }
            if let Some(signature) = job.signature {
                history.by_signature.entry((repo(), signature)).or_default().push(position);
            }
        }
        Self { jobs, ..history }
    }

    /// Oldest first.
    pub fn jobs(&self) -> &[Outline] {
        &self.jobs
    }

    pub(crate) fn get(&self, id: JobId) -> Option<&Outline> {
        self.by_id.get(&id).map(|&position| &self.jobs[position])
    }

    pub(crate) fn of_repo(&self, job: &Outline) -> Timeline<'_> {
        self.timeline(self.by_repo.get(&job.repo))
    }

    pub(crate) fn of_run(&self, job: &Outline) -> Timeline<'_> {
        self.timeline(self.by_run.get(&(job.repo.clone(), job.run_id)))
    }

    pub(crate) fn of_name(&self, job: &Outline) -> Timeline<'_> {
        self.timeline(job.name.as_ref().and_then(|name| self.by_name.get(&(job.repo.clone(), name.clone()))))
    }

    pub(crate) fn of_family(&self, job: &Outline) -> Timeline<'_> {
        self.timeline(job.name.as_ref().and_then(|name| self.by_family.get(&(job.repo.clone(), Matrix::family(name)))))
    }

    pub(crate) fn of_signature(&self, job: &Outline) -> Timeline<'_> {
        self.timeline(job.signature.and_then(|signature| self.by_signature.get(&(job.repo.clone(), signature))))
    }

    fn timeline<'a>(&'a self, positions: Option<&'a Vec<usize>>) -> Timeline<'a> {
        Timeline { jobs: &self.jobs, positions: positions.map_or(&[], Vec::as_slice) }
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
