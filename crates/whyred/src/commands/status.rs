//! `whyred status`

use anyhow::Result;
use bytesize::ByteSize;

use crate::config::Settings;
use crate::render::{self, Output, count, number};
use crate::{Ending, target};

pub(crate) fn status(settings: &Settings, output: &Output) -> Result<Ending> {
    let status = target::connect(settings)?.status()?;
    if output.is_json {
        return output.json(&status).map(|()| Ending::Done);
    }
    let usage = &status.usage;
    let size = |bytes| ByteSize::b(bytes).display().si();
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
        None => settings.data_folder()?.display().to_string(),
    };
    let rows = [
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
        ("Saved queries", number(status.saved_queries)),
    ];
    output.print(&render::labelled(&rows)).map(|()| Ending::Done)
}
