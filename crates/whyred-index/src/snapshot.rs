//! Reads the catalogue as of one commit.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use quick_cache::sync::Cache;
use roaring::RoaringBitmap;
use rusqlite::Connection;
use whyred_model::{Job, JobId, RunId};
use whyred_store::{ChunkPlace, Column, IndexedSegment, JobNo, JobRow, Roster, SegmentId, Snapshot};

use crate::catalogue::{self, Result, Sql, damaged};
use crate::segments::{Epoch, Segments};
use crate::{merging, records};

const IDLE_CONNECTIONS: usize = 4;
const CACHED_JOBS: usize = 2048;
const CACHED_COLUMNS: usize = 256;

/// Hands out snapshots, and lets those of one generation share what they decode.
pub(crate) struct Readers {
    folder: PathBuf,
    idle: Mutex<Vec<Connection>>,
    latest: Mutex<Arc<Decoded>>,
}

struct Decoded {
    generation: i64,
    roster: Mutex<Option<Arc<Roster>>>,
    columns: Cache<String, Arc<Column>>,
    jobs: Cache<JobNo, Arc<Job>>,
}

/// A connection in a read transaction, which goes back to the pool when dropped.
pub(crate) struct Reading<'a> {
    readers: &'a Readers,
    connection: Option<Connection>,
}

pub(crate) struct CatalogueSnapshot<'a> {
    pub(crate) catalogue: Reading<'a>,
    segments: &'a Segments,
    decoded: Arc<Decoded>,
    _epoch: Arc<Epoch>,
}

impl Readers {
    pub(crate) fn new(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), idle: Mutex::default(), latest: Mutex::new(Decoded::new(-1)) }
    }

    pub(crate) fn begin(&self) -> Result<Reading<'_>> {
        let idle = self.idle.lock().pop();
        let connection = idle.map_or_else(|| catalogue::connect(&self.folder), Ok)?;
        connection.run("BEGIN", [])?;
        Ok(Reading { readers: self, connection: Some(connection) })
    }

    /// `epoch` must have been taken before this call.
    pub(crate) fn snapshot<'a>(&'a self, segments: &'a Segments, epoch: Arc<Epoch>) -> Result<CatalogueSnapshot<'a>> {
        let catalogue = self.begin()?;
        let generation =
            catalogue.value("SELECT number FROM generation", [])?.ok_or_else(|| damaged("it has no generation"))?;
        let mut latest = self.latest.lock();
        if generation > latest.generation {
            *latest = Decoded::new(generation);
        }
        let decoded = if generation == latest.generation { latest.clone() } else { Decoded::new(generation) };
        Ok(CatalogueSnapshot { catalogue, segments, decoded, _epoch: epoch })
    }
}

impl Decoded {
    fn new(generation: i64) -> Arc<Self> {
        Arc::new(Self {
            generation,
            roster: Mutex::default(),
            columns: Cache::new(CACHED_COLUMNS),
            jobs: Cache::new(CACHED_JOBS),
        })
    }
}

impl std::ops::Deref for Reading<'_> {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        self.connection.as_ref().expect("only taken on drop")
    }
}

impl Drop for Reading<'_> {
    fn drop(&mut self) {
        let ended = self.connection.take().filter(|connection| connection.run("ROLLBACK", []).is_ok());
        let mut idle = self.readers.idle.lock();
        if idle.len() < IDLE_CONNECTIONS {
            idle.extend(ended);
        }
    }
}

impl CatalogueSnapshot<'_> {
    fn load_roster(&self) -> Result<Roster> {
        let place = |row: &rusqlite::Row<'_>| {
            Ok((row.get(0)?, ChunkPlace { segment: row.get::<_, i64>(1)? as SegmentId, slot: row.get(2)? }))
        };
        let places: HashMap<u32, ChunkPlace> =
            self.catalogue.all("SELECT no, segment, slot FROM chunks", [], place)?.into_iter().collect();
        let sql = "SELECT no, id, run_id, created, duration, chunks, log_lines, changed FROM jobs";
        let rows = self.catalogue.all(sql, [], |row| {
            let numbers = row.get_ref(5)?.as_blob()?.as_chunks().0;
            let chunks: Option<Vec<ChunkPlace>> =
                numbers.iter().map(|&no| places.get(&u32::from_le_bytes(no)).copied()).collect();
            let (id, run_id) = (JobId(row.get::<_, i64>(1)? as u64), RunId(row.get::<_, i64>(2)? as u64));
            let (no, created, duration) = (row.get(0)?, row.get(3)?, row.get(4)?);
            let (log_lines, changed) = (row.get::<_, i64>(6)? as u64, row.get::<_, i64>(7)? as u64);
            Ok(chunks.map(|chunks| JobRow { no, id, run_id, created, duration, log_lines, changed, chunks }))
        })?;
        rows.into_iter().collect::<Option<_>>().map(Roster::new).ok_or_else(|| damaged("a job's chunk is missing"))
    }

    fn load_column(&self, name: &str) -> Result<Column> {
        let rows =
            self.catalogue
                .all("SELECT value, jobs FROM columns WHERE name = ? ORDER BY value", [name], |row| row.try_into())?;
        rows.into_iter().map(|(value, jobs): (String, Vec<u8>)| Ok((value, records::bitmap(&jobs)?))).collect()
    }
}

impl Snapshot for CatalogueSnapshot<'_> {
    fn generation(&self) -> u64 {
        self.decoded.generation as u64
    }

    fn stale(&self) -> whyred_store::Result<RoaringBitmap> {
        Ok(self.catalogue.all("SELECT job FROM stale", [], |row| row.get::<_, JobNo>(0))?.into_iter().collect())
    }

    fn roster(&self) -> whyred_store::Result<Arc<Roster>> {
        let mut known = self.decoded.roster.lock();
        let roster = known.take().map_or_else(|| self.load_roster().map(Arc::new), Ok)?;
        Ok(known.insert(roster).clone())
    }

    fn column(&self, name: &str) -> whyred_store::Result<Arc<Column>> {
        Ok(self.decoded.columns.get_or_insert_with(name, || self.load_column(name).map(Arc::new))?)
    }

    fn column_names(&self) -> whyred_store::Result<Vec<String>> {
        // DISTINCT would read every value.
        let sql = "WITH RECURSIVE names(name) AS (
            SELECT min(name) FROM columns
            UNION ALL SELECT (SELECT min(name) FROM columns WHERE name > names.name) FROM names WHERE name IS NOT NULL
        ) SELECT name FROM names WHERE name IS NOT NULL";
        Ok(self.catalogue.all(sql, [], |row| row.get(0))?)
    }

    fn resolve(&self, id: JobId) -> whyred_store::Result<Option<JobNo>> {
        Ok(self.catalogue.value("SELECT job FROM records WHERE id = ?", [id.0 as i64])?)
    }

    fn job(&self, job: JobNo) -> whyred_store::Result<Arc<Job>> {
        Ok(self.decoded.jobs.get_or_insert_with(&job, || merging::load_job(&self.catalogue, job).map(Arc::new))?)
    }

    fn segment(&self, id: SegmentId) -> whyred_store::Result<Arc<dyn IndexedSegment>> {
        let content = || {
            let row = self.catalogue.value("SELECT content FROM segments WHERE id = ?", [id as i64])?;
            Ok(row.ok_or_else(|| damaged(format_args!("segment {id} is missing")))?)
        };
        Ok(self.segments.get(id, content)?)
    }
}
