//! Sorts the jobs of a history into series, whose results can be compared from one run to the next.

use std::hash::Hash;

use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};
use indexmap::IndexSet;
use whyred_model::{JobId, Matrix};

use super::JobResults;
use crate::Outline;

/// The branches that count as a repository's main one where no pull request names its base.
const USUAL_MAIN_BRANCHES: [&str; 4] = ["main", "master", "trunk", "develop"];

/// The groups that one job belongs to, each as a number. Every group stays within one repository.
#[derive(Clone, Copy)]
pub(super) struct Lineage {
    /// The jobs with the same name, or with none.
    pub(super) name: usize,
    /// The jobs of the same matrix.
    pub(super) family: usize,
    /// The jobs with the same workflow, name and matrix values.
    pub(super) configuration: usize,
    /// The jobs on the same pull request, or else on the same branch.
    pub(super) branch: usize,
    pub(super) is_on_main_branch: bool,
}

impl Lineage {
    pub(super) fn of_all(jobs: &[JobResults]) -> Vec<Self> {
        let outlines = || jobs.iter().map(|job| &*job.outline);
        let main_branches = main_branches(outlines());
        let (mut names, mut families, mut configurations, mut branches) = Default::default();
        let mut lineages = Vec::with_capacity(jobs.len());
        for job in outlines() {
            let name = job.name.as_deref();
            lineages.push(Self {
                name: number(&mut names, (&job.repo, name)),
                family: number(&mut families, (&job.repo, name.map(Matrix::family))),
                configuration: number(&mut configurations, (&job.repo, job.workflows.first(), name, &job.values)),
                branch: number(&mut branches, branch_of(job)),
                is_on_main_branch: !job.is_of_pull_request()
                    && job.branch.as_deref().is_some_and(|branch| main_branches.get(&job.repo) == Some(&branch)),
            });
        }
        lineages
    }
}

/// Sorts jobs by when their commit was first tested on their branch. So a late re-run of an old commit neither ends a
/// streak of failures nor starts one.
pub(super) fn sort_by_commit(jobs: &mut [JobResults]) {
    jobs.sort_by(|one, other| one.outline.sort_key().cmp(&other.outline.sort_key()));
    let times = commit_times(jobs);
    jobs.sort_by_key(|job| times[&job.outline.id]);
}

/// Returns, for each of these jobs, which are in the order of time, when the first job of its commit started.
fn commit_times(jobs: &[JobResults]) -> HashMap<JobId, i64> {
    let mut first_tested = HashMap::default();
    let mut times = HashMap::default();
    for job in jobs.iter().map(|job| &*job.outline) {
        // Two workflows can have the same run numbers.
        let commit =
            job.sha.as_ref().map(|sha| (sha, None)).or(job.run.as_ref().map(|run| (run, job.workflows.first())));
        let time =
            commit.map_or(job.created, |commit| *first_tested.entry((branch_of(job), commit)).or_insert(job.created));
        times.insert(job.id, time);
    }
    times
}

fn branch_of(job: &Outline) -> impl Eq + Hash {
    (&job.repo, job.pr, job.branch.as_ref().filter(|_| job.pr.is_none()), job.is_of_pull_request())
}

/// Returns each repository's main branch: of those that have jobs, the one that most pull requests target.
fn main_branches<'a>(jobs: impl Iterator<Item = &'a Outline> + Clone) -> HashMap<&'a Option<String>, &'a str> {
    let targets = counts(jobs.clone().filter_map(|job| Some((&job.repo, job.base.as_deref()?))));
    let own = jobs.filter(|job| !job.is_of_pull_request()).filter_map(|job| Some((&job.repo, job.branch.as_deref()?)));
    let mut candidates = Vec::new();
    for (repo, branch) in HashSet::from_iter(own) {
        let usual = USUAL_MAIN_BRANCHES.iter().rev().position(|usual| *usual == branch);
        let targeted = targets.get(&(repo, branch));
        if usual.is_some() || targeted.is_some() {
            candidates.push((targeted, usual, repo, branch));
        }
    }
    // The best candidate of a repository comes last, and so replaces the others.
    candidates.sort_unstable();
    candidates.into_iter().map(|(.., repo, branch)| (repo, branch)).collect()
}

fn counts<T: Eq + Hash>(items: impl Iterator<Item = T>) -> HashMap<T, usize> {
    let mut counts = HashMap::default();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    counts
}

fn number<T: Eq + Hash>(known: &mut IndexSet<T, RandomState>, value: T) -> usize {
    known.insert_full(value).0
}
