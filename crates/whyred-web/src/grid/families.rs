//! Sorts jobs into the matrices that they belong to.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use roaring::RoaringBitmap;
use whyred_model::Matrix;
use whyred_query::Field;
use whyred_service::Result;

use crate::facet_counts::{FacetCounts, union_of};

/// The jobs of one matrix, in any number of runs.
pub(crate) struct Family {
    /// The name that the jobs share. It includes the repository if there are several.
    pub(crate) name: String,
    pub(crate) jobs: RoaringBitmap,
}

/// Returns the matrices in `population` that have a job of `matched`: those with the most failures first, then the
/// largest.
pub(crate) fn families(
    facet_counts: &FacetCounts<'_>,
    matched: &RoaringBitmap,
    population: &RoaringBitmap,
) -> Result<Vec<Family>> {
    let population = union_of(&facet_counts.split(&Field::Axis("1".to_owned()), population)?);
    let mut repos = facet_counts.split(&Field::Repo, &population)?;
    repos.push((String::new(), &population - union_of(&repos)));
    repos.retain(|(_, jobs)| !jobs.is_disjoint(matched));
    let population = union_of(&repos);
    let mut names = facet_counts.split(&Field::Job, &population)?;
    names.push((String::new(), &population - union_of(&names)));

    let mut by_stem: BTreeMap<String, RoaringBitmap> = BTreeMap::new();
    let (bracketed, templated): (Vec<_>, Vec<_>) = names.into_iter().partition(|(name, _)| name.contains(['(', '[']));
    for (name, jobs) in &bracketed {
        *by_stem.entry(Matrix::family(name)).or_default() |= jobs;
    }
    // A `name:` template puts the values anywhere in the name.
    let mut values = facet_counts.values(&Field::Matrix, &union_of(&templated))?;
    for (name, job) in templated.iter().flat_map(|(name, jobs)| jobs.iter().map(move |job| (name, job))) {
        let mut own = values.remove(&job).unwrap_or_default();
        own.sort_by_key(|value| Reverse(value.len()));
        let stem = own.iter().fold(name.clone(), |stem, value| without_word(&stem, value));
        by_stem.entry(stem).or_default().insert(job);
    }

    let mut families = Vec::new();
    for (stem, of_stem) in by_stem.iter().filter(|(_, jobs)| !jobs.is_disjoint(matched)) {
        let stem = if stem.is_empty() { "unnamed jobs" } else { stem };
        for (repo, of_repo) in repos.iter().filter(|(_, jobs)| !jobs.is_disjoint(of_stem)) {
            let name = if repos.len() == 1 || repo.is_empty() { stem.to_owned() } else { format!("{stem} in {repo}") };
            let jobs = of_stem & of_repo;
            if !jobs.is_disjoint(matched) {
                families.push(Family { name, jobs });
            }
        }
    }
    families.sort_by_cached_key(|family| {
        let tally = facet_counts.tally(&(&family.jobs & matched));
        Reverse((tally.red(), tally.total()))
    });
    Ok(families)
}

/// Replaces `value` in a job's name with `…`. It skips a match inside another word, such as `c` in `check`.
fn without_word(name: &str, value: &str) -> String {
    let continues = |inner: Option<char>, outer: Option<char>| {
        inner.zip(outer).is_some_and(|(inner, outer)| inner.is_alphabetic() && outer.is_alphabetic())
    };
    let stands_alone = |&(at, _): &(usize, &str)| {
        !continues(value.chars().next(), name[..at].chars().next_back())
            && !continues(value.chars().next_back(), name[at + value.len()..].chars().next())
    };
    match name.match_indices(value).find(stands_alone) {
        Some((at, _)) => format!("{}…{}", &name[..at], &name[at + value.len()..]),
        None => name.to_owned(),
    }
}
