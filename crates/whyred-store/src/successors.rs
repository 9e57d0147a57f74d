//! Leads from a signature that other rules gave to the signatures that the same failure has now.
//!
//! Known issues and links name signatures, and new rules change them. So the store keeps, for each signature that has
//! changed, a few *witnesses*: jobs that had it. Whatever signature a witness has today is a successor. A rule that
//! is added and then taken back therefore leaves no link between failures that it merged for a while.
//!
//! Before diagnoses are thrown away, all their jobs are noted as pending witnesses. Once those are diagnosed again,
//! one witness is kept for each successor.

use std::collections::{BTreeMap, BTreeSet};

use roaring::{MultiOps, RoaringBitmap};
use serde::{Deserialize, Serialize};
use whyred_model::{Digest, JobId, Signature};
use whyred_query::{Field, RULES_COLUMN};
use whyred_triage::Rules;

use crate::diagnosing::foreseen_changes;
use crate::history::common;
use crate::{Backend, Diagnoses, Marks, Result, Snapshot, StoreError, Write};

/// The key goes on with a signature, and the value lists its [`Witness`]es.
const SETTLED: &str = "signatures/changed/";
/// The key goes on with a signature and a hash of the value, which lists the ids of the jobs that had the signature.
pub(crate) const PENDING: &str = "signatures/pending/";
/// How many changes are followed for a signature whose witnesses have been deleted.
const MAX_HOPS: usize = 16;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Witness {
    job: JobId,
    /// The job's signature after the last reindex, which serves once the job has been deleted.
    signature: Signature,
}

/// A job's signature has changed from the first to the second.
pub(crate) type Change = (JobId, Signature, Signature);

/// Notes the signatures of the jobs that other rules than `rules` have diagnosed. Call it before they are diagnosed anew.
pub fn remember_signatures(backend: &dyn Backend, rules: Digest) -> Result<()> {
    let snapshot = &*backend.snapshot()?;
    put(backend, pending_marks(snapshot, &diagnosed_otherwise(snapshot, rules)?)?)
}

/// The jobs that other rules than `rules` have diagnosed.
fn diagnosed_otherwise(snapshot: &dyn Snapshot, rules: Digest) -> Result<RoaringBitmap> {
    let (column, rules) = (snapshot.column(RULES_COLUMN)?, rules.to_string());
    Ok(column.iter().filter(|(digest, _)| *digest != rules).map(|(_, jobs)| jobs).union())
}

/// Notes all signatures, and makes every diagnosis due again. An upgrade calls it before it touches any job.
pub fn outdate_diagnoses(backend: &dyn Backend) -> Result<()> {
    let snapshot = backend.snapshot()?;
    let diagnosed = snapshot.column(RULES_COLUMN)?.iter().map(|(_, jobs)| jobs).union();
    put(backend, pending_marks(&*snapshot, &diagnosed)?)?;
    let (unread, as_of) = (diagnosed.iter().collect(), snapshot.generation());
    backend.put_diagnoses(Diagnoses { jobs: Vec::new(), unread, as_of, are_last: false })
}

/// The marks that make witnesses of these jobs.
pub(crate) fn pending_marks(snapshot: &dyn Snapshot, jobs: &RoaringBitmap) -> Result<Marks> {
    let (roster, mut marks) = (snapshot.roster()?, Marks::new());
    for (signature, holders) in snapshot.column(&Field::Signature.column())?.iter() {
        let ids: Vec<JobId> = roster.rows(&common(holders, jobs)).map(|row| row.id).collect();
        if !ids.is_empty() {
            marks.insert(format!("{PENDING}{signature}/{}", Digest::of_value(&ids)), Some(encode(&ids)));
        }
    }
    Ok(marks)
}

/// Keeps one witness for each successor, from the pending ones that `rules` have diagnosed by now.
pub(crate) fn settle(backend: &dyn Backend, rules: Digest) -> Result<()> {
    let pending = backend.marks(PENDING)?;
    if pending.is_empty() {
        return Ok(());
    }
    let snapshot = backend.snapshot()?;
    let (stale, mut changes, mut settled_keys) = (snapshot.stale(u32::MAX)?, Vec::new(), Marks::new());
    for (key, json) in pending {
        let (old, ids) = decode_pending(&key, &json)?;
        let jobs =
            ids.into_iter().filter_map(|id| snapshot.resolve(id).transpose()).collect::<Result<RoaringBitmap>>()?;
        snapshot.preload(&jobs)?;
        let mut is_done = jobs.is_disjoint(&stale);
        for no in &jobs - &stale {
            let job = snapshot.job(no)?;
            let Some(diagnosis) = &job.diagnosis else { continue };
            is_done &= diagnosis.rules == rules;
            changes.extend(diagnosis.signature.map(|new| (job.summary.id, old, new)));
        }
        settled_keys.extend(is_done.then_some((key, None)));
    }
    record(backend, &changes)?;
    put(backend, refreshed_witnesses(backend, &changes)?)?;
    put(backend, settled_keys)
}

/// The marks of earlier changes whose witnesses have just got other signatures, with those signatures.
fn refreshed_witnesses(backend: &dyn Backend, changes: &[Change]) -> Result<Marks> {
    let latest: BTreeMap<JobId, Signature> = changes.iter().map(|&(job, _, new)| (job, new)).collect();
    let mut marks = Marks::new();
    for (key, json) in if latest.is_empty() { BTreeMap::new() } else { backend.marks(SETTLED)? } {
        let mut witnesses: Vec<Witness> = serde_json::from_str(&json).map_err(unreadable)?;
        for witness in &mut witnesses {
            witness.signature = latest.get(&witness.job).copied().unwrap_or(witness.signature);
        }
        let refreshed = encode(&witnesses);
        marks.extend((refreshed != json).then_some((key, Some(refreshed))));
    }
    Ok(marks)
}

/// Adds a witness for each successor that has none yet.
pub(crate) fn record(backend: &dyn Backend, changes: &[Change]) -> Result<()> {
    let changes: Vec<&Change> = changes.iter().filter(|(_, old, new)| old != new).collect();
    let mut witnesses = settled(backend, changes.iter().map(|&&(_, old, _)| old))?;
    let mut marks = Marks::new();
    for &(job, old, signature) in changes {
        let known = witnesses.entry(old).or_default();
        if known.iter().all(|witness| witness.signature != signature) {
            known.push(Witness { job, signature });
            marks.insert(format!("{SETTLED}{old}"), Some(encode(known)));
        }
    }
    put(backend, marks)
}

/// For each of these signatures that has changed, the other signatures that its failure has now.
pub fn successors(
    backend: &dyn Backend,
    snapshot: &dyn Snapshot,
    rules: &Rules,
    signatures: &BTreeSet<Signature>,
) -> Result<BTreeMap<Signature, BTreeSet<Signature>>> {
    let current = |id: JobId| match snapshot.resolve(id)? {
        Some(no) => Ok::<_, StoreError>(snapshot.job(no)?.diagnosis.as_ref().and_then(|diagnosis| diagnosis.signature)),
        None => Ok(None),
    };
    let mut found: BTreeMap<Signature, BTreeSet<Signature>> = BTreeMap::new();
    // A pending witness is settled before its mark is removed, so this order of reading misses none.
    for (key, json) in backend.marks(PENDING)? {
        let (old, ids) = decode_pending(&key, &json)?;
        for id in ids.into_iter().filter(|_| signatures.contains(&old)) {
            found.entry(old).or_default().extend(current(id)?);
        }
    }
    for (old, witnesses) in settled(backend, signatures.iter().copied())? {
        for Witness { job, signature } in witnesses {
            let now = match current(job)? {
                Some(now) => BTreeSet::from([now]),
                None => without_witness(backend, signature, &current)?,
            };
            found.entry(old).or_default().extend(now);
        }
    }
    for (_, old, new) in changes_before_a_reindex(snapshot, rules, signatures)? {
        found.entry(old).or_default().insert(new);
    }
    found.retain(|old, new| {
        new.remove(old);
        !new.is_empty()
    });
    Ok(found)
}

/// New jobs get their signatures from the rules in force at once, and stored ones only with a reindex. Until then,
/// the last stored job of each signature is diagnosed on the spot to link the two.
fn changes_before_a_reindex(
    snapshot: &dyn Snapshot,
    rules: &Rules,
    signatures: &BTreeSet<Signature>,
) -> Result<Vec<Change>> {
    let outdated = diagnosed_otherwise(snapshot, rules.digest())?;
    if outdated.is_empty() {
        return Ok(Vec::new());
    }
    let column = snapshot.column(&Field::Signature.column())?;
    let wanted = column.iter().filter(|(text, _)| text.parse().is_ok_and(|signature| signatures.contains(&signature)));
    let jobs: RoaringBitmap = wanted.filter_map(|(_, holders)| common(holders, &outdated).max()).collect();
    if jobs.is_empty() { Ok(Vec::new()) } else { foreseen_changes(snapshot, rules, &jobs) }
}

/// The signature of a deleted witness, and what has become of it. It is not followed where it has split, since
/// nothing tells any more which part the witness belonged to.
fn without_witness(
    backend: &dyn Backend,
    mut signature: Signature,
    current: &dyn Fn(JobId) -> Result<Option<Signature>>,
) -> Result<BTreeSet<Signature>> {
    let mut chain = BTreeSet::from([signature]);
    for _ in 0..MAX_HOPS {
        let witnesses = settled(backend, [signature])?.remove(&signature).unwrap_or_default();
        let [only] = witnesses[..] else { break };
        let now = current(only.job)?;
        signature = now.unwrap_or(only.signature);
        if !chain.insert(signature) || now.is_some() {
            break;
        }
    }
    Ok(chain)
}

fn settled(
    backend: &dyn Backend,
    signatures: impl IntoIterator<Item = Signature>,
) -> Result<BTreeMap<Signature, Vec<Witness>>> {
    let signatures = BTreeSet::from_iter(signatures);
    let keys: Vec<String> = signatures.iter().map(|signature| format!("{SETTLED}{signature}")).collect();
    let values = if keys.is_empty() { Vec::new() } else { backend.marks_at(&keys)? };
    let stored = signatures.into_iter().zip(values).filter_map(|(signature, json)| Some((signature, json?)));
    stored.map(|(signature, json)| Ok((signature, serde_json::from_str(&json).map_err(unreadable)?))).collect()
}

fn decode_pending(key: &str, json: &str) -> Result<(Signature, Vec<JobId>)> {
    let signature = key.strip_prefix(PENDING).unwrap_or(key).split('/').next().unwrap_or_default();
    Ok((signature.parse().map_err(unreadable)?, serde_json::from_str(json).map_err(unreadable)?))
}

fn encode(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("ids and signatures are strings")
}

fn unreadable(why: impl std::fmt::Display) -> StoreError {
    StoreError::Failed(format!("cannot read the record of a changed signature: {why}"))
}

fn put(backend: &dyn Backend, marks: Marks) -> Result<()> {
    if marks.is_empty() { Ok(()) } else { backend.commit(Write { marks, ..Write::default() }).map(drop) }
}
