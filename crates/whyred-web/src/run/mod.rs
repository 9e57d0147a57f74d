//! Renders `/runs/{id}`: the explanation, the matrices, and then every job.

mod overview;

use askama::Template;
use roaring::RoaringBitmap;
use serde::Deserialize;
use whyred_model::{JobSummary, RunId};
use whyred_notify::pull_request_comment;
use whyred_query::{Expr, Field, Filter};
use whyred_service::wording::{run_name, sections, short_sha, start_time};
use whyred_service::{ExplainRequest, Result, Service, ServiceError, ids, links};
use whyred_store::{JobQuery, Snapshot};
use whyred_triage::RunExplanation;

use self::overview::{OverviewLine, Urgency};
use crate::card::Card;
use crate::facet_counts::{FacetCounts, Tally};
use crate::grid::{Grid, GridSpec, Population, families};
use crate::hits::JobEntry;
use crate::html::{Html, quote, web_link};
use crate::page::View;
use crate::refiner::{Refiner, having_one_of};
use crate::{Page, Permissions, Visit};

const MAX_GRIDS: usize = 12;

/// The query string of a run's page, which chooses the axes of one matrix.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Parameters {
    matrix: String,
    rows: String,
    columns: String,
}

/// The page of one run.
#[derive(Template)]
#[template(path = "run.html")]
struct Run {
    icon: Html,
    summary: String,
    title: Option<String>,
    facts: Vec<String>,
    actions: Vec<(&'static str, String)>,
    /// The run's attempts, each with the icon of its outcome, if it has several.
    attempts: Vec<(Html, View)>,
    warnings: Vec<Html>,
    overview: Vec<OverviewLine>,
    failures: Vec<Card>,
    /// The cards of jobs that did not fail the run by themselves.
    others: Vec<Card>,
    grids: Vec<Grid>,
    tally: Tally,
    jobs: Vec<JobEntry>,
}

/// Renders the page of the run that `id` names, or of the run of the job that it names.
pub fn page(Visit { service, may, .. }: Visit<'_>, id: &str, parameters: &Parameters) -> Result<Page> {
    let snapshot = &service.diagnosed_snapshot()?;
    let (run_id, _) = ids::find_run_or_job(snapshot, id)?;
    let mut warnings = Vec::from_iter(service.outdated_rules_warning(snapshot)?);
    let run = service.explain_run(snapshot, run_id, &mut warnings)?;
    let members: RoaringBitmap = ids::jobs_with_unretried_failures(snapshot, run_id)?;
    let facet_counts = &FacetCounts::new(snapshot, &members)?;
    let refiner = &Refiner::of_filter(filter_for_members(snapshot, run_id, &members)?);
    let mut grids = Vec::new();
    let population = &Population { all: members.clone().into(), matched: None };
    for family in families(snapshot, population)?.iter().take(MAX_GRIDS) {
        let axes = if family.name == parameters.matrix { [&*parameters.rows, &parameters.columns] } else { [""; 2] };
        grids.extend(Grid::new(snapshot, &GridSpec { family, population, axes, refiner })?);
    }
    let mut sections = sections(&run, &quote);
    sections.sort_by_key(|section| section.failure.map(Urgency::of));
    let cards = Vec::from_iter(sections.iter().map(|section| Card::new(&run, section)));
    let (failures, others) = cards.into_iter().partition(|card| card.badges.is_some());
    let job = representative(&run);
    let tally = facet_counts.tally(&members);
    let name = run_name(&job).unwrap_or_else(|| "Run".to_owned());
    let facts = [
        job.repo.clone(),
        Some(name.clone()),
        job.pr.map(|number| format!("PR {number}")),
        job.branch.as_ref().map(|branch| job.base.as_ref().map_or(branch.clone(), |base| format!("{branch} → {base}"))),
        job.sha.as_deref().map(short_sha),
        Some(start_time(job.created, job.undated)),
    ];
    let page = Run {
        icon: Html::icon(facet_counts.outcome_of_run(&members)),
        summary: run.summary.clone(),
        title: job.title.clone(),
        facts: facts.into_iter().flatten().collect(),
        actions: actions(&run, &job, may),
        attempts: attempts(snapshot, run_id)?,
        overview: sections.iter().filter_map(|section| section.failure).map(OverviewLine::new).collect(),
        warnings: warnings.iter().map(|warning| Html::message(warning)).collect(),
        failures,
        others,
        grids,
        tally,
        jobs: run.jobs.iter().map(|job| JobEntry::new(&job.summary)).collect(),
    };
    Ok(Page::new("", &format!("{name}: {}", run.summary), &page).refined_by(refiner))
}

/// Returns the Markdown comment that this run's pull request gets while it is at the run's commit.
pub fn comment(service: &Service, id: &str, site: Option<&str>) -> Result<String> {
    let job = representative(&service.explain(&ExplainRequest::of_id(id))?.runs[0]);
    let comment = match (&job.repo, job.pr, &job.sha) {
        (Some(repo), Some(number), Some(sha)) => pull_request_comment(service, repo, number, sha, site)?,
        _ => None,
    };
    comment
        .map(|comment| comment.text)
        .ok_or_else(|| ServiceError::NotFound("this run is not of a pull request".to_owned()))
}

/// Returns the filter for exactly the jobs on a run's page.
///
/// `run:` alone lacks the failures that stand from an earlier attempt, and also finds jobs that once had this run's id.
fn filter_for_members(snapshot: &Snapshot<'_>, run_id: RunId, members: &RoaringBitmap) -> Result<Expr> {
    let by_run = snapshot.find(&JobQuery::is(Field::Run.alias_column(), run_id))?;
    let by_id = |jobs: RoaringBitmap| -> Result<Option<Expr>> {
        let ids = Vec::from_iter(snapshot.rows(&jobs)?.iter().map(|row| row.id.to_string()));
        Ok(if ids.is_empty() { None } else { having_one_of(&Field::Id, ids) })
    };
    let run = Filter::equal_to(&Field::Run, &run_id.to_string()).map(Expr::Filter);
    let wanted = Expr::or(run.into_iter().chain(by_id(members - &by_run)?));
    let unwanted = by_id(by_run - members)?.map(|others| Expr::Not(Box::new(others)));
    Ok(Expr::and([wanted].into_iter().chain(unwanted)))
}

/// Returns the link to each stored attempt of a run, with the icon of its outcome. A run's only attempt gets none.
fn attempts(snapshot: &Snapshot<'_>, run_id: RunId) -> Result<Vec<(Html, View)>> {
    let Some(job) = ids::jobs_of_run(snapshot, run_id)?.min() else { return Ok(Vec::new()) };
    let job = snapshot.job(job)?;
    let mut attempts = ids::attempts_of_run(snapshot, &job)?;
    attempts.extend(job.summary.attempt.map(|own| (own, run_id)));
    if attempts.len() < 2 {
        return Ok(Vec::new());
    }
    let attempt = |(number, id): (u32, RunId)| {
        let members = ids::jobs_with_unretried_failures(snapshot, id)?;
        let outcome = FacetCounts::new(snapshot, &members)?.outcome_of_run(&members);
        Ok((Html::icon(outcome), View::new(&format!("Attempt {number}"), links::run(id), id == run_id)))
    };
    attempts.into_iter().map(attempt).collect()
}

/// Returns the run's first job, completed with the facts that only its other jobs have.
fn representative(run: &RunExplanation) -> JobSummary {
    let mut jobs: Vec<&JobSummary> = run.jobs.iter().map(|job| &job.summary).collect();
    jobs.sort_by_key(|job| (job.run_id != run.run_id, job.undated, job.created));
    let first = |fact: fn(&JobSummary) -> &Option<String>| jobs.iter().find_map(|job| fact(job).clone());
    let mut job = jobs[0].clone();
    job.repo = first(|job| &job.repo);
    job.title = first(|job| &job.title);
    job.branch = first(|job| &job.branch);
    job.base = first(|job| &job.base);
    job.sha = first(|job| &job.sha);
    job.url = first(|job| &job.url);
    job.pr = jobs.iter().find_map(|job| job.pr);
    job
}

fn actions(run: &RunExplanation, job: &JobSummary, may: Permissions) -> Vec<(&'static str, String)> {
    let is_of_pull_request = job.repo.is_some() && job.pr.is_some() && job.sha.is_some();
    let on_ci = web_link(job.url.as_ref()).map(|url| url.split("/job/").next().unwrap_or_default().to_owned());
    let actions = [
        Some(("Search this run", links::search(&format!("run:{}", run.run_id)))),
        Some(("History", links::history(job))),
        is_of_pull_request.then(|| ("Pull-request comment", format!("{}/comment", links::run(run.run_id)))),
        on_ci.map(|url| ("Open in CI", url)),
        may.delete_jobs.then(|| ("Delete…", links::with_query("/delete", &[("run", &run.run_id.to_string())]))),
    ];
    actions.into_iter().flatten().collect()
}
