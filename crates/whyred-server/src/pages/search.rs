//! `/`: a query, its results, and the pictures of them.

use askama::Template;
use axum::http::StatusCode;
use jiff::Timestamp;
use roaring::RoaringBitmap;
use serde::Deserialize;
use whyred_query::{Aggregate, Expr, Field};
use whyred_store::matching;

use super::census::Census;
use super::chart::Histogram;
use super::facets::Facets;
use super::grid::{Grid, Subject, families};
use super::groups::Groups;
use super::hits::{HitEntry, RunEntry};
use super::search_box::{Refiner, SearchBox};
use super::{Choice, Page, status};
use crate::error::Result;
use crate::wording::count;
use crate::{SearchRequest, Service, links, saved};

const TAB: &str = "Search";
const LINES_PER_HIT: usize = 3;
const RUNS_PER_PAGE: usize = 20;
const MATRICES_OFFERED: usize = 100;
/// A longer query would make each of a hundred links too long for some servers.
const MAX_LINKED_BYTES: usize = 2000;
const EXAMPLES: [&str; 4] = ["is:failure since:7d", "is:flaky", "no space left", "is:failure | rate by matrix"];

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Parameters {
    q: String,
    /// `jobs` or `runs`.
    view: String,
    cursor: String,
    /// How many runs to pass over.
    skip: usize,
    matrix: String,
    rows: String,
    columns: String,
}

#[derive(Template)]
#[template(path = "search.html")]
struct Search<'a> {
    search_box: SearchBox<'a>,
    examples: Vec<(&'static str, String)>,
    results: Option<Results>,
}

#[derive(Default)]
struct Results {
    total: String,
    took_ms: f64,
    /// Each with its label and whether it is this page.
    views: Vec<(&'static str, String, bool)>,
    actions: Vec<(&'static str, String)>,
    histogram: Option<Histogram>,
    facets: Option<Facets>,
    grid: Option<Grid>,
    groups: Option<Groups>,
    hits: Vec<HitEntry>,
    runs: Vec<RunEntry>,
    next: Option<String>,
}

pub(crate) fn page(service: &Service, parameters: &Parameters) -> Result<Page> {
    let text = parameters.q.replace("\r\n", "\n");
    let (text, is_blank) = (text.as_str(), text.trim().is_empty());
    let snapshot = &*service.snapshot_for_text(text)?;
    let census = &Census::new(snapshot)?;
    if census.roster.all().is_empty() && is_blank {
        return Ok(status::welcome().with_warnings(service.source_warnings(&Expr::and([]))?));
    }
    let title = if is_blank { TAB } else { text };
    let lists_runs = parameters.view == "runs" || (is_blank && parameters.view.is_empty());
    let request = SearchRequest {
        q: text.to_owned(),
        limit: lists_runs.then_some(0),
        max_matches: Some(LINES_PER_HIT),
        cursor: Some(parameters.cursor.clone()),
        ..SearchRequest::default()
    };
    let (reply, jobs) = match service.search_in(snapshot, &request) {
        Ok(found) => found,
        Err(error) => {
            let search =
                Search { search_box: SearchBox::refused("/", text, error)?, examples: Vec::new(), results: None };
            return Ok(Page { status: StatusCode::BAD_REQUEST, ..Page::new(TAB, title, &search) });
        }
    };
    let (read, view) = (reply.query.as_str(), if lists_runs { "runs" } else { parameters.view.as_str() });
    let Parameters { matrix, rows, columns, .. } = parameters;
    let kept = [("view", view), ("matrix", matrix), ("rows", rows), ("columns", columns)];
    let refiner = &Refiner::new("/", read, kept.map(|(name, value)| (name, value.to_owned())).into());
    let at_least = if reply.partial { "At least " } else { "" };
    let mut results = Results {
        total: format!("{at_least}{}", count(reply.total, "job")),
        took_ms: reply.took_ms,
        ..Results::default()
    };
    let (aggregate, is_linkable) = (&refiner.query.stages.aggregate, read.len() <= MAX_LINKED_BYTES);
    // The printed reading is one line, so only the typed text tells the next page that it is a paste.
    let next_query = if text.trim().contains('\n') { text } else { read };
    let next = |name, value: &str| links::with("/", &[&[("q", next_query), (name, value)], &kept[..]].concat());
    if aggregate.is_some() {
        results.groups = Groups::new(reply.groups.as_deref().unwrap_or_default(), refiner);
    } else if lists_runs {
        let total;
        (results.runs, total) = RunEntry::list(census, &jobs, parameters.skip, RUNS_PER_PAGE)?;
        results.total += &format!(" in {}", count(total as u64, "run"));
        let skip = parameters.skip.saturating_add(RUNS_PER_PAGE);
        results.next = (skip < total).then(|| next("skip", &skip.to_string()));
    } else {
        let filter = saved::expand(&refiner.query.filter, service)?;
        let terms = filter.wanted().into_iter().filter(|leaf| matches!(leaf, Expr::Text(_)));
        let find = Some(Expr::or(terms.cloned()).to_string()).filter(|find| find.len() <= MAX_LINKED_BYTES);
        let find = find.unwrap_or_default();
        results.hits = reply.hits.iter().map(|hit| HitEntry::new(census, hit, &find)).collect::<Result<_>>()?;
        results.next = reply.next.as_ref().map(|cursor| next("cursor", cursor));
    }
    if is_linkable {
        (results.views, results.actions) =
            (views(&refiner.query.filter.to_string(), aggregate.is_none().then_some(lists_runs)), actions(read));
    }
    if is_linkable && !jobs.is_empty() {
        let step = if let Some(Aggregate::Timeline(step)) = aggregate { Some(*step) } else { None };
        results.histogram = Histogram::new(census, &jobs, step, refiner);
        results.facets = Some(Facets::new(census, &jobs, refiner)?);
        if !is_blank && aggregate.is_none() && parameters.cursor.is_empty() && parameters.skip == 0 {
            results.grid = grid(service, census, &jobs, refiner, [matrix, rows, columns])?;
            results
                .grid
                .iter_mut()
                .for_each(|grid| grid.kept = vec![("q", read.to_owned()), ("view", view.to_owned())]);
        }
    }
    let examples = EXAMPLES.into_iter().filter(|_| is_blank).map(|query| (query, links::search(query))).collect();
    let mut search_box = SearchBox::new(text, refiner, &reply.warnings);
    search_box.view = &parameters.view;
    Ok(Page::new(TAB, title, &Search { search_box, examples, results: Some(results) }))
}

/// The rates are out of the jobs that the query's filters on place and time let through.
pub(super) fn grid(
    service: &Service,
    census: &Census<'_>,
    matched: &RoaringBitmap,
    refiner: &Refiner,
    [matrix, rows, columns]: [&str; 3],
) -> Result<Option<Grid>> {
    let filter = saved::expand(&refiner.query.filter, service)?;
    let names_a_run = |part: &&Expr| matches!(part, Expr::Filter(filter) if matches!(filter.field(), Field::Run | Field::Pr | Field::Sha));
    let scope = Expr::and(filter.conjuncts().iter().filter(names_a_run).cloned().chain([filter.scope()]));
    let population = matching(census.snapshot, &scope, census.roster.all(), Timestamp::now(), service.deadline())?.jobs;
    let mut families = families(census, matched, &(population | matched))?;
    families.retain(|family| family.jobs.len() > 1);
    families.truncate(MATRICES_OFFERED);
    for family in families.iter().filter(|family| family.name == matrix).chain(&families) {
        if let Some(mut grid) =
            Grid::new(census, &Subject { family, matched, shows_rate: true, axes: [rows, columns], refiner })?
        {
            let label =
                |other: &super::grid::Family| format!("{} ({})", other.name, other.jobs.intersection_len(matched));
            grid.families = Choice::list(families.iter().map(|other| (other.name.clone(), label(other))), &family.name);
            grid.is_minor = matrix.is_empty() && family.jobs.intersection_len(matched) * 5 < matched.len();
            return Ok(Some(grid));
        }
    }
    Ok(None)
}

/// `lists_runs` is None where the page lists neither.
fn views(filter: &str, lists_runs: Option<bool>) -> Vec<(&'static str, String, bool)> {
    vec![
        ("Jobs", links::with("/", &[("q", filter), ("view", "jobs")]), lists_runs == Some(false)),
        ("Runs", links::with("/", &[("q", filter), ("view", "runs")]), lists_runs == Some(true)),
        ("Failures", links::with("/failures", &[("q", filter)]), false),
    ]
}

fn actions(query: &str) -> Vec<(&'static str, String)> {
    let download = |format| links::with("/api/v1/export", &[("q", query), ("format", format)]);
    vec![
        ("Save query", links::with("/saved/edit", &[("q", query)])),
        ("CSV", download("csv")),
        ("JSON Lines", download("jsonl")),
    ]
}
