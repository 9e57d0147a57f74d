//! Why one job failed, from its own text and that of passing jobs like it.

mod block;
mod excerpt;
pub(crate) mod exit;
mod failed_tests;
mod gate;
mod mask;
mod region;
#[cfg(test)]
mod tests;
mod transcript;
mod usual;

use std::collections::BTreeSet;

use whyred_model::{CauseKind, Class, Conclusion, Diagnosis, Fault, Job, Signature, Source, messages};

use self::block::Block;
use self::excerpt::Finding;
use self::mask::Mask;
use self::region::Region;
use self::transcript::Transcript;
pub(crate) use self::transcript::body;
use crate::rules::Role;
use crate::{LogText, Rules, names};

/// A later step often fails only because an earlier one did.
const FIRST_STEP_BONUS: f32 = 20.0;
/// An error must weigh this much to be reported of a job that is not known to have failed.
const UNMISTAKABLE: f32 = 52.0;
const MAX_FAULTS: usize = 10;
/// Lines from the end of a step that go with a mere guess at its fault.
const LAST_WORDS: usize = 3;

/// What triage made of a job's log, or of its annotations.
struct Study<'r> {
    transcript: Transcript<'r>,
    regions: Vec<Region>,
    /// With the index of each one's region, the weightiest first.
    findings: Vec<(usize, Finding<'r>)>,
}

/// Whether [`diagnose`] can have anything to say.
pub fn may_have_failed(job: &Job) -> bool {
    let was_stopped = || job.annotations.iter().any(|annotation| stoppage(&annotation.message).is_some());
    match job.summary.conclusion {
        Conclusion::Failure | Conclusion::TimedOut | Conclusion::Unknown => true,
        Conclusion::Cancelled => was_stopped(),
        Conclusion::Success | Conclusion::Skipped | Conclusion::Running => false,
    }
}

/// None unless the job failed, or its outcome is unknown and its text shows a fault.
pub fn diagnose<L: LogText>(
    rules: &Rules,
    job: &Job,
    log: &L,
    passing: &[(&Job, &L)],
) -> Result<Option<Diagnosis>, L::Error> {
    if !may_have_failed(job) {
        return Ok(None);
    }
    let mask = Mask::new([job]);
    let mut transcript = Transcript::of_log(job, log, rules.table())?;
    usual::mark(&mut transcript, job, passing)?;
    let of_log = Study::new(transcript, &mask);
    let mut transcript = Transcript::of_annotations(job, rules.table());
    // The runner copies errors from the log into annotations.
    let marked = of_log.transcript.lines.iter().filter(|line| line.is_marked);
    let usual: BTreeSet<&str> = marked.filter(|line| line.is_usual).map(|line| line.body()).collect();
    transcript.lines.iter_mut().for_each(|line| line.is_usual = usual.contains(&line.body()));
    let of_annotations = Study::new(transcript, &mask);
    let has_log = !of_log.transcript.lines.is_empty();
    let study = if has_log && (!of_log.findings.is_empty() || of_annotations.findings.is_empty()) {
        &of_log
    } else {
        &of_annotations
    };
    if job.summary.conclusion == Conclusion::Unknown && !study.shows_failure() {
        return Ok(None);
    }
    let mut diagnosis = Diagnosis {
        signature: None,
        title: String::new(),
        class: Class::Unknown,
        generic: false,
        rule: None,
        step: None,
        exit_code: None,
        excerpt: Vec::new(),
        faults: Vec::new(),
        tests: failed_tests::names(&study.transcript.lines, &study.regions),
        compared_with: passing.iter().map(|(job, _)| job.summary.id).collect(),
        rules: rules.digest(),
    };
    study.quote(job, &mask, &mut diagnosis);
    let notice = of_log.stoppage().or_else(|| of_annotations.stoppage());
    if let Some(notice) = notice.filter(|_| !study.broke_before_it_stopped()) {
        notice.explain(job, &mask, &of_log, &mut diagnosis);
    } else if study.is_gate(job) {
        (diagnosis.signature, diagnosis.class, diagnosis.generic) = (None, Class::Unknown, false);
    } else if diagnosis.signature.is_none() {
        name_generic(job, &mut diagnosis);
    }
    Ok(Some(diagnosis))
}

impl<'r> Study<'r> {
    fn new(transcript: Transcript<'r>, mask: &Mask) -> Self {
        let mut regions = region::find(&transcript);
        if transcript.source == Source::Annotation {
            // Annotations come in no order, so an exit code ends nothing.
            let ending = regions.iter().find_map(|region| region.ending);
            regions = vec![Region { lines: 0..transcript.lines.len(), ending, has_failed: true }];
        }
        let find = |(index, region)| Some((index, excerpt::find(&transcript.lines, region, mask)?));
        let mut findings: Vec<(usize, Finding<'r>)> = regions.iter().enumerate().filter_map(find).collect();
        let weight = |(index, finding): &(usize, Finding<'_>)| {
            finding.weight + if *index == 0 && finding.is_telling() { FIRST_STEP_BONUS } else { 0.0 }
        };
        findings.sort_by(|one, other| weight(other).total_cmp(&weight(one)));
        Self { transcript, regions, findings }
    }

    fn shows_failure(&self) -> bool {
        let has_failed_step = self.regions.iter().any(|region| region.ending.is_some());
        has_failed_step || self.findings.iter().any(|(_, finding)| finding.weight >= UNMISTAKABLE)
    }

    fn has_diagnostic(&self, is_wanted: impl Fn(usize) -> bool) -> bool {
        let is_diagnostic = |finding: &Finding<'_>| finding.weight >= f32::from(excerpt::DIAGNOSTIC);
        self.findings.iter().any(|(region, finding)| is_wanted(*region) && is_diagnostic(finding))
    }

    fn broke_before_it_stopped(&self) -> bool {
        self.has_diagnostic(|region| region + 1 < self.regions.len())
    }

    fn is_gate(&self, job: &Job) -> bool {
        !self.has_diagnostic(|_| true)
            && self.regions.first().is_some_and(|first| gate::is_gate(job, &self.transcript.lines, first))
    }

    fn stoppage(&self) -> Option<Stoppage<'_, 'r>> {
        let mut marked = self.transcript.lines.iter().enumerate().filter(|(_, line)| line.is_marked);
        marked.find_map(|(index, line)| Some(Stoppage { study: self, index, class: stoppage(line.body())? }))
    }

    /// Fills in the excerpt, and whatever follows from the telling block.
    fn quote(&self, job: &Job, mask: &Mask, diagnosis: &mut Diagnosis) {
        let lines = &self.transcript.lines;
        let Some(region) = self.regions.get(self.findings.first().map_or(0, |(region, _)| *region)) else { return };
        let ending = region.ending.map(|index| &lines[index]);
        diagnosis.exit_code = ending.and_then(region::exit_code).or(job.summary.exit_code.filter(|_| ending.is_none()));
        diagnosis.step = self.step_name(job, region);
        let mut quoted = BTreeSet::new();
        if let Some((_, finding)) = self.findings.first() {
            let has_meaning = diagnosis.exit_code.and_then(exit::meaning).is_some();
            quoted.extend(region.ending.filter(|&index| lines[index].is_marked || has_meaning || !finding.is_sure()));
            quoted.extend(excerpt::closing_line(lines, region, &finding.telling));
            if !finding.is_sure() && region.has_failed {
                let tail = excerpt::tail(lines, region).into_iter();
                if finding.is_telling() {
                    quoted.extend(tail.take(LAST_WORDS).filter(|&index| index > finding.telling.anchor));
                } else {
                    quoted.extend(tail);
                }
            }
            if finding.telling.rule.spec.class == Class::Timeout {
                let before = Region { lines: region.lines.start..finding.telling.anchor, ..*region };
                quoted.extend(excerpt::tail(lines, &before).into_iter().take(LAST_WORDS));
            }
            let findings: Vec<&Finding<'r>> = self.findings.iter().map(|(_, finding)| finding).collect();
            let taken = excerpt::quote(lines, &findings, &mut quoted);
            if finding.is_telling() {
                self.name_fault(&taken, region, mask, diagnosis);
            }
        } else if region.has_failed {
            quoted.extend(excerpt::tail(lines, region).into_iter().chain(region.ending));
        }
        diagnosis.excerpt = quoted.into_iter().map(|index| self.transcript.quote(index)).collect();
    }

    fn name_fault(&self, blocks: &[&Block<'r>], region: &Region, mask: &Mask, diagnosis: &mut Diagnosis) {
        let (lines, telling) = (&self.transcript.lines, blocks[0]);
        diagnosis.title = telling.title(lines);
        // A line such as `FAIL` is the same fault only in the same step.
        let step = diagnosis.step.as_deref().filter(|_| excerpt::is_bland(&lines[telling.anchor]));
        diagnosis.signature = Some(Signature::of(&(telling.key(lines, mask), step.map(|step| mask.name_key(step)))));
        diagnosis.rule = Some(telling.rule.spec.name.clone());
        // A rule that knows no class borrows one: from its block, from what the step said after it, or from the exit code.
        let after = (telling.lines.end..region.lines.end).filter(|&index| lines[index].role() == Some(Role::Aftermath));
        let hints = telling.lines.clone().chain(after).filter_map(|index| Some(lines[index].rule?.spec.class));
        let by_exit = diagnosis.exit_code.and_then(exit::meaning).map(|(_, class)| class);
        let mut classes = [telling.rule.spec.class].into_iter().chain(hints).chain(by_exit);
        diagnosis.class = classes.find(|&class| class != Class::Unknown).unwrap_or_default();
        let mut keys = BTreeSet::new();
        let has_own_fault = |block: &&&Block<'_>| block.rule.spec.priority >= telling.rule.spec.priority.min(60);
        for block in
            blocks.iter().filter(has_own_fault).filter(|block| keys.insert(block.key(lines, mask))).take(MAX_FAULTS)
        {
            let numbers = [block.lines.start, block.lines.end - 1].map(|index| lines[index].number);
            diagnosis.faults.push(Fault { title: block.title(lines), lines: numbers });
        }
    }

    fn step_name(&self, job: &Job, region: &Region) -> Option<String> {
        let last = region.ending.or(region.lines.clone().last()).filter(|_| self.transcript.source == Source::Log);
        let number = last.map(|index| self.transcript.lines[index].number);
        let holds_it = |lines: [u64; 2]| number.is_some_and(|number| (lines[0]..=lines[1]).contains(&number));
        let located = job.steps.iter().find(|step| region.has_failed && step.lines.is_some_and(holds_it));
        located.or_else(|| job.steps.iter().find(|step| step.conclusion.is_red())).map(|step| step.name.clone())
    }
}

/// GitHub's notice that a job ran out of time or lost its runner.
struct Stoppage<'s, 'r> {
    study: &'s Study<'r>,
    index: usize,
    class: Class,
}

fn stoppage(message: &str) -> Option<Class> {
    match messages::cause(message)? {
        CauseKind::Timeout => Some(Class::Timeout),
        CauseKind::RunnerLost => Some(Class::Runner),
        _ => None,
    }
}

impl Stoppage<'_, '_> {
    /// The excerpt is what the job was doing when it was stopped.
    fn explain(&self, job: &Job, mask: &Mask, of_log: &Study<'_>, diagnosis: &mut Diagnosis) {
        let notice = self.study.transcript.quote(self.index);
        let message = self.study.transcript.lines[self.index].body();
        diagnosis.title = message.split_inclusive(". ").next().unwrap_or(message).trim_end().to_owned();
        // Two jobs that hang are two faults, but a lost runner has nothing to do with its job or its own name.
        let family = names::family(job.summary.job.as_deref().unwrap_or_default());
        let what_hung = message.split('\'').nth(1).unwrap_or(&family);
        let key = (self.class == Class::Timeout).then(|| mask.name_key(what_hung));
        diagnosis.signature = Some(Signature::of(&(self.class, key)));
        (diagnosis.class, diagnosis.rule) = (self.class, None);
        diagnosis.faults = vec![Fault { title: diagnosis.title.clone(), lines: [notice.line; 2] }];
        let region = of_log.regions.last().filter(|region| region.has_failed);
        let mut last_words = region.map(|region| excerpt::tail(&of_log.transcript.lines, region)).unwrap_or_default();
        last_words.sort_unstable();
        diagnosis.excerpt = last_words.into_iter().map(|index| of_log.transcript.quote(index)).collect();
        if !diagnosis.excerpt.contains(&notice) {
            diagnosis.excerpt.push(notice);
        }
        diagnosis.step = region.and_then(|region| of_log.step_name(job, region)).or(diagnosis.step.take());
    }
}

fn name_generic(job: &Job, diagnosis: &mut Diagnosis) {
    let has_timed_out = job.summary.conclusion == Conclusion::TimedOut;
    diagnosis.generic = true;
    diagnosis.signature = Some(Signature::of(&(job.summary.run_id, diagnosis.exit_code, has_timed_out)));
    let by_exit = diagnosis.exit_code.and_then(exit::meaning).map(|(_, class)| class);
    diagnosis.class = if has_timed_out { Class::Timeout } else { by_exit.unwrap_or_default() };
    diagnosis.title = match (diagnosis.exit_code, &job.log) {
        _ if has_timed_out => "it ran out of time".to_owned(),
        (Some(code), _) => exit::describe(code),
        (None, Some(log)) if log.lines == 0 => "the log is empty".to_owned(),
        (None, Some(_)) => "nothing in the log says why".to_owned(),
        (None, None) => "there is no log, and no message says why".to_owned(),
    };
}
