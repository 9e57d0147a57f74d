//! Sends the stored notices of one webhook, oldest first, until each is accepted.

use std::time::Duration;

use aws_lc_rs::hmac;
use jiff::{SignedDuration, Timestamp};
use reqwest::blocking::Client;
use reqwest::{StatusCode, Url, header, redirect};
use serde_json::json;
use whyred_ingester::{Gauge, Inlet};
use whyred_store::Marks;

use super::OUTBOX_MARKS;
use super::notice::Notice;

const IDLE_PAUSE: Duration = Duration::from_millis(250);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
const TIMEOUT: Duration = Duration::from_secs(15);
const GIVE_UP_AFTER: SignedDuration = SignedDuration::from_hours(7 * 24);

#[derive(Clone)]
pub struct Webhook {
    name: String,
    /// Slack's is a secret, so no message shows more than its host.
    url: Url,
    /// None for Slack's format.
    key: Option<hmac::Key>,
}

struct Setback {
    why: String,
    /// What the receiver asked for.
    pause: Option<Duration>,
}

impl Webhook {
    /// With a secret it gets signed JSON, and without one a message for Slack.
    pub fn new(name: &str, url: &str, secret: Option<&str>) -> Result<Self, String> {
        if name.is_empty() || !name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter)) {
            return Err("a name has only letters, digits, `-`, `_` and `.`".to_owned());
        }
        let url = Url::parse(url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let url = url.ok_or("the url must start with https:// or http://")?;
        let key = secret.map(|secret| hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()));
        Ok(Self { name: name.to_owned(), url, key })
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn keep_sending(&self, inlet: &Inlet, gauge: &Gauge) {
        let mut backoff = FIRST_PAUSE;
        while inlet.is_in_charge(gauge) {
            match self.send_all(inlet, gauge, &mut backoff) {
                Ok(()) => {
                    gauge.catch_up();
                    std::thread::sleep(IDLE_PAUSE);
                }
                Err(Setback { why, pause }) => {
                    gauge.fail(&why);
                    std::thread::sleep(pause.unwrap_or_default().max(backoff).min(LONGEST_PAUSE));
                    backoff = (backoff * 2).min(LONGEST_PAUSE);
                }
            }
        }
    }

    fn send_all(&self, inlet: &Inlet, gauge: &Gauge, backoff: &mut Duration) -> Result<(), Setback> {
        let prefix = format!("{OUTBOX_MARKS}{}/", self.name);
        for (id, notice) in inlet.read_marks::<Notice>(&prefix)? {
            if !inlet.is_in_charge(gauge) {
                break;
            } else if is_too_old(&notice) {
                gauge.warn(&format!("gave up on the notice {id} after seven days"));
            } else if let Some(refusal) = self.send(&notice)? {
                gauge.warn(&format!("dropped the notice {id}, whose content was refused with {refusal}"));
            }
            inlet.put_marks(Marks::from([(format!("{prefix}{id}"), None)]))?;
            *backoff = FIRST_PAUSE;
        }
        Ok(())
    }

    /// Gives the status if the receiver will never take this notice, which would then block the others.
    fn send(&self, notice: &Notice) -> Result<Option<StatusCode>, Setback> {
        let host = self.url.host_str().unwrap_or_default();
        let unreachable = |error: reqwest::Error| {
            let error = error.without_url();
            let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
            let why = format!("cannot reach {host}: {}", causes.last().unwrap_or(&error));
            Setback { why, pause: None }
        };
        let mut client = Client::builder().user_agent(concat!("whyred/", env!("CARGO_PKG_VERSION")));
        if ["localhost", "127.0.0.1", "[::1]"].contains(&host) {
            client = client.no_proxy();
        }
        let client = client.redirect(redirect::Policy::none()).timeout(TIMEOUT).build().map_err(unreachable)?;
        let body = if self.key.is_some() { json!(notice) } else { notice.for_slack() }.to_string();
        let mut request = client.post(self.url.clone()).header(header::CONTENT_TYPE, "application/json");
        if let Some(key) = &self.key {
            let signature = format!("sha256={}", hex::encode(hmac::sign(key, body.as_bytes())));
            request = request.header("x-whyred-signature-256", signature);
        }
        let response = request.header("x-whyred-delivery", &notice.id).body(body).send().map_err(unreachable)?;
        match response.status() {
            status if status.is_success() => Ok(None),
            status @ (StatusCode::PAYLOAD_TOO_LARGE | StatusCode::UNPROCESSABLE_ENTITY) => Ok(Some(status)),
            status => {
                let seconds =
                    response.headers().get(header::RETRY_AFTER).and_then(|text| text.to_str().ok()?.parse().ok());
                Err(Setback { why: format!("{host} answers {status}"), pause: seconds.map(Duration::from_secs) })
            }
        }
    }
}

/// Notices for a webhook that the config has stopped naming wait as long as any other, in case it comes back.
pub(super) fn drop_orphans(inlet: &Inlet, webhooks: &[String]) -> whyred_store::Result<()> {
    let mut notices = inlet.read_marks::<Notice>(OUTBOX_MARKS)?;
    notices
        .retain(|key, notice| is_too_old(notice) && !webhooks.iter().any(|name| key.starts_with(&format!("{name}/"))));
    let marks: Marks = notices.into_keys().map(|key| (format!("{OUTBOX_MARKS}{key}"), None)).collect();
    if marks.is_empty() { Ok(()) } else { inlet.put_marks(marks) }
}

fn is_too_old(notice: &Notice) -> bool {
    Timestamp::now().duration_since(notice.told.time) > GIVE_UP_AFTER
}

impl From<whyred_store::StoreError> for Setback {
    fn from(error: whyred_store::StoreError) -> Self {
        Self { why: error.to_string(), pause: None }
    }
}
