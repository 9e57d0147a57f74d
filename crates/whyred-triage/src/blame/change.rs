//! One thing that differs between two runs of a job, as the API returns it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use whyred_model::{Blame, ChangeKind, Job, Versions, is_web_link};

use super::weighing::Weighed;
use crate::history::{Outline, is_same_commit};
use crate::versions::{Difference, RUNNER_SOURCE};

/// The name of the change of the commit.
pub(super) const COMMIT: &str = "commit";
/// A change lists at most this many others that it cannot be told apart from.
const MAX_RIVALS: usize = 10;

/// Something that differs between a job and the job that it is compared with.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = JobChange)]
pub struct Change {
    pub kind: ChangeKind,
    pub name: String,
    /// Where the name comes from, such as `pypi` or `deb`. Null for the commit.
    pub source: Option<String>,
    /// Null for something that was added.
    pub from: Option<String>,
    /// Null for something that was removed.
    pub to: Option<String>,
    /// True if the change explains the failure better than the commit does, or if the excerpt names it. The commit is a
    /// suspect if the blame is `code`.
    pub suspect: bool,
    /// How the nearby runs have fared with each of the two versions.
    pub evidence: Option<String>,
    /// The names of the changes that came with this one in every nearby run, and explain the failure as well.
    pub inseparable_from: Vec<String>,
    /// The page of the range of commits.
    pub url: Option<String>,
}

impl Change {
    pub(super) fn of_version(difference: &Difference<'_>) -> Self {
        Self {
            kind: difference.kind,
            name: difference.name.to_owned(),
            source: Some(difference.source.to_owned()),
            from: difference.from.map(str::to_owned),
            to: difference.to.map(str::to_owned),
            ..Self::default()
        }
    }

    /// Returns the change of the commit. If a pull request's head has stayed, that is the change of its merge commit.
    /// `whole` and `versions` belong to either job.
    pub(super) fn of_commit(before: &Outline, after: &Outline, whole: &Job, versions: &Versions) -> Option<Self> {
        let pairs =
            [before.sha.as_ref().zip(after.sha.as_ref()), before.merge_sha.as_ref().zip(after.merge_sha.as_ref())];
        let (from, to) = pairs.into_iter().flatten().find(|(from, to)| !is_same_commit(from, to))?;
        let are_hashes = [from, to].iter().all(|sha| sha.bytes().all(|byte| byte.is_ascii_hexdigit()));
        let page = compare_page(whole, versions).filter(|_| are_hashes && before.repo == after.repo);
        Some(Self {
            kind: ChangeKind::Commit,
            name: COMMIT.to_owned(),
            from: Some(from.clone()),
            to: Some(to.clone()),
            url: page.map(|page| format!("{page}/{from}...{to}")),
            ..Self::default()
        })
    }

    /// Returns the versions as people read them, with hashes cut short: `2.1.3 → 2.2.0`, `added 1.0` or `removed 1.0`.
    pub fn versions(&self) -> String {
        match (self.from.as_deref().map(short), self.to.as_deref().map(short)) {
            (Some(from), Some(to)) => format!("{from} → {to}"),
            (None, to) => format!("added {}", to.unwrap_or_default()),
            (Some(from), None) => format!("removed {from}"),
        }
    }
}

/// Cuts a commit's hash to the digits that people quote. Any other version is returned whole.
pub(super) fn short(version: &str) -> &str {
    let is_hash = version.len() >= 16 && version.bytes().all(|byte| byte.is_ascii_hexdigit());
    if is_hash { &version[..7] } else { version }
}

/// Returns the address under which the job's forge compares commits.
fn compare_page(job: &Job, versions: &Versions) -> Option<String> {
    let Some(url) = job.summary.url.as_ref().filter(|url| is_web_link(url)) else {
        // Only github.com has runners with these images.
        let repo = job.summary.repo.as_ref().filter(|_| versions.list(RUNNER_SOURCE).is_some())?;
        let is_plain = repo.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/._-".contains(&byte));
        return (is_plain && repo.split('/').count() == 2).then(|| format!("https://github.com/{repo}/compare"));
    };
    let of_gitlab = url.split_once("/-/").map(|(project, _)| format!("{project}/-/compare"));
    of_gitlab.or_else(|| Some(format!("{}/compare", url.split_once("/actions/runs/")?.0)))
}

/// Lists the changes: the suspects by the runs, the commit if it is one, those that are only named, and then the rest.
pub(super) fn in_order(commit: Option<Change>, weighed: &[Weighed<'_>], blame: Blame) -> Vec<Change> {
    let is_tied = |change: &Weighed<'_>| blame == Blame::Unknown && commit.is_some() && change.is_tied_with_commit;
    let mut changes = Vec::new();
    for change in weighed {
        let is_rival = |other: &&Weighed<'_>| {
            let are_alike = (change.explains_failure && other.explains_failure) || (is_tied(change) && is_tied(other));
            are_alike && other.difference != change.difference && other.goes_with(change)
        };
        let rivals = weighed.iter().filter(is_rival).map(|other| other.difference.name);
        changes.push(Change {
            suspect: change.explains_failure || change.is_named,
            evidence: change.evidence(),
            inseparable_from: is_tied(change)
                .then_some(COMMIT)
                .into_iter()
                .chain(rivals)
                .take(MAX_RIVALS)
                .map(str::to_owned)
                .collect(),
            ..Change::of_version(&change.difference)
        });
    }
    if let Some(mut commit) = commit {
        commit.inseparable_from.truncate(MAX_RIVALS);
        let goes_first = |change: &&Weighed<'_>| change.explains_failure || (change.is_named && !commit.suspect);
        changes.insert(weighed.iter().take_while(goes_first).count(), commit);
    }
    changes
}
