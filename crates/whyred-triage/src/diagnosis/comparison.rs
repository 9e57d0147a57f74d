//! Compares a failed job with its failure on the base branch, line by line, so that it works for any tool.
//!
//! Every line of the job that may be part of a fault must also be in the failed steps of the base branch's job.

use std::cell::OnceCell;

use foldhash::{HashMap, HashSet};
use indexmap::IndexSet;
use whyred_model::{BaseComparison, Conclusion, Diagnosis, Job, Source};

use super::block::{Block, is_frame};
use super::finding::{Candidates, DIAGNOSTIC, Finding, GUESS, Hit, MIN_WEIGHT, is_bland};
use super::mask::{self, Mask};
use super::region::{self, Region};
use super::restatement::is_stock_sentence;
use super::study::Study;
use super::transcript::Line;
use super::{Analysis, exit, stoppage, tally};
use crate::rules::Role;
use crate::wording::clipped;

const MAX_LISTED: usize = 10;
const MAX_LISTED_BYTES: usize = 240;
/// The last lines of a step are compared whatever they look like, since a tool need not use the word `error`.
const LAST_LINES: usize = 20;
/// So many are compared if no line says more than that the step failed.
const LAST_LINES_WITHOUT_CAUSE: usize = 1000;
/// Without an error, or a passing job to tell what is usual, fewer lines than this prove nothing.
const MIN_LINES_OF_PROOF: usize = 2;

/// What the failed steps of the base branch's job hold.
struct Base<'a, 'r> {
    mask: &'a Mask,
    lines: Vec<&'a Line<'r>>,
    texts: HashSet<&'a str>,
    /// Masking is slow, and most lines are in both logs letter for letter. So the keys are made when first needed.
    keys: OnceCell<HashSet<String>>,
    /// The key of each failed test together with its message.
    test_messages: HashSet<(String, String)>,
    /// For the key of each diagnostic, the places in the source that it is reported for.
    places: HashMap<String, HashSet<&'a str>>,
    exit_codes: Vec<i64>,
}

/// What the comparison has found so far.
struct Differences<'a> {
    diagnosis: &'a Diagnosis,
    /// What the base branch's job lacks.
    titles: IndexSet<String>,
    has_shared_fault: bool,
}

/// None if the two jobs have nothing in common, or if nothing shows why the job failed.
pub(super) fn compare(
    (job, own): (&Job, &Analysis<'_>),
    diagnosis: &Diagnosis,
    (base_job, theirs): (&Job, &Analysis<'_>),
    mask: &Mask,
) -> Option<BaseComparison> {
    let base = Base::new(theirs, mask);
    let mut differences = Differences { diagnosis, titles: IndexSet::new(), has_shared_fault: false };
    for study in [&own.of_log, &own.of_annotations] {
        let mut places = HashMap::default();
        for (position, region) in study.regions.iter().enumerate() {
            let finding = study.findings.iter().find(|(index, _)| *index == position).map(|(_, finding)| finding);
            base.compare_errors(study, region, &mut places, &mut differences);
            if study.transcript.source == Source::Log {
                base.compare_ending(study, region, finding, &mut differences);
            }
        }
        for [first, last] in study.transcript.gaps() {
            differences.titles.insert(format!("lines {first} to {last}, which are too many to compare"));
        }
    }
    let their_tests: HashSet<String> = theirs.failed_tests(base_job).iter().map(|name| mask::test_key(name)).collect();
    for name in diagnosis.tests.iter().filter(|name| !their_tests.contains(&mask::test_key(name))) {
        // The test's own report has usually been listed already.
        if differences.titles.is_empty() {
            differences.titles.insert(name.clone());
        }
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

/// A higher closing count tells of a new fault, even if the lines that describe it look like old ones.
fn compare_totals(own: &Study<'_>, theirs: &Study<'_>, differences: &mut Differences<'_>) {
    let their_totals = tally::totals(theirs.failed_lines());
    let is_higher = |(noun, total): &(String, u64)| *total > their_totals.get(noun).copied().unwrap_or(0);
    for (noun, _) in tally::totals(own.failed_lines().filter(|line| !line.is_usual)).into_iter().filter(is_higher) {
        let counts_it = |line: &&Line<'_>| tally::counts(line).iter().any(|(counted, _)| *counted == noun);
        if let Some(line) = own.failed_lines().filter(counts_it).last() {
            differences.titles.insert(clipped(line.body(), MAX_LISTED_BYTES));
        }
    }
}

impl<'a, 'r> Base<'a, 'r> {
    fn new(analysis: &'a Analysis<'r>, mask: &'a Mask) -> Self {
        let studies = [&analysis.of_log, &analysis.of_annotations];
        let endings = |study: &'a Study<'r>| {
            study.regions.iter().filter_map(|region| Some(&study.transcript.lines[region.ending?]))
        };
        let lines: Vec<&Line<'r>> =
            studies.iter().flat_map(|study| study.failed_lines().chain(endings(study))).collect();
        let mut places: HashMap<String, HashSet<&str>> = HashMap::default();
        for (line, place) in lines.iter().filter_map(|line| Some((line, diagnostic_place(line)?))) {
            places.entry(key(line, mask)).or_default().insert(place);
        }
        let mut test_messages = HashSet::default();
        for (study, region) in studies.iter().flat_map(|study| study.regions.iter().map(move |region| (study, region)))
        {
            let candidates = Candidates::new(&study.transcript.lines, region);
            let reports = candidates.hits.iter().filter(|hit| hit.rule.names_tests());
            test_messages.extend(reports.filter_map(|&hit| test_message(&candidates, hit, mask)));
        }
        let exit_codes = studies.into_iter().flat_map(endings).filter_map(region::exit_code).collect();
        let texts = lines.iter().map(|line| line.body().trim()).collect();
        Self { mask, lines, texts, keys: OnceCell::new(), test_messages, places, exit_codes }
    }

    fn has(&self, line: &Line<'_>) -> bool {
        let keys = || self.keys.get_or_init(|| self.lines.iter().map(|line| key(line, self.mask)).collect());
        self.texts.contains(line.body().trim())
            || !line.body().contains(char::is_alphabetic)
            || keys().contains(&key(line, self.mask))
    }

    /// Compares each line that looks like an error, with the rest of its block.
    ///
    /// `places` collects where the job's diagnostics are reported, since the same message in one more place is new.
    fn compare_errors<'s>(
        &self,
        study: &'s Study<'_>,
        region: &Region,
        places: &mut HashMap<String, HashSet<&'s str>>,
        differences: &mut Differences<'_>,
    ) {
        let (lines, source) = (&study.transcript.lines, study.transcript.source);
        let candidates = Candidates::new(lines, region);
        let mut compared_up_to = 0;
        for &hit in candidates.hits.iter().filter(|hit| hit.weight >= MIN_WEIGHT || hit.rule.is_about_errors()) {
            let anchor = &lines[hit.index];
            let is_in_more_places = diagnostic_place(anchor).is_some_and(|place| {
                let key = key(anchor, self.mask);
                let allowed = self.places.get(&key).map_or(0, HashSet::len);
                let own = places.entry(key).or_default();
                own.insert(place) && own.len() > allowed
            });
            // The line that names a test also has its position in the run, which changes as tests are added.
            let test = hit.rule.names_tests().then(|| test_message(&candidates, hit, self.mask)).flatten();
            let is_shared = test.map_or_else(|| self.has(anchor), |test| self.test_messages.contains(&test));
            if !is_shared || is_in_more_places {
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
        study: &Study<'_>,
        region: &Region,
        finding: Option<&Finding<'_>>,
        differences: &mut Differences<'_>,
    ) {
        let lines = &study.transcript.lines;
        let own = &lines[region.lines.clone()];
        let telling = finding.filter(|finding| finding.is_telling()).map(|finding| &lines[finding.telling.anchor]);
        let names_cause = telling.is_some_and(|line| {
            line.fault_priority().is_some()
                && !is_bland(line)
                && !is_stock_sentence(line.body())
                && tally::counts(line).is_empty()
        });
        let limit = if names_cause { LAST_LINES } else { LAST_LINES_WITHOUT_CAUSE };
        // Some tools fail on a warning.
        let is_evidence = |&index: &usize| lines[index].is_output() || (telling.is_none() && lines[index].is_warning());
        // Where a rule knows the kind of message, it also knows where that starts.
        let known =
            finding.map(|finding| &finding.telling).filter(|block| names_cause && block.rule.spec.priority >= GUESS);
        // A tool's diagnostic says what it is about. Any other error may leave that to the line before it.
        let lead = |block: &Block<'_>| {
            let before = (region.lines.start..block.lines.start).rfind(|&index| lines[index].is_output());
            before.filter(|_| block.rule.spec.priority < DIAGNOSTIC).unwrap_or(block.lines.start)
        };
        let start = known.map_or(region.lines.start, lead);
        let last_lines = (start..region.lines.end).rev().filter(is_evidence).take(limit);
        let last_lines: Vec<&Line<'_>> =
            last_lines.filter(|&index| is_comparable(lines, index)).map(|index| &lines[index]).collect();
        let is_report = |line: &&Line<'_>| line.role() == Some(Role::Aftermath) && !line.is_usual;
        let reports = own.iter().filter(is_report).filter(|line| tally::counts(line).is_empty());
        let mut is_same = true;
        for line in last_lines.iter().copied().rev().chain(reports).filter(|line| !self.has(line)) {
            differences.add_line(line, Source::Log);
            is_same = false;
        }

        let ending = region.ending.map(|index| &lines[index]);
        let is_same_ending = match ending.and_then(region::exit_code) {
            // Some tools exit with their number of failures.
            Some(code) => self.exit_codes.contains(&code) || (telling.is_some() && exit::meaning(code).is_none()),
            None => ending.is_none_or(|line| self.has(line)),
        };
        if let Some(ending) = ending.filter(|_| !is_same_ending) {
            differences.titles.insert(clipped(ending.body(), MAX_LISTED_BYTES));
        }
        let enough = if differences.diagnosis.compared_with.is_empty() { MIN_LINES_OF_PROOF } else { 1 };
        // A notice that the job was stopped names the fault by itself.
        let is_notice = ending.is_some_and(|line| stoppage::class_of(line.body()).is_some());
        let has_proof = is_notice || finding.is_some() || last_lines.len() >= enough;
        if has_proof {
            // Where an error names the fault, that error is what the two jobs must share.
            let is_the_fault = is_notice || telling.is_none_or(|line| line.fault_priority().is_none());
            differences.has_shared_fault |= is_the_fault && is_same && is_same_ending;
        } else if let Some(ending) = ending {
            differences.titles.insert(format!("a step that failed without saying why, at line {}", ending.number));
        }
    }
}

impl Differences<'_> {
    /// The title of the job's fault that this line belongs to.
    fn fault_at(&self, line: &Line<'_>, source: Source) -> Option<&str> {
        let mut faults = self.diagnosis.faults.iter().filter(|fault| fault.source == source);
        let holds_it = |[first, last]: [u64; 2]| (first..=last).contains(&line.number);
        faults.find(|fault| fault.all_lines().any(holds_it)).map(|fault| fault.title.as_str())
    }

    /// Lists the fault that starts on this line.
    fn add_fault(&mut self, line: &Line<'_>, source: Source) {
        let mut faults = self.diagnosis.faults.iter().filter(|fault| fault.source == source);
        let holds_it = |[first, last]: [u64; 2]| (first..=last).contains(&line.number);
        match faults.find(|fault| self.titles.len() < MAX_LISTED && holds_it(fault.lines)) {
            Some(fault) => _ = self.titles.insert(fault.title.clone()),
            None => self.add_line(line, source),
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

/// False for a line that names a test, which is compared by that name. Also false for the frames of a stack trace
/// below the first, which vary with the runtime's version and with timing.
fn is_comparable(lines: &[Line<'_>], index: usize) -> bool {
    let is_deep_frame = index > 0 && is_frame(&lines[index]) && is_frame(&lines[index - 1]);
    !is_deep_frame && lines[index].rule.is_none_or(|rule| !rule.names_tests())
}

fn key(line: &Line<'_>, mask: &Mask) -> String {
    mask.suited_to(line).line_key(&tally::without_counts(line.body()))
}

/// The place in the source that a compiler or a linter reports on this line.
fn diagnostic_place<'a>(line: &'a Line<'_>) -> Option<&'a str> {
    let is_diagnostic = line.fault_priority() >= Some(DIAGNOSTIC) && line.rule.is_some_and(|rule| !rule.names_tests());
    is_diagnostic.then(|| mask::source_place(line.body())).flatten().map(|(_, place)| place)
}

/// The keys of a failed test's name and of its message.
fn test_message<'r>(candidates: &Candidates<'_, 'r>, hit: Hit<'r>, mask: &Mask) -> Option<(String, String)> {
    let block = candidates.block(hit);
    Some((mask::test_key(block.test.as_ref()?), mask.line_key(block.detail().unwrap_or_default())))
}
