//! Known issues, and which of a job's faults each accounts for.

use std::collections::{BTreeSet, HashMap};

use whyred_model::{Diagnosis, Fault, Job, JobId, Level, Source, VerdictKind};
use whyred_query::{Check, Expr, Field, Filter, Matcher, Term, TextColumn};

use crate::diagnosis::{name_parts, suspect_lines};
use crate::{Evidence, LogText};

const MAX_LISTED: usize = 10;

/// A saved query with an issue link.
pub struct KnownIssue {
    pub name: String,
    pub issue: String,
    pub remedy: Option<String>,
    /// Has at least those of its matches that are being explained.
    pub matches: HashMap<JobId, Coverage>,
}

/// What a known issue accounts for in one job.
#[derive(Default)]
pub struct Coverage {
    /// The positions of the faults in the job's diagnosis.
    faults: BTreeSet<usize>,
    /// The query's text is in the failed steps, and not only in steps that passed.
    is_in_failed_steps: bool,
}

/// The parts of a known issue's query that can point to a fault.
pub struct FaultMatcher<'a> {
    query: &'a Expr,
    terms: Vec<(&'a Term, Matcher)>,
    filters: Vec<&'a Filter>,
}

impl<'a> FaultMatcher<'a> {
    /// The query must have its saved queries replaced by their filters.
    pub fn new(query: &'a Expr) -> Self {
        let (mut terms, mut filters) = (Vec::new(), Vec::new());
        for leaf in query.wanted() {
            match leaf {
                Expr::Text(term) => terms.push((term, Matcher::new(term))),
                Expr::Filter(filter) => filters.push(filter),
                _ => {}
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

    /// False for a query such as `repo:acme/app`, which says where to look but not for what.
    pub fn can_match_a_fault(&self) -> bool {
        !self.terms.is_empty() || !self.filters.is_empty()
    }

    /// Without text, [`Self::coverage`] does not read the log.
    pub fn has_text(&self) -> bool {
        !self.terms.is_empty()
    }

    /// Whether the query is only a list of signatures. Such a query finds a job by its main fault, but it also
    /// accounts for a second fault of a job that another known issue finds.
    pub fn is_only_signatures(&self) -> bool {
        let options = if let Expr::Or(options) = self.query { &options[..] } else { std::slice::from_ref(self.query) };
        options.iter().all(|option| matches!(option, Expr::Filter(filter) if *filter.field() == Field::Signature))
    }

    /// What the query accounts for in a job that it matches.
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
            let ranges = own().flat_map(|(_, fault)| fault.stating_lines()).copied().collect();
            let matching = self.matching_lines(job, log, source, ranges, &mut found, check)?;
            let has_match = |[first, last]: [u64; 2]| matching.range(first..=last).next().is_some();
            faults.extend(
                own().filter(|(_, fault)| fault.stating_lines().iter().copied().any(has_match)).map(|(at, _)| at),
            );
        }
        // The rest of the query's text may be anywhere in the failed steps.
        if !self.holds(self.query, &found) && (!faults.is_empty() || diagnosis.faults.is_empty()) {
            let failed_steps = suspect_lines(job).into_iter().map(|(lines, _)| lines).collect();
            self.matching_lines(job, log, Source::Log, failed_steps, &mut found, check)?;
            self.matching_lines(job, log, Source::Annotation, vec![[1, u64::MAX]], &mut found, check)?;
        }
        if !faults.is_empty() {
            for ((_, matcher), found) in self.terms.iter().zip(&mut found) {
                *found |= matcher.is_match(job.summary.job.as_deref().unwrap_or_default(), TextColumn::Name, check)?;
            }
        }
        let is_in_failed_steps = self.holds(self.query, &found) && (!faults.is_empty() || diagnosis.faults.is_empty());
        Ok(Coverage { faults: if is_in_failed_steps { faults } else { BTreeSet::new() }, is_in_failed_steps })
    }

    /// The numbers of the lines within `ranges` that hold a term. Sets `found` for each term that one of them holds.
    fn matching_lines<L: LogText>(
        &self,
        job: &Job,
        log: &L,
        source: Source,
        mut ranges: Vec<[u64; 2]>,
        found: &mut [bool],
        check: Check<'_, L::Error>,
    ) -> Result<BTreeSet<u64>, L::Error> {
        let (mut matching, mut outcome) = (BTreeSet::new(), Ok(()));
        ranges.sort_unstable();
        let span = ranges.first().zip(ranges.iter().map(|&[_, last]| last).max());
        let Some((&[first, _], last)) = span.filter(|_| !self.terms.is_empty()) else { return Ok(matching) };
        let column = (source == Source::Annotation).then_some(TextColumn::Annotation(Level::Error));
        let mut ahead = ranges.iter().peekable();
        let mut try_line = |number: u64, text: &str| {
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

    /// Whether a part of the query holds if only the `found` terms do. The job is known to meet the other conditions.
    fn holds(&self, part: &Expr, found: &[bool]) -> bool {
        match part {
            Expr::And(parts) => parts.iter().all(|part| self.holds(part, found)),
            Expr::Or(parts) => parts.iter().any(|part| self.holds(part, found)),
            Expr::Text(term) => self.terms.iter().zip(found).any(|((own, _), &found)| found && *own == term),
            _ => true,
        }
    }
}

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
        _ => is_bare_exit && diagnosis.exit_code.is_some_and(|code| filter.accepts(&code.to_string())),
    }
}

/// `test:` finds any part of a name, but `test:test_login` must not excuse `test_login_admin`.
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

/// What follows the last separator in a test's name.
fn name_end(name: &str) -> &str {
    name.rsplit([' ', '.', ':', '/']).next().unwrap_or(name)
}

impl Coverage {
    pub fn has_a_fault(&self) -> bool {
        !self.faults.is_empty()
    }

    /// Whether the known issues that match a job account for all of its faults together, which makes it `known`.
    pub fn is_complete(diagnosis: &Diagnosis, coverages: &[&Self]) -> bool {
        coverages.iter().any(|coverage| coverage.is_in_failed_steps) && uncovered(diagnosis, coverages).next().is_none()
    }
}

fn uncovered<'a>(diagnosis: &'a Diagnosis, coverages: &'a [&Coverage]) -> impl Iterator<Item = &'a Fault> {
    let is_covered = |position: usize| coverages.iter().any(|coverage| coverage.faults.contains(&position));
    diagnosis.faults.iter().enumerate().filter(move |&(position, _)| !is_covered(position)).map(|(_, fault)| fault)
}

/// The evidence of each known issue that matches the job. If they leave faults uncovered, each entry lists those.
pub(crate) fn evidence(job: &Job, issues: &[KnownIssue]) -> Vec<Evidence> {
    let Some(diagnosis) = &job.diagnosis else { return Vec::new() };
    let matching = || issues.iter().filter_map(|issue| Some((issue, issue.matches.get(&job.summary.id)?)));
    let coverages: Vec<&Coverage> = matching().map(|(_, coverage)| coverage).collect();
    let not_covered: Vec<String> =
        uncovered(diagnosis, &coverages).take(MAX_LISTED).map(|fault| fault.title.clone()).collect();
    let evidence = |(issue, coverage): (&KnownIssue, &Coverage)| Evidence {
        kind: VerdictKind::Known,
        text: match coverage.is_in_failed_steps {
            true => format!("it matches saved:{}", issue.name),
            false => format!("it matches saved:{}, but not in any of its faults", issue.name),
        },
        job: Some(job.summary.id),
        saved: Some(issue.name.clone()),
        issue: Some(issue.issue.clone()),
        remedy: issue.remedy.clone(),
        not_covered: not_covered.clone(),
    };
    matching().filter(|(_, coverage)| coverage.is_in_failed_steps || !not_covered.is_empty()).map(evidence).collect()
}
