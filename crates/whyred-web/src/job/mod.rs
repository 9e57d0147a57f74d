//! Renders `/jobs/{id}`, which shows a job and its log.

mod cause;
mod elsewhere;
mod find;
mod log_line;
mod shown_line;
mod viewer;

use askama::Template;
use serde::Deserialize;
use whyred_model::{Job, Level};
use whyred_service::ids::find_job;
use whyred_service::wording::{abridged, count};
use whyred_service::{Result, ServiceError, links};
use whyred_store::with_history;

use self::cause::CauseNote;
pub use self::elsewhere::elsewhere;
pub use self::find::{Found, find};
use self::viewer::Viewer;
pub use self::viewer::{lines, text};
use crate::badges::Badges;
use crate::changes::BlameNote;
use crate::hits::Origin;
use crate::html::{Html, web_link, word};
use crate::{Page, Permissions, Visit};

const NOTES_SHOWN: usize = 100;

/// The query string of a job's page and of its fragments.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Parameters {
    /// The selected lines, as `12` or `12-30`.
    lines: String,
    /// The text to highlight: text terms as in a query, or else literal text.
    find: String,
    /// True if a fragment of lines is to bring the steps of the whole log too.
    steps: bool,
}

/// The page of one job.
#[derive(Template)]
#[template(path = "job.html")]
struct JobPage<'a> {
    job: &'a Job,
    origin: Origin,
    actions: Vec<(&'static str, String)>,
    /// The title and badges of the job's failure, and the link to the failure's page.
    failure: Option<(&'a str, Badges, Option<String>)>,
    blame: Option<BlameNote>,
    cause: Option<CauseNote>,
    /// The job's annotations and failed tests, each with its kind. A test has the link to its history.
    notes: Vec<(&'static str, String, Option<String>)>,
    notes_heading: String,
    viewer: Option<Viewer<'a>>,
}

/// Renders a job's page. The log opens at the selection, or else at the first match or the failure.
pub fn page(Visit { service, may, .. }: Visit<'_>, id: &str, parameters: &Parameters) -> Result<Page> {
    let snapshot = &service.diagnosed_snapshot()?;
    let no = find_job(snapshot, id)?;
    let job = &snapshot.job(no)?;
    let summary = &job.summary;
    let tests = job.diagnosis.as_ref().map_or(&[][..], |diagnosis| &diagnosis.tests);
    let annotations =
        Level::ALL.into_iter().flat_map(|level| job.annotations.iter().filter(move |note| note.level == level));
    let failed_tests = tests.iter().map(|name| ("test", name, Some(links::test_of_job(name, &job.summary))));
    let notes = failed_tests.chain(annotations.map(|note| (note.level.name(), &note.message, None)));
    let counts =
        [(tests.len(), "failed test"), (job.annotations.len(), "annotation")].into_iter().filter(|(size, _)| *size > 0);
    let page = JobPage {
        job,
        origin: Origin::of_job(summary),
        actions: actions(job, may),
        failure: job.diagnosis.as_ref().map(|diagnosis| {
            (
                diagnosis.title.as_str(),
                Badges::new(diagnosis.class, &Default::default()),
                diagnosis.signature.map(links::failure),
            )
        }),
        blame: with_history(snapshot, |history| history.attribute(job))?
            .map(|found| BlameNote::new(found.blame, &found.blame_reason)),
        notes: notes.take(NOTES_SHOWN).map(|(kind, text, link)| (kind, abridged(text, 2000), link)).collect(),
        notes_heading: counts.map(|(size, noun)| count(size as u64, noun)).collect::<Vec<_>>().join(" and "),
        cause: CauseNote::of(snapshot, job)?,
        viewer: Viewer::new(service, snapshot, no, parameters)?,
    };
    let title = format!("{} {}", summary.display_name(), word(summary.conclusion));
    Ok(Page::new("", &title, &page).with_warnings(service.source_warnings_for(summary.repo.as_deref())?))
}

fn actions(job: &Job, may: Permissions) -> Vec<(&'static str, String)> {
    let summary = &job.summary;
    let has_log = job.log.as_ref().is_some_and(|log| log.lines > 0);
    let actions = [
        Some(("Explain the run", links::run(summary.run_id))),
        has_log.then(|| ("What changed", links::diff(summary.id, None))),
        Some(("History", links::history(summary))),
        has_log.then(|| ("Raw log", format!("/api/v1/jobs/{}/log?raw=true", summary.id))),
        web_link(summary.url.as_ref()).map(|url| ("Open in CI", url)),
        may.delete_jobs.then(|| ("Delete…", links::with_query("/delete", &[("job", &summary.id.to_string())]))),
    ];
    actions.into_iter().flatten().collect()
}

impl Parameters {
    /// Parses `lines` into the first and the last selected line.
    fn range(&self) -> Result<Option<[u64; 2]>> {
        let (first, last) = self.lines.split_once('-').unwrap_or((&self.lines, &self.lines));
        match [first, last].map(|number| number.trim().parse::<u64>()) {
            _ if self.lines.is_empty() => Ok(None),
            [Ok(first), Ok(last)] => Ok(Some([first.min(last).max(1), first.max(last).max(1)])),
            _ => Err(ServiceError::Invalid(
                "the lines in this address are damaged; they look like `12` or `12-30`".to_owned(),
            )),
        }
    }
}
