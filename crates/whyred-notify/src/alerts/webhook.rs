//! Sends the stored notices of one webhook, oldest first, until each is accepted.

use std::io::Read;
use std::time::Duration;

use aws_lc_rs::hmac;
use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use jiff::{SignedDuration, Timestamp};
use reqwest::blocking::{Client, Response};
use reqwest::{StatusCode, Url, header, redirect};
use serde_json::json;
use whyred_ingester::{Ingester, StatusReporter};
use whyred_service::OUTBOX_PREFIX;
use whyred_store::Entries;

use super::notice::Notice;

const IDLE_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
const BACKOFF: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_secs(1)).with_max_delay(LONGEST_PAUSE).without_max_times();
const TIMEOUT: Duration = Duration::from_secs(15);
const GIVE_UP_AFTER: SignedDuration = SignedDuration::from_hours(7 * 24);
/// With these statuses, any receiver says that it will never accept the notice.
const FINAL: [StatusCode; 2] = [StatusCode::PAYLOAD_TOO_LARGE, StatusCode::UNPROCESSABLE_ENTITY];
/// Slack documents these statuses as final too. Another receiver may send them while it is being deployed.
const FINAL_FOR_SLACK: [StatusCode; 4] =
    [StatusCode::BAD_REQUEST, StatusCode::FORBIDDEN, StatusCode::NOT_FOUND, StatusCode::GONE];
/// Slack's causes are a word or two, such as `channel_is_archived`. A longer reply is a page of a proxy.
const MAX_CAUSE_BYTES: usize = 200;
/// A part of a URL that is shorter than this is a word such as `hooks`, and not a secret.
const SHORTEST_SECRET: usize = 10;

/// A configured receiver of alert notices.
#[derive(Clone)]
pub struct Webhook {
    name: String,
    /// The receiver's URL. A Slack URL is a secret, so no message shows more than the host.
    url: Url,
    /// The key that signs JSON notices, or `None` for a Slack webhook.
    key: Option<hmac::Key>,
}

/// A failed delivery that is worth trying again.
struct RetryableError {
    why: String,
    /// The pause that the receiver asked for with `Retry-After`.
    pause: Option<Duration>,
}

impl Webhook {
    /// Validates a webhook's settings. A webhook with a secret gets signed JSON, and one without gets Slack messages.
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

    /// Delivers notices, with exponential backoff after failures, for as long as this daemon holds the webhook's lease.
    pub(crate) fn keep_sending(&self, ingester: &Ingester, reporter: &StatusReporter) {
        // A webhook that refused its last notice stays failing, although nothing waits for it.
        let mut was_last_refused = false;
        let mut backoff = BACKOFF.build();
        while ingester.holds_lease(reporter) {
            match self.send_all(ingester, reporter, &mut backoff, &mut was_last_refused) {
                Ok(()) => {
                    if !was_last_refused {
                        reporter.catch_up();
                    }
                    std::thread::sleep(IDLE_PAUSE);
                }
                Err(RetryableError { why, pause }) => {
                    reporter.fail(&why);
                    let own_pause = backoff.next().unwrap_or(LONGEST_PAUSE);
                    std::thread::sleep(pause.unwrap_or_default().max(own_pause).min(LONGEST_PAUSE));
                }
            }
        }
    }

    /// Sends the waiting notices in order, and deletes each one that is accepted, refused for good or too old.
    fn send_all(
        &self,
        ingester: &Ingester,
        reporter: &StatusReporter,
        backoff: &mut ExponentialBackoff,
        was_last_refused: &mut bool,
    ) -> Result<(), RetryableError> {
        let prefix = format!("{OUTBOX_PREFIX}{}/", self.name);
        for (id, notice) in ingester.read_entries::<Notice>(&prefix)? {
            if !ingester.holds_lease(reporter) {
                break;
            } else if is_too_old(&notice) {
                reporter.warn(&format!("gave up on the notice {id} after seven days"));
            } else {
                let refusal = self.send(&notice)?;
                *was_last_refused = refusal.is_some();
                if let Some(why) = refusal {
                    reporter.fail(&format!("dropped the notice {id}, since {why}"));
                }
            }
            ingester.put_entries(Entries::from([(format!("{prefix}{id}"), None)]))?;
            *backoff = BACKOFF.build();
        }
        Ok(())
    }

    /// Sends one notice. Returns `None` if it was accepted, or the reason if the receiver will never accept it.
    fn send(&self, notice: &Notice) -> Result<Option<String>, RetryableError> {
        let host = self.url.host_str().unwrap_or_default();
        let unreachable = |error: reqwest::Error| {
            let error = error.without_url();
            let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
            let why = format!("cannot reach {host}: {}", causes.last().unwrap_or(&error));
            RetryableError { why, pause: None }
        };
        let mut client = Client::builder().user_agent(concat!("whyred/", env!("CARGO_PKG_VERSION")));
        if ["localhost", "127.0.0.1", "[::1]"].contains(&host) {
            client = client.no_proxy();
        }
        let client = client.redirect(redirect::Policy::none()).timeout(TIMEOUT).build().map_err(unreachable)?;
        let json = if self.key.is_some() { json!(notice) } else { notice.for_slack() };
        let body = json.to_string();
        let mut request = client.post(self.url.clone()).header(header::CONTENT_TYPE, "application/json");
        if let Some(key) = &self.key {
            let signature = format!("sha256={}", hex::encode(hmac::sign(key, body.as_bytes())));
            request = request.header("x-whyred-signature-256", signature);
        }
        let response = request.header("x-whyred-delivery", &notice.id).body(body).send().map_err(unreachable)?;
        let status = response.status();
        if status.is_success() {
            return Ok(None);
        }
        let seconds = response.headers().get(header::RETRY_AFTER).and_then(|text| text.to_str().ok()?.parse().ok());
        let why = format!("{host} answers {status}{}", self.cause_in(response).unwrap_or_default());
        if FINAL.contains(&status) || (self.key.is_none() && FINAL_FOR_SLACK.contains(&status)) {
            return Ok(Some(why));
        }
        Err(RetryableError { why, pause: seconds.map(Duration::from_secs) })
    }

    /// Returns the reply's text in brackets, if it is one short line and does not repeat a secret part of the URL.
    fn cause_in(&self, response: Response) -> Option<String> {
        let mut text = String::new();
        response.take(MAX_CAUSE_BYTES as u64 + 1).read_to_string(&mut text).ok()?;
        let is_secret = |part: &str| part.len() >= SHORTEST_SECRET && text.contains(part);
        let has_secret = self.url.path().split('/').chain(self.url.query()).any(is_secret);
        let is_cause = text.len() <= MAX_CAUSE_BYTES && !text.trim().contains(char::is_control) && !has_secret;
        let cause = text.trim();
        if !is_cause || cause.is_empty() {
            return None;
        }
        Some(format!(" ({cause})"))
    }
}

/// Deletes the expired notices of webhooks that are no longer configured. Younger notices are kept, in case their
/// webhook comes back.
pub(super) fn drop_orphaned_notices(ingester: &Ingester, webhooks: &[String]) -> whyred_store::Result<()> {
    let mut notices = ingester.read_entries::<Notice>(OUTBOX_PREFIX)?;
    notices
        .retain(|key, notice| is_too_old(notice) && !webhooks.iter().any(|name| key.starts_with(&format!("{name}/"))));
    let entries: Entries = notices.into_keys().map(|key| (format!("{OUTBOX_PREFIX}{key}"), None)).collect();
    if entries.is_empty() { Ok(()) } else { ingester.put_entries(entries) }
}

fn is_too_old(notice: &Notice) -> bool {
    Timestamp::now().duration_since(notice.header.time) > GIVE_UP_AFTER
}

impl From<whyred_store::StoreError> for RetryableError {
    fn from(error: whyred_store::StoreError) -> Self {
        Self { why: error.to_string(), pause: None }
    }
}
