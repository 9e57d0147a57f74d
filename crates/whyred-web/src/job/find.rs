//! Searches one log for the viewer's search box. It finds the text that the viewer shows.

use std::collections::BTreeSet;
use std::ops::Range;

use serde::Serialize;
use whyred_query::{Expr, Matcher, Pattern, Query, Scope, Term, parse};
use whyred_service::ids::find_job;
use whyred_service::{Result, Service};
use whyred_store::{Deadline, JobNo, LogReader, Snapshot, matching_lines};
use whyred_triage::LogText;

use super::Parameters;
use super::shown_line::{MARKERS, ShownLine};

const MAX_FOUND: usize = 100_000;
/// Marked lines that are closer together than this are read in one pass.
const MAX_GAP_LINES: u64 = 1000;

/// The text of the search box, ready to be looked for.
pub(super) struct LogSearch<'a> {
    terms: Vec<Term>,
    matchers: Vec<Matcher>,
    deadline: Deadline<'a>,
}

/// The numbers of the lines of one log that match.
#[derive(Serialize)]
pub struct Found {
    pub(super) lines: Vec<u64>,
    has_more: bool,
    /// A warning about text that looks like syntax but was read as text.
    warning: Option<String>,
}

/// Returns the lines of a job's log that match `find`.
pub fn find(service: &Service, id: &str, parameters: &Parameters) -> Result<Found> {
    let snapshot = &service.snapshot()?;
    let found = LogSearch::new(&parameters.find, service.deadline()).run(snapshot, find_job(snapshot, id)?)?;
    let warning = parse(&parameters.find).ok().and_then(|parsed| parsed.warnings.into_iter().next());
    Ok(Found { warning, ..found })
}

impl<'a> LogSearch<'a> {
    /// Reads `text` as terms on the log. Anything other than positive text terms is taken as literal text.
    pub(super) fn new(text: &str, deadline: Deadline<'a>) -> Self {
        let terms = |query: Query| {
            let term = |leaf: &Expr| if let Expr::Text(term) = leaf { Some(term.clone()) } else { None };
            let is_plain = query.stages == Default::default()
                && query.filter.positive_leaves().len() == query.filter.leaves().len();
            query.filter.leaves().into_iter().map(term).collect::<Option<Vec<Term>>>().filter(|_| is_plain)
        };
        let parsed = parse(text).ok().and_then(|parsed| terms(parsed.query));
        let terms = parsed.or_else(|| terms(Query::literal(text))).unwrap_or_default();
        let terms = Vec::from_iter(terms.into_iter().map(|term| Term { scope: Scope::Log, ..term }));
        Self { matchers: terms.iter().map(Matcher::new).collect(), terms, deadline }
    }

    /// Finds the matching lines of a job's log.
    pub(super) fn run(&self, snapshot: &Snapshot<'_>, job: JobNo) -> Result<Found> {
        if self.terms.is_empty() {
            return Ok(Found { lines: Vec::new(), has_more: false, warning: None });
        }
        let stored_matches = matching_lines(snapshot, job, &self.terms, MAX_FOUND + 1, self.deadline)?;
        let has_more = stored_matches.len() > MAX_FOUND;
        let end = stored_matches.get(MAX_FOUND).copied().unwrap_or(u64::MAX);
        let mut lines = BTreeSet::from_iter(stored_matches);
        // The index knows a line with a marker only in its stored form, so each of those is judged again as it is shown.
        let markers =
            MARKERS.map(|(marker, ..)| Term { scope: Scope::Log, pattern: Pattern::Exact(marker.to_owned()) });
        let marked = matching_lines(snapshot, job, &markers, MAX_FOUND, self.deadline)?;
        let log = LogReader::open(snapshot, job)?;
        for stretch in marked.chunk_by(|one, next| next - one <= MAX_GAP_LINES) {
            log.visit(stretch[0]..=stretch[stretch.len() - 1], &mut |number, text| {
                if stretch.binary_search(&number).is_ok() {
                    _ = if self.highlights(&ShownLine::new(text)).is_some() {
                        lines.insert(number)
                    } else {
                        lines.remove(&number)
                    };
                }
            })?;
            self.deadline.check()?;
        }
        Ok(Found { lines: lines.range(..end).copied().collect(), has_more, warning: None })
    }

    /// Returns the ranges of a line's shown text that match, or None if the line does not match or time is up.
    ///
    /// A search for the whole marker, or for its end with the text after it, matches too.
    pub(super) fn highlights(&self, line: &ShownLine<'_>) -> Option<Vec<Range<usize>>> {
        let as_stored = || {
            let marker = line.marker.len();
            let mut ranges = self.ranges_in(line.stored)?;
            ranges.retain(|range| range.end > marker || *range == (0..marker));
            let shown = ranges.iter().map(|range| line.shown_offset(range.start)..line.shown_offset(range.end));
            (!ranges.is_empty()).then(|| shown.collect())
        };
        self.ranges_in(&line.text).or_else(|| (!line.marker.is_empty()).then(as_stored).flatten())
    }

    fn ranges_in(&self, text: &str) -> Option<Vec<Range<usize>>> {
        let check = &|| self.deadline.check();
        let mut ranges: Option<Vec<_>> = None;
        for matcher in &self.matchers {
            let mut is_match = false;
            check().ok()?;
            matcher.find_in_block(&format!("{text}\n"), check, |_| is_match = true).ok()?;
            if is_match {
                ranges.get_or_insert_default().extend(matcher.ranges(text, None, check).ok()?);
            }
        }
        ranges
    }
}
