//! Known issues, and which of a job's errors each accounts for.

use std::collections::HashSet;
use std::convert::Infallible;

use whyred_model::{Diagnosis, Fault, Job, JobId, VerdictKind};
use whyred_query::{Expr, Field, Matcher, TextColumn};

use crate::Evidence;

/// A saved query with an issue link.
pub struct KnownIssue {
    pub name: String,
    pub issue: String,
    pub remedy: Option<String>,
    /// With its saved queries replaced by their filters.
    pub filter: Expr,
    /// At least those of its matches that are being explained.
    pub jobs: HashSet<JobId>,
}

impl KnownIssue {
    fn covers(&self, diagnosis: &Diagnosis, fault: &Fault) -> bool {
        let [first, last] = fault.lines;
        let quoted = diagnosis.excerpt.iter().filter(|line| (first..=last).contains(&line.line));
        let texts: Vec<&str> = quoted.map(|line| line.text.as_str()).chain([fault.title.as_str()]).collect();
        let mut answers = self
            .filter
            .wanted()
            .into_iter()
            .filter_map(|leaf| match leaf {
                Expr::Text(term) => {
                    let matcher = Matcher::new(term);
                    let column = TextColumn::Annotation(whyred_model::Level::Error);
                    // The texts are short, so no deadline is needed.
                    Some(
                        texts
                            .iter()
                            .any(|text| matcher.is_match(text, column, &|| Ok::<_, Infallible>(())) == Ok(true)),
                    )
                }
                Expr::Filter(filter) if *filter.field() == Field::Test => {
                    let is_here = |test: &&String| {
                        texts.iter().any(|text| {
                            test.ends_with(text.split(": ").next().unwrap_or_default()) || text.contains(*test)
                        })
                    };
                    Some(diagnosis.tests.iter().filter(is_here).any(|test| filter.accepts(test)))
                }
                _ => None,
            })
            .peekable();
        // A query of filters alone, such as `signature:`, is about the failure as a whole.
        if answers.peek().is_none() { diagnosis.faults.first() == Some(fault) } else { answers.any(|answer| answer) }
    }
}

pub(crate) fn evidence(job: &Job, issues: &[KnownIssue]) -> Vec<Evidence> {
    let matching: Vec<&KnownIssue> = issues.iter().filter(|issue| issue.jobs.contains(&job.summary.id)).collect();
    let mut not_covered: Vec<String> = Vec::new();
    if let Some(diagnosis) = job.diagnosis.as_ref().filter(|_| !matching.is_empty()) {
        let is_left = |fault: &&Fault| !matching.iter().any(|issue| issue.covers(diagnosis, fault));
        not_covered.extend(diagnosis.faults.iter().filter(is_left).map(|fault| fault.title.clone()));
    }
    let evidence = |issue: &KnownIssue| Evidence {
        kind: VerdictKind::Known,
        text: format!("it matches saved:{}", issue.name),
        job: Some(job.summary.id),
        saved: Some(issue.name.clone()),
        issue: Some(issue.issue.clone()),
        remedy: issue.remedy.clone(),
        not_covered: not_covered.clone(),
    };
    matching.into_iter().map(evidence).collect()
}
