//! Renders `/failures`, the ranked list.

use askama::Template;
use http::StatusCode;
use whyred_query::Field;
use whyred_service::wording::count;
use whyred_service::{FailureOrder, FailuresRequest, RankedFailure, Result, links};
use whyred_store::JobQuery;

use super::entry::{Entry, EntryBuilder};
use super::periods::periods;
use super::{Parameters, TAB};
use crate::chart::{Trend, period, trend_buckets, undated_note};
use crate::page::View;
use crate::refiner::Refiner;
use crate::search_box::SearchBox;
use crate::{Page, Visit};

const PATH: &str = "/failures";
const FIRST_LIMIT: usize = 30;
/// The label of each ranking, and its value of the parameter `sort`.
const RANKINGS: [(&str, &str, FailureOrder); 3] = [
    ("Runs", "", FailureOrder::Runs),
    ("Jobs", "jobs", FailureOrder::Jobs),
    ("Minutes", "minutes", FailureOrder::Minutes),
];

/// The page that ranks failures.
#[derive(Template)]
#[template(path = "failures.html")]
struct Failures<'a> {
    search_box: SearchBox<'a>,
    /// None if the query was refused.
    ranking: Option<Ranking>,
}

struct Ranking {
    /// The number of failures in words.
    total: String,
    rankings: Vec<View>,
    periods: Vec<View>,
    /// The sentence that says how many of the jobs have no date, if any has none.
    undated: Option<String>,
    downloads: Vec<(&'static str, String)>,
    entries: Vec<(Entry, Trend)>,
    more: Option<String>,
}

/// Renders the ranked failures of the jobs that match a query.
pub fn page(visit: Visit<'_>, parameters: &Parameters) -> Result<Page> {
    let service = visit.service;
    let snapshot = &service.diagnosed_snapshot()?;
    let text = parameters.q.as_str();
    let limit =
        parameters.limit.or_else(|| service.parse(text).ok()?.query.stages.limit()).unwrap_or(FIRST_LIMIT).max(1);
    let order = parameters.sort;
    let request = FailuresRequest { q: text.to_owned(), limit: Some(limit), sort: Some(order) };
    let (reply, matched) = match service.failures_in(snapshot, &request) {
        Ok(found) => found,
        Err(error) => {
            let page = Failures { search_box: SearchBox::refused(PATH, text, error)?, ranking: None };
            return Ok(Page::new(TAB, TAB, &page).with_status(StatusCode::BAD_REQUEST));
        }
    };
    let filter = &reply.query.typed().filter;
    // All failures share one period, so that their trends can be compared.
    let period = period(&snapshot.statistics(&matched)?, filter).unwrap_or_default();
    let signatures = reply.failures.iter().map(|failure| failure.signature);
    let listed = snapshot.narrowed(&matched, JobQuery::is_one_of(&Field::Signature.column(), signatures))?;
    let buckets = trend_buckets(snapshot, &listed, &Field::Signature, period)?;
    let filter_text = filter.to_string();
    let entries = EntryBuilder::new(visit, snapshot, &filter_text, &reply.failures, &listed)?;
    let entry = |failure: &RankedFailure| {
        let signature = Some(failure.signature.to_string());
        let own_buckets = buckets.iter().filter(|(_, bucket)| bucket.key[0] == signature);
        (entries.entry(failure, order), Trend::new(own_buckets, period))
    };
    let sort = RANKINGS.iter().find(|(.., own)| *own == order).map_or("", |(_, name, _)| name);
    let link = |path, sort, added| links::with_query(path, &[("q", reply.query.as_str()), ("sort", sort), added]);
    let download = |format| link("/download/failures", sort, ("format", format));
    let longer = limit.saturating_mul(3).to_string();
    let refiner = Refiner::new(PATH, reply.query.typed().clone(), vec![("sort", sort.to_owned())]);
    let ranking = Ranking {
        total: count(reply.total, "failure"),
        rankings: RANKINGS.map(|(label, sort, own)| View::new(label, link(PATH, sort, ("", "")), own == order)).into(),
        periods: periods(&refiner),
        undated: undated_note(snapshot, &listed)?,
        downloads: vec![("CSV", download("csv")), ("JSON Lines", download("jsonl"))],
        entries: reply.failures.iter().map(entry).collect(),
        more: (reply.total > limit as u64).then(|| link(PATH, sort, ("limit", &longer))),
    };
    let page = Failures { search_box: SearchBox::new(text, &refiner, &reply.warnings), ranking: Some(ranking) };
    Ok(Page::new(TAB, TAB, &page))
}
