//! Lists the alerts with their states, for the API and the pages.

use std::collections::BTreeMap;

use serde::Serialize;
use utoipa::ToSchema;
use whyred_service::{ALERT_STATE_PREFIX, OUTBOX_PREFIX, Result, Service};
use whyred_store::{Alert, SavedQuery};

use super::notice::NoticeHeader;
use super::state::State;

/// All alerts, and the backlog of each webhook.
#[derive(Debug, Serialize, ToSchema)]
pub struct AlertList {
    pub alerts: Vec<AlertStatus>,
    /// For each webhook, the number of notices that it has yet to accept.
    pub waiting: BTreeMap<String, u64>,
}

/// The settings and the current state of one alert.
#[derive(Debug, Serialize, ToSchema)]
pub struct AlertStatus {
    /// The name of the alert's saved query.
    pub name: String,
    pub alert: Alert,
    /// True if the alert has reported matches and has not recovered since.
    #[serde(rename = "firing")]
    pub is_firing: bool,
    /// The alert's latest ten notices, newest first.
    pub notices: Vec<NoticeHeader>,
}

/// Lists the alerts with their states. A caller who is limited to some repositories gets an empty list.
pub fn list_alerts(service: &Service) -> Result<AlertList> {
    // Alerts count the jobs of all repositories.
    if service.repos().is_limited() {
        return Ok(AlertList { alerts: Vec::new(), waiting: BTreeMap::new() });
    }
    let mut states = service.ingester().read_entries::<State>(ALERT_STATE_PREFIX)?;
    let status = |SavedQuery { name, alert, .. }| {
        let alert: Alert = alert?;
        let state = states.remove(&name.to_ascii_lowercase()).unwrap_or_default();
        Some(AlertStatus { name, alert, is_firing: state.is_firing, notices: state.notices })
    };
    let alerts = service.store().catalogue().saved_queries()?.into_iter().filter_map(status).collect();
    let mut waiting: BTreeMap<String, u64> = service.webhook_names().iter().map(|name| (name.clone(), 0)).collect();
    for key in service.store().catalogue().entries(OUTBOX_PREFIX)?.keys() {
        *waiting.entry(key.split('/').nth(1).unwrap_or_default().to_owned()).or_default() += 1;
    }
    Ok(AlertList { alerts, waiting })
}
