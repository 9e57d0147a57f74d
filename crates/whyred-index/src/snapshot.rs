//! Reads the catalogue as of one commit.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use quick_cache::sync::Cache;
use roaring::RoaringBitmap;
use rusqlite::Connection;
use whyred_model::{Job, JobId};
use whyred_query::Needs;
use whyred_store::{Column, Deadline, JobNo, Roster, Segment, SegmentId, Snapshot};

use crate::catalogue::{self, Result, Sql, damaged};
use crate::rosters::Rosters;
use crate::segments::{Epoch, OpenSegment, Segments};
use crate::{merging, records};

const IDLE_CONNECTIONS: usize = 4;
const CACHED_JOBS: usize = 2048;
const CACHED_COLUMNS: usize = 256;

/// Hands out snapshots, and lets those of one generation share what they decode.
pub(crate) struct Readers {
    folder: PathBuf,
    idle: Mutex<Vec<Connection>>,
    latest: Mutex<Arc<Decoded>>,
    rosters: Rosters,
    /// Each with the generation in which it last changed.
    columns: Cache<String, (i64, Arc<Column>)>,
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
    epoch: Arc<Epoch>,
}

impl Readers {
    pub(crate) fn new(folder: &Path) -> Self {
        let (latest, columns) = (Mutex::new(Decoded::new(-1)), Cache::new(CACHED_COLUMNS));
        Self { folder: folder.to_owned(), idle: Mutex::default(), latest, rosters: Rosters::default(), columns }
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
        Ok(CatalogueSnapshot { catalogue, segments, decoded, epoch })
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
    /// Builds the segment's index if it is missing, however long that takes.
    pub(crate) fn ensure_index(&self, id: SegmentId) -> whyred_store::Result<()> {
        self.open_segment(id)?.index(&self.epoch, &|| Ok(())).map(drop)
    }

    fn open_segment(&self, id: SegmentId) -> whyred_store::Result<OpenSegment> {
        let content = || {
            let row = self.catalogue.value("SELECT content FROM segments WHERE id = ?", [id as i64])?;
            Ok(row.ok_or_else(|| damaged(format_args!("segment {id} is missing")))?)
        };
        self.segments.get(id, content)
    }

    fn load_column(&self, name: &str) -> Result<Arc<Column>> {
        let Some(changed) = self.catalogue.value("SELECT changed FROM column_names WHERE name = ?", [name])? else {
            return Ok(Arc::default());
        };
        let cache = &self.catalogue.readers.columns;
        if let Some((_, column)) = cache.get(name).filter(|(known, _)| *known == changed) {
            return Ok(column);
        }
        let entry = |row: &rusqlite::Row<'_>| Ok((row.get(0)?, records::bitmap(row.get_ref(1)?.as_blob()?)));
        let rows =
            self.catalogue.all("SELECT value, jobs FROM columns WHERE name = ? ORDER BY value", [name], entry)?;
        let column = Arc::new(rows.into_iter().map(|(value, jobs)| Ok((value, jobs?))).collect::<Result<Column>>()?);
        cache.insert(name.to_owned(), (changed, column.clone()));
        Ok(column)
    }
}

impl Snapshot for CatalogueSnapshot<'_> {
    fn generation(&self) -> u64 {
        self.decoded.generation as u64
    }

    fn stale(&self, limit: u32) -> whyred_store::Result<RoaringBitmap> {
        Ok(self
            .catalogue
            .all("SELECT job FROM stale LIMIT ?", [limit], |row| row.get::<_, JobNo>(0))?
            .into_iter()
            .collect())
    }

    fn roster(&self) -> whyred_store::Result<Arc<Roster>> {
        let mut known = self.decoded.roster.lock();
        let roster = known
            .take()
            .map_or_else(|| self.catalogue.readers.rosters.at(&self.catalogue, self.decoded.generation), Ok)?;
        Ok(known.insert(roster).clone())
    }

    fn column(&self, name: &str) -> whyred_store::Result<Arc<Column>> {
        Ok(self.decoded.columns.get_or_insert_with(name, || self.load_column(name))?)
    }

    fn column_names(&self) -> whyred_store::Result<Vec<String>> {
        let sql = "SELECT name FROM column_names ORDER BY name";
        Ok(self.catalogue.all(sql, [], |row| row.get(0))?)
    }

    fn resolve(&self, id: JobId) -> whyred_store::Result<Option<JobNo>> {
        Ok(self.catalogue.value("SELECT job FROM records WHERE id = ?", [id.0 as i64])?)
    }

    fn job(&self, job: JobNo) -> whyred_store::Result<Arc<Job>> {
        Ok(self.decoded.jobs.get_or_insert_with(&job, || merging::load_job(&self.catalogue, job).map(Arc::new))?)
    }

    fn segment(&self, id: SegmentId) -> whyred_store::Result<Arc<Segment>> {
        Ok(self.open_segment(id)?.segment)
    }

    fn candidates(
        &self,
        id: SegmentId,
        needs: &Needs,
        deadline: Deadline<'_>,
    ) -> whyred_store::Result<Option<RoaringBitmap>> {
        let index = self.open_segment(id)?.index(&self.epoch, &|| deadline.check())?;
        index.map(|index| index.candidates(needs)).transpose()
    }
}
