//! Loads the jobs that a write may affect, so that its records can be sorted into jobs in memory.
//!
//! Record numbers exist only here. They follow the order in which the records arrived.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use whyred_model::{Digest, Facts, Job, JobId, Record};
use whyred_store::records::stream_of;
use whyred_store::{JobNo, RecordNo, Records, Result, StoreError, StoredRecord, Transaction, UniqueKey};

use crate::columns::digest_of;
use crate::documents::{Address, Document, Versioned, decode_versioned};
use crate::engine::Engine;
use crate::job_keys::{Listing, LookupKey, RunFacts, keys_of};
use crate::stored_job::{Member, StoredJob};

/// A record remembers this many of its latest writes.
pub(crate) const WRITES_REMEMBERED: usize = 32;

/// What a write starts loading from. Everything that shares a key with it is loaded too.
#[derive(Clone, Default)]
pub(crate) struct Seeds {
    pub(crate) keys: BTreeSet<LookupKey>,
    pub(crate) jobs: BTreeSet<JobNo>,
    /// The keys of runs.
    pub(crate) runs: BTreeSet<String>,
}

impl Seeds {
    /// Adds the run that a record names.
    pub(crate) fn add_run_of(&mut self, record: &Record) {
        self.runs.extend(record.best(|facts| &facts.provider_run_id).map(|run| digest_of(run)));
    }
}

/// A record in the working set.
pub(crate) struct Slot {
    pub(crate) member: Member,
    /// The documents that had the record when they were read. It is in two if a writer stopped while it moved the record.
    pub(crate) homes: Vec<JobNo>,
    /// The oldest record of its job.
    leader: RecordNo,
    digest: Digest,
}

/// The documents that one attempt at a write has read, and the jobs that their records now form.
pub(crate) struct WorkingSet<'a> {
    pub(crate) engine: &'a Engine,
    pub(crate) jobs: BTreeMap<JobNo, Option<Versioned<StoredJob>>>,
    pub(crate) listings: BTreeMap<LookupKey, Option<Versioned<Listing>>>,
    pub(crate) runs: BTreeMap<String, Option<Versioned<RunFacts>>>,
    /// The stamp of this attempt, which is later than every stamp that it has read.
    pub(crate) stamp: u64,
    /// The random number that stands for the write in all its attempts.
    pub(crate) token: u64,
    pub(crate) slots: Vec<Slot>,
    /// The members of each job, by the job's oldest record.
    pub(crate) groups: BTreeMap<RecordNo, Vec<RecordNo>>,
    /// The records that are listed under each key.
    pub(crate) holders: HashMap<Digest, BTreeSet<RecordNo>>,
    /// The jobs to write even if they have not changed, by any of their records.
    pub(crate) forced: BTreeSet<RecordNo>,
    /// The documents that an earlier attempt is known to have written.
    pub(crate) confirmed: BTreeSet<JobNo>,
    unique: HashMap<UniqueKey, RecordNo>,
}

impl<'a> WorkingSet<'a> {
    /// Loads the seeds, and every job that a chain of shared keys leads to.
    pub(crate) fn load(engine: &'a Engine, seeds: Seeds, token: u64) -> Result<Self> {
        let (jobs, listings, runs, slots, groups, holders, forced, confirmed, unique) = Default::default();
        let mut set = Self {
            engine,
            jobs,
            listings,
            runs,
            stamp: engine.now(),
            token,
            slots,
            groups,
            holders,
            forced,
            confirmed,
            unique,
        };
        let mut waiting = Some(seeds);
        while let Some(seeds) = waiting {
            waiting = set.fetch(seeds)?;
        }
        set.number_records();
        Ok(set)
    }

    /// Reads those of these documents that are not loaded, in one request. Returns what they refer to, if there were any.
    pub(crate) fn fetch(&mut self, mut seeds: Seeds) -> Result<Option<Seeds>> {
        seeds.keys.retain(|key| !self.listings.contains_key(key));
        seeds.jobs.retain(|job| !self.jobs.contains_key(job));
        seeds.runs.retain(|run| !self.runs.contains_key(run));
        let names = &self.engine.names;
        let mut addresses: Vec<Address> = seeds.keys.iter().map(|key| Listing::address(names, key)).collect();
        addresses.extend(seeds.jobs.iter().map(|job| StoredJob::address(names, job)));
        addresses.extend(seeds.runs.iter().map(|run| RunFacts::address(names, run)));
        let mut texts = self.engine.get_texts(&addresses, "value")?.into_iter();
        let mut next = Seeds::default();
        for (key, text) in seeds.keys.into_iter().zip(&mut texts) {
            let listing = decode_versioned::<Listing>(text)?;
            for (&job, &stamp) in listing.iter().flat_map(|listing| &listing.value.0) {
                next.jobs.insert(job);
                self.stamp = self.stamp.max(stamp + 1);
            }
            self.listings.insert(key, listing);
        }
        for (no, text) in seeds.jobs.into_iter().zip(&mut texts) {
            let job = decode_versioned::<StoredJob>(text)?;
            if let Some(Versioned { value: job, .. }) = &job {
                next.keys.extend(keys_of(&job.members));
                job.members.iter().for_each(|member| next.add_run_of(&member.record));
                let latest = job.members.iter().map(|member| member.arrival).fold(job.written, u64::max);
                self.stamp = self.stamp.max(latest + 1);
            }
            self.jobs.insert(no, job);
        }
        for (run, text) in seeds.runs.into_iter().zip(texts) {
            self.runs.insert(run, decode_versioned(text)?);
        }
        Ok((!addresses.is_empty()).then_some(next))
    }

    /// Numbers the loaded records by their arrival. Of two copies of a record, the one that was written last counts.
    fn number_records(&mut self) {
        let mut copies = Vec::new();
        for (&no, job) in self.jobs.iter().filter_map(|(no, job)| Some((no, &job.as_ref()?.value))) {
            copies.extend(job.members.iter().map(|member| (member, no, job.written)));
        }
        copies.sort_by_key(|&(member, no, written)| (member.writes.last().copied(), written, no));
        let mut slots: BTreeMap<Digest, Slot> = BTreeMap::new();
        for (member, no, _) in copies.into_iter().rev() {
            let digest = member.record.digest();
            let new = || Slot { member: member.clone(), homes: Vec::new(), leader: 0, digest };
            slots.entry(stream_of(&member.record).unwrap_or(digest)).or_insert_with(new).homes.push(no);
        }
        self.slots = slots.into_values().collect();
        self.slots.sort_by_key(|slot| slot.member.arrival);
        let mut leaders = BTreeMap::new();
        for (no, slot) in (0..).zip(&mut self.slots) {
            slot.leader = *leaders.entry(slot.homes[0]).or_insert(no);
            self.groups.entry(slot.leader).or_default().push(no);
            self.unique.extend(slot.unique_keys().map(|key| (key, no)));
            for key in slot.member.record.keys() {
                let listing = self.listings.get(&key.digest.short()).and_then(Option::as_ref);
                if listing.is_some_and(|listing| slot.homes.iter().any(|home| listing.value.0.contains_key(home))) {
                    self.holders.entry(key.digest).or_default().insert(no);
                }
            }
        }
    }

    /// Returns the jobs that have a record from one of these documents, or from two documents that share a record.
    pub(crate) fn groups_from(&self, documents: &BTreeSet<JobNo>) -> BTreeSet<RecordNo> {
        let sharing: BTreeSet<&JobNo> =
            self.slots.iter().filter(|slot| slot.homes.len() > 1).flat_map(|slot| &slot.homes).collect();
        let is_from = |slot: &&Slot| slot.homes.iter().any(|home| documents.contains(home) || sharing.contains(home));
        self.slots.iter().filter(is_from).map(|slot| slot.leader).collect()
    }

    /// Returns the record that has this key.
    pub(crate) fn slot_of(&self, key: UniqueKey) -> Option<(RecordNo, &Slot)> {
        self.unique.get(&key).map(|&no| (no, &self.slots[no as usize]))
    }

    /// Returns true if an earlier attempt is known to have written the document of a record.
    pub(crate) fn is_confirmed(&self, record: RecordNo) -> bool {
        self.slots[record as usize].homes.iter().any(|home| self.confirmed.contains(home))
    }

    /// Returns a loaded document as it was read.
    pub(crate) fn stored(&self, job: JobNo) -> Option<&StoredJob> {
        Some(&self.jobs.get(&job)?.as_ref()?.value)
    }
}

impl Slot {
    fn unique_keys(&self) -> impl Iterator<Item = UniqueKey> + use<> {
        let (stream, id) = (stream_of(&self.member.record).map(UniqueKey::Stream), self.member.id.map(UniqueKey::Id));
        [Some(UniqueKey::Content(self.digest)), stream, id].into_iter().flatten()
    }
}

impl Transaction for WorkingSet<'_> {
    fn find(&mut self, key: UniqueKey) -> Result<Option<RecordNo>> {
        Ok(self.unique.get(&key).copied())
    }

    fn job_of(&mut self, record: RecordNo) -> Result<JobNo> {
        Ok(self.slots[record as usize].leader)
    }

    fn id_of(&mut self, job: JobNo) -> Result<JobId> {
        let id = self.groups.get(&job).into_iter().flatten().find_map(|&no| self.slots[no as usize].member.id);
        id.ok_or_else(|| StoreError::Damaged("a record has no job".to_owned()))
    }

    fn records_of(&mut self, job: JobNo) -> Result<Records> {
        let members = self.groups.get(&job).into_iter().flatten();
        Ok(members.map(|&no| (no, self.slots[no as usize].member.stored_in(job))).collect())
    }

    fn put_record(&mut self, replaced: Option<RecordNo>, digest: Digest, new: &StoredRecord) -> Result<RecordNo> {
        let no = replaced.unwrap_or(self.slots.len() as RecordNo);
        if replaced.is_none() {
            let arrival = self.slots.last().map_or(0, |last| last.member.arrival + 1).max(self.stamp);
            let member = Member { record: Record::default(), id: None, arrival, writes: Vec::new() };
            self.slots.push(Slot { member, homes: Vec::new(), leader: no, digest });
        }
        let slot = &mut self.slots[no as usize];
        slot.unique_keys().for_each(|key| _ = self.unique.remove(&key));
        (slot.member.record, slot.member.id, slot.digest) = (new.record.clone(), new.id, digest);
        let writes = &mut slot.member.writes;
        writes.push((self.stamp, self.token));
        writes.drain(..writes.len().saturating_sub(WRITES_REMEMBERED));
        self.unique.extend(slot.unique_keys().map(|key| (key, no)));
        Ok(no)
    }

    fn set_id(&mut self, record: RecordNo, id: Option<JobId>) -> Result<bool> {
        if id.and_then(|id| self.unique.get(&UniqueKey::Id(id))).is_some_and(|&holder| holder != record) {
            return Ok(false);
        }
        if let Some(old) = std::mem::replace(&mut self.slots[record as usize].member.id, id) {
            self.unique.remove(&UniqueKey::Id(old));
        }
        self.unique.extend(id.map(|id| (UniqueKey::Id(id), record)));
        Ok(true)
    }

    fn holders_of(&mut self, key: Digest) -> Result<Vec<RecordNo>> {
        Ok(self.holders.get(&key).into_iter().flatten().copied().collect())
    }

    fn add_key(&mut self, key: Digest, record: RecordNo, max_holders: u32) -> Result<()> {
        let holders = self.holders.entry(key).or_default();
        if holders.len() < max_holders as usize {
            holders.insert(record);
        }
        Ok(())
    }

    fn drop_key(&mut self, key: Digest, record: RecordNo) -> Result<()> {
        self.holders.entry(key).or_default().remove(&record);
        Ok(())
    }

    fn run_facts(&mut self, run: &str) -> Result<Vec<Facts>> {
        let key = digest_of(run);
        self.fetch(Seeds { runs: [key.clone()].into(), ..Seeds::default() })?;
        Ok(self.runs[&key].as_ref().map(|facts| facts.value.0.clone()).unwrap_or_default())
    }

    fn retract(&mut self, job: JobNo) -> Result<()> {
        self.groups.remove(&job);
        Ok(())
    }

    fn publish(&mut self, members: &[RecordNo], _: &Job) -> Result<()> {
        members.iter().for_each(|&no| self.slots[no as usize].leader = members[0]);
        self.groups.insert(members[0], members.to_vec());
        Ok(())
    }
}
