//! Decides which of a job's faults each known issue covers. A job is `known` only if all of its faults are covered.

use std::collections::{BTreeSet, HashMap};

use whyred_model::{Diagnosis, Fault, Job, JobId, Level, Source, VerdictKind};
use whyred_query::{Check, Expr, Field, Filter, Matcher, Term, TextColumn};

use crate::diagnosis::{name_parts, ranges_to_examine};
use crate::evidence::Evidence;
use crate::log_text::LogText;

/// The most uncovered faults that one piece of evidence lists.
const MAX_LISTED: usize = 10;

/// A saved query with an issue link, together with the jobs that it matches.
pub struct KnownIssue {
    /// The name of the saved query.
    pub name: String,
    /// The link to the issue.
    pub issue: String,
    /// What a person can do about the failure.
    pub remedy: Option<String>,
    /// What the issue covers in each matching job. Jobs that are not being explained may be missing.
    pub matches: HashMap<JobId, Coverage>,
}

/// The faults of one job that a known issue covers.
#[derive(Default)]
pub struct Coverage {
    /// The positions of the faults in the job's diagnosis.
    faults: BTreeSet<usize>,
    /// True if the query's text is in the failed steps, and not only in steps that passed.
    is_in_failed_steps: bool,
}

/// Matches a known issue's query against single faults, using the terms and filters that can identify one.
pub struct FaultMatcher<'a> {
    query: &'a Expr,
    terms: Vec<(&'a Term, Matcher)>,
    filters: Vec<&'a Filter>,
}

impl<'a> FaultMatcher<'a> {
    /// Compiles the terms of `query`. Its `saved:` references must already have been expanded.
    pub fn new(query: &'a Expr) -> Self {
        let mut terms = Vec::new();
        let mut filters = Vec::new();
        for leaf in query.positive_leaves() {
            match leaf {
                Expr::Text(term) => terms.push((term, Matcher::new(term))),
                Expr::Filter(filter) => filters.push(filter),
                Expr::And(_) | Expr::Or(_) | Expr::Not(_) | Expr::Saved(_) | Expr::Known(_) => {}
            }
        }
        let names_fault = |filter: &&Filter| matches!(filter.field(), Field::Signature | Field::Test);
        // Beside text, a test or a signature, a class or an exit code only narrows the query.
        if terms.is_empty() && !filters.iter().any(names_fault) {
            filters.retain(|filter| matches!(filter.field(), Field::Class | Field::Exit));
        } else {
            filters.retain(names_fault);
        }
        Self { query, terms, filters }
    }

    /// Returns false for a query such as `repo:acme/app`, which says where to look but not for what.
    pub fn can_match_a_fault(&self) -> bool {
        !self.terms.is_empty() || !self.filters.is_empty()
    }

    /// Returns true if the query has a text term. Without one, [`Self::coverage`] does not read the log.
    pub fn has_text(&self) -> bool {
        !self.terms.is_empty()
    }

    /// Returns true if the query is only a list of signatures. Such a query finds a job by its main fault, but it also
    /// covers a second fault of a job that another known issue finds.
    pub fn is_only_signatures(&self) -> bool {
        let options = if let Expr::Or(options) = self.query { &options[..] } else { std::slice::from_ref(self.query) };
        options.iter().all(|option| matches!(option, Expr::Filter(filter) if *filter.field() == Field::Signature))
    }

    /// Works out which faults the query covers in a job that it matches. An error from `check` or the log ends the
    /// work.
    pub fn coverage<L: LogText>(&self, job: &Job, log: &L, check: Check<'_, L::Error>) -> Result<Coverage, L::Error> {
        let Some(diagnosis) = job.diagnosis.as_ref().filter(|_| self.can_match_a_fault()) else {
            return Ok(Coverage::default());
        };
        let examined = || diagnosis.faults.iter().enumerate().filter(|(_, fault)| !fault.unexamined);
        let is_filtered = |fault: &Fault| self.filters.iter().any(|filter| accepts(filter, diagnosis, fault));
        let mut faults: BTreeSet<usize> =
            examined().filter(|(_, fault)| is_filtered(fault)).map(|(at, _)| at).collect();
        let mut found = vec![false; self.terms.len()];
        for source in [Source::Log, Source::Annotation] {
            let own = || examined().filter(|(_, fault)| fault.source == source);
            let ranges = own().flat_map(|(_, fault)| fault.message_ranges()).copied().collect();
            let matching = self.matching_lines(job, log, source, ranges, &mut found, check)?;
            let has_match = |[first, last]: [u64; 2]| matching.range(first..=last).next().is_some();
            faults.extend(
                own().filter(|(_, fault)| fault.message_ranges().iter().copied().any(has_match)).map(|(at, _)| at),
            );
        }
        // The rest of the query's text may be anywhere in the failed steps.
        let covers_something = !faults.is_empty() || diagnosis.faults.is_empty();
        if covers_something && !self.holds(self.query, &found) {
            let failed_steps = ranges_to_examine(job).into_iter().map(|(lines, _)| lines).collect();
            self.matching_lines(job, log, Source::Log, failed_steps, &mut found, check)?;
            self.matching_lines(job, log, Source::Annotation, vec![[1, u64::MAX]], &mut found, check)?;
        }
        if !faults.is_empty() {
            for ((_, matcher), found) in self.terms.iter().zip(&mut found) {
                *found |= matcher.is_match(job.summary.job.as_deref().unwrap_or_default(), TextColumn::Name, check)?;
            }
        }
        let is_in_failed_steps = covers_something && self.holds(self.query, &found);
        Ok(Coverage { faults: if is_in_failed_steps { faults } else { BTreeSet::new() }, is_in_failed_steps })
    }

    /// Returns the numbers of the lines within `ranges` that match a term, and sets `found` for each term that matched.
    fn matching_lines<L: LogText>(
        &self,
        job: &Job,
        log: &L,
        source: Source,
        mut ranges: Vec<[u64; 2]>,
        found: &mut [bool],
        check: Check<'_, L::Error>,
    ) -> Result<BTreeSet<u64>, L::Error> {
        let mut matching = BTreeSet::new();
        if self.terms.is_empty() || ranges.is_empty() {
            return Ok(matching);
        }
        ranges.sort_unstable();
        let first = ranges[0][0];
        let last = ranges.iter().map(|&[_, last]| last).fold(0, u64::max);
        let column = (source == Source::Annotation).then_some(TextColumn::Annotation(Level::Error));
        let mut ahead = ranges.iter().peekable();
        let mut try_line = |number: u64, text: &str| {
            // Lines come in order, so the ranges that end before this one are done with.
            while ahead.next_if(|&&[_, last]| last < number).is_some() {}
            if ahead.peek().is_some_and(|&&[first, _]| first <= number) {
                check()?;
                for ((_, matcher), found) in self.terms.iter().zip(&mut *found) {
                    if !matcher.ranges(text, column, check)?.is_empty() {
                        *found = true;
                        matching.insert(number);
                    }
                }
            }
            Ok(())
        };
        let mut outcome = Ok(());
        if source == Source::Log {
            log.visit(first..=last, &mut |number, text| {
                if outcome.is_ok() {
                    outcome = try_line(number, text);
                }
            })?;
        } else {
            let mut errors = job.annotation_lines().filter(|(_, annotation, _)| annotation.level == Level::Error);
            outcome = errors.try_for_each(|(number, _, text)| try_line(number, text));
        }
        outcome.map(|()| matching)
    }

    /// Evaluates a part of the query as if only the `found` terms matched. The job is known to meet all other
    /// conditions.
    fn holds(&self, part: &Expr, found: &[bool]) -> bool {
        match part {
            Expr::And(parts) => parts.iter().all(|part| self.holds(part, found)),
            Expr::Or(parts) => parts.iter().any(|part| self.holds(part, found)),
            Expr::Text(term) => self.terms.iter().zip(found).any(|((own, _), &found)| found && *own == term),
            Expr::Not(_) | Expr::Filter(_) | Expr::Saved(_) | Expr::Known(_) => true,
        }
    }
}

/// Returns true if a `signature:`, `test:`, `class:` or `exit:` filter accepts this fault.
fn accepts(filter: &Filter, diagnosis: &Diagnosis, fault: &Fault) -> bool {
    let is_bare_exit = fault.signature.is_none();
    match filter.field() {
        Field::Signature => {
            let of_generic = diagnosis.signature.filter(|_| diagnosis.generic && is_bare_exit);
            fault.signature.or(of_generic).is_some_and(|signature| filter.accepts(&signature.to_string()))
        }
        Field::Test => fault.test.as_ref().is_some_and(|name| {
            // The list of failed tests may spell the name with its file or its class.
            let is_same = |listed: &&String| name_parts(listed).ends_with(&name_parts(name));
            let mut accepted =
                diagnosis.tests.iter().filter(|listed| listed.ends_with(name_end(name)) && names_test(filter, listed));
            names_test(filter, name) || accepted.any(|listed| is_same(&listed))
        }),
        Field::Class => filter.accepts(fault.class.name()),
        Field::Exit => is_bare_exit && diagnosis.exit_code.is_some_and(|code| filter.accepts(&code.to_string())),
        // `FaultMatcher::new` keeps no filter on any other field.
        _ => false,
    }
}

/// Returns true if a `test:` filter matches whole words of the name. In a search it matches any substring, but
/// `test:test_login` must not excuse `test_login_admin`.
fn names_test(filter: &Filter, name: &str) -> bool {
    let lower = name.to_lowercase();
    let words = name_parts(&lower);
    let is_whole = |value: &String| {
        let value = value.to_lowercase();
        let wanted = name_parts(&value);
        value.contains('*') || words.windows(wanted.len().max(1)).any(|window| window == wanted)
    };
    filter.accepts(name) && filter.values().iter().any(is_whole)
}

/// Returns what follows the last separator in a test's name.
fn name_end(name: &str) -> &str {
    name.rsplit([' ', '.', ':', '/']).next().unwrap_or(name)
}

impl Coverage {
    /// Returns true if the known issue covers at least one fault.
    pub fn has_a_fault(&self) -> bool {
        !self.faults.is_empty()
    }

    /// Returns true if the known issues that match a job together cover all of its faults, which makes the job `known`.
    pub fn is_complete(diagnosis: &Diagnosis, coverages: &[&Self]) -> bool {
        coverages.iter().any(|coverage| coverage.is_in_failed_steps) && uncovered(diagnosis, coverages).next().is_none()
    }
}

fn uncovered<'a>(diagnosis: &'a Diagnosis, coverages: &'a [&Coverage]) -> impl Iterator<Item = &'a Fault> {
    let is_covered = |position: usize| coverages.iter().any(|coverage| coverage.faults.contains(&position));
    diagnosis.faults.iter().enumerate().filter(move |&(position, _)| !is_covered(position)).map(|(_, fault)| fault)
}

/// Returns the evidence of each known issue that matches the job. Each entry lists the faults that no issue covers.
pub(crate) fn evidence(job: &Job, issues: &[KnownIssue]) -> Vec<Evidence> {
    let Some(diagnosis) = &job.diagnosis else { return Vec::new() };
    let matching = || issues.iter().filter_map(|issue| Some((issue, issue.matches.get(&job.summary.id)?)));
    let coverages: Vec<&Coverage> = matching().map(|(_, coverage)| coverage).collect();
    let not_covered: Vec<String> =
        uncovered(diagnosis, &coverages).take(MAX_LISTED).map(|fault| fault.title.clone()).collect();
    let evidence = |(issue, coverage): (&KnownIssue, &Coverage)| Evidence {
        kind: VerdictKind::Known,
        text: if coverage.is_in_failed_steps {
            format!("it matches saved:{}", issue.name)
        } else {
            format!("it matches saved:{}, but not in any of its faults", issue.name)
        },
        job: Some(job.summary.id),
        saved: Some(issue.name.clone()),
        issue: Some(issue.issue.clone()),
        remedy: issue.remedy.clone(),
        not_covered: not_covered.clone(),
    };
    matching().filter(|(_, coverage)| coverage.is_in_failed_steps || !not_covered.is_empty()).map(evidence).collect()
}
