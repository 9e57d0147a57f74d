//! Implements `whyred status`.

use anyhow::Result;
use whyred_ingester::SourceStatus;

use crate::config::Settings;
use crate::exit_status::ExitStatus;
use crate::render::{Output, count, number, size};
use crate::target::operations::GetStatus;
use crate::{render, target};

pub(crate) fn status(settings: &Settings, output: &Output) -> Result<ExitStatus> {
    let status = target::connect(settings)?.call(GetStatus)?;
    if output.is_json {
        return output.json(&status).map(|()| ExitStatus::Done);
    }
    let usage = &status.usage;
    let mut conclusions: Vec<_> = status.conclusions.iter().collect();
    conclusions.sort_by_key(|(_, jobs)| std::cmp::Reverse(**jobs));
    let conclusions: Vec<String> =
        conclusions.into_iter().map(|(name, &jobs)| format!("{} {name}", number(jobs))).collect();
    let period = status
        .oldest
        .zip(status.newest)
        .map(|(oldest, newest)| format!("{} to {}", render::day(oldest), render::day(newest)));
    let store = match &settings.url {
        Some(url) => url.clone(),
        None => settings.store_name()?,
    };
    let mut rows = vec![
        ("Store", format!("{store} (format {}, whyred {})", usage.format_version, status.version)),
        ("Jobs", format!("{} in {}", number(status.jobs), count(status.runs, "run"))),
        ("Conclusions", conclusions.join(", ")),
        ("Period", period.unwrap_or_default()),
        ("Logs", format!("{}, {}", count(usage.log_lines, "line"), size(usage.log_bytes))),
        (
            "Disk",
            format!(
                "{} in {} and {}",
                size(usage.disk_bytes),
                count(usage.segments, "segment"),
                count(usage.pending_writes, "pending write")
            ),
        ),
        ("", if status.is_full { "full, so new logs are refused".to_owned() } else { String::new() }),
        ("Saved queries", number(status.saved_queries)),
    ];
    for source in &status.sources {
        rows.push(("Source", source_state(source)));
        if let (Some(error), Some(time)) = (&source.last_error, source.last_error_at) {
            rows.push(("", format!("  last error, {} UTC: {error}", render::minute(time))));
        }
    }
    output.print(&render::labelled(&rows)).map(|()| ExitStatus::Done)
}

fn source_state(source: &SourceStatus) -> String {
    let lag =
        source.lag_seconds.map(|seconds| format!("lag {}", render::duration(seconds.try_into().unwrap_or(u32::MAX))));
    let parts = [
        source.is_failing.then(|| "failing".to_owned()),
        lag.or((!source.is_failing).then(|| "starting".to_owned())),
        (source.backlog > 0).then(|| format!("{} to fetch", count(source.backlog, "run"))),
        (source.deferred_logs > 0).then(|| format!("{} waiting for quota", count(source.deferred_logs, "log"))),
        source.rate_limit_remaining.map(|left| format!("{} left", count(left, "request"))),
    ];
    format!("{} · {}", source.name, parts.into_iter().flatten().collect::<Vec<_>>().join(" · "))
}
