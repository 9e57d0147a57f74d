//! Sorts jobs into the matrices that they belong to.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use whyred_model::Matrix;
use whyred_query::Field;
use whyred_service::Result;
use whyred_store::{Bucket, JobQuery, JobSet, Snapshot};

use super::counts::{Counts, Population};

/// The jobs of one matrix, in any number of runs.
pub(crate) struct Family {
    /// The name that the jobs share. It includes the repository if there are several.
    pub(crate) name: String,
    pub(super) repo: Option<String>,
    /// Picks the family's jobs out of the population.
    pub(super) query: JobQuery,
    /// The number of its jobs.
    pub(crate) size: u64,
    /// The number of its matching jobs.
    pub(crate) matches: u64,
    /// The number of its matching jobs that failed or timed out.
    failures: u64,
}

/// The names of the jobs of one family, each with its counts. None stands for the jobs without a name.
type Members = Vec<(Option<String>, Counts)>;

/// Returns the matrices that have a matching job: those with the most failures first, then the largest.
pub(crate) fn families(snapshot: &Snapshot<'_>, population: &Population) -> Result<Vec<Family>> {
    let in_matrix = JobQuery::has(Field::Axis("1".to_owned()).column());
    let in_repo = |repo: &Option<String>| JobQuery::in_bucket(Field::Repo.column(), repo.as_deref());
    let repos = snapshot.counts_by(&[Field::Repo], &snapshot.narrowed(population.matched(), in_matrix.clone())?)?;
    if repos.is_empty() {
        return Ok(Vec::new());
    }
    let in_repos = JobQuery::Or(repos.iter().map(|bucket| in_repo(&bucket.key[0])).collect());
    let population = population.narrowed(snapshot, &in_matrix.clone().and(in_repos))?;
    let by_repo_and_name = population.counts_by(snapshot, &[Field::Repo, Field::Job])?;
    let mut sizes: BTreeMap<&str, u64> = BTreeMap::new();
    for (key, counts) in &by_repo_and_name {
        *sizes.entry(key[1].as_deref().unwrap_or_default()).or_default() += counts.all.total();
    }
    let stems = stems(snapshot, &population.all, &sizes)?;

    let mut by_stem_and_repo: BTreeMap<(&str, &Option<String>), Members> = BTreeMap::new();
    for (key, counts) in &by_repo_and_name {
        let stem = &stems[key[1].as_deref().unwrap_or_default()];
        by_stem_and_repo.entry((stem, &key[0])).or_default().push((key[1].clone(), counts.clone()));
    }
    let mut families = Vec::new();
    for ((stem, repo), members) in by_stem_and_repo {
        let stem = if stem.is_empty() { "unnamed jobs" } else { stem };
        let names = members.iter().map(|(name, _)| JobQuery::in_bucket(Field::Job.column(), name.as_deref()));
        let sum = |number: fn(&Counts) -> u64| members.iter().map(|(_, counts)| number(counts)).sum();
        families.push(Family {
            name: match repo {
                Some(repo) if repos.len() > 1 => format!("{stem} in {repo}"),
                _ => stem.to_owned(),
            },
            repo: repo.clone(),
            query: in_matrix.clone().and(in_repo(repo)).and(JobQuery::Or(names.collect())),
            size: sum(|counts| counts.all.total()),
            matches: sum(|counts| counts.matched.total()),
            failures: sum(|counts| counts.matched.red()),
        });
    }
    families.retain(|family| family.matches > 0);
    families.sort_by_key(|family| Reverse((family.failures, family.matches)));
    Ok(families)
}

/// Returns each job name without its matrix values. `sizes` has the names, each with its number of jobs.
fn stems<'a>(
    snapshot: &Snapshot<'_>,
    jobs: &JobSet,
    sizes: &BTreeMap<&'a str, u64>,
) -> Result<BTreeMap<&'a str, String>> {
    // A `name:` template puts the values anywhere in the name, so the values of such jobs are looked up.
    let templated: BTreeSet<&str> = sizes.keys().copied().filter(|name| !name.contains(['(', '['])).collect();
    let mut values = Vec::new();
    if !templated.is_empty() {
        let named = JobQuery::is_one_of(&Field::Job.column(), &templated);
        values = snapshot.counts_by(&[Field::Job, Field::Matrix], &snapshot.narrowed(jobs, named)?)?;
    }
    let stem = |name: &str| if templated.contains(name) { name.to_owned() } else { Matrix::family(name) };
    let mut stems: BTreeMap<&str, String> = sizes.keys().map(|&name| (name, stem(name))).collect();
    values.sort_by_key(|bucket| Reverse(bucket.key[1].as_ref().map(String::len)));
    for Bucket { key, count, .. } in &values {
        // A value that most jobs of a name lack is in that name by chance.
        if let [Some(name), Some(value)] = &key[..]
            && let Some(stem) = stems.get_mut(name.as_str())
            && 2 * count > sizes[name.as_str()]
        {
            *stem = without_word(stem, value);
        }
    }
    Ok(stems)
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
