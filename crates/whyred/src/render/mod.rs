//! Renders replies as text for a terminal. Whatever came from a log or a user passes through [`sanitized`], which
//! disarms control characters.

mod comparison;
pub(crate) mod explanation;
mod failures;
mod hits;
mod lines;
mod output;
mod report;
mod search;
mod style;
mod table;
mod test_ranking;

use std::fmt::Write;

use whyred_store::SavedQuery;

use self::style::{BOLD, DIM};
pub(crate) use whyred_service::wording::{count, day, duration, minute, number, sanitized, size};

pub(crate) use self::comparison::comparison;
pub(crate) use self::failures::failures_reply;
pub(crate) use self::lines::matching_parts;
pub(crate) use self::output::{ClosedPipe, Output, has_colour, written};
pub(crate) use self::report::ingest_report;
pub(crate) use self::search::{search_footer, search_results};
pub(crate) use self::test_ranking::tests_reply;

pub(crate) fn hit(hit: &whyred_store::Hit, output: &Output) -> String {
    let mut text = String::new();
    hits::write(&mut text, hit, output.width);
    text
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
