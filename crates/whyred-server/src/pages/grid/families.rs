//! Sorts jobs into the matrices that they belong to.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use roaring::RoaringBitmap;
use whyred_model::Matrix;
use whyred_query::Field;

use crate::error::Result;
use crate::pages::census::{Census, covered};

/// The jobs of one matrix, in any number of runs.
pub(in crate::pages) struct Family {
    /// It has the repository too, where there are several.
    pub(in crate::pages) name: String,
    pub(in crate::pages) jobs: RoaringBitmap,
}

/// The matrices in `population` that have one of `matched`: those with the most failures first, then the largest.
pub(in crate::pages) fn families(
    census: &Census<'_>,
    matched: &RoaringBitmap,
    population: &RoaringBitmap,
) -> Result<Vec<Family>> {
    let population = covered(&census.split(&Field::Axis("1".to_owned()), population)?);
    let mut repos = census.split(&Field::Repo, &population)?;
    repos.push((String::new(), &population - covered(&repos)));
    repos.retain(|(_, jobs)| !jobs.is_disjoint(matched));
    let population = covered(&repos);
    let mut names = census.split(&Field::Job, &population)?;
    names.push((String::new(), &population - covered(&names)));

    let mut by_stem: BTreeMap<String, RoaringBitmap> = BTreeMap::new();
    let (bracketed, templated): (Vec<_>, Vec<_>) = names.into_iter().partition(|(name, _)| name.contains(['(', '[']));
    bracketed.iter().for_each(|(name, jobs)| *by_stem.entry(Matrix::family(name)).or_default() |= jobs);
    // A `name:` template puts the values anywhere in the name.
    let mut values = census.values(&Field::Matrix, &covered(&templated))?;
    for (name, job) in templated.iter().flat_map(|(name, jobs)| jobs.iter().map(move |job| (name, job))) {
        let mut own = values.remove(&job).unwrap_or_default();
        own.sort_by_key(|value| Reverse(value.len()));
        by_stem.entry(own.iter().fold(name.clone(), |stem, value| without_word(&stem, value))).or_default().insert(job);
    }

    let mut families = Vec::new();
    for (stem, of_stem) in by_stem.iter().filter(|(_, jobs)| !jobs.is_disjoint(matched)) {
        let stem = if stem.is_empty() { "unnamed jobs" } else { stem };
        for (repo, of_repo) in repos.iter().filter(|(_, jobs)| !jobs.is_disjoint(of_stem)) {
            let name = if repos.len() == 1 || repo.is_empty() { stem.to_owned() } else { format!("{stem} in {repo}") };
            families.extend(
                Some(Family { name, jobs: of_stem & of_repo }).filter(|family| !family.jobs.is_disjoint(matched)),
            );
        }
    }
    families.sort_by_cached_key(|family| {
        let tally = census.tally(&(&family.jobs & matched));
        Reverse((tally.red(), tally.total()))
    });
    Ok(families)
}

/// A short value may also be a part of another word, as `c` is of `check`.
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
