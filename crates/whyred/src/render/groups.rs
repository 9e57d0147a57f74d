//! Renders counts, rates and timelines as a table with bars.

use std::fmt::Write;

use unicode_width::UnicodeWidthStr;
use whyred_service::wording::{day, minute, number, sanitized, shortened};
use whyred_store::Group;

use super::style::{BOLD, CYAN, DIM};

const BAR_COLUMNS: usize = 20;
const MAX_VALUE_COLUMNS: usize = 60;
const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];

/// One column of the table. Numbers are aligned to the right.
struct Column {
    heading: String,
    cells: Vec<String>,
    is_number: bool,
}

/// Renders the groups as a table. `groups` must not be empty.
pub(super) fn table(groups: &[Group]) -> String {
    let column = |heading: &str, is_number, cell: &dyn Fn(&Group) -> String| Column {
        heading: heading.to_owned(),
        cells: groups.iter().map(cell).collect(),
        is_number,
    };
    let is_timeline = groups[0].key.contains_key("time");
    let is_daily =
        groups.iter().flat_map(|group| group.key.values().flatten()).all(|time| time.ends_with("T00:00:00Z"));
    let value =
        |value: &Option<String>| match value.as_ref().map(|text| (text, text.parse().ok().filter(|_| is_timeline))) {
            Some((_, Some(time))) if is_daily => day(time),
            Some((_, Some(time))) => minute(time),
            Some((text, None)) => shortened(&sanitized(text), MAX_VALUE_COLUMNS),
            None => "(none)".to_owned(),
        };
    let mut columns: Vec<Column> =
        groups[0].key.keys().map(|name| column(&sanitized(name), false, &|group| value(&group.key[name]))).collect();
    columns.push(column("jobs", true, &|group| number(group.count)));
    let most = groups.iter().map(|group| group.count).max().unwrap_or_default();
    let share = |group: &Group| group.count as f64 / group.of.unwrap_or(most).max(1) as f64;
    if groups[0].of.is_some() {
        columns.push(column("of", true, &|group| number(group.of.unwrap_or_default())));
        columns.push(column("rate", true, &|group| format!("{:.1}%", 100.0 * share(group))));
    }
    columns.push(column("", false, &|group| bar(share(group))));
    columns.push(column("runs", true, &|group| number(group.runs)));
    if !is_timeline {
        columns.push(column("first seen", false, &|group| group.first_seen.map(day).unwrap_or_default()));
        columns.push(column("last seen", false, &|group| group.last_seen.map(day).unwrap_or_default()));
    }
    let bar_index = columns.iter().position(|column| column.heading.is_empty()).unwrap_or_default();
    let mut lines = vec![String::new(); groups.len() + 1];
    for (index, column) in columns.iter().enumerate() {
        let cells = || [&column.heading].into_iter().chain(&column.cells);
        let width = cells().map(|cell| cell.width()).max().unwrap_or_default();
        for (row, (line, cell)) in lines.iter_mut().zip(cells()).enumerate() {
            let style = match index.cmp(&bar_index) {
                _ if row == 0 => BOLD,
                std::cmp::Ordering::Less => anstyle::Style::new(),
                std::cmp::Ordering::Equal => CYAN,
                std::cmp::Ordering::Greater => DIM,
            };
            let padding = " ".repeat(width - cell.width());
            let (before, after) = if column.is_number { (padding.as_str(), "") } else { ("", padding.as_str()) };
            _ = write!(line, "{before}{style}{cell}{style:#}{after}  ");
        }
    }
    lines.iter().map(|line| format!("{}\n", line.trim_end())).collect()
}

/// Draws a bar for a share from 0 to 1. It rounds up, so that anything above zero shows.
fn bar(share: f64) -> String {
    let eighths = (share * (BAR_COLUMNS * 8) as f64).ceil() as usize;
    format!("{}{}", "█".repeat(eighths / 8), EIGHTHS[eighths % 8])
}
