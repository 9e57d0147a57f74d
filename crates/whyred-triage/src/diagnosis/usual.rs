//! Marks the lines that passing jobs print too.

use std::hash::BuildHasher;

use foldhash::HashSet;
use foldhash::quality::FixedState;
use whyred_model::Job;

use super::mask::Mask;
use super::transcript::{self, Transcript};
use crate::LogText;

pub(super) fn mark<L: LogText>(
    transcript: &mut Transcript<'_>,
    job: &Job,
    passing: &[(&Job, &L)],
) -> Result<(), L::Error> {
    if passing.is_empty() {
        return Ok(());
    }
    let mask = Mask::new(passing.iter().map(|(job, _)| *job).chain([job]));
    let mut masked = String::new();
    let mut shape = |body: &str| {
        masked.clear();
        mask.write_shape(body.trim_ascii(), &mut masked);
        FixedState::default().hash_one(&masked)
    };
    let mut usual = HashSet::default();
    for (other, log) in passing {
        for [first, last] in comparable_lines(job, other) {
            for lines in transcript::bounded(first, last) {
                log.visit(lines, &mut |_, text| _ = usual.insert(shape(transcript::body(transcript::kept(text)))))?;
            }
        }
    }
    for line in &mut transcript.lines {
        // A line of bare punctuation is part of whatever it stands in.
        line.is_usual = line.body().contains(char::is_alphabetic) && usual.contains(&shape(line.body()));
    }
    Ok(())
}

/// The passing job's run of the same steps, or else its whole log.
fn comparable_lines(job: &Job, passing: &Job) -> Vec<[u64; 2]> {
    let suspects = transcript::suspect_steps(job);
    let has_twin = |name: &str| passing.steps.iter().any(|step| step.name == name && step.lines.is_some());
    if suspects.is_empty() || !suspects.iter().all(|step| has_twin(&step.name)) {
        return passing.log.iter().map(|log| [1, log.lines]).collect();
    }
    let twins = passing.steps.iter().filter(|step| suspects.iter().any(|suspect| suspect.name == step.name));
    twins.filter_map(|step| step.lines).collect()
}
