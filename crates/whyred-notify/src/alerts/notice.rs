//! Builds the notice that an alert sends to a webhook, as JSON or as a message for Slack.

use std::fmt::Write;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;
use whyred_model::JobSummary;
use whyred_service::links;
use whyred_service::wording::{abridged, count, job_facts, sanitized};
use whyred_store::{Alert, Hit, SavedQuery};

pub(super) const JOBS_LISTED: usize = 5;
const MAX_QUOTE_COLUMNS: usize = 200;

/// The change in an alert's state that a notice reports.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Firing,
    Recovered,
}

/// The event, time and number of jobs of a notice that an alert raised.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = Told)]
pub struct NoticeHeader {
    pub event: Event,
    #[schema(value_type = String, format = DateTime)]
    pub time: Timestamp,
    /// The number of jobs that came to match since the previous notice.
    pub count: u64,
}

/// A message about one alert. It is stored in the outbox, and sent as the body of a JSON webhook.
#[derive(Serialize, Deserialize)]
pub(super) struct Notice {
    /// Ids sort by time, and a retry keeps its id.
    pub(super) id: String,
    #[serde(flatten)]
    pub(super) header: NoticeHeader,
    saved: SavedQuery,
    summary: String,
    url: String,
    /// The newest few jobs. `delete` reads their ids from the stored notice, through the service's `outbox` module.
    jobs: Vec<NoticedJob>,
}

/// A matching job as a notice lists it.
#[derive(Serialize, Deserialize)]
struct NoticedJob {
    #[serde(flatten)]
    summary: JobSummary,
    /// The job's first matching line, or else the title of its failure.
    text: Option<String>,
    page: String,
}

impl Notice {
    /// Builds a notice. Each hit comes with the title of its job's failure. `site` is the base URL of the pages.
    pub(super) fn new(
        (saved, alert): (&SavedQuery, &Alert),
        header: NoticeHeader,
        hits: Vec<(Hit, Option<String>)>,
        site: &str,
    ) -> Self {
        let window = &alert.window;
        let new = count(header.count, "new job");
        let summary = match (header.event, alert.threshold) {
            (Event::Firing, 1) => format!("{new} matched"),
            (Event::Firing, threshold) => format!("{new} matched, which makes {threshold} or more within {window}"),
            (Event::Recovered, 1) => format!("recovered, with no new match for {window}"),
            (Event::Recovered, threshold) => format!("recovered, with fewer than {threshold} matches within {window}"),
        };
        let job = |(hit, title): (Hit, Option<String>)| NoticedJob {
            page: format!("{site}{}", links::hit(&hit, "")),
            text: hit.matches.into_iter().next().map(|found| found.text).or(title),
            summary: hit.summary,
        };
        Self {
            id: format!("{}-{}", header.time.as_microsecond(), whyred_model::Digest::of_value(&saved.name)),
            header,
            saved: saved.clone(),
            summary,
            url: format!("{site}{}", links::search(&format!("saved:{}", saved.name))),
            jobs: hits.into_iter().map(job).collect(),
        }
    }

    /// Returns the notice as a Slack message. It uses only `text`, which Slack-compatible services read too.
    pub(super) fn for_slack(&self) -> serde_json::Value {
        let sign = if self.header.event == Event::Firing { "🔴" } else { "✅" };
        let mut text = format!("{sign} <{}|{}>: {}", self.url, self.saved.name, self.summary);
        if let Some(description) = &self.saved.description {
            _ = write!(text, "\n{}", slack_code(description));
        }
        for job in &self.jobs {
            let name = slack_code(job.summary.display_name());
            let facts = slack_code(&job_facts(&job.summary).join(" · "));
            _ = write!(text, "\n• {name} {facts} <{}|open>", job.page);
            if let Some(line) = &job.text {
                _ = write!(text, "\n    {}", slack_code(line));
            }
        }
        if self.header.count > self.jobs.len() as u64 {
            _ = write!(text, "\n• and {} more", self.header.count - self.jobs.len() as u64);
        }
        if self.header.event == Event::Firing
            && let Some(remedy) = &self.saved.remedy
        {
            _ = write!(text, "\nRemedy: {}", slack_code(remedy));
        }
        json!({"text": text, "unfurl_links": false, "unfurl_media": false})
    }
}

/// Wraps text in a Slack code span that the text cannot escape from. Slack finds mentions and addresses even there, so
/// a word joiner (U+2060) breaks them up. A search removes the word joiners again, and turns an apostrophe that has one
/// back into a backtick.
fn slack_code(text: &str) -> String {
    let text = sanitized(&text.split_whitespace().collect::<Vec<_>>().join(" ")).into_owned();
    let escapes = [
        ("&", "&amp;"),
        ("<", "&lt;"),
        (">", "&gt;"),
        ("`", "'\u{2060}"),
        ("@", "@\u{2060}"),
        ("://", ":\u{2060}//"),
        (".", ".\u{2060}"),
    ];
    let escaped = escapes.iter().fold(abridged(&text, MAX_QUOTE_COLUMNS), |text, (from, to)| text.replace(from, to));
    format!("`{}`", if escaped.is_empty() { " " } else { &escaped })
}
