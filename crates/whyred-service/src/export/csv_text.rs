//! Writes rows as CSV that a spreadsheet shows as the text that they are.

use crate::wording::sanitized;

/// Formats rows as CSV. Text is always quoted, so that a spreadsheet which splits at `;` finds no cell inside it.
pub(super) fn csv(rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut writer = csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(Vec::new());
    for row in rows {
        writer
            .write_record(row.iter().map(|cell| escape_formula(cell)))
            .expect("rows are of one length, and go to memory");
    }
    String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into_owned()
}

/// Guards against CSV injection by putting an apostrophe before a cell that a spreadsheet would take for a formula.
fn escape_formula(cell: &str) -> String {
    let is_formula = cell.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
        && !cell.parse::<f64>().is_ok_and(f64::is_finite);
    format!("{}{}", if is_formula { "'" } else { "" }, sanitized(cell))
}
