//! Finds the place in a log that best matches a paste, which is a query of several lines copied from a log.

use std::cmp::Reverse;
use std::ops::RangeInclusive;

use super::term::TermSearch;
use crate::{Deadline, LogReader, Result};

/// The most matching lines of one log that are weighed, shared evenly among the pasted lines.
const MAX_OCCURRENCES: usize = 1 << 20;
/// A place may be twice as long as the paste and this many lines more, since a paste loses its blank lines.
const SPARE_LINES: u64 = 8;
const STARTS_PER_CHECK: usize = 1024;

/// How well a place fits the paste. Each field only decides where those before it are equal.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Fit {
    /// The number of pasted lines that the place contains.
    present: usize,
    /// The number of pasted lines that appear in the paste's order, each on a line of its own.
    in_order: usize,
    /// The distance from the place's first line to its last. A smaller distance is better.
    spread: Reverse<u64>,
}

/// Returns the lines of a log that fit the paste best, or None if no two pasted lines are near one another.
///
/// `pasted` has a search for each pasted line, which must be prepared for `log`.
pub(super) fn locate(
    pasted: &[&TermSearch],
    log: &LogReader,
    deadline: Deadline<'_>,
) -> Result<Option<RangeInclusive<u64>>> {
    let mut occurrences = Vec::new();
    for line in pasted {
        deadline.check()?;
        let limit = MAX_OCCURRENCES / pasted.len();
        let numbers = line.matching_lines(log, 0, limit, deadline)?;
        // A list that was cut short would favour the start of the log, so such a common line has no say.
        occurrences.push((numbers.len() < limit).then_some(numbers));
    }
    let window = 2 * pasted.len() as u64 + SPARE_LINES;
    let common = occurrences.iter().filter(|numbers| numbers.is_none()).count();
    let selective: Vec<Vec<u64>> = occurrences.into_iter().flatten().collect();
    let best = best_place(&selective, window, deadline)?;
    Ok(best.filter(|(fit, _)| fit.present + common > 1).map(|(_, place)| place))
}

/// Slides a window over the log, and returns the place that fits best. Of equally good places, the first wins.
///
/// `occurrences` has, for each pasted line, the ascending numbers of the log lines that contain it.
fn best_place(
    occurrences: &[Vec<u64>],
    window: u64,
    deadline: Deadline<'_>,
) -> Result<Option<(Fit, RangeInclusive<u64>)>> {
    let mut remaining: Vec<&[u64]> = occurrences.iter().map(Vec::as_slice).collect();
    let mut best: Option<(Fit, RangeInclusive<u64>)> = None;
    for round in 0.. {
        let Some(&start) = remaining.iter().filter_map(|numbers| numbers.first()).min() else { break };
        if round % STARTS_PER_CHECK == 0 {
            deadline.check()?;
        }
        let fit = fit_from(&remaining, start, window);
        if best.as_ref().is_none_or(|(best_fit, _)| fit > *best_fit) {
            best = Some((fit, start..=start + fit.spread.0));
        }
        let is_perfect = fit.in_order == occurrences.len() && fit.spread.0 + 1 == occurrences.len() as u64;
        if is_perfect {
            break;
        }
        for numbers in &mut remaining {
            *numbers = numbers.strip_prefix(&[start]).unwrap_or(numbers);
        }
    }
    Ok(best)
}

/// Scores the `window` lines from `start` on. No list in `remaining` may have an earlier line.
fn fit_from(remaining: &[&[u64]], start: u64, window: u64) -> Fit {
    let (mut present, mut in_order) = (0, 0);
    let (mut last_line, mut next_free_line) = (start, start);
    for numbers in remaining {
        let mut near = numbers.iter().copied().take_while(|&number| number < start + window).peekable();
        let Some(&first) = near.peek() else { continue };
        present += 1;
        let next_in_order = near.find(|&number| number >= next_free_line);
        if let Some(number) = next_in_order {
            in_order += 1;
            next_free_line = number + 1;
        }
        last_line = last_line.max(next_in_order.unwrap_or(first));
    }
    Fit { present, in_order, spread: Reverse(last_line - start) }
}
