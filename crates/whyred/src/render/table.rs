//! Draws a table of groups or steps, with aligned columns and bars.

use std::fmt::Write;

use anstyle::Style;
use unicode_width::UnicodeWidthStr;
use whyred_service::wording::{Table, shortened};

use super::hits::plain;
use super::style::{BOLD, CYAN, DIM};

const BAR_COLUMNS: usize = 20;
/// A text that other columns follow is cut to this, so that one long name does not push them out of sight.
const MAX_TEXT_COLUMNS: usize = 80;
/// If the table is too wide for the terminal, texts are cut further, but not to less than this.
const MIN_TEXT_COLUMNS: usize = 24;
const GAP: &str = "  ";
const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];

/// One column of the table, whose first cell is its heading.
struct Column {
    cells: Vec<String>,
    is_number: bool,
    style: Style,
}

/// Draws a table for a terminal of this width. With `has_long_key`, the first key goes last, in place of the bar.
pub(super) fn draw(table: &Table, has_long_key: bool, terminal_width: usize) -> String {
    let mut columns = Vec::new();
    for (index, heading) in table.headings.iter().enumerate() {
        let cells = [&heading.text].into_iter().chain(table.rows.iter().map(|row| &row.cells[index]));
        let style = if index < table.bar_position { Style::new() } else { DIM };
        columns.push(Column { cells: cells.map(|cell| plain(cell)).collect(), is_number: heading.is_number, style });
    }
    if has_long_key {
        columns.rotate_left(1);
    } else if table.key_count > 0 {
        let cells = [String::new()].into_iter().chain(table.rows.iter().map(|row| bar(row.share))).collect();
        columns.insert(table.bar_position, Column { cells, is_number: false, style: CYAN });
    }
    let mut lines = vec![String::new(); table.rows.len() + 1];
    for (column, width) in columns.iter().zip(widths(&columns, terminal_width)) {
        for (row, (line, cell)) in lines.iter_mut().zip(&column.cells).enumerate() {
            let style = if row == 0 { BOLD } else { column.style };
            let cell = if cell.width() > width { shortened(cell, width) } else { cell.clone() };
            let padding = " ".repeat(width.saturating_sub(cell.width()));
            let (before, after) = if column.is_number { (padding.as_str(), "") } else { ("", padding.as_str()) };
            _ = write!(line, "{before}{style}{cell}{style:#}{after}{GAP}");
        }
    }
    lines.iter().map(|line| format!("{}\n", line.trim_end())).collect()
}

/// Returns the width of each column. If the table is too wide, its widest texts give way.
fn widths(columns: &[Column], terminal_width: usize) -> Vec<usize> {
    let widest = |column: &Column| column.cells.iter().map(|cell| cell.width()).max().unwrap_or_default();
    let mut natural = Vec::from_iter(columns.iter().map(widest));
    for (width, _) in natural.iter_mut().zip(columns).rev().skip(1).filter(|(_, column)| !column.is_number) {
        *width = MAX_TEXT_COLUMNS.min(*width);
    }
    let cut_to = |most: usize| {
        natural.iter().zip(columns).map(move |(&width, column)| if column.is_number { width } else { width.min(most) })
    };
    let fits = |&most: &usize| cut_to(most).sum::<usize>() + GAP.len() * (columns.len() - 1) <= terminal_width;
    cut_to((MIN_TEXT_COLUMNS..=terminal_width).rfind(fits).unwrap_or(MIN_TEXT_COLUMNS)).collect()
}

/// Draws a bar for a share from 0 to 1. It rounds up, so that anything above zero shows.
fn bar(share: f64) -> String {
    let eighths = (share * (BAR_COLUMNS * 8) as f64).ceil() as usize;
    format!("{}{}", "█".repeat(eighths / 8), EIGHTHS[eighths % 8])
}
