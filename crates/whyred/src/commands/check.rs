//! `whyred check` and `whyred reindex`

use std::fmt::Write;

use anyhow::Result;
use whyred_store::{Checked, Remedy};

use crate::config::Settings;
use crate::render::{Output, count, harmless};
use crate::{Ending, target};

const JOBS_LISTED: usize = 20;

pub(crate) fn check(settings: &Settings, output: &Output) -> Result<Ending> {
    let checked = target::connect_to_existing(settings)?.check()?;
    output.reply(&checked, || text(&checked))?;
    Ok(if checked.damage.is_empty() { Ending::Done } else { Ending::Faulty })
}

pub(super) fn text(Checked { jobs, segments, damage, .. }: &Checked) -> String {
    let mut text = String::new();
    for found in damage {
        _ = writeln!(text, "{}: {}", harmless(&found.file), harmless(&found.detail));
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
    let verdict =
        match damage.iter().filter(|found| found.remedy == Remedy::Restore).map(|found| !found.jobs.is_empty()).min() {
            _ if damage.is_empty() => "no damage",
            None => "the damage is in derived data, which `whyred reindex` repairs",
            Some(true) => "restore a backup, or delete those jobs and ingest them again",
            Some(false) => "restore a backup",
        };
    format!("{text}Checked {} and {}: {verdict}\n", count(*jobs, "job"), count(*segments, "segment"))
}

pub(crate) fn reindex(settings: &Settings, output: &Output) -> Result<Ending> {
    let reply = target::connect(settings)?.reindex()?;
    let text =
        || format!("Reindexed {}, which have {}\n", count(reply.jobs, "job"), count(reply.signatures, "signature"));
    output.reply(&reply, text).map(|()| Ending::Done)
}
