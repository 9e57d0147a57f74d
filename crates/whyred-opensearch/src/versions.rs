//! The index of versions provides multi-version concurrency control (MVCC) for jobs and segments.
//!
//! A version is valid from the commit in its `born` field until the commit in its `died` field. A search can therefore
//! ask for any recent generation, and never sees half a commit.

use std::collections::BTreeSet;

use base64::Engine as _;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use roaring::RoaringBitmap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use whyred_model::{Digest, Job, JobId, RunId};
use whyred_store::SegmentInfo;
use whyred_store::{ChunkPlace, JobNo, JobRow, Result, SegmentId};
use whyred_triage::{Outline, Timeline};

use crate::catalogue::Catalogue;
use crate::engine::unexpected_reply;
use crate::job_table::JobEntry;
use crate::query_dsl::all_of;
use crate::{columns, rows};

const NEVER: i64 = i64::MAX;
const PAGE_VERSIONS: usize = 5000;
/// Segments are fetched in smaller pages, because a segment's version may list thousands of chunks.
const PAGE_SEGMENTS: usize = 200;

/// A job's row in the job table, with the places that its chunks had when it was written.
#[derive(Serialize, Deserialize)]
pub(crate) struct JobVersion {
    id: u64,
    run_id: u64,
    created: i64,
    duration: Option<u32>,
    log_lines: u64,
    log_bytes: u64,
    changed: u64,
    pub(crate) stale_since: u64,
    chunks: Vec<(SegmentId, u32, [u8; 16])>,
}

/// What a daemon knows about a live segment without opening it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct SegmentMeta {
    /// The segment's id and sizes. Its `size` is the size of its object in the bucket.
    pub(crate) info: SegmentInfo,
    pub(crate) checksum: u32,
    pub(crate) blocks: u32,
}

/// The stored content of a segment's version.
#[derive(Serialize, Deserialize)]
pub(crate) struct SegmentVersion {
    pub(crate) meta: SegmentMeta,
    /// The chunks that were placed in it, with their slots.
    pub(crate) chunks: Vec<([u8; 16], u32)>,
}

/// Selects the versions of jobs or of segments. They share an index, in which segment ids exceed all job numbers.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum VersionKind {
    Job,
    Segment,
}

/// A version that a search has found.
pub(crate) struct VersionHit {
    /// A job's number, or a segment's id.
    pub(crate) serial: u64,
    pub(crate) born: u64,
    pub(crate) died: u64,
    row: Option<String>,
}

impl VersionHit {
    /// Decodes the version, and returns it with the bytes that follow it. Returns None if it was emptied for a deletion.
    pub(crate) fn content<T: DeserializeOwned>(&self) -> Result<Option<(T, Vec<u8>)>> {
        let Some(text) = &self.row else { return Ok(None) };
        // OpenSearch gives the text back without its padding.
        let bytes = BASE64_STANDARD_NO_PAD.decode(text).map_err(|_| unexpected_reply("a row that is no Base64"))?;
        let (content, rest) = postcard::take_from_bytes(&bytes)?;
        Ok(Some((content, rest.to_vec())))
    }
}

impl JobVersion {
    /// Makes the job's entry in the job table.
    ///
    /// `rest` has the job's timelines and outline, which format 1 lacks. `place_now` is called with the position of each
    /// chunk, the place where it was and its digest, and returns where the chunk is now.
    pub(crate) fn into_entry(
        self,
        no: JobNo,
        rest: &[u8],
        place_now: impl Fn(usize, ChunkPlace, Digest) -> ChunkPlace,
    ) -> Result<JobEntry> {
        let Self { id, run_id, created, duration, log_lines, log_bytes, changed, chunks, .. } = self;
        let place = |(position, (segment, slot, digest))| {
            place_now(position, ChunkPlace { segment, slot }, Digest::from_bytes(digest))
        };
        let (timelines, outline) = if rest.is_empty() { Default::default() } else { postcard::take_from_bytes(rest)? };
        Ok(JobEntry {
            row: JobRow { no, id: JobId(id), run_id: RunId(run_id), created, duration, log_lines, log_bytes, changed },
            chunks: chunks.into_iter().enumerate().map(place).collect(),
            timelines,
            outline: outline.into(),
        })
    }
}

/// Returns the bulk action that creates a job's version. `values` are the job's columns.
pub(crate) fn begin_job(
    index: &str,
    commit: u64,
    row: &JobRow,
    chunks: Vec<(ChunkPlace, Digest)>,
    stale_since: u64,
    job: &Job,
    values: &BTreeSet<(String, String)>,
) -> Result<String> {
    let version = JobVersion {
        id: row.id.0,
        run_id: row.run_id.0,
        created: row.created,
        duration: row.duration,
        log_lines: row.log_lines,
        log_bytes: row.log_bytes,
        changed: row.changed,
        stale_since,
        chunks: chunks.into_iter().map(|(place, digest)| (place.segment, place.slot, digest.to_bytes())).collect(),
    };
    let outline = Outline::of(job);
    let mut source = columns::fields(row.no, values);
    source["no"] = row.no.into();
    source["job"] = rows::encode(job).into();
    begin(index, row.no.into(), commit, &(version, Timeline::all_of(&outline), outline), source)
}

/// Returns the bulk action that creates a segment's version.
pub(crate) fn begin_segment(index: &str, commit: u64, version: &SegmentVersion) -> Result<String> {
    begin(index, version.meta.info.id, commit, version, json!({}))
}

fn begin(index: &str, serial: u64, born: u64, row: &impl Serialize, mut source: Value) -> Result<String> {
    source["serial"] = serial.into();
    source["born"] = born.into();
    source["died"] = NEVER.into();
    source["row"] = BASE64_STANDARD.encode(postcard::to_stdvec(row)?).into();
    // Each later action raises its version, so repeating this one undoes none of them.
    let target = json!({"_index": index, "_id": format!("{serial}@{born}"), "version": 1, "version_type": "external"});
    Ok(format!("{}\n{source}\n", json!({"index": target})))
}

/// Returns the bulk action that ends a version at `commit`.
pub(crate) fn end(index: &str, serial: u64, born: u64, commit: u64) -> String {
    update(index, serial, born, &json!({"died": commit}))
}

/// Returns the bulk action that erases a dead version's content. Other daemons can still learn that the version died.
pub(crate) fn empty(index: &str, found: &VersionHit) -> String {
    update(index, found.serial, found.born, &columns::null_fields(["row", "job"]))
}

pub(crate) fn delete(index: &str, found: &VersionHit) -> String {
    format!("{}\n", json!({"delete": {"_index": index, "_id": format!("{}@{}", found.serial, found.born)}}))
}

fn update(index: &str, serial: u64, born: u64, fields: &Value) -> String {
    format!("{}\n{}\n", json!({"update": {"_index": index, "_id": format!("{serial}@{born}")}}), json!({"doc": fields}))
}

/// Returns a query for the versions whose `born` or `died` field is above `after` and at most `until`.
pub(crate) fn between(field: &str, after: u64, until: u64) -> Value {
    json!({"range": {field: {"gt": after, "lte": until}}})
}

/// Returns a query for the versions that are valid in a generation.
pub(crate) fn alive_at(generation: u64) -> Value {
    all_of([between("born", 0, generation), json!({"range": {"died": {"gt": generation}}})])
}

/// Returns a query for the versions of these jobs.
pub(crate) fn among(jobs: &RoaringBitmap) -> Value {
    let mut bytes = Vec::new();
    jobs.serialize_into(&mut bytes).expect("a vector takes all");
    json!({"terms": {"no": [BASE64_STANDARD.encode(bytes)], "value_type": "bitmap"}})
}

impl Catalogue {
    pub(crate) fn has_versions(&self) -> Result<bool> {
        let reply = self.engine.call(reqwest::Method::GET, &format!("{}/_count", self.versions), "")?;
        Ok(reply.json["count"].as_u64().is_some_and(|count| count > 0))
    }

    /// Calls `each` with the versions that match `condition`, ordered by serial number and then by `born`.
    pub(crate) fn scan(
        &self,
        kind: VersionKind,
        condition: Value,
        mut each: impl FnMut(VersionHit) -> Result<()>,
    ) -> Result<()> {
        let (bound, size) = if kind == VersionKind::Job { ("lte", PAGE_VERSIONS) } else { ("gt", PAGE_SEGMENTS) };
        let query = all_of([condition, json!({"range": {"serial": {bound: JobNo::MAX}}})]);
        let mut request = json!({
            "query": query, "sort": ["serial", "born"], "size": size, "track_total_hits": false,
            "stored_fields": "_none_", "docvalue_fields": ["row", "died"],
        });
        loop {
            let reply = self.engine.search(&self.versions, &request, false)?;
            let hits = reply["hits"]["hits"].as_array().ok_or_else(|| unexpected_reply("no hits"))?;
            for hit in hits {
                let (serial, born) = hit["sort"][0]
                    .as_u64()
                    .zip(hit["sort"][1].as_u64())
                    .ok_or_else(|| unexpected_reply("half a version"))?;
                let died = hit["fields"]["died"][0].as_u64().ok_or_else(|| unexpected_reply("half a version"))?;
                each(VersionHit { serial, born, died, row: hit["fields"]["row"][0].as_str().map(str::to_owned) })?;
            }
            match hits.get(size - 1) {
                Some(last) => request["search_after"] = last["sort"].clone(),
                None => return Ok(()),
            }
        }
    }

    /// Collects the versions that [`Self::scan`] visits.
    pub(crate) fn find(&self, kind: VersionKind, condition: Value) -> Result<Vec<VersionHit>> {
        let mut all = Vec::new();
        self.scan(kind, condition, |found| {
            all.push(found);
            Ok(())
        })?;
        Ok(all)
    }
}
