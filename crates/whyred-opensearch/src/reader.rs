//! Reads the cluster as of one view, and caches what it fetches.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use base64::Engine as _;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use foldhash::HashMap;
use roaring::RoaringBitmap;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use whyred_model::{Job, JobId, PackedTests, Packet};
use whyred_query::{Field, Prefilter};
use whyred_store::{ChunkPlace, JobIndex, JobNo, JobRow, Result, Segment, SegmentId, StoreError, StoreReader};
use whyred_triage::{Outline, Timeline, TimelineId};

use crate::blocks;
use crate::columns::Column;
use crate::documents::{buckets_of, decode, hits_of, scan, value_in};
use crate::engine::{Reply, unexpected_reply};
use crate::query_dsl::{exists, term, terms};
use crate::segments::SegmentRef;
use crate::store::ClusterBackend;
use crate::stored_job::{Place, Row, StoredJob, TestColumns, by_number, number_of};
use crate::translation::among;
use crate::view::{CacheKey, PayloadCache, View};

/// OpenSearch returns at most 10,000 hits at a time.
pub(crate) const HITS_PER_PAGE: usize = 10_000;
const JOBS_PER_PAGE: usize = 500;
/// The view keeps the documents of a page of hits, but not those of more jobs than this, which would push the rows out.
const MAX_DOCUMENTS_CACHED: usize = 100;
const JOBS_KEPT: usize = 4096;
const CACHE_BYTES: usize = 32 << 20;
const TIMELINES_PER_REQUEST: usize = 20_000;
/// A timeline is loaded whole if it has at most this many jobs for each time that it is to be read.
const JOBS_PER_TIMELINE_READ: u64 = 24;
/// OpenSearch gives binary fields back with or without padding, depending on its version.
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// The block index's answer for each segment. None means that the whole segment must be scanned.
type Candidates = HashMap<SegmentId, Result<Option<RoaringBitmap>>>;

/// A snapshot of the cluster.
pub(crate) struct Reader<'a> {
    store: &'a ClusterBackend,
    pub(crate) view: Arc<View>,
    /// True if searches may go ahead although the view lacks shards.
    allows_missing: Cell<bool>,
    cache: RefCell<PayloadCache>,
    jobs: RefCell<HashMap<JobNo, Arc<Job>>>,
    /// The last query that was counted, and its count.
    pub(crate) last_count: RefCell<Option<(Value, u64)>>,
    /// All jobs of some timelines.
    pub(crate) timelines: RefCell<HashMap<TimelineId, RoaringBitmap>>,
    /// The places of the chunks of the jobs that are being searched.
    places: RefCell<HashMap<JobNo, Arc<[ChunkPlace]>>>,
    /// The segments of the jobs whose places have been asked for.
    segments: RefCell<HashMap<SegmentId, SegmentRef>>,
    candidates: RefCell<HashMap<Prefilter, Candidates>>,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(store: &'a ClusterBackend, view: Arc<View>) -> Self {
        let (allows_missing, jobs, last_count, timelines, places, segments, candidates) = Default::default();
        let cache = RefCell::new(PayloadCache::new(CACHE_BYTES));
        Self { store, view, allows_missing, cache, jobs, last_count, timelines, places, segments, candidates }
    }

    /// Runs a search that OpenSearch may refuse.
    pub(crate) fn try_search(&self, request: &Value) -> Result<Reply> {
        match &self.view.missing {
            Some(why) if !self.allows_missing.get() => Err(StoreError::Unavailable(why.clone())),
            _ => self.view.search(request),
        }
    }

    pub(crate) fn search(&self, request: &Value) -> Result<Value> {
        Ok(self.try_search(request)?.ok()?)
    }

    /// Returns the jobs that match a query, and caches these binary fields of theirs.
    pub(crate) fn fetch(&self, query: Value, fields: &[&'static str]) -> Result<RoaringBitmap> {
        let mut request = by_number(query, HITS_PER_PAGE);
        request["docvalue_fields"] = json!(fields);
        let mut jobs = RoaringBitmap::new();
        scan(request, &|request| self.search(request), |hit| {
            jobs.insert(number_of(hit)?);
            fields.iter().try_for_each(|field| self.payload_in(hit, field).map(drop))
        })?;
        Ok(jobs)
    }

    /// Returns a binary field from a hit, and caches it.
    pub(crate) fn payload_in(&self, hit: &Value, field: &'static str) -> Result<Arc<[u8]>> {
        let bytes = hit["fields"][field][0].as_str().and_then(|text| BASE64.decode(text).ok());
        let payload: Arc<[u8]> = bytes.ok_or_else(|| unexpected_reply("a job without its row"))?.into();
        self.remember(CacheKey::Field(field, number_of(hit)?), payload.clone());
        Ok(payload)
    }

    pub(crate) fn remember(&self, key: CacheKey, payload: Arc<[u8]>) {
        self.view.cache.lock().insert(key.clone(), payload.clone());
        self.cache.borrow_mut().insert(key, payload);
    }

    pub(crate) fn cached(&self, key: &CacheKey) -> Option<Arc<[u8]>> {
        self.cache.borrow().get(key).or_else(|| self.view.cache.lock().get(key))
    }

    /// Decodes a binary field of those of these jobs that exist.
    pub(crate) fn payloads<T: DeserializeOwned>(
        &self,
        field: &'static str,
        jobs: &RoaringBitmap,
    ) -> Result<Vec<(JobNo, T)>> {
        let (mut found, mut missing) = (Vec::new(), RoaringBitmap::new());
        for no in jobs {
            match self.cached(&CacheKey::Field(field, no)) {
                Some(payload) => found.push((no, postcard::from_bytes(&payload)?)),
                None => _ = missing.insert(no),
            }
        }
        // A query names only the jobs of its own page, so that a long list is not sent again for each page.
        for page in Vec::from_iter(missing).chunks(HITS_PER_PAGE) {
            let mut request = by_number(among(&page.iter().collect()), page.len());
            request["docvalue_fields"] = json!([field]);
            for hit in hits_of(&self.search(&request)?)? {
                found.push((number_of(hit)?, postcard::from_bytes(&self.payload_in(hit, field)?)?));
            }
        }
        Ok(found)
    }

    /// Replaces each job's digests with their packets. Each packet is fetched from `field` of the first job that has it.
    fn shared_packets(
        &self,
        field: &'static str,
        jobs: Vec<(JobNo, Vec<[u8; 16]>)>,
    ) -> Result<Vec<(JobNo, Vec<Packet>)>> {
        let mut holders: HashMap<[u8; 16], JobNo> = HashMap::default();
        for (no, digests) in &jobs {
            digests.iter().for_each(|&digest| _ = holders.entry(digest).or_insert(*no));
        }
        let packets = self.payloads::<Vec<Packet>>(field, &holders.into_values().collect())?;
        let packets: HashMap<_, _> =
            packets.into_iter().flat_map(|(_, own)| own).map(|packet| (packet.digest().to_bytes(), packet)).collect();
        let packet =
            |digest| packets.get(&digest).cloned().ok_or_else(|| unexpected_reply("a job without its packets"));
        jobs.into_iter()
            .map(|(no, digests)| Ok((no, digests.into_iter().map(packet).collect::<Result<_>>()?)))
            .collect()
    }

    /// Replaces the places at hand with those of these jobs. Returns their segments, which can then be opened.
    fn load_places(&self, jobs: &RoaringBitmap) -> Result<BTreeSet<SegmentRef>> {
        let rows = self.payloads::<Row>("row", jobs)?;
        let mut segments = BTreeSet::new();
        segments.extend(rows.iter().flat_map(|(_, row)| &row.places).map(|place| place.segment));
        self.segments.borrow_mut().extend(segments.iter().map(|segment| (segment.id, *segment)));
        let chunk_place = |place: &Place| ChunkPlace { segment: place.segment.id, slot: place.slot };
        self.places.replace(rows.iter().map(|(no, row)| (*no, row.places.iter().map(chunk_place).collect())).collect());
        Ok(segments)
    }

    fn segment_ref(&self, id: SegmentId) -> Result<SegmentRef> {
        self.segments.borrow().get(&id).copied().ok_or(StoreError::Outdated)
    }

    /// Asks the block index about those of these segments that it has not been asked about, all at once.
    fn ask_block_index(&self, mut segments: BTreeSet<SegmentRef>, prefilter: &Prefilter) {
        let mut all = self.candidates.borrow_mut();
        let known = all.entry(prefilter.clone()).or_default();
        segments.retain(|segment| !known.contains_key(&segment.id));
        let answers = blocks::candidates(&self.store.engine, &segments, prefilter);
        for SegmentRef { id, blocks, .. } in segments {
            let answer = answers.as_ref().map(|answers| answers.get(&id).cloned()).map_err(StoreError::clone);
            known.insert(id, if blocks.is_some() { answer } else { Ok(None) });
        }
    }
}

impl StoreReader for Reader<'_> {
    fn generation(&self) -> u64 {
        self.view.generation
    }

    fn watermark(&self) -> u64 {
        self.view.watermark
    }

    fn last_arrival(&self) -> Result<u64> {
        let request = json!({"query": exists("no"), "sort": [{"arrival": "desc"}], "size": 1, "stored_fields": "_none_", "track_total_hits": false});
        Ok(hits_of(&self.search(&request)?)?.first().and_then(|hit| hit["sort"][0].as_u64()).unwrap_or(0))
    }

    fn settled_arrival(&self) -> Result<u64> {
        Ok(self.view.watermark)
    }

    /// A job that was compared with a stale job counts as stale too.
    fn stale(&self, limit: u32) -> Result<RoaringBitmap> {
        if !self.view.has_stale_jobs {
            return Ok(RoaringBitmap::new());
        } else if limit == 1 {
            let reply = self.search(&by_number(term("is_stale", true), 1))?;
            return hits_of(&reply)?.iter().map(number_of).collect();
        }
        let marked = self.fetch(term("is_stale", true), &[])?;
        let dependants = self.fetch(terms("baselines", &marked), &[])?;
        Ok((marked | dependants).into_iter().take(limit as usize).collect())
    }

    fn job_index(&self) -> Result<&dyn JobIndex> {
        Ok(self)
    }

    fn chunk_places(&self, job: &JobRow) -> Result<Arc<[ChunkPlace]>> {
        if !self.places.borrow().contains_key(&job.no) {
            self.load_places(&RoaringBitmap::from([job.no]))?;
        }
        Ok(self.places.borrow().get(&job.no).cloned().unwrap_or_default())
    }

    fn resolve(&self, id: JobId) -> Result<Option<JobNo>> {
        let loaded = self.jobs.borrow().iter().find(|(_, job)| job.summary.id == id).map(|(&no, _)| no);
        if loaded.is_some() { Ok(loaded) } else { Ok(self.resolve_all(&[id])?.min()) }
    }

    fn resolve_all(&self, ids: &[JobId]) -> Result<RoaringBitmap> {
        let with_id = |column: String| Column::of(&column).has_any(ids.iter().map(JobId::to_string));
        let current = self.fetch(with_id(Field::Id.column()), &["row"])?;
        if current.len() >= ids.len() as u64 {
            return Ok(current);
        }
        // The column of aliases also has the providers' ids, which can look alike.
        let candidates = self.fetch(with_id(Field::Id.alias_column()), &[])?;
        self.preload(&candidates)?;
        let mut jobs = current;
        for no in candidates {
            jobs.extend(self.job(no)?.aliases.iter().any(|alias| ids.contains(alias)).then_some(no));
        }
        Ok(jobs)
    }

    fn job(&self, job: JobNo) -> Result<Arc<Job>> {
        self.preload(&RoaringBitmap::from([job]))?;
        let known = self.jobs.borrow().get(&job).cloned();
        known.ok_or_else(|| StoreError::Unavailable("a job was deleted meanwhile; try again".to_owned()))
    }

    fn test_results(&self, jobs: &RoaringBitmap) -> Result<Vec<(JobNo, PackedTests)>> {
        let all = self.payloads::<TestColumns>("tests", jobs)?.into_iter().filter_map(|(no, tests)| Some((no, tests?)));
        let (columns, digests): (Vec<_>, Vec<_>) = all.map(|(no, (columns, digests))| (columns, (no, digests))).unzip();
        let pages = self.shared_packets("test_names", digests)?;
        Ok(pages.into_iter().zip(columns).map(|((no, pages), columns)| (no, PackedTests { columns, pages })).collect())
    }

    fn versions(&self, jobs: &RoaringBitmap) -> Result<Vec<(JobNo, Vec<Packet>)>> {
        self.shared_packets("version_lists", self.payloads("versions", jobs)?)
    }

    fn preload(&self, jobs: &RoaringBitmap) -> Result<()> {
        let mut known = self.jobs.borrow_mut();
        if known.len() >= 2 * JOBS_KEPT {
            known.retain(|&no, _| jobs.contains(no));
        }
        let job_of = |document: &str| decode::<StoredJob>(document)?.job().map(Arc::new);
        let mut missing = Vec::new();
        for no in Vec::from_iter(jobs.iter().filter(|job| !known.contains_key(job)).take(JOBS_KEPT)) {
            match self.cached(&CacheKey::Field("value", no)) {
                Some(document) => _ = known.insert(no, job_of(&String::from_utf8_lossy(&document))?),
                None => missing.push(no),
            }
        }
        for page in missing.chunks(JOBS_PER_PAGE) {
            let query = among(&page.iter().collect());
            let request = json!({"query": query, "sort": ["no"], "size": page.len(), "docvalue_fields": ["row"], "track_total_hits": false});
            for hit in hits_of(&self.search(&request)?)? {
                self.payload_in(hit, "row")?;
                let (no, document) = (number_of(hit)?, value_in(hit));
                known.insert(no, job_of(document)?);
                if missing.len() <= MAX_DOCUMENTS_CACHED {
                    self.view.cache.lock().insert(CacheKey::Field("value", no), document.as_bytes().into());
                }
            }
        }
        Ok(())
    }

    fn preload_timelines(&self, timelines: &[TimelineId]) -> Result<()> {
        let mut reads: BTreeMap<i64, u64> = BTreeMap::new();
        timelines.iter().for_each(|timeline| *reads.entry(timeline.0 as i64).or_default() += 1);
        let mut known = std::mem::take(&mut *self.timelines.borrow_mut());
        known.retain(|timeline, _| reads.remove(&(timeline.0 as i64)).is_some());
        for ids in Vec::from_iter(reads.keys().copied()).chunks(TIMELINES_PER_REQUEST) {
            let sizes = json!({"terms": {"field": "timelines", "include": ids, "size": ids.len()}});
            let reply = self.search(&json!({"query": terms("timelines", ids), "size": 0, "aggs": {"sizes": sizes}}))?;
            let mut short: BTreeSet<i64> = ids.iter().copied().collect();
            for bucket in buckets_of(&reply["aggregations"]["sizes"])? {
                let (id, size) = bucket["key"]
                    .as_i64()
                    .zip(bucket["doc_count"].as_u64())
                    .ok_or_else(|| unexpected_reply("half a bucket"))?;
                if size > JOBS_PER_TIMELINE_READ * reads.get(&id).copied().unwrap_or(0) {
                    short.remove(&id);
                }
            }
            let jobs = self.fetch(terms("timelines", &short), &["row", "outline"])?;
            let mut members: HashMap<_, _> =
                short.iter().map(|&id| (TimelineId(id as u64), RoaringBitmap::new())).collect();
            for (no, outline) in self.payloads::<Option<Outline>>("outline", &jobs)? {
                for timeline in outline.iter().flat_map(Timeline::all_of) {
                    members.entry(timeline).and_modify(|jobs| _ = jobs.insert(no));
                }
            }
            known.extend(members);
        }
        self.timelines.replace(known);
        Ok(())
    }

    fn preload_candidates(&self, jobs: &RoaringBitmap, prefilter: &Prefilter) -> Result<()> {
        self.ask_block_index(self.load_places(jobs)?, prefilter);
        Ok(())
    }

    fn segment(&self, segment: SegmentId) -> Result<Arc<Segment>> {
        self.store.open_segment(segment, self.segment_ref(segment)?.size)
    }

    fn candidates(&self, segment: SegmentId, prefilter: &Prefilter) -> Result<Option<RoaringBitmap>> {
        self.ask_block_index([self.segment_ref(segment)?].into(), prefilter);
        self.candidates.borrow()[prefilter][&segment].clone()
    }

    fn tolerate_unreachable(&self, is_tolerated: bool) -> Option<StoreError> {
        self.allows_missing.set(is_tolerated);
        self.view.missing.clone().map(StoreError::Unavailable)
    }
}
