//! Starts the worker threads that check alerts, deliver webhooks and comment on pull requests.

use std::sync::Arc;

use whyred_ingester::pull::Source;
use whyred_service::{Service, spawn_worker};

use crate::alerts::Webhook;
use crate::{alerts, comments};

/// The settings of a daemon's notifications.
pub struct Notifiers {
    /// The base URL of the pages, without a final slash.
    pub url: String,
    /// True if `url` was configured, so that it also works for readers on other machines.
    pub is_public: bool,
    pub webhooks: Vec<Webhook>,
    /// The sources whose pull requests get comments.
    pub commented: Vec<Source>,
}

impl Notifiers {
    /// Returns the base URL of the pages if links to it work outside this machine.
    pub fn public_url(&self) -> Option<&str> {
        if self.is_public { Some(&self.url) } else { None }
    }

    /// Spawns one worker for all alerts, one for each webhook and one for each source that gets comments.
    pub fn start(self: &Arc<Self>, service: &Arc<Service>) -> whyred_store::Result<()> {
        let url = self.url.clone();
        spawn_worker(service, service.alert_reporter().clone(), move |service, reporter| {
            alerts::keep_checking_alerts(service, &url, reporter)
        });
        for webhook in self.webhooks.clone() {
            let reporter = service.ingester().reporter(&format!("webhook:{}", webhook.name()));
            spawn_worker(service, reporter, move |service, reporter| {
                webhook.keep_sending(service.ingester(), reporter)
            });
        }
        let enabled_since = comments::enabled_since(service, &self.commented)?;
        for (source, since) in self.commented.iter().cloned().zip(enabled_since) {
            let notifiers = self.clone();
            let reporter = service.ingester().reporter(&format!("comments:{}", source.name()));
            spawn_worker(service, reporter, move |service, reporter| {
                comments::keep_commenting(service, &source, since, notifiers.public_url(), reporter)
            });
        }
        Ok(())
    }
}
