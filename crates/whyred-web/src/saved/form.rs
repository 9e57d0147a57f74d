//! Renders and handles the form that creates, edits, renames or deletes a saved query.

use askama::Template;
use http::StatusCode;
use whyred_notify::list_alerts;
use whyred_service::{Result, SavedVersion, Service, ServiceError, links, wording};
use whyred_store::{Alert, SavedQuery};

use super::{Parameters, TAB, notices};
use crate::html::Html;
use crate::{Outcome, Page, Visit, own_path};

/// A longer address would be refused by some proxies, so a form does not return to it.
const MAX_BACK_BYTES: usize = 3000;

/// A form's fields in their order. A name may repeat.
#[derive(serde::Deserialize)]
#[serde(transparent)]
pub struct Fields(Vec<(String, String)>);

/// The form that creates or edits a saved query.
#[derive(Default, Template)]
#[template(path = "saved_form.html")]
struct Form {
    saved: SavedQuery,
    /// The stored query that the form replaces, or None for a new one.
    version: Option<SavedVersion>,
    /// The page to return to, if that is not the list.
    back: Option<String>,
    done: Option<&'static str>,
    problem: Option<Html>,
    /// After a conflict, the label and the stored value of each field that differs from the form.
    newer_values: Vec<(&'static str, String)>,
    warnings: Vec<Html>,
    /// The query's alert, or the default settings if it has none.
    alert: Alert,
    /// The configured webhooks, each with whether the alert uses it.
    webhooks: Vec<(String, bool)>,
    notices: Vec<(String, String)>,
}

/// Renders the form for the named query, or for a new query if no name is given.
pub fn edit(Visit { service, .. }: Visit<'_>, Parameters { name, q, done, back }: &Parameters) -> Result<Page> {
    let form = if name.is_empty() {
        Form::new(service, SavedQuery { query: q.clone(), ..SavedQuery::default() }, None)?
    } else {
        Form::of_stored(service, service.saved_query(name)?)?
    };
    let done = (done == "known")
        .then_some("It is now a known issue. Give it your tracker’s link and a remedy, if there are any.");
    Ok(Form { done, back: usable_back(back), ..form }.page())
}

/// Stores the submitted query, unless that would overwrite something which its sender has not seen.
pub fn save(Visit { service, .. }: Visit<'_>, fields: &Fields) -> Result<Outcome> {
    let (saved, version, back) = (fields.saved_query(), fields.version(), fields.back());
    let error = match service.edit_saved(saved.clone(), version.as_ref()) {
        Ok(reply) if reply.warnings.is_empty() => {
            let list = || links::with_query("/saved", &[("done", "saved"), ("name", &saved.name)]);
            return Ok(Outcome::GoTo(back.unwrap_or_else(list)));
        }
        Ok(reply) => {
            let warnings = reply.warnings.iter().map(|warning| Html::message(warning)).collect();
            let form = Form::of_stored(service, reply.saved)?;
            return Ok(Outcome::Show(
                Form { done: Some("It is saved, but note this:"), warnings, back, ..form }.page(),
            ));
        }
        Err(error) => error,
    };
    // The form keeps what was typed. It takes the stored version, so that saving again is a decision to replace that.
    let stored = version.as_ref().and_then(|version| service.saved_query(&version.name).ok());
    let mut form = Form { back, ..Form::new(service, saved, stored.as_ref().map(SavedVersion::of))? };
    let advice = match &stored {
        _ if form.version == version => "",
        Some(stored) => {
            form.newer_values = differences(stored, &form.saved);
            ". Nothing was saved. Saving again replaces their version with yours."
        }
        None => ". Nothing was saved. Saving again adds yours as a new query.",
    };
    form.refused(error, advice)
}

/// Removes the query that the form names, or shows its stored version with the reason why it was not removed.
pub fn delete(Visit { service, .. }: Visit<'_>, fields: &Fields) -> Result<Outcome> {
    let version = fields.required_version()?;
    let stored = service.saved_query(&version.name)?;
    match service.remove_saved_version(&version) {
        Ok(()) => Ok(Outcome::GoTo(fields.back().unwrap_or_else(|| "/saved?done=deleted".to_owned()))),
        Err(error) => {
            Form { back: fields.back(), ..Form::of_stored(service, stored)? }.refused(error, ". It was not deleted.")
        }
    }
}

/// Returns the label and the stored value of each field that differs between the two queries.
fn differences(stored: &SavedQuery, typed: &SavedQuery) -> Vec<(&'static str, String)> {
    let fields = |saved: &SavedQuery| {
        [
            ("Query", Some(saved.query.clone())),
            ("Description", saved.description.clone()),
            ("Issue link", saved.issue.clone()),
            ("Remedy", saved.remedy.clone()),
            ("Alert", saved.alert.as_ref().map(wording::alert)),
        ]
    };
    let differing = fields(stored).into_iter().zip(fields(typed)).filter(|(stored, typed)| stored != typed);
    differing.map(|((label, value), _)| (label, value.unwrap_or_else(|| "none".to_owned()))).collect()
}

fn usable_back(link: &str) -> Option<String> {
    own_path(link).filter(|link| link.len() <= MAX_BACK_BYTES).map(str::to_owned)
}

impl Fields {
    /// Returns the stored query that the form was filled in from, or None for a new one.
    fn version(&self) -> Option<SavedVersion> {
        Some(SavedVersion { name: self.get("original")?, digest: self.get("version").unwrap_or_default() })
    }

    pub(super) fn required_version(&self) -> Result<SavedVersion> {
        self.version().ok_or_else(|| ServiceError::Invalid("this form is out of date; reload its page".to_owned()))
    }

    /// Returns the page to go back to, if the form names one.
    pub(super) fn back(&self) -> Option<String> {
        usable_back(&self.get("back")?)
    }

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
    fn new(service: &Service, saved: SavedQuery, version: Option<SavedVersion>) -> Result<Self> {
        let alert = saved.alert.clone().unwrap_or_default();
        let alerts = list_alerts(service)?.alerts;
        let own_alert =
            alerts.iter().filter(|status| version.as_ref().is_some_and(|version| version.name == status.name));
        Ok(Self {
            webhooks: service
                .webhook_names()
                .iter()
                .map(|name| (name.clone(), alert.webhooks.contains(name)))
                .collect(),
            notices: own_alert.flat_map(notices).collect(),
            alert,
            saved,
            version,
            ..Self::default()
        })
    }

    fn of_stored(service: &Service, saved: SavedQuery) -> Result<Self> {
        let version = SavedVersion::of(&saved);
        Self::new(service, saved, Some(version))
    }

    /// Shows the form again with the error and `advice` after it. An error of the store is passed on instead.
    fn refused(self, error: ServiceError, advice: &str) -> Result<Outcome> {
        let status = match error {
            ServiceError::Store(_) => return Err(error),
            ServiceError::InUse(_) => StatusCode::CONFLICT,
            _ => StatusCode::BAD_REQUEST,
        };
        // The carets under a query's fault only line up if its text stays as it is.
        let problem = match &error {
            ServiceError::Query(_) => Html::preformatted(&error.to_string()),
            _ => Html::message(&format!("{error}{advice}")),
        };
        Ok(Outcome::Show(Self { problem: Some(problem), ..self }.page().with_status(status)))
    }

    fn page(&self) -> Page {
        Page::new(TAB, self.version.as_ref().map_or("Save a query", |version| &version.name), self)
    }
}
