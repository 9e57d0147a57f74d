//! Verdicts on stored jobs. Columns propose the jobs that can bear on one, and triage decides from their history.

use std::iter::repeat;

use foldhash::{HashMap, HashSet};
use roaring::{MultiOps, RoaringBitmap};
use whyred_model::{Conclusion, VerdictKind};
use whyred_query::{Field, INHERITED_COLUMN};
use whyred_triage::{History, Outline};

use crate::history::{common, ended_in, history, interruptible_history, sharing, whole_repos, whole_runs};
use crate::{Deadline, JobNo, Result, Snapshot};

/// Two spellings of one commit agree in at least this many digits.
const SHORTEST_SHA: usize = 7;

/// A history that is ready to give the full verdict on each of `jobs`.
pub fn history_for_verdicts(snapshot: &dyn Snapshot, jobs: &RoaringBitmap) -> Result<History> {
    let jobs = &(jobs - ended_in(snapshot, |ending| ending == Conclusion::Success)?);
    // Whether a signature has recovered on a re-run shows in the other runs of the jobs that had it.
    let with_signatures = kin(snapshot, jobs, Field::Signature)?;
    let (roster, mut scope) = (snapshot.roster()?, kin(snapshot, &with_signatures, Field::Job)?);
    let mut known = history(snapshot, &scope)?.0;
    // That a failure is new is told with the number of all runs before it.
    let is_first = |job: &Outline| job.signature.is_some() && known.witness(job, VerdictKind::Recurring).is_none();
    let firsts: RoaringBitmap =
        roster.rows(jobs).filter(|row| known.get(row.id).is_some_and(is_first)).map(|row| row.no).collect();
    if !firsts.is_empty() {
        scope |= whole_repos(snapshot, &firsts)?;
        known = history(snapshot, &scope)?.0;
    }
    Ok(known)
}

/// All jobs for which this verdict holds.
pub(crate) fn with_verdict(
    snapshot: &dyn Snapshot,
    kind: VerdictKind,
    deadline: Deadline<'_>,
) -> Result<RoaringBitmap> {
    deadline.check()?;
    let having = |field: Field| {
        Ok::<_, crate::StoreError>(snapshot.column(&field.column())?.iter().map(|(_, jobs)| jobs).union())
    };
    let (suspects, scope) = match kind {
        VerdictKind::Flaky => {
            let suspects = with_both_outcomes(snapshot)? | of_repeated_runs(snapshot)?;
            (suspects.clone(), whole_runs(snapshot, &suspects, &whole_repos(snapshot, &suspects)?)?)
        }
        VerdictKind::Inherited => {
            let suspects = snapshot.column(INHERITED_COLUMN)?.iter().map(|(_, jobs)| jobs).union();
            (suspects.clone(), kin(snapshot, &suspects, Field::Job)?)
        }
        VerdictKind::Recurring => (having(Field::Signature)?, having(Field::Signature)?),
        VerdictKind::New => {
            let suspects = having(Field::Signature)? - with_verdict(snapshot, VerdictKind::Recurring, deadline)?;
            (suspects.clone(), whole_repos(snapshot, &suspects)?)
        }
        _ => return Ok(RoaringBitmap::new()),
    };
    let (history, numbers) = interruptible_history(snapshot, &scope, &|| deadline.check())?;
    let mut found = RoaringBitmap::new();
    for (job, no) in history.jobs().iter().map(|job| (job, numbers[&job.id])).filter(|&(_, no)| suspects.contains(no)) {
        deadline.check()?;
        found.extend(history.witness(job, kind).map(|_| no));
    }
    Ok(found)
}

/// The jobs that share their repository and their value of `field` with one of `jobs`, and `jobs` themselves.
fn kin(snapshot: &dyn Snapshot, jobs: &RoaringBitmap, field: Field) -> Result<RoaringBitmap> {
    let repos = snapshot.column(&Field::Repo.column())?;
    let mut spellings: HashMap<String, RoaringBitmap> = HashMap::default();
    repos.iter().for_each(|(repo, members)| *spellings.entry(repo.to_lowercase()).or_default() |= members);
    let mut repos: Vec<RoaringBitmap> = spellings.into_values().collect();
    repos.push(snapshot.roster()?.all() - repos.iter().union());
    let repo_of: HashMap<JobNo, usize> =
        repos.iter().enumerate().flat_map(|(repo, members)| (members & jobs).into_iter().zip(repeat(repo))).collect();

    let mut found = vec![jobs.clone()];
    for (_, having) in snapshot.column(&field.column())?.iter() {
        let homes: HashSet<usize> = common(having, jobs).iter().filter_map(|job| repo_of.get(&job)).copied().collect();
        found.extend(homes.into_iter().map(|repo| common(having, &repos[repo])));
    }
    Ok(found.union())
}

/// The jobs of every run that has a second attempt. Such jobs test one commit, even if they do not name it.
fn of_repeated_runs(snapshot: &dyn Snapshot) -> Result<RoaringBitmap> {
    let attempts = snapshot.column(&Field::Attempt.column())?;
    let repeats = attempts.iter().filter(|(attempt, _)| attempt != "1").map(|(_, jobs)| jobs).union();
    sharing(snapshot, &repeats, &Field::Run, |run| run.into())
}

/// The jobs of one name and one commit, where one of them failed and another passed.
fn with_both_outcomes(snapshot: &dyn Snapshot) -> Result<RoaringBitmap> {
    let roster = snapshot.roster()?;
    // By job number. Names and commits count from 1.
    let mut keys = vec![(0u32, 0u32); roster.all().max().map_or(0, |last| last as usize + 1)];
    for (name, (_, jobs)) in (1..).zip(snapshot.column(&Field::Job.column())?.iter()) {
        jobs.iter().for_each(|job| keys[job as usize].0 = name);
    }
    let mut commits: HashMap<Vec<u8>, u32> = HashMap::default();
    // A pull request's merge commit takes the place of its head.
    let (heads, merges) = (snapshot.column(&Field::Sha.column())?, snapshot.column(&Field::Sha.alias_column())?);
    for (next, (sha, jobs)) in (1..).zip(heads.iter().chain(merges.iter())) {
        let commit = *commits.entry(sha.as_bytes()[..sha.len().min(SHORTEST_SHA)].to_ascii_lowercase()).or_insert(next);
        jobs.iter().for_each(|job| keys[job as usize].1 = commit);
    }
    let key = |job: JobNo| keys[job as usize];
    let (red, passed) =
        (ended_in(snapshot, Conclusion::is_red)?, ended_in(snapshot, |ending| ending == Conclusion::Success)?);
    let failed: HashSet<_> = red.iter().map(key).filter(|&(_, commit)| commit != 0).collect();
    let both: HashSet<_> = passed.iter().map(key).filter(|key| failed.contains(key)).collect();
    Ok(roster.all().iter().filter(|&job| both.contains(&key(job))).collect())
}
