//! The index of versions. Each holds from the commit in which it is born until the one in which it dies, so a search can
//! ask for any recent generation, and never sees half a commit.

use std::collections::BTreeSet;

use base64::Engine as _;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use roaring::RoaringBitmap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use whyred_model::{Digest, Job, JobId, RunId};
use whyred_store::compaction::SegmentRow;
use whyred_store::{ChunkPlace, JobNo, JobRow, Result, SegmentId};

use crate::catalogue::Catalogue;
use crate::engine::odd;
use crate::{columns, rows};

const NEVER: i64 = i64::MAX;
const PAGE_VERSIONS: usize = 5000;
/// That of a segment may list thousands of chunks.
const PAGE_SEGMENTS: usize = 200;

/// A job's row in the roster, with the places that its chunks had when it was written.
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

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct SegmentFacts {
    /// Its size is that of its object.
    pub(crate) row: SegmentRow,
    pub(crate) checksum: u32,
    pub(crate) blocks: u32,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SegmentVersion {
    pub(crate) facts: SegmentFacts,
    /// The chunks that were placed in it, with their slots.
    pub(crate) chunks: Vec<([u8; 16], u32)>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Job,
    Segment,
}

/// A version that a search has found.
pub(crate) struct Found {
    /// A job's number, or a segment's id.
    pub(crate) serial: u64,
    pub(crate) born: u64,
    pub(crate) died: u64,
    row: Option<String>,
}

impl Found {
    /// None if it was emptied for a deletion. OpenSearch gives it back without padding.
    pub(crate) fn content<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        let decode = |text| {
            Ok(postcard::from_bytes(&BASE64_STANDARD_NO_PAD.decode(text).map_err(|_| odd("a row that is no Base64"))?)?)
        };
        self.row.as_ref().map(decode).transpose()
    }
}

impl JobVersion {
    /// `place` gives where a chunk is now, from where it was.
    pub(crate) fn into_row(self, no: JobNo, place: impl Fn(ChunkPlace, Digest) -> ChunkPlace) -> JobRow {
        let Self { id, run_id, created, duration, log_lines, log_bytes, changed, chunks, .. } = self;
        let chunks = chunks
            .into_iter()
            .map(|(segment, slot, digest)| place(ChunkPlace { segment, slot }, Digest::from_bytes(digest)))
            .collect();
        JobRow { no, id: JobId(id), run_id: RunId(run_id), created, duration, log_lines, log_bytes, changed, chunks }
    }
}

pub(crate) fn begin_job(
    index: &str,
    commit: u64,
    row: &JobRow,
    digests: Vec<Digest>,
    stale_since: u64,
    job: &Job,
    values: &BTreeSet<(String, String)>,
) -> Result<String> {
    let &JobRow { no, id, run_id, created, duration, log_lines, log_bytes, changed, ref chunks } = row;
    let chunks =
        chunks.iter().zip(digests).map(|(place, digest)| (place.segment, place.slot, digest.to_bytes())).collect();
    let version = JobVersion {
        id: id.0,
        run_id: run_id.0,
        created,
        duration,
        log_lines,
        log_bytes,
        changed,
        stale_since,
        chunks,
    };
    let mut source = columns::fields(no, values);
    (source["no"], source["job"]) = (no.into(), rows::encode(job).into());
    begin(index, no.into(), commit, &version, source)
}

pub(crate) fn begin_segment(index: &str, commit: u64, version: &SegmentVersion) -> Result<String> {
    begin(index, version.facts.row.id, commit, version, json!({}))
}

fn begin(index: &str, serial: u64, born: u64, row: &impl Serialize, mut source: Value) -> Result<String> {
    (source["serial"], source["born"], source["died"]) = (serial.into(), born.into(), NEVER.into());
    source["row"] = BASE64_STANDARD.encode(postcard::to_stdvec(row)?).into();
    // Each later action raises its version, so repeating this one undoes none of them.
    let target = json!({"_index": index, "_id": format!("{serial}@{born}"), "version": 1, "version_type": "external"});
    Ok(format!("{}\n{source}\n", json!({"index": target})))
}

pub(crate) fn end(index: &str, serial: u64, born: u64, commit: u64) -> String {
    update(index, serial, born, &json!({"died": commit}))
}

/// Leaves of a dead version only what other daemons need to learn that it died.
pub(crate) fn empty(index: &str, found: &Found) -> String {
    update(index, found.serial, found.born, &columns::no_fields(["row", "job"]))
}

pub(crate) fn delete(index: &str, found: &Found) -> String {
    format!("{}\n", json!({"delete": {"_index": index, "_id": format!("{}@{}", found.serial, found.born)}}))
}

fn update(index: &str, serial: u64, born: u64, fields: &Value) -> String {
    format!("{}\n{}\n", json!({"update": {"_index": index, "_id": format!("{serial}@{born}")}}), json!({"doc": fields}))
}

pub(crate) fn all_of(conditions: impl IntoIterator<Item = Value>) -> Value {
    json!({"bool": {"filter": Vec::from_iter(conditions)}})
}

pub(crate) fn any_of(conditions: impl IntoIterator<Item = Value>) -> Value {
    json!({"bool": {"should": Vec::from_iter(conditions), "minimum_should_match": 1}})
}

/// `field` is `born` or `died`.
pub(crate) fn between(field: &str, after: u64, until: u64) -> Value {
    json!({"range": {field: {"gt": after, "lte": until}}})
}

pub(crate) fn alive_at(generation: u64) -> Value {
    all_of([between("born", 0, generation), json!({"range": {"died": {"gt": generation}}})])
}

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

    /// Passes on the versions that meet `condition`, in the order of their serial numbers and births.
    pub(crate) fn scan(&self, kind: Kind, condition: Value, mut each: impl FnMut(Found) -> Result<()>) -> Result<()> {
        let (bound, size) = if kind == Kind::Job { ("lte", PAGE_VERSIONS) } else { ("gt", PAGE_SEGMENTS) };
        let query = all_of([condition, json!({"range": {"serial": {bound: JobNo::MAX}}})]);
        let mut request = json!({
            "query": query, "sort": ["serial", "born"], "size": size, "track_total_hits": false,
            "stored_fields": "_none_", "docvalue_fields": ["row", "died"],
        });
        loop {
            let reply = self.engine.search(&self.versions, &request, false)?;
            let hits = reply["hits"]["hits"].as_array().ok_or_else(|| odd("no hits"))?;
            for hit in hits {
                let (serial, born) =
                    hit["sort"][0].as_u64().zip(hit["sort"][1].as_u64()).ok_or_else(|| odd("half a version"))?;
                let died = hit["fields"]["died"][0].as_u64().ok_or_else(|| odd("half a version"))?;
                each(Found { serial, born, died, row: hit["fields"]["row"][0].as_str().map(str::to_owned) })?;
            }
            match hits.get(size - 1) {
                Some(last) => request["search_after"] = last["sort"].clone(),
                None => return Ok(()),
            }
        }
    }

    pub(crate) fn find(&self, kind: Kind, condition: Value) -> Result<Vec<Found>> {
        let mut all = Vec::new();
        self.scan(kind, condition, |found| {
            all.push(found);
            Ok(())
        })?;
        Ok(all)
    }
}
