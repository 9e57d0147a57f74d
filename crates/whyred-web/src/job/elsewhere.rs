//! Builds the search that "Where else?" leads to.

use whyred_model::Level;
use whyred_query::{Expr, Pattern, mask};
use whyred_service::ids::find_job;
use whyred_service::{Result, Service, ServiceError, links};
use whyred_store::LogReader;

use super::Parameters;
use super::shown_line::ShownLine;

const MAX_LINES: usize = 10;
/// Of a longer line only the start is searched for, since the whole would not fit in an address.
const MAX_WHOLE_LINE_BYTES: usize = 1500;
const START_BYTES: usize = 200;
/// Further lines are left out once the query is this long.
const MAX_QUERY_BYTES: usize = 2500;

/// Returns the URL of a search for the jobs that printed lines like the selected ones. If `find` is set, it is a part of
/// one line, and is searched for as it stands.
pub fn elsewhere(service: &Service, id: &str, parameters: &Parameters) -> Result<String> {
    let snapshot = &service.snapshot()?;
    let [first, last] = parameters.range()?.unwrap_or([1, 1]);
    let wanted = first..=last.min(first.saturating_add(MAX_LINES as u64 - 1));
    let lines = LogReader::open(snapshot, find_job(snapshot, id)?)?.lines(wanted)?;
    let patterns = match parameters.find.trim() {
        "" => Vec::from_iter(lines.iter().filter_map(|line| like_line(&line.text))),
        // The viewer shows a carriage return as this symbol.
        part => {
            let stored = lines.first().map_or("", |line| &line.text);
            part.split(['\n', '␍'])
                .take(MAX_LINES)
                .filter_map(|piece| exact_start(without_label(piece, stored)))
                .collect()
        }
    };
    // A query of several lines counts as a paste, whose hits start where the lines stand together.
    let mut query = String::new();
    for pattern in patterns {
        if query.len() < MAX_QUERY_BYTES {
            query += &format!("{}\n", Expr::text(pattern));
        }
    }
    if query.is_empty() {
        return Err(ServiceError::Invalid("the selected lines have no text to search for".to_owned()));
    }
    Ok(links::search(query.trim_end()))
}

/// Returns the pattern for the lines that equal this one apart from their variable parts, or None if it has no text.
fn like_line(stored: &str) -> Option<Pattern> {
    let shown = ShownLine::new(stored);
    let after_marker = &stored[shown.marker.len()..];
    // A line of nothing but numbers and paths would be similar to every other such line.
    if stored.len() > MAX_WHOLE_LINE_BYTES || !mask(after_marker).contains(char::is_alphabetic) {
        return after_marker.split('\r').find_map(exact_start);
    }
    // Without its marker, an error also matches where it is an annotation, or is printed by another CI system.
    let text = stored.strip_prefix(Level::Error.marker()).unwrap_or(stored);
    Some(Pattern::Similar(Vec::from_iter(text.split_whitespace()).join(" ")))
}

/// Returns marked text without the part of the viewer's label that it starts with, since the stored line has none.
fn without_label<'a>(marked: &'a str, stored: &str) -> &'a str {
    let label = ShownLine::new(stored).label;
    let in_label = (0..label.len()).find_map(|start| marked.strip_prefix(&label[start..]));
    in_label.filter(|_| !stored.contains(marked)).unwrap_or(marked)
}

fn exact_start(text: &str) -> Option<Pattern> {
    let limit = if text.len() > MAX_WHOLE_LINE_BYTES { START_BYTES } else { text.len() };
    let start = text[..text.floor_char_boundary(limit)].trim();
    (!start.is_empty()).then(|| Pattern::Exact(start.to_owned()))
}
