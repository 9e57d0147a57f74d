//! Renders replies as text for a terminal. Whatever came from a log or a user passes through [`sanitized`], which
//! disarms control characters.

pub(crate) mod explanation;
mod failures;
mod groups;
mod hits;
mod output;
mod report;
mod style;

use std::fmt::Write;

use anyhow::Result;
use whyred_query::Aggregate;
use whyred_service::SearchReply;
use whyred_service::wording::shortened;
use whyred_store::SavedQuery;

use self::style::{BOLD, DIM};
pub(crate) use whyred_service::wording::{count, day, duration, minute, number, sanitized, size};

pub(crate) use self::failures::failures_reply;
pub(crate) use self::output::{ClosedPipe, Output, has_colour, written};
pub(crate) use self::report::ingest_report;

const MAX_QUERY_SHOWN: usize = 300;

pub(crate) fn hit(hit: &whyred_store::Hit, output: &Output) -> String {
    let mut text = String::new();
    hits::write(&mut text, hit, output.width);
    text
}

/// Prints a search's hits, groups or total, followed by a footer and any warnings.
pub(crate) fn search_reply(reply: &SearchReply, output: &Output) -> Result<()> {
    let is_total_only = reply.query.typed().stages.aggregate == Some(Aggregate::Count(Vec::new()));
    let query = match reply.query.as_str() {
        "" => String::new(),
        query => format!(" · {}", shortened(&sanitized(query), MAX_QUERY_SHOWN)),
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
            for hit in &reply.hits {
                hits::write(&mut text, hit, output.width);
            }
            let shown = reply.hits.len() as u64;
            let found =
                if shown < reply.total { format!("{} of {total} (-n shows more)", number(shown)) } else { total };
            output.print(&format!("{text}{DIM}{}{DIM:#}\n", footer(&found)))?;
        }
    }
    for warning in &reply.warnings {
        output.warn(warning);
    }
    Ok(())
}

/// Renders rows of a label and a value in two columns. Rows with no value are left out.
pub(crate) fn labelled(rows: &[(&str, String)]) -> String {
    let width = rows.iter().map(|(label, _)| label.len()).max().unwrap_or_default();
    let row = |(label, value): &(&str, String)| format!("{DIM}{label:width$}{DIM:#}  {}\n", sanitized(value));
    rows.iter().filter(|(_, value)| !value.is_empty()).map(row).collect()
}

pub(crate) fn saved_queries(queries: &[SavedQuery]) -> String {
    let mut text = String::new();
    for saved in queries {
        _ = writeln!(text, "{BOLD}{}{BOLD:#}", sanitized(&saved.name));
        let alert = saved.alert.as_ref().map(whyred_service::wording::alert);
        let fields = [
            ("query", Some(&saved.query)),
            ("description", saved.description.as_ref()),
            ("issue", saved.issue.as_ref()),
            ("remedy", saved.remedy.as_ref()),
            ("alert", alert.as_ref()),
        ];
        for (label, value) in fields {
            for (index, line) in value.iter().flat_map(|value| value.lines()).enumerate() {
                _ = writeln!(text, "  {DIM}{:11}{DIM:#}  {}", if index == 0 { label } else { "" }, sanitized(line));
            }
        }
    }
    text
}
