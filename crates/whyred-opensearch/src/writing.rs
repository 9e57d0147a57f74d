//! Records, jobs, chunks and diagnoses as rows of a transaction.

use std::collections::BTreeSet;

use whyred_model::{Digest, Facts, Job, JobId, Record};
use whyred_store::ledger::{self, Handle, Ledger, ReadChunk, RecordNo, Records, chunks_of, stream_of};
use whyred_store::{Diagnoses, Examined, JobNo, Result, StoreError, Stored, StoredRecord, Write};

use crate::rows::{self, ChunkState, JobState, RunState, SegmentState};
use crate::segments::NewSegment;
use crate::transaction::Transaction;

pub(crate) struct Waiting {
    pub(crate) segment: Option<NewSegment>,
    /// Without its segment.
    pub(crate) write: Write,
}

impl Transaction<'_> {
    /// A write that is refused changes nothing, and leaves the others be.
    pub(crate) fn enter_all(
        &mut self,
        batch: &[Waiting],
        read_chunk: ReadChunk<'_>,
    ) -> Result<Vec<Result<Vec<Stored>>>> {
        self.prefetch_for(batch)?;
        let enter = |waiting @ Waiting { segment, write }: &Waiting| {
            if let Some(refusal) = self.refusal_of(waiting)? {
                return Ok(Err(refusal));
            }
            segment.iter().try_for_each(|segment| self.publish_segment(segment, &[]).map(drop))?;
            let stored = ledger::enter(self, write, read_chunk)?;
            segment.iter().try_for_each(|segment| self.note_if_early(segment))?;
            write.marks.iter().for_each(|(key, value)| self.set(format!("{}{key}", rows::MARK), value.clone()));
            Ok(Ok(stored))
        };
        batch.iter().map(enter).collect()
    }

    fn refusal_of(&mut self, Waiting { segment, write }: &Waiting) -> Result<Option<StoreError>> {
        for &(name, expected) in &write.expected {
            let stream =
                self.find(Handle::Stream(name))?.map(|no| self.need::<StoredRecord>(&rows::record(no))).transpose()?;
            if stream.map(|stored| stored.record.digest()) != expected {
                return Ok(Some(StoreError::Outdated));
            }
        }
        let brought: BTreeSet<Digest> = segment.iter().flat_map(|segment| &segment.digests).copied().collect();
        for chunk in write.records.iter().flat_map(chunks_of).filter(|chunk| !brought.contains(chunk)) {
            if self.get::<ChunkState>(&rows::chunk(chunk))?.is_none() {
                let why = "a log with the same text was deleted meanwhile; send it again";
                return Ok(Some(StoreError::Unavailable(why.to_owned())));
            }
        }
        Ok(segment.as_ref().and_then(|segment| self.ensure_unswept(segment).err()))
    }

    fn prefetch_for(&mut self, batch: &[Waiting]) -> Result<()> {
        let records = || batch.iter().flat_map(|waiting| &waiting.write.records);
        let handles = |record: &Record| [Some(Handle::Content(record.digest())), stream_of(record).map(Handle::Stream)];
        let handles: Vec<String> = records().flat_map(handles).flatten().map(rows::handle).collect();
        let runs: Vec<String> = batch
            .iter()
            .flat_map(|waiting| &waiting.write.runs)
            .filter_map(|run| run.provider_run_id.as_deref())
            .map(rows::run)
            .collect();
        let ids = records().filter_map(|record| record.proposed_ids().next());
        let ids = ids
            .chain(batch.iter().flat_map(|waiting| waiting.write.ids.values().copied()))
            .map(Handle::Id)
            .map(rows::handle);
        let chunks = batch
            .iter()
            .flat_map(|waiting| &waiting.segment)
            .flat_map(|segment| &segment.digests)
            .copied()
            .map(rows::chunk);
        self.prefetch(
            records().flat_map(rows_around).chain(handles.clone()).chain(runs.clone()).chain(ids).chain(chunks),
        )?;

        let mut related: Vec<RecordNo> = self.get_all(handles)?;
        related.extend(
            self.get_all::<Vec<RecordNo>>(records().flat_map(Record::keys).map(|key| rows::holders(key.digest)))?
                .concat(),
        );
        let mut jobs: Vec<JobNo> = self
            .get_all::<StoredRecord>(related.into_iter().map(rows::record))?
            .iter()
            .map(|stored| stored.job)
            .collect();
        jobs.extend(self.get_all::<RunState>(runs)?.into_iter().flat_map(|run| run.jobs));
        self.prefetch_jobs(jobs)
    }

    /// All that it takes to publish or retract these jobs.
    pub(crate) fn prefetch_jobs(&mut self, jobs: impl IntoIterator<Item = JobNo>) -> Result<()> {
        let states: Vec<JobState> = self.get_all(jobs.into_iter().map(rows::job))?;
        let records: Vec<StoredRecord> =
            self.get_all(states.iter().flat_map(|state| &state.members).copied().map(rows::record))?;
        let compared =
            states.iter().flat_map(|state| state.baselines.iter().chain(&state.dependants)).copied().map(rows::job);
        self.prefetch(records.iter().flat_map(|stored| rows_around(&stored.record)).chain(compared))
    }

    /// Gives the numbers of each removed job's records.
    pub(crate) fn remove_all(&mut self, ids: &[JobId], as_of: u64) -> Result<Vec<Vec<RecordNo>>> {
        let holders: Vec<RecordNo> = self.get_all(ids.iter().map(|&id| rows::handle(Handle::Id(id))))?;
        let records: Vec<StoredRecord> = self.get_all(holders.into_iter().map(rows::record))?;
        self.prefetch_jobs(records.iter().map(|stored| stored.job))?;
        ids.iter().filter_map(|&id| ledger::remove(self, id, as_of).transpose()).collect()
    }

    pub(crate) fn put_diagnoses(
        &mut self,
        &Diagnoses { ref jobs, ref unread, as_of, are_last, .. }: &Diagnoses,
    ) -> Result<()> {
        self.prefetch(jobs.iter().flat_map(|job| job.baselines.iter().chain([&job.no])).copied().map(rows::job))?;

        for Examined { no, baselines, diagnosis, .. } in jobs {
            // Another daemon may have been quicker, with a later snapshot.
            let state =
                self.get::<JobState>(&rows::job(*no))?.filter(|state| state.stale_since.max(state.examined) <= as_of);
            let Some(mut state) = state else { continue };
            self.forget_baselines(*no, &mut state)?;
            // With another diagnosis, the job may come to match a query that is being followed.
            if state.diagnosis != *diagnosis {
                state.changed = self.state.commit;
            }
            let mut has_changed = state.diagnosis != *diagnosis || state.stale_since > self.state.diagnosed;
            state.stale_since = 0;
            for &baseline in baselines {
                // A diagnosis rests on the records of its baselines, and not on their diagnoses.
                let compared = self.get::<JobState>(&rows::job(baseline))?;
                if let Some(mut compared) = compared.filter(|compared| compared.published <= as_of) {
                    compared.dependants.insert(*no);
                    self.put(rows::job(baseline), &compared);
                    state.baselines.push(baseline);
                } else {
                    (state.stale_since, has_changed) = (self.state.commit, true);
                }
            }
            self.put(rows::job(*no), &JobState { examined: as_of, diagnosis: diagnosis.clone(), ..state });
            self.touched.extend(has_changed.then_some((*no, None)));
        }
        unread.iter().try_for_each(|&no| self.make_stale(no))?;
        if are_last {
            self.state.diagnosed = self.state.diagnosed.max(as_of);
        }
        Ok(())
    }

    fn make_stale(&mut self, no: JobNo) -> Result<()> {
        if let Some(state) = self.get::<JobState>(&rows::job(no))? {
            self.put(rows::job(no), &JobState { stale_since: self.state.commit, ..state });
            self.touched.entry(no).or_default();
        }
        Ok(())
    }

    pub(crate) fn drop_released_chunks(&mut self) -> Result<()> {
        for digest in std::mem::take(&mut self.released) {
            if self.get::<ChunkState>(&rows::chunk(digest))?.is_some_and(|chunk| chunk.uses <= 0) {
                self.drop_chunk(digest)?;
            }
        }
        Ok(())
    }

    fn forget_baselines(&mut self, no: JobNo, state: &mut JobState) -> Result<()> {
        for baseline in std::mem::take(&mut state.baselines) {
            if let Some(mut compared) = self.get::<JobState>(&rows::job(baseline))? {
                compared.dependants.remove(&no);
                self.put(rows::job(baseline), &compared);
            }
        }
        Ok(())
    }

    fn edit_run(&mut self, run: &str, change: impl FnOnce(&mut RunState)) -> Result<()> {
        let mut state = self.get(&rows::run(run))?.unwrap_or_default();
        change(&mut state);
        self.set(rows::run(run), (!state.facts.is_empty() || !state.jobs.is_empty()).then(|| rows::encode(&state)));
        Ok(())
    }

    fn edit_record(&mut self, no: RecordNo, change: impl FnOnce(&mut StoredRecord)) -> Result<()> {
        let mut stored = self.need(&rows::record(no))?;
        change(&mut stored);
        self.put(rows::record(no), &stored);
        Ok(())
    }
}

/// The keys of the rows that a record refers to.
fn rows_around(record: &Record) -> Vec<String> {
    let keys = record.keys().into_iter().map(|key| rows::holders(key.digest));
    let run = record.best(|facts| &facts.provider_run_id).map(|run| rows::run(run));
    keys.chain(chunks_of(record).into_iter().map(rows::chunk)).chain(run).collect()
}

impl Ledger for Transaction<'_> {
    fn find(&mut self, handle: Handle) -> Result<Option<RecordNo>> {
        self.get(&rows::handle(handle))
    }

    fn job_of(&mut self, record: RecordNo) -> Result<JobNo> {
        Ok(self.need::<StoredRecord>(&rows::record(record))?.job)
    }

    fn id_of(&mut self, job: JobNo) -> Result<JobId> {
        self.need::<JobState>(&rows::job(job))?.id.ok_or_else(|| StoreError::Damaged("a record has no job".to_owned()))
    }

    fn changed_at(&mut self, job: JobNo) -> Result<u64> {
        Ok(self.need::<JobState>(&rows::job(job))?.changed)
    }

    fn records_of(&mut self, job: JobNo) -> Result<Records> {
        let members = self.get::<JobState>(&rows::job(job))?.unwrap_or_default().members;
        self.prefetch(members.iter().copied().map(rows::record))?;
        members.into_iter().map(|no| Ok((no, self.need(&rows::record(no))?))).collect()
    }

    fn put_record(&mut self, replaced: Option<RecordNo>, digest: Digest, new: &StoredRecord) -> Result<RecordNo> {
        let no = replaced.unwrap_or(self.state.last_record + 1);
        if replaced.is_some() {
            let old: StoredRecord = self.need(&rows::record(no))?;
            self.set(rows::handle(Handle::Content(old.record.digest())), None);
        } else {
            self.state.last_record = no;
            self.assume_absent(rows::job(no));
        }
        self.put(rows::record(no), new);
        self.put(rows::handle(Handle::Content(digest)), &no);
        stream_of(&new.record).into_iter().for_each(|name| self.put(rows::handle(Handle::Stream(name)), &no));
        Ok(no)
    }

    fn drop_record(&mut self, no: RecordNo) -> Result<()> {
        let StoredRecord { record, id, .. } = self.need(&rows::record(no))?;
        let handles =
            [Some(Handle::Content(record.digest())), stream_of(&record).map(Handle::Stream), id.map(Handle::Id)];
        handles.into_iter().flatten().map(rows::handle).chain([rows::record(no)]).for_each(|key| self.set(key, None));
        Ok(())
    }

    fn claim_id(&mut self, record: RecordNo, id: JobId) -> Result<bool> {
        if self.find(Handle::Id(id))?.is_some_and(|holder| holder != record) {
            return Ok(false);
        }
        self.put(rows::handle(Handle::Id(id)), &record);
        self.edit_record(record, |stored| stored.id = Some(id)).map(|()| true)
    }

    fn release_id(&mut self, record: RecordNo) -> Result<()> {
        let id = self.need::<StoredRecord>(&rows::record(record))?.id;
        id.into_iter().for_each(|id| self.set(rows::handle(Handle::Id(id)), None));
        self.edit_record(record, |stored| stored.id = None)
    }

    fn holders_of(&mut self, key: Digest) -> Result<Vec<RecordNo>> {
        Ok(self.get(&rows::holders(key))?.unwrap_or_default())
    }

    fn add_key(&mut self, key: Digest, record: RecordNo, max_holders: u32) -> Result<()> {
        self.edit(rows::holders(key), |holders: &mut BTreeSet<RecordNo>| {
            holders.extend((holders.len() < max_holders as usize).then_some(record));
        })
    }

    fn drop_key(&mut self, key: Digest, record: RecordNo) -> Result<()> {
        let mut holders = self.holders_of(key)?;
        holders.retain(|&holder| holder != record);
        self.set(rows::holders(key), (!holders.is_empty()).then(|| rows::encode(&holders)));
        Ok(())
    }

    fn count_use(&mut self, digest: Digest, change: i64) -> Result<()> {
        if let Some(chunk) = self.get::<ChunkState>(&rows::chunk(digest))? {
            self.put(rows::chunk(digest), &ChunkState { uses: chunk.uses + change, ..chunk });
            self.released.extend((change < 0).then_some(digest));
        }
        Ok(())
    }

    fn drop_chunk(&mut self, digest: Digest) -> Result<()> {
        let Some(ChunkState { segment, .. }) = self.get(&rows::chunk(digest))? else { return Ok(()) };
        self.set(rows::chunk(digest), None);
        let state: SegmentState = self.need(&rows::segment(segment))?;
        self.put(rows::segment(segment), &SegmentState { chunks: state.chunks.saturating_sub(1), ..state });
        self.put(format!("{}{segment}", rows::TAINTED), &segment);
        Ok(())
    }

    fn run_facts(&mut self, run: &str) -> Result<Vec<Facts>> {
        let state: RunState = self.get(&rows::run(run))?.unwrap_or_default();
        state.facts.iter().map(|json| rows::decode(&rows::run(run), json)).collect()
    }

    fn add_run_facts(&mut self, run: &str, json: &str) -> Result<()> {
        self.edit_run(run, |state| _ = state.facts.insert(json.to_owned()))
    }

    fn drop_run_facts(&mut self, run: &str) -> Result<()> {
        self.edit_run(run, |state| state.facts.clear())
    }

    fn jobs_of_run(&mut self, run: &str) -> Result<Vec<JobNo>> {
        Ok(self.get::<RunState>(&rows::run(run))?.unwrap_or_default().jobs.into_iter().collect())
    }

    fn retract(&mut self, no: JobNo, job: Job) -> Result<()> {
        let mut state: JobState = self.need(&rows::job(no))?;
        self.forget_baselines(no, &mut state)?;
        std::mem::take(&mut state.dependants).into_iter().try_for_each(|dependant| self.make_stale(dependant))?;
        self.put(rows::job(no), &JobState { id: None, diagnosis: None, ..state });
        self.touched.insert(no, None);
        job.provider_run_id.map_or(Ok(()), |run| self.edit_run(&run, |state| _ = state.jobs.remove(&no)))
    }

    fn publish(&mut self, members: &[RecordNo], job: &Job) -> Result<()> {
        let (no, commit) = (members[0], self.state.commit);
        members.iter().try_for_each(|&member| self.edit_record(member, |stored| stored.job = no))?;
        self.edit(rows::job(no), |state: &mut JobState| {
            (state.id, state.members) = (Some(job.summary.id), members.to_vec());
            (state.changed, state.published, state.stale_since) = (commit, commit, commit);
        })?;
        self.touched.insert(no, Some(job.clone()));
        job.provider_run_id.as_ref().map_or(Ok(()), |run| self.edit_run(run, |state| _ = state.jobs.insert(no)))
    }
}
