//! Changes jobs without a lock or a commit that other jobs share.
//!
//! An attempt loads the related jobs, changes them in memory, and writes each document on the condition that it is still
//! as it was read. After a conflict it starts over. Every step can be repeated, and an [`Intent`] lets another daemon
//! finish the work of one that has died.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;
use parking_lot::{Condvar, Mutex};
use whyred_model::Digest;
use whyred_store::{BlobStore, JobNo, ReadChunk, Result, records};

use crate::documents::{Action, Address, Condition, Document, Refresh, Revision};
use crate::intents::Intent;
use crate::job_keys::{Listing, LookupKey, RunFacts, keys_of};
use crate::new_text::NewText;
use crate::query_dsl::all_of;
use crate::store::ClusterBackend;
use crate::stored_job::StoredJob;
use crate::working_set::{Seeds, WorkingSet};
use crate::write_plan::WritePlan;

/// One write to jobs, through all its attempts.
pub(crate) struct Update<'a> {
    backend: &'a ClusterBackend,
    pub(crate) intent: Intent,
    /// True once the intent may be stored.
    has_intent: bool,
    text: NewText<'a>,
    /// The actions to send ahead of the next attempt's jobs.
    preliminaries: Vec<Action>,
    /// The jobs that an earlier attempt may have written without seeing another writer's records.
    doubtful: BTreeSet<JobNo>,
    /// The jobs that an earlier attempt is known to have written in time.
    confirmed: BTreeSet<JobNo>,
    /// The jobs that may be listed under a key that they do not have.
    untidy: BTreeSet<JobNo>,
}

impl<'a> Update<'a> {
    pub(crate) fn new(backend: &'a ClusterBackend, text: NewText<'a>) -> Self {
        let (preliminaries, doubtful, confirmed, untidy) = Default::default();
        let intent = Intent { token: fastrand::u64(..), ..Intent::default() };
        Self { backend, intent, has_intent: false, text, preliminaries, doubtful, confirmed, untidy }
    }

    /// Takes over the write of a daemon that has stopped.
    pub(crate) fn resume(backend: &'a ClusterBackend, intent: Intent) -> Self {
        let jobs: BTreeSet<JobNo> = intent.jobs.keys().copied().collect();
        Self {
            intent,
            has_intent: true,
            doubtful: jobs.clone(),
            untidy: jobs,
            ..Self::new(backend, NewText::new(backend))
        }
    }

    /// Stores the intent now.
    pub(crate) fn declare(&mut self) -> Result<()> {
        let action = self.declaration()?;
        self.backend.engine.bulk(&[action], Refresh::Later).map(drop)
    }

    fn declaration(&mut self) -> Result<Action> {
        let engine = &self.backend.engine;
        self.has_intent = true;
        self.intent.due = engine.now() + engine.write_window();
        engine.put(&self.intent.token, &self.intent, Condition::Always)
    }

    /// Applies `change` to the jobs that the seeds lead to, and stores the result. `change` runs once for each attempt,
    /// and may add actions to send ahead of the jobs.
    pub(crate) fn apply<T>(
        &mut self,
        seeds: &Seeds,
        mut change: impl FnMut(&mut WorkingSet<'_>, ReadChunk<'_>, &mut Vec<Action>) -> Result<T>,
    ) -> Result<T> {
        let backend = self.backend;
        let _turn = backend.key_locks.lock(&seeds.keys);
        backend.engine.until_no_conflict(|| {
            let seeds = Seeds { jobs: &seeds.jobs | &self.doubtful, ..seeds.clone() };
            let mut set = WorkingSet::load(&backend.engine, seeds, self.intent.token)?;
            set.confirmed = self.confirmed.clone();
            let stored: BTreeMap<Digest, _> =
                set.jobs.values().flatten().flat_map(|job| job.value.places.clone()).collect();
            let read_chunk = |chunk| match self.text.place_of(chunk).or(stored.get(&chunk).copied()) {
                Some(place) => self.text.read(place),
                None => backend.read_chunk(chunk),
            };
            let doubtful = set.groups_from(&self.doubtful);
            records::regroup(&mut set, &doubtful, &read_chunk)?;
            self.preliminaries.clear();
            let value = change(&mut set, &read_chunk, &mut self.preliminaries)?;
            let mut plan =
                WritePlan::new(&mut set, |count| backend.numbers.take(&backend.engine, &backend.cluster, count))?;
            if plan.jobs.is_empty() {
                return Ok(Some(value));
            }
            plan.place(&self.text.places_for(&plan.unplaced())?);
            let is_stored = self.write(&set, &plan)?;
            if !is_stored {
                self.untidy.extend(plan.jobs.keys());
            }
            Ok(is_stored.then_some(value))
        })
    }

    /// Writes a plan. Returns false if another writer has come between, so that the attempt must be repeated.
    fn write(&mut self, set: &WorkingSet<'_>, plan: &WritePlan) -> Result<bool> {
        let engine = &self.backend.engine;
        for (&no, job) in &plan.jobs {
            let (old, new) =
                (set.stored(no).map(|old| keys_of(&old.members)).unwrap_or_default(), keys_of(&job.members));
            self.untidy.extend((!old.is_subset(&new)).then_some(no));
            self.intent.jobs.entry(no).or_default().extend(&old ^ &new);
        }
        let mut read = Revisions::of(set);
        let mut others = std::mem::take(&mut self.preliminaries);
        others.push(self.declaration()?);
        others.extend(self.text.announcements()?);
        for segment in plan.segments_with_dead_chunks(set) {
            others.push(engine.mark_dead_chunks(segment)?);
        }
        let mut conditional = read.puts(set, &plan.listings)?;
        conditional.extend(read.puts(set, &plan.fences)?);
        if !read.send(set, conditional, others, Refresh::Later)? {
            return Ok(false);
        }
        for jobs in [plan.early(set), plan.late()] {
            if engine.now() > set.stamp + engine.write_window() / 2 {
                return Ok(false);
            }
            self.doubtful.extend(jobs.iter().map(|(no, _)| no));
            self.text.note_use(jobs.iter().flat_map(|(_, job)| job.places.values()));
            let conditional = read.puts(set, &jobs.into_iter().collect())?;
            if !read.send(set, conditional, Vec::new(), Refresh::Now)? {
                self.text.note_conflict();
                return Ok(false);
            }
        }
        // Readers notice only writes that land within the window, so a later one is made again.
        if engine.now() > set.stamp + engine.write_window() {
            return Ok(false);
        }
        self.confirmed.extend(plan.jobs.keys());
        read.are_current(set, plan)
    }

    /// Cleans up after the write, and ends its intent. `last_actions` go with that.
    pub(crate) fn finish(self, mut last_actions: Vec<Action>) -> Result<()> {
        let Self { backend, mut intent, text, untidy, .. } = self;
        let engine = &backend.engine;
        intent.jobs.retain(|no, _| untidy.contains(no));
        engine.make_dependants_stale(&engine.unlist(&intent.jobs)?)?;
        engine.drop_runs_without_jobs(&Vec::from_iter(intent.runs_left), &all_of([]))?;
        last_actions.extend(text.finish()?);
        last_actions.extend(self.has_intent.then(|| engine.delete::<Intent>(&intent.token, Condition::Always)));
        engine.bulk(&last_actions, Refresh::Later).map(drop)
    }
}

/// The revision that an attempt last saw of each document, or None for one that does not exist.
struct Revisions(BTreeMap<Address, Option<Revision>>);

impl Revisions {
    fn of(set: &WorkingSet<'_>) -> Self {
        let names = &set.engine.names;
        let listings = set
            .listings
            .iter()
            .map(|(key, read)| (Listing::address(names, key), read.as_ref().map(|read| read.revision)));
        let jobs =
            set.jobs.iter().map(|(no, read)| (StoredJob::address(names, no), read.as_ref().map(|read| read.revision)));
        Self(listings.chain(jobs).collect())
    }

    /// Builds the actions that write documents unless they have changed.
    fn puts<T: Document<Key: Sized>>(
        &self,
        set: &WorkingSet<'_>,
        documents: &BTreeMap<T::Key, T>,
    ) -> Result<Vec<(Address, Action)>> {
        let put = |(key, value)| {
            let address = T::address(&set.engine.names, key);
            let condition = self.0.get(&address).copied().flatten().map_or(Condition::Absent, Condition::At);
            Ok((address, set.engine.put(key, value, condition)?))
        };
        documents.iter().map(put).collect()
    }

    /// Sends the actions from [`Self::puts`] together with some others. Returns true if all conditions were met.
    fn send(
        &mut self,
        set: &WorkingSet<'_>,
        puts: Vec<(Address, Action)>,
        mut actions: Vec<Action>,
        refresh: Refresh,
    ) -> Result<bool> {
        let (addresses, conditional): (Vec<Address>, Vec<Action>) = puts.into_iter().unzip();
        // A large request is sent in parts, and the intent must be in the first.
        let others = actions.len();
        actions.extend(conditional);
        let outcomes = set.engine.bulk(&actions, refresh)?.split_off(others);
        let is_met = outcomes.iter().all(Option::is_some);
        self.0.extend(addresses.into_iter().zip(outcomes));
        Ok(is_met)
    }

    /// Returns true if nothing that the written jobs were derived from has changed meanwhile.
    ///
    /// Of two writers that each missed the other's job, the later one always finds out here.
    fn are_current(mut self, set: &WorkingSet<'_>, plan: &WritePlan) -> Result<bool> {
        let names = &set.engine.names;
        // With no job before, this write has made all its listings, so any rival has seen them.
        if set.jobs.is_empty() {
            self.0.clear();
        }
        plan.jobs.keys().for_each(|no| _ = self.0.remove(&StoredJob::address(names, no)));
        let runs =
            set.runs.iter().map(|(run, read)| (RunFacts::address(names, run), read.as_ref().map(|read| read.revision)));
        let (addresses, expected): (Vec<Address>, Vec<_>) = self.0.into_iter().chain(runs).unzip();
        let current = set.engine.get_texts(&addresses, "none")?;
        Ok(current.iter().map(|read| read.as_ref().map(|read| read.revision)).eq(expected))
    }
}

/// Lets the threads of one process take turns at a key, which spares them from conflicts. No result depends on it.
#[derive(Default)]
pub(crate) struct KeyLocks {
    taken: Mutex<HashSet<LookupKey>>,
    released: Condvar,
}

/// Holds some keys until it is dropped.
struct Turn<'a>(&'a KeyLocks, &'a BTreeSet<LookupKey>);

impl KeyLocks {
    fn lock<'a>(&'a self, keys: &'a BTreeSet<LookupKey>) -> Turn<'a> {
        let mut taken = self.taken.lock();
        self.released.wait_while(&mut taken, |taken| keys.iter().any(|key| taken.contains(key)));
        taken.extend(keys);
        Turn(self, keys)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.taken.lock().retain(|key| !self.1.contains(key));
        self.0.released.notify_all();
    }
}
