//! Renders `/runs/{id}`: the explanation, the matrices, and then every job.

use askama::Template;
use roaring::RoaringBitmap;
use serde::Deserialize;
use whyred_model::JobSummary;
use whyred_notify::pull_request_comment;
use whyred_query::Field;
use whyred_service::wording::{minute, run_name, sections, short_sha};
use whyred_service::{ExplainRequest, Result, Service, ServiceError, ids, links};
use whyred_triage::RunExplanation;

use crate::Page;
use crate::card::Card;
use crate::facet_counts::{FacetCounts, Tally};
use crate::grid::{Grid, GridSpec, Population, families};
use crate::hits::JobEntry;
use crate::html::{Html, quote, web_link};
use crate::refiner::Refiner;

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
    warnings: Vec<Html>,
    failures: Vec<Card>,
    /// The cards of jobs that did not fail the run by themselves.
    others: Vec<Card>,
    grids: Vec<Grid>,
    tally: Tally,
    jobs: Vec<JobEntry>,
}

/// Renders the page of the run that `id` names, or of the run of the job that it names.
pub fn page(service: &Service, id: &str, parameters: &Parameters) -> Result<Page> {
    let snapshot = &service.diagnosed_snapshot()?;
    let (run_id, _) = ids::find_run_or_job(snapshot, id)?;
    let mut warnings = Vec::from_iter(service.outdated_rules_warning(snapshot)?);
    let run = service.explain_run(snapshot, run_id, &mut warnings)?;
    let members: RoaringBitmap = ids::with_unretried_failures(snapshot, ids::jobs_of_run(snapshot, run_id)?)?;
    let facet_counts = &FacetCounts::new(snapshot, &members)?;
    let refiner = &Refiner::of_value(&Field::Run, &run_id.to_string());
    let mut grids = Vec::new();
    let population = &Population { all: members.clone().into(), matched: None };
    for family in families(snapshot, population)?.iter().take(MAX_GRIDS) {
        let axes = if family.name == parameters.matrix { [&*parameters.rows, &parameters.columns] } else { [""; 2] };
        grids.extend(Grid::new(snapshot, &GridSpec { family, population, axes, refiner })?);
    }
    let cards = sections(&run, &quote).iter().map(|section| Card::new(&run, section)).collect::<Vec<_>>();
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
        Some(minute(job.created)),
    ];
    let page = Run {
        icon: Html::icon(facet_counts.outcome_of_run(&members)),
        summary: run.summary.clone(),
        title: job.title.clone(),
        facts: facts.into_iter().flatten().collect(),
        actions: actions(&run, &job),
        warnings: warnings.iter().map(|warning| Html::message(warning)).collect(),
        failures,
        others,
        grids,
        tally,
        jobs: run.jobs.iter().map(|job| JobEntry::new(&job.summary)).collect(),
    };
    Ok(Page::new("", &format!("{name}: {}", run.summary), &page))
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

/// Returns the run's first job, completed with the facts that only its other jobs have.
fn representative(run: &RunExplanation) -> JobSummary {
    let mut jobs: Vec<&JobSummary> = run.jobs.iter().map(|job| &job.summary).collect();
    jobs.sort_by_key(|job| (job.run_id != run.run_id, job.created));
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

fn actions(run: &RunExplanation, job: &JobSummary) -> Vec<(&'static str, String)> {
    let is_of_pull_request = job.repo.is_some() && job.pr.is_some() && job.sha.is_some();
    let on_ci = web_link(job.url.as_ref()).map(|url| url.split("/job/").next().unwrap_or_default().to_owned());
    let actions = [
        Some(("Search this run", links::search(&format!("run:{}", run.run_id)))),
        Some(("History", links::history(job))),
        is_of_pull_request.then(|| ("Pull-request comment", format!("{}/comment", links::run(run.run_id)))),
        on_ci.map(|url| ("Open in CI", url)),
    ];
    actions.into_iter().flatten().collect()
}
