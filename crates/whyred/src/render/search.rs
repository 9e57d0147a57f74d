//! Prints the reply to a search, whichever kind of result its stages give.

use anyhow::Result;
use whyred_query::RowKind;
use whyred_service::SearchReply;
use whyred_service::wording::{Table, count, number, sanitized, shortened};
use whyred_store::ResultRow;

use super::output::Output;
use super::style::DIM;
use super::{hits, lines, table};

const MAX_QUERY_SHOWN: usize = 300;

/// Prints a search's result, and returns how many groups, rows or jobs that has shown.
pub(crate) fn search_results(reply: &SearchReply, output: &Output) -> Result<u64> {
    let (text, shown) = match reply.count {
        Some(rows) => (format!("{rows}\n"), 0),
        None if has_groups(reply) || reply.has_results() => result(reply, output.width),
        None => return Ok(0),
    };
    output.print(&text)?;
    Ok(shown)
}

/// Prints what follows a search's result: a line with its total, and any warnings.
pub(crate) fn search_footer(reply: &SearchReply, shown: u64, output: &Output) -> Result<()> {
    let stages = &reply.query.typed().stages;
    let query = match reply.query.as_str() {
        "" => String::new(),
        query => format!(" · {}", shortened(&sanitized(query), MAX_QUERY_SHOWN)),
    };
    let footer = |found: &str| format!("{found}{query} · {:.0} ms", reply.took_ms.ceil());
    let total = format!("{}{}", if reply.total_exact { "" } else { "at least " }, count(reply.total, "job"));
    let has_groups = has_groups(reply);
    if let Some(rows) = reply.count {
        let counted = stages.job_order().is_none().then(|| format!("{} from ", count(rows, stages.counted().noun())));
        output.note(&footer(&format!("{}{total}", counted.unwrap_or_default())));
    } else if reply.total == 0 && !has_groups {
        output.note(&footer("No job matches"));
    } else if !has_groups && !reply.has_results() {
        output.note(&footer(&format!("The stages leave no {} of {total}", stages.result().noun())));
    } else {
        let more = if reply.next.is_some() { " (-n shows more)" } else { "" };
        let found = match stages.result() {
            RowKind::Groups if has_groups => total,
            _ if stages.job_order().is_none() => format!("{}{more} from {total}", count(shown, stages.result().noun())),
            _ if shown < reply.total => format!("{} of {total} (-n shows more)", number(shown)),
            _ => total,
        };
        output.print(&format!("{DIM}{}{DIM:#}\n", footer(&found)))?;
    }
    for warning in &reply.warnings {
        output.warn(warning);
    }
    Ok(())
}

fn has_groups(reply: &SearchReply) -> bool {
    reply.groups.as_ref().is_some_and(|groups| !groups.is_empty())
}

/// Renders a reply's groups, lines, steps, tests or jobs, with a blank line after them. Also returns how many there are.
fn result(reply: &SearchReply, width: usize) -> (String, u64) {
    let stages = &reply.query.typed().stages;
    let rows = reply.rows.as_deref().unwrap_or_default();
    let (text, shown) = match (stages.result(), stages.grouping().zip(reply.groups.as_deref())) {
        (_, Some((grouping, groups @ [_, ..]))) => {
            (table::draw(&Table::of_groups(grouping, groups), grouping.is_patterns(), width) + "\n", groups.len())
        }
        (RowKind::Lines, _) => {
            (lines::table(&Vec::from_iter(rows.iter().filter_map(ResultRow::as_line)), width) + "\n", rows.len())
        }
        (RowKind::Steps, _) => {
            let steps = Table::of_steps(&Vec::from_iter(rows.iter().filter_map(ResultRow::as_step)));
            (table::draw(&steps, false, width) + "\n", rows.len())
        }
        (RowKind::Tests, _) => {
            let tests = Table::of_test_results(&Vec::from_iter(rows.iter().filter_map(ResultRow::as_test)));
            (table::draw(&tests, false, width) + "\n", rows.len())
        }
        (RowKind::Jobs | RowKind::Groups | RowKind::Count, _) => {
            let mut text = String::new();
            reply.hits.iter().for_each(|hit| hits::write(&mut text, hit, width));
            (text, reply.hits.len())
        }
    };
    (text, shown as u64)
}
