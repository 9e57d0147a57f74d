//! Makes each generation's roster from an earlier one and the jobs that have changed since.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use roaring::RoaringBitmap;
use rusqlite::{Connection, Params, Row};
use whyred_model::{JobId, RunId};
use whyred_store::{ChunkPlace, JobNo, JobRow, Roster, SegmentId};

use crate::catalogue::{Result, Sql, damaged};

/// A snapshot may ask after a later one has.
const KEPT: usize = 4;

#[derive(Default)]
pub(crate) struct Rosters(Mutex<BTreeMap<i64, Known>>);

#[derive(Default)]
struct Known {
    roster: Arc<Roster>,
    segments: HashSet<SegmentId>,
}

impl Rosters {
    pub(crate) fn at(&self, catalogue: &Connection, generation: i64) -> Result<Arc<Roster>> {
        let (mut kept, nothing) = (self.0.lock(), Known::default());
        let (&since, earlier) = kept.range(..=generation).next_back().unwrap_or((&-1, &nothing));
        let segment = |row: &Row<'_>| Ok(row.get::<_, i64>(0)? as SegmentId);
        let segments: HashSet<SegmentId> = catalogue.all("SELECT id FROM segments", [], segment)?.into_iter().collect();
        let departed =
            catalogue.all("SELECT job FROM departed WHERE changed > ?", [since], |row| row.get::<_, JobNo>(0))?;
        let mut rows = match since {
            -1 => all_rows(catalogue)?,
            _ => rows_where(catalogue, "changed > ?", [since])?,
        };
        if !earlier.segments.is_subset(&segments) {
            let was_moved = |row: &&JobRow| row.chunks.iter().any(|place| !segments.contains(&place.segment));
            for moved in earlier.roster.rows(earlier.roster.all()).filter(was_moved) {
                rows.extend(rows_where(catalogue, "no = ? AND changed <= ?", (moved.no, since))?);
            }
        }
        let roster = match (&departed[..], &rows[..]) {
            ([], []) => earlier.roster.clone(),
            _ => Arc::new(earlier.roster.updated(&RoaringBitmap::from_iter(departed), rows)),
        };
        kept.insert(generation, Known { roster: roster.clone(), segments });
        if kept.len() > KEPT {
            kept.pop_first();
        }
        Ok(roster)
    }
}

fn all_rows(catalogue: &Connection) -> Result<Vec<JobRow>> {
    let numbered = |row: &Row<'_>| Ok((row.get(2)?, place(row)?));
    let places: HashMap<u32, ChunkPlace> =
        catalogue.all("SELECT segment, slot, no FROM chunks", [], numbered)?.into_iter().collect();
    read_rows(catalogue, "true", [], |chunk| Ok(places.get(&chunk).copied()))
}

fn rows_where(catalogue: &Connection, condition: &str, values: impl Params) -> Result<Vec<JobRow>> {
    let find = |chunk| Ok(catalogue.all("SELECT segment, slot FROM chunks WHERE no = ?", [chunk], place)?.pop());
    read_rows(catalogue, condition, values, find)
}

fn place(row: &Row<'_>) -> rusqlite::Result<ChunkPlace> {
    Ok(ChunkPlace { segment: row.get::<_, i64>(0)? as SegmentId, slot: row.get(1)? })
}

fn read_rows(
    catalogue: &Connection,
    condition: &str,
    values: impl Params,
    find: impl Fn(u32) -> Result<Option<ChunkPlace>>,
) -> Result<Vec<JobRow>> {
    let sql = format!(
        "SELECT no, id, run_id, created, duration, chunks, log_lines, changed, log_bytes FROM jobs WHERE {condition}"
    );
    let place = |&no: &[u8; 4]| find(u32::from_le_bytes(no))?.ok_or_else(|| damaged("a job's chunk is missing"));
    let rows = catalogue.all(&sql, values, |row| {
        let chunks: Result<Vec<ChunkPlace>> = row.get_ref(5)?.as_blob()?.as_chunks().0.iter().map(place).collect();
        let (id, run_id) = (JobId(row.get::<_, i64>(1)? as u64), RunId(row.get::<_, i64>(2)? as u64));
        let (no, created, duration) = (row.get(0)?, row.get(3)?, row.get(4)?);
        let (log_lines, changed) = (row.get::<_, i64>(6)? as u64, row.get::<_, i64>(7)? as u64);
        let log_bytes = row.get::<_, i64>(8)? as u64;
        Ok(chunks.map(|chunks| JobRow { no, id, run_id, created, duration, log_lines, log_bytes, changed, chunks }))
    })?;
    rows.into_iter().collect()
}
