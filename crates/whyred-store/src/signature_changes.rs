//! Maps a signature from earlier rules to its successors: the signatures that the same failure has now.
//!
//! Known issues and links name signatures, and new rules change them. So the store keeps, for each signature that has
//! changed, a few sample jobs that had it. Whatever signature a sample has today is a successor. A rule that is added
//! and then taken back therefore leaves no link between failures that it merged for a while.
//!
//! Before diagnoses are thrown away, all their jobs are noted as pending samples. Once those are diagnosed again, one
//! sample is kept for each successor.

use std::collections::{BTreeMap, BTreeSet};

use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use whyred_model::{Digest, JobId, Signature};
use whyred_query::Field;
use whyred_triage::Rules;

use crate::diagnosing::{SignatureChange, diagnose_all};
use crate::error::{Result, StoreError};
use crate::job_query::JobQuery;
use crate::snapshot::Snapshot;
use crate::stale::with_related;
use crate::store::Store;
use crate::write::Entries;

/// The key of a changed signature is this prefix and the signature. Its value lists the signature's [`Sample`]s.
const SETTLED: &str = "signatures/changed/";
/// The key of pending samples is this prefix, a signature and a hash of the value. The value lists the jobs that had
/// the signature.
pub(crate) const PENDING: &str = "signatures/pending/";
/// How many changes are followed for a signature whose samples have been deleted.
const MAX_HOPS: usize = 16;

/// A job that once had another signature.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Sample {
    job: JobId,
    /// The job's signature after the last reindex, which serves once the job has been deleted.
    signature: Signature,
}

/// Records the signatures of the jobs that were diagnosed by rules other than `rules`. Call it before they are
/// diagnosed again.
pub fn remember_signatures(store: &Store, rules: Digest) -> Result<()> {
    let holders = signature_holders(&store.snapshot()?, &JobQuery::diagnosed_by_other_rules(rules))?;
    store.put_entries(pending_samples(&holders))
}

/// Returns the signatures of the matching jobs, each with the ids of the jobs that have it.
pub fn signature_holders(snapshot: &Snapshot<'_>, query: &JobQuery) -> Result<BTreeMap<String, Vec<JobId>>> {
    let mut holders = BTreeMap::new();
    for (signature, jobs) in snapshot.values(&Field::Signature.column(), query)? {
        holders.insert(signature, snapshot.rows(&jobs)?.iter().map(|row| row.id).collect());
    }
    Ok(holders)
}

/// Returns the key-value entries that note jobs as pending samples of their signatures.
pub fn pending_samples(holders: &BTreeMap<String, Vec<JobId>>) -> Entries {
    let entry = |(signature, ids)| (format!("{PENDING}{signature}/{}", Digest::of_value(ids)), Some(encode(ids)));
    holders.iter().map(entry).collect()
}

/// Keeps one sample for each successor, from the pending samples that `rules` have diagnosed by now.
pub(crate) fn settle(store: &Store, rules: Digest) -> Result<()> {
    let pending = store.catalogue().entries(PENDING)?;
    if pending.is_empty() {
        return Ok(());
    }
    let snapshot = store.snapshot()?;
    let stale = snapshot.stale()?;
    let mut changes = Vec::new();
    let mut finished = Entries::new();
    for (key, json) in pending {
        let (old, ids) = decode_pending(&key, &json)?;
        let jobs = snapshot.resolve_all(&ids)?;
        snapshot.preload(&jobs)?;
        let mut is_done = jobs.is_disjoint(&stale);
        for no in &jobs - &stale {
            let job = snapshot.job(no)?;
            let Some(diagnosis) = &job.diagnosis else { continue };
            is_done &= diagnosis.rules == rules;
            changes.extend(diagnosis.signature.map(|new| SignatureChange { job: job.summary.id, old, new }));
        }
        if is_done {
            finished.insert(key, None);
        }
    }
    record(store, &changes)?;
    refresh_samples(store, &changes)?;
    store.put_entries(finished)
}

/// Notes the new signatures of those samples of earlier changes that have just changed again.
fn refresh_samples(store: &Store, changes: &[SignatureChange]) -> Result<()> {
    if changes.is_empty() {
        return Ok(());
    }
    let latest: BTreeMap<JobId, Signature> = changes.iter().map(|change| (change.job, change.new)).collect();
    let mut entries = Entries::new();
    for (key, json) in store.catalogue().entries(SETTLED)? {
        let mut samples: Vec<Sample> = serde_json::from_str(&json).map_err(unreadable)?;
        for sample in &mut samples {
            sample.signature = latest.get(&sample.job).copied().unwrap_or(sample.signature);
        }
        let refreshed = encode(&samples);
        if refreshed != json {
            entries.insert(key, Some(refreshed));
        }
    }
    store.put_entries(entries)
}

/// Adds a sample for each successor that has none yet.
pub(crate) fn record(store: &Store, changes: &[SignatureChange]) -> Result<()> {
    let changes: Vec<&SignatureChange> = changes.iter().filter(|change| change.old != change.new).collect();
    let mut samples = settled_samples(store, changes.iter().map(|change| change.old))?;
    let mut entries = Entries::new();
    for &SignatureChange { job, old, new } in changes {
        let known = samples.entry(old).or_default();
        if known.iter().all(|sample| sample.signature != new) {
            known.push(Sample { job, signature: new });
            entries.insert(format!("{SETTLED}{old}"), Some(encode(known)));
        }
    }
    store.put_entries(entries)
}

/// Returns, for each of these signatures that has changed, the other signatures that its failure has now.
pub fn successors(
    store: &Store,
    snapshot: &Snapshot<'_>,
    rules: &Rules,
    signatures: &BTreeSet<Signature>,
) -> Result<BTreeMap<Signature, BTreeSet<Signature>>> {
    let mut found: BTreeMap<Signature, BTreeSet<Signature>> = BTreeMap::new();
    // A pending sample is settled before its entry is removed, so this order of reading misses none.
    for (key, json) in store.catalogue().entries(PENDING)? {
        let (old, ids) = decode_pending(&key, &json)?;
        for id in ids.into_iter().filter(|_| signatures.contains(&old)) {
            found.entry(old).or_default().extend(current_signature(snapshot, id)?);
        }
    }
    for (old, samples) in settled_samples(store, signatures.iter().copied())? {
        for sample in samples {
            let now = match current_signature(snapshot, sample.job)? {
                Some(now) => BTreeSet::from([now]),
                None => follow_deleted_sample(store, snapshot, sample.signature)?,
            };
            found.entry(old).or_default().extend(now);
        }
    }
    for change in changes_before_a_reindex(snapshot, rules, signatures)? {
        found.entry(change.old).or_default().insert(change.new);
    }
    found.retain(|old, new| {
        new.remove(old);
        !new.is_empty()
    });
    Ok(found)
}

fn current_signature(snapshot: &Snapshot<'_>, id: JobId) -> Result<Option<Signature>> {
    let Some(no) = snapshot.resolve(id)? else { return Ok(None) };
    Ok(snapshot.job(no)?.diagnosis.as_ref().and_then(|diagnosis| diagnosis.signature))
}

/// Returns what a reindex would change these signatures to. Nothing is stored.
///
/// New jobs get their signatures from the rules in force at once, and stored jobs only with a reindex. Until then,
/// the last stored job of each signature is diagnosed on the spot to link the two.
fn changes_before_a_reindex(
    snapshot: &Snapshot<'_>,
    rules: &Rules,
    signatures: &BTreeSet<Signature>,
) -> Result<Vec<SignatureChange>> {
    let mut jobs = RoaringBitmap::new();
    for signature in signatures {
        let having = JobQuery::is(Field::Signature.column(), signature);
        jobs.extend(snapshot.find(&JobQuery::diagnosed_by_other_rules(rules.digest()).and(having))?.max());
    }
    if jobs.is_empty() {
        return Ok(Vec::new());
    }
    // A copy of the rules frees its regexes afterwards.
    Ok(diagnose_all(snapshot, &rules.uncompiled_copy(), &with_related(snapshot, &jobs)?, &|| false)?.changes)
}

/// Returns the last signature of a deleted sample, and the signatures that it has become since.
///
/// A signature is not followed where it has split, since nothing tells any more which part the sample belonged to.
fn follow_deleted_sample(
    store: &Store,
    snapshot: &Snapshot<'_>,
    mut signature: Signature,
) -> Result<BTreeSet<Signature>> {
    let mut chain = BTreeSet::from([signature]);
    for _ in 0..MAX_HOPS {
        let samples = settled_samples(store, [signature])?.remove(&signature).unwrap_or_default();
        let [only] = samples[..] else { break };
        let now = current_signature(snapshot, only.job)?;
        signature = now.unwrap_or(only.signature);
        if !chain.insert(signature) || now.is_some() {
            break;
        }
    }
    Ok(chain)
}

/// Returns the stored samples of those signatures that have changed.
fn settled_samples(
    store: &Store,
    signatures: impl IntoIterator<Item = Signature>,
) -> Result<BTreeMap<Signature, Vec<Sample>>> {
    let signatures = BTreeSet::from_iter(signatures);
    let keys: Vec<String> = signatures.iter().map(|signature| format!("{SETTLED}{signature}")).collect();
    let mut samples = BTreeMap::new();
    if !keys.is_empty() {
        for (signature, json) in signatures.into_iter().zip(store.catalogue().entries_at(&keys)?) {
            if let Some(json) = json {
                samples.insert(signature, serde_json::from_str(&json).map_err(unreadable)?);
            }
        }
    }
    Ok(samples)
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
