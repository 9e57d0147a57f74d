//! Finds the lines of a paste that keep it from matching any job.

use std::collections::HashSet;

use whyred_query::{Expr, Query, parse};
use whyred_store::{JobQuery, Result, matching};

use crate::hints::Hinter;
use crate::saved_library::uses_saved;
use crate::wording::{abridged, count};

const MAX_HINTS: usize = 3;
const MAX_QUOTED_COLUMNS: usize = 160;

/// One line of a paste, with the condition that it puts on a job.
struct PastedLine<'a> {
    /// The line's position in the paste, from 1.
    number: usize,
    text: &'a str,
    filter: Expr,
}

/// Returns a hint for each line without which a paste of several lines would find jobs. If no single line is to blame,
/// the hints name the first lines that no job has.
pub(crate) fn ruling_lines(hinter: &Hinter<'_>, text: &str) -> Result<Vec<String>> {
    // A search that finds nothing is tried again as literal text, so the paste without a line has both readings too.
    let mut readings = Vec::from_iter(
        [read_lines(text, as_syntax), read_lines(text, |line| Some(Query::literal(line).filter))].into_iter().flatten(),
    );
    readings.retain(|lines| lines.len() > 1);
    for lines in &readings {
        let mut hints = Vec::new();
        hinter.add_sole_culprits(lines, &JobQuery::ALL, &mut hints)?;
        if !hints.is_empty() {
            return Ok(hints);
        }
    }
    let Some(lines) = readings.first() else { return Ok(Vec::new()) };
    let mut hints = Vec::new();
    for line in lines {
        if hints.len() == MAX_HINTS || hinter.deadline.has_passed() {
            break;
        }
        let either_reading = Expr::or([line.filter.clone(), Query::literal(line.text).filter]);
        if hinter.count(&either_reading)? == 0 {
            hints.push(format!("no job has line {}, `{}`", line.number, line.quote()));
        }
    }
    Ok(hints)
}

/// Reads each distinct line that has a condition. Returns None if `read` refuses one.
fn read_lines(text: &str, read: impl Fn(&str) -> Option<Expr>) -> Option<Vec<PastedLine<'_>>> {
    let mut seen = HashSet::new();
    let mut lines = Vec::new();
    for (number, text) in (1..).zip(text.lines()) {
        let filter = read(text)?;
        if !filter.leaves().is_empty() && seen.insert(filter.to_string()) {
            lines.push(PastedLine { number, text, filter });
        }
    }
    Some(lines)
}

/// Parses a line as a query. Returns None if it is invalid, or cannot run without the saved queries.
fn as_syntax(line: &str) -> Option<Expr> {
    let filter = parse(line).ok()?.query.filter;
    (!filter.leaves().into_iter().any(uses_saved)).then_some(filter)
}

impl Hinter<'_> {
    /// Adds a hint for each of `suspects` that alone rules everything out. `passing` matches the jobs that have all
    /// other lines of the paste.
    ///
    /// One half of the suspects can only hold such a line if some job has the other half, so this is a binary search.
    fn add_sole_culprits(
        &self,
        suspects: &[PastedLine<'_>],
        passing: &JobQuery,
        hints: &mut Vec<String>,
    ) -> Result<()> {
        if let [line] = suspects {
            let jobs = count(self.snapshot.count(passing)?, "job");
            hints.push(format!(
                "line {} rules everything out: without `{}` the query finds {jobs}",
                line.number,
                line.quote()
            ));
            return Ok(());
        }
        let (first_half, second_half) = suspects.split_at(suspects.len() / 2);
        for (suspects, others) in [(first_half, second_half), (second_half, first_half)] {
            if hints.len() == MAX_HINTS || self.deadline.has_passed() {
                break;
            }
            let filter = Expr::and(others.iter().map(|line| line.filter.clone()));
            let jobs = matching(self.snapshot, &filter, passing.clone(), self.now, self.deadline)?.jobs;
            if !jobs.is_empty() {
                self.add_sole_culprits(suspects, &JobQuery::among(&jobs), hints)?;
            }
        }
        Ok(())
    }
}

impl PastedLine<'_> {
    fn quote(&self) -> String {
        abridged(&whyred_model::line::clean(self.text.trim().as_bytes()), MAX_QUOTED_COLUMNS)
    }
}
