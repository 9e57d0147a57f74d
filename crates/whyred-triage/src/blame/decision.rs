//! Decides whose fault a failure is. The strongest evidence is tried first, and doubt gives `unknown`.

use foldhash::HashSet;
use whyred_model::{Blame, Class, Symptom};

use super::case::Case;
use super::change::{Change, short};
use super::commit_fit::CommitFit;
use super::nearby::{HOUR, Run};
use super::spread::SIMULTANEOUS;
use super::weighing::Weighed;
use crate::wording::count;

/// A failure that comes this many times in a row, and for longer than [`LONGEST_OUTAGE`], is no passing trouble.
const STEADY_RUNS: usize = 3;
const LONGEST_OUTAGE: i64 = 24 * HOUR;
const NAMES_SHOWN: usize = 3;
const TO_TELL_APART: &str = "Run the last green commit again to find out";

/// A blame with its reason.
type Decision = (Blame, String);

impl Case<'_> {
    pub(super) fn decide(&self) -> Decision {
        let fit = &CommitFit::of(&Vec::from_iter(self.nearby.of_own_job()));
        (self.by_own_faults())
            .or_else(|| self.by_suspect())
            .or_else(|| self.by_symptom())
            .or_else(|| self.by_name())
            .or_else(|| self.by_recovery())
            .or_else(|| self.by_simultaneous_start(fit))
            .unwrap_or_else(|| self.by_commit(fit))
    }

    /// A job that has a fault beyond the one that it shares with its base branch has two causes.
    fn by_own_faults(&self) -> Option<Decision> {
        let has_more = self.diagnosis.on_base.as_ref().is_some_and(|on_base| !on_base.not_covered.is_empty());
        (has_more && self.nearby.came_from_base)
            .then(|| unknown("the base branch fails in this way too, but this job has further faults"))
    }

    fn by_suspect(&self) -> Option<Decision> {
        let suspects = Vec::from_iter(self.weighed.iter().filter(|change| change.explains_failure));
        let (first, others) = suspects.split_first()?;
        let rivals = Vec::from_iter(others.iter().copied().filter(|other| other.goes_with(first)));
        let advice = match rivals[..] {
            [] => "Pin it, or adapt to it.".to_owned(),
            _ => format!("The runs cannot tell it apart from {}, so pin one at a time.", listed(&rivals)),
        };
        let evidence = first.evidence().unwrap_or_default();
        Some((
            Blame::Environment,
            format!("{}, and the commit is not at fault: the job {evidence}. {advice}", described(first)),
        ))
    }

    fn by_symptom(&self) -> Option<Decision> {
        let Symptom { text: symptom, host_may_be_mistyped, .. } =
            self.diagnosis.symptom.as_ref().filter(|symptom| symptom.is_conclusive)?;
        let streak = self.streak();
        let is_confined = self.is_confined_to_branch();
        // Where no pass is stored, any failures seem to come in a row.
        let is_steady = self.pass.is_some() && streak.len() >= STEADY_RUNS && (is_confined || lasts_long(&streak));
        if !is_steady || self.cures() > 0 {
            // Only other runs can tell an outage from a host name that a new commit has mistyped.
            let may_be_commit = *host_may_be_mistyped && self.pass.is_some() && !self.has_passed_on_same_code();
            return (!may_be_commit).then(|| (Blame::Infrastructure, format!("{symptom}. Run it again.")));
        }
        let runs = count(streak.len() as u64, "run");
        Some(if is_confined && !self.has_passed_on_same_code() {
            (
                Blame::Code,
                format!("{symptom} in {runs} in a row of this branch alone, while others passed. Look at its commits."),
            )
        } else {
            unknown(&format!("{symptom}, but it has in {runs} in a row, so running it again may not help"))
        })
    }

    /// The same code passed, and the error names what has changed since. That needs no statistics.
    fn by_name(&self) -> Option<Decision> {
        let named = self.weighed.iter().find(|change| change.is_named && change.contradictions() == 0)?;
        (self.has_passed_on_same_code() && self.diagnosis.symptom.is_none()).then(|| {
            let reason = format!(
                "{}, and the error names it. The same commit passed without that. Pin it, or adapt to it.",
                described(named)
            );
            (Blame::Environment, reason)
        })
    }

    fn by_recovery(&self) -> Option<Decision> {
        let (symptom, cures) = (self.diagnosis.symptom.as_ref(), self.cures());
        let has_failed_again = self.failures_on(self.nearby.own().code) > 1 || self.streak().len() >= STEADY_RUNS;
        let grounds = if self.history.later_pass(self.job).is_some() {
            "it passed later with the same commit and versions".to_owned()
        } else if self.cured_failures().any(|run| self.is_of_same_period(run)) && self.has_ended() {
            "it ended by itself, as a re-run at that time shows".to_owned()
        } else if cures > 0 && !has_failed_again {
            format!(
                "a re-run has cured this failure {}",
                if cures == 1 { "once".to_owned() } else { format!("{cures} times") }
            )
        } else {
            return None;
        };
        // A test or a program that fails now and then is at fault itself, and not what it runs on.
        let may_be_code = is_typical_of_code(self.diagnosis.class) || !self.diagnosis.tests.is_empty();
        Some(match symptom {
            Some(symptom) if !may_be_code || symptom.is_about_a_service => {
                (Blame::Infrastructure, format!("{}, and {grounds}. Run it again.", symptom.text))
            }
            None if !may_be_code && !self.diagnosis.generic => {
                (Blame::Infrastructure, format!("{grounds}. Run it again."))
            }
            _ => unknown(&format!("{grounds}, so it seems to come and go by itself")),
        })
    }

    fn by_simultaneous_start(&self, fit: &CommitFit) -> Option<Decision> {
        let start = self.nearby.first_failure.created;
        let onsets = fit.onsets.iter().filter(|onset| onset.time.abs_diff(start) <= SIMULTANEOUS as u64);
        let branches = HashSet::from_iter(onsets.map(|onset| onset.branch)).len().saturating_sub(1);
        let repos = self.spread.simultaneous();
        let symptom = self.diagnosis.symptom.as_ref().filter(|symptom| symptom.is_about_a_service);
        if branches + repos < if symptom.is_some() { 1 } else { 2 } {
            return None;
        }
        let places =
            [(branches, "other branch"), (repos, "other repository")].into_iter().filter(|(size, _)| *size > 0);
        let places = Vec::from_iter(places.map(|(size, noun)| count(size as u64, noun))).join(" and ");
        let grounds = format!("{places} began to fail in this way at the same time");
        // A bad release that no log records also hits everyone at once, but it looks like a fault in code.
        let may_be_release = is_typical_of_code(self.diagnosis.class)
            || matches!(self.diagnosis.class, Class::Dependency | Class::Security);
        let failures =
            Vec::from_iter(self.nearby.of_own_job().filter(|run| run.has_failed && run.outline.created >= start));
        let has_lasted = failures.len() >= STEADY_RUNS && lasts_long(&failures);
        Some(match symptom {
            Some(symptom) if !has_lasted => {
                (Blame::Infrastructure, format!("{}, and {grounds}. Run it again.", symptom.text))
            }
            None if !has_lasted && !may_be_release => (Blame::Infrastructure, format!("{grounds}. Run it again.")),
            _ => unknown(&format!(
                "{grounds}, so the commit is unlikely to be at fault, but no recorded version explains it"
            )),
        })
    }

    /// Blames the commit if nothing else can be at fault.
    fn by_commit(&self, fit: &CommitFit) -> Decision {
        let Some(pass) = self.pass else {
            let place = if self.history.is_sample { " among the fetched runs" } else { "" };
            return unknown(&format!("there is no earlier pass of this job{place} to compare with"));
        };
        let tied = Vec::from_iter(self.weighed.iter().filter(|change| change.is_tied_with_commit));
        if self.has_passed_on_same_code() {
            return unknown(&match tied[..] {
                [] => "the same commit has passed too, and no recorded version explains the difference".to_owned(),
                _ => format!(
                    "the same commit passed before {} changed, but too few runs show that this is the cause",
                    listed(&tied)
                ),
            });
        }
        let first = &self.nearby.first_failure;
        let Some((from, to)) = pass.sha.as_deref().zip(first.sha.as_deref()) else {
            return unknown(&match tied[..] {
                [] => "no recorded version explains it, and the commits are not known".to_owned(),
                _ => format!("{} changed, but the commits are not known", listed(&tied)),
            });
        };
        let onsets_on_branch = fit.onsets.iter().filter(|onset| onset.branch == self.nearby.own().branch).count();
        // Unrelated commits break a linter in one way often enough, but seldom one test.
        let is_at_run_time = is_at_run_time(self.diagnosis.class);
        let onsets = if is_at_run_time { fit.onsets.len() } else { onsets_on_branch };
        let is_sporadic = onsets >= STEADY_RUNS || (fit.contradictions > 0 && fit.onsets.len() > 1);
        if is_sporadic && self.streak().len() < STEADY_RUNS && !self.is_confined_to_branch() {
            return unknown("this failure comes and goes, whatever the commit");
        }
        if let Some(named) = tied.iter().find(|change| change.is_named) {
            return unknown(&format!(
                "{}, and the error names it, but that cannot be told apart from the commit. {TO_TELL_APART}",
                described(named)
            ));
        } else if !tied.is_empty() {
            return unknown(&format!(
                "the commit cannot be told apart from {}, which changed with it. {TO_TELL_APART}",
                listed(&tied)
            ));
        }
        // An error that no rule knows may be that of a service, unless it outlasts an outage's first hours.
        let outlasts = |run: &&Run| run.outline.created - first.created > SIMULTANEOUS;
        let is_unknown_but_steady = self.diagnosis.class == Class::Unknown && self.streak().iter().any(outlasts);
        let has_shape_of_code =
            is_typical_of_code(self.diagnosis.class) || self.diagnosis.class == Class::Config || is_unknown_but_steady;
        let is_clear = has_shape_of_code && !self.diagnosis.generic && self.diagnosis.symptom.is_none();
        if !is_clear && !self.is_confined_to_branch() {
            let doubt = self
                .diagnosis
                .symptom
                .as_ref()
                .map_or("a failure of this kind can come from outside", |symptom| &symptom.text);
            return unknown(&format!("the commit changed, but {doubt}, and no other run tells which is at fault"));
        }
        if let Some(doubt) = self.doubt_from_unread_failures() {
            let (good, bad) = (short(from), short(to));
            return unknown(&format!(
                "the job passes on {good} and failed with {bad}, but too few runs were fetched to rule out {doubt}. \
                 Run it again to find out"
            ));
        }
        (Blame::Code, self.reason_for_code(short(from), short(to)))
    }

    /// Says what the failed runs that a sample lacks could show, if that would clear the commit.
    fn doubt_from_unread_failures(&self) -> Option<&'static str> {
        let (unread, start) = (self.history.unread_failures, self.nearby.first_failure.created);
        let is_single = self.streak().len() == 1 && !self.nearby.came_from_base;
        if is_single && is_at_run_time(self.diagnosis.class) && !unread.is_empty() {
            return Some("that this failure comes and goes");
        }
        let may_have_begun_too = unread.iter().any(|time| time.as_microsecond().abs_diff(start) <= SIMULTANEOUS as u64);
        (may_have_begun_too && may_come_from_outside(self.diagnosis.class)).then_some("an outage")
    }

    /// Says why a commit is blamed. The job passed on the commit `good`, and first failed on `bad`.
    fn reason_for_code(&self, good: &str, bad: &str) -> String {
        let raised = Vec::from_iter(
            self.weighed.iter().filter(|change| change.began_on_one_branch && change.contradictions() == 0),
        );
        if let Some(base) = self.nearby.first_failure.branch.as_ref().filter(|_| self.nearby.came_from_base) {
            return format!(
                "{base} has failed in this way since its commit {bad}, so the fault is there and not in this change. Fix {base}."
            );
        } else if good == bad {
            return "the base branch moved, and the merge with it broke the job. Merge it in, and fix that.".to_owned();
        }
        let versions = if raised.is_empty() {
            "no recorded version explains it".to_owned()
        } else {
            format!("only this branch has the new {}", listed(&raised))
        };
        let advice = if self.has_passed_since_on_branch() { "A later commit passes." } else { "Fix it." };
        format!("the job passes on {good} and began to fail with {bad}, and {versions}. {advice}")
    }
}

fn unknown(reason: &str) -> Decision {
    (Blame::Unknown, format!("{reason}."))
}

/// Returns true for a class of failure that can come and go on the same code.
fn is_at_run_time(class: Class) -> bool {
    matches!(class, Class::Test | Class::Crash)
}

/// Returns false for a class of failure that neither chance nor an outage is known to cause.
pub(crate) fn may_come_from_outside(class: Class) -> bool {
    !matches!(class, Class::Compile | Class::Link | Class::Lint)
}

/// Returns true for a class of failure that follows from the code and its tools alone.
fn is_typical_of_code(class: Class) -> bool {
    use Class::{Build, Compile, Crash, Docs, Link, Lint, Policy, Test};
    matches!(class, Compile | Link | Test | Lint | Crash | Build | Policy | Docs)
}

fn lasts_long(failures: &[&Run]) -> bool {
    failures
        .first()
        .zip(failures.last())
        .is_some_and(|(first, last)| last.outline.created - first.outline.created > LONGEST_OUTAGE)
}

/// Returns a clause such as `numpy changed (2.1.3 → 2.2.0)`.
fn described(change: &Weighed<'_>) -> String {
    format!("{} changed ({})", change.difference.name, Change::of_version(&change.difference).versions())
}

/// Names a few changes with their versions, and counts the rest.
fn listed(changes: &[&Weighed<'_>]) -> String {
    let named = |change: &&Weighed<'_>| {
        format!("{} ({})", change.difference.name, Change::of_version(&change.difference).versions())
    };
    let names = Vec::from_iter(changes.iter().take(NAMES_SHOWN).map(named)).join(", ");
    match changes.len().saturating_sub(NAMES_SHOWN) {
        0 => names,
        more => format!("{names} and {more} more"),
    }
}
