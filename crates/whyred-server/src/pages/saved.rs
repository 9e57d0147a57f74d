//! `/saved`: the saved queries with their trends, and the form for one.

use askama::Template;
use axum::http::StatusCode;
use jiff::Timestamp;
use roaring::RoaringBitmap;
use serde::Deserialize;
use whyred_query::{Expr, Query, parse_accepted};
use whyred_store::{Alert, SavedQuery, matching};

use super::Page;
use super::census::Census;
use super::chart::Trend;
use super::html::{Html, web_link};
use crate::alerts::AlertStatus;
use crate::diagnoser::undiagnosed_warning;
use crate::error::{Result, ServiceError};
use crate::wording::{self, count, minute};
use crate::{Service, links, saved};

const TAB: &str = "Saved";
const TREND_SECONDS: i64 = 30 * 86_400;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Parameters {
    name: String,
    /// The query that a new one starts with.
    q: String,
    /// What has just been done: `saved`, `known` or `deleted`.
    done: String,
}

/// A form's fields in their order. A name may repeat.
pub(crate) struct Fields(pub(crate) Vec<(String, String)>);

pub(crate) enum Submitted {
    GoTo(String),
    /// The form as it was filled in, with what is wrong or doubtful.
    Again(Page),
}

#[derive(Template)]
#[template(path = "saved.html")]
struct List {
    done: Option<String>,
    entries: Vec<Entry>,
}

struct Entry {
    saved: SavedQuery,
    run: String,
    edit: String,
    issue: Option<String>,
    trend: Trend,
    recent: String,
    /// Its rule in words, and whether it is firing.
    alert: Option<(String, bool)>,
}

#[derive(Default, Template)]
#[template(path = "saved_form.html")]
struct Form {
    saved: SavedQuery,
    is_new: bool,
    done: Option<&'static str>,
    fault: Option<String>,
    warnings: Vec<Html>,
    /// Its own, or the defaults.
    alert: Alert,
    /// Those of the config, each with whether the alert has it.
    webhooks: Vec<(String, bool)>,
    notices: Vec<(String, String)>,
}

pub(crate) fn list(service: &Service, parameters: &Parameters) -> Result<Page> {
    let (snapshot, now) = (&*service.diagnosed_snapshot()?, Timestamp::now());
    let (census, alerts) = (&Census::new(snapshot)?, service.alerts()?.alerts);
    let period = [now.as_second() - TREND_SECONDS, now.as_second()];
    let rows = census.roster.newest_first().take_while(|row| row.created / 1_000_000 >= period[0]);
    let (recent, deadline) = (rows.map(|row| row.no).collect::<RoaringBitmap>(), service.deadline());
    let entry = |saved: SavedQuery| {
        let filter = saved::expand(&Expr::Saved(saved.name.clone()), service)?;
        let found = matching(snapshot, &filter, &recent, now, deadline)?;
        let status = alerts.iter().find(|status| status.name == saved.name);
        // A search for the query's own text could fall back to literal text, and list other jobs than are counted here.
        let by_name =
            Query { filter: Expr::Saved(saved.name.clone()), stages: parse_accepted(&saved.query)?.query.stages };
        Ok(Entry {
            run: links::search(&by_name.to_string()),
            edit: links::saved(&saved.name),
            issue: web_link(saved.issue.as_ref()),
            trend: Trend::new(census, &found.jobs, period),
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

pub(crate) fn edit(service: &Service, Parameters { name, q, done }: &Parameters) -> Result<Page> {
    let saved = if name.is_empty() { SavedQuery::new(String::new(), q.clone()) } else { service.saved_query(name)? };
    let done = (done == "known")
        .then_some("It is now a known issue. Give it your tracker’s link and a remedy, if there are any.");
    Ok(Form { is_new: name.is_empty(), done, ..Form::new(service, saved)? }.page())
}

pub(crate) fn save(service: &Service, fields: &Fields) -> Result<Submitted> {
    let (saved, is_new) = (fields.saved_query(), fields.get("is_new").is_some());
    let reply = match service.saved_query(&saved.name) {
        Ok(other) if is_new => {
            Err(ServiceError::InUse(format!("there is a saved query `{}` already; choose another name", other.name)))
        }
        _ => service.put_saved(saved.clone()),
    };
    match reply {
        Ok(reply) if reply.warnings.is_empty() => {
            Ok(Submitted::GoTo(links::with("/saved", &[("done", "saved"), ("name", &saved.name)])))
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

pub(crate) fn delete(service: &Service, fields: &Fields) -> Result<Submitted> {
    let saved = service.saved_query(&fields.get("name").unwrap_or_default())?;
    match service.remove_saved(&saved.name) {
        Ok(()) => Ok(Submitted::GoTo("/saved?done=deleted".to_owned())),
        Err(error) => Form::new(service, saved)?.refused(error),
    }
}

/// An alert's notices as their times and what they said.
pub(super) fn notices(status: &AlertStatus) -> impl Iterator<Item = (String, String)> {
    let text = |jobs| if jobs == 0 { "recovered".to_owned() } else { format!("fired for {}", count(jobs, "job")) };
    status.notices.iter().map(move |told| (minute(told.time), text(told.count)))
}

impl Fields {
    fn saved_query(&self) -> SavedQuery {
        let mut saved = SavedQuery::new(self.get("name").unwrap_or_default(), self.get("query").unwrap_or_default());
        [saved.description, saved.issue, saved.remedy] = ["description", "issue", "remedy"].map(|name| self.get(name));
        saved.alert = self.get("alert").map(|_| self.alert());
        saved
    }

    fn alert(&self) -> Alert {
        let mut alert = Alert::default();
        alert.webhooks = self.0.iter().filter(|(name, _)| name == "webhook").map(|(_, value)| value.clone()).collect();
        alert.threshold = self.get("threshold").map_or(alert.threshold, |text| text.parse().unwrap_or(0));
        alert.window = self.get("window").unwrap_or(alert.window);
        alert.cooldown = self.get("cooldown").unwrap_or(alert.cooldown);
        alert
    }

    /// None if it is blank.
    fn get(&self, name: &str) -> Option<String> {
        let (_, value) = self.0.iter().find(|(known, _)| known == name)?;
        Some(value.trim().replace("\r\n", "\n")).filter(|value| !value.is_empty())
    }
}

impl Form {
    fn new(service: &Service, saved: SavedQuery) -> Result<Self> {
        let (alert, alerts) = (saved.alert.clone().unwrap_or_default(), service.alerts()?.alerts);
        Ok(Self {
            webhooks: service.webhooks.iter().map(|name| (name.clone(), alert.webhooks.contains(name))).collect(),
            notices: alerts.iter().filter(|status| status.name == saved.name).flat_map(notices).collect(),
            alert,
            saved,
            ..Self::default()
        })
    }

    fn refused(self, error: ServiceError) -> Result<Submitted> {
        if matches!(error, ServiceError::Store(_)) {
            return Err(error);
        }
        Ok(Submitted::Again(Page {
            status: StatusCode::BAD_REQUEST,
            ..Self { fault: Some(error.to_string()), ..self }.page()
        }))
    }

    fn page(&self) -> Page {
        Page::new(TAB, if self.is_new { "Save a query" } else { &self.saved.name }, self)
    }
}
