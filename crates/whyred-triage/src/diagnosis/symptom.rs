//! Looks at a failure's lines for a sign that the runner, the network, the disk or a service has failed.

use std::sync::LazyLock;

use serde::Deserialize;
use whyred_model::{Class, Diagnosis, Fault, Job, Source, Symptom};

use crate::LogText;
use crate::pattern::Pattern;
use crate::prefix;

/// The source of the rules.
pub(crate) const SYMPTOMS: &str = include_str!("../../rules/symptoms.toml");
/// This many lines before the main fault, and at most this many of the fault itself, are looked at.
const LINES_BEFORE: u64 = 8;
const LINES_OF_FAULT: u64 = 60;
/// Of a longer line, this much of its start and of its end is looked at.
const BYTES_OF_LINE: usize = 1000;

/// The contents of `rules/symptoms.toml`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    assertion: Pattern,
    own_doing: Pattern,
    unknown_host: Pattern,
    provider_steps: Pattern,
    symptoms: Vec<SymptomRule>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SymptomRule {
    /// What went wrong, as a clause.
    text: String,
    #[serde(default)]
    strength: Strength,
    pattern: Pattern,
    #[cfg_attr(not(test), expect(dead_code, reason = "only the test reads the examples"))]
    examples: Vec<String>,
}

/// Says where a line must be for its symptom to be conclusive.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Strength {
    /// It can be anywhere in the excerpt or just before the main fault, since it makes other errors follow.
    Anywhere,
    /// It must be part of the main fault, or be in a step of the CI system's own. Tools recover from many such lines.
    #[default]
    InFault,
    /// It must be in a step of the CI system's own, since a job's own servers give such errors too.
    InProviderStep,
    /// It is never conclusive.
    Weak,
}

static TABLE: LazyLock<Table> = LazyLock::new(|| toml::from_str(SYMPTOMS).expect("tested"));

/// Returns the strongest symptom that a diagnosed job shows.
pub(super) fn find<L: LogText>(job: &Job, diagnosis: &Diagnosis, log: &L) -> Result<Option<Symptom>, L::Error> {
    if diagnosis.signature.is_none() {
        return Ok(None);
    }
    // What a test prints on its way to failing says little, so only its message counts.
    let is_of_code = has_fault_of_code(diagnosis);
    let mut lines = vec![(diagnosis.title.clone(), true)];
    if !is_of_code {
        lines.extend(lines_to_read(job, diagnosis, log)?);
    }
    lines.retain(|(text, _)| !TABLE.assertion.is_match(text));
    let is_in_provider_step = diagnosis.step.as_ref().is_some_and(|step| TABLE.provider_steps.is_match(step));
    let mut weak = None;
    for rule in &TABLE.symptoms {
        for (text, is_in_fault) in lines.iter().filter(|(text, _)| rule.pattern.is_match(text)) {
            let is_strong = match rule.strength {
                Strength::Anywhere => true,
                Strength::InFault => *is_in_fault || is_in_provider_step,
                Strength::InProviderStep => is_in_provider_step,
                Strength::Weak if *is_in_fault => return Ok(weak.or(Some(rule.symptom(false)))),
                Strength::Weak => false,
            };
            if is_strong && !TABLE.own_doing.is_match(text) && !is_of_code {
                let host_may_be_mistyped = !is_in_provider_step && TABLE.unknown_host.is_match(text);
                return Ok(Some(Symptom { host_may_be_mistyped, ..rule.symptom(true) }));
            }
            if *is_in_fault || diagnosis.generic {
                weak = weak.or(Some(rule.symptom(false)));
            }
        }
    }
    Ok(weak.or_else(|| of_class(diagnosis.class, is_in_provider_step)))
}

/// Returns true if the job has a fault that running it again would leave. A full disk can break anything.
fn has_fault_of_code(diagnosis: &Diagnosis) -> bool {
    let is_of_code = |fault: &Fault| matches!(fault.class, Class::Test | Class::Compile | Class::Lint);
    diagnosis.class != Class::Disk && (!diagnosis.tests.is_empty() || diagnosis.faults.iter().any(is_of_code))
}

/// Returns the symptom that a class alone amounts to.
fn of_class(class: Class, is_in_provider_step: bool) -> Option<Symptom> {
    let (text, is_conclusive) = match class {
        Class::Timeout if is_in_provider_step => ("the CI system's own step ran out of time", true),
        Class::Timeout => ("time ran out", false),
        Class::Memory => ("memory ran out", false),
        Class::Network => ("a transfer failed", false),
        Class::Disk => ("a limit of the file system was reached", false),
        Class::Runner => ("the runner could not run the job", false),
        _ => return None,
    };
    Some(Symptom {
        text: text.to_owned(),
        is_conclusive,
        is_about_a_service: !matches!(class, Class::Timeout | Class::Memory),
        host_may_be_mistyped: false,
    })
}

/// Returns the lines of the main fault, each with true, and those before it and in the excerpt, each with false.
fn lines_to_read<L: LogText>(job: &Job, diagnosis: &Diagnosis, log: &L) -> Result<Vec<(String, bool)>, L::Error> {
    let main = diagnosis.faults.first().filter(|_| !diagnosis.generic);
    let is_in_fault = |source, number| {
        main.is_some_and(|fault| fault.source == source && (fault.lines[0]..=fault.lines[1]).contains(&number))
    };
    let mut lines = Vec::new();
    let mut add = |source, number, text: &str| {
        let text = prefix::body(text.rsplit('\r').find(|piece| !piece.trim().is_empty()).unwrap_or_default());
        let (start, rest) = text.split_at(text.floor_char_boundary(BYTES_OF_LINE));
        let end = &rest[rest.ceil_char_boundary(rest.len().saturating_sub(BYTES_OF_LINE))..];
        lines.push(([start, end].concat(), is_in_fault(source, number)));
    };
    // An excerpt has only the start of a long line, so the lines are read from the log.
    let quoted = diagnosis.excerpt.iter().filter(|line| line.source == Source::Log).map(|line| line.line..=line.line);
    let around_fault =
        main.filter(|fault| fault.source == Source::Log).map(|&Fault { lines: [first, last], .. }| {
            first.saturating_sub(LINES_BEFORE).max(1)..=last.min(first + LINES_OF_FAULT)
        });
    let mut numbers = Vec::from_iter(quoted.chain(around_fault).flatten());
    numbers.sort_unstable();
    numbers.dedup();
    for run in numbers.chunk_by(|one, next| one + 1 == *next) {
        log.visit(run[0]..=run[run.len() - 1], &mut |number, text| add(Source::Log, number, text))?;
    }
    for (number, _, text) in job.annotation_lines().filter(|&(number, ..)| is_in_fault(Source::Annotation, number)) {
        add(Source::Annotation, number, text);
    }
    Ok(lines)
}

impl SymptomRule {
    fn symptom(&self, is_conclusive: bool) -> Symptom {
        Symptom { text: self.text.clone(), is_conclusive, is_about_a_service: true, host_may_be_mistyped: false }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_example_is_first_matched_by_its_own_rule() {
        for rule in &TABLE.symptoms {
            for example in &rule.examples {
                let first = TABLE.symptoms.iter().find(|rule| rule.pattern.is_match(example));
                assert_eq!(first.map(|first| &first.text), Some(&rule.text), "{example}");
                assert!(!TABLE.own_doing.is_match(example), "{example}");
            }
        }
        assert!(TABLE.provider_steps.is_match("Run actions/checkout@v4"));
    }
}
