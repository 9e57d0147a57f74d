//! Implements `whyred check` and `whyred reindex`.

use std::fmt::Write;

use anyhow::Result;
use whyred_store::{Checked, Remedy};

use crate::config::Settings;
use crate::exit_status::ExitStatus;
use crate::render::{Output, count, sanitized};
use crate::target;
use crate::target::operations::{Check, Reindex};

const JOBS_LISTED: usize = 20;

pub(crate) fn check(settings: &Settings, output: &Output) -> Result<ExitStatus> {
    let checked = target::connect_to_existing(settings)?.call(Check)?;
    output.reply(&checked, || text(&checked))?;
    Ok(if checked.damage.is_empty() { ExitStatus::Done } else { ExitStatus::Failed })
}

/// Describes the damage that a check found, and what to do about it.
pub(super) fn text(Checked { jobs, segments, damage, .. }: &Checked) -> String {
    let mut text = String::new();
    for found in damage {
        _ = writeln!(text, "{}: {}", sanitized(&found.file), sanitized(&found.detail));
        let ids: Vec<String> = found.jobs.iter().take(JOBS_LISTED).map(ToString::to_string).collect();
        let more = if found.jobs.len() > JOBS_LISTED { " and more, which --json lists" } else { "" };
        if !ids.is_empty() {
            _ = writeln!(
                text,
                "  {} cannot be read in full: id:{}{more}",
                count(found.jobs.len() as u64, "job"),
                ids.join(",")
            );
        }
    }
    let needs_restore: Vec<_> = damage.iter().filter(|found| found.remedy == Remedy::Restore).collect();
    let verdict = if damage.is_empty() {
        "no damage"
    } else if needs_restore.is_empty() {
        "the damage is in derived data, which `whyred reindex` repairs"
    } else if needs_restore.iter().all(|found| !found.jobs.is_empty()) {
        "restore a backup, or delete those jobs and ingest them again"
    } else {
        "restore a backup"
    };
    format!("{text}Checked {} and {}: {verdict}\n", count(*jobs, "job"), count(*segments, "segment"))
}

pub(crate) fn reindex(settings: &Settings, output: &Output) -> Result<ExitStatus> {
    let reply = target::connect(settings)?.call(Reindex)?;
    let text =
        || format!("Reindexed {}, which have {}\n", count(reply.jobs, "job"), count(reply.signatures, "signature"));
    output.reply(&reply, text).map(|()| ExitStatus::Done)
}
