//! Builds the lines at the top of a run's page, one for each failure.

use whyred_model::Blame;
use whyred_service::wording::count;
use whyred_triage::Failure;

use crate::badges::Badges;
use crate::card::anchor;

/// What a failure asks of its reader. The most pressing comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Urgency {
    NeedsALook,
    RunAgain,
    Excused,
}

/// One failure on one line.
pub(super) struct OverviewLine {
    pub(super) urgency: Urgency,
    pub(super) title: String,
    /// The id of the failure's card.
    pub(super) anchor: String,
    /// The number of its jobs in words.
    pub(super) jobs: String,
    pub(super) badges: Badges,
    pub(super) blame: Option<Blame>,
}

impl Urgency {
    pub(super) fn of(failure: &Failure) -> Self {
        if failure.verdict.kind.is_excuse() {
            Self::Excused
        } else if failure.attribution.blame == Blame::Infrastructure {
            Self::RunAgain
        } else {
            Self::NeedsALook
        }
    }

    /// Returns the CSS class and the label.
    pub(super) fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::NeedsALook => ("urgent", "Needs a look"),
            Self::RunAgain => ("again", "Run it again"),
            Self::Excused => ("excused", "Has an excuse"),
        }
    }
}

impl OverviewLine {
    pub(super) fn new(failure: &Failure) -> Self {
        let urgency = Urgency::of(failure);
        Self {
            urgency,
            title: failure.title.clone(),
            anchor: anchor(failure),
            jobs: count(failure.jobs.len() as u64, "job"),
            badges: Badges::new(failure.class, &failure.verdict),
            // Beside an excuse, `code` would read as this run's commit.
            blame: Some(failure.attribution.blame)
                .filter(|&blame| blame != Blame::Unknown && urgency != Urgency::Excused),
        }
    }
}
