//! The job index as tantivy last committed it.

use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tantivy::error::DataCorruption;
use tantivy::{Index, Result, SegmentReader};

use super::document::FIELDS;
use super::index_segment::IndexSegment;
use crate::files::size_below;

/// The layout version rises with any change to what a job's document holds. An index of another version is built anew.
const LAYOUT_VERSION: u32 = 3;

/// The payload of each tantivy commit.
#[derive(Serialize, Deserialize)]
struct Stamp {
    layout: u32,
    generation: u64,
    /// The CRC-32 of the generation. tantivy keeps no checksum of the file that holds the payload.
    checksum: u32,
}

/// The open segments of one commit. With no index on disk, there are none, and the generation is 0.
#[derive(Default)]
pub(super) struct Committed {
    /// The index has every change of the catalogue up to this generation.
    pub(super) generation: u64,
    pub(super) segments: Vec<Arc<IndexSegment>>,
    pub(super) disk_bytes: u64,
}

impl Committed {
    /// Opens the index in `folder`. Segments that have not changed since `earlier` are not opened again.
    pub(super) fn open(folder: &Path, earlier: &Self) -> Result<Self> {
        if !exists(folder) {
            return Ok(Self::default());
        }
        let index = Index::open_in_dir(folder)?;
        let metas = index.load_metas()?;
        let generation = match &metas.payload {
            None => 0,
            Some(payload) => {
                let generation = serde_json::from_str::<Stamp>(payload)?.generation;
                if *payload != stamp(generation) {
                    return Err(DataCorruption::comment_only("its stamp is damaged or of another version").into());
                }
                generation
            }
        };
        if metas.schema != FIELDS.schema {
            return Err(DataCorruption::comment_only("it has another schema").into());
        }
        let mut segments = Vec::new();
        for meta in metas.segments {
            let is_same = |open: &&Arc<IndexSegment>| {
                (open.reader.segment_id(), open.reader.delete_opstamp()) == (meta.id(), meta.delete_opstamp())
            };
            segments.push(match earlier.segments.iter().find(is_same) {
                Some(open) => open.clone(),
                None => Arc::new(IndexSegment::new(SegmentReader::open(&index.segment(meta))?)?),
            });
        }
        Ok(Self { generation, segments, disk_bytes: size_below(folder) })
    }
}

/// Returns true if an index has been created in `folder`.
pub(super) fn exists(folder: &Path) -> bool {
    folder.join("meta.json").exists()
}

/// Returns the payload of a commit that has reached this generation.
pub(super) fn stamp(generation: u64) -> String {
    let stamp = Stamp { layout: LAYOUT_VERSION, generation, checksum: crc32fast::hash(&generation.to_le_bytes()) };
    serde_json::to_string(&stamp).expect("a stamp is plain data")
}

/// Reads every file of the index in `folder`, and fails if one does not match its checksum.
pub(super) fn verify(folder: &Path) -> Result<()> {
    if exists(folder)
        && let Some(file) = Index::open_in_dir(folder)?.validate_checksum()?.into_iter().next()
    {
        return Err(DataCorruption::new(file, "it fails its checksum".to_owned()).into());
    }
    Ok(())
}
