//! Compares a failed job with its failure on the base branch, line by line, so that it works for any tool.
//!
//! Every line of the job that may be part of a fault must also be in the failed steps of the base branch's job.

use std::cell::OnceCell;

use foldhash::{HashMap, HashSet};
use indexmap::IndexSet;
use whyred_model::{BaseComparison, Conclusion, Diagnosis, Job, Source};

use super::block::{Block, is_frame};
use super::finding::{Candidates, Finding, Hit, MIN_SCORE};
use super::job_analysis::JobAnalysis;
use super::line::{Line, is_vague};
use super::log_analysis::LogAnalysis;
use super::mask::{self, Mask};
use super::region::{self, Region};
use super::secondary_errors::is_generic_message;
use super::{error_counts, exit, termination};
use crate::rules::Role;
use crate::rules::priority::{DIAGNOSTIC, KNOWN_MESSAGE};
use crate::wording::clipped;

/// The most differences that a comparison lists.
const MAX_LISTED: usize = 10;
const MAX_LISTED_BYTES: usize = 240;
/// The last lines of a step are compared whatever they look like, since a tool need not use the word `error`.
const LAST_LINES: usize = 20;
/// This many of a step's last lines are compared if no line says more than that the step failed.
const LAST_LINES_WITHOUT_CAUSE: usize = 1000;
/// Without an error line or a passing job as a baseline, fewer equal lines than this do not prove a shared fault.
const MIN_LINES_OF_PROOF: usize = 2;

/// The contents of the failed steps of the base branch's job, indexed for look-ups.
struct BaseFailure<'a, 'r> {
    mask: &'a Mask,
    lines: Vec<&'a Line<'r>>,
    texts: HashSet<&'a str>,
    /// The masked form of each line. It is built on first use, since masking is slow and most lines match verbatim.
    keys: OnceCell<HashSet<String>>,
    /// The key of each failed test together with its message.
    test_messages: HashSet<(String, String)>,
    /// Maps the key of each diagnostic to the source locations that it is reported for.
    locations: HashMap<String, HashSet<&'a str>>,
    exit_codes: Vec<i64>,
}

/// The result of the comparison so far.
struct Differences<'a> {
    diagnosis: &'a Diagnosis,
    /// The titles of the faults and the lines that the base branch's job lacks.
    titles: IndexSet<String>,
    has_shared_fault: bool,
}

/// Lists the faults of a job that its failure on the base branch lacks.
///
/// Returns `None` if the two jobs share no fault, or if nothing shows why the job failed.
pub(super) fn compare(
    (job, own): (&Job, &JobAnalysis<'_>),
    diagnosis: &Diagnosis,
    (base_job, theirs): (&Job, &JobAnalysis<'_>),
    mask: &Mask,
) -> Option<BaseComparison> {
    let base = BaseFailure::new(theirs, mask);
    let mut differences = Differences { diagnosis, titles: IndexSet::new(), has_shared_fault: false };
    for analysis in [&own.of_log, &own.of_annotations] {
        let mut locations = HashMap::default();
        for (position, region) in analysis.regions.iter().enumerate() {
            let finding = analysis.finding_in(position);
            base.compare_errors(analysis, region, &mut locations, &mut differences);
            if analysis.parsed.source == Source::Log {
                base.compare_ending(analysis, region, finding, &mut differences);
            }
        }
        for [first, last] in analysis.parsed.gaps() {
            differences.titles.insert(format!("lines {first} to {last}, which are too many to compare"));
        }
    }
    let their_tests: HashSet<String> = theirs.failed_tests(base_job).iter().map(|name| mask::test_key(name)).collect();
    // A failed test's report has usually been listed already, so its name is only a fallback.
    if differences.titles.is_empty()
        && let Some(name) = diagnosis.tests.iter().find(|name| !their_tests.contains(&mask::test_key(name)))
    {
        differences.titles.insert(name.clone());
    }
    if differences.titles.is_empty() {
        compare_totals(own.main(), theirs.main(), &mut differences);
    }
    if job.summary.conclusion == Conclusion::TimedOut && base_job.summary.conclusion != Conclusion::TimedOut {
        differences.titles.insert("it ran out of time".to_owned());
    }
    let not_covered = differences.titles.into_iter().take(MAX_LISTED).collect();
    differences.has_shared_fault.then_some(BaseComparison { job: base_job.summary.id, not_covered })
}

/// Lists each summary line that counts more errors than on the base branch. A higher count shows a new fault, even if
/// the lines that describe it look like old ones.
fn compare_totals(own: &LogAnalysis<'_>, theirs: &LogAnalysis<'_>, differences: &mut Differences<'_>) {
    let their_totals = error_counts::totals(theirs.failed_lines());
    let is_higher = |(noun, total): &(String, u64)| *total > their_totals.get(noun).copied().unwrap_or(0);
    for (noun, _) in
        error_counts::totals(own.failed_lines().filter(|line| !line.is_in_baseline)).into_iter().filter(is_higher)
    {
        let counts_it = |line: &&Line<'_>| error_counts::counts(line).iter().any(|(counted, _)| *counted == noun);
        if let Some(line) = own.failed_lines().filter(counts_it).last() {
            differences.titles.insert(clipped(line.body(), MAX_LISTED_BYTES));
        }
    }
}

impl<'a, 'r> BaseFailure<'a, 'r> {
    fn new(job: &'a JobAnalysis<'r>, mask: &'a Mask) -> Self {
        let analyses = [&job.of_log, &job.of_annotations];
        let endings = |analysis: &'a LogAnalysis<'r>| {
            analysis.regions.iter().filter_map(|region| Some(&analysis.parsed.lines[region.ending?]))
        };
        let lines: Vec<&Line<'r>> =
            analyses.iter().flat_map(|analysis| analysis.failed_lines().chain(endings(analysis))).collect();
        let mut locations: HashMap<String, HashSet<&str>> = HashMap::default();
        for line in &lines {
            if let Some(location) = diagnostic_location(line) {
                locations.entry(key(line, mask)).or_default().insert(location);
            }
        }
        let mut test_messages = HashSet::default();
        for analysis in analyses {
            for region in &analysis.regions {
                let candidates = Candidates::new(&analysis.parsed.lines, region);
                let reports = candidates.hits.iter().filter(|hit| hit.rule.names_tests());
                test_messages.extend(reports.filter_map(|&hit| test_message(&candidates, hit, mask)));
            }
        }
        let exit_codes = analyses.into_iter().flat_map(endings).filter_map(region::exit_code).collect();
        let texts = lines.iter().map(|line| line.body().trim()).collect();
        Self { mask, lines, texts, keys: OnceCell::new(), test_messages, locations, exit_codes }
    }

    /// Returns true if the base branch's job has this line, verbatim or masked. A line without letters always counts.
    fn has(&self, line: &Line<'_>) -> bool {
        let keys = || self.keys.get_or_init(|| self.lines.iter().map(|line| key(line, self.mask)).collect());
        self.texts.contains(line.body().trim())
            || !line.body().contains(char::is_alphabetic)
            || keys().contains(&key(line, self.mask))
    }

    /// Compares each line that looks like an error, with the rest of its block.
    ///
    /// `locations` collects where the job's diagnostics are reported, since the same message in one more location is a
    /// new fault.
    fn compare_errors<'s>(
        &self,
        analysis: &'s LogAnalysis<'_>,
        region: &Region,
        locations: &mut HashMap<String, HashSet<&'s str>>,
        differences: &mut Differences<'_>,
    ) {
        let lines = &analysis.parsed.lines;
        let source = analysis.parsed.source;
        let candidates = Candidates::new(lines, region);
        let mut compared_up_to = 0;
        for &hit in candidates.hits.iter().filter(|hit| hit.score >= MIN_SCORE || hit.rule.is_about_errors()) {
            let anchor = &lines[hit.index];
            let is_in_more_locations = diagnostic_location(anchor).is_some_and(|location| {
                let key = key(anchor, self.mask);
                let allowed = self.locations.get(&key).map_or(0, HashSet::len);
                let own = locations.entry(key).or_default();
                own.insert(location) && own.len() > allowed
            });
            // The line that names a test also has its position in the run, which changes as tests are added.
            let test = if hit.rule.names_tests() { test_message(&candidates, hit, self.mask) } else { None };
            let is_shared = match test {
                Some(test) => self.test_messages.contains(&test),
                None => self.has(anchor),
            };
            if !is_shared || is_in_more_locations {
                differences.add_fault(anchor, source);
                continue;
            }
            differences.has_shared_fault |=
                differences.diagnosis.generic || differences.fault_at(anchor, source).is_some();
            if hit.index >= compared_up_to {
                let block = candidates.block(hit).lines;
                let compared = block.clone().filter(|&index| lines[index].is_output() && is_comparable(lines, index));
                if let Some(line) = compared.map(|index| &lines[index]).find(|line| !self.has(line)) {
                    differences.add_line(line, source);
                }
                compared_up_to = block.end;
            }
        }
    }

    /// Compares how a step ends: its last lines, the reports of its failure, and its exit code.
    fn compare_ending(
        &self,
        analysis: &LogAnalysis<'_>,
        region: &Region,
        finding: Option<&Finding<'_>>,
        differences: &mut Differences<'_>,
    ) {
        let lines = &analysis.parsed.lines;
        let own = &lines[region.lines.clone()];
        let primary = finding.filter(|finding| finding.is_significant()).map(|finding| &lines[finding.primary.anchor]);
        let names_cause = primary.is_some_and(|line| {
            line.fault_priority().is_some()
                && !is_vague(line)
                && !is_generic_message(line.body())
                && error_counts::counts(line).is_empty()
        });
        let limit = if names_cause { LAST_LINES } else { LAST_LINES_WITHOUT_CAUSE };
        // Some tools fail on a warning.
        let is_evidence = |&index: &usize| lines[index].is_output() || (primary.is_none() && lines[index].is_warning());
        let start = match finding {
            Some(finding) if names_cause => start_of_cause(lines, region, &finding.primary),
            _ => region.lines.start,
        };
        let last_lines = (start..region.lines.end).rev().filter(is_evidence).take(limit);
        let last_lines: Vec<&Line<'_>> =
            last_lines.filter(|&index| is_comparable(lines, index)).map(|index| &lines[index]).collect();
        let is_report = |line: &&Line<'_>| line.role() == Some(Role::Aftermath) && !line.is_in_baseline;
        let reports = own.iter().filter(is_report).filter(|line| error_counts::counts(line).is_empty());
        let mut is_same = true;
        for line in last_lines.iter().copied().rev().chain(reports).filter(|line| !self.has(line)) {
            differences.add_line(line, Source::Log);
            is_same = false;
        }

        let ending = region.ending.map(|index| &lines[index]);
        let is_same_ending = match ending.and_then(region::exit_code) {
            // Some tools exit with their number of failures.
            Some(code) => self.exit_codes.contains(&code) || (primary.is_some() && exit::meaning(code).is_none()),
            None => ending.is_none_or(|line| self.has(line)),
        };
        if !is_same_ending && let Some(ending) = ending {
            differences.titles.insert(clipped(ending.body(), MAX_LISTED_BYTES));
        }
        let enough = if differences.diagnosis.compared_with.is_empty() { MIN_LINES_OF_PROOF } else { 1 };
        // A notice that the job was stopped names the fault by itself.
        let is_notice = ending.is_some_and(|line| termination::class_of(line.body()).is_some());
        let has_proof = is_notice || finding.is_some() || last_lines.len() >= enough;
        if has_proof {
            // Where an error names the fault, that error is what the two jobs must share.
            let is_the_fault = is_notice || primary.is_none_or(|line| line.fault_priority().is_none());
            differences.has_shared_fault |= is_the_fault && is_same && is_same_ending;
        } else if let Some(ending) = ending {
            differences.titles.insert(format!("a step that failed without saying why, at line {}", ending.number));
        }
    }
}

impl Differences<'_> {
    /// Returns the title of the job's fault that this line belongs to.
    fn fault_at(&self, line: &Line<'_>, source: Source) -> Option<&str> {
        let mut faults = self.diagnosis.faults.iter().filter(|fault| fault.source == source);
        let holds_it = |[first, last]: [u64; 2]| (first..=last).contains(&line.number);
        faults.find(|fault| fault.all_lines().any(holds_it)).map(|fault| fault.title.as_str())
    }

    /// Lists the fault whose block holds this line, or else the line itself.
    fn add_fault(&mut self, line: &Line<'_>, source: Source) {
        if self.titles.len() >= MAX_LISTED {
            return;
        }
        let holds_line = |[first, last]: [u64; 2]| (first..=last).contains(&line.number);
        let fault = self.diagnosis.faults.iter().find(|fault| fault.source == source && holds_line(fault.lines));
        if let Some(fault) = fault {
            self.titles.insert(fault.title.clone());
        } else {
            self.add_line(line, source);
        }
    }

    /// Lists a line, unless it belongs to a fault that is listed.
    fn add_line(&mut self, line: &Line<'_>, source: Source) {
        if self.titles.len() < MAX_LISTED
            && !self.fault_at(line, source).is_some_and(|title| self.titles.contains(title))
        {
            self.titles.insert(clipped(line.body(), MAX_LISTED_BYTES));
        }
    }
}

/// Returns the index of the first line that can be part of the cause that `primary` names.
fn start_of_cause(lines: &[Line<'_>], region: &Region, primary: &Block<'_>) -> usize {
    let priority = primary.rule.spec.priority;
    if priority < KNOWN_MESSAGE {
        // A keyword does not say where its message starts.
        return region.lines.start;
    }
    if priority >= DIAGNOSTIC {
        return primary.lines.start;
    }
    // Unlike a tool's diagnostic, such an error may leave it to the line before it to say what it is about.
    let before = (region.lines.start..primary.lines.start).rfind(|&index| lines[index].is_output());
    before.unwrap_or(primary.lines.start)
}

/// Returns false for a line that names a test, which is compared by that name. Also returns false for the frames of a
/// stack trace below the first, which vary with the runtime's version and with timing.
fn is_comparable(lines: &[Line<'_>], index: usize) -> bool {
    let is_deep_frame = index > 0 && is_frame(&lines[index]) && is_frame(&lines[index - 1]);
    !is_deep_frame && lines[index].rule.is_none_or(|rule| !rule.names_tests())
}

/// Returns the form in which lines are compared: masked, and without error counts.
fn key(line: &Line<'_>, mask: &Mask) -> String {
    mask.for_line(line).line_key(&error_counts::without_counts(line.body()))
}

/// Returns the source location that a compiler or a linter reports on this line.
fn diagnostic_location<'a>(line: &'a Line<'_>) -> Option<&'a str> {
    let is_diagnostic = line.fault_priority() >= Some(DIAGNOSTIC) && line.rule.is_some_and(|rule| !rule.names_tests());
    if !is_diagnostic {
        return None;
    }
    mask::source_location(line.body()).map(|(_, location)| location)
}

/// Returns the keys of a failed test's name and of its message.
fn test_message<'r>(candidates: &Candidates<'_, 'r>, hit: Hit<'r>, mask: &Mask) -> Option<(String, String)> {
    let block = candidates.block(hit);
    Some((mask::test_key(block.test.as_ref()?), mask.line_key(block.detail().unwrap_or_default())))
}
