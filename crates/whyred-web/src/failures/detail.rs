//! Renders `/failures/{signature}`, the page of one failure.

use askama::Template;
use whyred_query::{Expr, Field};
use whyred_service::wording::count;
use whyred_service::{Result, SavedVersion, ids, links};
use whyred_store::{JobSet, SavedQuery};

use super::entry::{Entry, EntryBuilder};
use super::{Parameters, TAB};
use crate::card::{EvidenceItem, Excerpt};
use crate::changes::{BlameNote, Episode};
use crate::chart::{Histogram, period, undated_note};
use crate::grid::Grid;
use crate::hits::{JobEntry, Origin};
use crate::html::Html;
use crate::refiner::{Refiner, having};
use crate::{Page, Visit};

const JOBS_SHOWN: usize = 20;

/// The page of one failure.
#[derive(Template)]
#[template(path = "failure.html")]
struct Failure {
    entry: Entry,
    /// The filter that the page's jobs are limited to, with the link to the page without it.
    filter: Option<(String, String)>,
    /// The known issues that the visitor can edit from here.
    known_issues: Vec<KnownIssue>,
    blame: BlameNote,
    evidence: Vec<EvidenceItem>,
    episodes: Vec<Episode>,
    excerpt: Excerpt,
    histogram: Option<Histogram>,
    /// The sentence that says how many of the jobs have no date, if any has none.
    undated: Option<String>,
    grid: Option<Grid>,
    /// The newest jobs. The blame, the evidence and the excerpt are those of the first.
    jobs: Vec<(JobEntry, Origin)>,
    /// The number of all its jobs in words, and the link to a search for them.
    search: (String, String),
}

struct KnownIssue {
    version: SavedVersion,
    query: String,
    edit: String,
}

/// Renders the page of the failure that has this signature, counting only the jobs that match the query.
pub fn page(visit: Visit<'_>, signature: &str, parameters: &Parameters) -> Result<Page> {
    let service = visit.service;
    let snapshot = &service.diagnosed_snapshot()?;
    let (reply, matched) = service.jobs_to_count(snapshot, &parameters.q)?;
    let filter = &reply.query.typed().filter;
    let filter_text = filter.to_string();
    let mut warnings = reply.warnings.clone();
    let all_jobs = service.jobs_of_failure(snapshot, signature, &mut warnings)?;
    let mut jobs: JobSet = snapshot.narrowed(&all_jobs, matched.query())?;
    let is_filtered = !filter_text.is_empty() && snapshot.len_of(&jobs)? > 0;
    if !is_filtered && !filter_text.is_empty() {
        warnings
            .push(format!("no job with this failure matches `{filter_text}` now, so this page counts all of its jobs"));
        jobs = all_jobs;
    }
    let missing = || ids::missing(snapshot, format!("no stored job has the failure `{signature}`"));
    let detail = service.failure_of(snapshot, &jobs, warnings)?.ok_or_else(missing)?;
    let failure = &detail.failure;
    let (filter, filter_text) =
        if is_filtered { (filter.clone(), filter_text) } else { (Expr::and([]), String::new()) };

    let own_jobs = having(&Field::Signature, Some(&failure.signature.to_string()));
    let refiner = &Refiner::of_filter(Expr::and([filter].into_iter().chain(own_jobs)));
    let period = period(&snapshot.statistics(&jobs)?, &refiner.query.filter);
    let Parameters { matrix, rows, columns, .. } = parameters;
    let mut grid = Grid::of_query(service, snapshot, &jobs, refiner, [matrix, rows, columns])?;
    if let Some(grid) = &mut grid {
        grid.kept = vec![("q", filter_text.clone())];
    }
    let entries = EntryBuilder::new(visit, snapshot, &filter_text, std::slice::from_ref(failure), &jobs)?;
    let entry = entries.entry(failure, parameters.sort);
    let known_issue = |saved: &SavedQuery| KnownIssue {
        version: SavedVersion::of(saved),
        query: saved.query.clone(),
        edit: links::with_query("/saved/edit", &[("name", &saved.name), ("back", &entry.link)]),
    };
    let known_issues = entries.known_issues_of(failure).into_iter().filter(|_| visit.may.edit_saved).map(known_issue);
    let page = Failure {
        known_issues: known_issues.collect(),
        filter: is_filtered.then(|| (filter_text.clone(), links::failure(failure.signature))),
        blame: BlameNote::linked(&detail.attribution, failure.latest),
        episodes: detail.episodes.iter().map(Episode::new).collect(),
        evidence: failure.verdict.labelled_evidence().iter().map(EvidenceItem::new).collect(),
        excerpt: Excerpt::new(Html::default(), failure.latest, &detail.excerpt),
        histogram: period.map(|period| Histogram::new(snapshot, &jobs, period, None, refiner)).transpose()?,
        undated: undated_note(snapshot, &jobs)?,
        grid,
        jobs: detail.jobs.iter().take(JOBS_SHOWN).map(|job| (JobEntry::new(job), Origin::of_job(job))).collect(),
        search: (count(failure.count, "job"), refiner.and([])),
        entry,
    };
    Ok(Page::new(TAB, &failure.title, &page).with_warnings(detail.warnings.clone()).refined_by(refiner))
}
