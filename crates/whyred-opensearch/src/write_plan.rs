//! Compares a working set with the documents that it was read from, and works out which documents to write.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use whyred_model::Digest;
use whyred_store::records::{self, chunks_of, stream_of};
use whyred_store::{JobNo, RecordNo, Result, SegmentId, Transaction};

use crate::job_keys::{Listing, LookupKey, RunFacts, keys_of};
use crate::stored_job::{Place, StoredJob};
use crate::working_set::{Seeds, WorkingSet};

/// The documents that one attempt writes, in three rounds: listings and fences, early jobs, and late jobs.
#[derive(Default)]
pub(crate) struct WritePlan {
    /// The new content of each job to write. A job that is gone has a tombstone.
    pub(crate) jobs: BTreeMap<JobNo, StoredJob>,
    /// The jobs that take over a record from another document.
    gaining: BTreeSet<JobNo>,
    /// The jobs that give up a record to another document. They are written late, so the record is never in neither.
    losing: BTreeSet<JobNo>,
    pub(crate) listings: BTreeMap<LookupKey, Listing>,
    /// The documents to rewrite unchanged before any job is written. Another writer that has read one of them must then
    /// start over, and so sees this write.
    pub(crate) fences: BTreeMap<JobNo, StoredJob>,
}

impl WritePlan {
    /// Plans the jobs' documents. `take_numbers` gives numbers for new jobs. New chunks have no place yet.
    pub(crate) fn new(
        set: &mut WorkingSet<'_>,
        take_numbers: impl FnOnce(usize) -> Result<Range<JobNo>>,
    ) -> Result<Self> {
        // A job keeps the document of its oldest record, unless an older job has that one.
        let mut unclaimed: BTreeSet<JobNo> = set.slots.iter().flat_map(|slot| &slot.homes).copied().collect();
        let mut claim = |members: &[RecordNo]| {
            members.iter().flat_map(|&no| &set.slots[no as usize].homes).copied().find(|home| unclaimed.remove(home))
        };
        let groups = Vec::from_iter(set.groups.values().map(|members| (claim(members), members.clone())));
        let mut new_numbers = take_numbers(groups.iter().filter(|(home, _)| home.is_none()).count())?;

        let mut plan = Self::default();
        plan.jobs
            .extend(unclaimed.into_iter().map(|no| (no, StoredJob { written: set.stamp, ..StoredJob::default() })));
        let mut wanted_keys = BTreeMap::new();
        for (home, members) in groups {
            let no = home.or_else(|| new_numbers.next()).expect("each new job has a number");
            let sources: BTreeSet<JobNo> =
                members.iter().flat_map(|&no| &set.slots[no as usize].homes).copied().collect();
            if sources.iter().any(|&source| source != no) {
                plan.gaining.insert(no);
                plan.losing.extend(sources.iter().filter(|&&source| source != no));
            }
            let job = job_of(set, no, &members, &sources)?;
            let is_forced = plan.gaining.contains(&no) || members.iter().any(|member| set.forced.contains(member));
            if is_forced || set.stored(no) != Some(&job) {
                plan.jobs.insert(no, StoredJob { written: set.stamp, ..job });
                wanted_keys.insert(no, listed_keys(set, &members));
            }
        }
        if !plan.jobs.is_empty() {
            plan.list(set, &wanted_keys)?;
            plan.fence(set);
        }
        Ok(plan)
    }

    /// Lists each job under those of its keys that are new to it.
    fn list(&mut self, set: &mut WorkingSet<'_>, wanted: &BTreeMap<JobNo, BTreeSet<LookupKey>>) -> Result<()> {
        set.fetch(Seeds { keys: wanted.values().flatten().copied().collect(), ..Seeds::default() })?;
        for (&no, keys) in wanted {
            let old_keys = set.stored(no).map(|old| keys_of(&old.members)).unwrap_or_default();
            for key in keys {
                let listing = set.listings[key].as_ref().map(|listing| &listing.value);
                if !old_keys.contains(key) || listing.is_none_or(|listing| !listing.0.contains_key(&no)) {
                    self.listings
                        .entry(*key)
                        .or_insert_with(|| listing.cloned().unwrap_or_default())
                        .0
                        .insert(no, set.stamp);
                }
            }
        }
        Ok(())
    }

    fn fence(&mut self, set: &WorkingSet<'_>) {
        // A record must not be copied from a job that has been deleted or compacted since it was read.
        for &no in &self.losing {
            self.fences.insert(no, StoredJob { written: set.stamp, ..set.stored(no).cloned().unwrap_or_default() });
        }
        let in_flight_since = set.engine.now() - set.engine.write_window();
        for (&no, &listed_at) in set.listings.values().flatten().flat_map(|listing| &listing.value.0) {
            let stored = set.stored(no);
            let is_in_flight = listed_at > in_flight_since && stored.is_none_or(|job| job.written < listed_at);
            if is_in_flight && set.jobs.contains_key(&no) && !self.jobs.contains_key(&no) {
                self.fences.insert(no, StoredJob { written: set.stamp, ..stored.cloned().unwrap_or_default() });
            }
        }
    }

    /// Returns the chunks that have no place yet.
    pub(crate) fn unplaced(&self) -> BTreeSet<Digest> {
        self.jobs.values().flat_map(unplaced_chunks).collect()
    }

    /// Gives the chunks that have no place yet these places.
    pub(crate) fn place(&mut self, places: &BTreeMap<Digest, Place>) {
        for job in self.jobs.values_mut() {
            job.places.extend(Vec::from_iter(unplaced_chunks(job).map(|chunk| (chunk, places[&chunk]))));
        }
    }

    /// Returns the segments that hold a chunk which the planned jobs no longer use.
    pub(crate) fn segments_with_dead_chunks(&self, set: &WorkingSet<'_>) -> BTreeSet<SegmentId> {
        let kept: BTreeSet<&Place> = self.jobs.values().flat_map(|job| job.places.values()).collect();
        let old = self.jobs.keys().filter_map(|&no| set.stored(no)).flat_map(|job| job.places.values());
        old.filter(|place| !kept.contains(place)).map(|place| place.segment.id).collect()
    }

    /// Returns the jobs of the early round. A job that both gains and loses records still has all of them in that round.
    pub(crate) fn early(&self, set: &WorkingSet<'_>) -> Vec<(JobNo, StoredJob)> {
        let mut early = Vec::new();
        for (&no, job) in self.jobs.iter().filter(|(no, _)| self.gaining.contains(no) || !self.losing.contains(no)) {
            let mut job = job.clone();
            if let Some(old) = set.stored(no).filter(|_| self.losing.contains(&no)) {
                let is_leaving = |arrival| job.members.iter().all(|member| member.arrival != arrival);
                job.members.extend(Vec::from_iter(old.members.iter().filter(|old| is_leaving(old.arrival)).cloned()));
                job.members.sort_by_key(|member| member.arrival);
                job.places = old.places.clone().into_iter().chain(job.places).collect();
            }
            early.push((no, job));
        }
        early
    }

    /// Returns the jobs of the late round.
    pub(crate) fn late(&self) -> Vec<(JobNo, StoredJob)> {
        self.jobs.iter().filter(|(no, _)| self.losing.contains(no)).map(|(&no, job)| (no, job.clone())).collect()
    }
}

/// Builds the document `no` for these records, which come from the documents `sources`.
fn job_of(set: &mut WorkingSet<'_>, no: JobNo, members: &[RecordNo], sources: &BTreeSet<JobNo>) -> Result<StoredJob> {
    let mut job = set.stored(no).cloned().unwrap_or_default();
    let mut run_facts = RunFacts::default();
    let records = set.records_of(members[0])?;
    records::merge(records.values(), |run| {
        // The deletion of the run's last other job may just have removed the run's document.
        let copies = job.run_facts.iter().filter(|facts| facts.provider_run_id.as_deref() == Some(run));
        run_facts.extend(set.run_facts(run)?.iter().chain(copies));
        Ok(run_facts.0.clone())
    })?;
    let members = Vec::from_iter(members.iter().map(|&no| set.slots[no as usize].member.clone()));
    let chunks: BTreeSet<Digest> = members.iter().flat_map(|member| chunks_of(&member.record)).collect();
    job.places.retain(|chunk, _| chunks.contains(chunk));
    let places = sources.iter().filter_map(|&source| set.stored(source)).flat_map(|source| &source.places);
    for (&chunk, &place) in places.filter(|(chunk, _)| chunks.contains(chunk)) {
        // If compaction has moved a chunk for only one of the sources so far, the newer segment is the one that stays.
        job.places.entry(chunk).and_modify(|known| *known = place.max(*known)).or_insert(place);
    }
    if job.members == members && job.run_facts == run_facts.0 {
        return Ok(job);
    }
    let (diagnosis, tests, versions, baselines) = Default::default();
    Ok(StoredJob {
        members,
        run_facts: run_facts.0,
        diagnosis,
        tests,
        versions,
        baselines,
        is_stale: true,
        changed: set.stamp,
        ..job
    })
}

/// Returns the keys under which a job with these records must be listed.
fn listed_keys(set: &WorkingSet<'_>, members: &[RecordNo]) -> BTreeSet<LookupKey> {
    let mut keys = BTreeSet::new();
    for &no in members {
        let member = &set.slots[no as usize].member;
        let is_held = |key: &Digest| set.holders.get(key).is_some_and(|holders| holders.contains(&no));
        let held = member.record.keys().into_iter().map(|key| key.digest).filter(is_held);
        keys.extend(held.chain(stream_of(&member.record)).map(Digest::short).chain(member.id.map(|id| id.0)));
    }
    keys
}

fn unplaced_chunks(job: &StoredJob) -> impl Iterator<Item = Digest> {
    job.members.iter().flat_map(|member| chunks_of(&member.record)).filter(|chunk| !job.places.contains_key(chunk))
}
