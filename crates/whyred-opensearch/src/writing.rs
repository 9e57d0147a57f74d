//! Writes records, jobs, chunks and diagnoses as the rows of a transaction.

use std::collections::BTreeSet;

use whyred_model::{Digest, Facts, Job, JobId, Record};
use whyred_store::records::{self, chunks_of, stream_of};
use whyred_store::{
    Diagnosed, Diagnoses, JobNo, NewSegment, ReadChunk, RecordNo, Records, Result, StoreError, Stored, StoredRecord,
    Transaction as _, UniqueKey, Write,
};

use crate::rows::{self, ChunkState, JobState, RunState, SegmentState};
use crate::transaction::Transaction;

/// One write that waits in the group commit.
pub(crate) struct WriteRequest {
    pub(crate) segment: Option<NewSegment>,
    /// The rest of the write, whose own `segment` field is empty.
    pub(crate) write: Write,
}

impl Transaction<'_> {
    /// Applies a batch of writes, and returns the outcome of each. A refused write changes nothing, and does not affect
    /// the others.
    pub(crate) fn apply_all(
        &mut self,
        batch: &[WriteRequest],
        read_chunk: ReadChunk<'_>,
    ) -> Result<Vec<Result<Vec<Stored>>>> {
        self.prefetch_for(batch)?;
        let apply = |request @ WriteRequest { segment, write }: &WriteRequest| {
            if let Some(refusal) = self.refusal_of(request)? {
                return Ok(Err(refusal));
            }
            if let Some(segment) = segment {
                self.publish_segment(segment, &[])?;
            }
            let stored = records::store(self, write, read_chunk)?;
            if let Some(segment) = segment {
                self.note_unused_chunks(segment)?;
            }
            for (key, value) in &write.entries {
                self.set(rows::entry(key), value.clone());
            }
            for saved in &write.saved {
                self.put(rows::saved(&saved.name), saved);
            }
            for name in &write.removed_saved {
                self.set(rows::saved(name), None);
            }
            Ok(Ok(stored))
        };
        batch.iter().map(apply).collect()
    }

    /// Returns the reason to refuse a write, if a stream, chunk or segment that it relies on has changed or gone.
    fn refusal_of(&mut self, WriteRequest { segment, write }: &WriteRequest) -> Result<Option<StoreError>> {
        for &(name, expected) in &write.expected {
            let stream = self
                .find(UniqueKey::Stream(name))?
                .map(|no| self.require::<StoredRecord>(&rows::record(no)))
                .transpose()?;
            if stream.map(|stored| stored.record.digest()) != expected {
                return Ok(Some(StoreError::Outdated));
            }
        }
        let new_chunks: BTreeSet<Digest> = segment.iter().flat_map(|new| new.segment.digests()).collect();
        for chunk in write.records.iter().flat_map(chunks_of).filter(|chunk| !new_chunks.contains(chunk)) {
            if self.get::<ChunkState>(&rows::chunk(chunk))?.is_none() {
                let why = "a log with the same text was deleted meanwhile; send it again";
                return Ok(Some(StoreError::Unavailable(why.to_owned())));
            }
        }
        Ok(segment.as_ref().and_then(|segment| self.ensure_unswept(segment).err()))
    }

    /// Reads the rows that a batch is likely to need, in a few requests.
    fn prefetch_for(&mut self, batch: &[WriteRequest]) -> Result<()> {
        let records = || batch.iter().flat_map(|request| &request.write.records);
        let unique_keys =
            |record: &Record| [Some(UniqueKey::Content(record.digest())), stream_of(record).map(UniqueKey::Stream)];
        let unique_keys: Vec<String> = records().flat_map(unique_keys).flatten().map(rows::unique_key).collect();
        let runs: Vec<String> = batch
            .iter()
            .flat_map(|request| &request.write.runs)
            .filter_map(|run| run.provider_run_id.as_deref())
            .map(rows::run)
            .collect();
        let ids = records().filter_map(|record| record.proposed_ids().next());
        let ids = ids
            .chain(batch.iter().flat_map(|request| request.write.ids.values().copied()))
            .map(UniqueKey::Id)
            .map(rows::unique_key);
        let chunks =
            batch.iter().flat_map(|request| &request.segment).flat_map(|new| new.segment.digests()).map(rows::chunk);
        self.prefetch(
            records().flat_map(referenced_rows).chain(unique_keys.clone()).chain(runs.clone()).chain(ids).chain(chunks),
        )?;

        let mut related: Vec<RecordNo> = self.get_all(unique_keys)?;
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

    /// Reads all rows that are needed to publish or retract these jobs.
    pub(crate) fn prefetch_jobs(&mut self, jobs: impl IntoIterator<Item = JobNo>) -> Result<()> {
        let states: Vec<JobState> = self.get_all(jobs.into_iter().map(rows::job))?;
        let records: Vec<StoredRecord> =
            self.get_all(states.iter().flat_map(|state| &state.members).copied().map(rows::record))?;
        let compared =
            states.iter().flat_map(|state| state.baselines.iter().chain(&state.dependants)).copied().map(rows::job);
        self.prefetch(records.iter().flat_map(|stored| referenced_rows(&stored.record)).chain(compared))
    }

    /// Removes the jobs that have not changed since the generation `as_of`. Returns the record numbers of each removed
    /// job.
    pub(crate) fn remove_all(&mut self, ids: &[JobId], as_of: u64) -> Result<Vec<Vec<RecordNo>>> {
        let holders: Vec<RecordNo> = self.get_all(ids.iter().map(|&id| rows::unique_key(UniqueKey::Id(id))))?;
        let records: Vec<StoredRecord> = self.get_all(holders.into_iter().map(rows::record))?;
        self.prefetch_jobs(records.iter().map(|stored| stored.job))?;
        ids.iter().filter_map(|&id| records::remove(self, id, as_of).transpose()).collect()
    }

    /// Stores diagnoses. A job stays stale if it or one of its baselines has changed since the diagnosis was made.
    pub(crate) fn put_diagnoses(
        &mut self,
        &Diagnoses { ref jobs, ref unread, as_of, are_last, .. }: &Diagnoses,
    ) -> Result<()> {
        self.prefetch(jobs.iter().flat_map(|job| job.baselines.iter().chain([&job.no])).copied().map(rows::job))?;

        for Diagnosed { no, baselines, diagnosis, .. } in jobs {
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
                    state.stale_since = self.state.commit;
                    has_changed = true;
                }
            }
            self.put(rows::job(*no), &JobState { examined: as_of, diagnosis: diagnosis.clone(), ..state });
            if has_changed {
                self.touched.insert(*no, None);
            }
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

    /// Drops the chunks whose reference counts this transaction has brought to zero.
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
        let mut stored = self.require(&rows::record(no))?;
        change(&mut stored);
        self.put(rows::record(no), &stored);
        Ok(())
    }
}

/// Returns the keys of the rows that a record refers to.
fn referenced_rows(record: &Record) -> Vec<String> {
    let keys = record.keys().into_iter().map(|key| rows::holders(key.digest));
    let run = record.best(|facts| &facts.provider_run_id).map(|run| rows::run(run));
    keys.chain(chunks_of(record).into_iter().map(rows::chunk)).chain(run).collect()
}

impl whyred_store::Transaction for Transaction<'_> {
    fn find(&mut self, key: UniqueKey) -> Result<Option<RecordNo>> {
        self.get(&rows::unique_key(key))
    }

    fn job_of(&mut self, record: RecordNo) -> Result<JobNo> {
        Ok(self.require::<StoredRecord>(&rows::record(record))?.job)
    }

    fn version_of(&mut self, job: JobNo) -> Result<(JobId, u64)> {
        let state: JobState = self.require(&rows::job(job))?;
        Ok((state.id.ok_or_else(|| StoreError::Damaged("a record has no job".to_owned()))?, state.changed))
    }

    fn records_of(&mut self, job: JobNo) -> Result<Records> {
        let members = self.get::<JobState>(&rows::job(job))?.unwrap_or_default().members;
        self.prefetch(members.iter().copied().map(rows::record))?;
        members.into_iter().map(|no| Ok((no, self.require(&rows::record(no))?))).collect()
    }

    fn put_record(&mut self, replaced: Option<RecordNo>, digest: Digest, new: &StoredRecord) -> Result<RecordNo> {
        let no = replaced.unwrap_or(self.state.last_record + 1);
        if replaced.is_some() {
            let old: StoredRecord = self.require(&rows::record(no))?;
            self.set(rows::unique_key(UniqueKey::Content(old.record.digest())), None);
        } else {
            self.state.last_record = no;
            self.assume_absent(rows::job(no));
        }
        self.put(rows::record(no), new);
        self.put(rows::unique_key(UniqueKey::Content(digest)), &no);
        if let Some(name) = stream_of(&new.record) {
            self.put(rows::unique_key(UniqueKey::Stream(name)), &no);
        }
        Ok(no)
    }

    fn drop_record(&mut self, no: RecordNo) -> Result<()> {
        let StoredRecord { record, id, .. } = self.require(&rows::record(no))?;
        let unique_keys = [
            Some(UniqueKey::Content(record.digest())),
            stream_of(&record).map(UniqueKey::Stream),
            id.map(UniqueKey::Id),
        ];
        for key in unique_keys.into_iter().flatten() {
            self.set(rows::unique_key(key), None);
        }
        self.set(rows::record(no), None);
        Ok(())
    }

    fn set_id(&mut self, record: RecordNo, id: Option<JobId>) -> Result<bool> {
        if let Some(id) = id
            && self.find(UniqueKey::Id(id))?.is_some_and(|holder| holder != record)
        {
            return Ok(false);
        }
        if let Some(old) = self.require::<StoredRecord>(&rows::record(record))?.id {
            self.set(rows::unique_key(UniqueKey::Id(old)), None);
        }
        if let Some(id) = id {
            self.put(rows::unique_key(UniqueKey::Id(id)), &record);
        }
        self.edit_record(record, |stored| stored.id = id)?;
        Ok(true)
    }

    fn holders_of(&mut self, key: Digest) -> Result<Vec<RecordNo>> {
        Ok(self.get(&rows::holders(key))?.unwrap_or_default())
    }

    fn add_key(&mut self, key: Digest, record: RecordNo, max_holders: u32) -> Result<()> {
        self.edit(rows::holders(key), |holders: &mut BTreeSet<RecordNo>| {
            if holders.len() < max_holders as usize {
                holders.insert(record);
            }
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
            if change < 0 {
                self.released.insert(digest);
            }
        }
        Ok(())
    }

    fn drop_chunk(&mut self, digest: Digest) -> Result<()> {
        let Some(ChunkState { segment, .. }) = self.get(&rows::chunk(digest))? else { return Ok(()) };
        self.set(rows::chunk(digest), None);
        let state: SegmentState = self.require(&rows::segment(segment))?;
        self.put(rows::segment(segment), &SegmentState { chunks: state.chunks.saturating_sub(1), ..state });
        self.put(format!("{}{segment}", rows::WITH_DEAD_CHUNKS), &segment);
        Ok(())
    }

    fn run_facts(&mut self, run: &str) -> Result<Vec<Facts>> {
        let state: RunState = self.get(&rows::run(run))?.unwrap_or_default();
        state.facts.iter().map(|json| rows::decode(&rows::run(run), json)).collect()
    }

    fn set_run_facts(&mut self, run: &str, facts: &[Facts]) -> Result<()> {
        self.edit_run(run, |state| state.facts = facts.iter().map(rows::encode).collect())
    }

    fn jobs_of_run(&mut self, run: &str) -> Result<Vec<JobNo>> {
        Ok(self.get::<RunState>(&rows::run(run))?.unwrap_or_default().jobs.into_iter().collect())
    }

    fn retract(&mut self, no: JobNo) -> Result<()> {
        let job = records::job(self, no)?;
        let mut state: JobState = self.require(&rows::job(no))?;
        self.forget_baselines(no, &mut state)?;
        std::mem::take(&mut state.dependants).into_iter().try_for_each(|dependant| self.make_stale(dependant))?;
        self.put(rows::job(no), &JobState { id: None, diagnosis: None, ..state });
        self.touched.insert(no, None);
        if let Some(run) = &job.provider_run_id {
            self.edit_run(run, |state| _ = state.jobs.remove(&no))?;
        }
        Ok(())
    }

    fn publish(&mut self, members: &[RecordNo], job: &Job) -> Result<()> {
        let (no, commit) = (members[0], self.state.commit);
        members.iter().try_for_each(|&member| self.edit_record(member, |stored| stored.job = no))?;
        self.edit(rows::job(no), |state: &mut JobState| {
            state.id = Some(job.summary.id);
            state.members = members.to_vec();
            state.changed = commit;
            state.published = commit;
            state.stale_since = commit;
        })?;
        self.touched.insert(no, Some(job.clone()));
        if let Some(run) = &job.provider_run_id {
            self.edit_run(run, |state| _ = state.jobs.insert(no))?;
        }
        Ok(())
    }
}
