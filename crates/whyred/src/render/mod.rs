//! Replies as text for a terminal. Whatever came from a log or a user passes through [`harmless`].

pub(crate) mod explanation;
mod failures;
mod groups;
mod hits;
mod output;
mod report;

use std::fmt::Write;

use anstyle::{AnsiColor, Style};
use anyhow::Result;
use whyred_query::{Aggregate, parse_accepted};
use whyred_server::SearchReply;
use whyred_server::wording::shortened;
pub(crate) use whyred_server::wording::{count, day, duration, harmless, minute, number, size};
use whyred_store::SavedQuery;

pub(crate) use self::failures::failures_reply;
pub(crate) use self::output::{ClosedPipe, Output, has_colour, written};
pub(crate) use self::report::ingest_report;

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
const RED: Style = AnsiColor::Red.on_default();
const GREEN: Style = AnsiColor::Green.on_default();
const YELLOW: Style = AnsiColor::Yellow.on_default();
const CYAN: Style = AnsiColor::Cyan.on_default();

const MAX_QUERY_SHOWN: usize = 300;

pub(crate) fn hit(hit: &whyred_store::Hit, output: &Output) -> String {
    let mut text = String::new();
    hits::write(&mut text, hit, output.width);
    text
}

pub(crate) fn search_reply(reply: &SearchReply, output: &Output) -> Result<()> {
    let is_total_only = parse_accepted(&reply.query)
        .is_ok_and(|parsed| parsed.query.stages.aggregate == Some(Aggregate::Count(Vec::new())));
    let query = match reply.query.as_str() {
        "" => String::new(),
        query => format!(" · {}", shortened(&harmless(query), MAX_QUERY_SHOWN)),
    };
    let total = format!("{}{}", if reply.partial { "at least " } else { "" }, count(reply.total, "job"));
    let footer = |found: &str| format!("{found}{query} · {:.0} ms", reply.took_ms.ceil());
    match &reply.groups {
        _ if is_total_only => {
            output.print(&format!("{}\n", reply.total))?;
            output.note(&footer(&total));
        }
        Some(groups) if !groups.is_empty() => {
            output.print(&format!("{}\n{DIM}{}{DIM:#}\n", groups::table(groups), footer(&total)))?
        }
        _ if reply.total == 0 => output.note(&footer("No job matches")),
        _ => {
            let mut text = String::new();
            reply.hits.iter().for_each(|hit| hits::write(&mut text, hit, output.width));
            let shown = reply.hits.len() as u64;
            let found =
                if shown < reply.total { format!("{} of {total} (-n shows more)", number(shown)) } else { total };
            output.print(&format!("{text}{DIM}{}{DIM:#}\n", footer(&found)))?;
        }
    }
    reply.warnings.iter().for_each(|warning| output.warn(warning));
    Ok(())
}

/// Rows with no value are left out.
pub(crate) fn labelled(rows: &[(&str, String)]) -> String {
    let width = rows.iter().map(|(label, _)| label.len()).max().unwrap_or_default();
    let row = |(label, value): &(&str, String)| format!("{DIM}{label:width$}{DIM:#}  {}\n", harmless(value));
    rows.iter().filter(|(_, value)| !value.is_empty()).map(row).collect()
}

pub(crate) fn saved_queries(queries: &[SavedQuery]) -> String {
    let mut text = String::new();
    for saved in queries {
        _ = writeln!(text, "{BOLD}{}{BOLD:#}", harmless(&saved.name));
        let alert = saved.alert.as_ref().map(whyred_server::wording::alert);
        let fields = [
            ("query", Some(&saved.query)),
            ("description", saved.description.as_ref()),
            ("issue", saved.issue.as_ref()),
            ("remedy", saved.remedy.as_ref()),
            ("alert", alert.as_ref()),
        ];
        for (label, value) in fields {
            for (index, line) in value.iter().flat_map(|value| value.lines()).enumerate() {
                _ = writeln!(text, "  {DIM}{:11}{DIM:#}  {}", if index == 0 { label } else { "" }, harmless(line));
            }
        }
    }
    text
}
