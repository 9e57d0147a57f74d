//! The document of a job. It holds the job's records, and the fields by which searches find the job.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use whyred_model::{Diagnosis, Digest, Facts, Job, JobId, PackedTests, Packet, Record, RunId};
use whyred_query::TextColumn;
use whyred_store::records::{self, stream_of};
use whyred_store::{JobDocument, JobNo, JobRow, Result, SegmentId, StoreError, StoredRecord};

use crate::columns;
use crate::documents::{Address, Condition, Document, Refresh, decode, scan, value_in};
use crate::engine::{Engine, unexpected_reply};
use crate::indices::{Index, Names};
use crate::periods::period_of;
use crate::query_dsl::{all_of, exists};
use crate::segments::SegmentRef;
use crate::tokens::tokens;

const JOBS_PER_REQUEST: usize = 1000;

/// A job as it is stored. Without members it is a tombstone, which no search finds.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredJob {
    /// The job's records, oldest first.
    pub(crate) members: Vec<Member>,
    /// A copy of the facts about the job's run.
    pub(crate) run_facts: Vec<Facts>,
    /// Where each chunk of the records is.
    pub(crate) places: BTreeMap<Digest, Place>,
    pub(crate) diagnosis: Option<Diagnosis>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) tests: Option<PackedTests>,
    /// The lists of versions. The field `versions` has their digests, and `version_lists` has the lists themselves.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) versions: Vec<Packet>,
    /// The jobs that this job was compared with for its diagnosis.
    pub(crate) baselines: Vec<JobNo>,
    /// True until a diagnosis pass has dealt with the job's last change.
    pub(crate) is_stale: bool,
    /// The stamp of the last change to the job or its diagnosis. A stamp is a time in microseconds.
    pub(crate) changed: u64,
    /// The stamp of the last write to the document.
    pub(crate) written: u64,
}

/// One record of a job.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Member {
    pub(crate) record: Record,
    /// The job id that the record was given when it started a job.
    pub(crate) id: Option<JobId>,
    /// A stamp that is higher than that of every related record which was stored before.
    pub(crate) arrival: u64,
    /// The stamp and the token of the latest writes of the record, oldest first. A writer that has lost a reply looks
    /// for its token here.
    pub(crate) writes: Vec<(u64, u64)>,
}

/// Says where a chunk is stored.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Place {
    pub(crate) segment: SegmentRef,
    pub(crate) slot: u32,
}

/// The content of the field `row`: what a search needs of a job before it loads the job.
#[derive(Serialize, Deserialize)]
pub(crate) struct Row {
    ids: (u64, u64),
    times: (i64, Option<u32>),
    log_size: (u64, u64),
    stamps: (u64, u64),
    /// The places of the log's chunks, in the order of the log.
    pub(crate) places: Vec<Place>,
}

/// The content of the field `tests`: a job's test results, with the digest of each page in place of the page. The field
/// `test_names` has the pages, which most jobs share and which so are seldom fetched.
pub(crate) type TestColumns = Option<(Packet, Vec<[u8; 16]>)>;

/// The content of the field `texts`: the lines of each of the job's text columns.
pub(crate) type Texts = BTreeMap<String, Vec<String>>;

impl Row {
    pub(crate) fn of_job(&self, no: JobNo) -> JobRow {
        let Self {
            ids, times: (created, duration), log_size: (log_lines, log_bytes), stamps: (changed, arrival), ..
        } = *self;
        JobRow { no, id: JobId(ids.0), run_id: RunId(ids.1), created, duration, log_lines, log_bytes, changed, arrival }
    }
}

impl Member {
    /// Returns the record as a member of the job with this number.
    pub(crate) fn stored_in(&self, job: JobNo) -> StoredRecord {
        StoredRecord { record: self.record.clone(), job, id: self.id }
    }
}

impl StoredJob {
    pub(crate) fn is_tombstone(&self) -> bool {
        self.members.is_empty()
    }

    /// Merges the job from its records, and adds its diagnosis.
    pub(crate) fn job(&self) -> Result<Job> {
        let members = Vec::from_iter(self.members.iter().map(|member| member.stored_in(0)));
        Ok(records::merge(members.iter(), |_| Ok(self.run_facts.clone()))?.with_diagnosis(self.diagnosis.clone()))
    }

    /// Returns the record of the stream whose name has this digest, if the job has it.
    pub(crate) fn stream(&self, name: Digest) -> Option<&Member> {
        self.members.iter().find(|member| stream_of(&member.record) == Some(name))
    }

    pub(crate) fn segments(&self) -> BTreeSet<SegmentId> {
        self.places.values().map(|place| place.segment.id).collect()
    }

    fn search_fields(&self, no: JobNo) -> Result<Value> {
        let job = self.job()?;
        let document = JobDocument::new(no, &job, self.changed);
        let JobDocument { row, outline, timelines, columns } = &document;
        let place_of = |chunk| self.places.get(chunk).copied();
        let places = job.log.iter().flat_map(|log| &log.chunks).map(place_of).collect::<Option<_>>();
        let arrival = self.members[0].arrival;
        let payload = Row {
            ids: (row.id.0, row.run_id.0),
            times: (row.created, row.duration),
            log_size: (row.log_lines, row.log_bytes),
            stamps: (self.changed, arrival),
            places: places.ok_or_else(|| StoreError::Damaged("a job's chunk is missing".to_owned()))?,
        };
        let text_columns = TextColumn::all().map(TextColumn::column);
        let texts: Texts = text_columns.filter_map(|name| Some((name.clone(), columns.get(&name)?.clone()))).collect();
        let has_receipts = |record: &&Record| record.stream.as_ref().is_some_and(|stream| stream.has_receipts);
        let with_receipts = self.members.iter().map(|member| &member.record).filter(has_receipts);
        let digests = |packets: &[Packet]| Vec::from_iter(packets.iter().map(|packet| packet.digest().to_bytes()));
        let tests: TestColumns = self.tests.as_ref().map(|tests| (tests.columns.clone(), digests(&tests.pages)));
        let test_names = self.tests.as_ref().map_or(&[][..], |tests| &tests.pages);
        let mut fields = columns::fields(columns.iter().filter(|(name, _)| !is_only_text(name)));
        let others = json!({
            "no": no, "id": sortable_id(row.id), "run": row.run_id.0 as i64, "arrival": arrival,
            "created": row.created, "created_date": date_of(row.created), "ended": row.ended(), "duration": row.duration,
            "changed": self.changed, "log_lines": row.log_lines, "log_bytes": row.log_bytes,
            "is_stale": self.is_stale, "baselines": self.baselines,
            "timelines": Vec::from_iter(timelines.iter().map(|timeline| timeline.0 as i64)),
            "provider_run": job.provider_run_id.as_deref().map(columns::digest_of),
            "run_facts": Vec::from_iter(self.run_facts.iter().map(Digest::of_value)),
            "receipts": Vec::from_iter(with_receipts.filter_map(stream_of)),
            "segments": self.segments(), "chunks": Vec::from_iter(self.places.keys()),
            "grams": tokens(&mut document.folded_text()),
            "row": pack(&payload)?, "outline": pack(&outline)?, "texts": pack(&texts)?,
            "tests": pack(&tests)?, "test_names": pack(&test_names)?,
            "versions": pack(&digests(&self.versions))?, "version_lists": pack(&self.versions)?,
        });
        if let (Value::Object(fields), Value::Object(others)) = (&mut fields, others) {
            fields.extend(others);
        }
        Ok(fields)
    }
}

impl Document for StoredJob {
    type Key = JobNo;

    fn address(names: &Names, &no: &JobNo) -> Address {
        (names.alias(Index::Jobs(period_of(no))), no.to_string())
    }

    fn fields(&self, &no: &JobNo) -> Result<Value> {
        let mut fields = if self.is_tombstone() { json!({}) } else { self.search_fields(no)? };
        fields["written"] = self.written.into();
        fields["nonce"] = fastrand::u32(..1 << 30).into();
        Ok(fields)
    }
}

impl Engine {
    /// Calls `each` with the numbers of the jobs that match a query now, a batch at a time in rising order.
    pub(crate) fn visit_jobs(&self, query: Value, mut each: impl FnMut(&[JobNo]) -> Result<()>) -> Result<()> {
        let mut batch = Vec::new();
        scan(by_number(query, JOBS_PER_REQUEST), &|request| self.search(&self.names.jobs, request), |hit| {
            batch.push(number_of(hit)?);
            if batch.len() < JOBS_PER_REQUEST { Ok(()) } else { each(&std::mem::take(&mut batch)) }
        })?;
        if batch.is_empty() { Ok(()) } else { each(&batch) }
    }

    /// Calls `each` with the jobs that match a query now.
    pub(crate) fn visit_stored_jobs(
        &self,
        query: Value,
        mut each: impl FnMut(JobNo, StoredJob) -> Result<()>,
    ) -> Result<()> {
        let request = json!({"query": all_of([exists("no"), query]), "sort": ["no"], "size": JOBS_PER_REQUEST});
        scan(request, &|request| self.search(&self.names.jobs, request), |hit| each(number_of(hit)?, job_in(hit)?))
    }

    /// Changes jobs in ways that leave their records alone. `edit` gets a job with the stamp of the write, and is
    /// called again if another writer comes first.
    pub(crate) fn edit_jobs(&self, jobs: &[JobNo], mut edit: impl FnMut(JobNo, &mut StoredJob, u64)) -> Result<()> {
        for batch in jobs.chunks(JOBS_PER_REQUEST) {
            let mut waiting = batch.to_vec();
            self.until_no_conflict(|| {
                let (mut actions, mut edited) = (Vec::new(), Vec::new());
                for (&no, read) in waiting.iter().zip(self.get_all::<StoredJob>(&waiting)?) {
                    let Some(read) = read.filter(|read| !read.value.is_tombstone()) else { continue };
                    let (mut job, stamp) = (read.value.clone(), self.now().max(read.value.written + 1));
                    edit(no, &mut job, stamp);
                    if job != read.value {
                        actions.push(self.put(
                            &no,
                            &StoredJob { written: stamp, ..job },
                            Condition::At(read.revision),
                        )?);
                        edited.push(no);
                    }
                }
                let outcomes = self.bulk(&actions, Refresh::Now)?;
                waiting =
                    edited.into_iter().zip(outcomes).filter(|(_, done)| done.is_none()).map(|(no, _)| no).collect();
                Ok(waiting.is_empty().then_some(()))
            })?;
        }
        Ok(())
    }
}

/// Returns true for a column of lines that only text terms search. It is kept in `texts`, and has no terms.
pub(crate) fn is_only_text(column: &str) -> bool {
    column.starts_with('#') && TextColumn::all().any(|text| text.column() == column)
}

/// Returns a search for the numbers of the jobs that match a query, in pages of this size.
pub(crate) fn by_number(query: Value, size: usize) -> Value {
    json!({"query": all_of([exists("no"), query]), "sort": ["no"], "size": size, "stored_fields": "_none_"})
}

/// Returns the number of the job in a hit of a search whose last sort is by `no`.
pub(crate) fn number_of(hit: &Value) -> Result<JobNo> {
    let no = hit["sort"].as_array().and_then(|sort| sort.last()?.as_u64());
    Ok(no.ok_or_else(|| unexpected_reply("a job without its number"))? as JobNo)
}

pub(crate) fn job_in(hit: &Value) -> Result<StoredJob> {
    decode(value_in(hit))
}

/// Returns a number that sorts as the id does.
pub(crate) fn sortable_id(id: JobId) -> i64 {
    id.0 as i64 ^ i64::MIN
}

/// Converts microseconds to the milliseconds of a date field, within the range that every OpenSearch takes.
pub(crate) fn date_of(time: i64) -> i64 {
    (time / 1000).clamp(0, 1 << 47)
}

fn pack(value: &impl Serialize) -> Result<String> {
    Ok(BASE64_STANDARD.encode(postcard::to_stdvec(value)?))
}
