//! Weighs each changed version against the nearby runs.
//!
//! A change explains a failure if three things hold. Fewer runs contradict it than contradict a bad commit. Chance is an
//! unlikely reason for that, by Fisher's exact test. And no other change does better.

use std::sync::Arc;

use foldhash::HashSet;
use indexmap::IndexSet;
use whyred_model::{ChangeKind, Diagnosis, Versions};

use super::change::short;
use super::commit_fit::CommitFit;
use super::fisher::{Tally, one_sided_p};
use super::naming::Excerpt;
use super::nearby::{Nearby, Run};
use super::spread::{SIMULTANEOUS, Spread};
use crate::versions::Difference;
use crate::wording::count;

/// The highest chance of a coincidence at which a change counts as an explanation.
const SIGNIFICANCE: f64 = 0.05;
/// Stands for the version of something that a job is known not to have.
const ABSENT: &str = "";

/// A changed version, with what the nearby runs say about it.
pub(super) struct Weighed<'v> {
    pub(super) difference: Difference<'v>,
    /// True if it separates failures from passes better than the commit does.
    pub(super) explains_failure: bool,
    pub(super) is_named: bool,
    /// True if no run speaks against it, and it did not come with the commit.
    pub(super) is_tied_with_commit: bool,
    /// True if one branch had it while others still ran with the old version, so that this branch's commits brought it.
    pub(super) began_on_one_branch: bool,
    /// For each nearby run, true if it had the new version. It is None if the log does not say.
    exposure: Vec<Option<bool>>,
    /// The runs with the new and with the old version.
    new: Tally,
    old: Tally,
    /// The passes among `new` that came on later commits, which may have adapted to it.
    possible_fixes: usize,
    /// The first version that counts as new, and whether any older than `from` counts as old.
    first_new: String,
    has_older: bool,
    p: f64,
}

/// Weighs the differences between a job, which has the versions `own`, and its pass. Returns the suspects first.
pub(super) fn weigh_all<'v>(
    differences: &[Difference<'v>],
    own: &Versions,
    diagnosis: &Diagnosis,
    nearby: &Nearby,
    spread: &Spread,
) -> Vec<Weighed<'v>> {
    if differences.is_empty() {
        return Vec::new();
    }
    let excerpt = Excerpt::of(diagnosis);
    // Each run that brought new versions was a chance for a coincidence (Bonferroni's correction).
    let threshold = SIGNIFICANCE / runs_with_new_versions(nearby).max(1) as f64;
    let mut weighed = Vec::new();
    for &difference in differences {
        let mut change = Weighed::new(difference, own, nearby);
        change.is_named = excerpt.names(&difference);
        let may_be_outage = diagnosis.symptom.is_some() || change.looks_like_outage(nearby);
        change.explains_failure = change.p <= threshold * (1.0 + 1e-9)
            && change.beats_commit(nearby, spread)
            && (!may_be_outage || change.beats_outage(nearby));
        change.is_tied_with_commit = change.contradictions() == 0 && !change.began_on_one_branch;
        weighed.push(change);
    }
    let best = weighed.iter().filter(|change| change.explains_failure).min_by(|one, other| one.p.total_cmp(&other.p));
    let fewest = best.map_or(0, Weighed::contradictions);
    weighed.iter_mut().for_each(|change| change.explains_failure &= change.contradictions() <= fewest);
    weighed.sort_by(|one, other| {
        let rank = |change: &Weighed<'_>| (!change.explains_failure, !change.is_named, !change.is_tied_with_commit);
        let p = |change: &Weighed<'_>| if change.explains_failure { change.p } else { 1.0 };
        rank(one).cmp(&rank(other)).then(p(one).total_cmp(&p(other)))
    });
    weighed
}

impl<'v> Weighed<'v> {
    fn new(difference: Difference<'v>, own: &Versions, nearby: &Nearby) -> Self {
        let (from, to) = (difference.from.unwrap_or(ABSENT), difference.to.unwrap_or(ABSENT));
        // A version that the job has beside the new one tells nothing.
        let beside = versions_in(own, &difference);
        let had = Vec::from_iter(nearby.runs.iter().map(|run| {
            let mut versions = versions_in(&run.versions, &difference);
            versions.retain(|version| *version == to || !beside.contains(version));
            versions
        }));
        // Versions have no common order, so they are ordered by when they first appear.
        let order: IndexSet<&str> = had.iter().flatten().copied().chain([from, to]).collect();
        let position = |version: &str| order.get_index_of(version).unwrap_or_default();
        let has_failed_with =
            |version: &str| nearby.runs.iter().zip(&had).any(|(run, had)| run.has_failed && had.contains(&version));
        // The failure may have begun with a version between the two, and lasted through the next.
        let between = (position(from) + 1..position(to)).rev();
        let first_new = between.take_while(|&earlier| has_failed_with(order[earlier])).last().unwrap_or(position(to));
        let is_new = |version: &&str| (first_new..=position(to)).contains(&position(version));
        let is_old = |version: &&str| position(version) < first_new || *version == from;
        let side =
            |had: &Vec<&str>| if had.iter().any(is_new) { Some(true) } else { had.iter().any(is_old).then_some(false) };
        let exposure = Vec::from_iter(had.iter().map(side));

        let runs_with = |is_new| {
            nearby.runs.iter().zip(&exposure).filter(move |(_, side)| **side == Some(is_new)).map(|(run, _)| run)
        };
        let (new, old) = (tally(runs_with(true)), tally(runs_with(false)));
        // Siblings in one run are not independent trials, so they count once for the test.
        let once_per_run = |is_new| {
            let mut seen = HashSet::default();
            let runs = runs_with(is_new).filter(|run| !(is_new && run.may_be_fixed));
            tally(runs.filter(|run| seen.insert((run.outline.run_id, run.has_failed))))
        };
        let with_new = Vec::from_iter(runs_with(true));
        let began_on_one_branch = with_new.first().is_some_and(|first| {
            let spread_at =
                with_new.iter().find(|run| run.branch != first.branch).map_or(i64::MAX, |run| run.outline.created);
            let meanwhile = first.outline.created..spread_at;
            let others_kept_old =
                runs_with(false).any(|run| run.branch != first.branch && meanwhile.contains(&run.outline.created));
            difference.kind != ChangeKind::Image && !first.is_on_trunk && others_kept_old
        });
        let possible_fixes = with_new.iter().filter(|run| run.may_be_fixed).count();
        Self {
            difference,
            explains_failure: false,
            is_named: false,
            is_tied_with_commit: false,
            began_on_one_branch,
            new,
            old,
            possible_fixes,
            first_new: order[first_new].to_owned(),
            has_older: had.iter().zip(&exposure).any(|(had, side)| *side == Some(false) && !had.contains(&from)),
            p: one_sided_p(once_per_run(true), once_per_run(false)),
            exposure,
        }
    }

    /// Counts the runs that would have ended otherwise if this change were the cause.
    pub(super) fn contradictions(&self) -> usize {
        self.new.passed - self.possible_fixes + self.old.failed
    }

    /// Returns true if the two changes are present and absent together, wherever both are known.
    pub(super) fn goes_with(&self, other: &Self) -> bool {
        self.exposure
            .iter()
            .zip(&other.exposure)
            .all(|(own, other)| own.zip(*other).is_none_or(|(own, other)| own == other))
    }

    /// Returns true if a bad commit leaves at least one more run unexplained than this change does.
    fn beats_commit(&self, nearby: &Nearby, spread: &Spread) -> bool {
        let known = nearby.runs.iter().zip(&self.exposure).filter(|(_, side)| side.is_some());
        let known = Vec::from_iter(known.map(|(run, _)| run));
        let has_new = |versions: &Versions| {
            let had = versions_in(versions, &self.difference);
            had.contains(&self.first_new.as_str()) || had.contains(&self.difference.to.unwrap_or(ABSENT))
        };
        let with_new = spread.first_failures.iter().filter(|(_, versions)| has_new(versions)).count();
        // Another repository that began to fail in this way without the new version has another cause in common.
        let has_common_cause = spread.first_failures.len() - with_new > with_new && spread.simultaneous() > 0;
        // Siblings repeat each other's evidence, so one job must have enough by itself.
        let of_job = |job| CommitFit::of(&Vec::from_iter(known.iter().copied().filter(|run| run.job == job))).misfit();
        let jobs: HashSet<usize> = known.iter().map(|run| run.job).collect();
        !has_common_cause
            && jobs.into_iter().any(|job| of_job(job) + with_new >= 2)
            && CommitFit::of(&known).misfit() + with_new >= 2 * self.contradictions() + 2
    }

    /// Returns true if the failure was over within hours although the version stayed, and nothing names the version.
    fn looks_like_outage(&self, nearby: &Nearby) -> bool {
        let is_brief = |last: &Run| last.outline.created - nearby.first_failure.created <= SIMULTANEOUS;
        self.possible_fixes > 0
            && !self.is_named
            && nearby.runs.iter().rfind(|run| run.has_failed).is_some_and(is_brief)
    }

    /// Returns true if runs with the old version kept passing between the failures, which they would not in an outage.
    fn beats_outage(&self, nearby: &Nearby) -> bool {
        let runs = Vec::from_iter(nearby.runs.iter().zip(&self.exposure));
        let is_exposed_failure = |(run, side): &(&Run, &Option<bool>)| run.has_failed && **side == Some(true);
        let span = runs.iter().position(is_exposed_failure).zip(runs.iter().rposition(is_exposed_failure));
        let between = span.map_or(&[][..], |(first, last)| &runs[first..last]);
        let passes = between.iter().filter(|(run, side)| !run.has_failed && **side == Some(false)).count();
        passes >= 2 && passes > self.new.passed
    }

    /// Says how the runs have fared with each version, as in `fails 9 of 9 with 2.2.0, and 0 of 31 with 2.1.3`. Two
    /// runs alone are no evidence.
    pub(super) fn evidence(&self) -> Option<String> {
        let named = self.is_named.then_some("the error names it".to_owned());
        let counted = (self.new.total() + self.old.total() > 2).then(|| self.counts());
        let parts = Vec::from_iter(counted.into_iter().chain(named));
        (!parts.is_empty()).then(|| parts.join("; "))
    }

    fn counts(&self) -> String {
        let with = |version: Option<&str>| {
            version.map_or("without it".to_owned(), |version| format!("with {}", short(version)))
        };
        let new = match self.difference.to {
            Some(to) if to != self.first_new && self.first_new != ABSENT => {
                format!("with {} to {}", short(&self.first_new), short(to))
            }
            to => with(to),
        };
        let old = with(self.difference.from) + if self.has_older { " or others" } else { "" };
        let fixes = if self.explains_failure { self.possible_fixes } else { 0 };
        let after = if fixes > 0 {
            format!("; {} on newer commits passed with it", count(fixes as u64, "later run"))
        } else {
            String::new()
        };
        format!(
            "fails {} of {} {new}, and {} of {} {old}{after}",
            self.new.failed,
            self.new.total() - fixes,
            self.old.failed,
            self.old.total()
        )
    }
}

/// Returns the versions that a job has of the thing that differs. The list is empty if its log does not say.
fn versions_in<'a>(versions: &'a Versions, difference: &Difference<'_>) -> Vec<&'a str> {
    let Some(list) = versions.list(difference.source) else { return Vec::new() };
    let entries = list.named(difference.name);
    let kept = Vec::from_iter(entries.iter().filter(|entry| !entry.is_removed).map(|entry| entry.version.as_str()));
    let is_known_absent = kept.is_empty() && (list.listings > 0 || !entries.is_empty());
    if is_known_absent && difference.from.and(difference.to).is_none() { vec![ABSENT] } else { kept }
}

fn tally<'a>(runs: impl Iterator<Item = &'a Run>) -> Tally {
    runs.fold(Tally::default(), |Tally { failed, passed }, run| Tally {
        failed: failed + usize::from(run.has_failed),
        passed: passed + usize::from(!run.has_failed),
    })
}

/// Counts the runs of the failed job in which something had a version that it had in no run before.
fn runs_with_new_versions(nearby: &Nearby) -> usize {
    let (mut lists, mut names, mut versions) = (HashSet::default(), HashSet::default(), HashSet::default());
    let mut runs = 0;
    for run in nearby.of_own_job() {
        let unseen = Vec::from_iter(run.versions.0.iter().filter(|list| lists.insert(Arc::as_ptr(list))));
        let entries =
            Vec::from_iter(unseen.into_iter().flat_map(|list| list.kept()).map(|entry| (&entry.name, &entry.version)));
        runs += usize::from(entries.iter().any(|entry| names.contains(entry.0) && !versions.contains(entry)));
        names.extend(entries.iter().map(|entry| entry.0));
        versions.extend(entries);
    }
    runs
}
