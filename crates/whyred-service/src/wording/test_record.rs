//! Describes the record of a test in short phrases.

use whyred_query::ColumnType;
use whyred_triage::TestRecord;

use super::{count, day, number, only_where, quantity};
use crate::TestOrder;

/// Returns the figure by which a test is ranked, and its unit.
pub fn test_rank(test: &TestRecord, order: TestOrder) -> (String, String) {
    match order {
        TestOrder::Failed => {
            (number(test.failed), format!("of {}{}", if test.estimated { "~" } else { "" }, number(test.ran)))
        }
        TestOrder::Flips => {
            let flips = test.flips + test.passed_on_retry;
            (number(flips), if flips == 1 { "flip" } else { "flips" }.to_owned())
        }
        TestOrder::Duration => (median(test).unwrap_or_else(|| "-".to_owned()), String::new()),
    }
}

/// Returns phrases that say how often, when and where a test has failed, and how long it takes.
pub fn test_facts(test: &TestRecord) -> Vec<String> {
    let runs = format!("{}{}", count(test.ran, "run"), if test.estimated { " (estimated)" } else { "" });
    let mut days = Vec::from_iter([test.first_failed, test.last_failed].into_iter().flatten().map(day));
    days.dedup();
    let facts = [
        Some(if test.failed == 0 {
            format!("never failed in {runs}")
        } else {
            format!("failed {} of {runs}", number(test.failed))
        }),
        only_where(&test.only_in, &str::to_owned).map(|conditions| format!("only where {conditions}")),
        (test.passed_on_retry > 0).then(|| format!("passed on a retry in {}", number(test.passed_on_retry))),
        (test.flips > 0).then(|| count(test.flips, "flip")),
        (!days.is_empty()).then(|| days.join(" to ")),
        median(test).map(|median| format!("takes {median}")),
        test.repo.clone(),
    ];
    facts.into_iter().flatten().collect()
}

fn median(test: &TestRecord) -> Option<String> {
    test.median_duration.map(|seconds| quantity(seconds, ColumnType::Duration))
}
