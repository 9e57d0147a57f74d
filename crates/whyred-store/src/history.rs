//! Triage's outline of stored jobs, put together from the roster and the columns.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use roaring::RoaringBitmap;
use whyred_query::{Field, GENERIC_COLUMN};
use whyred_triage::{History, Outline};

use crate::{JobNo, JobRow, Result, Snapshot};

/// The history of every repository that one of `jobs` belongs to. Jobs without one count as a repository.
pub(crate) fn history(snapshot: &dyn Snapshot, jobs: &RoaringBitmap) -> Result<History> {
    let roster = snapshot.roster()?;
    let scope = whole_repos(snapshot, jobs, roster.all())?;
    let values = |columns: &[String]| {
        let mut values: HashMap<JobNo, Vec<Arc<str>>> = HashMap::default();
        for column in columns {
            for (value, having) in snapshot.column(column)?.iter() {
                let value = Arc::from(value.as_str());
                (having & &scope).iter().for_each(|job| values.entry(job).or_default().push(Arc::clone(&value)));
            }
        }
        Ok::<_, crate::StoreError>(values)
    };
    let of = |field: Field| values(&[field.column()]);
    let (repos, runs, names, shas) = (of(Field::Repo)?, of(Field::Run)?, of(Field::Job)?, of(Field::Sha)?);
    let (branches, bases, prs, attempts) = (of(Field::Branch)?, of(Field::Base)?, of(Field::Pr)?, of(Field::Attempt)?);
    let (conclusions, signatures, mut matrices) = (of(Field::Conclusion)?, of(Field::Signature)?, of(Field::Matrix)?);
    let mut workflows = values(&[Field::Workflow.column(), Field::Workflow.alias_column()])?;
    let generic = values(&[GENERIC_COLUMN.to_owned()])?;
    let outline = |row: &JobRow| {
        let first = |values: &HashMap<JobNo, Vec<Arc<str>>>| values.get(&row.no).map(|values| values[0].clone());
        Outline {
            id: row.id,
            run_id: row.run_id,
            created: row.created_at().unwrap_or_default(),
            conclusion: first(&conclusions).and_then(|name| name.parse().ok()).unwrap_or_default(),
            has_log: !row.chunks.is_empty(),
            repo: first(&repos).map(|repo| repo.to_lowercase().into()),
            workflows: workflows.remove(&row.no).unwrap_or_default(),
            run: first(&runs),
            attempt: first(&attempts).and_then(|number| number.parse().ok()),
            name: first(&names),
            values: matrices.remove(&row.no).unwrap_or_default(),
            sha: first(&shas),
            branch: first(&branches),
            base: first(&bases),
            pr: first(&prs),
            signature: first(&signatures).filter(|_| first(&generic).is_none()).and_then(|hex| hex.parse().ok()),
        }
    };
    Ok(History::new(roster.rows(&scope).map(outline).collect()))
}

/// The same, ready to give the full verdict on each of `jobs`.
pub fn history_for_verdicts(snapshot: &dyn Snapshot, jobs: &RoaringBitmap) -> Result<History> {
    let mut history = history(snapshot, jobs)?;
    let ids: Vec<_> = snapshot.roster()?.rows(jobs).map(|row| row.id).collect();
    history.recall(ids, |id| match snapshot.resolve(id)? {
        Some(no) => Ok::<_, crate::StoreError>(snapshot.job(no)?.diagnosis.clone()),
        None => Ok(None),
    })?;
    Ok(history)
}

fn whole_repos(snapshot: &dyn Snapshot, jobs: &RoaringBitmap, all: &RoaringBitmap) -> Result<RoaringBitmap> {
    let column = snapshot.column(&Field::Repo.column())?;
    let touched = column.iter().filter(|(_, having)| !having.is_disjoint(jobs));
    let touched: HashSet<String> = touched.map(|(repo, _)| repo.to_lowercase()).collect();
    let (mut scope, mut homeless) = (RoaringBitmap::new(), all.clone());
    for (repo, having) in column.iter() {
        homeless -= having;
        if touched.contains(&repo.to_lowercase()) {
            scope |= having;
        }
    }
    Ok(if homeless.is_disjoint(jobs) { scope } else { scope | homeless })
}
