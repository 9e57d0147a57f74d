//! Renders `/status`, which shows the store's size and the health of its sources and alerts.

use askama::Template;
use whyred_ingester::SourceStatus;
use whyred_model::Conclusion;
use whyred_notify::{AlertStatus, list_alerts};
use whyred_query::{Expr, UNDATED_COLUMN};
use whyred_service::wording::{self, count, day, duration, minute, number, size};
use whyred_service::{Result, links};
use whyred_store::{JobQuery, JobRow, Order};

use crate::facet_counts::Tally;
use crate::html::Html;
use crate::{Page, Permissions, Visit};

const DISK: &str = "Disk";

/// The status page.
#[derive(Template)]
#[template(path = "status.html")]
struct Status {
    /// The label, value and note of each headline figure.
    figures: Vec<(&'static str, String, String)>,
    tally: Tally,
    sources: Vec<SourceRow>,
    alerts: Vec<AlertRow>,
    version: String,
    may: Permissions,
    /// The repositories that the visitor's token is limited to, if it is. Such a visitor is not shown the sources.
    repos: Option<String>,
    /// For such a visitor, the warnings about the sources that bring those repositories.
    delays: Vec<Html>,
}

/// The health of one source or notifier.
struct SourceRow {
    name: String,
    icon: Html,
    state: &'static str,
    lag: String,
    waiting: String,
    requests_left: String,
    error: String,
}

/// The rule and state of one alert.
struct AlertRow {
    name: String,
    link: String,
    rule: String,
    is_firing: bool,
    last_notice: Option<(String, String)>,
}

/// Renders the store's size, the health of its sources and the states of its alerts.
pub fn page(Visit { service, may, .. }: Visit<'_>) -> Result<Page> {
    let status = service.status()?;
    let alerts = list_alerts(service)?;
    let usage = &status.usage;
    let snapshot = &service.snapshot()?;
    let dated = JobQuery::has(UNDATED_COLUMN).negated();
    let first_day =
        |order| -> Result<_> { Ok(snapshot.first(&dated, order, 1)?.first().and_then(JobRow::created_at).map(day)) };
    let period = first_day(Order::OldestFirst)?.zip(first_day(Order::NewestFirst)?);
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
            icon: Html::icon(conclusion),
            state,
            lag: source.lag_seconds.map(|seconds| duration(seconds.try_into().unwrap_or(u32::MAX))).unwrap_or_default(),
            waiting: if waiting > 0 { count(waiting, noun) } else { String::new() },
            requests_left: source.rate_limit_remaining.map(number).unwrap_or_default(),
            error: error.map(|(error, time)| format!("{}: {error}", minute(time))).unwrap_or_default(),
        }
    };
    let alert = |status: &AlertStatus| AlertRow {
        name: status.name.clone(),
        link: links::saved(&status.name),
        rule: wording::alert(&status.alert),
        is_firing: status.is_firing,
        last_notice: crate::saved::notices(status).next(),
    };
    let repos = service.repos().is_limited().then(|| service.repos().to_string());
    let delays = if repos.is_some() { service.source_warnings(&Expr::and([]))? } else { Vec::new() };
    let mut page = Status {
        figures: vec![
            ("Jobs", number(status.jobs), format!("in {}", count(status.runs, "run"))),
            ("Logs", size(usage.log_bytes), count(usage.log_lines, "line")),
            (
                DISK,
                size(usage.disk_bytes) + if status.is_full { ", full" } else { "" },
                format!("{}, {}", count(usage.segments, "segment"), count(usage.pending_writes, "pending write")),
            ),
            period.map_or(
                ("Newest job", if status.jobs == 0 { "none" } else { "no date" }.to_owned(), String::new()),
                |(oldest, newest)| ("Newest job", newest, format!("oldest {oldest}")),
            ),
        ],
        tally: Tally::from_counts(&status.conclusions),
        sources: status.sources.iter().map(source).collect(),
        alerts: alerts.alerts.iter().map(alert).collect(),
        version: format!("whyred {}, format {}", status.version, usage.format_version),
        may,
        repos,
        delays: delays.iter().map(|delay| Html::message(delay)).collect(),
    };
    // The disk is that of the whole store, so its figures are withheld from a limited token.
    page.figures.retain(|(label, ..)| *label != DISK || page.repos.is_none());
    Ok(Page::new("Status", "Status", &page))
}
