//! Counts how many jobs of each failure have an excuse, so that a failure is not judged by one of its jobs.

use std::collections::HashMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use whyred_model::VerdictKind;
use whyred_query::{Expr, Field, Filter};
use whyred_store::{JobSet, Snapshot, matching};

use crate::Service;
use crate::error::Result;

/// The share of a request's time after which no more excuses are counted.
const TIME_SHARE: f64 = 0.25;

/// The number of a failure's jobs for which a verdict holds.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct VerdictCount {
    pub kind: VerdictKind,
    pub count: u64,
}

impl Service {
    /// Counts the excuses of these jobs by signature. An excuse that there is no time to count is left out, with a
    /// warning.
    pub(crate) fn excuses_by_signature(
        &self,
        snapshot: &Snapshot<'_>,
        jobs: &JobSet,
        warnings: &mut Vec<String>,
    ) -> Result<HashMap<String, Vec<VerdictCount>>> {
        let mut excuses: HashMap<String, Vec<VerdictCount>> = HashMap::new();
        for &kind in VerdictKind::ALL.iter().filter(|kind| kind.is_excuse()) {
            let filter = Expr::or(Filter::equal_to(&Field::Conclusion, kind.name()).map(Expr::Filter));
            let deadline = self.deadline_at(TIME_SHARE);
            let excused = matching(snapshot, &self.expand_saved(&filter)?, jobs.query(), Timestamp::now(), deadline)?;
            if excused.partial {
                warnings.push("time ran out, so more of these failures may have an excuse; add a filter".to_owned());
                break;
            }
            for (signature, count) in snapshot.value_counts(&Field::Signature, &excused.jobs.into())? {
                excuses.entry(signature).or_default().push(VerdictCount { kind, count });
            }
        }
        Ok(excuses)
    }
}
