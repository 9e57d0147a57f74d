//! Counts sets of jobs by their columns, without loading any job.

use std::collections::HashMap;
use std::sync::Arc;

use askama::Template;
use indexmap::IndexMap;
use roaring::RoaringBitmap;
use whyred_model::Conclusion;
use whyred_query::{Field, TOLERATED};
use whyred_service::Result;
use whyred_service::wording::number;
use whyred_store::{JobNo, JobQuery, JobRows, JobSet, Snapshot};

use crate::html::{Html, word};

/// All conclusions, the worst first.
const ORDER: [Conclusion; 7] = {
    use Conclusion::{Cancelled, Failure, Running, Skipped, Success, TimedOut, Unknown};
    [Failure, TimedOut, Running, Success, Cancelled, Skipped, Unknown]
};

/// The rows and conclusions of the jobs that a page is about. Its methods take subsets of those jobs.
pub(crate) struct FacetCounts {
    pub(crate) rows: JobRows,
    conclusions: Vec<(Conclusion, RoaringBitmap)>,
    /// The failed jobs that their runs were allowed to survive.
    pub(crate) tolerated: RoaringBitmap,
}

/// The number of jobs with each conclusion, the worst first. Conclusions that no job has are left out.
#[derive(Clone, Default, Template)]
#[template(path = "tally.html")]
pub(crate) struct Tally(pub(crate) Vec<(Conclusion, u64)>);

impl FacetCounts {
    /// Loads what the counts need about these jobs.
    pub(crate) fn new(snapshot: &Snapshot<'_>, jobs: &RoaringBitmap) -> Result<Self> {
        let mut by_name: HashMap<_, _> = snapshot.values_among(&Field::Conclusion, jobs)?.into_iter().collect();
        let conclusions = ORDER.map(|conclusion| (conclusion, by_name.remove(conclusion.name()).unwrap_or_default()));
        let is_tolerated = JobQuery::is(Field::Conclusion.alias_column(), TOLERATED);
        let tolerated = snapshot.find(&JobQuery::among(jobs).and(is_tolerated))?;
        Ok(Self { rows: snapshot.rows(jobs)?, conclusions: conclusions.into(), tolerated })
    }

    /// Counts these jobs by conclusion.
    pub(crate) fn tally(&self, jobs: &RoaringBitmap) -> Tally {
        let counts = self.conclusions.iter().map(|(conclusion, having)| (*conclusion, having.intersection_len(jobs)));
        Tally(counts.filter(|(_, count)| *count > 0).collect())
    }

    /// Returns the worst conclusion among a run's jobs, where a tolerated failure counts as a pass.
    pub(crate) fn outcome_of_run(&self, jobs: &RoaringBitmap) -> Conclusion {
        let all_tolerated = jobs.is_subset(&self.tolerated).then_some(Conclusion::Success);
        self.tally(&(jobs - &self.tolerated)).worst().or(all_tolerated).unwrap_or_default()
    }

    pub(crate) fn conclusion(&self, job: JobNo) -> Conclusion {
        self.conclusions
            .iter()
            .find(|(_, having)| having.contains(job))
            .map(|(conclusion, _)| *conclusion)
            .unwrap_or_default()
    }
}

/// Returns each job's values of a field.
pub(crate) fn values_by_job(
    snapshot: &Snapshot<'_>,
    field: &Field,
    jobs: &RoaringBitmap,
) -> Result<HashMap<JobNo, Vec<Arc<str>>>> {
    let mut values: HashMap<JobNo, Vec<Arc<str>>> = HashMap::new();
    for (value, having) in snapshot.values_among(field, jobs)? {
        let value = Arc::<str>::from(value);
        for job in &having {
            values.entry(job).or_default().push(value.clone());
        }
    }
    Ok(values)
}

/// Returns the matrix axes of some jobs. Named axes come first. Positional axes follow if some job has no named axis.
pub(crate) fn axis_fields(snapshot: &Snapshot<'_>, jobs: &JobSet) -> Result<Vec<Field>> {
    let keyed_fields = snapshot.keyed_fields(&jobs.query())?;
    let axes = keyed_fields.iter().filter_map(|name| name.strip_prefix("matrix."));
    let (mut positions, names): (Vec<&str>, Vec<&str>) = axes.partition(|axis| axis.parse::<u32>().is_ok());
    positions.sort_by_key(|position| position.len());
    let field = |axis: &&str| Field::Axis((*axis).to_owned());
    let has = |axis: &&str| JobQuery::has(field(axis).column());
    let lacks_names = JobQuery::Or(names.iter().map(has).collect()).negated();
    if let Some(first) = positions.first()
        && !snapshot.any(&jobs.query().and(has(first)).and(lacks_names))?
    {
        positions.clear();
    }
    Ok(names.iter().chain(&positions).map(field).collect())
}

impl Tally {
    /// Makes a tally from the number of jobs under the name of each conclusion.
    pub(crate) fn from_counts(counts: &IndexMap<String, u64>) -> Self {
        Self(ORDER.into_iter().filter_map(|conclusion| Some((conclusion, *counts.get(conclusion.name())?))).collect())
    }

    pub(crate) fn total(&self) -> u64 {
        self.0.iter().map(|(_, count)| count).sum()
    }

    /// Returns the number of jobs that failed or timed out.
    pub(crate) fn red(&self) -> u64 {
        self.0.iter().filter(|(conclusion, _)| conclusion.is_red()).map(|(_, count)| count).sum()
    }

    /// Returns the number of jobs that passed or failed.
    pub(crate) fn ended(&self) -> u64 {
        self.red()
            + self.0.iter().find(|(conclusion, _)| *conclusion == Conclusion::Success).map_or(0, |(_, count)| *count)
    }

    pub(crate) fn worst(&self) -> Option<Conclusion> {
        self.0.first().map(|(conclusion, _)| *conclusion)
    }

    /// Describes the counts, as in `2 failed, 3 passed`.
    pub(crate) fn words(&self) -> String {
        self.0
            .iter()
            .map(|&(conclusion, count)| format!("{} {}", number(count), word(conclusion)))
            .collect::<Vec<_>>()
            .join(", ")
    }

    fn entries(&self) -> impl Iterator<Item = (Html, String)> {
        self.0.iter().map(|&(conclusion, count)| (Html::icon(conclusion), number(count)))
    }
}
