//! The documents through which a writer finds the jobs that a record may belong to: those of keys, and those of runs.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use whyred_model::{Digest, Facts, Record};
use whyred_store::records::stream_of;
use whyred_store::{JobNo, Result};

use crate::columns::digest_of;
use crate::documents::{Address, Condition, Document, Refresh, encode};
use crate::engine::Engine;
use crate::indices::Names;
use crate::query_dsl::{all_of, any_of, not, term, terms};
use crate::stored_job::{Member, StoredJob};

const RUNS_PER_QUERY: usize = 200;

/// The short hash of a record's key or of a stream's name, or a job's id. Most ids are made from a key, and so share its
/// document.
pub(crate) type LookupKey = u64;

/// The jobs that are listed under a key, each with the stamp of the write that listed it.
///
/// A job is listed before it is written. So a listed job may lack the key, but no job with the key is missed.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Listing(pub(crate) BTreeMap<JobNo, u64>);

impl Document for Listing {
    type Key = LookupKey;

    fn address(names: &Names, key: &LookupKey) -> Address {
        (names.catalogue.clone(), format!("key/{key:x}"))
    }

    fn fields(&self, _: &LookupKey) -> Result<Value> {
        Ok(json!({"last_job": self.0.keys().next_back()}))
    }
}

/// The sets of facts about a run, in the order of their JSON. The key is [`digest_of`] the provider's id for the run.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct RunFacts(pub(crate) Vec<Facts>);

impl Document for RunFacts {
    type Key = str;

    fn address(names: &Names, key: &str) -> Address {
        (names.catalogue.clone(), format!("run/{key}"))
    }

    fn fields(&self, key: &str) -> Result<Value> {
        Ok(json!({"kind": "run", "order": key}))
    }
}

impl RunFacts {
    /// Adds the facts that are not there yet. Returns true if there were any.
    pub(crate) fn extend<'a>(&mut self, facts: impl IntoIterator<Item = &'a Facts>) -> bool {
        let count = self.0.len();
        self.0.extend(facts.into_iter().cloned());
        self.0.sort_by_cached_key(encode);
        self.0.dedup();
        self.0.len() > count
    }
}

/// Returns the key of the document of the run that these facts are about.
pub(crate) fn run_key(facts: &Facts) -> String {
    digest_of(facts.provider_run_id.as_deref().unwrap_or_default())
}

/// Returns the keys under which a record can find related records, or its stream.
pub(crate) fn keys_of_record(record: &Record) -> impl Iterator<Item = LookupKey> {
    record.keys().into_iter().map(|key| key.digest).chain(stream_of(record)).map(Digest::short)
}

/// Returns all keys under which a job with these members may be listed.
pub(crate) fn keys_of(members: &[Member]) -> BTreeSet<LookupKey> {
    members.iter().flat_map(|member| keys_of_record(&member.record).chain(member.id.map(|id| id.0))).collect()
}

impl Engine {
    /// Reads the jobs that are listed under these keys.
    pub(crate) fn listed_jobs(&self, keys: &[LookupKey]) -> Result<Vec<StoredJob>> {
        let listings = self.get_all::<Listing>(keys)?.into_iter().flatten();
        let numbers: BTreeSet<JobNo> = listings.flat_map(|listing| listing.value.0.into_keys()).collect();
        Ok(self.get_all::<StoredJob>(&numbers)?.into_iter().flatten().map(|job| job.value).collect())
    }

    /// Takes jobs off the listings of those of these keys that they do not have. Returns the jobs that are gone.
    pub(crate) fn unlist(&self, keys_by_job: &BTreeMap<JobNo, BTreeSet<LookupKey>>) -> Result<Vec<JobNo>> {
        let keys: BTreeSet<LookupKey> = keys_by_job.values().flatten().copied().collect();
        self.until_no_conflict(|| {
            // The jobs are read last, so a writer that lists one of them again meanwhile makes this attempt fail.
            let mut listings: BTreeMap<_, _> = keys.iter().zip(self.get_all::<Listing>(&keys)?).collect();
            let (mut changed, mut gone) = (BTreeSet::new(), Vec::new());
            for ((no, keys), job) in keys_by_job.iter().zip(self.get_all::<StoredJob>(keys_by_job.keys())?) {
                let job = job.map(|job| job.value).filter(|job| !job.is_tombstone());
                let (kept, written) =
                    job.as_ref().map_or((BTreeSet::new(), u64::MAX), |job| (keys_of(&job.members), job.written));
                gone.extend(job.is_none().then_some(*no));
                for key in keys.difference(&kept) {
                    let Some(Some(listing)) = listings.get_mut(key) else { continue };
                    if listing.value.0.get(no).is_some_and(|&stamp| stamp <= written) {
                        listing.value.0.remove(no);
                        changed.insert(*key);
                    }
                }
            }
            let mut actions = Vec::new();
            for key in &changed {
                let Some(listing) = &listings[key] else { continue };
                let condition = Condition::At(listing.revision);
                let is_empty = listing.value.0.is_empty();
                actions.push(if is_empty {
                    self.delete::<Listing>(key, condition)
                } else {
                    self.put(key, &listing.value, condition)?
                });
            }
            Ok(self.bulk(&actions, Refresh::Later)?.iter().all(Option::is_some).then_some(gone))
        })
    }

    /// Adds facts to the documents of their runs. `before_writing` is called if any of them is new.
    pub(crate) fn add_run_facts(&self, facts: &[Facts], mut before_writing: impl FnMut() -> Result<()>) -> Result<()> {
        let mut by_run: BTreeMap<String, Vec<&Facts>> = BTreeMap::new();
        facts.iter().for_each(|facts| by_run.entry(run_key(facts)).or_default().push(facts));
        self.until_no_conflict(|| {
            let mut actions = Vec::new();
            for ((key, new), read) in by_run.iter().zip(self.get_all::<RunFacts>(by_run.keys().map(String::as_str))?) {
                let condition = Condition::unchanged(&read);
                let mut known = read.map(|read| read.value).unwrap_or_default();
                if known.extend(new.iter().copied()) {
                    actions.push(self.put(key.as_str(), &known, condition)?);
                }
            }
            if !actions.is_empty() {
                before_writing()?;
            }
            Ok(self.bulk(&actions, Refresh::Later)?.iter().all(Option::is_some).then_some(()))
        })
    }

    /// Returns the jobs that belong to the run of one of these sets of facts, and do not have that set yet.
    pub(crate) fn jobs_lacking(&self, facts: &[Facts]) -> Result<BTreeSet<JobNo>> {
        let lacks = |facts: &Facts| {
            all_of([term("provider_run", run_key(facts)), not(term("run_facts", Digest::of_value(facts)))])
        };
        let mut jobs = BTreeSet::new();
        for batch in facts.chunks(RUNS_PER_QUERY) {
            self.visit_jobs(any_of(batch.iter().map(lacks)), |found| {
                jobs.extend(found);
                Ok(())
            })?;
        }
        Ok(jobs)
    }

    /// Deletes the facts of those of these runs that have no job which meets a condition.
    pub(crate) fn drop_runs_without_jobs(&self, runs: &[String], condition: &Value) -> Result<()> {
        for batch in runs.chunks(10 * RUNS_PER_QUERY) {
            let query = all_of([terms("provider_run", batch), condition.clone()]);
            let in_use = self.distinct_terms::<String>(&self.names.jobs, "provider_run", query)?;
            let unused = batch.iter().filter(|run| !in_use.contains(*run));
            self.bulk(
                &Vec::from_iter(unused.map(|run| self.delete::<RunFacts>(run, Condition::Always))),
                Refresh::Later,
            )?;
        }
        Ok(())
    }
}
