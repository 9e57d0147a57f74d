//! Renders `/saved`, which lists the saved queries with their trends. Its parts handle the forms that change one.

mod form;
mod known_issue;

use askama::Template;
use jiff::Timestamp;
use serde::Deserialize;
use whyred_notify::{AlertStatus, list_alerts};
use whyred_query::{Expr, Query, parse, parse_stored};
use whyred_service::wording::{self, count, minute};
use whyred_service::{Result, links, undiagnosed_warning};
use whyred_store::{JobQuery, SavedQuery, matching};

pub use self::form::{Fields, delete, edit, save};
pub use self::known_issue::{mark, unmark};
use crate::chart::Trend;
use crate::html::web_link;
use crate::{Page, Visit};

const TAB: &str = "Saved";
const RECENT: &str = "since:30d";
const RECENT_SECONDS: i64 = 30 * 86_400;

/// The query string of the list and of the form.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Parameters {
    name: String,
    /// The text that a new saved query starts with.
    q: String,
    /// The action to confirm: `saved`, `known` or `deleted`.
    done: String,
    /// The page that the form returns to, if that is not the list.
    back: String,
}

/// The page that lists the saved queries.
#[derive(Template)]
#[template(path = "saved.html")]
struct List {
    may_edit: bool,
    done: Option<String>,
    entries: Vec<Entry>,
}

/// One saved query in the list.
struct Entry {
    saved: SavedQuery,
    run: String,
    edit: String,
    issue: Option<String>,
    trend: Trend,
    /// The number of its recent jobs in words, and the link to them.
    recent: (String, String),
    /// The description of the query's alert rule, and whether the alert is firing.
    alert: Option<(String, bool)>,
}

/// Renders the saved queries, each with its matches over the last 30 days.
pub fn list(Visit { service, may, .. }: Visit<'_>, parameters: &Parameters) -> Result<Page> {
    let snapshot = &service.diagnosed_snapshot()?;
    let now = Timestamp::now();
    let alerts = list_alerts(service)?.alerts;
    let period = [now.as_second() - RECENT_SECONDS, now.as_second()];
    let is_recent = parse(RECENT)?.query.filter;
    let deadline = service.deadline();
    let entry = |saved: SavedQuery| {
        let query = parse_stored(&saved.query)?.query;
        let has_where = query.stages.narrow_jobs();
        // A search for the query's own text could fall back to literal text, and list other jobs than are counted here.
        let by_name = if has_where { query } else { Query { filter: Expr::Saved(saved.name.clone()), ..query } };
        let recent = Expr::and([by_name.filter.clone(), is_recent.clone()]);
        let found = matching(snapshot, &service.expand_saved(&recent)?, JobQuery::ALL, now, deadline)?;
        let at_least = if found.partial { "at least " } else { "" };
        let before_stages = if has_where { ", before its stages" } else { "" };
        let recent_jobs = format!("{at_least}{} in 30 days{before_stages}", count(found.jobs.len(), "job"));
        let status = alerts.iter().find(|status| status.name == saved.name);
        Ok(Entry {
            run: links::search(&by_name.to_string()),
            edit: links::saved(&saved.name),
            issue: web_link(saved.issue.as_ref()),
            trend: Trend::of(snapshot, &found.jobs.into(), period)?,
            recent: (recent_jobs, links::search(&recent.to_string())),
            alert: status.map(|status| (wording::alert(&status.alert), status.is_firing)),
            saved,
        })
    };
    let entries = service.saved_queries()?.saved.into_iter().map(entry).collect::<Result<Vec<_>>>()?;
    let warnings = undiagnosed_warning(snapshot).into_iter().chain(service.source_warnings(&Expr::and([]))?);
    let is_there = entries.iter().any(|entry| entry.saved.name == parameters.name);
    let done = match parameters.done.as_str() {
        "saved" if is_there => Some(format!("Saved. Other queries can use it as saved:{}.", parameters.name)),
        "deleted" => Some("The query is deleted.".to_owned()),
        _ => None,
    };
    Ok(Page::new(TAB, "Saved queries", &List { may_edit: may.edit_saved, done, entries }).with_warnings(warnings))
}

/// Returns the time and a short description of each of an alert's notices.
pub(crate) fn notices(status: &AlertStatus) -> impl Iterator<Item = (String, String)> {
    let text = |jobs| if jobs == 0 { "recovered".to_owned() } else { format!("fired for {}", count(jobs, "job")) };
    status.notices.iter().map(move |header| (minute(header.time), text(header.count)))
}
