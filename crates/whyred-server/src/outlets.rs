//! Where a daemon's answers go unasked: alerts to webhooks, and comments to pull requests.

use std::sync::Arc;

use whyred_ingester::pull::Source;

use crate::alerts::{self, Webhook};
use crate::worker::spawn;
use crate::{Service, comments};

#[non_exhaustive]
pub struct Outlets {
    /// Where people reach the pages, without a final slash.
    pub url: String,
    /// `url` was configured, so it also works for readers elsewhere.
    pub is_public: bool,
    pub webhooks: Vec<Webhook>,
    /// The sources on whose pull requests it comments.
    pub commented: Vec<Source>,
    /// The pages say that they show sample data.
    pub is_demo: bool,
}

impl Outlets {
    pub fn new(url: String) -> Self {
        Self { url, is_public: false, webhooks: Vec::new(), commented: Vec::new(), is_demo: false }
    }

    pub(crate) fn public_url(&self) -> Option<&str> {
        Some(self.url.as_str()).filter(|_| self.is_public)
    }

    pub(crate) fn start(self: &Arc<Self>, service: &Arc<Service>) -> whyred_store::Result<()> {
        let url = self.url.clone();
        spawn(service, service.alert_gauge.clone(), move |service, gauge| alerts::keep_watch(service, &url, gauge));
        for webhook in self.webhooks.clone() {
            let gauge = service.inlet.gauge(&format!("webhook:{}", webhook.name()));
            spawn(service, gauge, move |service, gauge| webhook.keep_sending(&service.inlet, gauge));
        }
        for (source, since) in
            self.commented.clone().into_iter().zip(comments::enabled_since(service, &self.commented)?)
        {
            let outlets = self.clone();
            spawn(service, service.inlet.gauge(&format!("comments:{}", source.name())), move |service, gauge| {
                comments::keep_commenting(service, &source, since, outlets.public_url(), gauge)
            });
        }
        Ok(())
    }
}
