//! Alerts on saved queries. An alert's state and the notices that it causes are stored in one commit.

mod notice;
mod state;
mod watch;
mod webhook;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;
use utoipa::ToSchema;
use whyred_model::JobId;
use whyred_store::{Alert, SavedQuery};

pub(crate) use self::notice::Told;
use self::state::{Rule, State};
pub(crate) use self::watch::keep_watch;
pub use self::webhook::Webhook;
use crate::Service;
use crate::error::Result;

const STATE_MARKS: &str = "alert/";
/// Followed by a webhook's name, a slash and a notice's id.
const OUTBOX_MARKS: &str = "outbox/";

#[derive(Debug, Serialize, ToSchema)]
pub(crate) struct AlertList {
    pub(crate) alerts: Vec<AlertStatus>,
    /// For each webhook, the notices that it has yet to accept.
    pub(crate) waiting: BTreeMap<String, u64>,
}

#[derive(Debug, Serialize, ToSchema)]
pub(crate) struct AlertStatus {
    /// That of its saved query.
    pub(crate) name: String,
    pub(crate) alert: Alert,
    /// It has told of matches, and has not recovered since.
    #[serde(rename = "firing")]
    pub(crate) is_firing: bool,
    /// The latest ten, newest first.
    pub(crate) notices: Vec<Told>,
}

impl Service {
    pub(crate) fn alerts(&self) -> Result<AlertList> {
        // Alerts count the jobs of all repositories.
        if self.repos.is_limited() {
            return Ok(AlertList { alerts: Vec::new(), waiting: BTreeMap::new() });
        }
        let mut states = self.inlet.read_marks::<State>(STATE_MARKS)?;
        let status = |SavedQuery { name, alert, .. }| {
            let alert: Alert = alert?;
            let state = states.remove(&name.to_ascii_lowercase()).unwrap_or_default();
            Some(AlertStatus { name, alert, is_firing: state.is_firing, notices: state.notices })
        };
        let alerts = self.backend.saved_queries()?.into_iter().filter_map(status).collect();
        let mut waiting: BTreeMap<String, u64> = self.webhooks.iter().map(|name| (name.clone(), 0)).collect();
        for key in self.backend.marks(OUTBOX_MARKS)?.keys() {
            *waiting.entry(key.split('/').nth(1).unwrap_or_default().to_owned()).or_default() += 1;
        }
        Ok(AlertList { alerts, waiting })
    }

    /// Drops the waiting notices that quote one of these jobs.
    pub(crate) fn drop_notices_of(&self, jobs: &[JobId]) -> whyred_store::Result<()> {
        let mut notices = self.inlet.read_marks::<notice::Notice>(OUTBOX_MARKS)?;
        notices.retain(|_, notice| notice.quotes_any(jobs));
        self.inlet.put_marks(notices.into_keys().map(|key| (format!("{OUTBOX_MARKS}{key}"), None)).collect())
    }
}

/// Checks a query's alert, and sets the time from which it counts. `earlier` is the query that it replaces.
pub(crate) fn arm(
    saved: &mut SavedQuery,
    earlier: Option<&SavedQuery>,
    webhooks: &[String],
) -> std::result::Result<(), String> {
    let Some(alert) = &mut saved.alert else { return Ok(()) };
    Rule::of(alert)?;
    for name in &mut alert.webhooks {
        let unknown = || match webhooks {
            [] => format!("there is no webhook `{name}`; name it under [[webhooks]] in the config"),
            _ => format!("there is no webhook `{name}`; the config names {}", webhooks.join(", ")),
        };
        *name = webhooks.iter().find(|known| known.eq_ignore_ascii_case(name.trim())).ok_or_else(unknown)?.clone();
    }
    alert.webhooks.sort_unstable();
    alert.webhooks.dedup();
    let unchanged = earlier.filter(|earlier| earlier.query == saved.query).and_then(|earlier| earlier.alert.as_ref());
    alert.since = unchanged.and_then(|alert| alert.since).or_else(|| Some(Timestamp::now()));
    Ok(())
}

/// CI systems give whole seconds, so a job in the second of `since` counts.
pub(crate) fn is_since(time: Timestamp, since: Timestamp) -> bool {
    time.as_second() >= since.as_second()
}
