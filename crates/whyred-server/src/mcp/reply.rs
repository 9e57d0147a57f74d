//! Builds a tool's reply within the size that the caller allows, and says what was left out.

use std::fmt::Write;

use whyred_service::wording::count;

use super::items::clipped;
use super::lookup::Answer;

const DEFAULT_BUDGET: usize = 16_000;
const BUDGETS: std::ops::RangeInclusive<usize> = 2000..=200_000;
/// This much of the budget is kept for the last sentence, which may hold a cursor.
pub(super) const RESERVE: usize = 600;

/// Text that stays within a budget.
pub(super) struct Reply {
    pub(super) text: String,
    pub(super) capacity: usize,
}

impl Reply {
    pub(super) fn new(max_bytes: Option<usize>, heading: &str, warnings: &[String]) -> Self {
        let budget = max_bytes.unwrap_or(DEFAULT_BUDGET).clamp(*BUDGETS.start(), *BUDGETS.end());
        let notes = Some(warnings.join("; ")).filter(|notes| !notes.is_empty());
        let notes = notes.map(|notes| format!("Note: {}\n", clipped(&notes))).unwrap_or_default();
        Self { text: format!("{}\n{notes}\n", clipped(heading)), capacity: budget - RESERVE }
    }

    /// Adds items while they fit, and returns their number. The first is cut if need be, so that paging makes progress.
    pub(super) fn take(&mut self, items: impl IntoIterator<Item = String>) -> usize {
        let mut taken = 0;
        for item in items {
            let capacity = self.capacity.saturating_sub(self.text.len());
            if item.len() > capacity {
                if taken == 0 {
                    let kept = item.floor_char_boundary(capacity);
                    let advice = if self.capacity + RESERVE < *BUDGETS.end() { "; raise max_bytes" } else { "" };
                    _ = writeln!(self.text, "{}\n[{} bytes left out{advice}]", &item[..kept], item.len() - kept);
                }
                return taken.max(1);
            }
            self.text += &item;
            taken += 1;
        }
        taken
    }

    /// Returns the text, with a last sentence on how many items were left out and how to get them.
    pub(super) fn end(self, left_out: u64, noun: &str, advice: &str) -> Answer<String> {
        let last =
            if left_out == 0 { String::new() } else { format!("\n\nLeft out: {}. {advice}", count(left_out, noun)) };
        Ok(format!("{}{last}\n", self.text.trim_end()))
    }
}
