//! Renders `/failures` and `/failures/{signature}`.

use askama::Template;
use http::StatusCode;
use serde::Deserialize;
use whyred_model::VerdictKind;
use whyred_query::Field;
use whyred_service::wording::{cost, count, day, rank};
use whyred_service::{FailureOrder, FailuresRequest, RankedFailure, Result, Service, ServiceError, ValueCount, links};
use whyred_store::JobQuery;
use whyred_store::SavedQuery;

use crate::Page;
use crate::badges::Badges;
use crate::card::{EvidenceItem, Excerpt};
use crate::changes::{BlameNote, Episode};
use crate::chart::{Histogram, Trend, period, trend_buckets};
use crate::grid::Grid;
use crate::hits::{JobEntry, Origin};
use crate::html::{Html, web_link};
use crate::refiner::Refiner;
use crate::search_box::SearchBox;

const TAB: &str = "Failures";
const FIRST_LIMIT: usize = 30;
const VALUES_SHOWN: usize = 6;
const JOBS_SHOWN: usize = 20;
/// The label of each ranking, and its value of the parameter `sort`.
const RANKINGS: [(&str, &str, FailureOrder); 3] = [
    ("Runs", "", FailureOrder::Runs),
    ("Jobs", "jobs", FailureOrder::Jobs),
    ("Minutes", "minutes", FailureOrder::Minutes),
];

/// The query string of both pages. `matrix`, `rows` and `columns` choose the grid of one failure.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Parameters {
    q: String,
    limit: Option<usize>,
    sort: FailureOrder,
    matrix: String,
    rows: String,
    columns: String,
}

/// The page that ranks failures.
#[derive(Template)]
#[template(path = "failures.html")]
struct Failures<'a> {
    search_box: SearchBox<'a>,
    /// The number of failures in words, or `None` if the query was refused.
    total: Option<String>,
    /// The label and link of each ranking, and whether it is the current one.
    rankings: Vec<(&'static str, String, bool)>,
    downloads: Vec<(&'static str, String)>,
    entries: Vec<(Entry, Trend)>,
    more: Option<String>,
}

/// The page of one failure.
#[derive(Template)]
#[template(path = "failure.html")]
struct Failure {
    entry: Entry,
    blame: BlameNote,
    evidence: Vec<EvidenceItem>,
    episodes: Vec<Episode>,
    excerpt: Excerpt,
    histogram: Option<Histogram>,
    grid: Option<Grid>,
    jobs: Vec<(JobEntry, Origin)>,
    search: String,
}

/// The summary of a failure, which both pages show.
struct Entry {
    title: String,
    link: String,
    /// The figure by which the failure is ranked, and its unit.
    rank: (String, &'static str),
    /// Phrases about the failure's jobs, dates and repositories.
    facts: Vec<String>,
    values: Vec<String>,
    badges: Badges,
    issue: Option<String>,
    can_be_known: bool,
}

/// Renders the ranked failures of the jobs that match a query.
pub fn list(service: &Service, parameters: &Parameters) -> Result<Page> {
    let snapshot = &service.diagnosed_snapshot()?;
    let text = parameters.q.as_str();
    let limit =
        parameters.limit.or_else(|| service.parse(text).ok()?.query.stages.limit()).unwrap_or(FIRST_LIMIT).max(1);
    let order = parameters.sort;
    let (reply, matched) = match service
        .failures_in(snapshot, &FailuresRequest { q: text.to_owned(), limit: Some(limit), sort: Some(order) })
    {
        Ok(found) => found,
        Err(error) => {
            let page = Failures {
                search_box: SearchBox::refused("/failures", text, error)?,
                total: None,
                rankings: Vec::new(),
                downloads: Vec::new(),
                entries: Vec::new(),
                more: None,
            };
            return Ok(Page::new(TAB, TAB, &page).with_status(StatusCode::BAD_REQUEST));
        }
    };
    // All failures share one period, so that their trends can be compared.
    let period = period(&snapshot.statistics(&matched)?).unwrap_or_default();
    let signatures = reply.failures.iter().map(|failure| failure.signature);
    let listed = snapshot.narrowed(&matched, JobQuery::is_one_of(&Field::Signature.column(), signatures))?;
    let buckets = trend_buckets(snapshot, &listed, &Field::Signature, period)?;
    let entry = |failure: &RankedFailure| {
        let signature = Some(failure.signature.to_string());
        (
            Entry::new(failure, order),
            Trend::new(buckets.iter().filter(|(_, bucket)| bucket.key[0] == signature), period),
        )
    };
    let query = reply.query.as_str();
    let sort = RANKINGS.iter().find(|(.., own)| *own == order).map_or("", |(_, name, _)| name);
    let ranking =
        |(label, sort, own)| (label, links::with_query("/failures", &[("q", query), ("sort", sort)]), own == order);
    let download =
        |format| links::with_query("/api/v1/export/failures", &[("q", query), ("sort", sort), ("format", format)]);
    let page = Failures {
        rankings: RANKINGS.map(ranking).into(),
        downloads: vec![("CSV", download("csv")), ("JSON Lines", download("jsonl"))],
        search_box: SearchBox::new(
            text,
            &Refiner::new("/failures", reply.query.typed().clone(), vec![("sort", sort.to_owned())]),
            &reply.warnings,
        ),
        total: Some(count(reply.total, "failure")),
        entries: reply.failures.iter().map(entry).collect(),
        more: (reply.total > limit as u64).then(|| {
            links::with_query(
                "/failures",
                &[("q", query), ("sort", sort), ("limit", &limit.saturating_mul(3).to_string())],
            )
        }),
    };
    Ok(Page::new(TAB, TAB, &page))
}

/// Renders the page of the failure that has this signature.
pub fn one(service: &Service, signature: &str, parameters: &Parameters) -> Result<Page> {
    let detail = service.failure(signature)?;
    let failure = &detail.failure;
    let snapshot = &service.diagnosed_snapshot()?;
    let jobs = snapshot.select(&JobQuery::is(Field::Signature.column(), failure.signature))?;
    let period = period(&snapshot.statistics(&jobs)?);
    let refiner = &Refiner::of_value(&Field::Signature, &failure.signature.to_string());
    let Parameters { matrix, rows, columns, .. } = parameters;
    let page = Failure {
        entry: Entry::new(failure, parameters.sort),
        blame: BlameNote::linked(&detail.attribution, failure.latest),
        episodes: detail.episodes.iter().map(Episode::new).collect(),
        evidence: failure.verdict.labelled_evidence().iter().map(EvidenceItem::new).collect(),
        excerpt: Excerpt::new(Html::sentence("from the newest job"), failure.latest, &detail.excerpt),
        histogram: period.map(|period| Histogram::new(snapshot, &jobs, period, None, refiner)).transpose()?,
        grid: crate::search::grid(service, snapshot, &jobs, refiner, [matrix, rows, columns])?,
        jobs: detail.jobs.iter().take(JOBS_SHOWN).map(|job| (JobEntry::new(job), Origin::of_job(job))).collect(),
        search: links::search(&refiner.query.to_string()),
    };
    Ok(Page::new(TAB, &failure.title, &page).with_warnings(detail.warnings.clone()))
}

/// Saves the signature as a known issue, whose link is the failure's own page for now. Returns the URL to redirect to.
pub fn make_known(service: &Service, signature: &str, site: &str) -> Result<String> {
    let failure = service.failure(signature)?.failure;
    if failure.generic {
        return Err(ServiceError::Invalid("an exit code alone tells too little to be a known issue".to_owned()));
    }
    let name = format!("{}-{}", failure.class, failure.signature).replace("unknown", "failure");
    let mut saved = service.saved_query(&name).unwrap_or_else(|_| SavedQuery {
        name,
        query: format!("signature:{}", failure.signature),
        description: Some(failure.title),
        ..SavedQuery::default()
    });
    saved.issue.get_or_insert_with(|| format!("{site}{}", links::failure(failure.signature)));
    let saved = service.put_saved(saved)?.saved;
    Ok(format!("{}&done=known", links::saved(&saved.name)))
}

impl Entry {
    fn new(failure: &RankedFailure, order: FailureOrder) -> Self {
        let listed = |values: &[ValueCount], limit: usize| {
            let more = (values.len() > limit).then(|| "…".to_owned());
            values.iter().take(limit).map(|entry| entry.value.clone()).chain(more).collect::<Vec<_>>()
        };
        let [first, last] = [failure.first_seen, failure.last_seen].map(|time| time.map(day).unwrap_or_default());
        let seen = if first == last { format!("seen {first}") } else { format!("first seen {first}, last {last}") };
        let mut facts = vec![
            count(failure.count, "job"),
            cost(failure).unwrap_or_default(),
            seen,
            listed(&failure.repos, 2).join(", "),
        ];
        facts.retain(|fact| !fact.is_empty());
        let matches = || failure.verdict.evidence.iter().chain(&failure.verdict.partial_matches);
        Self {
            title: failure.title.clone(),
            link: links::failure(failure.signature),
            rank: rank(failure, order),
            facts,
            values: listed(&failure.matrix, VALUES_SHOWN),
            badges: Badges::new(failure.class, &failure.verdict),
            issue: web_link(matches().find_map(|evidence| evidence.issue.as_ref())),
            can_be_known: !failure.generic && failure.verdict.kind != VerdictKind::Known,
        }
    }
}
