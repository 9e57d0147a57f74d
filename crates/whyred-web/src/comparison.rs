//! Renders `/jobs/{id}/diff`, which compares a job with its last pass or with another job.

use askama::Template;
use serde::Deserialize;
use whyred_model::JobId;
use whyred_service::ids::find_job;
use whyred_service::wording::{abridged, blocks, count, number};
use whyred_service::{Comparison, DiffRequest, JobVersion, Result, links, versions_of};
use whyred_triage::ChangedLine;

use crate::changes::{BlameNote, ChangeList};
use crate::hits::{JobEntry, Line, Origin};
use crate::html::Html;
use crate::{Page, Visit};

const LINES_SHOWN: usize = 1000;
const MAX_LINE_COLUMNS: usize = 600;

/// The query string of the page.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Parameters {
    against: String,
}

#[derive(Template)]
#[template(path = "comparison.html")]
struct ComparisonPage<'a> {
    job: (JobEntry, Origin),
    id: JobId,
    /// The id in the form, which is empty for the last pass.
    against: &'a str,
    differences: Option<Differences>,
    /// For a job with no earlier pass, the name of the nearest job that passed and the link to that comparison.
    offer: Option<(String, String)>,
    versions: Vec<JobVersion>,
    /// The number of those in words.
    version_count: String,
}

/// What sets the job apart from the other.
struct Differences {
    other: (JobEntry, Origin),
    blame: Option<BlameNote>,
    /// The number of changes in words.
    heading: String,
    has_changes: bool,
    changes: ChangeList,
    notes: Vec<String>,
    new_lines: Lines,
    missing_lines: Lines,
}

/// The new or the missing lines.
struct Lines {
    heading: String,
    /// The blocks, each with the name of its step if that has not been given yet.
    blocks: Vec<(Option<String>, Vec<Line>)>,
    /// The number of lines that are not shown, if there are any.
    more: Option<String>,
}

pub fn page(Visit { service, .. }: Visit<'_>, id: &str, parameters: &Parameters) -> Result<Page> {
    let against = parameters.against.trim();
    let comparison = service.comparison(id, &DiffRequest { against: Some(against.to_owned()) })?;
    let snapshot = &service.snapshot()?;
    let no = find_job(snapshot, id)?;
    let job = &snapshot.job(no)?.summary;
    let (differences, offer) = match comparison {
        Comparison::NoEarlierPass(sibling) => {
            (None, sibling.map(|sibling| (sibling.display_name().to_owned(), links::diff(job.id, Some(sibling.id)))))
        }
        Comparison::Made(reply) => {
            let other = &reply.against_summary;
            let differences = Differences {
                other: (JobEntry::new(other), Origin::of_job(other)),
                blame: reply
                    .blame
                    .zip(reply.blame_reason.as_ref())
                    .map(|(blame, reason)| BlameNote::new(blame, reason)),
                heading: count(reply.changes.len() as u64, "change"),
                has_changes: !reply.changes.is_empty(),
                changes: ChangeList::new(&reply.changes),
                new_lines: Lines::new(&reply.new_lines, "new line", job.id),
                missing_lines: Lines::new(&reply.missing_lines, "missing line", other.id),
                notes: reply.notes,
            };
            (Some(differences), None)
        }
    };
    let versions = versions_of(snapshot, no)?;
    let page = ComparisonPage {
        job: (JobEntry::new(job), Origin::of_job(job)),
        id: job.id,
        against,
        differences,
        offer,
        version_count: count(versions.len() as u64, "version"),
        versions,
    };
    Ok(Page::new("", &format!("What changed for {}", job.display_name()), &page))
}

impl Lines {
    /// Takes lines of the log of `job`.
    fn new(lines: &[ChangedLine], noun: &str, job: JobId) -> Self {
        let line = |line: &ChangedLine| Line {
            gutter: line.line.to_string(),
            text: Html::highlighted(&abridged(&line.text, MAX_LINE_COLUMNS), &[]),
            link: links::line(job, line.line, ""),
        };
        let (shown, rest) = lines.split_at(lines.len().min(LINES_SHOWN));
        let block =
            |(step, lines): (Option<&str>, &[ChangedLine])| (step.map(str::to_owned), lines.iter().map(line).collect());
        Self {
            heading: count(lines.len() as u64, noun),
            blocks: blocks(shown).into_iter().map(block).collect(),
            more: (!rest.is_empty()).then(|| number(rest.len() as u64)),
        }
    }
}
