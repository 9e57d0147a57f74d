//! Renders the badges that show a failure's class and verdicts.

use askama::Template;
use whyred_model::{Class, VerdictKind};
use whyred_service::RankedFailure;
use whyred_service::wording::verdict_labels;
use whyred_triage::Verdict;

/// A failure's class and verdicts, each left out if it is unknown.
#[derive(Template)]
#[template(path = "badges.html")]
pub(crate) struct Badges {
    class: Class,
    /// Each verdict with its label.
    verdicts: Vec<(VerdictKind, String)>,
}

impl Badges {
    /// Builds the badges of a failure in one run.
    pub(crate) fn new(class: Class, verdict: &Verdict) -> Self {
        let known = Some(verdict.kind).filter(|&kind| kind != VerdictKind::Unknown);
        Self { class, verdicts: Vec::from_iter(known.map(|kind| (kind, kind.to_string()))) }
    }

    /// Builds the badges of a failure in any number of runs.
    pub(crate) fn of_ranked(failure: &RankedFailure) -> Self {
        Self { class: failure.class, verdicts: verdict_labels(failure) }
    }
}
