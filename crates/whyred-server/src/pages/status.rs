//! `/status`, and what an empty store shows in place of results.

use askama::Template;
use whyred_ingester::SourceStatus;
use whyred_model::Conclusion;

use super::Page;
use super::census::{Census, Tally};
use super::html::Html;
use crate::error::Result;
use crate::wording::{self, count, day, duration, minute, number, size};
use crate::{Service, links};

#[derive(Template)]
#[template(path = "status.html")]
struct Status {
    /// Each with its label and a note.
    figures: Vec<(&'static str, String, String)>,
    tally: Tally,
    sources: Vec<SourceRow>,
    alerts: Vec<AlertRow>,
    version: String,
}

struct SourceRow {
    name: String,
    mark: Html,
    state: &'static str,
    lag: String,
    waiting: String,
    requests_left: String,
    error: String,
}

struct AlertRow {
    name: String,
    link: String,
    rule: String,
    is_firing: bool,
    last_notice: Option<(String, String)>,
}

#[derive(Template)]
#[template(path = "welcome.html")]
struct Welcome;

pub(super) fn welcome() -> Page {
    Page::new("Search", "Nothing is stored yet", &Welcome)
}

pub(crate) fn page(service: &Service) -> Result<Page> {
    let (status, alerts, snapshot) = (service.status()?, service.alerts()?, service.snapshot()?);
    let (census, usage) = (Census::new(&*snapshot)?, &status.usage);
    let period = status.oldest.map(day).zip(status.newest.map(day));
    let source = |source: &SourceStatus| {
        let (conclusion, state) = match (source.is_failing, source.lag_seconds) {
            (true, _) => (Conclusion::Failure, "failing"),
            (false, None) => (Conclusion::Running, "starting"),
            (false, Some(_)) => (Conclusion::Success, "working"),
        };
        let notices = source.name.strip_prefix("webhook:").and_then(|name| alerts.waiting.get(name));
        let (waiting, noun) = notices.map_or((source.backlog, "run"), |&notices| (notices, "notice"));
        let error = source.last_error.as_ref().zip(source.last_error_at);
        SourceRow {
            name: source.name.clone(),
            mark: Html::mark(conclusion),
            state,
            lag: source.lag_seconds.map(|seconds| duration(seconds.try_into().unwrap_or(u32::MAX))).unwrap_or_default(),
            waiting: if waiting > 0 { count(waiting, noun) } else { String::new() },
            requests_left: source.rate_limit_remaining.map(number).unwrap_or_default(),
            error: error.map(|(error, time)| format!("{}: {error}", minute(time))).unwrap_or_default(),
        }
    };
    let alert = |status: &crate::alerts::AlertStatus| AlertRow {
        name: status.name.clone(),
        link: links::saved(&status.name),
        rule: wording::alert(&status.alert),
        is_firing: status.is_firing,
        last_notice: super::saved::notices(status).next(),
    };
    let page = Status {
        figures: vec![
            ("Jobs", number(status.jobs), format!("in {}", count(status.runs, "run"))),
            ("Logs", size(usage.log_bytes), count(usage.log_lines, "line")),
            (
                "Disk",
                size(usage.disk_bytes) + if status.is_full { ", full" } else { "" },
                format!("{}, {}", count(usage.segments, "segment"), count(usage.pending_writes, "pending write")),
            ),
            period.map_or(("Newest job", "none".to_owned(), String::new()), |(oldest, newest)| {
                ("Newest job", newest, format!("oldest {oldest}"))
            }),
        ],
        tally: census.tally(census.roster.all()),
        sources: status.sources.iter().map(source).collect(),
        alerts: alerts.alerts.iter().map(alert).collect(),
        version: format!("whyred {}, format {}", status.version, usage.format_version),
    };
    Ok(Page::new("Status", "Status", &page))
}
