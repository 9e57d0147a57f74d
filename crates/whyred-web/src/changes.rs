//! Renders a failure's blame, its course in a repository, and lists of changes.

use askama::Template;
use whyred_model::{Blame, JobId};
use whyred_service::links;
use whyred_service::wording::{change_evidence, short_sha, start_time};
use whyred_triage::{Attribution, Change, Commit, Ending};

use crate::html::web_link;

const ENDING_CHANGES_SHOWN: usize = 10;

/// A blame with its reason, and the link to what changed.
#[derive(Template)]
#[template(path = "blame.html")]
pub(crate) struct BlameNote {
    blame: Blame,
    reason: String,
    comparison: Option<String>,
}

/// The changes between two jobs, one in a row.
#[derive(Template)]
#[template(path = "changes.html")]
pub(crate) struct ChangeList {
    rows: Vec<Row>,
}

struct Row {
    change: Change,
    evidence: Option<String>,
    commits: Option<String>,
}

/// When a failure began in one repository, and how it ended.
#[derive(Template)]
#[template(path = "episode.html")]
pub(crate) struct Episode {
    repo: String,
    began: Moment,
    /// The link to what changed when it began.
    comparison: String,
    last: Moment,
    /// The pass that ended it, the first few things that changed for that pass, and the link to all.
    ended: Option<(Moment, ChangeList, String)>,
}

/// One run of a job in words, with the link to it.
struct Moment {
    text: String,
    link: String,
}

impl Episode {
    pub(crate) fn new(episode: &whyred_triage::Episode) -> Self {
        let ending = |Ending { pass, changes }: &Ending| {
            let shown = ChangeList::new(&changes[..changes.len().min(ENDING_CHANGES_SHOWN)]);
            (Moment::of(pass), shown, links::diff(pass.job, Some(episode.last.job)))
        };
        Self {
            repo: episode.repo.clone().unwrap_or_default(),
            began: Moment::of(&episode.began),
            comparison: links::diff(episode.began.job, None),
            last: Moment::of(&episode.last),
            ended: episode.ended.as_ref().map(ending),
        }
    }
}

impl Moment {
    fn of(run: &Commit) -> Self {
        let commit = run.sha.as_deref().map(|sha| format!(" on {}", short_sha(sha))).unwrap_or_default();
        Self { text: start_time(run.created, run.undated) + &commit, link: links::job(run.job) }
    }
}

impl BlameNote {
    pub(crate) fn new(blame: Blame, reason: &str) -> Self {
        Self { blame, reason: reason.to_owned(), comparison: None }
    }

    /// Builds the note for the failure of `job`, with a link if the job has a last pass.
    pub(crate) fn linked(attribution: &Attribution, job: JobId) -> Self {
        let comparison = attribution.last_pass.map(|_| links::diff(job, None));
        Self { comparison, ..Self::new(attribution.blame, &attribution.blame_reason) }
    }
}

impl ChangeList {
    pub(crate) fn new(changes: &[Change]) -> Self {
        let row = |change: &Change| Row {
            change: change.clone(),
            evidence: change_evidence(change),
            commits: web_link(change.url.as_ref()),
        };
        Self { rows: changes.iter().map(row).collect() }
    }
}
