//! Verdicts on stored jobs. Columns propose the jobs that can bear on one, and triage decides from their history.

use std::borrow::Cow;

use foldhash::{HashMap, HashSet};
use roaring::{MultiOps, RoaringBitmap};
use whyred_model::{Conclusion, VerdictKind};
use whyred_query::Field;
use whyred_triage::{History, Outline};

use crate::history::{common, ended_in, history, sharing, whole_repos, whole_runs};
use crate::{Result, Snapshot};

/// Two spellings of one commit agree in at least this many digits.
const SHORTEST_SHA: usize = 7;

/// A history that is ready to give the full verdict on each of `jobs`.
pub fn history_for_verdicts(snapshot: &dyn Snapshot, jobs: &RoaringBitmap) -> Result<History> {
    let jobs = &(jobs - ended_in(snapshot, |ending| ending == Conclusion::Success)?);
    let (roster, mut scope) = (snapshot.roster()?, kin(snapshot, jobs)?);
    let mut known = history(snapshot, &scope)?.0;
    // That a failure is new is told with the number of all runs before it.
    let is_first = |job: &Outline| job.signature.is_some() && known.witness(job, VerdictKind::Recurring).is_none();
    let firsts: RoaringBitmap =
        roster.rows(jobs).filter(|row| known.get(row.id).is_some_and(is_first)).map(|row| row.no).collect();
    if !firsts.is_empty() {
        scope |= whole_repos(snapshot, &firsts)?;
        known = history(snapshot, &scope)?.0;
    }
    snapshot.preload(jobs)?;
    known.recall(roster.rows(jobs).map(|row| row.id), |id| match snapshot.resolve(id)? {
        Some(no) => Ok::<_, crate::StoreError>(snapshot.job(no)?.diagnosis.clone()),
        None => Ok(None),
    })?;
    Ok(known)
}

/// All jobs for which this verdict holds.
pub(crate) fn with_verdict(snapshot: &dyn Snapshot, kind: VerdictKind) -> Result<RoaringBitmap> {
    let having = |field: Field| {
        Ok::<_, crate::StoreError>(snapshot.column(&field.column())?.iter().map(|(_, jobs)| jobs).union())
    };
    let (suspects, scope) = match kind {
        VerdictKind::Known | VerdictKind::Unknown => return Ok(RoaringBitmap::new()),
        VerdictKind::Flaky => {
            let suspects = with_both_outcomes(snapshot)?;
            (suspects.clone(), whole_runs(snapshot, &suspects, &whole_repos(snapshot, &suspects)?)?)
        }
        VerdictKind::Inherited => {
            let suspects = having(Field::Signature)? & having(Field::Base)?;
            (suspects.clone(), kin(snapshot, &suspects)?)
        }
        VerdictKind::Recurring => (having(Field::Signature)?, having(Field::Signature)?),
        VerdictKind::New => {
            let suspects = having(Field::Signature)? - with_verdict(snapshot, VerdictKind::Recurring)?;
            (suspects.clone(), whole_repos(snapshot, &suspects)?)
        }
    };
    let (history, numbers) = history(snapshot, &scope)?;
    let numbered = history.jobs().iter().map(|job| (job, numbers[&job.id]));
    Ok(numbered
        .filter(|&(job, no)| suspects.contains(no) && history.witness(job, kind).is_some())
        .map(|(_, no)| no)
        .collect())
}

/// The jobs of the same repositories that share a name or a signature with one of `jobs`.
fn kin(snapshot: &dyn Snapshot, jobs: &RoaringBitmap) -> Result<RoaringBitmap> {
    let alike = |field| sharing(snapshot, jobs, field, |value| Cow::Borrowed(value));
    Ok(((alike(&Field::Job)? | alike(&Field::Signature)?) & whole_repos(snapshot, jobs)?) | jobs)
}

/// The jobs that failed or passed on a commit on which one of their name did the other.
fn with_both_outcomes(snapshot: &dyn Snapshot) -> Result<RoaringBitmap> {
    let (red, passed) =
        (ended_in(snapshot, Conclusion::is_red)?, ended_in(snapshot, |ending| ending == Conclusion::Success)?);
    let mut name_of = vec![0u32; snapshot.roster()?.all().max().map_or(0, |last| last as usize + 1)];
    for (name, (_, jobs)) in (1..).zip(snapshot.column(&Field::Job.column())?.iter()) {
        jobs.iter().for_each(|job| name_of[job as usize] = name);
    }
    let shas = snapshot.column(&Field::Sha.column())?;
    let mut commits: HashMap<Vec<u8>, Vec<&RoaringBitmap>> = HashMap::default();
    for (sha, jobs) in shas.iter() {
        commits.entry(sha.as_bytes()[..sha.len().min(SHORTEST_SHA)].to_ascii_lowercase()).or_default().push(jobs);
    }
    let mut found = Vec::new();
    for jobs in commits.into_values().map(MultiOps::union) {
        let names = |among| common(&jobs, among).iter().map(|job| name_of[job as usize]).collect::<HashSet<u32>>();
        let failed = names(&red);
        if !failed.is_empty() {
            let both = &failed & &names(&passed);
            found.extend(jobs.iter().filter(|&job| both.contains(&name_of[job as usize])));
        }
    }
    found.sort_unstable();
    Ok(found.into_iter().collect())
}
