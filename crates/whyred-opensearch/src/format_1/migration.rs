//! Copies what a cluster of format 1 holds into the indices of the current format, and verifies the copy.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use whyred_model::{Digest, Facts, JobId, Record};
use whyred_store::records::chunks_of;
use whyred_store::{
    Entries, FORMAT_1_ALERT_STATES, Leases, RecordNo, Result, SegmentId, StoreError, Write, pending_samples,
    shown_by_format_1, upgrade_alert_state, upgrade_saved_query,
};

use super::old_store::{OldJob, OldStore};
use crate::documents::{Address, Condition, Document, Refresh, Versioned, decode};
use crate::indices::Names;
use crate::job_keys::{RunFacts, keys_of_record, run_key};
use crate::new_text::NewText;
use crate::removal::PurgeNote;
use crate::segments::SegmentState;
use crate::store::{ClusterBackend, Description};
use crate::stored_job::Place;

const TASK: &str = "migration from format 1";
const JOBS_PER_STEP: u32 = 1024;
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// The document that says how far the migration has come.
#[derive(Default, Serialize, Deserialize)]
struct Progress {
    /// The number of steps that are done. A step that was cut short is repeated.
    steps: usize,
    is_verified: bool,
    /// True if a damaged row was left out.
    has_damage: bool,
}

impl Document for Progress {
    type Key = ();

    fn address(names: &Names, (): &()) -> Address {
        (names.entries.clone(), "migration".to_owned())
    }
}

/// One part of the migration. The steps of a store are the same each time, since nothing changes the old indices.
enum Step {
    /// Entries, saved queries and the facts of runs.
    Rows,
    Segment(SegmentId),
    /// The records of the jobs from this number on: those that have an id, or the others.
    ///
    /// All records with an id come first, so that no job which gets a new id can take theirs.
    Records {
        first_job: RecordNo,
        with_ids: bool,
    },
    Verification {
        first_job: RecordNo,
    },
}

struct Migration<'a> {
    backend: &'a ClusterBackend,
    old: &'a OldStore<'a>,
    segments: BTreeMap<SegmentId, SegmentState>,
}

/// Migrates the store, or waits while another process does.
pub(crate) fn migrate(backend: &ClusterBackend, description: Description) -> Result<()> {
    let engine = &backend.engine;
    tracing::warn!("migrating the cluster from format 1; if this is cut short, the next start goes on with it");
    loop {
        let has_lease = backend.leases.holds(TASK);
        if engine.get::<Description>(&())?.is_some_and(|read| !read.value.is_migrating) {
            return Ok(());
        } else if has_lease {
            break;
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    let old = OldStore::new(engine, &backend.cluster.name);
    let progress = engine.get::<Progress>(&())?.map(|read| read.value).unwrap_or_default();
    old.has_damage.set(progress.has_damage);
    if !progress.is_verified {
        let last_record = old.freeze()?;
        let migration = Migration { backend, segments: old.segments()?, old: &old };
        let steps = migration.steps(last_record);
        for (position, step) in steps.iter().enumerate().skip(progress.steps) {
            migration.take(step)?;
            if !backend.leases.holds(TASK) {
                return Err(StoreError::Unavailable(
                    "another process has taken over the migration; try again".to_owned(),
                ));
            }
            let progress = Progress {
                steps: position + 1,
                is_verified: position + 1 == steps.len(),
                has_damage: old.has_damage.get(),
            };
            engine.store(&(), &progress, Condition::Always)?;
            tracing::info!(done = position + 1, of = steps.len(), "migrating");
        }
    }
    if old.has_damage.get() {
        tracing::warn!(
            "damaged rows were left out, so the indices of format 1 are kept; delete them when you no longer need them"
        );
    } else {
        old.delete()?;
    }
    engine.store(&(), &description.migrated(), Condition::Always)?;
    tracing::warn!("the cluster is migrated and verified");
    Ok(())
}

impl Migration<'_> {
    fn steps(&self, last_record: RecordNo) -> Vec<Step> {
        let batches = || (1..=last_record).step_by(JOBS_PER_STEP as usize);
        let mut steps = vec![Step::Rows];
        steps.extend(self.segments.keys().copied().map(Step::Segment));
        for with_ids in [true, false] {
            steps.extend(batches().map(|first_job| Step::Records { first_job, with_ids }));
        }
        steps.extend(batches().map(|first_job| Step::Verification { first_job }));
        steps
    }

    fn take(&self, step: &Step) -> Result<()> {
        let jobs_from = |first: RecordNo| self.old.jobs(first..first + JOBS_PER_STEP, &self.segments);
        match *step {
            Step::Rows => self.copy_rows(),
            Step::Segment(id) => self.copy_segment(&self.segments[&id]),
            Step::Records { first_job, with_ids } => self.copy_records(jobs_from(first_job)?, with_ids),
            Step::Verification { first_job } => self.verify(jobs_from(first_job)?),
        }
    }

    /// Copies and verifies the entries, the saved queries and the facts of runs.
    fn copy_rows(&self) -> Result<()> {
        let engine = &self.backend.engine;
        self.old.visit_rows("mark/", |rows| {
            let upgraded = |(key, text): (String, String)| {
                let state = key.starts_with(FORMAT_1_ALERT_STATES).then(|| upgrade_alert_state(&text)).flatten();
                (key, Some(state.unwrap_or(text)))
            };
            let entries: Entries = rows.into_iter().map(upgraded).collect();
            engine.put_entries(&entries, None)?;
            let copies = engine.entries_at(&Vec::from_iter(entries.keys().cloned()))?;
            ensure_same(entries.into_values().eq(copies), "its tokens, cursors or alerts")
        })?;
        self.old.visit_rows("saved/", |rows| {
            let saved =
                rows.values().filter_map(|json| self.old.or_skip(decode(json))).map(upgrade_saved_query).collect();
            let write = Write { saved, ..Write::default() };
            engine.put_entries(&Entries::new(), Some(&write))?;
            let copies = engine.saved_queries()?;
            ensure_same(write.saved.iter().all(|saved| copies.contains(saved)), "its saved queries")
        })?;
        self.old.visit_rows("run/", |rows| {
            let mut facts: Vec<Facts> = Vec::new();
            for RunRow { facts: texts } in rows.values().filter_map(|json| self.old.or_skip(decode(json))) {
                facts.extend(texts.iter().filter_map(|json| self.old.or_skip(decode::<Facts>(json))));
            }
            engine.add_run_facts(&facts, || Ok(()))?;
            let keys = Vec::from_iter(facts.iter().map(run_key));
            let copies = engine.get_all::<RunFacts>(keys.iter().map(String::as_str))?;
            let is_copied = |(facts, copy): (&Facts, &Option<Versioned<RunFacts>>)| {
                copy.as_ref().is_some_and(|copy| copy.value.0.contains(facts))
            };
            ensure_same(facts.iter().zip(&copies).all(is_copied), "its runs")
        })?;
        // Format 1 noted which segments have chunks that are dead or not yet used, and which purges are due.
        for prefix in ["tainted/", "early/"] {
            self.old.visit_rows(prefix, |rows| {
                let mut actions = vec![PurgeNote::default().action(engine)?];
                for id in rows.keys().filter_map(|id| id.parse().ok()) {
                    actions.push(engine.mark_dead_chunks(id)?);
                }
                engine.bulk(&actions, Refresh::Later).map(drop)
            })?;
        }
        Ok(())
    }

    /// Lists a segment, indexes its blocks, and verifies its object.
    fn copy_segment(&self, state: &SegmentState) -> Result<()> {
        let backend = self.backend;
        let id = state.segment.id;
        backend.engine.store(&id, state, Condition::Always)?;
        if backend.bucket.get(id, 0..state.segment.size)?.is_none_or(|bytes| crc32fast::hash(&bytes) != state.checksum)
        {
            // The damage was there before, and must not keep the rest of the store shut.
            tracing::warn!(object = backend.bucket.name_of(id), "a segment is missing or damaged; run `whyred check`");
        }
        if state.segment.blocks.is_some() { backend.index_again(state.segment) } else { Ok(()) }
    }

    fn copy_records(&self, jobs: Vec<OldJob>, with_ids: bool) -> Result<()> {
        let (mut write, mut text) = (Write::default(), NewText::new(self.backend));
        text.fixed = places_of(&jobs);
        let mut signatures: BTreeMap<String, Vec<JobId>> = BTreeMap::new();
        for job in jobs {
            let signature = job.signature.filter(|_| with_ids);
            let records = upgraded_records(job);
            if let Some((signature, id)) = signature.zip(records.first().and_then(|(_, id)| *id)) {
                signatures.entry(signature.to_string()).or_default().push(id);
            }
            for (record, id) in records.into_iter().filter(|(_, id)| id.is_some() == with_ids) {
                write.ids.extend(id.map(|id| (write.records.len(), id)));
                write.records.push(record);
            }
        }
        // The jobs are diagnosed anew, so their old signatures are noted.
        write.entries = pending_samples(&signatures);
        self.backend.publish_write(&write, text).map(drop)
    }

    /// Checks that a job has each record, with its id and with its chunks where they were.
    fn verify(&self, jobs: Vec<OldJob>) -> Result<()> {
        let places = places_of(&jobs);
        let (records, ids): (Vec<Record>, Vec<Option<JobId>>) = jobs.into_iter().flat_map(upgraded_records).unzip();
        let keys: BTreeSet<u64> = records.iter().flat_map(keys_of_record).collect();
        let copies = self.backend.engine.listed_jobs(&Vec::from_iter(keys))?;
        let members =
            copies.iter().flat_map(|job| job.members.iter().map(move |member| (member.record.digest(), (job, member))));
        let members = BTreeMap::from_iter(members);
        for (record, id) in records.iter().zip(ids) {
            let is_copied = members.get(&record.digest()).is_some_and(|(job, member)| {
                let has_text = chunks_of(record).iter().all(|chunk| job.places.get(chunk) == places.get(chunk));
                has_text && member.record == *record && (id.is_none() || member.id == id)
            });
            ensure_same(is_copied, &id.map_or("a record".to_owned(), |id| format!("job {id}")))?;
        }
        Ok(())
    }
}

fn places_of(jobs: &[OldJob]) -> BTreeMap<Digest, Place> {
    jobs.iter().flat_map(|job| job.places.clone()).collect()
}

/// The part of the row `run/ID` that is needed: each set of facts, as JSON.
#[derive(Deserialize)]
struct RunRow {
    facts: Vec<String>,
}

/// Returns a job's records with their ids, and with the keys that format 1 lacked.
///
/// Format 1 could hide a second log in a job, which now becomes a job of its own. Links must go on leading to the log
/// that was shown, so the record with that log comes first and gets the job's id.
fn upgraded_records(OldJob { records, .. }: OldJob) -> Vec<(Record, Option<JobId>)> {
    let shown = shown_by_format_1(&records);
    let position = records.keys().position(|&no| no == shown).unwrap_or(0);
    let (mut records, ids): (Vec<Record>, Vec<_>) =
        records.into_values().map(|stored| (stored.record, stored.id)).unzip();
    records.iter_mut().for_each(|record| _ = record.restore_content_key());
    if !records.is_empty() {
        records.swap(0, position);
    }
    records.into_iter().zip(ids).collect()
}

fn ensure_same(is_same: bool, what: &str) -> Result<()> {
    let why = || format!("the migrated cluster differs in {what}; its indices of format 1 were kept");
    if is_same { Ok(()) } else { Err(StoreError::Failed(why())) }
}
