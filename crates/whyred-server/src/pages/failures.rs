//! `/failures` and `/failures/{signature}`

use askama::Template;
use axum::http::StatusCode;
use serde::Deserialize;
use whyred_model::{Class, VerdictKind};
use whyred_query::Field;
use whyred_store::SavedQuery;
use whyred_triage::Verdict;

use super::Page;
use super::census::Census;
use super::chart::{Histogram, Trend, period};
use super::grid::Grid;
use super::hits::{JobEntry, Origin};
use super::html::{Html, web_link};
use super::run::{Excerpt, Proof};
use super::search_box::{Refiner, SearchBox};
use crate::error::{Result, ServiceError};
use crate::ids::holders;
use crate::wording::{count, day, number};
use crate::{FailuresRequest, RankedFailure, Service, ValueCount, links};

const TAB: &str = "Failures";
const FIRST_LIMIT: usize = 30;
const VALUES_SHOWN: usize = 6;
const JOBS_SHOWN: usize = 20;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Parameters {
    q: String,
    limit: Option<usize>,
    matrix: String,
    rows: String,
    columns: String,
}

#[derive(Template)]
#[template(path = "failures.html")]
struct Failures<'a> {
    search_box: SearchBox<'a>,
    /// None if the query was refused.
    total: Option<String>,
    entries: Vec<(Entry, Trend)>,
    more: Option<String>,
}

#[derive(Template)]
#[template(path = "failure.html")]
struct Failure {
    entry: Entry,
    evidence: Vec<Proof>,
    excerpt: Excerpt,
    histogram: Option<Histogram>,
    grid: Option<Grid>,
    jobs: Vec<(JobEntry, Origin)>,
    search: String,
}

struct Entry {
    title: String,
    link: String,
    runs: u64,
    /// Its jobs, days and repositories.
    facts: Vec<String>,
    values: Vec<String>,
    badges: Badges,
    issue: Option<String>,
    can_be_known: bool,
}

#[derive(Template)]
#[template(path = "badges.html")]
pub(super) struct Badges {
    class: Option<Class>,
    verdict: Option<VerdictKind>,
}

pub(crate) fn list(service: &Service, parameters: &Parameters) -> Result<Page> {
    let (snapshot, text) = (&*service.diagnosed_snapshot()?, parameters.q.as_str());
    let limit = parameters.limit.or_else(|| service.parse(text).ok()?.query.stages.limit).unwrap_or(FIRST_LIMIT).max(1);
    let (reply, matched) =
        match service.failures_in(snapshot, &FailuresRequest { q: text.to_owned(), limit: Some(limit) }) {
            Ok(found) => found,
            Err(error) => {
                let page = Failures {
                    search_box: SearchBox::refused("/failures", text, error)?,
                    total: None,
                    entries: Vec::new(),
                    more: None,
                };
                return Ok(Page { status: StatusCode::BAD_REQUEST, ..Page::new(TAB, TAB, &page) });
            }
        };
    let census = &Census::new(snapshot)?;
    // One period for all, so that their trends can be compared.
    let period = period(census, &matched).unwrap_or_default();
    let entry = |failure: &RankedFailure| {
        let jobs = holders(snapshot, &Field::Signature.column(), &failure.signature.to_string())? & &matched;
        Ok((Entry::new(failure), Trend::new(census, &jobs, period)))
    };
    let page = Failures {
        search_box: SearchBox::new(text, &Refiner::new("/failures", &reply.query, Vec::new()), &reply.warnings),
        total: Some(count(reply.total, "failure")),
        entries: reply.failures.iter().map(entry).collect::<Result<_>>()?,
        more: (reply.total > limit as u64)
            .then(|| links::with("/failures", &[("q", &reply.query), ("limit", &limit.saturating_mul(3).to_string())])),
    };
    Ok(Page::new(TAB, TAB, &page))
}

pub(crate) fn one(service: &Service, signature: &str, parameters: &Parameters) -> Result<Page> {
    let detail = service.failure(signature)?;
    let (failure, snapshot) = (&detail.failure, &*service.diagnosed_snapshot()?);
    let (census, query) = (&Census::new(snapshot)?, format!("signature:{}", failure.signature));
    let jobs = holders(snapshot, &Field::Signature.column(), &failure.signature.to_string())?;
    let (refiner, Parameters { matrix, rows, columns, .. }) = (&Refiner::new("/", &query, Vec::new()), parameters);
    let page = Failure {
        entry: Entry::new(failure),
        evidence: failure.verdict.labelled_evidence().iter().map(Proof::new).collect(),
        excerpt: Excerpt::new(Html::sentence("from the newest job"), failure.latest, &detail.excerpt),
        histogram: Histogram::new(census, &jobs, None, refiner),
        grid: super::search::grid(service, census, &jobs, refiner, [matrix, rows, columns])?,
        jobs: detail.jobs.iter().take(JOBS_SHOWN).map(|job| (JobEntry::new(job), Origin::of_job(job))).collect(),
        search: links::search(&query),
    };
    Ok(Page::new(TAB, &failure.title, &page).with_warnings(detail.warnings.clone()))
}

/// Saves the signature as a known issue, whose link is the failure's own page for now. Gives the page to go on to.
pub(crate) fn make_known(service: &Service, signature: &str, site: &str) -> Result<String> {
    let failure = service.failure(signature)?.failure;
    if failure.generic {
        return Err(ServiceError::Invalid("an exit code alone tells too little to be a known issue".to_owned()));
    }
    let name = format!("{}-{}", failure.class, failure.signature).replace("unknown", "failure");
    let mut saved = service.saved_query(&name).unwrap_or_else(|_| {
        let mut new = SavedQuery::new(name, format!("signature:{}", failure.signature));
        new.description = Some(failure.title);
        new
    });
    saved.issue.get_or_insert_with(|| format!("{site}{}", links::failure(failure.signature)));
    let saved = service.put_saved(saved)?.saved;
    Ok(format!("{}&done=known", links::saved(&saved.name)))
}

impl Entry {
    fn new(failure: &RankedFailure) -> Self {
        let listed = |values: &[ValueCount], limit: usize| {
            let more = (values.len() > limit).then(|| "…".to_owned());
            values.iter().take(limit).map(|entry| entry.value.clone()).chain(more).collect::<Vec<_>>()
        };
        let [first, last] = [failure.first_seen, failure.last_seen].map(|time| time.map(day).unwrap_or_default());
        let seen = if first == last { format!("seen {first}") } else { format!("first seen {first}, last {last}") };
        let mut facts = vec![count(failure.count, "job"), seen, listed(&failure.repos, 2).join(", ")];
        facts.retain(|fact| !fact.is_empty());
        let matches = || failure.verdict.evidence.iter().chain(&failure.verdict.partial_matches);
        Self {
            title: failure.title.clone(),
            link: links::failure(failure.signature),
            runs: failure.runs,
            facts,
            values: listed(&failure.matrix, VALUES_SHOWN),
            badges: Badges::new(failure.class, &failure.verdict),
            issue: web_link(matches().find_map(|evidence| evidence.issue.as_ref())),
            can_be_known: !failure.generic && failure.verdict.kind != VerdictKind::Known,
        }
    }

    fn runs(&self) -> (String, &'static str) {
        (number(self.runs), if self.runs == 1 { "run" } else { "runs" })
    }
}

impl Badges {
    pub(super) fn new(class: Class, verdict: &Verdict) -> Self {
        Self {
            class: Some(class).filter(|&class| class != Class::Unknown),
            verdict: Some(verdict.kind).filter(|&kind| kind != VerdictKind::Unknown),
        }
    }
}
