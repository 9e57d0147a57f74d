//! Renders `/saved`, which lists the saved queries with their trends, and handles the form that edits one.

use askama::Template;
use http::StatusCode;
use jiff::Timestamp;
use serde::Deserialize;
use whyred_notify::{AlertStatus, list_alerts};
use whyred_query::{Expr, Query, parse_stored};
use whyred_service::wording::{self, count, minute};
use whyred_service::{Result, Service, ServiceError, links, undiagnosed_warning};
use whyred_store::{Alert, JobQuery, Number, SavedQuery, matching};

use crate::Page;
use crate::chart::Trend;
use crate::html::{Html, web_link};

const TAB: &str = "Saved";
const TREND_SECONDS: i64 = 30 * 86_400;

/// The query string of the list and of the form.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Parameters {
    name: String,
    /// The text that a new saved query starts with.
    q: String,
    /// The action to confirm: `saved`, `known` or `deleted`.
    done: String,
}

/// A form's fields in their order. A name may repeat.
pub struct Fields(pub Vec<(String, String)>);

/// The response to a submitted form.
pub enum Submitted {
    /// The change was made, and the browser is redirected to this URL.
    GoTo(String),
    /// The form is shown again as it was filled in, with an error or warnings.
    Again(Page),
}

/// The page that lists the saved queries.
#[derive(Template)]
#[template(path = "saved.html")]
struct List {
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
    recent: String,
    /// The description of the query's alert rule, and whether the alert is firing.
    alert: Option<(String, bool)>,
}

/// The form that creates or edits a saved query.
#[derive(Default, Template)]
#[template(path = "saved_form.html")]
struct Form {
    saved: SavedQuery,
    is_new: bool,
    done: Option<&'static str>,
    problem: Option<String>,
    warnings: Vec<Html>,
    /// The query's alert, or the default settings if it has none.
    alert: Alert,
    /// The configured webhooks, each with whether the alert uses it.
    webhooks: Vec<(String, bool)>,
    notices: Vec<(String, String)>,
}

/// Renders the saved queries, each with its matches over the last 30 days.
pub fn list(service: &Service, parameters: &Parameters) -> Result<Page> {
    let snapshot = &service.diagnosed_snapshot()?;
    let now = Timestamp::now();
    let alerts = list_alerts(service)?.alerts;
    let period = [now.as_second() - TREND_SECONDS, now.as_second()];
    let recent = JobQuery::Range(Number::Created, period[0] * 1_000_000..i64::MAX);
    let deadline = service.deadline();
    let entry = |saved: SavedQuery| {
        let query = parse_stored(&saved.query)?.query;
        let filter = service.expand_saved(&query.filter)?;
        let found = matching(snapshot, &filter, recent.clone(), now, deadline)?;
        let status = alerts.iter().find(|status| status.name == saved.name);
        // A search for the query's own text could fall back to literal text, and list other jobs than are counted here.
        let by_name =
            if query.stages.narrow_jobs() { query } else { Query { filter: Expr::Saved(saved.name.clone()), ..query } };
        Ok(Entry {
            run: links::search(&by_name.to_string()),
            edit: links::saved(&saved.name),
            issue: web_link(saved.issue.as_ref()),
            trend: Trend::of(snapshot, &found.jobs.clone().into(), period)?,
            recent: format!("{}{}", if found.partial { "at least " } else { "" }, count(found.jobs.len(), "job")),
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
    Ok(Page::new(TAB, "Saved queries", &List { done, entries }).with_warnings(warnings))
}

/// Renders the form for the named query, or for a new query if no name is given.
pub fn edit(service: &Service, Parameters { name, q, done }: &Parameters) -> Result<Page> {
    let saved = if name.is_empty() {
        SavedQuery { query: q.clone(), ..SavedQuery::default() }
    } else {
        service.saved_query(name)?
    };
    let done = (done == "known")
        .then_some("It is now a known issue. Give it your tracker’s link and a remedy, if there are any.");
    Ok(Form { is_new: name.is_empty(), done, ..Form::new(service, saved)? }.page())
}

/// Stores the submitted query. A new query may not take the name of an existing one.
pub fn save(service: &Service, fields: &Fields) -> Result<Submitted> {
    let saved = fields.saved_query();
    let is_new = fields.get("is_new").is_some();
    let reply = match service.saved_query(&saved.name) {
        Ok(other) if is_new => {
            Err(ServiceError::InUse(format!("there is a saved query `{}` already; choose another name", other.name)))
        }
        _ => service.put_saved(saved.clone()),
    };
    match reply {
        Ok(reply) if reply.warnings.is_empty() => {
            Ok(Submitted::GoTo(links::with_query("/saved", &[("done", "saved"), ("name", &saved.name)])))
        }
        Ok(reply) => {
            let warnings = reply.warnings.iter().map(|warning| Html::message(warning)).collect();
            Ok(Submitted::Again(
                Form { done: Some("It is saved, but note this:"), warnings, ..Form::new(service, reply.saved)? }.page(),
            ))
        }
        Err(error) => Form { is_new, ..Form::new(service, saved)? }.refused(error),
    }
}

/// Removes the query that the form names, or shows the form again with the reason why it cannot.
pub fn delete(service: &Service, fields: &Fields) -> Result<Submitted> {
    let saved = service.saved_query(&fields.get("name").unwrap_or_default())?;
    match service.remove_saved(&saved.name) {
        Ok(()) => Ok(Submitted::GoTo("/saved?done=deleted".to_owned())),
        Err(error) => Form::new(service, saved)?.refused(error),
    }
}

/// Returns the time and a short description of each of an alert's notices.
pub(crate) fn notices(status: &AlertStatus) -> impl Iterator<Item = (String, String)> {
    let text = |jobs| if jobs == 0 { "recovered".to_owned() } else { format!("fired for {}", count(jobs, "job")) };
    status.notices.iter().map(move |header| (minute(header.time), text(header.count)))
}

impl Fields {
    fn saved_query(&self) -> SavedQuery {
        SavedQuery {
            name: self.get("name").unwrap_or_default(),
            query: self.get("query").unwrap_or_default(),
            description: self.get("description"),
            issue: self.get("issue"),
            remedy: self.get("remedy"),
            alert: self.get("alert").map(|_| self.alert()),
        }
    }

    fn alert(&self) -> Alert {
        let default = Alert::default();
        Alert {
            webhooks: self.0.iter().filter(|(name, _)| name == "webhook").map(|(_, value)| value.clone()).collect(),
            threshold: self.get("threshold").map_or(default.threshold, |text| text.parse().unwrap_or(0)),
            window: self.get("window").unwrap_or(default.window),
            cooldown: self.get("cooldown").unwrap_or(default.cooldown),
            since: None,
        }
    }

    /// Returns a field's trimmed value, or `None` if it is missing or blank.
    fn get(&self, name: &str) -> Option<String> {
        let (_, value) = self.0.iter().find(|(known, _)| known == name)?;
        Some(value.trim().replace("\r\n", "\n")).filter(|value| !value.is_empty())
    }
}

impl Form {
    fn new(service: &Service, saved: SavedQuery) -> Result<Self> {
        let alert = saved.alert.clone().unwrap_or_default();
        let alerts = list_alerts(service)?.alerts;
        Ok(Self {
            webhooks: service
                .webhook_names()
                .iter()
                .map(|name| (name.clone(), alert.webhooks.contains(name)))
                .collect(),
            notices: alerts.iter().filter(|status| status.name == saved.name).flat_map(notices).collect(),
            alert,
            saved,
            ..Self::default()
        })
    }

    /// Shows the form again with the error. An error of the store is passed on instead.
    fn refused(self, error: ServiceError) -> Result<Submitted> {
        if matches!(error, ServiceError::Store(_)) {
            return Err(error);
        }
        Ok(Submitted::Again(
            Self { problem: Some(error.to_string()), ..self }.page().with_status(StatusCode::BAD_REQUEST),
        ))
    }

    fn page(&self) -> Page {
        Page::new(TAB, if self.is_new { "Save a query" } else { &self.saved.name }, self)
    }
}
