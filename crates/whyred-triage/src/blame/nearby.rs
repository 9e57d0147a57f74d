//! Loads the runs against which a failure's changes are weighed: those around its start, on any branch, of the job and
//! of the siblings that fail in the same way.
//!
//! A sibling that never fails this way is left out. It may be immune to the cause, so its passes clear nothing.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use indexmap::IndexSet;
use whyred_model::{Conclusion, Versions};

use super::last_pass::{TRUNK_NAMES, bases_of};
use crate::flaky::EVENTS_WITHOUT_OWN_COMMIT;
use crate::history::{History, Outline, Timeline, abbreviated};

pub(super) const HOUR: i64 = 3_600 * 1_000_000;
/// A run further than this from the start of the failure is left out.
const MAX_DISTANCE: i64 = 30 * 24 * HOUR;
/// For each job, this many runs are loaded before the start of the failure, and as many from there on.
const RUNS_PER_SIDE: usize = 40;
/// The most jobs whose runs are loaded, the failed one included.
const MAX_JOBS: usize = 8;
/// The start of a failure is looked for among this many runs.
const MAX_STREAK: usize = 200;

/// The runs around the start of a failure.
pub(super) struct Nearby {
    /// The passes, and the failures with the job's signature, oldest first.
    pub(super) runs: Vec<Run>,
    /// The position of the job's own run.
    own: usize,
    /// The first failure with this signature since the last pass: on the base branch if it came from there, and
    /// otherwise on the job's own.
    pub(super) first_failure: Arc<Outline>,
    pub(super) came_from_base: bool,
}

/// One run of one job.
pub(super) struct Run {
    pub(super) outline: Arc<Outline>,
    pub(super) has_failed: bool,
    pub(super) versions: Versions,
    /// Numbers that are equal for runs of the same job, on the same branch or pull request, and on the same code. The
    /// failed job itself is job 0.
    pub(super) job: usize,
    pub(super) branch: usize,
    pub(super) code: usize,
    /// True on a branch that others start from or are merged into.
    pub(super) is_on_trunk: bool,
    /// True for a pass on a new commit after the failure has ended. That commit may have adapted to a new version.
    pub(super) may_be_fixed: bool,
}

impl Nearby {
    pub(super) fn load(history: &History<'_>, job: &Outline, pass: Option<&Outline>) -> Self {
        let job = Arc::new(job.clone());
        let fails_alike = |other: &Outline| other.conclusion.is_red() && other.signature == job.signature;
        let latest_on_base = bases_of(&job).into_iter().find_map(|base| history.earlier_on_branch(&job, base).next());
        let on_base = latest_on_base.filter(|other| job.signature.is_some() && fails_alike(other));
        let origin = on_base.as_ref().unwrap_or(&job);
        let earlier = history.other_runs(origin, history.before(Timeline::Branch, origin)).take(MAX_STREAK);
        let streak = earlier.take_while(|other| other.conclusion.is_red());
        let first_failure = streak.filter(|other| fails_alike(other)).last().unwrap_or_else(|| origin.clone());
        let start = first_failure.created;

        let jobs = affected_jobs(history, &job, start, pass.map_or(start, |pass| pass.created.min(start)));
        let timelines = Vec::from_iter(jobs.iter().filter_map(|job| Timeline::Outcomes.of(job)));
        let mut outlines = history.timelines.around(&timelines, start, RUNS_PER_SIDE * jobs.len());
        outlines.retain(|other| {
            let is_relevant = other.conclusion == Conclusion::Success || fails_alike(other);
            is_relevant
                && other.created.abs_diff(start) <= MAX_DISTANCE as u64
                && jobs.iter().any(|job| job.is_same_job(other))
        });
        // The job that the caller calls a pass may have no known outcome, but it must not have failed.
        let pass = pass.filter(|pass| !pass.conclusion.is_red()).map(|pass| Arc::new(pass.clone()));
        outlines.extend(pass.into_iter().chain([job.clone()]));
        outlines.sort_by(|one, other| one.sort_key().cmp(&other.sort_key()));
        outlines.dedup_by_key(|outline| outline.id);

        let versions = history.timelines.versions(&Vec::from_iter(outlines.iter().map(|outline| outline.id)));
        let trunks: HashSet<&str> = outlines.iter().filter_map(|run| run.base.as_deref()).chain(TRUNK_NAMES).collect();
        let (mut branches, mut codes) = (IndexSet::new(), IndexSet::new());
        let mut runs = Vec::new();
        for (outline, versions) in outlines.iter().zip(versions) {
            let branch = outline.branch.as_deref().filter(|_| outline.pr.is_none());
            runs.push(Run {
                has_failed: outline.id == job.id || outline.conclusion.is_red(),
                versions: versions.unwrap_or_default(),
                job: jobs.iter().position(|job| job.is_same_job(outline)).unwrap_or_default(),
                branch: branches.insert_full((outline.pr, branch)).0,
                code: codes.insert_full(tested_code(outline)).0,
                is_on_trunk: !outline.is_of_pull_request() && branch.is_none_or(|branch| trunks.contains(branch)),
                may_be_fixed: false,
                outline: outline.clone(),
            });
        }
        mark_possible_fixes(&mut runs);
        let own = runs.iter().position(|run| run.outline.id == job.id).expect("it was added");
        Self { runs, own, first_failure, came_from_base: on_base.is_some() }
    }

    /// Returns the run of the failed job itself.
    pub(super) fn own(&self) -> &Run {
        &self.runs[self.own]
    }

    /// Iterates over the runs of the failed job, without those of its siblings.
    pub(super) fn of_own_job(&self) -> impl Iterator<Item = &Run> + Clone {
        self.runs.iter().filter(|run| run.job == 0)
    }
}

/// Returns the job, and others that have failed with its signature around `start` and not before `since`.
fn affected_jobs(history: &History<'_>, job: &Arc<Outline>, start: i64, since: i64) -> Vec<Arc<Outline>> {
    let timeline = Vec::from_iter(Timeline::Signature.of(job));
    let mut jobs = vec![job.clone()];
    for other in history.timelines.around(&timeline, start, RUNS_PER_SIDE) {
        let is_near = (since..=job.created.max(start) + 24 * HOUR).contains(&other.created);
        if jobs.len() < MAX_JOBS
            && is_near
            && other.name.is_some()
            && !jobs.iter().any(|known| known.is_same_job(&other))
        {
            jobs.push(other);
        }
    }
    jobs
}

/// Returns a text that two runs share only if they are known to have tested the same code.
fn tested_code(job: &Outline) -> String {
    let is_event = |name: &str| job.event.as_ref().is_some_and(|event| event.eq_ignore_ascii_case(name));
    let tests_other_code = is_event("pull_request") || EVENTS_WITHOUT_OWN_COMMIT.into_iter().any(is_event);
    match (&job.merge_sha, &job.sha, &job.run) {
        (Some(merge), ..) => abbreviated(merge),
        (None, Some(sha), _) if !tests_other_code => format!("{} {:?}", abbreviated(sha), job.pr),
        (None, sha, Some(run)) => format!("run {run} {sha:?}"),
        (None, _, None) => format!("job {}", job.id),
    }
}

/// Sets `may_be_fixed` on each pass that follows the last failure of its branch, of a trunk or of all, unless its code
/// was already tested before that.
fn mark_possible_fixes(runs: &mut [Run]) {
    let failures = runs.iter().filter(|run| run.has_failed);
    let last_of_branch: HashMap<usize, i64> = failures.clone().map(|run| (run.branch, run.outline.created)).collect();
    let last_on_trunk = failures.clone().rfind(|run| run.is_on_trunk).or(failures.clone().next_back());
    let end = last_on_trunk.map_or(i64::MAX, |run| run.outline.created);
    let mut known_codes: HashSet<usize> = failures.map(|run| run.code).collect();
    for run in runs.iter_mut().filter(|run| !run.has_failed) {
        let end = last_of_branch.get(&run.branch).map_or(end, |&own| own.min(end));
        run.may_be_fixed = run.outline.created > end && !known_codes.contains(&run.code);
        known_codes.extend((!run.may_be_fixed).then_some(run.code));
    }
}
