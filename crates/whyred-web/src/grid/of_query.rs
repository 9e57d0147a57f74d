//! Chooses the matrix whose grid stands above the results of a query.

use jiff::Timestamp;
use whyred_query::{Expr, Field};
use whyred_service::{Result, Service};
use whyred_store::{JobSet, Snapshot, select};

use super::{Family, Grid, GridSpec, Population, families};
use crate::page::Choice;
use crate::refiner::{Refiner, is_filter_on};

const MATRICES_OFFERED: usize = 100;

impl Grid {
    /// Builds the grid of failure rates for a query's matches. The rates are out of the jobs that pass the query's
    /// filters on place and time.
    pub(crate) fn of_query(
        service: &Service,
        snapshot: &Snapshot<'_>,
        matched: &JobSet,
        refiner: &Refiner,
        [matrix, rows, columns]: [&str; 3],
    ) -> Result<Option<Self>> {
        let filter = service.expand_saved(&refiner.query.filter)?;
        let names_a_run = |part: &&Expr| is_filter_on(part, &[Field::Run, Field::Pr, Field::Sha]);
        let scope = Expr::and(filter.conjuncts().iter().filter(names_a_run).cloned().chain([filter.scope()]));
        let all = select(snapshot, &scope, Timestamp::now(), service.deadline())?.or(matched);
        let population = &Population { all, matched: Some(matched.clone()) };
        let mut families = families(snapshot, population)?;
        let matches: u64 = families.iter().map(|family| family.matches).sum();
        families.retain(|family| family.size > 1);
        families.truncate(MATRICES_OFFERED);
        for family in families.iter().filter(|family| family.name == matrix).chain(&families) {
            if let Some(mut grid) =
                Self::new(snapshot, &GridSpec { family, population, axes: [rows, columns], refiner })?
            {
                let choice = |other: &Family| (other.name.clone(), format!("{} ({})", other.name, other.matches));
                grid.families = Choice::list(families.iter().map(choice), &family.name);
                grid.is_folded = matrix.is_empty() && family.matches * 5 < matches;
                return Ok(Some(grid));
            }
        }
        Ok(None)
    }
}
