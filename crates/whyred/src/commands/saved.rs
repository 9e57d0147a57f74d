//! `whyred saved`, and the TOML file that saved queries travel in.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use whyred_server::{SavedList, SavedReply};
use whyred_store::{Alert, SavedQuery};

use super::search;
use crate::args::{AlertArgs, SavedCommand};
use crate::config::{Settings, read_text};
use crate::render::{self, Output, count};
use crate::{Ending, target};

/// A table per query, in the order of their names, so that a change makes a small diff.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct SavedFile {
    #[serde(default)]
    saved: BTreeMap<String, Entry>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    query: String,
    description: Option<String>,
    issue: Option<String>,
    remedy: Option<String>,
    alert: Option<Alert>,
}

impl Entry {
    fn named(self, name: String) -> SavedQuery {
        let mut saved = SavedQuery::new(name, self.query);
        (saved.description, saved.issue, saved.remedy, saved.alert) =
            (self.description, self.issue, self.remedy, self.alert);
        saved
    }
}

pub(crate) fn saved(command: SavedCommand, settings: &Settings, output: &Output) -> Result<Ending> {
    let connect = || target::connect(settings);
    match command {
        SavedCommand::Run { name, page } => {
            let reply = connect()?.saved_results(&name, &search::page(&page))?;
            return search::show(&reply, output);
        }
        SavedCommand::Add { name, query, description, issue, remedy, alert } => {
            let entry = Entry { query, description, issue, remedy, alert: alert_of(alert) };
            let reply = connect()?.put_saved(entry.named(name))?;
            let verb = if reply.replaced { "Replaced" } else { "Saved" };
            output.reply(&reply, || format!("{verb} {0}; use it in a query as saved:{0}\n", reply.saved.name))?;
            warn(std::slice::from_ref(&reply), output);
        }
        SavedCommand::List => {
            let list = connect()?.saved_queries()?;
            output.reply(&list, || render::saved_queries(&list.saved))?;
            if list.saved.is_empty() && !output.is_json {
                output.note("No query is saved; add one with `whyred saved add NAME QUERY`");
            }
        }
        SavedCommand::Rm { name } => {
            connect()?.remove_saved(&name)?;
            if !output.is_json {
                output.print(&format!("Removed {}\n", render::harmless(&name)))?;
            }
        }
        SavedCommand::Export => {
            let list = connect()?.saved_queries()?;
            let entry = |SavedQuery { name, query, description, issue, remedy, alert, .. }| {
                let mut entry = Entry { query, description, issue, remedy, alert };
                entry.alert.iter_mut().for_each(|alert| alert.since = None);
                (name, entry)
            };
            let text = toml::to_string(&SavedFile { saved: list.saved.iter().cloned().map(entry).collect() })?;
            output.reply(&list, || text)?;
        }
        SavedCommand::Import { file } => {
            let list = read_file(&file).with_context(|| file.display().to_string())?;
            let reply = connect()?.import_saved(list)?;
            let replaced = reply.saved.iter().filter(|saved| saved.replaced).count();
            output.reply(&reply, || {
                format!(
                    "Imported {}: {} added, {replaced} replaced\n",
                    count(reply.saved.len() as u64, "query"),
                    reply.saved.len() - replaced
                )
            })?;
            warn(&reply.saved, output);
        }
    }
    Ok(Ending::Done)
}

fn alert_of(AlertArgs { alert: webhooks, threshold, window, cooldown }: AlertArgs) -> Option<Alert> {
    let mut alert = Alert::default();
    alert.webhooks = webhooks;
    alert.threshold = threshold.unwrap_or(alert.threshold);
    alert.window = window.unwrap_or(alert.window);
    alert.cooldown = cooldown.unwrap_or(alert.cooldown);
    (!alert.webhooks.is_empty()).then_some(alert)
}

fn read_file(path: &Path) -> Result<SavedList> {
    let file: SavedFile = toml::from_str(&read_text(path)?.replace("\r\n", "\n"))?;
    Ok(SavedList { saved: file.saved.into_iter().map(|(name, entry)| entry.named(name)).collect() })
}

fn warn(replies: &[SavedReply], output: &Output) {
    for reply in replies {
        reply.warnings.iter().for_each(|warning| output.warn(&format!("{}: {warning}", reply.saved.name)));
    }
}
