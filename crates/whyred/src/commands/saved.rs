//! Implements `whyred saved`, and the TOML file that saved queries are exported to and imported from.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use whyred_service::{SavedList, SavedReply, SearchRequest};
use whyred_store::{Alert, SavedQuery};

use super::search;
use crate::args::{AlertArgs, SavedCommand};
use crate::config::{Settings, read_text};
use crate::exit_status::ExitStatus;
use crate::render::{Output, count};
use crate::target::operations::{GetSaved, ImportSaved, ListSaved, PutSaved, RemoveSaved};
use crate::{render, target};

/// The TOML file of saved queries. It has a table for each, in the order of their names, so a change makes a small
/// diff.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct SavedFile {
    #[serde(default)]
    saved: BTreeMap<String, Entry>,
}

/// One saved query in a [`SavedFile`], without its name.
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
        let Self { query, description, issue, remedy, alert } = self;
        SavedQuery { name, query, description, issue, remedy, alert }
    }
}

pub(crate) fn saved(command: SavedCommand, settings: &Settings, output: &Output) -> Result<ExitStatus> {
    let connect = || target::connect(settings);
    match command {
        SavedCommand::Run { name, page } => {
            let q = connect()?.call(GetSaved { name: &name })?.query;
            return search::run(SearchRequest { q, strict: true, ..SearchRequest::default() }, &page, settings, output);
        }
        SavedCommand::Add { name, query, description, issue, remedy, alert } => {
            let entry = Entry { query, description, issue, remedy, alert: alert_of(alert) };
            let reply = connect()?.call(PutSaved(entry.named(name)))?;
            let verb = if reply.replaced { "Replaced" } else { "Saved" };
            output.reply(&reply, || format!("{verb} {0}; use it in a query as saved:{0}\n", reply.saved.name))?;
            warn(std::slice::from_ref(&reply), output);
        }
        SavedCommand::List => {
            let list = connect()?.call(ListSaved)?;
            output.reply(&list, || render::saved_queries(&list.saved))?;
            if list.saved.is_empty() && !output.is_json {
                output.note("No query is saved; add one with `whyred saved add NAME QUERY`");
            }
        }
        SavedCommand::Rm { name } => {
            connect()?.call(RemoveSaved { name: &name })?;
            if !output.is_json {
                output.print(&format!("Removed {}\n", render::sanitized(&name)))?;
            }
        }
        SavedCommand::Export => {
            let list = connect()?.call(ListSaved)?;
            let entry = |SavedQuery { name, query, description, issue, remedy, alert, .. }| {
                let mut entry = Entry { query, description, issue, remedy, alert };
                if let Some(alert) = &mut entry.alert {
                    alert.since = None;
                }
                (name, entry)
            };
            let text = toml::to_string(&SavedFile { saved: list.saved.iter().cloned().map(entry).collect() })?;
            output.reply(&list, || text)?;
        }
        SavedCommand::Import { file } => {
            let list = read_file(&file).with_context(|| file.display().to_string())?;
            let reply = connect()?.call(ImportSaved(list))?;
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
    Ok(ExitStatus::Done)
}

/// Returns the alert that the flags describe, or None if they name no webhook.
fn alert_of(AlertArgs { alert: webhooks, threshold, window, cooldown }: AlertArgs) -> Option<Alert> {
    let default = Alert::default();
    let alert = Alert {
        webhooks,
        threshold: threshold.unwrap_or(default.threshold),
        window: window.unwrap_or(default.window),
        cooldown: cooldown.unwrap_or(default.cooldown),
        since: None,
    };
    (!alert.webhooks.is_empty()).then_some(alert)
}

fn read_file(path: &Path) -> Result<SavedList> {
    let file: SavedFile = toml::from_str(&read_text(path)?.replace("\r\n", "\n"))?;
    Ok(SavedList { saved: file.saved.into_iter().map(|(name, entry)| entry.named(name)).collect() })
}

fn warn(replies: &[SavedReply], output: &Output) {
    for reply in replies {
        for warning in &reply.warnings {
            output.warn(&format!("{}: {warning}", reply.saved.name));
        }
    }
}
