//! Renders the badges that show a failure's class and verdict.

use askama::Template;
use whyred_model::{Class, VerdictKind};
use whyred_triage::Verdict;

/// A failure's class and verdict, each left out if it is unknown.
#[derive(Template)]
#[template(path = "badges.html")]
pub(crate) struct Badges {
    class: Option<Class>,
    verdict: Option<VerdictKind>,
}

impl Badges {
    pub(crate) fn new(class: Class, verdict: &Verdict) -> Self {
        Self {
            class: Some(class).filter(|&class| class != Class::Unknown),
            verdict: Some(verdict.kind).filter(|&kind| kind != VerdictKind::Unknown),
        }
    }
}
